"""A compiled function, callable on NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from operator import call
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from transform_dsl.dialects.func import Func
from transform_dsl.execute import CannotRun, Fault, checked_arguments
from transform_dsl.native.arrays import Array, data_address
from transform_dsl.native.callbacks import Callbacks
from transform_dsl.native.entry import ENTRY, UNFIT, generate
from transform_dsl.native.jit import MachineCode, Target, assembly_of
from transform_dsl.native.pool import shared_pool
from transform_dsl.native.results import checked_out, result_maker
from transform_dsl.native.workspace import Word, Workspace


class Kernel:
    """Call it with an array or a number for each argument. It gives one array, or a tuple of none or several.

    `out` takes the array to write the result to, or a sequence with one for each result. Several threads may call
    one kernel at once. `llvm_ir` is the code as it was generated, before LLVM's passes.
    """

    def __init__(self, func: Func, target: Target, threads: int, callers: dict[Func, Kernel] | None = None) -> None:
        self.function, self.target, self.threads = func, target, threads
        self.llvm_ir, self._checks, context = generate(func, target, threads)
        self._code = MachineCode(self.llvm_ir, target, ENTRY)
        self._word_count, self._kept_alive = context.word_count, context.kept_alive
        self._table = np.array(context.addresses, np.uintp)
        self._header = {Word.TABLE: data_address(self._table), Word.FUNCTION: self._code.address_of(ENTRY)}
        if context.uses_threads:
            pool = shared_pool()
            pool.grow(threads - 1)
            self._header |= {Word.POOL: pool.address, Word.LAUNCH: pool.launch}
        known = {} if callers is None else callers
        known[func] = self
        self._callees = [known.get(callee) or Kernel(callee, target, threads, known) for callee in context.callees]
        self._makers: list[Callable[[], Any]] = [
            result_maker(type.static_shape, type) if type.is_static else lambda: None for type in func.signature.results
        ]
        self._idle: list[Workspace] = []

    @cached_property
    def assembly(self) -> str:
        return assembly_of(self.llvm_ir, self.target)

    def __call__(self, *arguments: ArrayLike, out: Array | Sequence[Array] | None = None) -> Array | tuple[Array, ...]:
        results = [*map(call, self._makers)] if out is None else checked_out(self.function, out, arguments)
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self._word_count, self._header, Callbacks(self.function, self._callees))
        callbacks = workspace.callbacks
        callbacks.results = results
        try:
            status = workspace.enter(*arguments, *results)
            if status == UNFIT:
                status = workspace.enter(*self._converted(arguments), *map(_canonical, results))
            if status:
                raise callbacks.error or self._failure(status, workspace)
        finally:
            callbacks.results, callbacks.error = [], None
            self._idle.append(workspace)
        return results[0] if len(results) == 1 else tuple(results)

    def _converted(self, arguments: Sequence[ArrayLike]) -> list[Any]:
        return [
            _canonical(np.require(array, requirements=["C", "A"]))
            for array in checked_arguments(self.function, arguments)
        ]

    def _failure(self, status: int, workspace: Workspace) -> Exception:
        check = self._checks[status - 1]
        cause = check.message.format(*workspace.reported_numbers)
        error = CannotRun(cause, "use smaller sizes") if check.kind == "limit" else Fault(check.kind, cause)
        for op in [check.op, *check.op.ancestors()] if check.op else []:
            error.blame(op)
        return error


def _canonical(array: Array | None) -> Array | None:
    """The entry point compares types by identity, which subclasses and unpickled dtypes fail."""
    return None if array is None else array.view(np.dtype(array.dtype.name), np.ndarray)
