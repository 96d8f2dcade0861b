"""Searching for inputs on which two functions differ, by running both in their own types."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from time import monotonic

import numpy as np

from transform_dsl.analysis.symbolic import Term
from transform_dsl.execute import CannotRun, Clock, Domain, Fault, Options, Tracked
from transform_dsl.execute.clock import Abandoned, OutOfTime
from transform_dsl.execute.dtypes import from_bits
from transform_dsl.ir import I1, INDEX, Scalar
from transform_dsl.verifier import compare, guesses
from transform_dsl.verifier.inputs import (
    FIRST_SETS,
    MIXTURES,
    ORDINARY_SETS,
    Array,
    Draw,
    InputSet,
    Source,
    edge_sets,
    integer_fallbacks,
    make_inputs,
    within_reach,
)
from transform_dsl.verifier.inventory import Inventory, freedom_for
from transform_dsl.verifier.sizes import Assignment, described, shape_of
from transform_dsl.verifier.sizes.assignment import given_sizes
from transform_dsl.verifier.verdict import Mismatch

_PATIENCE = 50  # an input set may take this many times as long as the first, since data may set a trip count
_LEAST_PATIENCE = 2.0  # seconds
_LOCATING_OPS = 50_000


class Differs(Exception):
    """The programs differ on these inputs."""

    def __init__(self, reason: str, inputs: list[Array], mismatch: Mismatch | None = None) -> None:
        self.reason, self.inputs, self.mismatch = reason, inputs, mismatch


class Search:
    """Each `try_` method raises `Differs` if it finds a witness."""

    def __init__(
        self, before: Inventory, after: Inventory, options: Options, seed: int, tolerance: float | None
    ) -> None:
        self.before, self.after, self.options, self.seed, self.tolerance = before, after, options, seed, tolerance
        self.clock = options.clock or Clock()
        self.programs = before.program(), after.program()
        self.freedom = freedom_for(before, after)
        self.tried: list[str] = []  # the input sets on which the original was valid
        self.fault: Fault | None = None  # why the original first rejected an input set
        self.largest_error = 0.0  # relative to each element's size, if there is a tolerance
        # For each result, which of "finite" and "NaN" elements were compared.
        self.seen: list[set[str]] = [set() for _ in before.outputs]
        self._tells_zeros_apart = tolerance is None and not (before.may_change_zeros or after.may_change_zeros)
        self._attempts = 0
        self._seconds = math.inf  # that a further input set may take

    def try_given(self, inputs: list[Array]) -> None:
        self._try(inputs, "given", _sizes_of(self.before, inputs))

    def try_one_set(self, sizes: Assignment) -> bool:
        """Whether the original was valid on it."""
        self._seconds = math.inf
        return self._try_sets(sizes, FIRST_SETS[1:2])

    def try_first_sets(self, sizes: Assignment) -> None:
        self._seconds = math.inf
        self._try_sets(sizes, FIRST_SETS if self.tolerance is None else ORDINARY_SETS)

    def try_further_sets(self, sizes: Assignment) -> None:
        for label, inputs in self._guesses(sizes):
            self._try_patiently(inputs, ", ".join([label, *described(sizes)]), sizes)
        if self.tolerance is None:
            self._try_sets(sizes, [*edge_sets(self._constants(sizes)), *MIXTURES])

    def try_long_sets(self, sizes: Assignment, is_suspected: bool) -> None:
        """As many sets as a few seconds allow, or just one if nothing has suggested a difference."""
        self._seconds, end = _LEAST_PATIENCE / (1 if is_suspected else 4), monotonic() + 2 * _LEAST_PATIENCE
        sets = [*FIRST_SETS, *edge_sets(self._constants(sizes))] if self.tolerance is None else ORDINARY_SETS
        self._try_sets(sizes, takewhile(lambda _: monotonic() < end, sets if is_suspected else FIRST_SETS[1:2]))

    def _constants(self, sizes: Assignment) -> list[Scalar]:
        """Those that one program lacks come first. The sizes of the arguments count too."""
        old, new = self.before.constants, self.after.constants
        shared = set(old) & set(new)
        shapes = (shape_of(each, sizes) for each in self.before.arguments)
        extents = (Scalar(INDEX, size - last) for shape in shapes for size in shape if size for last in (0, 1))
        own = sorted(old + new, key=lambda each: (each.type == INDEX, each in shared))
        return list(dict.fromkeys([*guesses.changed_entries(self.before, self.after), *own, *extents]))

    def _inputs(self, sizes: Assignment, input_set: InputSet, integers: Source | None = None) -> list[Array]:
        self._attempts += 1
        seed = [self.seed, self._attempts, len(self.tried)]
        return make_inputs(self.before.arguments, sizes, input_set, seed, self._constants(sizes), integers)

    def _try_sets(self, sizes: Assignment, sets: Iterable[InputSet]) -> bool:
        count = len(self.tried)
        elements = (each.type.element for each in self.before.arguments if Term(each) not in sizes)
        has_integers = any(not element.is_float and element != I1 for element in elements)
        fallbacks = list(integer_fallbacks(self._constants(sizes))) if has_integers else []
        for input_set in sets:
            label = ", ".join([input_set.name, *described(sizes)])
            for integers in (None, *fallbacks):
                if self._try_patiently(self._inputs(sizes, input_set, integers), label, sizes):
                    fallbacks = fallbacks[fallbacks.index(integers) :] if integers else fallbacks
                    break
        return len(self.tried) > count

    def _guesses(self, sizes: Assignment) -> Iterator[tuple[str, list[Array]]]:
        place = None
        with suppress(Abandoned), self.clock.allowing(ops=_LOCATING_OPS):
            place = guesses.unevenly_used_element(self.before, self.after, sizes, self.options)
        if place:
            yield from self._spiked(sizes, *place)
        for numbers in guesses.solved_values(self.before, self.after) if self.tolerance is None else ():
            inputs = self._inputs(sizes, FIRST_SETS[1])
            numbers = {at: number for at, number in numbers.items() if Term(self.before.arguments[at]) not in sizes}
            for position, number in numbers.items():
                inputs[position] = np.full_like(
                    inputs[position],
                    within_reach(from_bits(np.asarray(number.bits, np.uint64), number.type), number.type),
                )
            yield ", ".join(f"argument {at} all {number.value:.9g}" for at, number in numbers.items()), inputs

    def _spiked(self, sizes: Assignment, position: int, element: int) -> Iterator[tuple[str, list[Array]]]:
        draw = Draw(np.random.default_rng(self.seed), self.before.arguments[position].type.element, ())
        is_exact = self.tolerance is None
        for input_set in FIRST_SETS if is_exact else ORDINARY_SETS:
            inputs = self._inputs(sizes, input_set)
            for spike in draw.spikes(self.before.constants) if is_exact else draw.cast([-6, 6]):
                inputs = [*inputs[:position], inputs[position].copy(), *inputs[position + 1 :]]
                inputs[position].flat[element] = spike
                yield f"{input_set.name}, with {spike} at element {element} of argument {position}", inputs

    def _try_patiently(self, inputs: list[Array], label: str, sizes: Assignment) -> bool:
        """As `_try`, but inputs that take far more time or memory than the first count as invalid."""
        started = monotonic()
        try:
            with self.clock.allowing(seconds=self._seconds):
                is_valid = self._try(inputs, label, sizes)
        except (Abandoned, CannotRun) as error:
            if isinstance(error, OutOfTime) or self._seconds == math.inf:
                raise
            return False
        if is_valid and self._seconds == math.inf:
            self._seconds = max(_LEAST_PATIENCE, _PATIENCE * (monotonic() - started))
        return is_valid

    def _run(self, side: int, inputs: Sequence[Array], domain: Domain) -> list[Tracked]:
        return self.programs[side].run(inputs, replace(self.options, domain=domain))

    def _try(self, inputs: list[Array], label: str, sizes: Assignment) -> bool:
        """Whether the original is valid on them."""
        self.clock.announce(f"verifying @{self.before.function.symbol}: input set {len(self.tried) + 1}")
        before, after, plain = partial(self._run, 0, inputs), partial(self._run, 1, inputs), Domain(is_strict=True)
        try:
            expected = before(plain)
        except Fault as fault:
            self.fault = self.fault or fault
            if fault.kind == "assertion" and not _stops_too(after):
                raise Differs(f"only the original stops: {fault.described} (inputs: {label})", inputs) from None
            return False
        try:
            actual = after(plain)
        except Fault as fault:
            raise Differs(f"the second program is invalid: {fault.described} (inputs: {label})", inputs) from None
        for index, (want, got) in enumerate(zip(expected, actual)):
            if want.values.shape != got.values.shape:
                shapes = f"{list(got.values.shape)}, expected {list(want.values.shape)}"
                raise Differs(f"{self.before.outputs[index]} has shape {shapes} (inputs: {label})", inputs)
            self.seen[index] |= _kinds_of_element(want)
        with np.errstate(all="ignore"):
            if self.tolerance is None:
                masks = compare.witnesses(before, after, self.freedom, expected, actual)
            else:
                masks = self._beyond_tolerance(before, after, expected, actual, sizes)
        if self._tells_zeros_apart and not any(map(_holds_negative_zero, inputs)):
            masks = [mask | compare.other_zero(*pair) for mask, pair in zip(masks, zip(expected, actual))]
        for index, (want, got, wrong) in enumerate(zip(expected, actual, masks)):
            if wrong.any():
                mismatch = compare.first_mismatch(index, str(self.before.outputs[index]), want, got, wrong)
                raise Differs(f"{mismatch} (inputs: {label})", inputs, mismatch)
        self.tried.append(label)
        return True

    def _beyond_tolerance(
        self,
        before: compare.Runner,
        after: compare.Runner,
        expected: list[Tracked],
        actual: list[Tracked],
        sizes: Assignment,
    ) -> compare.Masks:
        """An element's size is the most that it reaches on these and a few like inputs, since any one may cancel."""
        assert self.tolerance is not None
        scales = list(map(compare.size_of, expected))
        for input_set in ORDINARY_SETS[:1] * 2:
            with suppress(Fault):
                others = map(compare.size_of, self._run(0, self._inputs(sizes, input_set), Domain()))
                scales = [np.maximum(old, new) if old.shape == new.shape else old for old, new in zip(scales, others)]
        finite = list(map(compare.finite_part, expected))
        allowed = [self.tolerance * scale for scale in scales]
        gaps = compare.gaps_but_for_order(before, after, self.freedom, finite, actual, allowed)
        for gap, scale in zip(gaps, scales):
            errors = gap / scale
            self.largest_error = max(self.largest_error, np.max(errors, initial=0, where=errors <= self.tolerance))
        return [np.asarray(gap > limit) for gap, limit in zip(gaps, allowed)]


def _sizes_of(function: Inventory, inputs: list[Array]) -> Assignment:
    given = {
        each.index: values.shape if values.ndim else int(values)
        for each, values in zip(function.arguments, inputs)
        if values.ndim or each.type == INDEX
    }
    return given_sizes(function.arguments, given)


def _holds_negative_zero(values: Array) -> bool:
    return compare.is_float(values) and bool(np.signbit(values[values == 0]).any())


def _stops_too(after: compare.Runner) -> bool:
    try:
        after(Domain(is_strict=True))
    except Fault as fault:
        return fault.kind == "assertion"
    return False


def _kinds_of_element(result: Tracked) -> set[str]:
    defined = result.values if result.undefined is None else result.values[~result.undefined]
    return {kind for kind, test in (("finite", np.isfinite), ("NaN", np.isnan)) if test(defined).any()}
