"""Contractions and reductions of vectors, with or without a mask."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from transform_dsl.dialects import vector
from transform_dsl.dialects.arith import Arith, uniform_constant
from transform_dsl.dialects.scalar_ops import combining_op, neutral_element
from transform_dsl.ir import F32, Op, Scalar, ScalarType, Value
from transform_dsl.native.codegen import arithmetic
from transform_dsl.native.codegen.conversions import convert
from transform_dsl.native.codegen.emitter import Emitter, Lowered, rule
from transform_dsl.native.codegen.lanes import Lanes
from transform_dsl.native.codegen.registers import Reg, scalar_literal
from transform_dsl.native.codegen.rules.grouped import grouped_contraction
from transform_dsl.transforms.lowering import products


def _combiner(e: Emitter, kind: str, element: ScalarType) -> Callable[..., Reg]:
    return partial(arithmetic.apply, e.b, combining_op(kind, element), element)


def _has_quick_maximum(e: Emitter, kind: str, element: ScalarType) -> bool:
    return kind == "maximumf" and element == F32 and e.b.target.has("avx2")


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
        if _has_quick_maximum(e, kind, element) and len(others) > 1:
            lanes, others = e.registers.map(partial(arithmetic.greatest, e.b), lanes, *others), []
        for other in others:
            lanes = e.registers.map(_combiner(e, kind, element), lanes, other)
    return np.asarray(lanes)


class _InRegisters(NamedTuple):
    """`products.Vectors` on lanes of one element type. Only arithmetic emits instructions."""

    e: Emitter
    element: ScalarType

    def transposed(self, lanes: Lanes, permutation: Sequence[int]) -> Lanes:
        return lanes.transpose(permutation)

    def reshaped(self, lanes: Lanes, shape: Sequence[int]) -> Lanes:
        return lanes.reshape(shape)

    def broadcast(self, lanes: Lanes, shape: Sequence[int]) -> Lanes:
        return np.broadcast_to(lanes, shape)

    def extracted(self, lanes: Lanes, position: Sequence[int]) -> Lanes:
        return np.asarray(lanes[tuple(position)])

    def combined(self, kind: str, left: Lanes, right: Lanes) -> Lanes:
        return self.e.registers.map(_combiner(self.e, kind, self.element), left, right)

    def multiply_add(self, left: Lanes, right: Lanes, addend: Lanes) -> Lanes:
        return self.e.registers.map(partial(arithmetic.multiply_add, self.e.b, self.element), left, right, addend)

    def selected(self, mask: Lanes, chosen: Lanes, other: Lanes) -> Lanes:
        return self.e.registers.map(self.e.b.select, mask, chosen, other)

    def reduced(self, kind: str, lanes: Lanes, dims: Sequence[int], acc: Lanes | None, mask: Lanes | None) -> Lanes:
        if mask is not None:
            neutral = self.e.registers.scalar(scalar_literal(neutral_element(kind, self.element)))
            lanes = self.selected(mask, lanes, neutral)
        if acc is not None and list(dims) == [0] and acc.size > 1 and _has_quick_maximum(self.e, kind, self.element):
            lanes, acc = np.concatenate([lanes, acc[None]]), None
        total = _reduced(self.e, kind, self.element, lanes, dims)
        return total if acc is None else self.combined(kind, acc, total.reshape(acc.shape))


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
    acc, mask = e.vector(op.acc) if op.acc else None, _active_lanes(op, e)
    is_and_of_rows = op.kind == "and" and list(dims) == [0] and source.ndim > 1 and mask is None
    if is_and_of_rows and (rows := _tested_for_minus_infinity(op.source, e)) is not None:
        source = e.registers.map(partial(arithmetic.all_minus_infinity, e.b), *rows)[None]
    return _InRegisters(e, op.source.type.element).reduced(op.kind, source, dims, acc, mask)


def _tested_for_minus_infinity(flags: Value, e: Emitter) -> Lanes | None:
    """F32 lanes that are -inf just where the flags are set. PyTorch tests that beside each softmax's maximum."""
    op = flags.owner
    if not isinstance(op, Arith) or not (last := uniform_constant(op.inputs[-1])):
        return None
    first = op.inputs[0]
    if op.name == "arith.select" and last.value and first.type == flags.type:  # as for a ragged tile
        if (rows := _tested_for_minus_infinity(op.inputs[1], e)) is None:
            return None
        bound = e.registers.scalar(scalar_literal(Scalar.of(-math.inf, F32)))
        return e.registers.map(e.b.select, e.vector(first), rows, bound)
    if isinstance(first.owner, Arith) and first.owner.name == "arith.extf":
        first = first.owner.inputs[0]
    return e.vector(first) if op.predicate == "oeq" and last.value == -math.inf and first.type.element == F32 else None


@rule(vector.OuterProduct)
def outer_product(op: vector.OuterProduct, e: Emitter) -> Lowered:
    on, acc = _InRegisters(e, op.lhs.type.element), e.vector(op.acc) if op.acc else None
    return products.outer_product(on, op, e.vector(op.lhs), e.vector(op.rhs), acc, _active_lanes(op, e))


@rule(vector.Contract)
def contract(op: vector.Contract, e: Emitter) -> Lowered:
    narrow, element, lhs, rhs = op.lhs.type.element, op.acc.type.element, e.vector(op.lhs), e.vector(op.rhs)
    if (total := grouped_contraction(_InRegisters(e, element), op, e, mask_around(op))) is not None:
        return total
    if narrow != element:
        lhs, rhs = (e.registers.map(lambda piece: convert(e.b, piece, narrow, element), lanes) for lanes in (lhs, rhs))
    return products.contraction(_InRegisters(e, element), op, lhs, rhs, e.vector(op.acc), _active_lanes(op, e))
