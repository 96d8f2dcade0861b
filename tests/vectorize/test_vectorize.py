from pathlib import Path

import numpy as np
import pytest
from support import PAYLOADS, TRAPS, applied, assert_same_meaning, needs_mlir, ops_named, recipe, refusal, run_with_mlir

import transform_dsl as td
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.scf import For

SCHEDULES = Path(__file__).with_name("schedules")


def tiled(op, sizes, *steps):
    return recipe(f"match: {{op: {op}, as: op}}", f"tile: {{target: op, sizes: {sizes}}}", *steps or ["vectorize: {}"])


def names(scope):
    return [op.name for op in scope.walk()]


def is_vectorized(module):
    return not any(name.startswith("linalg.") or name == "tensor.pad" for name in names(module))


def named(op, *types, attributes=""):
    arguments = ", ".join(f"%a{i}: tensor<{type}>" for i, type in enumerate(types))
    inputs = ", ".join(f"%a{i}" for i in range(len(types) - 1)) + " : " + ", ".join(f"tensor<{t}>" for t in types[:-1])
    result = f"tensor<{types[-1]}>"
    return f"""func.func @f({arguments}) -> {result} {{
      %r = linalg.{op} {attributes} ins({inputs}) outs(%a{len(types) - 1} : {result}) -> {result}
      return %r : {result} }}"""


def elementwise(body, source="7xi32", result="7xi32"):
    x, y = (type.split("x")[-1] for type in (source, result))
    return f"""func.func @f(%a: tensor<{source}>, %b: tensor<{result}>) -> tensor<{result}> {{
      %r = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}}
          ins(%a : tensor<{source}>) outs(%b : tensor<{result}>) {{
      ^bb0(%x: {x}, %o: {y}):
        {body}
        linalg.yield %y : {y}
      }} -> tensor<{result}>
      return %r : tensor<{result}> }}"""


def matmul(m, n, k):
    return named("matmul", f"{m}x{k}xf32", f"{k}x{n}xf32", f"{m}x{n}xf32")


@pytest.mark.parametrize("rows", [4, 6])
def test_the_dense_layer_stays_in_registers(rows):
    steps = recipe(
        "match: {op: linalg.matmul, as: mm, dims: [m, n, k]}",
        f"pack: {{target: mm, sizes: {{m: {rows}, n: 16}}}}",
        "pack_propagate: {}",
        "canonicalize: {}",
        "match: {op: linalg.unpack, as: out}",
        f"fuse: {{target: out, sizes: [{rows}, 16], stop_at: [linalg.pack]}}",
        "tile: {target: mm, sizes: {k: 1}, loops: [depth]}",
        "vectorize: {}",
        "unroll: {target: depth, factor: 4}",
    )
    module = applied(steps, (PAYLOADS / "dense.mlir").read_text().replace("1024", "96").replace("256", "64"))
    (depth,) = {op.parent_op for op in ops_named(module, "vector.contract")}
    assert all(str(init.type).startswith("vector<") for init in depth.inits)
    assert {name for name in names(depth) if name.startswith(("vector.", "tensor."))} == {
        "vector.transfer_read",
        "vector.contract",
    }
    tile = [op.name for op in depth.parent]
    assert (tile.count("vector.transfer_write"), tile.count("arith.maximumf")) == (1, 1)


@pytest.mark.parametrize("name", ["chain", "conv", "dense", "layernorm", "matmul", "matmul_odd", "softmax"])
def test_a_hand_written_mlir_schedule_applies_unchanged(name):
    script = SCHEDULES / f"{name}.sched.mlir"
    before = td.load_module(script)
    after = td.apply(td.load_recipe(script), before, verify="none").module
    assert is_vectorized(after)
    assert_same_meaning(before, after)


def test_only_the_ragged_dim_is_masked_and_the_accumulator_is_hoisted():
    module = applied(tiled("linalg.matmul", [6, 8, 1]), matmul(16, 16, 5))
    depth = module.find(For)[-1]
    assert [str(init.type) for init in depth.inits] == ["vector<6x8xf32>"]
    assert [read.mask is not None for read in ops_named(depth, "vector.transfer_read")] == [True, False]
    assert "arith.select" not in names(module)


def test_a_ragged_reduced_dim_is_read_with_zero_padding():
    module = applied(tiled("linalg.matmul", [0, 0, 4]), matmul(3, 5, 7))
    assert is_vectorized(module)
    assert "arith.select" not in names(module)


def test_dynamic_sizes_are_masked_by_their_tiles():
    assert is_vectorized(applied(tiled("linalg.matmul", [4, 8, 2]), matmul("?", "?", "?")))


def test_a_ragged_partial_reduction_is_carried_in_registers():
    steps = recipe("match: {op: linalg.dot, as: op}", "tile_reduction: {target: op, sizes: [8]}", "vectorize: {}")
    module = applied(steps, named("dot", "29xf32", "29xf32", "f32"))
    assert [str(init.type) for init in module.find(For)[0].inits] == ["vector<8xf32>"]
    assert "tensor.empty" not in names(module)


@pytest.mark.parametrize(
    ("op", "types", "made"),
    [
        ("conv_2d_nhwc_hwcf", ["1x7x9x2xf32", "3x3x2x4xf32", "1x3x4x4xf32"], "vector.contract"),
        ("conv_2d_nchw_fchw", ["1x2x7x9xi8", "4x2x3x3xi8", "1x4x3x4xi32"], "vector.contract"),
        ("depthwise_conv_2d_nhwc_hwc", ["1x7x9x4xf32", "3x3x4xf32", "1x3x4x4xf32"], "vector.fma"),
        ("pooling_nhwc_max", ["1x7x9x4xf32", "3x3xf32", "1x3x4x4xf32"], "arith.maximumf"),
    ],
)
def test_windows_need_no_decomposing(op, types, made):
    module = applied(recipe("vectorize: {}"), named(op, *types, attributes="{strides = dense<2> : tensor<2xi64>}"))
    assert names(module).count(made) == 9
    assert names(module).count("vector.transfer_write") == 1


def test_masked_lanes_do_not_divide_by_zero():
    body = "%one = arith.constant 1 : i32\n%d = arith.ori %x, %one : i32\n%y = arith.divui %o, %d : i32"
    module = applied(tiled("linalg.generic", [4]), elementwise(body))
    assert ops_named(module, "arith.divui")[0].inputs[1].owner.name == "arith.select"


def test_a_branch_on_a_masked_lane_does_not_divide():
    body = """%zero = arith.constant 0 : i32
        %safe = arith.cmpi sgt, %x, %zero : i32
        %y = scf.if %safe -> i32 { %q = arith.divsi %o, %x : i32  scf.yield %q : i32 } else { scf.yield %o : i32 }"""
    assert "scf.if" not in names(applied(tiled("linalg.generic", [4]), elementwise(body)))


PAD = """func.func @f(%a: tensor<5x3xi32>, %p: i32) -> tensor<7x6xi32> {
  %r = tensor.pad %a low[1, 0] high[1, 3] { ^bb0(%i: index, %j: index): tensor.yield %p : i32 } : tensor<5x3xi32> to tensor<7x6xi32>
  return %r : tensor<7x6xi32> }"""


@pytest.mark.parametrize("sizes", [[0, 1], [1, 4], [3, 2]])
def test_a_tile_of_a_pad_may_hold_none_of_the_source(sizes):
    module = applied(tiled("tensor.pad", sizes), PAD)
    assert is_vectorized(module)
    assert "tensor.insert_slice" not in names(module)


@needs_mlir
def test_mlir_runs_the_pieces_of_a_padded_vector():
    steps = recipe(
        "vectorize: {}", "match: {op: vector.transfer_write, as: w}", "unroll_vector: {target: w, shape: [3, 6]}"
    )
    source = np.arange(15, dtype=np.int32).reshape(5, 3)
    (result,) = run_with_mlir(applied(steps, PAD), source, np.int32(-1))
    assert result.tolist() == np.pad(source, [(1, 1), (0, 3)], constant_values=-1).tolist()


@needs_mlir
def test_mlir_runs_a_masked_write_across_a_unit_dim():
    module = applied(tiled("linalg.add", [2, 0, 0]), named("add", *["3x1x4xi32"] * 3))
    values = np.arange(12, dtype=np.int32).reshape(3, 1, 4)
    assert run_with_mlir(module, values, values, values)[0].tolist() == (2 * values).tolist()


def test_masked_lanes_do_not_fail_an_assertion():
    body = """%i = linalg.index 0 : index
        %n = arith.constant 7 : index
        %in = arith.cmpi ult, %i, %n : index
        cf.assert %in, "index out of range"
        %y = arith.addi %x, %o : i32"""
    module = applied(tiled("linalg.generic", [4]), elementwise(body))
    assert is_vectorized(module)
    assert "cf.assert" in names(module)


@pytest.mark.parametrize(("index", "gathers"), [("d0", 0), ("6 - d0", 1), ("d0 floordiv 2", 1)])
def test_an_extract_is_a_gather_unless_it_advances_evenly(index, gathers):
    body = f"%i = linalg.index 0 : index\n%j = affine.apply affine_map<(d0) -> ({index})>(%i)\n%y = tensor.extract %a[%j] : tensor<7xi32>"
    assert names(applied(tiled("linalg.generic", [4]), elementwise(body))).count("vector.gather") == gathers


@needs_mlir
@pytest.mark.parametrize(
    ("body", "source", "result"),
    [
        ("%c = arith.constant 3 : i32\n%y = arith.cmpi slt, %x, %c : i32", "7xi32", "7xi1"),
        ("%y = arith.extui %x : i1 to i32", "7xi1", "7xi32"),
    ],
)
def test_mlir_does_not_pack_boolean_lanes_into_bits(body, source, result):
    text = elementwise(body, source, result)
    inputs = [
        np.array([0, 5, 1, 0, 9, 4, 0]).astype(bool if type.endswith("i1") else np.int32) for type in (source, result)
    ]
    module = applied(tiled("linalg.generic", [4]), text)
    assert run_with_mlir(module, *inputs)[0].tolist() == td.run(td.parse_module(text), *inputs).tolist()


@pytest.mark.parametrize("trap", ["vectorize_accumulator_reused", "vectorize_clamped_extract", "vectorize_masked_max"])
def test_a_trap_ends_right(trap):
    before = td.load_module(TRAPS / trap / "before.mlir")
    after = td.apply(td.load_recipe(TRAPS / trap / "script.mlir"), before, verify="none").module
    assert is_vectorized(after)
    assert_same_meaning(before, after)


def test_an_op_with_no_iterations_goes():
    assert is_vectorized(applied(recipe("vectorize: {}"), matmul(3, 4, 0)))


def test_a_large_op_is_left_and_named():
    steps = recipe("match: {op: linalg.matmul, as: op}", "tile: {target: op, sizes: [4, 16, 1]}", "vectorize: {}")
    result = td.apply(td.parse_recipe(steps), td.load_module(PAYLOADS / "matmul.mlir"), verify="none")
    assert [op.name for op in result.module.find(Structured)] == ["linalg.fill"]
    assert "linalg.fill is too large for vectors: 512x512" in str(result.report.steps[-1].notes)


@pytest.mark.parametrize(
    ("shape", "sizes", "cause"),
    [
        ((512, 16, 8), [], "too large for vectors"),
        ((64, 64, 64), [], "too large for vectors"),
        (("?", 4, 4), [], "no upper bound"),
        (("?", 4, 4), [4, 4, 4], "no upper bound"),
        ((8, 4, 4), [4, 4, 4], "4 lanes do not hold"),
        ((8, 4, 4), [8, 4], "which has 3 dims"),
    ],
)
def test_an_op_that_is_aimed_at_is_refused(shape, sizes, cause):
    steps = recipe("match: {op: linalg.matmul, as: op}", f"vectorize: {{target: op, sizes: {sizes}}}")
    assert cause in refusal(steps, matmul(*shape))


def test_ops_vectorized_one_by_one_keep_their_handles_and_share_registers():
    steps = recipe(
        "match: {op: linalg.fill, as: fill}",
        "match: {op: linalg.matmul, as: mm}",
        "fuse: {target: mm, sizes: [4, 8]}",
        "vectorize: {target: mm}",
        "vectorize: {target: fill}",
    )
    module = applied(steps, (PAYLOADS / "matmul.mlir").read_text().replace("512", "16"))
    assert names(module).count("vector.transfer_write") == 1


def _exponentials(count, shape):
    type = f"tensor<{shape}xf32>"
    ops = "".join(f"%v{i + 1} = linalg.exp ins(%v{i} : {type}) outs(%v0 : {type}) -> {type}\n" for i in range(count))
    return td.parse_module(f"func.func @f(%v0: {type}) -> {type} {{ {ops} return %v{count} : {type} }}")


@pytest.mark.parametrize(
    ("count", "shape", "left"), [(1, "32x32", 0), (1, "64x64", 1), (1, "200x7", 1), (5, "32x32", 2)]
)
def test_a_whole_function_gets_no_more_vector_code_than_compiles_quickly(count, shape, left):
    result = td.apply(
        td.parse_recipe(recipe("vectorize: {optional: true}")), _exponentials(count, shape), verify="none"
    )
    assert len(ops_named(result.module, "linalg.exp")) == str(result.report).count("too many to compile") == left


def test_an_op_that_is_aimed_at_is_vectorized_whatever_it_costs():
    steps = recipe("match: {op: linalg.exp, as: e}", "vectorize: {target: e}")
    assert "vector<64x64xf32>" in str(td.apply(td.parse_recipe(steps), _exponentials(1, "64x64"), verify="none").module)
