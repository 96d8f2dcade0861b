"""Constants as NumPy arrays of their bits: unsigned integers, whatever the element type.

An array may be a view that repeats its elements, as a broadcast does. Such a view costs no memory.
"""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from transform_dsl.ir import Dense, Scalar, ScalarType, Type

Bits: TypeAlias = np.ndarray[Any, Any]

BLOCK = 1 << 18  # elements that are worked on at a time, so that temporaries stay small
_WRITTEN_AT_ONCE = 1 << 21  # so many that a block of a transpose has enough rows to use whole cache lines


class NotConstant(Exception):
    """The op's result is undefined, is up to the machine, or would take too long or too much room to compute."""


def bits_type(element: ScalarType) -> np.dtype[Any]:
    return np.dtype(f"<u{element.byte_size}")


def bits_of(held: Scalar | Dense) -> Bits:
    """A view of the constant's data, which must be in the file."""
    dtype, shape = bits_type(held.type.element), held.type.static_shape
    if isinstance(held, Scalar):
        return np.asarray(held.bits, dtype)
    flat = np.frombuffer(held.data, dtype)
    return np.broadcast_to(flat[0], shape) if flat.size == 1 else flat.reshape(shape)


def part(bits: Bits, window: Iterable[slice]) -> Bits:
    """A view of a window in the leading dims. It is an array even at rank 0."""
    index: Any = (*window, ...)
    return np.asarray(bits[index])


def compact(bits: Bits) -> Bits:
    """The view with length 1 along each axis that only repeats."""
    return part(bits, (slice(None) if stride else slice(1) for stride in bits.strides))


def attribute_of(bits: Bits, type: Type) -> Scalar | Dense:
    if isinstance(type, ScalarType):
        return Scalar(type, int(bits))
    if (distinct := compact(bits)).size == 1:
        return Dense(type, distinct.tobytes())
    data = io.BytesIO()  # it hands over its bytes without a copy
    _write(bits, data)
    return Dense(type, data.getvalue())


def _write(bits: Bits, data: io.BytesIO) -> None:
    rows = _WRITTEN_AT_ONCE * len(bits) // bits.size
    for start in range(0, len(bits), rows or 1):
        if rows:
            data.write(np.ascontiguousarray(bits[start : start + rows]).data)
        else:
            _write(bits[start], data)
