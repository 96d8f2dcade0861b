"""Telling whether the results of two runs really differ.

Results that are not the same bit for bit may still differ only by the order of their sums. An element is a witness if
it differs with exact sums, or in its own types by far more than any order of the original's sums could move it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeAlias

import numpy as np

from transform_dsl.execute import Domain, Fault, Tracked
from transform_dsl.execute.domains.arithmetic import DIGITS
from transform_dsl.execute.domains.numbers import Computed
from transform_dsl.execute.domains.reordering import ExactSums, Freedom, Jittered, Signs
from transform_dsl.execute.dtypes import Plane
from transform_dsl.ir import F32, ScalarType
from transform_dsl.verifier.inputs import Array
from transform_dsl.verifier.verdict import Mismatch

Runner: TypeAlias = Callable[[Domain], list[Tracked]]  # runs one program on the inputs in question
Masks: TypeAlias = list[Array]  # some elements of each result

_F64_NOISE = 2.0**-40
# Shares of a bound, which is relative to a sum and not to its larger terms. What comes later need not be monotonic.
_NUDGES = (1 / 64, 1 / 211)


def is_float(values: Array) -> bool:
    return values.dtype.kind not in "bi"


def differing(expected: Tracked, actual: Tracked) -> Array:
    """The defined elements of `expected` that `actual` lacks. All NaNs are the same, and so are +0 and -0."""
    want, got = expected.values, actual.values
    if want.shape != got.shape:
        return np.ones(want.shape, bool)
    wrong = np.asarray(want != got)
    if is_float(want) and wrong.any():
        wrong &= ~(np.isnan(want) & np.isnan(got))
    if actual.undefined is not None:
        wrong |= actual.undefined
    return wrong if expected.undefined is None else wrong & ~expected.undefined


def other_zero(expected: Tracked, actual: Tracked) -> Array:
    """The defined zeros of `expected` that have the other sign in `actual`."""
    want, got = expected.values, actual.values
    flipped = np.asarray((want == 0) & (np.signbit(want) != np.signbit(got)))
    return flipped if expected.undefined is None else flipped & ~expected.undefined


def distance(expected: Tracked, actual: Tracked) -> Array:
    """0 where they are the same, and infinite where they differ other than by a finite float."""
    wrong = differing(expected, actual)
    if not is_float(expected.values) or expected.values.shape != actual.values.shape:
        return np.where(wrong, np.inf, 0)
    gap = np.asarray(np.subtract(expected.values, actual.values, dtype=np.float64))
    np.abs(gap, out=gap)
    gap[np.isnan(gap) if actual.undefined is None else np.isnan(gap) | actual.undefined] = np.inf
    gap[~wrong] = 0
    return gap


def size_of(result: Tracked) -> Array:
    """The magnitude of each finite float; otherwise 0."""
    values = np.array(result.values, np.float64)
    values[~(np.isfinite(values) & is_float(result.values))] = 0
    return np.asarray(np.abs(values, out=values))


def rounding_unit(element: ScalarType) -> float:
    """The most that one rounding moves a number, relative to it."""
    return 2.0 ** -DIGITS[element.name]


def growth_unit(element: ScalarType) -> float:
    """The rounding in which a step counts the error of its algebra. It computes in f32 or a wider type."""
    return min(rounding_unit(element), rounding_unit(F32))


def finite_part(result: Tracked) -> Tracked:
    """The result with its NaNs and infinities undefined, so that anything equals them."""
    unfit = np.asarray(~np.isfinite(result.values))
    return Tracked(result.values, unfit if result.undefined is None else unfit | result.undefined)


def first_mismatch(index: int, output: str, expected: Tracked, actual: Tracked, wrong: Array) -> Mismatch:
    first = tuple(map(int, np.unravel_index(np.argmax(wrong), np.shape(wrong))))
    found = None if actual.undefined is not None and actual.undefined[first] else actual.values[first].item()
    return Mismatch(index, output, first, expected.values[first].item(), found, int(np.sum(wrong)), np.size(wrong))


def _directions() -> Iterator[Signs]:
    """All up, all down, and two random patterns with their opposites."""
    for sign in (1, -1):
        yield lambda _, sign=sign: sign  # type: ignore[misc]
    for seed, sign in ((0, 1), (0, -1), (1, 1), (1, -1)):
        rng = np.random.default_rng(seed)
        yield lambda shape, rng=rng, sign=sign: sign * (2 * rng.integers(0, 2, shape, np.int8) - 1)  # type: ignore[misc]


def _beyond_jitter(
    before: Runner,
    kind: Callable[[Freedom, Signs], Jittered],
    freedom: Freedom,
    expected: Sequence[Tracked],
    gaps: Sequence[Array],
) -> Masks:
    """Where the gaps are over twice as far as the original moves in any jittered run."""
    masks = [np.asarray(gap > 0) for gap in gaps]
    for signs in _directions():
        if not any(mask.any() for mask in masks):
            break
        try:
            moved = before(kind(freedom, signs))
        except Fault:  # rounding decides whether the original is even valid
            return [np.zeros_like(mask) for mask in masks]
        masks = [mask & (gap > 2 * distance(*pair)) for mask, gap, pair in zip(masks, gaps, zip(expected, moved))]
    return masks


def beyond_rounding(
    before: Runner, freedom: Freedom, expected: list[Tracked], actual: list[Tracked], allowed: Sequence[Array]
) -> Masks:
    """The elements that differ in their own types by more than is `allowed`, and than reordering explains."""
    gaps = [np.where(gap > limit, gap, 0) for gap, limit in zip(map(distance, expected, actual), allowed)]
    return _beyond_jitter(before, Jittered, freedom, expected, gaps)


def gaps_but_for_order(
    before: Runner,
    after: Runner,
    freedom: Freedom,
    expected: list[Tracked],
    actual: list[Tracked],
    allowed: Sequence[Array],
) -> list[Array]:
    """How far each element is off. Where the order of sums explains more than is `allowed`, they are made exact."""
    gaps = list(map(distance, expected, actual))
    if not any((gap > limit).any() for gap, limit in zip(gaps, allowed)):
        return gaps
    unexplained, exact = beyond_rounding(before, freedom, expected, actual, allowed), list(map(np.zeros_like, gaps))
    with suppress(Fault):
        exact = list(map(distance, before(ExactSums(freedom)), after(ExactSums(freedom))))
    return [
        np.where(mask, gap, np.minimum(gap, np.where(np.isfinite(rest), rest, 0)) if rest.shape == gap.shape else 0)
        for mask, gap, rest in zip(unexplained, gaps, exact)
    ]


class _Nudged(ExactSums):
    """Exact sums, each moved by a fixed share of the size of its terms."""

    def __init__(self, share: float, freedom: Freedom, signs: Signs) -> None:
        super().__init__(freedom, signs)
        self._share = share

    def _moved(self, computed: Computed, magnitude: Plane, count: int, precision: tuple[float, float]) -> Computed:
        return super()._moved(computed, magnitude, 1, (self._share, precision[1]))


def beyond_conditioning(
    before: Runner, after: Runner, freedom: Freedom, suspects: Masks, allowed: Sequence[Array], bound: float
) -> Masks:
    """The suspects that are off by more than is `allowed` with exact sums too, and not because of what comes later.

    A comparison or a cancellation after a step can blow up an error that is within the step's `bound`. Then it also
    blows up a small share of that bound, added to the original's sums.
    """
    if not any(mask.any() for mask in suspects):
        return suspects
    try:
        exact = list(map(finite_part, before(ExactSums(freedom))))
        gaps = list(map(distance, exact, after(ExactSums(freedom))))
    except Fault:
        return suspects
    suspects = [mask & (gap > limit) for mask, gap, limit in zip(suspects, gaps, allowed)]
    for share in _NUDGES:
        gaps = [np.where(mask, gap, 0) for mask, gap in zip(suspects, gaps)]
        suspects = _beyond_jitter(before, partial(_Nudged, bound * share), freedom, exact, gaps)
    return suspects


def witnesses(before: Runner, after: Runner, freedom: Freedom, expected: list[Tracked], actual: list[Tracked]) -> Masks:
    """The elements that show a real difference. `expected` and `actual` are the plain results."""
    plain = list(map(differing, expected, actual))
    if not any(mask.any() for mask in plain):
        return plain
    is_reordered = bool(freedom.sums or freedom.products)
    masks = [np.zeros_like(mask) for mask in plain]
    with suppress(Fault):
        exact, other = before(ExactSums(freedom)), after(ExactSums(freedom))
        gaps = [
            np.where(mask & (gap > is_reordered * _F64_NOISE * size_of(each)), gap, 0)
            for mask, each, gap in zip(plain, exact, map(distance, exact, other))
            if mask.shape == gap.shape
        ]
        if len(gaps) == len(plain):
            masks = _beyond_jitter(before, ExactSums, freedom, exact, gaps)
            # An infinity does not move. It is no witness if jitter makes the other result overflow too.
            hidden = [np.where(mask & np.isinf(each.values), np.inf, 0) for mask, each in zip(masks, exact)]
            steady = _beyond_jitter(after, ExactSums, freedom, other, hidden)
            masks = [mask & (stays | (gap == 0)) for mask, stays, gap in zip(masks, steady, hidden)]
    if any(mask.any() for mask in masks) or not (is_reordered or freedom.fused):
        return masks
    # Exact sums hide a program's use of rounding, as in (x + 2^23) - 2^23. That changes half the digits or more.
    digits = min(DIGITS[element.name] for element in freedom.fused | freedom.products)
    allowed = [size_of(each) * math.sqrt(2.0**-digits) for each in expected]
    return beyond_rounding(before, freedom, expected, actual, allowed)
