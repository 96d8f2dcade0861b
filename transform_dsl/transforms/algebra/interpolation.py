"""The matrices of Winograd's method, derived from interpolation points, and short programs that multiply by them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cache
from itertools import combinations
from typing import NamedTuple

Matrix = tuple[tuple[Fraction, ...], ...]
Combination = dict[int, Fraction]  # a factor for each of some variables

# Opposite points share partial sums, and powers of two multiply exactly. More points than these lose too many digits.
_POINTS = tuple(map(Fraction, (0, 1, -1, 2, -2, 0.5, -0.5)))
MOST_PRODUCTS = len(_POINTS) + 1  # the last point is infinity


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
        return terms / math.sqrt(len(self.filter[0]))


def _polynomial(roots: Iterable[Fraction]) -> list[Fraction]:
    """The coefficients of the product of each x - root, lowest first."""
    coefficients = [Fraction(1)]
    for root in roots:
        coefficients = [lower - root * own for lower, own in zip([0, *coefficients], [*coefficients, 0])]
    return coefficients


@cache
def matrices(tile: int, window: int) -> Matrices:
    """For `tile` results from `tile + window - 1` products, by Toom and Cook's evaluation and interpolation."""
    points = _POINTS[: tile + window - 2]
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


@cache
def sums_for(matrix: Matrix) -> Sequence[Combination]:
    """Sums whose last ones are the rows of the matrix times a vector. Pairs that several rows have are added once.

    The first variables are the vector's elements, and each sum is the next variable.
    """
    rows = [{column: factor for column, factor in enumerate(row) if factor} for row in matrix]
    shared: list[Combination] = []
    while True:
        pairs = Counter((i, j, row[i] / row[j]) for row in rows for i, j in combinations(row, 2))
        (i, j, ratio), count = pairs.most_common(1)[0] if pairs else ((0, 0, Fraction(0)), 0)
        if count < 2:
            return [*shared, *rows]
        for row in rows:
            if i in row and j in row and row[i] == ratio * row[j]:
                del row[i]
                row[len(matrix[0]) + len(shared)] = row.pop(j)
        shared.append({j: Fraction(1), i: ratio})
