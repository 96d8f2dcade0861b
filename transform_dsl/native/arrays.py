"""NumPy arrays that start at a cache line, so that no vector load straddles two."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

CACHE_LINE = 64


def data_address(array: Array) -> int:
    """`array.ctypes.data`, in a fifth of the time. In NumPy's ABI the address follows the object's header."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    raw = np.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -data_address(raw) % CACHE_LINE)


def aligned_blocks(sizes: Sequence[int]) -> list[Array]:
    """Arrays of that many bytes, in one allocation, since NumPy asks for huge pages only for a large one."""
    starts = [*accumulate((size + -size % CACHE_LINE for size in sizes), initial=0)]
    whole = aligned_empty((starts[-1],), np.dtype(np.uint8))
    return [whole[start : start + size] for start, size in zip(starts, sizes)]


def aligned_copy(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
