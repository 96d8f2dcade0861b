"""Combining terms into an accumulator, over the term's own dims and over the loops that run at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np

from transform_dsl.execute.batching.arrays import (
    Array,
    Sizes,
    deepened,
    either,
    joint_shape,
    selected,
    tidied,
)
from transform_dsl.execute.batching.windows import Window, read
from transform_dsl.execute.domains.numbers import Computed, Order
from transform_dsl.execute.domains.operations import IDEMPOTENT, SUMS, Operation, neutral_value
from transform_dsl.execute.dtypes import Plane, dtype_of
from transform_dsl.execute.lanewise import Product, apply
from transform_dsl.execute.machine import Machine

Term = Array | Product

_FEW_LANES = 1024  # of an accumulator; with more, one NumPy call for each term costs little


def neutral(op: Operation, shape: Sizes) -> Array:
    return Array(neutral_value(op.word, op.source)).broadcast(shape)


def accumulate(
    m: Machine,
    op: Operation,
    acc: Array,
    term: Term,
    dims: Sequence[int] = (),
    mask: Array | None = None,
    subtracts: bool = False,
) -> Array:
    """`acc` combined by `op` with the term's active lanes. The term has the accumulator's dims, and `dims` among them.

    With `subtracts`, `op` is an addition and the terms are taken away.
    """
    levels = _accumulated_levels(acc, op)
    if 0 in term.shape:
        return acc
    if mask is not None and mask.data.all():
        mask = None
    reduction = _Reduction(m, op, term, levels, dims)
    if reduction.axes:
        factors = [term.left.data, term.right.data] if isinstance(term, Product) else [term.data]
        order = m.domain.order(op, acc.data, factors, math.prod(reduction.lengths.values()))
        is_alone = not acc.tag or acc.tag.chain()[-1].updates == 1
        if order is Order.AS_WRITTEN and is_alone and not subtracts and (result := reduction.running_sum(acc, mask)):
            result.origin, result.tag = acc.origin, acc.tag
            return result
        if order is Order.AS_WRITTEN or (order is Order.ANY_IF_ALONE and not is_alone):
            if acc.tag:
                raise acc.tag.broken()
            return _in_order(m, op, acc, term, dims, mask)
    total = reduction.total(mask).reshaped(acc.shape)
    result = apply(m, op._replace(word="sub" + op.word[-1]) if subtracts else op, acc, total)
    if subtracts and mask is not None and op.source.is_float:  # -0 is neutral when added, and not when subtracted
        active = Array(_any(deepened(mask.data, reduction.ndim), reduction.axes), reduction.shape)
        result = selected(m.batch, active.reshaped(acc.shape), result, Array(acc.data, acc.shape, acc.undefined))
    result.origin, result.tag = acc.origin, acc.tag
    return result


def _accumulated_levels(acc: Array, op: Operation) -> list[int]:
    """Note the update on the accumulator's tags. Updates can be reordered only if all are by one op."""
    tags = acc.tag.chain() if acc.tag else []
    for tag in tags:
        if tag.combiner not in (None, op.word) or not acc.levels.keys().isdisjoint(tag.levels):
            raise tag.broken()
        tag.combiner, tag.updates = op.word, tag.updates + 1
    return [level for tag in tags for level in tag.levels]


class _Reduction:
    """A term reduced along some levels and dims. The total keeps them, with length 1."""

    def __init__(self, m: Machine, op: Operation, term: Term, levels: Sequence[int], dims: Sequence[int]) -> None:
        self.m, self.op, self.term = m, op, term
        depth = len(m.batch.counts)
        lengths = {depth - 1 - level: m.batch.counts[level] for level in levels}
        lengths |= {depth + dim: term.shape[dim] for dim in dims}
        self.lengths = {axis: length for axis, length in lengths.items() if length > 1}
        self.axes = tuple(self.lengths)
        self.ndim = depth + len(term.shape)
        self.shape = tuple(1 if dim in dims else size for dim, size in enumerate(term.shape))

    def total(self, mask: Array | None) -> Array:
        term = self.term
        if isinstance(term, Product):
            if self.op.word in SUMS and self.axes and (total := self._masked_products(term, mask)):
                return total
            term = term.compute()
        if mask is not None:
            term = selected(self.m.batch, mask, term, neutral(self.op, term.shape))
        if not self.axes:
            return term
        # The flags may forbid the neutral value that stands in the inactive lanes.
        op = self.op.unflagged if mask is not None and self.op.word in IDEMPOTENT else self.op
        return self._array(self.m.domain.reduce(op, self._stretched(term.data), self.axes), term)

    def running_sum(self, acc: Array, mask: Array | None) -> Array | None:
        """The accumulator after each term is added in turn, if NumPy's `accumulate` is the quick way to that."""
        op, batch = self.op, self.m.batch
        is_plain = self.m.domain.holds_numbers and op.word == "addf" and not op.flags and acc.undefined is None
        if not is_plain or math.prod(batch.counts) * math.prod(self.term.shape) > _FEW_LANES * math.prod(
            self.lengths.values()
        ):
            return None
        term = self.term.compute() if isinstance(self.term, Product) else self.term
        term = term if mask is None else selected(batch, mask, term, neutral(op, term.shape))
        if not term.data.dtype == acc.data.dtype == dtype_of(op.source):
            return None
        start, terms = deepened(acc.reshaped(self.shape).data, self.ndim), self._stretched(term.data)
        shape = np.broadcast_shapes(start.shape, terms.shape)
        batch.reserve(shape, len(self.shape))
        depth = len(batch.counts)  # the axis of the outermost loop is the last of the batch
        ordered = sorted(self.axes, key=lambda axis: depth - 1 - axis if axis < depth else axis)
        rows = np.moveaxis(np.broadcast_to(terms, shape), ordered, range(-len(ordered), 0))
        kept = [1 if axis in self.axes else length for axis, length in enumerate(shape)]
        columns = [np.broadcast_to(start, kept).reshape(-1, 1), rows.reshape(math.prod(kept), -1)]
        totals = np.add.accumulate(np.concatenate(columns, 1), 1)[:, -1].reshape(kept)
        return self._array(Computed(totals), term).reshaped(acc.shape)

    def _stretched(self, plane: Plane) -> Plane:
        """A view at full length along the reduced axes: a term that repeats counts each time."""
        plane = deepened(plane, self.ndim)
        shape = tuple(self.lengths.get(axis, length) for axis, length in enumerate(plane.shape))
        return plane if plane.shape == shape else np.broadcast_to(plane, shape)

    def _array(self, total: Computed, *parts: Array) -> Array:
        planes = [_any(deepened(part.undefined, self.ndim), self.axes) for part in parts if part.undefined is not None]
        return Array(total.values, self.shape, tidied(either(total.poison, *planes), len(self.shape)))

    def _masked_products(self, term: Product, mask: Array | None) -> Array | None:
        """The total, if the mask splits into one on the reduced axes and one on the others, as a box does."""
        if mask is None:
            return self._products(term)
        batch, lanes = self.m.batch, deepened(mask.data, self.ndim)
        kept = _any(lanes, self.axes)
        summed = _any(lanes, tuple(axis for axis in range(self.ndim) if axis not in self.axes))
        if not np.array_equal(kept & summed, lanes):
            return None
        # The product of the two fillers is the neutral -0.
        fillers = neutral(self.op, term.shape), Array(np.zeros((), dtype_of(self.op.source))).broadcast(term.shape)
        left, right = map(partial(selected, batch, Array(summed, term.shape)), (term.left, term.right), fillers)
        total = self._products(Product(self.m, term.op, left, right))
        return total and selected(batch, Array(kept, self.shape), total, neutral(self.op, self.shape))

    def _products(self, term: Product) -> Array | None:
        if term.op.flags != self.op.flags:
            return None
        a, b = self._stretched(term.left.data), self._stretched(term.right.data)
        shape = [1 if axis in self.axes else length for axis, length in enumerate(joint_shape([a, b]))]
        for needed in (shape, min(a, b, key=np.size).shape):
            self.m.batch.reserve(needed, len(self.shape))
        total = self.m.domain.contract(self.op, a, b, self.axes)
        return total and self._array(total, term.left, term.right)


def _any(lanes: Plane, axes: tuple[int, ...]) -> Plane:
    return np.asarray(lanes.any(axes, keepdims=True))


def _in_order(m: Machine, op: Operation, acc: Array, term: Term, dims: Sequence[int], mask: Array | None) -> Array:
    sizes = [1 if dim in dims else size for dim, size in enumerate(term.shape)]
    shape = acc.shape

    def layer(point: Sequence[int], array: Array) -> Array:
        return read(m.batch, array, Window(point, sizes)).reshaped(shape)

    for point in product(*[range(size) if dim in dims else [0] for dim, size in enumerate(term.shape)]):
        one = term.moved(partial(layer, point)) if isinstance(term, Product) else layer(point, term)
        acc = accumulate(m, op, acc, one, mask=None if mask is None else layer(point, mask))
    return acc
