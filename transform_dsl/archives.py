"""Arrays as the bytes of NumPy's files. Those formats have no bf16, so it is saved as float32."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def archive_of(arrays: Sequence[NDArray[Any]], is_single: bool = False) -> bytes:
    """An .npz file, or with `is_single` the .npy file of the one array."""
    buffer = io.BytesIO()
    arrays = [array.astype(np.float32) if array.dtype.name == "bfloat16" else array for array in arrays]
    if is_single:
        np.save(buffer, arrays[0])
    else:
        np.savez(buffer, *arrays)
    return buffer.getvalue()
