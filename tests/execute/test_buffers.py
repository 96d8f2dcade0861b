"""Memrefs: views alias, faults are found, and loops that store are batched."""

import numpy as np
import pytest
from support import only_function

import transform_dsl as td
from transform_dsl.execute import Fault, Options, Program

ROW = "memref<4xi32>"
CONSTANTS = "".join(f"%c{n} = arith.constant {n} : index\n%k{n} = arith.constant {n} : i32\n" for n in range(5))


def on_row(body, results="", globals=""):
    return f"{globals}\nfunc.func @f(%a: {ROW}) -> ({results}) {{\n{CONSTANTS}{body}\n{'return' * (not results)}\n}}"


def mask(*lanes):
    return f"%mask = arith.constant dense<{[bool(lane) for lane in lanes]}> : vector<4xi1>\n".lower()


SEVENS = "%sevens = arith.constant dense<[7, 8, 9, 10]> : vector<4xi32>\n"
HALF = "memref<2xi32, strided<[{}], offset: {}>>".format
UPDATES = {
    "a strided view": (
        f"%v = memref.subview %a[1] [2] [2] : {ROW} to {HALF(2, 1)} linalg.fill ins(%k0 : i32) outs(%v : {HALF(2, 1)})",
        [1, 0, 3, 0],
    ),
    "a transposed view": (
        f"""%s = memref.expand_shape %a [[0, 1]] output_shape [2, 2] : {ROW} into memref<2x2xi32>
        %t = memref.transpose %s (i, j) -> (j, i) : memref<2x2xi32> to memref<2x2xi32, strided<[1, 2]>>
        memref.store %k0, %t[%c0, %c1] : memref<2x2xi32, strided<[1, 2]>>""",
        [1, 2, 0, 4],
    ),
    "a collapsed view of one element": (
        f"""%s = memref.expand_shape %a [[0, 1]] output_shape [2, 2] : {ROW} into memref<2x2xi32>
        %u = memref.subview %s[1, 0] [1, 1] [1, 1] : memref<2x2xi32> to memref<1x1xi32, strided<[2, 1], offset: 2>>
        %v = memref.collapse_shape %u [[0, 1]] : memref<1x1xi32, strided<[2, 1], offset: 2>> into memref<1xi32, strided<[2], offset: 2>>
        memref.store %k0, %v[%c0] : memref<1xi32, strided<[2], offset: 2>>""",
        [1, 2, 0, 4],
    ),
    "a copy into one cell": (
        f"""%m = memref.alloc() : memref<i32>
        %v = memref.reinterpret_cast %m to offset: [0], sizes: [4], strides: [0] : memref<i32> to memref<4xi32, strided<[0]>>
        memref.copy %a, %v : {ROW} to memref<4xi32, strided<[0]>>
        memref.copy %v, %a : memref<4xi32, strided<[0]>> to {ROW}""",
        [4, 4, 4, 4],
    ),
    "a view of bytes that a parallel loop writes first": (
        f"""%m = memref.alloc() : memref<16xi8>
        %v = memref.view %m[%c0][] : memref<16xi8> to {ROW}
        affine.parallel (%i) = (0) to (4) {{ %x = affine.load %a[3 - %i] : {ROW} affine.store %x, %v[%i] : {ROW} }}
        memref.copy %v, %a : {ROW} to {ROW}""",
        [4, 3, 2, 1],
    ),
    "a view from the base": (
        f"""%v = memref.subview %a[2] [2] [1] : {ROW} to {HALF(1, 2)}
        %base, %offset, %size, %stride = memref.extract_strided_metadata %v : {HALF(1, 2)} -> memref<i32>, index, index, index
        %r = memref.reinterpret_cast %base to offset: [%offset], sizes: [2], strides: [-1] : memref<i32> to {HALF(-1, "?")}
        memref.store %k0, %r[%c1] : {HALF(-1, "?")}""",
        [1, 0, 3, 4],
    ),
    "a load before a store": (
        f"""%x = vector.load %a[%c0] : {ROW}, vector<2xi32>
        memref.store %k0, %a[%c1] : {ROW}
        vector.store %x, %a[%c2] : {ROW}, vector<2xi32>""",
        [1, 0, 1, 2],
    ),
    "a recurrence": (
        f"""affine.for %i = 1 to 4 {{
          %p = affine.load %a[%i - 1] : {ROW}
          %x = affine.load %a[%i] : {ROW}
          %s = arith.addi %p, %x : i32
          affine.store %s, %a[%i] : {ROW}
        }}""",
        [1, 3, 6, 10],
    ),
    "a copy of what the last iteration overwrote": (
        f"""%b = memref.alloc() : {ROW} linalg.fill ins(%k1 : i32) outs(%b : {ROW})
        scf.for %i = %c0 to %c3 step %c1 {{
          memref.copy %b, %a : {ROW} to {ROW}
          linalg.fill ins(%k4 : i32) outs(%b : {ROW})
        }}""",
        [4, 4, 4, 4],
    ),
    "a reduction into its own input": (
        f"""%v = memref.subview %a[0] [1] [1] : {ROW} to memref<i32, strided<[]>>
        linalg.dot ins(%a, %a : {ROW}, {ROW}) outs(%v : memref<i32, strided<[]>>)""",
        [31, 2, 3, 4],
    ),
    "affine.if": (
        f"affine.parallel (%i) = (0) to (4) {{ affine.if affine_set<(d) : (d mod 2 == 0)>(%i) {{ affine.store %k0, %a[%i] : {ROW} }} }}",
        [0, 2, 0, 4],
    ),
    "atomic updates": (
        f"scf.parallel (%i) = (%c0) to (%c4) step (%c1) {{ %old = memref.atomic_rmw addi %k2, %a[%c3] : (i32, {ROW}) -> i32 }}",
        [1, 2, 3, 12],
    ),
    "scf.while": (
        f"""%n = scf.while (%i = %c0) : (index) -> index {{
          %x = memref.load %a[%i] : {ROW}
          %go = arith.cmpi slt, %x, %k3 : i32
          scf.condition(%go) %i : index
        }} do {{ ^bb0(%i: index):
          memref.store %k0, %a[%i] : {ROW}
          %next = index.add %i, %c1
          scf.yield %next : index
        }}""",
        [0, 0, 3, 4],
    ),
    "scf.index_switch": (
        f"""scf.for %i = %c0 to %c4 step %c1 {{
          %x = scf.index_switch %i -> i32 case 2 {{ scf.yield %k0 : i32 }} default {{ scf.yield %k4 : i32 }}
          memref.store %x, %a[%i] : {ROW}
        }}""",
        [4, 4, 0, 4],
    ),
    "scf.reduce": (
        f"""%p = scf.parallel (%i) = (%c0) to (%c4) step (%c1) init (%k2) -> i32 {{
          %x = memref.load %a[%i] : {ROW}
          scf.reduce(%x : i32) {{ ^bb0(%l: i32, %r: i32): %m = arith.muli %l, %r : i32 scf.reduce.return %m : i32 }}
        }}
        memref.store %p, %a[%c0] : {ROW}""",
        [48, 2, 3, 4],
    ),
    "a masked store past the end": (
        f"{mask(0, 1, 0, 0)}{SEVENS} vector.maskedstore %a[%c2], %mask, %sevens : {ROW}, vector<4xi1>, vector<4xi32>",
        [1, 2, 3, 8],
    ),
    "a compressed store": (
        f"{mask(0, 1, 0, 1)}{SEVENS} vector.compressstore %a[%c1], %mask, %sevens : {ROW}, vector<4xi1>, vector<4xi32>",
        [1, 8, 10, 4],
    ),
    "an expanded load": (
        f"""{mask(0, 1, 0, 1)}{SEVENS}
        %x = vector.expandload %a[%c2], %mask, %sevens : {ROW}, vector<4xi1>, vector<4xi32> into vector<4xi32>
        vector.store %x, %a[%c0] : {ROW}, vector<4xi32>""",
        [7, 3, 9, 4],
    ),
    "a scatter": (
        f"""{mask(1, 1, 0, 1)}{SEVENS} %to = arith.constant dense<[2, 0, 9, 1]> : vector<4xi32>
        vector.scatter %a[%c1] [%to], %mask, %sevens : {ROW}, vector<4xi32>, vector<4xi1>, vector<4xi32>""",
        [1, 8, 10, 7],
    ),
    "bytes as another type": (
        f"""%bytes = memref.alloc() : memref<16xi8>
        %one = arith.constant 1 : i8
        linalg.fill ins(%one : i8) outs(%bytes : memref<16xi8>)
        %words = memref.view %bytes[%c4][] : memref<16xi8> to memref<2xi32>
        %x = memref.load %words[%c1] : memref<2xi32>
        memref.store %x, %a[%c0] : {ROW}""",
        [0x01010101, 2, 3, 4],
    ),
    "uninitialised memory": (
        f"""%new = memref.alloc() : memref<2xi32>
        memref.store %k0, %new[%c1] : memref<2xi32>
        %grown = memref.realloc %new : memref<2xi32> to {ROW}
        memref.copy %grown, %a : {ROW} to {ROW}""",
        [None, 0, None, None],
    ),
}


@pytest.mark.parametrize("batching", [True, False])
@pytest.mark.parametrize("name", UPDATES)
def test_final_contents(run, name, batching):
    body, expected = UPDATES[name]
    assert run(on_row(body), [1, 2, 3, 4], batching=batching) == expected


NEW = f"%m = memref.alloc() : {ROW}\n"
FAULTS = {
    "uses memory that was freed": f"{NEW} memref.dealloc %m : {ROW} memref.copy %m, %a : {ROW} to {ROW}",
    "already freed": f"{NEW} scf.for %i = %c0 to %c2 step %c1 {{ memref.dealloc %m : {ROW} }}",
    "on the stack": f"%m = memref.alloca() : {ROW} memref.dealloc %m : {ROW}",
    "scope that has ended": f"""%m = memref.alloca_scope -> {ROW} {{
        %s = memref.alloca() : {ROW} memref.alloca_scope.return %s : {ROW} }}
        memref.store %k0, %m[%c0] : {ROW}""",
    "reaches index 2 of dim 0": f"""%v = memref.subview %a[0] [2] [1] : {ROW} to {HALF(1, 0)}
        memref.store %k0, %v[%c2] : {HALF(1, 0)}""",
    "past an allocation of 4": f"""%v = memref.reinterpret_cast %a to offset: [0], sizes: [2], strides: [4] : {ROW} to {HALF(4, 0)}
        memref.store %k0, %v[%c1] : {HALF(4, 0)}""",
    "writes to a constant": f"%g = memref.get_global @table : {ROW} memref.store %k0, %g[%c0] : {ROW}",
    "memrefs that overlap": f"""%u = memref.subview %a[0] [2] [1] : {ROW} to {HALF(1, 0)}
        %v = memref.subview %a[1] [2] [1] : {ROW} to {HALF(1, 1)} memref.copy %u, %v : {HALF(1, 0)} to {HALF(1, 1)}""",
    "at the offset 1": f"""%v = memref.subview %a[%c1] [2] [1] : {ROW} to {HALF(1, "?")}
        %w = memref.cast %v : {HALF(1, "?")} to memref<2xi32> memref.store %k0, %w[%c0] : memref<2xi32>""",
    "race: iteration .* writes": f"scf.parallel (%i) = (%c0) to (%c2) step (%c1) {{ memref.store %k0, %a[%c0] : {ROW} }}",
    "race: iteration .* reads": f"""affine.parallel (%i) = (0) to (3) {{
        %x = affine.load %a[%i + 1] : {ROW} affine.store %x, %a[%i] : {ROW} }}""",
    "scf.forall has a race": "scf.forall (%i) in (2) { func.call @bump() : () -> () }",
    "linalg.copy has a race": f"""%u = memref.subview %a[0] [2] [1] : {ROW} to {HALF(1, 0)}
        %v = memref.subview %a[1] [2] [1] : {ROW} to {HALF(1, 1)} linalg.copy ins(%u : {HALF(1, 0)}) outs(%v : {HALF(1, 1)})""",
}
GLOBALS = f"""memref.global constant @table : {ROW} = dense<5>
memref.global @count : memref<i32> = dense<0>
func.func private @bump() {{
  %g = memref.get_global @count : memref<i32>
  %one = arith.constant 1 : i32
  memref.store %one, %g[] : memref<i32>
  return
}}"""


@pytest.mark.parametrize("batching", [True, False])
@pytest.mark.parametrize("cause", FAULTS)
def test_faults(run, cause, batching):
    with pytest.raises(Fault, match=cause):
        run(on_row(FAULTS[cause], globals=GLOBALS), [1, 2, 3, 4], batching=batching)


def test_a_result_may_not_be_on_the_stack(run):
    with pytest.raises(Fault, match="on the stack"):
        run(on_row(f"%m = memref.alloca() : {ROW} return %m : {ROW}", ROW), [1, 2, 3, 4])


def test_run_gives_the_results_and_then_the_memrefs_and_leaves_its_inputs():
    module = td.parse_module(on_row(f"memref.store %k0, %a[%c0] : {ROW} return %k3 : i32", "i32"))
    given = np.int32([1, 2, 3, 4])
    result, contents = td.run(module, given)
    assert (result, contents.tolist(), given.tolist()) == (3, [0, 2, 3, 4], [1, 2, 3, 4])


SQUARE = "memref<64x64xi32>"
PRODUCT = f"""%x = affine.load %a[%i, %k] : {SQUARE}
    %y = affine.load %b[%k, %j] : {SQUARE}
    %p = arith.muli %x, %y : i32
    %old = affine.load {{0}}
    %new = arith.addi %old, %p : i32
    affine.store %new, {{0}}"""
IN_PLACE, IN_SCRATCH = PRODUCT.format(f"%c[%i, %j] : {SQUARE}"), PRODUCT.format("%sum[] : memref<i32>")
SUMMED_APART = f"""%start = affine.load %c[%i, %j] : {SQUARE}
    affine.store %start, %sum[] : memref<i32>
    affine.for %k = 0 to 64 {{ {IN_SCRATCH} }}
    %end = affine.load %sum[] : memref<i32>
    affine.store %end, %c[%i, %j] : {SQUARE}"""
SCRATCH = "%sum = memref.alloca() : memref<i32>\n"


def loops(names, body):
    for name in reversed(names):
        body = f"affine.for %{name} = 0 to 64 {{ {body} }}"
    return body


def tiled(body):
    for name in "kji":
        ends = f"affine_map<(d) -> (d)>(%t{name}) to min affine_map<(d) -> (d + 5, 64)>(%t{name})"
        body = f"affine.for %{name} = {ends} {{ {body} }}"
    return "".join(f"affine.for %t{name} = 0 to 64 step 5 {{" for name in "kij") + body + "}}}"


@pytest.mark.parametrize(
    "nest",
    [
        loops("ijk", IN_PLACE),
        loops("kji", IN_PLACE),
        tiled(IN_PLACE),
        SCRATCH + loops("ij", SUMMED_APART),
        loops("ij", SCRATCH + SUMMED_APART),
    ],
    ids=["ijk", "kji", "tiled", "shared scratch", "own scratch"],
)
def test_a_matmul_in_scalar_loops_runs_few_blocks(nest):
    text = f"func.func @f(%a: {SQUARE}, %b: {SQUARE}, %c: {SQUARE}) {{ {nest} return }}"
    a, b, c = np.random.default_rng(0).integers(-9, 9, (3, 64, 64), np.int32)
    blocks = []
    outputs = Program(only_function(td.parse_module(text))).run([a, b, c], Options(progress=lambda: blocks.append(1)))
    assert np.array_equal(outputs[2].values, c + a @ b)
    assert len(blocks) < 64
