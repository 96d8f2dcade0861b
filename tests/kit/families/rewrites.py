"""The steps that give ops a simpler form, another layout or a lower level."""

import math

from kit.cases import VERIFIED, Theme, share, some
from kit.makers.control import nest
from kit.makers.groups import ARGUMENT, COMPUTING, MOVING, RESHAPING, START
from kit.makers.models import matrix
from kit.makers.movement import collapse, concat, expand, extract, insert, pack, pad, unpack
from kit.makers.structured import apply, elementwise, generic, named, product, transpose
from kit.steps import FOR, STRUCTURED, drawn, is_of
from kit.writer import is_float


def weights(w, _):
    """A constant. The makers after it get constants too where they ask for arguments, but for a few."""
    argument, w.dynamic_share, w.zero_share = w.argument, 0, 0

    def constant(sizes, element, shape=None, kind="tensor", least=-9, most=9):
        if w.chance(0.05) or kind != "tensor" or None in (shape or ()) or not math.prod(sizes):
            return argument(sizes, element, shape, kind, least, most)
        whole = w.numbers.integers(least, most + 1, tuple(sizes))
        numbers = whole / 7 if is_float(element) else whole > 0 if element == "i1" else whole
        value = w.tensor(sizes, element, sizes)
        return w.define(value, f"arith.constant dense<{str(numbers.tolist()).lower()}> : {value.type}")

    w.argument = constant
    return [constant([w.size() for _ in range(w.rng.randint(1, 3))], w.element)]


def residual(w, source):
    """A sum that starts from zero, plus a tensor."""
    if len(source.sizes) != 2 or source.element in ("index", "i1"):
        return None
    element, sizes = source.element, (source.sizes[0], w.size())
    addend, empty = w.defined(sizes, element, sizes), w.empty(sizes, element, sizes)
    zero = w.emit(f"arith.constant {'0.0' if is_float(element) else 0} : {element}")
    start = w.define(empty, f"linalg.fill ins({zero} : {element}) outs({empty}) -> {empty.type}")
    total = apply(w, "matmul", [source, w.defined((source.sizes[1], sizes[1]), element)], start)
    return [apply(w, "add", w.shuffled([total, addend]), empty)]


@drawn(2)
def fold_unit_dims(c):
    return c.whole_function(STRUCTURED, **c.options(via=["slices"]))


@drawn(1.5)
def fold_constants(c):
    return c.options(0.2, growth=[0], shared=[False])


@drawn(1.5)
def simplify(c):
    return c.options(rules=["inputs", "adds", "empties", "slices", "reshapes", "pads"])


@drawn(1.5)
def specialize(c):
    return {"target": c.pick(("linalg.generic",))}


@drawn(1.5)
def transpose_operand(c):
    if not (op := c.pick(STRUCTURED)):
        return None
    operand = c.rng.randrange(len(op.operands))
    return {"target": op, "operand": operand} | c.options(
        0.6, order=[c.shuffled(range(op.operands[operand].type.rank))]
    )


@drawn(1.5)
def pack_greedily(c):
    sizes = [c.rng.choice([0, 1, 2, 3, 4]) for _ in "mnk"]
    multiples = [0 if size else c.rng.choice([0, 2, 3]) for size in sizes]
    op = c.pick(STRUCTURED, lambda op: op.input_count == 2 and op.reduction_dims and 2 < op.loop_count < 8)
    return {"target": op, "sizes": sizes} | c.options(0.6, multiple_of=[multiples], order=[c.shuffled("mnk")])


@drawn(2)
def coalesce(c):
    nested = c.pick(FOR, lambda op: sum(is_of(inner, FOR) for inner in op.walk()) > 1)
    return {"target": nested} | c.options(depth=[2, 3])


@drawn(3)
def lower_vector(c):
    kinds = ["contract", "outerproduct", "multi_reduction", "transpose", "broadcast", "shape_cast", "mask", "transfer"]
    return c.pick(test=lambda op: op.name.startswith("vector.")) and c.options(
        0.5,
        ops=[c.rng.sample(kinds, 4)],
        contraction=["outer_products", "dot_products", "elementwise"],
        reduction=["reductions"],
        transpose=["shuffle"],
    )


_SMALL = (1, 1, 1, 2, 3, 4)

THEMES = {
    "unit_dims": Theme(
        [START, some(COMPUTING + RESHAPING + [pad, concat, extract, insert] * 2, 1, 4)],
        [some("tile", 0, 1), some("fold_unit_dims"), some("simplify", 0, 1)],
        ("f32", "i32"),
        _SMALL,
        share=share(30, VERIFIED, fold_unit_dims=12, simplify=4),
    ),
    "constants": Theme(
        [some([weights]), some(COMPUTING + MOVING, 1, 4)],
        [some("fold_constants")],
        share=share(40, VERIFIED, fold_constants=16),
    ),
    "named_forms": Theme(
        [some([named, named, matrix]), some([elementwise, transpose, product], 0, 1)],
        [some("interchange generalize", 0, 1), some("specialize transpose_operand pack_greedily", 1, 2)],
        ("f32", "i32", "f16", "i8"),
        share=share(30, VERIFIED, specialize=2, transpose_operand=7, pack_greedily=2),
    ),
    "simplifying": Theme(
        [
            ARGUMENT,
            some([residual] * 3 + [generic, extract, insert, expand, collapse, pad, pack, unpack, concat], 2, 5),
        ],
        [some("simplify"), some("lower_pad lower_pack", 0, 1)],
        ("f32", "i32"),
        _SMALL,
        share=share(25, VERIFIED, simplify=6),
    ),
    "coalescing": Theme(
        [some([matrix, named, nest]), some([generic], 0, 1)],
        [some("tile", 1, 2), some("coalesce")],
        ("f32", "i32"),
        share=share(20, VERIFIED, coalesce=3),
    ),
    "vector_lowering": Theme(
        [START, some([generic, product], 0, 1)],
        [some("tile", 0, 1), some("vectorize"), some("lower_vector", 1, 2)],
        ("f32", "i32"),
        _SMALL,
        share=share(20, VERIFIED, lower_vector=6),
    ),
}
