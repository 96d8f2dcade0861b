"""The domain in which every float is an f64: a reference for results that were rounded in narrower types."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from transform_dsl.execute.domains.numbers import Axes, Computed, Domain, Order
from transform_dsl.execute.domains.operations import Operation
from transform_dsl.execute.dtypes import Plane, bits_of, dtype_of
from transform_dsl.ir import F64, ScalarType

_ROUNDING = frozenset({"ceil", "floor", "trunc", "round", "roundeven", "truncf", "fptosi", "fptoui", "bitcast"})


class Widened(Domain):
    """Constants keep their rounded value, and a cast to a narrower float still rounds."""

    def argument(self, given: Plane, element: ScalarType) -> Plane:
        return super().argument(given, F64 if element.is_float else element)

    def result(self, plane: Plane, element: ScalarType) -> Plane:
        return _wide(plane) if element.is_float else plane

    def compute(self, op: Operation, planes: Sequence[Plane]) -> Computed:
        if op.source.is_float:
            planes = [_wide(planes[0]), *(planes[1:] if op.word == "fpowi" else map(_wide, planes[1:]))]
            if op.word == "extf":
                return Computed(planes[0])
            if op.word in _ROUNDING and (op.source != F64 or op.word != "bitcast"):
                planes = [snapped(planes[0])]
            if op.word == "bitcast":
                planes = [planes[0].astype(dtype_of(op.source))]
        values, poison = super().compute(op, planes)
        return Computed(self.result(values, op.result), poison)

    def order(self, op: Operation, start: Plane, factors: Sequence[Plane], count: int) -> Order:
        return Order.ANY

    def reduce(self, op: Operation, terms: Plane, axes: Axes) -> Computed:
        return super().reduce(op, _wide(terms) if op.source.is_float else terms, axes)

    def contract(self, op: Operation, a: Plane, b: Plane, axes: Axes) -> Computed | None:
        return super().contract(op, *((_wide(a), _wide(b)) if op.source.is_float else (a, b)), axes)


def _wide(x: Plane) -> Plane:
    return x.astype(np.float64, copy=False)


def snapped(x: Plane) -> Plane:
    """f64 rounded to 40 bits. Values that a reordered sum leaves on either side of a tie then round alike."""
    bits = np.asarray((bits_of(x) + (1 << 12)) >> 13 << 13)
    return np.where(np.isfinite(x), bits.view(np.float64), x)
