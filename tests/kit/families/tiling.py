"""Tiling, splitting and peeling, and the rewrites of one op."""

from kit.cases import VERIFIED, Theme, share, some
from kit.makers.groups import EXACT, MOVING, START, opaque_size
from kit.makers.models import convolution
from kit.makers.structured import (
    argument,
    elementwise,
    generic,
    named,
    product,
    reduce,
    softmax,
)
from kit.steps import FOR, FORALL, STRUCTURED, TILEABLE, dim_count, drawn


def _by_rules(c, sizes):
    """A rule for each size, in a mapping that counts from the end."""
    rules = ["at_most", "balanced", "two_sizes", "halving"]
    return {str(dim - len(sizes)): {c.rng.choice(rules): size} for dim, size in enumerate(sizes) if size}


@drawn(9)
def tile(c, test=lambda op: True):
    op = c.pick(TILEABLE, lambda op: dim_count(op) and test(op))
    fields = op and c.schedule(op)
    if fields and "sizes" in fields and c.rng.random() < 0.2:
        fields["sizes"] = _by_rules(c, fields["sizes"])
    return fields and fields | ({} if "loop" in fields else c.options(0.2, remainder=["peel"]))


def _reduction(c):
    return c.pick(STRUCTURED, lambda op: op.reduction_dims)


@drawn(6)
def tile_reduction(c):
    op = _reduction(c)
    return op and c.schedule(op, op.reduction_dims) | c.options(0.15, dims=[[d] for d in op.reduction_dims])


@drawn(4)
def split_reduction(c):
    if not (op := _reduction(c)):
        return None
    dim = c.rng.choice(op.reduction_dims)
    factor = c.rng.choice([n for n in range(2, 8) if (op.loop_shape[dim] or 2) % n == 0] or [1, 2])
    position = c.options(position=range(op.outputs[0].type.rank + 1))
    return {"target": op, "dim": dim, "factor": factor} | position | c.flags("inner_parallel")


@drawn(2)
def split(c):
    op = c.pick(TILEABLE, dim_count)
    return op and {"target": op, "dim": c.rng.randrange(dim_count(op)), "at": c.rng.choice([1, 1, 2, 3, 4])}


@drawn(6)
def peel(c):
    return {"target": c.pick(FOR)} | c.flags("front")


@drawn(1)
def interchange(c):
    op = c.pick(STRUCTURED, lambda op: op.loop_count > 1)
    return op and {"target": op, "order": c.shuffled(range(op.loop_count))}


@drawn(0.5)
def generalize(c):
    return {"target": c.pick(STRUCTURED, lambda op: op.name != "linalg.generic")}


@drawn(6)
def decompose(c):
    return {"target": c.pick(test=lambda op: op.name == "linalg.softmax" or "conv_2d" in op.name or "hw" in op.name)}


@drawn(1)
def to_loops(c):
    return {"target": c.pick(STRUCTURED)}


@drawn(5)
def forall_to_for(c):
    return {"target": c.pick(FORALL)}


THEMES = {
    "tiling": Theme(
        [START, some([opaque_size, generic]), some([generic, reduce, product] + MOVING[:6], 0, 2)],
        [
            some("tile split tile_reduction split_reduction"),
            some("tile split peel peel forall_to_for insert_to_copy", 1, 3),
        ],
        EXACT,
        share=share(
            60,
            VERIFIED,
            tile=25,
            peel=8,
            insert_to_copy=6,
            tile_reduction=5,
            forall_to_for=5,
            split=4,
            split_reduction=3,
        ),
    ),
    "rewriting": Theme(
        [some([argument, named, convolution]), some([softmax, product, elementwise, generic], 1, 2)],
        [some("decompose interchange interchange generalize generalize generalize to_loops", 1, 3)],
        ("f32",),
        share=share(20, VERIFIED, generalize=5, interchange=4, decompose=3, to_loops=3),
    ),
}
