"""A compiled function, callable on NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from operator import call

import numpy as np
from numpy.typing import ArrayLike

from transform_dsl.dialects.func import Func
from transform_dsl.execute import CannotRun, Fault, checked_arguments
from transform_dsl.ir import MemRefType
from transform_dsl.native.abi import Field, Target
from transform_dsl.native.arrays import Array, aligned_copy, data_address
from transform_dsl.native.codegen.entry import generate
from transform_dsl.native.link.jit import LoadedObject
from transform_dsl.native.link.objects import assembly_of, object_code
from transform_dsl.native.runtime.memrefs import MemrefCall
from transform_dsl.native.runtime.results import checked_out, static_result_makers
from transform_dsl.native.runtime.workspace import UNFIT, Workspace, words


class Kernel:
    """Call it with an array or a number for each argument. It gives one array, or a tuple of none or several.

    The array for a memref is updated in place.
    `out` takes the array to write the result to, or a sequence with one for each result. Several threads may call
    one kernel at once. `llvm_ir` is the code as it was generated, before LLVM's passes.
    """

    def __init__(self, func: Func, target: Target, threads: int) -> None:
        self.function, self.target, self.threads = func, target, threads
        self.llvm_ir, self._checks, constants, self._slot_count, self._written = generate(
            func, target, threads, "kernel"
        )
        self._takes_memrefs = any(isinstance(type, MemRefType) for type in func.signature.inputs)
        self._code = LoadedObject(object_code(self.llvm_ir, target), "kernel")
        self._constants = [aligned_copy(np.frombuffer(data, np.uint8)) for data in constants]
        self._constant_table = words([data_address(array) for array in self._constants])
        self._makers = static_result_makers(func.signature.results)
        self._idle = [self._new_workspace()]

    @cached_property
    def assembly(self) -> str:
        return assembly_of(self.llvm_ir, self.target)

    def __call__(self, *arguments: ArrayLike, out: Array | Sequence[Array] | None = None) -> Array | tuple[Array, ...]:
        results = [*map(call, self._makers)] if out is None else checked_out(self.function, out, arguments)
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._new_workspace()
        allocator = workspace.allocator
        allocator.results = results
        try:
            if self._takes_memrefs:
                memrefs = MemrefCall(self.function, self._written, arguments)
                if status := workspace.run(*map(_canonical, (*memrefs.passed, *results))):
                    raise allocator.error or self._failure(status, workspace)
                memrefs.write_back()
            elif status := workspace.run(*arguments, *results):
                arrays = checked_arguments(self.function, arguments)  # it has the better message for a wrong shape
                if status == UNFIT:
                    contiguous = (np.require(array, requirements=["C", "A"]) for array in arrays)
                    status = workspace.run(*map(_canonical, (*contiguous, *results)))
                if status:
                    raise allocator.error or self._failure(status, workspace)
        finally:
            allocator.results, allocator.error = [], None
            self._idle.append(workspace)
        return results[0] if len(results) == 1 else tuple(results)

    def outputs(self, arguments: Sequence[Array]) -> list[Array]:
        """What `run` gives: the results, and then the final contents of each memref. The arguments stay as they are."""
        copies, types = [array.copy() for array in arguments], self.function.signature.inputs
        results = self(*copies)
        memrefs = [array for array, type in zip(copies, types) if isinstance(type, MemRefType)]
        return [*(results if isinstance(results, tuple) else [results]), *memrefs]

    def _new_workspace(self) -> Workspace:
        return Workspace(self.function, self._code.addresses["kernel"], self._constant_table, self._slot_count)

    def _failure(self, status: int, workspace: Workspace) -> Exception:
        check = self._checks[status - 1]
        cause = check.message.format(*workspace.runtime[Field.NUMBERS :].tolist())
        error = CannotRun(cause, "use smaller sizes") if check.kind == "limit" else Fault(check.kind, cause)
        for op in [check.op, *check.op.ancestors()] if check.op else []:
            error.blame(op)
        return error


def _canonical(array: Array | None) -> Array | None:
    """The shim compares types and dtypes by identity, which subclasses and unpickled dtypes fail."""
    return None if array is None else array.view(np.dtype(array.dtype.name), np.ndarray)
