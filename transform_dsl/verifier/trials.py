"""Runs two versions of a function side by side on one input set after another."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle

import numpy as np
from numpy.typing import ArrayLike

from transform_dsl.analysis.combiners import match_combiner
from transform_dsl.analysis.symbolic import Term, values_in
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.linalg import Structured
from transform_dsl.errors import counted
from transform_dsl.execute import CannotRun, Clock, Fault, Options, Program, Tracked, checked_arguments
from transform_dsl.ir import I1, Op
from transform_dsl.verifier import inputs as sets
from transform_dsl.verifier.inputs import Array, ValueSet, in_own_types, make_inputs, shape_of
from transform_dsl.verifier.leeway import Judge
from transform_dsl.verifier.numerics import Numerics
from transform_dsl.verifier.samples import afford_inputs
from transform_dsl.verifier.sizes import Assignment, GivenSizes, SizeSolver
from transform_dsl.verifier.verdict import FunctionVerdict, Mismatch, Status

_SIZE_CHOICES = 6
_SMALL_INPUTS = 1 << 17  # elements; up to here the edge sets cost little
_SMALL_PROGRAM = 2000  # ops
_FEW_INPUTS = 16  # elements; so few seldom hold a tie or a NaN, so the edge sets repeat
_ROUNDS_FOR_FEW = 16


@dataclass(frozen=True)
class Settings:
    sizes: GivenSizes
    inputs: Sequence[ArrayLike] | None
    seed: int
    memory_budget: int
    clock: Clock
    numerics: Numerics


class _Differs(Exception):
    def __init__(self, reason: str, inputs: list[Array], mismatch: Mismatch | None = None) -> None:
        self.reason, self.inputs, self.mismatch = reason, inputs, mismatch


class Trials:
    def __init__(self, name: str, before: Func, after: Func, settings: Settings) -> None:
        assert before.body is not None
        self.name, self.before, self.after, self.settings = name, before, after, settings
        self.programs = {function: Program(function) for function in (before, after)}
        self.arguments = before.body.arguments
        self.tried: list[str] = []
        self.fault: Fault | None = None  # why the original first rejected an input set
        # For each result, which of "finite", "infinite", "NaN" and "undefined" elements were compared.
        self.seen: list[set[str]] = [set() for _ in before.signature.results]

    def verdict(self) -> FunctionVerdict:
        try:
            self._try_given(self.settings.inputs) if self.settings.inputs is not None else self._try_generated()
        except _Differs as found:
            reason = f"{found.reason} (inputs: {self.tried[-1]})"
            tried, inputs = tuple(self.tried), tuple(in_own_types(self.before, found.inputs))
            return FunctionVerdict(self.name, "different", reason, None, tried, found.mismatch, inputs)
        except CannotRun as error:
            return self._ending("undecided", _described(error), error.fix)
        if not self.tried:
            why = f"the original fails on each: {_described(self.fault)}" if self.fault else "no sizes fit its ops"
            fix = "give valid ones with --size or --inputs, or mend the original"
            return self._ending("undecided", f"found no valid inputs; {why}", fix)
        if blind := self._blind_spot():
            return self._ending("undecided", blind, "give inputs on which it has finite values with --inputs")
        return self._ending("equal", f"same results on {counted(len(self.tried), 'input set')}")

    def _ending(self, status: Status, reason: str, fix: str | None = None) -> FunctionVerdict:
        return FunctionVerdict(self.name, status, reason, fix, tuple(self.tried))

    def _blind_spot(self) -> str | None:
        """Why the comparisons so far show nothing, if that is so."""
        for index, kinds in enumerate(self.seen):
            if "NaN" in kinds and "finite" not in kinds:
                return f"result {index} of the original is never finite, so comparing it shows nothing"
        if set().union(*self.seen) == {"undefined"}:
            return "every result of the original is undefined, so comparing them shows nothing"
        return None

    def _try_given(self, given: Sequence[ArrayLike]) -> None:
        arrays = checked_arguments(self.before, given)
        floats = (argument.type.element.is_float for argument in self.arguments)
        self._try([x.astype(np.float64) if is_float else x for x, is_float in zip(arrays, floats)], "given")

    def _try_generated(self) -> None:
        solver = SizeSolver(self.before, self.after, self.settings.sizes, self.settings.seed)
        valid: list[Assignment] = []
        for sizes in solver.proposals():
            if self._try_set(sizes, sets.MAIN_SETS[0]):
                valid.append(sizes)
                if len(valid) == _SIZE_CHOICES:
                    break
            elif not valid and not solver.free:  # other values may still be valid
                valid.append(sizes)
        if not valid:
            return
        others = [*sets.MAIN_SETS[1:], *self._edge_sets(min(map(self._element_count, valid)))]
        for values, sizes in zip(others, cycle(valid[:3])):  # the later sizes are tiny
            self._try_set(
                sizes if values in sets.MAIN_SETS else _small_among(valid, sizes, self._element_count), values
            )
        for sizes in solver.stretched(valid):
            if self._try_set(sizes, sets.MAIN_SETS[0]):
                valid.append(sizes)
        if self._blind_spot():
            self._try_set(valid[0], sets.TINY_SET)

    def _edge_sets(self, element_count: int) -> list[ValueSet]:
        ops = self.before.walk() + self.after.walk()
        is_large = element_count > _SMALL_INPUTS or len(ops) > _SMALL_PROGRAM
        if is_large and not self.settings.numerics.is_rewritten:
            return []
        takes_floats = any(argument.type.element.is_float for argument in self.arguments)
        assumes_finite = any(op.props.get("fastmath") not in (None, "none") for op in ops)
        edges = [sets.TIES_SET, sets.WIDE_SET, *([sets.SPECIAL_SET] if takes_floats and not assumes_finite else [])]
        flags = sum(argument.type == I1 for argument in self.arguments)
        if element_count <= _FEW_INPUTS and not is_large and (flags > 1 or self.settings.numerics.is_rewritten):
            edges *= _ROUNDS_FOR_FEW
        return [*edges, *(sets.RAMP_SETS if not is_large and any(map(_may_ignore_elements, ops)) else ())]

    def _element_count(self, sizes: Assignment) -> int:
        return sum(math.prod(shape_of(argument, sizes)) for argument in self.arguments)

    def _try_set(self, sizes: Assignment, values: ValueSet) -> bool:
        """Whether the original was valid."""
        afford_inputs(self.arguments, sizes, self.settings.memory_budget)
        has_integers = any(not a.type.element.is_float and Term(a) not in sizes for a in self.arguments)
        label = ", ".join([values.name, *self._size_labels(sizes)])
        for integers in (values.integers, *(sets.SAFER_INTEGERS if has_integers else ())):
            chosen = values._replace(integers=integers)
            if self._try(
                make_inputs(self.arguments, sizes, chosen, self.settings.seed, len(self.tried)), label, values
            ):
                return True
        return False

    def _size_labels(self, sizes: Assignment) -> list[str]:
        unknown = values_in(*sizes)
        return [
            f"arg{argument.index}=" + "x".join(map(str, shape_of(argument, sizes) or [sizes[Term(argument)]]))
            for argument in self.arguments
            if argument in unknown
        ]

    def _run(self, function: Func, inputs: list[Array], widen: bool = True) -> list[Tracked]:
        options = Options(widen, memory_budget=self.settings.memory_budget, clock=self.settings.clock)
        return self.programs[function].run(inputs, options)

    def _try(self, inputs: list[Array], label: str, values: ValueSet | None = None) -> bool:
        self.settings.clock.announce(f"verifying @{self.name}: input set {len(self.tried) + 1}")
        try:
            expected = self._run(self.before, inputs)
        except Fault as fault:
            self.fault = self.fault or fault
            return False
        self.tried.append(label)
        try:
            actual = self._run(self.after, inputs)
        except Fault as fault:
            raise _Differs(f"the second program is invalid: {_described(fault)}", inputs) from None

        runners = partial(self._run, self.before), partial(self._run, self.after)
        judge = Judge(*runners, inputs, values, self.settings.numerics)
        for index, (want, got) in enumerate(zip(expected, actual)):
            if want.values.shape != got.values.shape:
                shapes = f"{list(got.values.shape)}, expected {list(want.values.shape)}"
                raise _Differs(f"result {index} has shape {shapes}", inputs)
            if mismatch := judge.mismatch(index, want, got):
                raise _Differs(str(mismatch), inputs, mismatch)
            if "finite" not in self.seen[index] and values is not sets.SPECIAL_SET:
                self.seen[index] |= _kinds_of_element(want)
        return True


def _may_ignore_elements(op: Op) -> bool:
    """Whether it reduces in a way that most elements do not affect, such as a maximum, or a product that wraps to 0."""
    if not isinstance(op, Structured) or "reduction" not in op.iterators:
        return False
    combiners = [match_combiner(op, output) for output in range(len(op.outputs))]
    return any(each is None or each.kind not in ("add", "xor") for each in combiners)


def _small_among(valid: list[Assignment], wanted: Assignment, cost: Callable[[Assignment], int]) -> Assignment:
    return next((sizes for sizes in (wanted, *valid) if cost(sizes) <= _SMALL_INPUTS), min(valid, key=cost))


def _kinds_of_element(result: Tracked) -> set[str]:
    values = result.values
    defined = np.True_ if result.undefined is None else ~result.undefined
    tests = {"finite": np.isfinite, "NaN": np.isnan, "infinite": np.isinf}
    found = next((kind for kind, test in tests.items() if (test(values) & defined).any()), "undefined")
    return {found} if values.size else set()


def _described(error: Fault | CannotRun) -> str:
    return f"{error.cause} at {error.location}" if error.location else error.cause
