"""Vectorizing, unrolling and hoisting."""

from kit.cases import VERIFIED, Theme, share, some
from kit.makers.control import nest
from kit.makers.groups import START
from kit.makers.movement import (
    pack,
    pad,
    unpack,
)
from kit.makers.structured import (
    generic,
)
from kit.steps import FOR, PAD, RELAYOUT, STRUCTURED, drawn, is_of
from transform_dsl.dialects.linalg import Structured


@drawn(7)
def vectorize(c):
    fields = c.whole_function(STRUCTURED + RELAYOUT + PAD)
    if fields and isinstance(op := fields.get("target"), Structured) and op.loop_count and c.rng.random() < 0.5:
        fields["sizes"] = [
            size + c.rng.choice([0, 0, 1, 3]) if size else c.rng.choice([0, 0, 8]) for size in op.loop_shape
        ]
    return fields


@drawn(4)
def unroll(c):
    return {"target": c.pick(FOR)} | c.options(0.85, factor=[2, 2, 3])


@drawn(5)
def unroll_and_jam(c):
    return {"target": c.pick(FOR, lambda op: sum(is_of(inner, FOR) for inner in op.walk()) > 1)} | c.options(
        0.9, factor=[2, 2, 3]
    )


def _vector_rank(op):
    types = [value.type for value in (*op.operands, *op.results)]
    return max((type.rank for type in types if str(type).startswith("vector")), default=0)


@drawn(8)
def unroll_vector(c):
    if not (op := c.pick(test=lambda op: _vector_rank(op) and op.name != "arith.constant")):
        return None
    rank = op.maps[0].dim_count if op.name == "vector.contract" else _vector_rank(op)
    shape = [c.rng.choice([1, 1, 2, 2, 3, 4, 8]) for _ in range(rank)]
    if c.rng.random() < 0.3:
        return {"target": op, "shape": shape[-2:]}
    return {"target": op, "shape": shape} | c.options(order=[c.shuffled(range(rank))])


@drawn(4)
def hoist(c):
    return c.whole_function(FOR)


THEMES = {
    "vectors": Theme(
        [START, some([generic] * 6 + [pack, unpack, pad])],
        [some("tile", 0, 2), some("vectorize"), some("unroll unroll_and_jam hoist unroll_vector", 0, 2)],
        ("f32", "i32"),
        share=share(45, VERIFIED, vectorize=20, tile=17, unroll_vector=7, unroll=5),
    ),
    "nests": Theme(
        [some([nest])],
        [some("hoist hoist unroll_and_jam unroll canonicalize", 3)],
        share=share(30, VERIFIED, canonicalize=10, unroll=10, hoist=5, unroll_and_jam=4),
    ),
}
