"""The state of one running call: a td_runtime, its scratch memory, and the records that the shim reads."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from transform_dsl.dialects.func import Func
from transform_dsl.execute import dtype_of
from transform_dsl.ir import I64, MemRefType, TensorType, Type
from transform_dsl.native.abi import Field
from transform_dsl.native.arrays import Array, data_address
from transform_dsl.native.codegen.memory.layouts import has_dynamic_strides
from transform_dsl.native.runtime.library import SERVICES, loaded_runtime, loaded_shim, permanent
from transform_dsl.native.runtime.results import ResultAllocator, memory_limit

UNFIT = -1  # the shim's status if an array has the wrong type, dtype, rank or layout

_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))
_Release = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
_NewBuiltin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_BUILTIN_NAME = ctypes.create_string_buffer(b"kernel")
_METH_FASTCALL = 0x80
_C_CONTIGUOUS, _ALIGNED = 0x1, 0x100  # NumPy's flags


def words(values: Sequence[Any]) -> Array:
    """A C struct or array of 64-bit fields."""
    return np.array(values, np.int64)


@permanent
def _shim_method() -> Array:
    """A PyMethodDef. A built-in function costs half as much to call as one from ctypes."""
    return words([ctypes.addressof(_BUILTIN_NAME), loaded_shim().addresses["shim"], _METH_FASTCALL, 0])


class Workspace:
    """`run(*arguments, *results)` calls the kernel at `entry` and gives its status. It serves one call at a time.

    The scratch memory is kept between calls, and freed when the workspace is collected.
    """

    def __init__(self, func: Func, entry: int, constants: Array, slot_count: int) -> None:
        self.allocator = ResultAllocator(func)
        self._allocate = _Allocate(self.allocator.allocate)
        self.runtime, scratch = words([0] * (max(Field) + 1)), words([0, 0] * slot_count)
        fields = {field: loaded_runtime().addresses[name] for field, name in SERVICES.items()}
        fields |= {Field.CONSTANTS: data_address(constants), Field.SCRATCH: data_address(scratch)}
        fields |= {Field.MEMORY_LEFT: memory_limit(), Field.ALLOCATE: ctypes.c_size_t.from_buffer(self._allocate).value}
        self.runtime[list(fields)] = list(fields.values())
        weakref.finalize(self, _release, self.runtime, scratch).atexit = False

        inputs, outputs = func.signature.inputs, func.signature.results
        inputs += tuple(TensorType((type.rank,), I64) for type in inputs if has_dynamic_strides(type))
        passed = [*inputs, *(type if type.is_static else None for type in outputs)]
        expected = words([_expected(type) if type else (0, 0, 0) for type in passed])
        sizes = words([0] * max((type.rank for type in outputs), default=0))  # the dynamic results share it
        tensors = words([(0, data_address(sizes))] * len(passed))
        addresses = map(data_address, (self.runtime, tensors, tensors[len(inputs) :], expected))
        call = words([entry, *addresses, len(passed), id(np.ndarray)])
        self._records = call, expected, tensors, sizes
        new_builtin = _NewBuiltin(("PyCFunction_NewEx", ctypes.pythonapi))
        self.run: Callable[..., int] = new_builtin(data_address(_shim_method()), data_address(call), None)


def _expected(type: Type) -> tuple[int, int, int]:
    has_layout = isinstance(type, MemRefType) and type.layout  # then `MemrefCall` has checked its strides
    return id(dtype_of(type.element)), type.rank, _ALIGNED if has_layout else _ALIGNED | _C_CONTIGUOUS


def _release(runtime: Array, scratch: Array) -> None:
    _Release(int(runtime[Field.RELEASE]))(data_address(runtime), data_address(scratch), len(scratch) // 2)
