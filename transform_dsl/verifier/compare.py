"""Comparing the results of two runs, with no more tolerance than rounding needs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from transform_dsl.execute import Tracked
from transform_dsl.verifier.inputs import Array
from transform_dsl.verifier.verdict import Mismatch

# Both programs run in f64, where reordering moves a result by some 1e-15.
RELATIVE_TOLERANCE = 1e-10
_NOISE_CEILING = 1e-7
_ROUNDING_CEILING = 0.05
_CHUNK = 1 << 15  # elements compared at a time, so that the temporaries stay in cache


class Tolerance(NamedTuple):
    relative: float = RELATIVE_TOLERANCE
    absolute: float = 0.0


def find_mismatch(
    result: int, expected: Tracked, actual: Tracked, tolerance: Tolerance, finite_only: bool = False
) -> Mismatch | None:
    """How `actual` departs from the defined elements of `expected`."""
    want, got = expected.values, actual.values
    wrong = np.asarray(want != got)
    if expected.undefined is not None:
        wrong &= ~expected.undefined
    if want.dtype.kind == "f" and wrong.any():
        if finite_only:
            wrong &= np.isfinite(want)
        wrong &= _apart(want, got, tolerance)
    if actual.undefined is not None:
        wrong |= actual.undefined if expected.undefined is None else actual.undefined & ~expected.undefined
    if not wrong.any():
        return None
    first = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    is_undefined = actual.undefined is not None and np.broadcast_to(actual.undefined, wrong.shape)[first]
    found = None if is_undefined else got[first].item()
    return Mismatch(result, first, want[first].item(), found, int(wrong.sum()), wrong.size)


def _typical(values: Array) -> float:
    """The median magnitude. A result that cancels to near zero keeps the rounding of values that large."""
    sample = np.abs(values.reshape(-1)[:: values.size // 1000 | 1])
    sample = np.sort(sample[np.isfinite(sample) & (sample > 0)])
    return float(sample[(len(sample) - 1) // 2]) if len(sample) else 0.0


def _apart(want: Array, got: Array, tolerance: Tolerance) -> Array:
    flat_want, flat_got = want.reshape(-1), got.reshape(-1)
    floor = tolerance.relative * _typical(flat_want) + tolerance.absolute
    apart = np.zeros(want.size, np.bool_)
    with np.errstate(all="ignore"):
        for start in range(0, want.size, _CHUNK):
            a, b = flat_want[start : start + _CHUNK], flat_got[start : start + _CHUNK]
            if not np.abs(a - b).max() <= floor:
                apart[start : start + _CHUNK] = ~np.isclose(b, a, tolerance.relative, floor, equal_nan=True)
    return apart.reshape(want.shape)


def nudged(inputs: list[Array]) -> list[Array]:
    """The inputs, moved by about as much as f64 rounding moves a sum."""
    rng = np.random.default_rng(0)
    return [np.asarray(x * (1 + rng.uniform(-1, 1, x.shape) * 2**-48)) if x.dtype.kind == "f" else x for x in inputs]


def rounding_noise(expected: Tracked, after_nudge: Tracked, has_ties: bool) -> float:
    """An error that a result made of rounding alone, such as a sum of centred values, may have.

    A nudge also makes an element jump where it sits on a threshold. That is rare unless the inputs have ties.
    """
    if expected.values.shape != after_nudge.values.shape:
        return 0.0
    ceiling = _NOISE_CEILING * max(1.0, _typical(expected.values))
    with np.errstate(all="ignore"):
        moves = np.asarray(np.abs(expected.values - after_nudge.values))
    small = min(ceiling, 100 * float(moves.max(initial=0, where=moves < ceiling)))
    usual = 0.0 if has_ties else 100 * float(np.median(np.nan_to_num(moves, posinf=0)))
    return max(small, usual)


def stable_part(expected: Tracked, after_nudge: Tracked) -> Tracked:
    """The result without the elements that magnify rounding past any tolerance, such as the cosine of a huge sum."""
    if expected.values.shape != after_nudge.values.shape:
        return expected
    with np.errstate(all="ignore"):
        moves = np.abs(expected.values - after_nudge.values)
    unstable = np.asarray(100 * moves > _NOISE_CEILING * np.maximum(1.0, np.abs(expected.values)))
    return Tracked(expected.values, unstable if expected.undefined is None else unstable | expected.undefined)


def own_rounding(expected: Tracked, rounded: Tracked) -> float:
    """A few times the relative error that most elements of a result have, when it is computed in its own types.

    The worst error is no guide: an element on a threshold jumps.
    """
    if expected.values.shape != rounded.values.shape:
        return 0.0
    with np.errstate(all="ignore"):
        ratios = np.abs(rounded.values / expected.values - 1).reshape(-1)
    ratios = ratios[np.isfinite(ratios)]
    return min(_ROUNDING_CEILING, 8 * float(np.quantile(ratios, 0.9))) if len(ratios) else 0.0
