"""The matrices of Winograd's method, derived from interpolation points."""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import cache
from typing import NamedTuple

Matrix = tuple[tuple[Fraction, ...], ...]


class Matrices(NamedTuple):
    """`output @ ((filter @ g) * (image @ d))` slides the window g over d. The literature calls them Aᵀ, G and Bᵀ."""

    image: Matrix
    filter: Matrix
    output: Matrix

    @property
    def error_growth(self) -> float:
        """How much larger than a result the terms are that cancel to give it, on independent inputs."""
        products = [math.hypot(*left) * math.hypot(*right) for left, right in zip(self.image, self.filter)]
        terms = max(math.hypot(*[float(factor) * size for factor, size in zip(row, products)]) for row in self.output)
        gain = sum(factor * left[0] * right[0] for factor, left, right in zip(self.output[0], self.image, self.filter))
        return terms / float(gain) / math.sqrt(len(self.filter[0]))


def _polynomial(roots: Iterable[Fraction]) -> list[Fraction]:
    """The coefficients of the product of each x - root, lowest first."""
    coefficients = [Fraction(1)]
    for root in roots:
        raised, own = [Fraction(0), *coefficients], [*coefficients, Fraction(0)]
        coefficients = [higher - root * same for higher, same in zip(raised, own)]
    return coefficients


@cache
def matrices(window: int, places: tuple[float, ...]) -> Matrices:
    """Toom and Cook's evaluation and interpolation, with a product at each of the places and one at infinity."""
    points, tile = list(map(Fraction, places)), len(places) + 2 - window
    others = [[other for other in points if other != point] for point in points]

    def evaluation(length: int) -> list[tuple[Fraction, ...]]:
        at_infinity = tuple(Fraction(power == length - 1) for power in range(length))
        return [*(tuple(point**power for power in range(length)) for point in points), at_infinity]

    divisors = [*(math.prod(point - other for other in rest) for point, rest in zip(points, others)), 1]
    return Matrices(
        image=(*((*_polynomial(rest), Fraction(0)) for rest in others), tuple(_polynomial(points))),
        filter=tuple(tuple(entry / divisor for entry in row) for row, divisor in zip(evaluation(window), divisors)),
        output=tuple(zip(*evaluation(tile))),
    )
