"""The state of one running call: a td_runtime, its scratch memory, and the records that the shim reads."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from transform_dsl.execute import dtype_of
from transform_dsl.ir import MemRefType
from transform_dsl.native.abi import Field
from transform_dsl.native.arrays import Array, data_address
from transform_dsl.native.runtime.interface import Interface
from transform_dsl.native.runtime.results import ResultAllocator, memory_limit

UNFIT = -1  # the shim's status if an array has the wrong type, dtype, rank or layout

_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))
_Release = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
_NewBuiltin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)
_BUILTIN_NAME = ctypes.create_string_buffer(b"kernel")
_METH_FASTCALL = 0x80


class Code(NamedTuple):
    """The addresses of a kernel that is loaded. They are valid while `owner` lives."""

    entry: int  # the td_kernel
    fields: Mapping[Field, int]  # the td_runtime's constants and services
    shim: int | None = None  # a library has none, since it is built for no version of Python
    owner: object = None


def words(values: Sequence[Any]) -> Array:
    """A C struct or array of 64-bit fields."""
    return np.array(values, np.int64)


class Workspace:
    """Calls the kernel and gives its status. It serves one call at a time.

    `try_run(*arguments, *results)` takes any values, and gives UNFIT unless the shim can pass them as they are.
    The scratch memory is kept between calls, and freed when the workspace is collected.
    """

    def __init__(self, interface: Interface, code: Code) -> None:
        self.allocator = ResultAllocator(interface.function)
        self._allocate, self._entry = _Allocate(self.allocator.allocate), _Entry(code.entry)
        self.runtime, scratch = words([0] * (max(Field) + 1)), words([0, 0] * interface.slot_count)
        fields = {**code.fields, Field.SCRATCH: data_address(scratch), Field.MEMORY_LEFT: memory_limit()}
        fields[Field.ALLOCATE] = ctypes.c_size_t.from_buffer(self._allocate).value
        self.runtime[list(fields)] = list(fields.values())
        weakref.finalize(self, _release, self.runtime, scratch).atexit = False

        signature = interface.function.signature
        self._sizes = words([0] * max((type.rank for type in signature.results), default=0))  # of any dynamic result
        self.try_run: Callable[..., int] = lambda *_: UNFIT
        if code.shim and not any(isinstance(type, MemRefType) and type.layout for type in signature.inputs):
            passed = [*signature.inputs, *(type if type.is_static else None for type in signature.results)]
            expected = words([(id(dtype_of(type.element)), type.rank) if type else (0, 0) for type in passed])
            tensors = words([(0, data_address(self._sizes))] * len(passed))
            addresses = map(data_address, (self.runtime, tensors, tensors[len(signature.inputs) :], expected))
            call = words([code.entry, *addresses, len(passed), id(np.ndarray)])
            # A built-in function costs half as much to call as one from ctypes. It reads its PyMethodDef until it dies.
            method = words([ctypes.addressof(_BUILTIN_NAME), code.shim, _METH_FASTCALL, 0])
            new_builtin = _NewBuiltin(("PyCFunction_NewEx", ctypes.pythonapi))
            self.try_run = new_builtin(data_address(method), data_address(call), (method, call, expected, tensors))
            if interface.written:
                self.try_run = partial(_if_free_to_write, interface.written, self.try_run)

    def run(self, arguments: Sequence[Array], results: Sequence[Array | None]) -> int:
        """Pass arrays that are known to fit. A result of dynamic shape may be None."""
        arrays = [*arguments, *results]
        sizes = [*(words(array.shape) for array in arguments), *[self._sizes] * len(results)]
        tensors = words([(0 if it is None else data_address(it), data_address(at)) for it, at in zip(arrays, sizes)])
        first = data_address(tensors)
        return int(self._entry(first, first + 16 * len(arguments), data_address(self.runtime)))


def _if_free_to_write(written: Sequence[int], run: Callable[..., int], *arrays: Any) -> int:
    """The shim only reads its arguments' layout. Those that the kernel writes must also be writable and apart."""
    for position, array in enumerate(arrays):
        if array is None:
            continue
        if type(array) is not np.ndarray or (position in written and not array.flags.writeable):
            return UNFIT
        for earlier in range(position):
            if (position in written or earlier in written) and np.may_share_memory(array, arrays[earlier]):
                return UNFIT
    return run(*arrays)


def _release(runtime: Array, scratch: Array) -> None:
    _Release(int(runtime[Field.RELEASE]))(data_address(runtime), data_address(scratch), len(scratch) // 2)
