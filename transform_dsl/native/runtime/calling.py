"""A kernel's machine code, callable on arrays. This needs no llvmlite."""

from __future__ import annotations

from collections.abc import Sequence
from operator import call
from typing import Any

from transform_dsl.execute import CannotRun, Fault, checked_arguments
from transform_dsl.ir import MemRefType
from transform_dsl.native.abi import Field
from transform_dsl.native.arrays import Array
from transform_dsl.native.runtime.arguments import FittedArguments
from transform_dsl.native.runtime.dlpack import numpy_views
from transform_dsl.native.runtime.interface import Interface
from transform_dsl.native.runtime.results import checked_out, static_result_makers
from transform_dsl.native.runtime.workspace import UNFIT, Code, Workspace


class LoadedKernel:
    """Call it with an array or a number for each argument. It gives one NumPy array, or a tuple of none or several.

    An array is NumPy's, or any on the CPU that offers DLPack, such as a PyTorch tensor. The array for a memref is
    updated in place. `out` takes the array to write the result to, or a sequence with one for each result, and the
    call then gives those. Several threads may call one kernel at once.
    """

    def __init__(self, interface: Interface, code: Code) -> None:
        self.function, self.interface, self._code = interface.function, interface, code
        self._makers = static_result_makers(self.function.signature.results)
        self._idle = [Workspace(interface, code)]

    def __call__(self, *arguments: Any, out: Any = None) -> Any:
        if out is None:
            given = results = [*map(call, self._makers)]
        else:
            given = list(out) if isinstance(out, list | tuple) else [out]
            arguments = (*numpy_views(arguments, self.function.signature.inputs),)
            results = checked_out(self.function, given, arguments)
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self.interface, self._code)
        allocator = workspace.allocator
        allocator.results = results
        try:
            if status := workspace.try_run(*arguments, *results):
                views = numpy_views(arguments, self.function.signature.inputs)
                if status == UNFIT:
                    status = self._fit_and_run(workspace, views, results)
                if status:
                    checked_arguments(self.function, views)  # it has the better message for a wrong shape
                    raise allocator.error or self._failure(status, workspace)
        finally:
            allocator.results, allocator.error = [], None
            self._idle.append(workspace)
        return given[0] if len(given) == 1 else tuple(given)

    def outputs(self, arguments: Sequence[Array]) -> list[Array]:
        """What `run` gives: the results, and then the final contents of each memref. The arguments stay as they are."""
        copies, types = [array.copy() for array in arguments], self.function.signature.inputs
        results = self(*copies)
        memrefs = [array for array, type in zip(copies, types) if isinstance(type, MemRefType)]
        return [*(results if isinstance(results, tuple) else [results]), *memrefs]

    def _fit_and_run(self, workspace: Workspace, arguments: Sequence[Any], results: Sequence[Array | None]) -> int:
        fitted = FittedArguments(self.function, self.interface.written, arguments)
        if not (status := workspace.run(fitted.passed, results)):
            fitted.write_back()
        return status

    def _failure(self, status: int, workspace: Workspace) -> Exception:
        check = self.interface.checks[status - 1]
        cause = check.message.format(*workspace.runtime[Field.NUMBERS :].tolist())
        error = CannotRun(cause, "use smaller sizes") if check.kind == "limit" else Fault(check.kind, cause)
        error.location = check.location
        for op in [check.op, *check.op.ancestors()] if check.op else []:
            error.blame(op)
        return error
