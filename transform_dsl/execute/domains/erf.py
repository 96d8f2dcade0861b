"""The error function, which NumPy lacks: a short Taylor series around the nearest point of a table."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from transform_dsl.execute.dtypes import Plane

_POINTS_PER_UNIT = 256
_REACH = 28  # beyond this, erfc is 0 in f64
_TERMS = 5


@cache
def _coefficients(function: Callable[[float], float], sign: int) -> list[Plane]:
    """Highest power first. The derivatives of erf are a Gaussian times the Hermite polynomials."""
    x = np.arange(-_REACH * _POINTS_PER_UNIT, _REACH * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    slope = sign * 2 / math.sqrt(math.pi) * np.exp(-x * x)
    rows = [np.array([function(point) for point in x])]
    earlier, hermite = np.zeros_like(x), np.ones_like(x)
    for n in range(_TERMS):
        rows.append(slope * (-1) ** n * hermite / math.factorial(n + 1))
        earlier, hermite = hermite, 2 * x * hermite - 2 * n * earlier
    return rows[::-1]


def _series(coefficients: list[Plane], x: Plane) -> Plane:
    x = np.clip(x.astype(np.float64, copy=False), -_REACH, _REACH)
    nearest = np.rint(x * _POINTS_PER_UNIT)
    distance, point = x - nearest / _POINTS_PER_UNIT, nearest.astype(np.intp) + _REACH * _POINTS_PER_UNIT
    total: Plane = coefficients[0].take(point, mode="clip")
    for row in coefficients[1:]:
        total *= distance
        total += row.take(point, mode="clip")
    return total


def erf(x: Plane) -> Plane:
    return _series(_coefficients(math.erf, 1), x)


def erfc(x: Plane) -> Plane:
    return _series(_coefficients(math.erfc, -1), x)
