"""One valid set of inputs for a function, and a check of a compiled kernel on it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from transform_dsl.dialects.func import Func
from transform_dsl.errors import BadInput
from transform_dsl.execute import CannotRun, Clock, Fault, Options, Tracked, run_function
from transform_dsl.ir import Value
from transform_dsl.verifier.compare import Tolerance, find_mismatch
from transform_dsl.verifier.inputs import MAIN_SETS, SAFER_INTEGERS, Array, in_own_types, make_inputs, shape_of
from transform_dsl.verifier.sizes import Assignment, GivenSizes, SizeSolver

# A kernel rounds in its own types, and sums in its own order.
_KERNEL_TOLERANCE = {"bf16": 1e-1, "f16": 2e-2, "f32": 1e-4, "f64": 1e-10}


@dataclass(frozen=True)
class Sample:
    function: Func
    sizes: Assignment
    inputs: list[Array]  # in the arguments' own dtypes
    expected: list[Tracked]  # floats in f64

    @staticmethod
    def on(function: Func, inputs: list[Array]) -> Sample:
        """Raises `Fault` if the function is invalid on these inputs."""
        return Sample(function, {}, inputs, run_function(function, inputs, Options(widen=True)))

    @cached_property
    def _rounded(self) -> list[Tracked]:
        return run_function(self.function, self.inputs, Options(check_iterators=False))

    def departure(self, results: Sequence[Array]) -> str | None:
        """How a kernel's results differ from the executor's by more than rounding explains, if they do."""
        for index, (want, got, type) in enumerate(zip(self.expected, results, self.function.signature.results)):
            if want.values.shape != got.shape:
                return f"result {index} has shape {list(got.shape)}, expected {list(want.values.shape)}"
            relative = _KERNEL_TOLERANCE.get(type.element.name, 0.0)
            actual = Tracked(got.astype(want.values.dtype), None)
            if not find_mismatch(index, want, actual, Tolerance(relative)):
                continue
            rounded = Tracked(self._rounded[index].values.astype(want.values.dtype), want.undefined)
            with np.errstate(all="ignore"):
                errors = np.abs(np.subtract(rounded.values, want.values, dtype=np.float64))
            leeway = Tolerance(relative, 8 * float(np.max(errors, initial=0, where=np.isfinite(errors))))
            if mismatch := find_mismatch(index, rounded, actual, leeway):
                return str(mismatch)
        return None


def afford_inputs(arguments: Sequence[Value], sizes: Assignment, memory_budget: int) -> None:
    if (needed := 8 * sum(math.prod(shape_of(argument, sizes)) for argument in arguments)) > memory_budget:
        cause = f"its inputs need {needed / 2**30:,.3g} GiB, over the memory budget of {memory_budget / 2**30:.3g} GiB"
        raise CannotRun(cause, "use smaller sizes, or raise --memory")


def sample_for(
    function: Func,
    sizes: GivenSizes | None = None,
    seed: int = 0,
    memory_budget: int | None = None,
    time_limit: float | None = None,
) -> Sample:
    assert function.body is not None
    arguments, fault = function.body.arguments, None
    budget = memory_budget or Options().memory_budget
    options = Options(widen=True, check_iterators=False, memory_budget=budget, clock=Clock(time_limit))
    for chosen in SizeSolver(function, function, sizes or {}, seed).proposals():
        afford_inputs(arguments, chosen, options.memory_budget)
        for integers in (MAIN_SETS[0].integers, *SAFER_INTEGERS):
            wide = make_inputs(arguments, chosen, MAIN_SETS[0]._replace(integers=integers), seed, 0)
            try:
                expected = run_function(function, wide, options)
            except Fault as error:
                fault = fault or error
                continue
            return Sample(function, chosen, in_own_types(function, wide), expected)
    cause = f"found no valid inputs for @{function.symbol}" + (f": {fault.cause}" if fault else "")
    raise BadInput(cause, fault.location if fault else function.location, "give valid sizes with --size")
