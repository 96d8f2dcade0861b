"""The domain of numbers in the program's own types, from which every other domain derives."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from transform_dsl.execute.domains import arithmetic
from transform_dsl.execute.domains.contraction import largest_magnitude, sum_of_products
from transform_dsl.execute.domains.operations import Operation
from transform_dsl.execute.dtypes import Plane, bits_of, dtype_of, signed, wrapped
from transform_dsl.ir import ScalarType

Axes = tuple[int, ...]

_FLOAT_REDUCERS: dict[str, np.ufunc] = {
    "addf": np.add, "mulf": np.multiply, "maximumf": np.maximum, "minimumf": np.minimum,
    "maxnumf": np.fmax, "minnumf": np.fmin,
}  # fmt: skip


class Computed(NamedTuple):
    values: Plane
    poison: Plane | None = None  # the lanes that the op itself makes undefined


class Order(Enum):
    """In which order the terms of a reduction may be combined."""

    ANY = auto()
    ANY_IF_ALONE = auto()  # any, unless the accumulator takes other terms too
    AS_WRITTEN = auto()


class Domain:
    """Numbers, rounded as MLIR rounds them. A subclass gives elements another meaning.

    The rules only move planes about and hand them to these methods, so batching and bounds serve every domain.
    """

    holds_numbers = True
    keeps_sums_wide = False  # until another op takes them, and rounds them

    def __init__(self, is_strict: bool = False) -> None:
        """If strict, a broken flag such as nsw or nnan gives poison, and library functions round correctly."""
        self.is_strict = is_strict

    def argument(self, given: Plane, element: ScalarType) -> Plane:
        held = np.asarray(given, dtype_of(element))
        return held if element.is_float else np.asarray(wrapped(held, element))

    def unknown(self, name: Hashable, shape: tuple[int, ...]) -> Plane | None:
        """Elements that stand for any values, if the domain has such."""
        return None

    def result(self, plane: Plane, element: ScalarType) -> Plane:
        return plane

    def alike(self, first: Plane, second: Plane) -> tuple[Plane, Plane]:
        """Two planes of one element type with one dtype, so that their elements can share an array."""
        if first.dtype == second.dtype:
            return first, second
        dtype = max(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
        return first.astype(dtype, copy=False), second.astype(dtype, copy=False)

    def compute(self, op: Operation, planes: Sequence[Plane]) -> Computed:
        values, poison = np.asarray(arithmetic.compute(op, planes, self.is_strict)), arithmetic.poisoned(op, planes)
        if op.flags and self.is_strict:
            broken = arithmetic.breaks_flags(op, planes, values)
            poison = broken if poison is None else broken | poison
        return Computed(values, poison)

    def traps(self, op: Operation, dividend: Plane, divisor: Plane) -> Plane:
        """The lanes in which a division is undefined behaviour."""
        return arithmetic.division_traps(op, dividend, divisor)

    def order(self, op: Operation, start: Plane, factors: Sequence[Plane], count: int) -> Order:
        """How `count` terms, each the product of `factors`, may be combined with `start`.

        In half precision the order decides every digit, so it is kept unless no order rounds.
        """
        if op.flags and self.is_strict and not op.source.is_float:  # each partial result may overflow
            return Order.AS_WRITTEN
        if op.word not in ("addf", "mulf") or op.source.width > 16:
            return Order.ANY
        is_exact = op.word == "addf" and _sums_exactly(start, factors, count, op.source)
        return Order.ANY_IF_ALONE if is_exact else Order.AS_WRITTEN

    def reduce(self, op: Operation, terms: Plane, axes: Axes) -> Computed:
        """The terms combined along the axes, which stay with length 1."""
        if not op.source.is_float:
            function, reading = arithmetic.INTEGER[op.word]
            assert isinstance(function, np.ufunc)
            numbers = reading(terms, op.source)
            return Computed(wrapped(function.reduce(numbers, axes, numbers.dtype, keepdims=True), op.source))
        numbers, start = _at_least_f32(terms), -0.0 if op.word == "addf" else None
        total: Plane = _FLOAT_REDUCERS[op.word].reduce(numbers, axes, keepdims=True, initial=start)
        if op.word[:3] in ("max", "min") and not total.all():  # -0 counts as below +0
            winner = np.asarray(0.0 if op.word[:3] == "max" else -0.0, total.dtype)
            has_winner = (bits_of(numbers) == bits_of(winner)).any(axes, keepdims=True)
            total = np.where((total == 0) & has_winner, winner, total)
        is_flagged = op.flags and self.is_strict
        poison = np.asarray(arithmetic.breaks_flags(op, [], terms).any(axes, keepdims=True)) if is_flagged else None
        return Computed(total.astype(terms.dtype, copy=False), poison)

    def contract(self, op: Operation, a: Plane, b: Plane, axes: Axes) -> Computed | None:
        """The products of `a` and `b`, summed by `op` along the axes. None asks for the products to be made first."""
        if not op.source.is_float:
            return Computed(wrapped(sum_of_products(signed(a, op.source), signed(b, op.source), axes), op.source))
        if op.flags and self.is_strict and not (np.isfinite(a).all() and np.isfinite(b).all()):
            return None
        a, b = self.alike(a, b)
        return Computed(sum_of_products(_at_least_f32(a), _at_least_f32(b), axes).astype(a.dtype, copy=False))


def _at_least_f32(x: Plane) -> Plane:
    return x.astype(np.float32) if x.itemsize == 2 else x


def _sums_exactly(start: Plane, factors: Sequence[Plane], count: int, element: ScalarType) -> bool:
    start, factors = start.astype(np.float64), [x.astype(np.float64) for x in factors]
    if not all(x.size and np.isfinite(x).all() for x in [start, *factors]):
        return False
    bound = largest_magnitude(start) + count * math.prod(map(largest_magnitude, factors))
    unit = min(_unit(start), math.prod(map(_unit, factors)))
    return bound <= min(unit * 2 ** arithmetic.DIGITS[element.name], 2**15) and unit >= 2**-24


def _unit(x: Plane) -> float:
    """The greatest power of two that divides every element."""
    fractions, exponents = np.frexp(x[x != 0])
    digits = (fractions * 2**12).astype(np.int64)
    return float(np.ldexp(digits & -digits, exponents - 12).min(initial=math.inf))
