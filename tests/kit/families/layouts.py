"""Packing and padding."""

from kit.cases import VERIFIED, Theme, share, some
from kit.makers import movement
from kit.makers.groups import ELEMENTWISE, START
from kit.makers.models import dense, matrix
from kit.makers.movement import (
    collapse,
    expand,
    extract,
    margin,
    padded_pack,
    repack,
    transposed_pack,
    unpacked_argument,
)
from kit.makers.structured import (
    argument,
    generic,
)
from kit.steps import PAD, RELAYOUT, STRUCTURED, dim_count, drawn
from transform_dsl.dialects.linalg import Structured

LAYOUT_STEPS = "pack pad pack_transpose lower_pack lower_pad pack_propagate fold_packs canonicalize"


def _paddings(c, op):
    return [0, 1, [c.rng.choice([0, 1, "auto"]) for _ in op.operands]]


@drawn(6)
def pack(c):
    if not (op := c.pick(STRUCTURED, lambda op: 0 < op.loop_count < 8)):
        return None
    sizes = c.sizes(op.loop_count, choices=(1, 2, 2, 2, 3, 4))
    cut = c.shuffled([dim for dim, size in enumerate(sizes) if size])
    orders = c.options(outer_order=[c.shuffled(range(op.loop_count))], inner_order=[cut])
    return (
        {"target": op, "sizes": sizes}
        | orders
        | c.options(0.1, operand=range(len(op.operands)), padding=_paddings(c, op))
    )


def _neighbours(op):
    return op.results[0].users if op.name == "linalg.pack" else [op.operands[0].producer]


@drawn(4)
def pack_transpose(c):
    if not (op := c.pick(RELAYOUT, lambda op: any(isinstance(other, Structured) for other in _neighbours(op)))):
        return None
    rank = dim_count(op)
    orders = {
        "outer_order": c.shuffled(range(rank)),
        "inner_order": c.shuffled(range(abs(op.operands[0].type.rank - op.results[0].type.rank))),
    }
    return {"target": op} | {key: order for key, order in orders.items() if order}


@drawn(10)
def pack_propagate(c):
    return c.whole_function(RELAYOUT, **c.options(direction=["up", "down"]))


@drawn(3)
def fold_packs(c):
    return c.pick(RELAYOUT) and {}


@drawn(4)
def lower_pack(c):
    return {"target": c.pick(RELAYOUT)} | c.flags("always_transpose", "single_tile")


@drawn(4)
def pad(c):
    if not (op := c.pick(STRUCTURED, dim_count)):
        return None
    lengths = c.sizes(op.loop_count)
    forms = [{"multiple_of": lengths}] * 3 + [{}] * 3 * (None in op.loop_shape)
    forms.append({"sizes": [extra and (size or 4) + extra % 3 for size, extra in zip(op.loop_shape, lengths)]})
    options = c.options(
        0.15, nofold=range(len(op.operands)), padding=_paddings(c, op), copy_back=["copy", "materialize"]
    )
    return {"target": op} | c.rng.choice(forms) | options


@drawn(3)
def lower_pad(c):
    return {"target": c.pick((*PAD, "tensor.concat"))}


@drawn(1.5)
def insert_to_copy(c):
    return {"target": c.pick(test=lambda op: op.name.endswith("insert_slice"))}


def _packed_layers(rng):
    """Pack every matmul alike, so that the unpack of one layer may cancel the pack of the next."""
    rows, columns = rng.choice([0, 2, 3]), rng.choice([2, 3, 4])
    layout = {"sizes": [rows, columns, rng.choice([0, columns, columns, 2])]} | rng.choice(
        [{}, {"outer_order": [1, 2]}]
    )
    return [{"match": {"op": "linalg.matmul", "as": "layers"}}, {"pack": {"target": "layers"} | layout}]


THEMES = {
    "packing": Theme(
        [START, some([generic])],
        [some("pack pad"), some(LAYOUT_STEPS, 0, 2), some("lower_pad pack_transpose", 0, 1)],
        ("f32", "i32"),
        share=share(30, VERIFIED, lower_pad=4, pack_transpose=3, pack=9, pad=8, canonicalize=4),
    ),
    "propagation": Theme(
        [
            some([unpacked_argument, unpacked_argument, argument]),
            some(
                ELEMENTWISE + [movement.pad, margin, margin, expand, collapse, extract, extract, repack, repack], 0, 4
            ),
            some([movement.pack] * 3 + [padded_pack, padded_pack, transposed_pack], 0, 1),
        ],
        [some("pack_propagate pack_propagate fold_packs"), some(LAYOUT_STEPS, 0, 2)],
        ("f32", "i32"),
        share=share(70, VERIFIED, pack_propagate=9, lower_pack=7, pack=4, fold_packs=3),
    ),
    "packed_layers": Theme(
        [some([matrix]), some([dense], 2, 3)],
        [_packed_layers, some("pack_propagate"), some(LAYOUT_STEPS, 0, 1)],
        ("f32", "i32"),
        share=share(12, VERIFIED, pack=6, pack_propagate=5),
    ),
}
