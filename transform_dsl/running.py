"""Running a module's function on arrays, with NumPy or as native code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import Func, entry_function
from transform_dsl.execute import Clock, Domain, Fault, Options, Tracked, checked_arguments, run_function
from transform_dsl.verifier.inventory import Inventory

if TYPE_CHECKING:
    from transform_dsl.native.kernel import Kernel


def run(
    module: Module,
    *arguments: ArrayLike,
    function: str | None = None,
    memory_budget: int | None = None,
    time_limit: float | None = None,
) -> Any:
    """The function's result, or a tuple of its results, computed with NumPy. Undefined elements are zero."""
    entry = entry_function(module, function)
    results = [result.values for result in run_tracked(entry, arguments, memory_budget, time_limit)]
    return results[0] if len(results) == 1 else tuple(results)


def run_tracked(
    function: Func,
    arguments: Sequence[ArrayLike],
    memory_budget: int | None = None,
    time_limit: float | None = None,
    progress: Callable[[str], object] | None = None,
    heeds_flags: bool = False,
) -> list[Tracked]:
    """The results with their undefined elements. A "parallel" loop that reduces runs in order, as in MLIR.

    With `heeds_flags`, an element that a broken flag such as nsw makes poison is undefined too, but keeps its value.
    """
    clock = Clock(time_limit, progress)
    clock.announce(f"running @{function.symbol}")
    options = Options(check_iterators=False, memory_budget=memory_budget or Options().memory_budget, clock=clock)
    inputs = checked_arguments(function, arguments)
    results = run_function(function, inputs, options)
    if heeds_flags and any(operation.flags for operation in Inventory(function).operations):
        with suppress(Fault):
            strict = run_function(function, inputs, replace(options, domain=Domain(is_strict=True)))
            return [Tracked(plain.values, flagged.undefined) for plain, flagged in zip(results, strict)]
    return results


def compile(module: Module, function: str | None = None, threads: int = 1) -> Kernel:
    """The function as native code for this machine: a callable on NumPy arrays."""
    from transform_dsl.native import compile_module

    return compile_module(module, function, threads)


def as_arrays(returned: Any) -> list[NDArray[Any]]:
    """The results of a kernel's call, however many there are."""
    return [np.asarray(value) for value in (returned if isinstance(returned, tuple) else [returned])]
