"""Arguments and results in `.npz` files. NumPy's format has no bf16, so it is stored as f32."""

from __future__ import annotations

import io
import sys
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transform_dsl.cli.terminal import emit
from transform_dsl.dialects.func import Func
from transform_dsl.errors import BadInput, Location
from transform_dsl.execute import dtype_of
from transform_dsl.ir import BF16

_FIX = "save the arguments in order: numpy.savez(file, a, b)"


def load_arrays(path: Path, function: Func) -> list[NDArray[Any]]:
    try:
        with (
            io.BytesIO(sys.stdin.buffer.read()) if path == Path("-") else path.open("rb") as stream,
            np.lib.npyio.NpzFile(stream) as archive,
        ):
            names = [f"arr_{index}" for index in range(len(archive))]
            if set(names) != set(archive):
                cause = f"its arrays are named {', '.join(archive)}, which gives them no order"
                raise BadInput(cause, Location(str(path)), _FIX)
            arrays = [np.asarray(archive[name]) for name in names]
    except OSError as error:
        raise BadInput(f"cannot read it: {error.strerror}", Location(str(path)), "check the path") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise BadInput(f"it is not an .npz file of numeric arrays: {error}", Location(str(path)), _FIX) from None
    for index, (array, type) in enumerate(zip(arrays, function.signature.inputs)):
        if type.element == BF16 and array.dtype == np.float32:
            arrays[index] = array.astype(dtype_of(BF16))
    return arrays


def save_arrays(path: Path, arrays: Sequence[NDArray[Any]]) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, *(array.astype(np.float32) if array.dtype.name == "bfloat16" else array for array in arrays))
    emit(buffer.getvalue(), path)
