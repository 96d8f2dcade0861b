"""NumPy views of the arrays of other libraries, such as PyTorch and JAX. Nothing is copied."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from transform_dsl.errors import BadInput
from transform_dsl.execute import dtype_of
from transform_dsl.ir import BF16, Type
from transform_dsl.native.arrays import Array

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}  # in the struct that a capsule of that name holds
_UNSIGNED, _BFLOAT = 1, 4  # DLPack's type codes


def numpy_views(arrays: Sequence[Any], types: Sequence[Type]) -> list[Any]:
    """Each DLPack array as a NumPy array, and other values as they are.

    MLIR's integers have no sign, so an unsigned array serves for one of its width.
    """
    views = [numpy_view(it) if hasattr(it, "__dlpack__") and not isinstance(it, np.ndarray) else it for it in arrays]
    for position, (view, type) in enumerate(zip(views, types)):
        is_unsigned = isinstance(view, np.ndarray) and view.dtype.kind == "u" and view.dtype.isnative
        if is_unsigned and not type.element.is_float and 8 * view.itemsize == type.element.width:
            views[position] = view.view(dtype_of(type.element))
    return views


def numpy_view(array: Any) -> Array:
    exporter = _Exporter(array)
    try:
        view = np.from_dlpack(exporter)
    except (BufferError, RuntimeError) as error:
        cause = f"cannot share the memory of a {type(array).__name__}: {error}"
        raise BadInput(cause, fix="pass a dense array on the CPU that needs no gradient") from None
    return view.view(dtype_of(BF16)) if exporter.is_bf16 else view


class _Exporter:
    """Hands an array to NumPy, which refuses DLPack's bf16, with that type relabelled as uint16."""

    def __init__(self, array: Any) -> None:
        self.array, self.is_bf16 = array, False

    def __dlpack__(self, /, **options: Any) -> Any:
        if getattr(self.array, "is_neg", bool)():  # PyTorch would export the values without their pending negation
            raise BufferError("it is a negated view; call its resolve_neg()")
        capsule = self.array.__dlpack__(**options)
        name = _capsule_name(capsule)
        code = ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _TYPE_CODE_OFFSETS[name])
        if code.value == _BFLOAT:
            code.value, self.is_bf16 = _UNSIGNED, True
        return capsule
