"""Seeded input values. Floats come as f64, and are exact in their own type."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from transform_dsl.analysis.symbolic import Extent, Term
from transform_dsl.dialects.func import Func
from transform_dsl.execute import dtype_of
from transform_dsl.ir import I1, I64, ScalarType, Value
from transform_dsl.verifier.sizes import Assignment

Array: TypeAlias = NDArray[Any]
Shaper: TypeAlias = Callable[[Array], Array]

# A large array repeats a pool of values, which is far quicker than drawing each. No tile size shares this prime.
_POOL = 16381
_OUTLIERS = 8
_SIGNIFICANT_BITS = {"bf16": 8, "f16": 11, "f32": 24, "f64": 53}


class ValueSet(NamedTuple):
    """Turns standard normal draws into values. Thin tails keep a maximum from being the same in every tile."""

    name: str
    floats: Shaper
    integers: Shaper
    is_edge: bool = False  # the results that it makes infinite or NaN may hang on the sign of a zero
    is_full: bool = False  # its values use every bit of their type, so that a detour through a narrower one shows
    slope: int = 0  # if not 0, the draws rise or fall through each array


def _away_from_zero(draws: Array, least: float) -> Array:
    return np.asarray(draws + np.copysign(least, draws))


def _digits(draws: Array, count: int) -> Array:
    """Evenly spread over 0 to `count` - 1."""
    return np.asarray(np.floor(draws * 2**20) % count)


def _with_specials(draws: Array) -> Array:
    # Few enough that most reductions meet at most one.
    rarity = max(12, draws.size // 3)
    return np.select([_digits(draws, rarity) == n for n in range(3)], [np.nan, np.inf, -np.inf], draws)


def _mixed_integers(draws: Array) -> Array:
    return _away_from_zero(24 * draws, 1)


def _small_integers(draws: Array) -> Array:
    return 1 + _digits(draws, 7)


MAIN_SETS = (
    ValueSet("mixed-sign", lambda z: _away_from_zero(2 * z, 2**-6), _mixed_integers),
    ValueSet("positive", lambda z: abs(z) / 4 + 2**-6, _small_integers),
    ValueSet("negative", lambda z: -abs(z) - 2**-4, lambda z: -24 * abs(z) - 1),
    ValueSet("far from zero", lambda z: 16 + 2 * z, lambda z: 2000 + 300 * z),
)
TIES_SET = ValueSet("zeros and ties", lambda z: _digits(z, 5) / 2 - 1, lambda z: _digits(z, 4) - 1, is_edge=True)
WIDE_SET = ValueSet(
    "wide range", lambda z: z * 2 ** (_digits(z, 16) - 6), lambda z: z * 2 ** _digits(z, 30), is_edge=True, is_full=True
)
SPECIAL_SET = ValueSet("NaN and infinity", _with_specials, _mixed_integers)
# In a maximum or an `and`, one element decides. These make it the last, which a ragged tile is likeliest to lose.
RAMP_SETS = tuple(
    ValueSet(name, lambda z: 2 * z, lambda z: 2 * np.round(20 * z) + 3, slope=slope)
    for name, slope in (("rising", 1), ("falling", -1))
)
TINY_SET = ValueSet("tiny", lambda z: _away_from_zero(z / 64, 2**-10), _small_integers)

# Integers may be indices, divisors or shifts. If the original rejects a set's own, it gets these in turn.
SAFER_INTEGERS: tuple[Shaper, ...] = (
    _small_integers,
    lambda z: _digits(z, 4),
    lambda z: _digits(z, 2),
    np.ones_like,
    np.zeros_like,
)


def shape_of(argument: Value, sizes: Assignment) -> tuple[int, ...]:
    return tuple(sizes[Extent(argument, dim)] if n is None else n for dim, n in enumerate(argument.type.shape))


def make_inputs(arguments: Sequence[Value], sizes: Assignment, values: ValueSet, seed: int, trial: int) -> list[Array]:
    rng = np.random.default_rng([seed, trial])
    inputs, flags = [], 0
    for argument in arguments:
        if Term(argument) in sizes:
            inputs.append(np.array(sizes[Term(argument)], np.int64))
        elif argument.type == I1:  # counts through the branches
            inputs.append(np.array(trial >> flags % 5 & 1, np.bool_))
            flags += 1
        else:
            inputs.append(_array(shape_of(argument, sizes), argument.type.element, values, rng))
    return inputs


def in_own_types(function: Func, inputs: Sequence[Array]) -> list[Array]:
    return [array.astype(dtype_of(type.element)) for array, type in zip(inputs, function.signature.inputs)]


def _array(shape: tuple[int, ...], element: ScalarType, values: ValueSet, rng: np.random.Generator) -> Array:
    count = math.prod(shape)
    if values.slope:
        return _values(values.slope * _ramp(shape), element, values)
    pool = _values(rng.standard_normal(min(count, _POOL)), element, values)
    if count <= _POOL:
        return pool.reshape(shape)
    repeated = np.empty((-(-count // _POOL), _POOL), pool.dtype)
    repeated[:] = pool
    flat = repeated.reshape(-1)[:count]
    # Repeats would put the extremes of the whole array in every part of it.
    extremes = rng.uniform(4.5, 5.2, _OUTLIERS) * np.resize([1, -1], _OUTLIERS)
    flat[rng.integers(0, count, _OUTLIERS)] = _values(extremes, element, values)
    return flat.reshape(shape)


def _ramp(shape: tuple[int, ...]) -> Array:
    """Rises from -3 to 0, but the last of each row is above zero. A single element, such as an init, stays low."""
    count = math.prod(shape)
    ramp = (np.arange(count) * 3 / max(count, 1) - 3).reshape(shape)
    if count > 1:
        ramp[..., -1] += 3.5
    return np.asarray(ramp)


def _values(draws: Array, element: ScalarType, values: ValueSet) -> Array:
    if element.is_float:
        numbers, bits = values.floats(draws), _SIGNIFICANT_BITS[element.name]
        if not values.is_full:  # with few bits each, products and their sums are exact in f64, in any order
            numbers, bits = np.round(numbers * 2**10) / 2**10, min(bits, 16)
        elif element.name == "f16":  # its subnormals have fewer bits
            numbers = np.round(numbers * 2**24) / 2**24
        fraction, exponent = np.frexp(numbers)
        return np.asarray(np.ldexp(np.round(fraction * 2**bits), exponent - bits) + 0.0)
    if element == I1:
        return np.asarray(draws > 0)
    whole, spare = values.integers(draws).astype(np.int64), 64 - element.width
    if values.is_full and element == I64:
        whole = whole * (1 + (_digits(draws, 7) < 3) * 2**29)
    return np.asarray(whole << spare >> spare).astype(dtype_of(element))
