"""Domains that tell a real difference from one that reordering a sum, or fusing a multiply-add, could make."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import cycle
from typing import NamedTuple

import numpy as np

from transform_dsl.execute.domains.arithmetic import DIGITS, largest_float
from transform_dsl.execute.domains.contraction import contracted, mapped
from transform_dsl.execute.domains.numbers import Axes, Computed, Domain, Order
from transform_dsl.execute.domains.operations import Operation
from transform_dsl.execute.domains.rounding import narrowed
from transform_dsl.execute.dtypes import Plane, dtype_of
from transform_dsl.ir import F64, Op, ScalarType

Signs = Callable[[tuple[int, ...]], Plane | int]  # the direction in which each element of a shape is moved

_ADDITIONS = ("addf", "subf")


class Freedom(NamedTuple):
    """What a program may do differently and still be equal."""

    sums: frozenset[ScalarType]  # the types whose sums may be reordered
    products: frozenset[ScalarType]  # the types whose products may be
    fused: frozenset[ScalarType]  # the types whose multiplications may be fused with additions
    updates: frozenset[Op]  # the original's ops that add to a sum, or multiply a product
    approximate: frozenset[Op]  # the original's ops that may round otherwise, as fast-math flags allow
    folds_sums: bool = False  # whether the other program may hold a sum of constants that is already rounded


def _magnitude(x: Plane) -> Plane:
    """As f64. Infinities and NaNs count as 0, since they give the same result in any order."""
    return mapped(x, lambda x: np.where(np.isfinite(x), abs(x.astype(np.float64)), 0))


def _is_extreme(x: Plane, element: ScalarType) -> Plane:
    """Where algebra may overflow or underflow, though the op as written does not."""
    bound = largest_float(element) ** 0.25
    return mapped(x, lambda x: np.asarray((x != 0) & ~((abs(x) <= bound) & (abs(x) >= 1 / bound))))


def _poisoned(computed: Computed, lanes: list[Plane]) -> Computed:
    poison = reduce(np.logical_or, lanes, np.asarray(False) if computed.poison is None else computed.poison)
    return Computed(computed.values, np.broadcast_to(poison, computed.values.shape))


class Jittered(Domain):
    """Numbers in their own types, but each result that may round differently is moved as far as that could move it.

    A sum that overflows in some order is undefined, and so is an approximate op on extreme numbers. With no `signs`,
    nothing is moved.
    """

    def __init__(self, freedom: Freedom, signs: Signs | None = None) -> None:
        super().__init__(is_strict=True)
        self.freedom, self.signs = freedom, signs
        self._reaches = cycle((4, 8, 16, 32))  # in units of the last place; equal ones could cancel

    def _precision(self, element: ScalarType) -> tuple[float, float]:
        """The most that one rounding moves a number, relative to it, and the largest finite number."""
        return 2.0 ** (1 - DIGITS[element.name]), largest_float(element)

    def _is_free(self, op: Operation) -> bool:
        return op.site in self.freedom.updates or (op.word in ("mulf", "fma") and op.source in self.freedom.fused)

    def _moved(self, computed: Computed, magnitude: Plane, count: int, precision: tuple[float, float]) -> Computed:
        assert self.signs is not None
        (values, poison), (unit, largest) = computed, precision
        # Subnormals round by more than their size says.
        reach = np.where(magnitude > 0, count * unit * np.maximum(magnitude, 4 / largest), 0)
        overflows = np.broadcast_to(magnitude > largest, values.shape)
        moved = narrowed(np.asarray(values.astype(np.float64) + self.signs(values.shape) * reach), values.dtype)
        return Computed(np.where(reach > 0, moved, values), overflows if poison is None else overflows | poison)

    def compute(self, op: Operation, planes: Sequence[Plane]) -> Computed:
        computed = super().compute(op, planes)
        is_approximate = op.site in self.freedom.approximate and op.result.is_float
        if self.signs is None or not (is_approximate or self._is_free(op)):
            return computed
        sizes = list(map(_magnitude, planes if op.word in (*_ADDITIONS, "mulf", "fma") else [computed.values]))
        magnitude = np.asarray(sum(sizes) if op.word in _ADDITIONS else math.prod(sizes[:2]) + sum(sizes[2:]))
        if is_approximate:
            moved = self._moved(computed, magnitude, next(self._reaches), Jittered._precision(self, op.result))
            return _poisoned(moved, [_is_extreme(x, op.result) for x in (*planes, computed.values)])
        return self._moved(computed, magnitude, 1, self._precision(op.source))

    def order(self, op: Operation, start: Plane, factors: Sequence[Plane], count: int) -> Order:
        return Order.ANY if op.source.is_float else super().order(op, start, factors, count)

    def reduce(self, op: Operation, terms: Plane, axes: Axes) -> Computed:
        computed, count = super().reduce(op, terms, axes), math.prod(terms.shape[axis] for axis in axes)
        if self.signs is None or op.word not in ("addf", "mulf"):
            return computed
        sizes, precision = _magnitude(terms), self._precision(op.source)
        computed = self._without_extremes(computed, op, [terms], axes)
        if op.word == "addf":
            return self._moved(computed, sizes.sum(axes, keepdims=True), count, precision)
        spread = np.exp(abs(np.log(np.where(sizes > 0, sizes, 1))).sum(axes, keepdims=True))
        magnitude = np.where(spread > precision[1] / 4, np.inf, _magnitude(computed.values))
        return self._moved(computed, magnitude, count, precision)

    def contract(self, op: Operation, a: Plane, b: Plane, axes: Axes) -> Computed | None:
        computed, count = super().contract(op, a, b, axes), math.prod(a.shape[axis] for axis in axes)
        if computed is None or self.signs is None or not op.source.is_float:
            return computed
        computed = self._without_extremes(computed, op, [a, b], axes)
        return self._moved(computed, contracted(_magnitude(a), _magnitude(b), axes), count, self._precision(op.source))

    def _without_extremes(self, total: Computed, op: Operation, factors: list[Plane], axes: Axes) -> Computed:
        if not self.freedom.approximate:
            return total
        return _poisoned(total, [np.asarray(_is_extreme(x, op.source).any(axes, keepdims=True)) for x in factors])


class ExactSums(Jittered):
    """Sums that may be reordered, and products that may be fused into them, stay in f64 until another op takes them.

    Two programs that differ only in the order of their sums then round alike, but for ties that jitter shows.
    """

    keeps_sums_wide = True

    def _precision(self, element: ScalarType) -> tuple[float, float]:
        if self.freedom.folds_sums:
            return super()._precision(element)[0], largest_float(F64)
        return 2.0**-48, largest_float(F64)

    def _is_free(self, op: Operation) -> bool:
        free = self.freedom.sums if op.word in _ADDITIONS else self.freedom.products if op.word == "mulf" else ()
        return op.source in free

    def result(self, plane: Plane, element: ScalarType) -> Plane:
        return plane if plane.dtype == dtype_of(element) else narrowed(plane, dtype_of(element))

    def _wide(self, op: Operation, plane: Plane) -> Plane:
        """An operand of a sum or a product, as f64."""
        is_rounded = op.word == "mulf" and op.source not in self.freedom.products
        return mapped(plane, lambda x: (self.result(x, op.source) if is_rounded else x).astype(np.float64, copy=False))

    def compute(self, op: Operation, planes: Sequence[Plane]) -> Computed:
        if op.word == "fma":
            product = self.compute(op.multiplication, planes[:2]).values
            return self.compute(op.addition, [product, planes[2]])
        if op.word not in (*_ADDITIONS, "mulf") or op.source not in self.freedom.fused | self.freedom.products:
            rounded = [self.result(x, op.source) if x.dtype == np.float64 else x for x in planes]
            return super().compute(op, rounded)
        values, poison = super().compute(op, [self._wide(op, plane) for plane in planes])
        stays_wide = self._is_free(op) or (op.word == "mulf" and op.source in self.freedom.fused)
        return Computed(values if stays_wide else self.result(values, op.source), poison)

    def order(self, op: Operation, start: Plane, factors: Sequence[Plane], count: int) -> Order:
        if op.word in ("addf", "mulf") and not self._is_free(op):
            return Order.AS_WRITTEN
        return super().order(op, start, factors, count)

    def reduce(self, op: Operation, terms: Plane, axes: Axes) -> Computed:
        return super().reduce(op, self._wide(op, terms) if self._is_free(op) else self.result(terms, op.source), axes)

    def contract(self, op: Operation, a: Plane, b: Plane, axes: Axes) -> Computed | None:
        if op.source.is_float:
            a, b = self._wide(op.multiplication, a), self._wide(op.multiplication, b)
        return super().contract(op, a, b, axes)
