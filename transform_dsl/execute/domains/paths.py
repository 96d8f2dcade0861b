"""The domain in which an element counts the paths by which it depends on the inputs.

With a weight on each input element, a result holds the sum of the weights, each as often as it is used. Two programs
that disagree on that use some element a different number of times, as when one drops the tail of a reduction.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from transform_dsl.execute.domains.field import CODE
from transform_dsl.execute.domains.fingerprints import Fingerprints, Laws, is_code
from transform_dsl.execute.domains.numbers import Axes, Computed, Order
from transform_dsl.execute.domains.operations import Operation
from transform_dsl.execute.dtypes import Plane
from transform_dsl.ir import ScalarType


class PathCounts(Fingerprints):
    def __init__(self) -> None:
        super().__init__(Laws(frozenset(), frozenset(), merges_nans=True), "paths")

    def encoded(self, plane: Plane) -> Plane:
        return plane if is_code(plane) else np.zeros((1,) * plane.ndim, CODE)

    def unknown(self, name: Hashable, shape: tuple[int, ...]) -> Plane | None:
        return None

    def result(self, plane: Plane, element: ScalarType) -> Plane:
        return self.encoded(plane)

    def compute(self, op: Operation, planes: Sequence[Plane]) -> Computed:
        codes = [plane for plane in planes if is_code(plane)]
        return Computed(np.asarray(sum(codes[1:], codes[0]))) if codes else super().compute(op, planes)

    def selected(self, condition: Plane, chosen: Plane, other: Plane) -> Plane:
        return np.asarray(condition + self.encoded(chosen) + self.encoded(other))

    def order(self, op: Operation, start: Plane, factors: Sequence[Plane], count: int) -> Order:
        return Order.ANY

    def reduce(self, op: Operation, terms: Plane, axes: Axes) -> Computed:
        return Computed(terms.sum(axes, keepdims=True)) if is_code(terms) else super().reduce(op, terms, axes)

    def contract(self, op: Operation, a: Plane, b: Plane, axes: Axes) -> Computed | None:
        totals = [plane.sum(axes, keepdims=True) for plane in (a, b) if is_code(plane)]
        return self.compute(op, totals) if totals else super().contract(op, a, b, axes)
