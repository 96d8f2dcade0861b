"""One valid set of inputs for a function, and a check of a compiled kernel on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from transform_dsl.dialects.func import Func
from transform_dsl.errors import BadInput
from transform_dsl.execute import Clock, Fault, Options, Tracked, run_function
from transform_dsl.execute.convention import own_convention
from transform_dsl.execute.domains.widened import Widened
from transform_dsl.verifier.compare import distance, first_mismatch, growth_unit, size_of
from transform_dsl.verifier.inputs import ORDINARY_SETS, Array, integer_fallbacks, make_inputs
from transform_dsl.verifier.sizes import Assignment, GivenSizes, afford_inputs, choices

# A kernel rounds in its own types, sums in its own order, and has its own exp and tanh.
_KERNEL_TOLERANCE = {"bf16": 1e-1, "f16": 2e-2, "f32": 1e-4, "f64": 1e-10}


@dataclass(frozen=True)
class Sample:
    function: Func
    sizes: Assignment
    inputs: list[Array]
    expected: list[Tracked]  # floats in f64
    error_growth: float = 0.0  # the roundings' worth of error that a kernel's algebra may add

    @staticmethod
    def on(function: Func, inputs: list[Array]) -> Sample:
        """Raises `Fault` if the function is invalid on these inputs."""
        return Sample(function, {}, inputs, run_function(function, inputs, Options(domain=Widened())))

    @cached_property
    def _rounded(self) -> list[Tracked]:
        return run_function(self.function, self.inputs, Options(check_iterators=False))

    @np.errstate(all="ignore")
    def departure(self, results: Sequence[Array]) -> str | None:
        """How a kernel's results differ from the executor's by more than rounding explains, if they do."""
        outputs = own_convention(self.function).outputs
        for index, (want, got, output) in enumerate(zip(self.expected, results, outputs)):
            if want.values.shape != got.shape:
                return f"{output} has shape {list(got.shape)}, expected {list(want.values.shape)}"
            actual, element = Tracked(got, None), output.type.element
            relative = _KERNEL_TOLERANCE.get(element.name, 0.0)
            relative += self.error_growth * growth_unit(element) if element.is_float else 0
            allowed = relative * _with_typical(size_of(want))
            if (distance(want, actual) <= allowed).all():
                continue
            rounded = Tracked(self._rounded[index].values, want.undefined)
            errors = distance(want, rounded)
            wrong = distance(rounded, actual) > allowed + 8 * np.max(errors, initial=0, where=np.isfinite(errors))
            if wrong.any():
                return str(first_mismatch(index, str(output), rounded, actual, wrong))
        return None


def _with_typical(sizes: Array) -> Array:
    """Each size plus the median one. A result that cancels to near zero keeps the rounding of values that large."""
    some = sizes.reshape(-1)[:: sizes.size // 1000 | 1]
    return sizes + (np.median(some[some > 0]) if some.any() else 0)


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
    options = Options(domain=Widened(), check_iterators=False, memory_budget=budget, clock=Clock(time_limit))
    for chosen in choices([function], sizes or {}):
        afford_inputs(arguments, chosen, budget)
        for input_set, integers in product(ORDINARY_SETS[:2], (None, *integer_fallbacks(()))):
            inputs = make_inputs(arguments, chosen, input_set, [seed, 0], integers=integers)
            try:
                return Sample(function, chosen, inputs, run_function(function, inputs, options))
            except Fault as error:
                fault = fault or error
    cause = f"found no valid inputs for @{function.symbol}" + (f": {fault.cause}" if fault else "")
    raise BadInput(cause, fault.location if fault else function.location, "give valid sizes with --size")
