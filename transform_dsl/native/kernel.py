"""A compiled function, callable on NumPy arrays."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from transform_dsl.dialects.func import Func
from transform_dsl.errors import BadInput
from transform_dsl.execute import CannotRun, Fault, checked_arguments, dtype_of
from transform_dsl.ir import Type
from transform_dsl.native.arrays import Array, aligned_empty, data_address
from transform_dsl.native.entry import ENTRY, NO_RESULT, UNFIT, generate
from transform_dsl.native.jit import MachineCode, Target
from transform_dsl.native.pool import shared_pool
from transform_dsl.native.prepare import prepared
from transform_dsl.native.workspace import REPORTED_NUMBERS, Word, Workspace

_SMALLEST_ALIGNED = 1 << 16  # bytes; on a smaller result, aligning costs more time than it saves


class _DynamicResults:
    """Gives a running kernel the memory of its results of dynamic shape, once it knows their shapes."""

    def __init__(self, func: Func) -> None:
        self.func = func
        self.arrays: list[Any] = []  # the results of the running call; None where there is none yet
        self.error: BaseException | None = None

    def allocate(self, position: int, sizes: Sequence[int]) -> int | None:
        type = self.func.signature.results[position]
        shape = tuple(sizes[: type.rank])
        try:
            if self.arrays[position] is None:
                self.arrays[position] = _new_result(shape, type)()
            _check_shape(self.func, position, self.arrays[position], shape)
            return data_address(self.arrays[position])
        except BaseException as error:  # it cannot pass through native code, so the kernel raises it afterwards
            self.error = error
            return None


class Kernel:
    """Call it with an array or a number for each argument. It gives one array, or a tuple of none or several.

    `out` takes the array to write the result to, or a sequence with one for each result. Several threads may call
    one kernel at once.
    """

    def __init__(self, func: Func, target: Target, threads: int) -> None:
        self.function, self.threads = func, threads
        generated = generate(prepared(func), target, threads)
        self._code = MachineCode(generated.text, target)
        self._checks, self._word_count = generated.checks, generated.context.word_count
        self._kept_alive = generated.context.kept_alive
        self._table = np.array(generated.context.addresses, np.uintp)
        self._header = {Word.TABLE: data_address(self._table)}
        if generated.context.uses_threads:
            pool = shared_pool()
            pool.grow(threads - 1)
            self._header |= {Word.POOL: pool.address, Word.LAUNCH: pool.launch}
        self._enter = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(self._code.address_of(ENTRY))
        self._makers = [_new_result(t.static_shape, t) if t.is_static else lambda: None for t in func.signature.results]
        self._idle: list[tuple[Workspace, _DynamicResults]] = []

    @property
    def llvm_ir(self) -> str:
        """The LLVM IR as it was generated, before LLVM's passes."""
        return self._code.text

    @property
    def assembly(self) -> str:
        return self._code.assembly

    def __call__(self, *arguments: ArrayLike, out: Array | Sequence[Array] | None = None) -> Array | tuple[Array, ...]:
        results = [make() for make in self._makers] if out is None else self._checked_out(out, arguments)
        try:
            lease = self._idle.pop()
        except IndexError:
            lease = self._new_workspace()
        workspace, dynamic = lease
        dynamic.arrays = results
        try:
            status = self._enter((*arguments, *results), workspace.words)
            if status == UNFIT:
                status = self._enter((*self._converted(arguments), *map(_with_own_dtype, results)), workspace.words)
            if status:
                raise self._failure(status, workspace, dynamic)
        finally:
            dynamic.arrays, dynamic.error = [], None
            self._idle.append(lease)
        return results[0] if len(results) == 1 else tuple(results)

    def _new_workspace(self) -> tuple[Workspace, _DynamicResults]:
        dynamic = _DynamicResults(self.function)
        return Workspace(self._word_count, self._header, dynamic.allocate), dynamic

    def _converted(self, arguments: Sequence[ArrayLike]) -> list[Any]:
        arrays = checked_arguments(self.function, arguments)
        return [_with_own_dtype(np.require(array, requirements="CAE")) for array in arrays]

    def _checked_out(self, out: Array | Sequence[Array], arguments: Sequence[ArrayLike]) -> list[Any]:
        func, results = self.function, list(out) if isinstance(out, list | tuple) else [out]
        types = func.signature.results
        if len(results) != len(types):
            raise BadInput(f"@{func.symbol} has {len(types)} results, but `out` has {len(results)}", func.location)
        for position, (type, array) in enumerate(zip(types, results)):
            dtype = dtype_of(type.element)
            if not isinstance(array, np.ndarray) or array.dtype != dtype:
                raise _bad_out(func, position, f"is not an array of {dtype}")
            if not array.flags.carray:
                raise _bad_out(func, position, "is not writable, aligned and C-contiguous")
            if type.is_static:
                _check_shape(func, position, array, type.static_shape)
            for other in (*arguments, *results[:position]):
                if np.may_share_memory(array, other):
                    raise _bad_out(func, position, "shares memory with an argument or another result")
        return results

    def _failure(self, status: int, workspace: Workspace, dynamic: _DynamicResults) -> BaseException:
        if status == NO_RESULT and dynamic.error:
            is_too_large = isinstance(dynamic.error, MemoryError | ValueError)
            return CannotRun("a result does not fit in memory", "use smaller sizes") if is_too_large else dynamic.error
        check = self._checks[status - 1]
        cause = check.describe(*workspace.words[:REPORTED_NUMBERS])
        error = CannotRun(cause, "use smaller sizes") if check.kind == "memory" else Fault(check.kind, cause)
        for op in [check.op, *check.op.ancestors()] if check.op else []:
            error.blame(op)
        return error


def _new_result(shape: tuple[int, ...], type: Type) -> Callable[[], Any]:
    dtype = dtype_of(type.element)
    return partial(np.empty if math.prod(shape) * dtype.itemsize < _SMALLEST_ALIGNED else aligned_empty, shape, dtype)


def _with_own_dtype(array: Array | None) -> Array | None:
    """The entry point compares types by identity, which subclasses and unpickled dtypes fail."""
    return None if array is None else array.view(np.dtype(array.dtype.name), np.ndarray)


def _check_shape(func: Func, position: int, array: Array, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise _bad_out(func, position, f"has shape {array.shape}, not {shape}")


def _bad_out(func: Func, position: int, problem: str) -> BadInput:
    cause = f"the `out` array for result {position} of @{func.symbol} {problem}"
    return BadInput(cause, func.location, "pass a new array from numpy.empty, or leave `out` out")
