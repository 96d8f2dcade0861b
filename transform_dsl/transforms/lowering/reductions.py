"""Lowering contractions, outer products and multi-dim reductions, by the strategies that MLIR has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from transform_dsl.dialects.vector import Contract, MultiReduction, OuterProduct, Reduction
from transform_dsl.ir import AffineMap, Value, VectorType
from transform_dsl.transforms.lowering import products
from transform_dsl.transforms.lowering.emitting import Emitter

ContractAs: TypeAlias = Literal["auto", "outer_products", "dot_products", "elementwise"]
ReduceAs: TypeAlias = Literal["elementwise", "reductions"]


def lower_contraction(op: Contract, mask: Value | None, on: Emitter, strategy: ContractAs) -> Value:
    """Where the strategy does not fit, one loop is unrolled, which gives smaller contractions to lower in turn."""
    sizes, (left, right, kept, _), reduced = products.loops_of(op)
    # A product of matrices or of a matrix and a vector: each kept loop is in one factor, and the reduced one in both.
    is_product = len(reduced) == 1 and sorted(left + right) == sorted([*kept, *reduced * 2]) and len(kept) > 0
    is_product &= max(len(left), len(right)) == 2
    is_reduced_last = reduced == [len(sizes) - 1]
    if strategy == "outer_products" and is_product and (is_reduced_last or len(kept) == 1):
        return _outer_products(op, mask, on)
    lhs, rhs = (on.cast(value, op.acc.type.element) for value in (op.lhs, op.rhs))
    if strategy == "auto":
        return products.contraction(on, op, lhs, rhs, op.acc, mask)
    if strategy == "dot_products" and is_product and is_reduced_last and mask is None:
        return _dot_products(op, lhs, rhs, on)
    if strategy == "elementwise" and mask is None and all(sizes[loop] == 1 for loop in reduced):
        return products.multiply_adds(on, op, lhs, rhs, op.acc, None)
    if len(sizes) == 1:
        return on.masked(Reduction(op.kind, on.combined("mul", lhs, rhs), op.acc), mask)
    shared = [loop for loop in left if loop in right]
    unrolled = [loop for loop in shared if loop in kept] or [loop for loop in left + right if loop not in shared]
    return _unrolled(op, (unrolled or reduced)[0], [lhs, rhs], mask, on)


def _factors(op: Contract, lhs: Value, rhs: Value) -> list[tuple[Value, Sequence[int]]]:
    """The two factors with their loops. The one that has the result's first dim comes first."""
    _, (left, right, kept, _), _ = products.loops_of(op)
    return [(lhs, left), (rhs, right)] if kept[0] in left else [(rhs, right), (lhs, left)]


def _outer_products(op: Contract, mask: Value | None, on: Emitter) -> Value:
    sizes, (_, _, kept, _), (depth,) = products.loops_of(op)
    factors = [
        on.transposed(value, [1, 0]) if own[0] != depth else value for value, own in _factors(op, op.lhs, op.rhs)
    ]
    mask, acc = mask and on.transposed(mask, [depth, *kept]), op.acc
    for k in range(sizes[depth]):
        lhs, rhs = (on.cast(on.extracted(factor, [k]), acc.type.element) for factor in factors)
        active = on.row(mask, k)
        acc = on.masked(OuterProduct(lhs, rhs, acc, op.kind), active)
    return acc


def _dot_products(op: Contract, lhs: Value, rhs: Value, on: Emitter) -> Value:
    depth = len(op.iterators) - 1
    factors = [on.transposed(value, [1, 0]) if own[-1] != depth else value for value, own in _factors(op, lhs, rhs)]
    rows, columns = (
        {(i,): on.extracted(factor, [i]) for i in range(factor.type.static_shape[0])}
        if factor.type.rank == 2
        else {(): factor}
        for factor in factors
    )
    dots = (
        ((*i, *j), on.rw.emit(Reduction(op.kind, on.combined("mul", row, column))))
        for i, row in rows.items()
        for j, column in columns.items()
    )
    return on.combined(op.kind, on.assembled(op.acc.type, dots), op.acc)


def _unrolled(op: Contract, loop: int, factors: Sequence[Value], mask: Value | None, on: Emitter) -> Value:
    sizes, (left, right, kept, every), _ = products.loops_of(op)
    others = [other for other in every if other != loop]
    maps = [
        AffineMap.projection(len(others), [others.index(n) for n in own if n != loop]) for own in (left, right, kept)
    ]
    kinds = [op.iterators[other] for other in others]

    def piece(index: int, acc: Value) -> Value:
        lhs, rhs = (_slice(on, value, own, loop, index) for value, own in zip(factors, (left, right)))
        active = mask and _slice(on, mask, every, loop, index)
        return on.masked(Contract(lhs, rhs, acc, maps, kinds, op.kind), active)

    result = op.acc
    if loop in kept:
        pieces = [piece(index, _slice(on, op.acc, kept, loop, index)) for index in range(sizes[loop])]
        return _joined(on, pieces, kept.index(loop))
    for index in range(sizes[loop]):
        result = piece(index, result)
    return result


def _slice(on: Emitter, value: Value, own: Sequence[int], loop: int, index: int) -> Value:
    """The vector at one index of a loop, without that dim."""
    if loop not in own:
        return value
    if own[0] == loop:
        return on.extracted(value, [index])
    rows = range(value.type.static_shape[0])
    return _joined(on, [_slice(on, on.extracted(value, [row]), own[1:], loop, index) for row in rows], 0)


def _joined(on: Emitter, pieces: Sequence[Value], dim: int) -> Value:
    """The vector that has the pieces along a new dim."""
    shape = pieces[0].type.static_shape
    type = VectorType((*shape[:dim], len(pieces), *shape[dim:]), pieces[0].type.element)
    if dim == 0:
        return on.stacked(type, pieces)
    rows = ([on.extracted(piece, [row]) for piece in pieces] for row in range(shape[0]))
    return on.stacked(type, (_joined(on, parts, dim - 1) for parts in rows))


def lower_outer_product(op: OuterProduct, mask: Value | None, on: Emitter) -> Value:
    """A multiply-add for each row."""
    if not op.rhs.type.rank:
        return products.outer_product(on, op, op.lhs, op.rhs, op.acc, mask)
    count, length = op.result.type.static_shape
    factors = ((i, on.broadcast(on.extracted(op.lhs, [i]), [length])) for i in range(count))
    rows = (products.accumulated(on, op.kind, lhs, op.rhs, on.row(op.acc, i), on.row(mask, i)) for i, lhs in factors)
    return on.stacked(op.result.type, rows)


def lower_multi_reduction(op: MultiReduction, mask: Value | None, on: Emitter, strategy: ReduceAs) -> Value:
    """The source becomes a matrix, whose rows are either combined with each other or each reduced."""
    shape, reduced = op.source.type.static_shape, sorted(op.dims)
    if not reduced and len(shape) == 1:  # as in MLIR, which ignores the accumulator here
        return op.source
    kept = [dim for dim in range(len(shape)) if dim not in reduced]
    width, depth = (math.prod(shape[dim] for dim in dims) for dims in (kept, reduced))
    acc = on.reshaped(op.acc, [width]) if op.acc.type.rank else on.broadcast(op.acc, [1])
    order, matrix = (reduced + kept, [depth, width]) if strategy == "elementwise" else (kept + reduced, [width, depth])
    source = on.reshaped(on.transposed(op.source, order), matrix)
    if mask and not kept and strategy == "elementwise":  # MLIR turns such a mask as a row
        mask = on.transposed(on.broadcast(on.reshaped(mask, [depth]), [1, depth]), [1, 0])
    elif mask:
        mask = on.reshaped(on.transposed(mask, order), matrix)
    if strategy == "reductions":
        rows = [(on.extracted(source, [i]), on.row(acc, i), on.row(mask, i)) for i in range(width)]
        acc = on.stacked(acc.type, (on.masked(Reduction(op.kind, row, start), active) for row, start, active in rows))
    for k in range(depth) if strategy == "elementwise" else ():
        updated = on.combined(op.kind, on.extracted(source, [k]), acc)
        acc = on.selected(on.extracted(mask, [k]), updated, acc) if mask else updated
    return on.reshaped(acc, op.acc.type.static_shape)
