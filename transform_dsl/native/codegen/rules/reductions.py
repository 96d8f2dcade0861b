"""Contractions and reductions of vectors, with or without a mask."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from transform_dsl.dialects import vector
from transform_dsl.dialects.scalar_ops import combining_op, neutral_element
from transform_dsl.ir import AffineMap, Op, ScalarType, Value, inverse_permutation
from transform_dsl.native.codegen import arithmetic
from transform_dsl.native.codegen.conversions import convert
from transform_dsl.native.codegen.emitter import Emitter, Lowered, rule
from transform_dsl.native.codegen.lanes import Lanes, row_length
from transform_dsl.native.codegen.registers import Reg, scalar_literal


def _combiner(e: Emitter, kind: str, element: ScalarType) -> Callable[..., Reg]:
    return partial(arithmetic.apply, e.b, combining_op(kind, element), element)


def _fold_rows(e: Emitter, kind: str, element: ScalarType, rows: Lanes) -> Lanes:
    """Combine along the last axis, as a tree. Rows stay cut at register boundaries while they span several."""
    combine, width = _combiner(e, kind, element), e.registers.width
    while (length := rows.shape[-1]) > 1:
        half = -(-length // (2 * width)) * width if length > width else 1 << ((length - 1).bit_length() - 1)
        paired = e.registers.map(combine, rows[..., : length - half], rows[..., half:])
        rows = np.concatenate([paired, rows[..., length - half : half]], axis=-1)
    return rows[..., 0]


def reduce_all(e: Emitter, kind: str, element: ScalarType, lanes: Lanes) -> Reg:
    return e.registers.split(_reduced(e, kind, element, lanes, range(lanes.ndim)))[0]


def _reduced(e: Emitter, kind: str, element: ScalarType, lanes: Lanes, dims: Sequence[int]) -> Lanes:
    """Reduce the dims, outer ones first, since those combine whole registers."""
    for removed, dim in enumerate(sorted(dims)):
        axis = dim - removed
        if math.prod(lanes.shape[axis + 1 :]) == 1:
            lanes = _fold_rows(e, kind, element, np.moveaxis(lanes, axis, -1))
            continue
        lanes, *others = np.moveaxis(lanes, axis, 0)
        for other in others:
            lanes = e.registers.map(_combiner(e, kind, element), lanes, other)
    return np.asarray(lanes)


def _reduce_into(
    e: Emitter, kind: str, element: ScalarType, lanes: Lanes, dims: Sequence[int], acc: Lanes | None, mask: Lanes | None
) -> Lanes:
    if mask is not None:
        neutral = e.registers.scalar(scalar_literal(neutral_element(kind, element)))
        lanes = e.registers.map(e.b.select, mask, lanes, neutral)
    total = _reduced(e, kind, element, lanes, dims)
    return total if acc is None else e.registers.map(_combiner(e, kind, element), acc, total.reshape(acc.shape))


def mask_around(op: Op) -> Value | None:
    return op.parent_op.mask if isinstance(op.parent_op, vector.Mask) else None


def _active_lanes(op: Op, e: Emitter) -> Lanes | None:
    mask = mask_around(op)
    return e.vector(mask) if mask else None


@rule(vector.Reduction, vector.MultiReduction)
def reduction(op: vector.Reduction | vector.MultiReduction, e: Emitter) -> Lowered:
    source = e.vector(op.source)
    dims = op.dims if isinstance(op, vector.MultiReduction) else range(source.ndim)
    if isinstance(op, vector.MultiReduction) and not dims and source.ndim == 1:
        return source  # as in MLIR and the executor, which ignore the accumulator here
    acc = e.vector(op.acc) if op.acc else None
    return _reduce_into(e, op.kind, op.source.type.element, source, dims, acc, _active_lanes(op, e))


def _accumulate(
    e: Emitter, kind: str, element: ScalarType, lhs: Lanes, rhs: Lanes, acc: Lanes, mask: Lanes | None
) -> Lanes:
    """One outer product: a multiply-add for each register of the accumulator."""
    if kind == "add":
        updated = e.registers.map(partial(arithmetic.multiply_add, e.b, element), lhs, rhs, acc)
    else:
        products = e.registers.map(_combiner(e, "mul", element), lhs, rhs)
        updated = e.registers.map(_combiner(e, kind, element), products, acc)
    return updated if mask is None else e.registers.map(e.b.select, mask, updated, acc)


@rule(vector.OuterProduct)
def outer_product(op: vector.OuterProduct, e: Emitter) -> Lowered:
    element, rhs = op.lhs.type.element, e.vector(op.rhs)
    lhs = e.vector(op.lhs).reshape(-1, *[1] * rhs.ndim)
    if op.acc is None:
        return e.registers.map(_combiner(e, "mul", element), lhs, rhs)
    return _accumulate(e, op.kind, element, lhs, rhs, e.vector(op.acc), _active_lanes(op, e))


def _over_loops(e: Emitter, value: Value, indexing: AffineMap, element: ScalarType) -> Lanes:
    """The operand, in the accumulator's element type, with an axis for each loop."""
    lanes, dims = e.vector(value), indexing.projected_dims or ()
    if value.type.element != element:
        lanes = e.registers.map(lambda piece: convert(e.b, piece, value.type.element, element), lanes)
    absent = [dim for dim in range(indexing.dim_count) if dim not in dims]
    return lanes.reshape(*lanes.shape, *[1] * len(absent)).transpose(inverse_permutation([*dims, *absent]))


@rule(vector.Contract)
def contract(op: vector.Contract, e: Emitter) -> Lowered:
    element, acc, mask = op.acc.type.element, e.vector(op.acc), _active_lanes(op, e)
    kept = list(op.maps[2].projected_dims or ())
    order = [*kept, *(dim for dim in range(len(op.iterators)) if dim not in kept)]
    factors = [_over_loops(e, value, indexing, element) for value, indexing in zip((op.lhs, op.rhs), op.maps)]
    lhs, rhs = (lanes.transpose(order).reshape(*acc.shape, -1) for lanes in np.broadcast_arrays(*factors))
    mask = None if mask is None else mask.transpose(order).reshape(lhs.shape)
    depth, row = lhs.shape[-1], row_length(acc.shape)
    if depth > row and (acc.size == 1 or row < 4):  # dot products: outer products would leave most lanes idle
        products = e.registers.map(_combiner(e, "mul", element), lhs, rhs)
        return _reduce_into(e, op.kind, element, products, [acc.ndim], acc, mask)
    for k in range(depth):
        acc = _accumulate(e, op.kind, element, lhs[..., k], rhs[..., k], acc, None if mask is None else mask[..., k])
    return acc
