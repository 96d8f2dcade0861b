"""The vector dialect, apart from transfers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from transform_dsl.dialects import vector
from transform_dsl.execute.batching.arrays import Array, Sizes, expanded, reserve_joint, selected
from transform_dsl.execute.batching.batch import uniform_if_cheap
from transform_dsl.execute.batching.windows import Window, joined, write
from transform_dsl.execute.domains.operations import IDEMPOTENT, Operation, combiner_of
from transform_dsl.execute.dtypes import Plane, dtype_of
from transform_dsl.execute.faults import CannotRun
from transform_dsl.execute.lanewise import Product, apply
from transform_dsl.execute.machine import Deferred, Machine, rule
from transform_dsl.execute.reductions import accumulate, neutral
from transform_dsl.execute.rules.scalars import term_of
from transform_dsl.execute.rules.transfers import as_vector, gather, mask_of, transfer_read, transfer_write
from transform_dsl.ir import Op, ScalarType, Size, Value


def _factor(value: Value, element: ScalarType, m: Machine) -> Array:
    """An operand of a product, extended to the accumulator's type."""
    array, own = m.operand(value), value.type.element
    return (
        array if own == element else apply(m, Operation("extf" if element.is_float else "extsi", own, element), array)
    )


@rule(vector.Contract)
def contract(op: vector.Contract, m: Machine, mask: Array | None = None) -> Array:
    element = op.acc.type.element
    lhs_dims, rhs_dims, loops, shape = m.fact(_contraction_space, op)
    lhs, rhs = _factor(op.lhs, element, m).spread(lhs_dims, shape), _factor(op.rhs, element, m).spread(rhs_dims, shape)
    if mask is not None:
        mask = mask.spread(loops, shape)
    acc, combiner = m.whole(op.acc), combiner_of(op.kind, element)
    product = Product(m, combiner.multiplication, lhs, rhs)
    return accumulate(m, combiner, acc, product, range(len(acc.shape), len(shape)), mask)


def _contraction_space(op: vector.Contract) -> tuple[list[int], list[int], list[int], Sizes]:
    """The iteration space with the accumulator's dims first; where the factors' dims and the op's loops are in it."""
    lhs, rhs, acc = (map.projected_dims or () for map in op.maps)
    order = [*acc, *(loop for loop in range(len(op.iterators)) if loop not in acc)]
    extents = dict(zip(lhs + rhs, op.lhs.type.static_shape + op.rhs.type.static_shape))
    places = [order.index(loop) for loop in range(len(order))]
    return [places[i] for i in lhs], [places[i] for i in rhs], places, tuple(extents[loop] for loop in order)


@rule(vector.OuterProduct)
def outer_product(op: vector.OuterProduct, m: Machine, mask: Array | None = None) -> Array | Deferred:
    shape, combiner = op.result.type.static_shape, combiner_of(op.kind, op.result.type.element)
    lhs, rhs = m.operand(op.lhs).spread([0], shape), m.operand(op.rhs).broadcast(shape)
    product = Product(m, combiner.multiplication, lhs, rhs)
    if op.acc is None:
        return product
    acc = m.whole(op.acc)
    if combiner.word != "addf" or acc.tag or not m.domain.holds_numbers:
        return accumulate(m, combiner, acc, product, mask=mask)
    fused = apply(m, combiner._replace(word="fma"), lhs, rhs, acc)  # MLIR promises one rounding
    return fused if mask is None else selected(m.batch, mask, fused, acc)


@rule(vector.MultiReduction)
def multi_reduction(op: vector.MultiReduction, m: Machine, mask: Array | None = None) -> Array:
    if not op.dims and op.source.type.rank == 1:  # MLIR folds this to its source, and so ignores the accumulator
        return m.whole(op.source)
    combiner = combiner_of(op.kind, op.acc.type.element)
    return accumulate(m, combiner, m.whole(op.acc), term_of(op.source, m), op.dims, mask)


@rule(vector.Reduction)
def reduction(op: vector.Reduction, m: Machine, mask: Array | None = None) -> Array:
    combiner = combiner_of(op.kind, op.source.type.element, op.fastmath)
    acc = m.whole(op.acc) if op.acc else neutral(combiner, ())
    if combiner.flags and combiner.word in IDEMPOTENT and not op.acc:  # the flags may forbid the neutral value
        if mask is None and (lanes := math.prod(m.shape(op.source))) > 1:
            first, rest = m.read(op.source, Window([0], [1])), m.read(op.source, Window([1], [lanes - 1]))
            return accumulate(m, combiner, first.reshaped(()), rest, [0])
        combiner = combiner.unflagged
    return accumulate(m, combiner, acc, term_of(op.source, m), range(op.source.type.rank), mask)


def _rearranged(value: Value, move: Callable[[Array], Array], m: Machine) -> Array | Deferred:
    """The moved value. A deferred product stays deferred, in case it is summed later."""
    held = m.values[value]
    return held.moved(move) if isinstance(held, Product) else move(m.whole(value))


@rule(vector.Broadcast)
def broadcast(op: vector.Broadcast, m: Machine) -> Array | Deferred:
    return _rearranged(op.source, lambda array: array.broadcast(op.type.static_shape), m)


@rule(vector.ShapeCast)
def shape_cast(op: vector.ShapeCast, m: Machine) -> Array | Deferred:
    return _rearranged(op.source, lambda array: array.reshaped(op.type.static_shape), m)


@rule(vector.Transpose)
def transpose(op: vector.Transpose, m: Machine) -> Array | Deferred:
    return _rearranged(op.source, lambda array: array.transposed(op.permutation), m)


def _at(position: Sequence[Size], shape: Sizes, m: Machine) -> Window | None:
    """The window at a position in the leading dims, unless the position is the one that stands for poison."""
    if -1 in position:
        return None
    rest = shape[len(position) :]
    return Window([*m.offsets(position), *[0] * len(rest)], (1,) * len(position) + rest)


@rule(vector.Extract)
def extract(op: vector.Extract, m: Machine) -> Array:
    position, source = op.position, op.source.producer
    if isinstance(source, vector.Broadcast):  # MLIR ignores a run-time position in a dim that only repeats
        repeated = ((1,) * source.type.rank + source.source.type.static_shape)[source.source.type.rank :]
        position = [0 if size == 1 and isinstance(entry, Value) else entry for entry, size in zip(position, repeated)]
    window, type = _at(position, m.shape(op.source), m), op.result.type
    return m.read(op.source, window).reshaped(type.static_shape) if window else m.undefined(type, type.static_shape)


@rule(vector.Insert)
def insert(op: vector.Insert, m: Machine) -> Array:
    window, type = _at(op.position, m.shape(op.dest), m), op.result.type
    return (
        write(m.batch, m.take(op.dest), window, m.whole(op.value)) if window else m.undefined(type, type.static_shape)
    )


@rule(vector.ExtractStridedSlice)
def extract_strided_slice(op: vector.ExtractStridedSlice, m: Machine) -> Array | Deferred:
    shape = op.result.type.static_shape
    window = Window([*op.offsets, *[0] * (len(shape) - len(op.offsets))], shape)
    if isinstance(m.values[op.source], Product):
        return _rearranged(op.source, lambda array: array.moved(window.get, shape), m)
    return m.read(op.source, window)


@rule(vector.InsertStridedSlice)
def insert_strided_slice(op: vector.InsertStridedSlice, m: Machine) -> Array:
    piece = m.whole(op.value)
    sizes = (1,) * (len(op.offsets) - len(piece.shape)) + piece.shape
    return write(m.batch, m.take(op.dest), Window(op.offsets, sizes), piece)


@rule(vector.Shuffle)
def shuffle(op: vector.Shuffle, m: Machine) -> Array:
    shape = op.result.type.static_shape
    parts = [m.whole(value).reshaped((m.shape(value) or (1,))[:1] + shape[1:]) for value in (op.first, op.second)]
    rows = joined(m.batch, parts + ([m.undefined(op.result.type, (1, *shape[1:]))] if -1 in op.picks else []), 0)
    return rows.moved(lambda plane: expanded(plane, rows.shape).take(op.picks, -len(shape)), shape)


@rule(vector.ToElements)
def to_elements(op: vector.ToElements, m: Machine) -> list[Array]:
    lanes = m.whole(op.source).reshaped([len(op.results)])
    return [lanes.moved(Window([lane], [1]).get, (1,)).reshaped(()) for lane in range(len(op.results))]


@rule(vector.Step)
def step(op: vector.Step, m: Machine) -> Array:
    shape = op.type.static_shape
    return Array(np.arange(math.prod(shape), dtype=dtype_of(op.type.element)).reshape(shape), shape)


@rule(vector.CreateMask, vector.ConstantMask)
def create_mask(op: vector.CreateMask | vector.ConstantMask, m: Machine) -> Array:
    shape = op.type.static_shape or (1,)
    factors: list[Plane] = [np.ones((1,) * len(shape), bool)]
    for dim, lanes in enumerate(shape):
        active = uniform_if_cheap(np.asarray(np.minimum(np.maximum(m.indices(op.sizes[dim]), 0), lanes)))
        if (active < lanes).any():
            numbers = np.arange(lanes).reshape([-1 if other == dim else 1 for other in range(len(shape))])
            factors.append(numbers < active[(..., *[None] * len(shape))])
    reserve_joint(m.batch, factors, len(shape))
    return Array(reduce(np.logical_and, factors), shape).reshaped(op.type.static_shape)


_MASKED: dict[type[Op], Callable[[Any, Machine, Array | None], Array | Deferred]] = {
    vector.TransferRead: transfer_read, vector.TransferWrite: transfer_write, vector.Gather: gather,
    vector.Contract: contract, vector.OuterProduct: outer_product,
    vector.MultiReduction: multi_reduction, vector.Reduction: reduction,
}  # fmt: skip


@rule(vector.Mask)
def masked(op: vector.Mask, m: Machine) -> list[Array]:
    inner, mask = op.masked, mask_of(op.mask, m)
    if inner is None:
        results = [m.whole(value) for value in op.body.yielded]
    elif type(inner) in _MASKED:
        outcome = _MASKED[type(inner)](inner, m, mask)
        results = [outcome.compute() if isinstance(outcome, Deferred) else outcome]
    else:
        raise CannotRun(f"holds {inner.name}, which takes no mask")
    if op.passthru is None or mask is None:
        return results
    if isinstance(inner, vector.TransferRead):
        mask = as_vector(inner, mask, m)
    return [selected(m.batch, mask, results[0], m.whole(op.passthru))]
