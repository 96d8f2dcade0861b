"""A function's arguments and results in NumPy's `.npy` and `.npz` files."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transform_dsl.archives import archive_of
from transform_dsl.cli.outputs import emit
from transform_dsl.cli.terminal import progress
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.shapes import are_compatible
from transform_dsl.errors import BadInput, Location, counted
from transform_dsl.execute import dtype_of
from transform_dsl.ir import BF16, ScalarType, Type

Array = NDArray[Any]

_POSITIONAL_KEY = re.compile(r"(?:arr_|arg_?)?([0-9]{1,9})")


def load_arrays(paths: Sequence[str], function: Func) -> list[Array]:
    """The function's arguments, in order and in its own dtypes."""
    place, saved = Location(", ".join(paths)), dict[str, Array]()
    for position, path in enumerate(paths):
        for key, array in _read(path, f"arr_{position}"):
            if saved.setdefault(key, array) is not array:
                raise BadInput(f"two of these files have an array '{key}'", place, "save the arguments in one file")
    arguments = []
    for position, (key, type) in enumerate(zip(_keys_in_order(saved, function, place), function.signature.inputs)):
        try:
            array = _converted(saved[key], type.element)
        except ValueError as error:
            cause = f"argument {position} of @{function.symbol} is {type}, but '{key}' {error}"
            raise BadInput(cause, place, f"check the arguments' order, or save it as {_dtype_name(type)}") from None
        arguments.append(array.reshape(()) if _fits(array, type) and not type.rank else array)
    return arguments


def _read(path: str, lone_key: str) -> Iterator[tuple[str, Array]]:
    progress(f"reading {path}")
    fix = "save numeric arrays with numpy.savez(file, a, b), or one with numpy.save(file, a)"
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as given:
            stream = given if given.seekable() else io.BytesIO(given.read())
            if not stream.read(6).startswith((b"PK", np.lib.format.MAGIC_PREFIX)):
                raise ValueError("it does not start as one")
            stream.seek(0)
            loaded = np.load(stream)
            for key, array in [(lone_key, loaded)] if isinstance(loaded, np.ndarray) else loaded.items():
                if not isinstance(array, np.ndarray):
                    raise ValueError(f"its member '{key}' is not an array")
                yield key.removeprefix("%"), array
    except OSError as error:
        raise BadInput(f"cannot read it: {error.strerror or error}", Location(path), "check the path") from None
    except Exception as error:  # for a damaged file, NumPy and zipfile raise errors of a dozen types
        raise BadInput(f"cannot read it as an .npy or .npz file: {error}", Location(path), fix) from None


def _keys_in_order(saved: dict[str, Array], function: Func, place: Location) -> list[str]:
    """Each argument's key: its name, or else its position, or else that of the only array with its shape."""
    types = function.signature.inputs
    names = [argument.hint for argument in function.body.arguments] if function.body else [None] * len(types)
    chosen = {position: key for key in saved for position, name in enumerate(names) if key == name}
    if len(chosen) == len(types) > 0:  # other arrays, such as the expected results, do no harm
        return [chosen[position] for position in range(len(types))]
    if len(saved) != len(types):
        cause = f"@{function.symbol} takes {counted(len(types), 'argument')}, but got {_listed(list(saved))}"
        raise BadInput(cause, place, f"save one array for each of ({', '.join(map(str, types))})")
    chosen |= {int(match[1]): key for key in saved if key not in names and (match := _POSITIONAL_KEY.fullmatch(key))}
    for position, type in enumerate(types):
        if position not in chosen:
            fitting = [key for key in saved if len(saved) == 1 or _fits(saved[key], type)]
            if len(fitting) != 1 or fitting[0] in chosen.values():
                keys = ", ".join(f"{name or f'arr_{at}'}=..." for at, name in enumerate(names))
                cause = f"neither names nor shapes tell which of {_listed(list(saved))} is argument {position}"
                fix = f"save the arrays in order and without names, or as numpy.savez(file, {keys})"
                raise BadInput(f"{cause} of @{function.symbol}, a {type}", place, fix)
            chosen[position] = fitting[0]
    return [chosen[position] for position in range(len(types))]


def _listed(keys: list[str]) -> str:
    return f"{counted(len(keys), 'array')} ({', '.join(keys[:8])}{', ...' * (len(keys) > 8)})"


def _fits(array: Array, type: Type) -> bool:
    return are_compatible(array.shape, type.shape) if type.rank else array.shape in ((), (1,))


def _dtype_name(type: Type) -> str:
    return "float32" if type.element == BF16 else dtype_of(type.element).name


def _converted(array: Array, element: ScalarType) -> Array:
    """The array in the element type's dtype and in C order. Raises ValueError if that loses more than rounding does."""
    dtype = dtype_of(element)
    if element == BF16 and array.dtype == "V2":  # how NumPy saves the bfloat16 of ml_dtypes
        return array.view(dtype).copy()
    if element == BF16 and array.dtype.kind in "iu" and array.itemsize == 2:
        raise ValueError(f"holds {array.dtype}, which could be either numbers or the bits of bf16 numbers")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"holds {array.dtype}")
    with np.errstate(all="ignore"):
        converted: Array = array.astype(dtype, order="C", copy=False)
        if element.is_float:
            is_lost = np.isfinite(array) & ~np.isfinite(converted)
        elif array.dtype.kind == "u" and 8 * array.itemsize == element.width:  # MLIR's integers have no sign
            return converted
        else:
            is_lost = converted != array
            if 1 < element.width < 8 * dtype.itemsize:
                is_lost |= (converted < -(1 << element.width - 1)) | (converted > (1 << element.width) - 1)
    if is_lost.any():
        raise ValueError(f"holds {array[is_lost][0]}, which {element} cannot represent")
    return converted


def check_array_count(path: str | None, count: int) -> None:
    if path and path.lower().endswith(".npy") and count != 1:
        cause = f"an .npy file holds one array, but there are {count} to save"
        raise BadInput(cause, Location(path), "end the name in .npz")


def save_arrays(path: str, arrays: Sequence[Array]) -> None:
    check_array_count(path, len(arrays))
    emit(archive_of(arrays, is_single=path.lower().endswith(".npy")), path)
