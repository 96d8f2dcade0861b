"""Results that must be rounded once, where NumPy would round twice.

Each rounds to odd first: an inexact value moves to its neighbour with a last bit of 1, so it never sits on a tie of
the narrower type.
"""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from transform_dsl.execute.dtypes import DType, Plane, bits_of

_SAFE_FACTOR = 2.0**450  # products of factors within this of 1 split into two f64 with no overflow or underflow


def _to_odd(nearest: Plane, error: Plane) -> Plane:
    """`nearest + error`, rounded to odd."""
    nearest = np.asarray(nearest)
    must_move = (abs(error) > 0) & (bits_of(nearest) & 1 == 0) & np.isfinite(nearest)
    return np.where(must_move, np.nextafter(nearest, np.copysign(np.inf, error).astype(nearest.dtype)), nearest)


def narrowed(x: Plane, dtype: DType) -> Plane:
    """Floats or integers as floats of a dtype. ml_dtypes goes to bf16 through f32."""
    if dtype.name != "bfloat16" or x.itemsize < 4 or x.dtype == np.float32:
        return x.astype(dtype)
    if x.dtype.kind in "iu":
        low = x & 0x7FF
        x = _odd_sum((x - low).astype(np.float64), low.astype(np.float64))
    single = x.astype(np.float32)
    return _to_odd(single, x - single).astype(dtype)


def _two_sum(a: Plane, b: Plane) -> tuple[Plane, Plane]:
    """The rounded sum, and exactly what it lacks."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _odd_sum(a: Plane, b: Plane) -> Plane:
    return _to_odd(*_two_sum(a, b))


def _halves(x: Plane) -> tuple[Plane, Plane]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def fused_multiply_add(a: Plane, b: Plane, c: Plane) -> Plane:
    if a.dtype != np.float64:  # the product is exact in f64
        return narrowed(_odd_sum(a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)), a.dtype)
    a, b, c = np.broadcast_arrays(a, b, c)
    product, (a_high, a_low), (b_high, b_low) = a * b, _halves(a), _halves(b)
    product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, total_error = _two_sum(product, c)
    is_real = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    result = np.where(is_real, np.where(np.isfinite(c), total + _odd_sum(total_error, product_error), c), total)
    small, large = np.minimum(abs(a), abs(b)), np.maximum(abs(a), abs(b))
    is_extreme = is_real & np.isfinite(c) & ((small < 1 / _SAFE_FACTOR) | (np.maximum(large, abs(c)) > _SAFE_FACTOR))
    result[is_extreme] = list(map(_exact_fma, a[is_extreme], b[is_extreme], c[is_extreme]))
    return result


def _exact_fma(a: float, b: float, c: float) -> float:
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
