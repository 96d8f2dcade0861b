"""How MLIR's element types are held in NumPy.

An i1 is a bool. Other integers are held sign-extended, in the smallest signed dtype that has room.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from transform_dsl.dialects.func import Func
from transform_dsl.errors import BadInput, counted, missing_extra
from transform_dsl.ir import ScalarType, Type

Plane: TypeAlias = np.ndarray[Any, Any]
DType: TypeAlias = np.dtype[Any]


@cache
def dtype_of(element: ScalarType) -> DType:
    if element.name == "bf16":
        try:
            import ml_dtypes
        except ImportError:
            raise missing_extra("bf16", "bf16") from None
        bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    if element.width == 1:
        return np.dtype(bool)
    return np.dtype(f"{'f' if element.is_float else 'i'}{element.byte_size}")


def bits_of(x: Plane) -> Plane:
    return x.view(f"u{x.itemsize}")


def signed(x: Plane, element: ScalarType) -> Plane:
    return np.negative(x.astype(np.int8)) if element.width == 1 else x


def unsigned(x: Plane, element: ScalarType) -> Plane:
    bits = bits_of(x)
    return bits if element.width in (1, 8 * x.itemsize) else bits & ((1 << element.width) - 1)


def wrapped(x: Plane, element: ScalarType) -> Plane:
    """The low bits of integers of any dtype, held as `element` is."""
    if element.width == 1:
        return x if x.dtype == bool else np.not_equal(x & 1, 0)
    x = x.astype(dtype_of(element), copy=False)
    spare = 8 * x.itemsize - element.width
    return (x << spare) >> spare if spare else x


def from_bits(bits: Plane, element: ScalarType) -> Plane:
    return (
        bits.astype(f"u{element.byte_size}", copy=False).view(dtype_of(element))
        if element.is_float
        else wrapped(bits, element)
    )


def checked_arguments(func: Func, arrays: Sequence[ArrayLike]) -> list[Plane]:
    """The arrays as the function's arguments. Python numbers and lists take the dtype that is wanted."""
    types = func.signature.inputs
    if len(arrays) != len(types):
        cause = f"@{func.symbol} takes {counted(len(types), 'argument')}, but got {len(arrays)}"
        raise BadInput(cause, func.location, f"pass one array for each of ({', '.join(map(str, types))})")
    return [_checked(func, position, type, array) for position, (type, array) in enumerate(zip(types, arrays))]


def _checked(func: Func, position: int, type: Type, given: ArrayLike) -> Plane:
    subject, dtype = f"argument {position} of @{func.symbol} is {type}", dtype_of(type.element)
    try:
        array = np.asarray(given)
    except ValueError:
        raise BadInput(f"{subject}, but its value is not an array", func.location, "give rows of one length") from None
    is_plain_number = not isinstance(given, np.ndarray | np.generic) and array.dtype.kind in "bif"
    if is_plain_number and (type.element.is_float or np.array_equal(array.astype(dtype), array)):
        array = array.astype(dtype)
    elif type.element.name == "bf16" and array.dtype == "V2":  # how bf16 comes back from an .npz file
        array = array.view(dtype)
    if array.dtype != dtype:
        raise BadInput(f"{subject}, but its array holds {array.dtype}", func.location, f"convert it to {dtype}")
    if array.ndim != type.rank or any(size not in (None, actual) for size, actual in zip(type.shape, array.shape)):
        raise BadInput(f"{subject}, but its array has shape {array.shape}", func.location, "check the arguments' order")
    return array
