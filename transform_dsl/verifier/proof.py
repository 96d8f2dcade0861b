"""Proving two functions equal by running both on fingerprints."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import count

import numpy as np

from transform_dsl.analysis.symbolic import Term
from transform_dsl.execute import CannotRun, Clock, Fault, Options, Tracked
from transform_dsl.execute.clock import OutOfTime
from transform_dsl.execute.convention import Output
from transform_dsl.execute.domains.field import all_codes
from transform_dsl.execute.domains.fingerprints import Fingerprints, Laws
from transform_dsl.execute.program import Hazards
from transform_dsl.verifier.inputs import Array
from transform_dsl.verifier.inventory import Inventory, laws_for, new_poison, place_of
from transform_dsl.verifier.sizes import Assignment, shape_of

CHANCE_OF_ERROR = 1e-9
_CHAINED_OPS = 400_000  # a recurrence in many small tiles is quicker to prove than to run on numbers


class Unproved(Exception):
    """Says what stands in the way of a proof. `may_yield` if another encoding or a lemma could still give one."""

    def __init__(self, reason: str, may_yield: bool = False) -> None:
        self.reason, self.may_yield = reason, may_yield


class Invalid(Unproved):
    """The original fails at these sizes, whatever its data."""


class Prover:
    """For one pair of functions. `original` is where `before` came from, and tells which sums may be reordered."""

    def __init__(self, original: Inventory, before: Inventory, after: Inventory, options: Options, seed: int) -> None:
        self.original, self.before, self.after, self.options, self.seed = original, before, after, options, seed
        self.programs = before.program(), after.program()
        self.laws = laws_for(original, before, after)
        self.defines_something = False  # whether any result of the original has had a defined element

    def prove(self, sizes: Assignment, chance: float = CHANCE_OF_ERROR) -> None:
        """Raises `Unproved`, unless the two are equal at these sizes for all data, but for that chance of error."""
        first, clock = None, self.options.clock or Clock()
        for prover, laws in self._attempts():
            allowed, chance = 0.75 * chance, 0.25 * chance  # each attempt may err
            try:
                with clock.granting(_CHAINED_OPS) if laws.chained and not sizes else nullcontext():
                    prover._match(sizes, laws, allowed)
            except Unproved as unproved:
                if laws.chained:  # it hides what the steps compute, so its failure says little
                    continue
                first = first or type(unproved)(unproved.reason, unproved.may_yield)  # its frames hold the codes
                if not unproved.may_yield:
                    break
            else:
                self.defines_something |= prover.defines_something
                return
        assert first is not None
        raise first

    def _attempts(self) -> Iterator[tuple[Prover, Laws]]:
        """The likeliest first. Each is sound by itself."""
        if (long := self.original.long_recurrences) and (chained := long & self.after.recurrences()):
            yield self, self.laws._replace(chained=chained)
            yield self, self.laws._replace(chained=chained, folds_lanes=True)
        if self.before.constant_sums > self.after.constant_sums:
            yield self, self.laws._replace(orders_constants=True)
        yield self, self.laws
        yield self, self.laws._replace(folds_lanes=True)
        if rewritten := self._after_lemmas:
            yield rewritten, rewritten.laws._replace(folds_lanes=True)
        if self.laws.reordered:
            yield self, self.laws._replace(folds_lanes=True, folds_reductions=False)

    @cached_property
    def _after_lemmas(self) -> Prover | None:
        from transform_dsl.verifier.scalars.lemmas import with_lemmas

        pair = with_lemmas(self.before, self.after)
        return pair and Prover(self.original, *pair, self.options, self.seed)

    def _match(self, sizes: Assignment, laws: Laws, allowed: float) -> None:
        chance = 1.0
        for number in count():
            domain = Fingerprints(laws, f"{self.seed} {number}")
            chance *= min(self._round(sizes, domain), 0.5)
            if chance <= allowed:
                break
        if operation := new_poison(self.before, self.after):
            raise Unproved(f"only the second program has {operation.word}, which can give poison", may_yield=True)

    def _round(self, sizes: Assignment, domain: Fingerprints) -> float:
        """The chance that a difference has gone unseen."""
        inputs, options = coded_inputs(self.original, sizes, domain), replace(self.options, domain=domain)
        failure: type[Unproved] = Invalid
        try:
            expected, hazards = self.programs[0].fingerprint(inputs, options)
            chance, failure, broken_flags = domain.collision_chance, Unproved, domain.broken_flags.copy()
            sources = len(domain.poison_sources)
            actual, new_hazards = self.programs[1].fingerprint(inputs, options, overwrites=True)
        except OutOfTime:
            raise
        except CannotRun as error:  # numbers may still serve, and they take less memory
            raise Unproved(error.described) from None
        except Fault as fault:
            raise failure(fault.described) from None
        for triple in zip(self.original.outputs, expected, actual):
            _compare(*triple)
        if addition := domain.groupings.changed:
            raise Unproved(f"the addition at {place_of(addition)} groups its terms in another way, outside a reduction")
        _compare_hazards(hazards, new_hazards)
        old, new = all_codes(domain.poison_sources[:sources]), all_codes(domain.poison_sources[sources:])
        if not np.isin(new, old).all():
            raise Unproved("the second program shifts by, or casts, a value that the original does not", True)
        for word, flag in sorted(domain.broken_flags - broken_flags):
            raise Unproved(f"only in the second program, {word} meets a constant that its flag {flag} forbids")
        self.defines_something |= any(each.undefined is None or not each.undefined.all() for each in expected)
        return chance


def coded_inputs(function: Inventory, sizes: Assignment, domain: Fingerprints) -> list[Array]:
    return [
        np.asarray(sizes[Term(argument)], np.int64)
        if Term(argument) in sizes
        else domain.field.random(("argument", argument.index), shape_of(argument, sizes))
        for argument in function.arguments
    ]


def _compare(output: Output, expected: Tracked, actual: Tracked) -> None:
    if expected.values.shape != actual.values.shape:
        raise Unproved(f"{output} has another shape")
    differs = np.asarray(expected.values != actual.values)
    if actual.undefined is not None:
        differs |= actual.undefined
    if expected.undefined is not None:
        differs &= ~expected.undefined
    if differs.any():
        first = list(map(int, np.unravel_index(differs.argmax(), differs.shape)))
        where = f" in {int(differs.sum()):,} of {differs.size:,} elements, from {first}" if first else ""
        raise Unproved(f"{output} is another expression of the inputs{where}", may_yield=True)


def _compare_hazards(before: Hazards, after: Hazards) -> None:
    if not np.array_equal(before.assertions, after.assertions):
        raise Unproved("the two programs assert different conditions", may_yield=True)
    if not before.covers(after):
        raise Unproved("the second program divides by, or looks up at, a value that the original does not", True)
