"""Combining terms into an accumulator: over the term's own dims, and over the loops that the accumulator stands for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from transform_dsl.analysis.combiners import combining_op, neutral_element
from transform_dsl.execute.batching.arrays import (
    AccumulatorTag,
    Array,
    Sizes,
    deepened,
    either,
    joint_shape,
    selected,
    tidied,
)
from transform_dsl.execute.batching.windows import Window, read
from transform_dsl.execute.domains.arithmetic import INTEGER
from transform_dsl.execute.domains.contraction import largest_magnitude, sum_of_products
from transform_dsl.execute.dtypes import Plane, from_bits, signed, wrapped
from transform_dsl.execute.lanewise import Product, apply
from transform_dsl.execute.machine import Machine
from transform_dsl.ir import ScalarType

Term = Array | Product

_FLOAT_REDUCERS: dict[str, np.ufunc] = {
    "add": np.add, "mul": np.multiply, "maximumf": np.maximum, "minimumf": np.minimum,
    "maxnumf": np.fmax, "minnumf": np.fmin,
}  # fmt: skip


def neutral(m: Machine, kind: str, element: ScalarType, shape: Sizes) -> Array:
    value = from_bits(np.asarray(neutral_element(kind, element).bits, np.uint64), element)
    return Array(np.asarray(value, m.dtype(element))).broadcast(shape)


def accumulate(
    m: Machine,
    kind: str,
    element: ScalarType,
    acc: Array,
    term: Term,
    dims: Sequence[int] = (),
    mask: Array | None = None,
) -> Array:
    """`acc` combined with the term's active lanes. The term has the accumulator's dims, and `dims` among them."""
    levels = _accumulated_levels(acc, kind)
    word = combining_op(kind, element).partition(".")[2]
    if mask is not None and mask.data.all():
        mask = None
    if acc.data.itemsize == 2 and element.is_float and kind in ("add", "mul"):
        if acc.tag and not (acc.tag.chain()[-1].updates == 1 and _sums_exactly(m, kind, acc, term, levels, dims)):
            raise acc.tag.broken()
        if not acc.tag and dims and not _sums_exactly(m, kind, acc, term, levels, dims):
            return _in_order(m, kind, element, acc, term, dims, mask)
    if 0 in term.shape:
        return acc
    total = _Reduction(m, kind, element, term, levels, dims).total(mask).reshaped(acc.shape)
    result = apply(m, word, [acc, total], element)
    result.origin, result.tag = acc.origin, acc.tag
    return result


def _accumulated_levels(acc: Array, kind: str) -> list[int]:
    """Note the update on the accumulator's tags. Only updates of one kind can be reordered."""
    tags: list[AccumulatorTag] = acc.tag.chain() if acc.tag else []
    for tag in tags:
        if tag.combiner not in (None, kind) or not acc.levels.keys().isdisjoint(tag.levels):
            raise tag.broken()
        tag.combiner, tag.updates = kind, tag.updates + 1
    return [level for tag in tags for level in tag.levels]


class _Reduction:
    """A term reduced along some levels and dims. The total keeps them, with length 1."""

    def __init__(
        self, m: Machine, kind: str, element: ScalarType, term: Term, levels: Sequence[int], dims: Sequence[int]
    ) -> None:
        self.m, self.kind, self.element, self.term = m, kind, element, term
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
            if self.kind == "add" and self.axes and (total := self._masked_products(term, mask)):
                return total
            term = term.compute()
        if mask is not None:
            term = selected(self.m.batch, mask, term, neutral(self.m, self.kind, self.element, term.shape))
        if not self.axes:
            return term
        return Array(self._reduced(self._stretched(term.data)), self.shape, self._undefined(term))

    def _stretched(self, plane: Plane) -> Plane:
        """A view at full length along the reduced axes: a term that repeats counts each time."""
        plane = deepened(plane, self.ndim)
        shape = tuple(self.lengths.get(axis, length) for axis, length in enumerate(plane.shape))
        return plane if plane.shape == shape else np.broadcast_to(plane, shape)

    def _undefined(self, *parts: Array) -> Plane | None:
        planes = [deepened(part.undefined, self.ndim) for part in parts if part.undefined is not None]
        return tidied(either(*[_any(plane, self.axes) for plane in planes]), len(self.shape))

    def _reduced(self, plane: Plane) -> Plane:
        if not self.element.is_float:
            function, reading = INTEGER[combining_op(self.kind, self.element).partition(".")[2]]
            assert isinstance(function, np.ufunc)
            numbers = reading(plane, self.element)
            return wrapped(function.reduce(numbers, self.axes, numbers.dtype, keepdims=True), self.element)
        numbers = plane.astype(np.float32) if plane.itemsize == 2 else plane
        start = -0.0 if self.kind == "add" else None
        total: Plane = _FLOAT_REDUCERS[self.kind].reduce(numbers, self.axes, keepdims=True, initial=start)
        if self.kind in ("maximumf", "minimumf") and not total.all():  # MLIR puts -0 below +0
            is_negative = (np.all if self.kind == "maximumf" else np.any)(np.signbit(numbers), self.axes, keepdims=True)
            total = np.where(total == 0, np.where(is_negative, -0.0, 0.0), total)
        return total.astype(plane.dtype, copy=False)

    def _masked_products(self, term: Product, mask: Array | None) -> Array | None:
        """The total, if the mask is one on the reduced axes and one on the others, as a box is."""
        if mask is None:
            return self._products(term.left, term.right)
        batch, lanes = self.m.batch, deepened(mask.data, self.ndim)
        kept = _any(lanes, self.axes)
        summed = _any(lanes, tuple(axis for axis in range(self.ndim) if axis not in self.axes))
        if not np.array_equal(kept & summed, lanes):
            return None
        zero = neutral(self.m, "add", self.element, term.shape)
        total = self._products(*[selected(batch, Array(summed, term.shape), x, zero) for x in (term.left, term.right)])
        return selected(batch, Array(kept, self.shape), total, neutral(self.m, "add", self.element, self.shape))

    def _products(self, left: Array, right: Array) -> Array:
        a, b = self._stretched(left.data), self._stretched(right.data)
        shape = [1 if axis in self.axes else length for axis, length in enumerate(joint_shape([a, b]))]
        for needed in (shape, min(a, b, key=np.size).shape):
            self.m.batch.reserve(needed, len(self.shape))
        if not self.element.is_float:
            total = wrapped(sum_of_products(signed(a, self.element), signed(b, self.element), self.axes), self.element)
        elif a.itemsize == 2:
            total = sum_of_products(a.astype(np.float32), b.astype(np.float32), self.axes).astype(a.dtype)
        else:
            total = sum_of_products(a, b, self.axes)
        return Array(total, self.shape, self._undefined(left, right))


def _any(lanes: Plane, axes: tuple[int, ...]) -> Plane:
    return np.asarray(lanes.any(axes, keepdims=True))


def _sums_exactly(m: Machine, kind: str, acc: Array, term: Term, levels: Sequence[int], dims: Sequence[int]) -> bool:
    """Whether a half-precision sum has no rounding in any order. Otherwise the order decides every digit."""
    factors = [x.data.astype(np.float64) for x in ([term.left, term.right] if isinstance(term, Product) else [term])]
    start = acc.data.astype(np.float64)
    if kind != "add" or 0 in term.shape or not all(np.isfinite(x).all() for x in [start, *factors]):
        return False
    count = math.prod(m.batch.counts[level] for level in levels) * math.prod(term.shape[dim] for dim in dims)
    bound = largest_magnitude(start) + count * math.prod(map(largest_magnitude, factors))
    unit = min(_unit(start), math.prod(map(_unit, factors)))
    digits = 11 if acc.data.dtype == np.float16 else 8
    return bound <= min(unit * 2**digits, 2**15) and unit >= 2**-24


def _unit(x: Plane) -> float:
    """The greatest power of two that divides every element."""
    fractions, exponents = np.frexp(x[x != 0])
    digits = (fractions * 2**12).astype(np.int64)
    return float(np.ldexp(digits & -digits, exponents - 12).min(initial=math.inf))


def _in_order(
    m: Machine, kind: str, element: ScalarType, acc: Array, term: Term, dims: Sequence[int], mask: Array | None
) -> Array:
    sizes = [1 if dim in dims else size for dim, size in enumerate(term.shape)]
    shape = acc.shape
    term = term if isinstance(term, Product) else Product(m, term, neutral(m, "mul", element, term.shape), element)

    def layer(array: Array, point: Sequence[int]) -> Array:
        return read(m.batch, array, Window(point, sizes)).reshaped(shape)

    for point in product(*[range(size) if dim in dims else [0] for dim, size in enumerate(term.shape)]):
        one = Product(m, layer(term.left, point), layer(term.right, point), element)
        acc = accumulate(m, kind, element, acc, one, mask=None if mask is None else layer(mask, point))
    return acc
