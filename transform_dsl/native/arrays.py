"""NumPy arrays as C sees them. The layout is NumPy's ABI: its own headers compile it into every extension."""

from __future__ import annotations

import ctypes
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# Offsets in bytes.
OBJECT_TYPE = object.__basicsize__ - 8
TUPLE_LENGTH, TUPLE_ITEMS = object.__basicsize__, tuple.__basicsize__
ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE, ARRAY_DTYPE, ARRAY_FLAGS = (object.__basicsize__ + n for n in (0, 8, 16, 40, 48))

CONTIGUOUS_AND_ALIGNED = 0x101

CACHE_LINE = 64


def data_address(array: Array) -> int:
    """`array.ctypes.data`, in a fifth of the time."""
    return ctypes.c_size_t.from_address(id(array) + ARRAY_DATA).value


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An array that starts a cache line, so that no vector of it straddles two."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -data_address(raw) % CACHE_LINE)
