"""Comparing the results of two runs, with no more tolerance than rounding needs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from transform_dsl.dialects.arith import Constant
from transform_dsl.dialects.builtin import Module
from transform_dsl.execute import Tracked
from transform_dsl.ir import Scalar, ScalarType
from transform_dsl.verifier.inputs import Array
from transform_dsl.verifier.verdict import Mismatch

# Both programs run in f64, where reordering moves a result by some 1e-15.
RELATIVE_TOLERANCE = 1e-10
_NOISE_CEILING = 1e-7
_CHUNK = 1 << 15  # elements compared at a time, so that the temporaries stay in cache
_EPSILON = {"bf16": 2.0**-7, "f16": 2.0**-10, "f32": 2.0**-23, "f64": 2.0**-52}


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


def folding_error(before: Module, after: Module) -> float:
    """The relative error that new float constants excuse: a folded one was rounded to its type, not to f64."""
    old, error = _float_constants(before), 0.0
    for element, bits in _float_constants(after).items():
        plain = [Scalar.of(sign * n, element).bits for n in (0.0, 1.0, np.inf, np.nan) for sign in (1, -1)]
        if not np.isin(bits, np.concatenate([old.get(element, bits[:0]), np.array(plain, bits.dtype)])).all():
            error = max(error, 2 * _EPSILON[element.name])
    return error


def _float_constants(module: Module) -> dict[ScalarType, Array]:
    found: dict[ScalarType, list[Array]] = {}
    for op in module.find(Constant):
        if (element := op.value.type.element).is_float:
            held, bits = op.value, f"<u{element.byte_size}"
            array = np.array([held.bits], bits) if isinstance(held, Scalar) else np.frombuffer(held.data, bits)
            found.setdefault(element, []).append(array)
    return {element: np.concatenate(arrays) for element, arrays in found.items()}
