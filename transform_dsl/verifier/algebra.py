"""Testing a step that uses algebra, and joining that test with the proofs of the steps around it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from transform_dsl.dialects.func import Func
from transform_dsl.errors import counted
from transform_dsl.execute import Options, Tracked, checked_arguments
from transform_dsl.ir import F32, ScalarType
from transform_dsl.verifier import compare
from transform_dsl.verifier.inputs import LARGE_SETS, Array, InputSet, masked_sets
from transform_dsl.verifier.inventory import Inventory
from transform_dsl.verifier.pairs import Pair, Settings
from transform_dsl.verifier.search import Search
from transform_dsl.verifier.sizes import Assignment, afford_inputs, choices
from transform_dsl.verifier.verdict import FunctionVerdict, Stretch, Verdict

_UNSTATED_GROWTH = 4096  # half the digits of an f32
_ROUNDINGS = 8  # in the narrowest type, that the ops after the step may add


class Method(NamedTuple):
    """What a step says of its algebra."""

    error_growth: float  # in roundings of f32, or of f64 where nothing is narrower; 0 if it does not say
    holds_for_infinities: bool


def _narrowest_float(function: Inventory) -> ScalarType:
    values = (*function.arguments, *(result for op in function.ops for result in op.results))
    return max(
        {value.type.element for value in values if value.type.element.is_float}, key=compare.rounding_unit, default=F32
    )


class _BoundedSearch(Search):
    """Compares the finite elements of the original's results, each relative to its own size plus the mean size."""

    def __init__(self, before: Inventory, after: Inventory, options: Options, seed: int, bound: float) -> None:
        super().__init__(before, after, options, seed, bound)
        self.bound = bound
        self.is_measuring = True  # whether errors count for `largest_error`

    def try_sets(self, sizes: Assignment, further: Sequence[InputSet]) -> None:
        self.is_measuring = True
        self.try_first_sets(sizes)
        self.is_measuring = False
        self._try_sets(sizes, further)

    def _beyond_tolerance(
        self,
        before: compare.Runner,
        after: compare.Runner,
        expected: list[Tracked],
        actual: list[Tracked],
        sizes: Assignment,
    ) -> compare.Masks:
        finite = list(map(compare.finite_part, expected))
        scales = [size + size.sum() / max(np.count_nonzero(size), 1) for size in map(compare.size_of, finite)]
        gaps = list(map(compare.distance, finite, actual))
        for gap, scale in zip(gaps, scales) if self.is_measuring else ():
            errors: Array = np.minimum(gap / scale, 1)  # an integer that differs, or a 0, counts as wholly wrong
            self.largest_error = max(self.largest_error, float(np.max(errors, initial=0, where=gap > 0)))
        allowed = [self.bound * scale for scale in scales]
        beyond = [np.asarray(gap > limit) for gap, limit in zip(gaps, allowed)]
        return compare.beyond_conditioning(before, after, self.freedom, beyond, allowed, self.bound)


class AlgebraicPair(Pair):
    """A function before and after a step that uses algebra. No proof is tried."""

    def __init__(
        self, method: Method, name: str, before: Func, after: Func, settings: Settings, stages: Callable[[], list[Func]]
    ) -> None:
        super().__init__(name, before, after, settings, stages)
        self.method, self.element = method, _narrowest_float(self.before)
        bound = (method.error_growth or _UNSTATED_GROWTH) * compare.growth_unit(self.element)
        bound += _ROUNDINGS * compare.rounding_unit(self.element)
        bound = bound if settings.tolerance is None else settings.tolerance
        self.search = self._bounded = _BoundedSearch(self.before, self.after, self.options, settings.seed, bound)

    def _check(self) -> bool:
        settings, function = self.settings, self.before.function
        if settings.inputs is not None:
            self.search.try_given(checked_arguments(function, settings.inputs))
            return False
        further = [*LARGE_SETS, *masked_sets(self.before.arguments)] if self.method.holds_for_infinities else []
        for sizes in choices([function, self.after.function], settings.sizes):
            afford_inputs(self.before.arguments, sizes, settings.memory_budget)
            self._bounded.try_sets(sizes, further)
        return False

    def _with_another_layout(self, is_proved: bool) -> FunctionVerdict:
        """Such a step edits only ops on tensors, which see no layout."""
        return self._tested()

    def _tested(self) -> FunctionVerdict:
        search, bound = self.search, self._bounded.bound
        if not search.tried:
            return super()._tested()
        if blind := self._blind_spot():
            return self._ending("undecided", blind, "give telling inputs with --inputs")
        sets = counted(len(search.tried), "set")
        if self.settings.inputs is not None:
            inputs = "the given inputs"
        elif self.method.holds_for_infinities:
            inputs = f"{sets} of inputs, ordinary, large and masked with -inf, wherever the original is finite"
        else:
            inputs = f"{sets} of finite inputs, the only kind for which it holds"
        error = f"the largest relative error in {self.element} was {search.largest_error:.1e}"
        limit = f", and {bound:.1e} is allowed"
        if search.largest_error > bound:
            limit = f", which is over {bound:.1e} only where the original's own rounding can move a result as far"
        verdict = self._ending("equal", f"tested on {inputs}; {error}{limit}")
        return replace(verdict, error=search.largest_error, error_bound=bound)


def joined(parts: Sequence[tuple[str, bool, Verdict]], must_prove: bool) -> Verdict:
    """The verdict on a whole recipe. Each part has the name of a stretch, whether it uses algebra, and its verdict."""
    by_function: dict[str, list[Stretch]] = {}
    for steps, uses_algebra, verdict in parts:
        for each in verdict.functions:
            by_function.setdefault(each.function, []).append(Stretch(steps, uses_algebra, each))
    return Verdict(tuple(_whole(stretches, must_prove) for stretches in by_function.values()))


def _whole(stretches: Sequence[Stretch], must_prove: bool) -> FunctionVerdict:
    changing = tuple(each for each in stretches if each.verdict.tried or each.verdict.status != "equal")
    tests = [each for each in changing if each.uses_algebra]
    if failure := Verdict(tuple(each.verdict for each in changing)).failure:
        return replace(failure, stretches=changing) if tests else failure
    if not tests:  # the algebra was in other functions
        return min((each.verdict for each in changing or stretches), key=lambda verdict: verdict.basis == "proved")
    cause = f"{' and '.join(each.steps for each in tests)} use{'s' * (len(tests) == 1)} algebra"
    verdict = FunctionVerdict(
        tests[0].verdict.function,
        "equal",
        f"tested, not proved, since {cause}",
        tried=tuple(dict.fromkeys(label for each in tests for label in each.verdict.tried)),
        error=max(each.verdict.error or 0.0 for each in tests),
        stretches=changing,
    )
    if must_prove:
        fix = "drop --require proved, or the steps that use algebra"
        return replace(verdict, status="undecided", reason=f"a proof is required, but {cause}", fix=fix)
    return verdict
