"""Random ops, sizes and tilings keep their meaning through vectorizing, hoisting and unrolling."""

import contextlib
import random

import pytest
from support import applied, transformed

from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.packing import Relayout
from transform_dsl.dialects.scf import For
from transform_dsl.dialects.tensor import Pad
from transform_dsl.errors import Refused
from transform_dsl.transforms.tiling.tile import tile
from transform_dsl.transforms.unroll.hoist import hoist
from transform_dsl.transforms.unroll.jam import unroll_and_jam
from transform_dsl.transforms.unroll.unroll import unroll
from transform_dsl.transforms.unroll.vectors import plan_split, unroll_vectors
from transform_dsl.transforms.vectorize.vectorize import vectorize

SIZES = [1, 1, 2, 3, 4, 5, 7, 8]
BINARY = {"f32": ["addf", "mulf", "subf", "maximumf"], "i32": ["addi", "muli", "subi", "xori", "minsi"]}
COMBINERS = {
    "f32": ["addf", "addf", "maximumf", "minnumf", "subf"],
    "i32": ["addi", "addi", "muli", "andi", "maxui", "subi"],
}


def tensor(shape, element):
    return "tensor<" + "".join(f"{size}x" for size in shape) + element + ">"


def random_operand(rng, extents, loops, plain):
    """The indices of an operand and its shape. A dynamic extent is '?'."""
    indices, shape = [], []
    static = [loop for loop, extent in enumerate(extents) if extent not in ("?", 0)]
    for loop in loops:
        odd = (
            ""
            if plain or loop not in static
            else rng.choice(["window", "window", "stride", "shift", "half", "back", "", ""])
        )
        n, other = extents[loop], rng.choice(static or [0])
        if odd == "window":
            stride, dilation = rng.choice([1, 2]), rng.choice([1, 2])
            index, size = (
                f"d{loop} * {stride} + d{other} * {dilation}",
                (n - 1) * stride + (extents[other] - 1) * dilation + 1,
            )
        elif odd:
            index, size = {
                "stride": (f"d{loop} * 2", 2 * n - 1),
                "shift": (f"d{loop} + 1", n + 1),
                "half": (f"d{loop} floordiv 2", (n - 1) // 2 + 1),
                "back": (f"{n - 1} - d{loop}", n),
            }[odd]
        else:
            index, size = f"d{loop}", n
        indices.append(index)
        shape.append(size)
    return indices, shape


def random_term(rng, element, inputs, count):
    """Lines that compute `%t` from the inputs."""
    add, multiply = BINARY[element][:2]
    cast = "%c = arith.index_cast %j : index to i32\n" + (
        "%e = arith.sitofp %c : i32 to f32" if element == "f32" else "%e = arith.addi %c, %c : i32"
    )
    index = f"%i = linalg.index {rng.randrange(count)} : index\n%j = affine.apply affine_map<(d0) -> ({rng.choice(['d0', 'd0 + 2', 'd0 mod 3', 'd0 * 2'])})>(%i)\n"
    first, last = inputs[0], inputs[-1]
    compare = "arith.cmpf olt" if element == "f32" else "arith.cmpi slt"
    return rng.choice([
        *[f"%t = arith.{multiply} {first}, {last} : {element}"] * 3,
        f"%t = arith.{rng.choice(BINARY[element])} {first}, {last} : {element}",
        f"{index}{cast}\n%t = arith.{add} {first}, %e : {element}",
        f"{index}%k = affine.min affine_map<(d0) -> (d0, 19)>(%j)\n%e = tensor.extract %table[%k, {rng.choice(['%k', '%c1'])}] : {tensor([20, 20], element)}\n"
        f"%t = arith.{add} {last}, %e : {element}",
        f"%p = {compare}, {first}, %zero : {element}\n%t = scf.if %p -> {element} {{\n"
        f"%q = arith.{'divf' if element == 'f32' else 'divsi'} {last}, {first} : {element}\nscf.yield %q : {element}\n}} else {{\nscf.yield {last} : {element}\n}}",
    ])  # fmt: skip


def random_generic(rng):
    element, count = rng.choice(["f32", "i32"]), rng.randint(1, 4)
    extents = [rng.choice([*SIZES * 3, "?", "?", 0][: None if rng.random() < 0.5 else -1]) for _ in range(count)]
    kinds = [rng.choice(["parallel", "parallel", "reduction"]) for _ in range(count)]
    parallel = [loop for loop in range(count) if kinds[loop] == "parallel"]
    reduced = [loop for loop in range(count) if loop not in parallel]

    def some_loops(plain):
        loops = [loop for loop in range(count) if rng.random() < 0.6 or (plain and loop in reduced)]
        return rng.sample(loops, len(loops)) if rng.random() < 0.5 else loops

    operands = [
        random_operand(rng, extents, some_loops(plain), plain)
        for plain in [True, rng.random() < 0.6][: rng.choice([1, 2, 2])]
    ]
    inputs = len(operands)
    operands += [
        random_operand(rng, extents, rng.sample(parallel, len(parallel)), True) for _ in range(rng.choice([1, 1, 1, 2]))
    ]
    types = [tensor(shape, element) for _, shape in operands]
    maps = ", ".join(
        f"affine_map<({', '.join(f'd{i}' for i in range(count))}) -> ({', '.join(indices)})>" for indices, _ in operands
    )
    outputs = range(inputs, len(operands))
    updates = "\n".join(f"%y{i} = arith.{rng.choice(COMBINERS[element])} %x{i}, %t : {element}" for i in outputs)
    results = ", ".join(types[inputs:])
    return f"""
func.func @f({", ".join(f"%a{i}: {type}" for i, type in enumerate(types))}, %table: {tensor([20, 20], element)}) -> ({results}) {{
  %c1 = arith.constant 1 : index
  %zero = arith.constant {"0.0" if element == "f32" else "0"} : {element}
  {", ".join(f"%r{i}" for i in outputs)} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{", ".join(f'"{kind}"' for kind in kinds)}]}}
      ins({", ".join(f"%a{i}" for i in range(inputs))} : {", ".join(types[:inputs])}) outs({", ".join(f"%a{i}" for i in outputs)} : {results}) {{
  ^bb0({", ".join(f"%x{i}: {element}" for i in range(len(operands)))}):
    {random_term(rng, element, [f"%x{i}" for i in range(inputs)], count)}
    {updates}
    linalg.yield {", ".join(f"%y{i}" for i in outputs)} : {", ".join(element for _ in outputs)}
  }} -> ({results})
  return {", ".join(f"%r{i}" for i in outputs)} : {results}
}}"""


def random_relayout(rng):
    rank = rng.randint(1, 3)
    shape, order = [rng.choice(SIZES) for _ in range(rank)], rng.sample(range(rank), rank)
    tiles = {dim: rng.choice([1, 2, 3, 4]) for dim in rng.sample(range(rank), rng.randint(1, rank))}
    plain = tensor(shape, "f32")
    packed = tensor([-(-shape[dim] // tiles.get(dim, 1)) for dim in order] + list(tiles.values()), "f32")
    source, dest, op = rng.choice([(plain, packed, "pack %a padding_value(%p : f32)"), (packed, plain, "unpack %a")])
    return f"""
func.func @f(%a: {source}, %b: {dest}, %p: f32) -> {dest} {{
  %r = linalg.{op} outer_dims_perm = {order} inner_dims_pos = {list(tiles)} inner_tiles = {list(tiles.values())} into %b : {source} -> {dest}
  return %r : {dest}
}}"""


def random_pad(rng):
    rank = rng.randint(1, 3)
    shape, low, high = ([rng.choice(choices) for _ in range(rank)] for choices in (SIZES, [0, 0, 1, 2], [0, 1, 3]))
    source, padded = tensor(shape, "i32"), tensor(map(sum, zip(shape, low, high)), "i32")
    return f"""
func.func @f(%a: {source}, %p: i32) -> {padded} {{
  %r = tensor.pad %a low{low} high{high} {{
  ^bb0({", ".join(f"%i{dim}: index" for dim in range(rank))}):
    {rng.choice(["tensor.yield %p : i32", "%v = arith.index_cast %i0 : index to i32 tensor.yield %v : i32"])}
  }} : {source} to {padded}
  return %r : {padded}
}}"""


def random_schedule(rng, module, rw):
    (op,) = [op for op in module.walk() if isinstance(op, Structured | Relayout | Pad)]
    count = (
        op.loop_count
        if isinstance(op, Structured)
        else len(op.outer_order)
        if isinstance(op, Relayout)
        else op.type.rank
    )
    for _ in range(rng.choice([0, 1, 1, 2])):
        with contextlib.suppress(Refused):
            sizes = [rng.choice([0, 1, 2, 3, 4]) for _ in range(count)]
            op = tile(op, sizes, rw).op if any(sizes) and op is not None and op.parent else op
    with contextlib.suppress(Refused):
        if rng.random() < 0.2:
            hoist(module, rw)
        if rng.random() < 0.3 and op is not None:
            vectorize([op], rw, [rng.choice([0, 0, 4, 8]) for _ in range(count)])
    vectorize([module], rw)
    loops = module.find(For)
    with contextlib.suppress(Refused):
        if loops and rng.random() < 0.6:
            rng.choice([unroll, unroll_and_jam])(rng.choice(loops), rng.choice([2, 2, 3, None]), rw)
    if rng.random() < 0.4:
        shape, large = [rng.choice([1, 2, 3]) for _ in range(rng.randint(1, 2))], []
        for candidate in module.walk():
            with contextlib.suppress(Refused):
                large += [candidate] if plan_split(candidate, shape, ()) and rng.random() < 0.7 else []
        unroll_vectors(large[:12], shape, (), rw)


def random_case(seed):
    rng = random.Random(seed)
    text = rng.choice([random_generic] * 6 + [random_relayout, random_pad])(rng)
    return text, lambda module, rw: random_schedule(rng, module, rw)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_schedule_keeps_the_meaning(seed):
    transformed(*random_case(seed))


def random_layer(rng):
    """A padded matmul, a bias, a row maximum and a subtraction of it."""
    m, n, k = (rng.choice([1, 2, 5, 8, 13]) for _ in range(3))
    low, high = rng.choice([0, 0, 1, 3]), rng.choice([0, 2])
    a, padded, b = tensor([m, k], "f32"), tensor([m + low + high, k], "f32"), tensor([k, n], "f32")
    c, row, bias = tensor([m + low + high, n], "f32"), tensor([m + low + high], "f32"), tensor([n], "f32")
    return f"""
#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
func.func @f(%a: {a}, %b: {b}, %bias: {bias}, %x: f32) -> {c} {{
  %p = tensor.pad %a low[{low}, 0] high[{high}, 0] {{ ^bb0(%i: index, %j: index): tensor.yield %x : f32 }} : {a} to {padded}
  %e = tensor.empty() : {c}
  %init = linalg.fill ins(%x : f32) outs(%e : {c}) -> {c}
  %mm = linalg.matmul ins(%p, %b : {padded}, {b}) outs(%init : {c}) -> {c}
  %sum = linalg.generic {{indexing_maps = [#all, affine_map<(i, j) -> (j)>, #all], iterator_types = ["parallel", "parallel"]}}
      ins(%mm, %bias : {c}, {bias}) outs(%e : {c}) {{
  ^bb0(%u: f32, %v: f32, %o: f32):
    %s = arith.addf %u, %v : f32
    linalg.yield %s : f32
  }} -> {c}
  %re = tensor.empty() : {row}
  %low = linalg.fill ins(%x : f32) outs(%re : {row}) -> {row}
  %max = linalg.generic {{indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}} ins(%sum : {c}) outs(%low : {row}) {{
  ^bb0(%u: f32, %o: f32):
    %s = arith.maximumf %u, %o : f32
    linalg.yield %s : f32
  }} -> {row}
  %r = linalg.generic {{indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}} ins(%sum, %max : {c}, {row}) outs(%e : {c}) {{
  ^bb0(%u: f32, %v: f32, %o: f32):
    %s = arith.subf %u, %v : f32
    linalg.yield %s : f32
  }} -> {c}
  return %r : {c}
}}"""


def random_recipe(rng):
    def sizes(count):
        return [rng.choice([0, 1, 2, 3, 4, 8]) for _ in range(count)]

    def maybe(step, fields):
        return [f"{step}: {{{fields}optional: true}}"] if rng.random() < 0.5 else []

    steps = [
        "match: {op: linalg.matmul, as: mm}",
        "match: {contains: arith.maximumf, op: linalg.generic, as: max}",
        "match: {contains: arith.subf, op: linalg.generic, as: out}",
        *maybe("pack", f"target: mm, sizes: {sizes(3)}, "),
        *maybe("fuse", f"target: out, sizes: {sizes(2)}, loop: {rng.choice(['for', 'forall'])}, "),
        *maybe("fuse", f"target: mm, sizes: {sizes(2)}, "),
        *maybe("tile", f"target: mm, sizes: {[0, 0, *sizes(1)]}, "),
        *maybe("tile_reduction", f"target: max, sizes: {[0, *sizes(1)]}, "),
        "match: {op: scf.for, index: -1, as: loop, optional: true}",
        *maybe("peel", "target: loop, "),
        *maybe("canonicalize", ""),
        *maybe("hoist", ""),
        "vectorize: {}",
        *maybe(rng.choice(["unroll", "unroll_and_jam"]), "target: loop, factor: 2, "),
        *maybe("canonicalize", ""),
        *maybe("hoist", ""),
    ]
    return "version: 1\nsteps:\n" + "".join(f"- {step}\n" for step in steps)


@pytest.mark.parametrize("seed", range(10))
def test_a_random_recipe_keeps_the_meaning_of_a_layer(seed):
    rng = random.Random(seed)
    applied(random_recipe(rng), random_layer(rng))
