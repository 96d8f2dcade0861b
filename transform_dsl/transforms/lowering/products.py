"""Contractions and outer products as lanewise arithmetic, on IR for `lower_vector` and on native registers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import Protocol, TypeVar

from transform_dsl.dialects.vector import Contract, OuterProduct

V = TypeVar("V")

_SHORTEST_ROW = 4  # with fewer lanes in a row of the accumulator, multiply-adds leave most of a register idle


class Vectors(Protocol[V]):
    """What the lowerings need of a kind of vector. A scalar is a vector of shape ()."""

    def transposed(self, vector: V, permutation: Sequence[int]) -> V: ...

    def reshaped(self, vector: V, shape: Sequence[int]) -> V: ...

    def broadcast(self, vector: V, shape: Sequence[int]) -> V: ...

    def extracted(self, vector: V, position: Sequence[int]) -> V: ...

    def combined(self, kind: str, left: V, right: V) -> V: ...

    def multiply_add(self, left: V, right: V, addend: V) -> V: ...

    def selected(self, mask: V, chosen: V, other: V) -> V: ...

    def reduced(self, kind: str, vector: V, dims: Sequence[int], acc: V, mask: V | None) -> V: ...


def accumulated(on: Vectors[V], kind: str, lhs: V, rhs: V, acc: V | None, mask: V | None) -> V:
    """`acc kind (lhs * rhs)` in the active lanes, and `acc` in the others."""
    if acc is None:
        return on.combined("mul", lhs, rhs)
    updated = on.multiply_add(lhs, rhs, acc) if kind == "add" else on.combined(kind, on.combined("mul", lhs, rhs), acc)
    return updated if mask is None else on.selected(mask, updated, acc)


def spread(on: Vectors[V], vector: V, own: Sequence[int], loops: Sequence[int], sizes: Sequence[int]) -> V:
    """A vector that has a dim for each of its `own` loops, with a dim for each of `loops`. `sizes` is by loop."""
    vector = on.transposed(vector, [own.index(loop) for loop in loops if loop in own])
    if own:
        first = min(map(loops.index, own))
        vector = on.reshaped(vector, [sizes[loop] if loop in own else 1 for loop in loops[first:]])
    return on.broadcast(vector, [sizes[loop] for loop in loops])


def outer_product(on: Vectors[V], op: OuterProduct, lhs: V, rhs: V, acc: V | None, mask: V | None) -> V:
    sizes = op.result.type.static_shape
    loops = range(len(sizes))
    lhs, rhs = spread(on, lhs, loops[:1], loops, sizes), spread(on, rhs, loops[1:], loops, sizes)
    return accumulated(on, op.kind, lhs, rhs, acc, mask)


def loops_of(op: Contract) -> tuple[list[int], list[tuple[int, ...]], list[int]]:
    """The size of each loop; the loops of the lhs, the rhs, the accumulator and the mask; and the reduced loops."""
    sizes, dims = [size or 1 for size in op.mask_shape], [indexing.projected_dims or () for indexing in op.maps]
    return sizes, [*dims, tuple(range(len(sizes)))], [loop for loop in range(len(sizes)) if loop not in dims[2]]


def contraction(on: Vectors[V], op: Contract, lhs: V, rhs: V, acc: V, mask: V | None) -> V:
    """The contraction of operands of one element type, in whichever of two forms fills its vectors better."""
    sizes, (left, right, kept, every), reduced = loops_of(op)
    shape, depth = op.acc.type.static_shape, math.prod(sizes[loop] for loop in reduced)
    row = next((size for size in reversed(shape) if size != 1), 1)
    if depth <= row or row >= _SHORTEST_ROW:
        return multiply_adds(on, op, lhs, rhs, acc, mask)

    def in_rows(vector: V, own: Sequence[int]) -> V:
        return on.reshaped(spread(on, vector, own, [*kept, *reduced], sizes), [*shape, depth])

    products = on.combined("mul", in_rows(lhs, left), in_rows(rhs, right))
    return on.reduced(op.kind, products, [len(shape)], acc, None if mask is None else in_rows(mask, every))


def multiply_adds(on: Vectors[V], op: Contract, lhs: V, rhs: V, acc: V, mask: V | None) -> V:
    """The contraction as one update of the whole accumulator for each point of its reduced loops."""
    sizes, (left, right, kept, every), reduced = loops_of(op)
    operands = []
    for vector, own in [(lhs, left), (rhs, right), *([] if mask is None else [(mask, every)])]:
        leading, rest = [loop for loop in own if loop in reduced], [loop for loop in kept if loop in own]
        operands.append((on.transposed(vector, list(map(own.index, leading + rest))), leading, rest))
    for point in product(*(range(sizes[loop]) for loop in reduced)):
        at = dict(zip(reduced, point))
        first, second, *active = (
            spread(on, on.extracted(vector, [at[loop] for loop in leading]), rest, kept, sizes)
            for vector, leading, rest in operands
        )
        acc = accumulated(on, op.kind, first, second, acc, next(iter(active), None))
    return acc
