"""Choosing dynamic sizes with z3, so that together they cover the loops and branches of both programs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import combinations, cycle, islice
from typing import Any

import z3

from transform_dsl.analysis.symbolic import Extent
from transform_dsl.dialects.func import Func
from transform_dsl.verifier.sizes.assignment import Assignment, Unknown
from transform_dsl.verifier.sizes.model import Aim, Goal, SizeModel

MOST_CHOICES = 48
_EFFORT = 300_000  # z3's units of work for one question
_PREFERRED = (5, 7, 3, 4, 6, 2, 9, 8)
_CAPS = (*(1 << bits for bits in range(3, 18)), 1 << 20, 1 << 23, 1 << 34)  # on the sizes that are not as preferred
_SHARED_VOLUME = 1 << 18  # elements of one op, up to which goals share a choice
_LARGEST_VOLUME = 1 << 25
_GROWTH = 8  # a choice may always cost this many times the plainest
_MOST_REPAIRS = 4
_LONG = (140_003, 4_099, 301)  # the first that is cheap enough; each passes what some narrow type can count or sum
_LONG_VOLUME = 1 << 21

Values = list[int]  # one for each unknown


def covering_sizes(
    functions: Sequence[Func], unknowns: list[Unknown], fixed: Assignment, long: bool
) -> Iterator[Assignment]:
    chooser = _Chooser(functions, unknowns, fixed)
    for values in islice(chooser.long_choices() if long else chooser.choices(), MOST_CHOICES):
        yield dict(zip(unknowns, values))


class _Chooser:
    def __init__(self, functions: Sequence[Func], unknowns: list[Unknown], fixed: Assignment) -> None:
        self.context = z3.Context()  # its own, so that neither other threads nor earlier work change the answers
        self.variables = [z3.Int(f"size {number}", self.context) for number in range(len(unknowns))]
        self.is_extent = [isinstance(each, Extent) for each in unknowns]
        self.free = [number for number, each in enumerate(unknowns) if each not in fixed]
        places = [(each.value.index, each.dim if isinstance(each, Extent) else None) for each in unknowns]
        named = dict(zip(places, self.variables))
        ends = [SizeModel(functions[0], named, iteration) for iteration in ("first", "last")]
        self.models = [SizeModel(function, named, "any") for function in functions]
        shapes = (
            [named[at, dim] for at, dim in places if at == position and dim is not None] for position, _ in places
        )
        volumes = [
            *((shape, 1) for shape in shapes),
            *(each for model in (ends[0], *self.models[1:]) for each in model.volumes),
        ]
        self.volumes = _distinct(
            z3.ToReal(
                z3.Product(
                    z3.IntVal(1, self.context), *(z3.If(size > 1, size, 1) for size in sizes if size is not None)
                )
            )
            / discount
            for sizes, discount in volumes
        )
        self.asserts = z3.And(*(condition for model in ends for condition in model.asserts), self.context)
        self.solver = z3.Solver(ctx=self.context)
        self.solver.set(rlimit=_EFFORT)
        for each, variable in zip(unknowns, self.variables):
            self.solver.add(
                variable == fixed[each] if each in fixed else z3.Or(variable >= 0, not isinstance(each, Extent))
            )
        self._require(_distinct(condition for model in ends for condition in model.requirements))
        counted = (each for each in _distinct(self.models[0].requirements) if z3.is_or(each))
        self._in_any_iteration = z3.And(z3.BoolVal(True, self.context), *counted)

        free = [self.variables[number] for number in self.free]
        preferred = _PREFERRED if len(free) <= len(_PREFERRED) else _PREFERRED[2:6]
        self.wishes = [variable == number for variable, number in zip(free, cycle(preferred))]
        self.floors = [variable >= floor for floor in (1, 2) for variable in free]
        self.capped = cache(lambda cap: z3.And(*(z3.And(-cap <= variable, variable <= cap) for variable in free)))
        self.chosen: list[Values] = []
        self._models_of = cache(self._model_of)

    def _require(self, conditions: list[Any]) -> None:
        """Of those that conflict, as the two arms of a branch on data may, the later ones are left out."""
        while self.solver.check(*conditions) == z3.unsat and self._drop_one(conditions):
            pass
        self.solver.add(*conditions)

    def _drop_one(self, conditions: list[Any]) -> bool:
        """Remove the last of them that the solver blames, if it blames any."""
        core = {each.get_id() for each in self.solver.unsat_core()}
        blamed = [place for place, each in enumerate(conditions) if each.get_id() in core]
        return bool(blamed) and conditions.pop(blamed[-1]) is not None

    def _goals(self, plainest: Values) -> list[Goal]:
        goals = [goal for model in self.models for goal in model.goals]
        goals += [Goal(Aim.OTHER, z3.Not(needed)) for model in self.models[1:] for needed in model.requirements]
        pairs = ((a, b) for a, b in combinations(self.free, 2) if plainest[a] == plainest[b])
        goals += [Goal(Aim.OTHER, self.variables[a] != self.variables[b]) for a, b in pairs]
        for number in self.free:
            size, is_extent = self.variables[number], self.is_extent[number]
            goals += [Goal(Aim.OTHER, size == 1), Goal(Aim.EMPTY if is_extent else Aim.OTHER, size == 0)]
            goals += [] if is_extent else [Goal(Aim.OTHER, size < 0), Goal(Aim.OTHER, size > 1 << 32)]
        return [
            Goal(aim, each) for aim in Aim for each in _distinct(goal.condition for goal in goals if goal.aim is aim)
        ]

    def _plainest(self) -> Values | None:
        if values := self._solve(self.asserts) or self._solve():
            self.wishes = [self.variables[number] == values[number] for number in self.free]
        return values

    def choices(self) -> Iterator[Values]:
        if (plainest := self._plainest()) is None:
            return
        yield self._keep(plainest)
        largest = max(_LARGEST_VOLUME, _GROWTH * self._volume(plainest))
        goals, shared, together = self._goals(plainest), [self.asserts], plainest
        for condition in (condition for aim, condition in goals if aim is Aim.LONG):
            values = together if self._is_met(condition, [together]) else self._solve(*shared, condition)
            if values and (values is together or self._volume(values) <= _SHARED_VOLUME):
                shared, together = [*shared, condition], values
        if together != plainest:
            yield self._keep(together)
        for aim, condition in goals:
            # A size of 0 hides what else a choice might show, so such a choice counts only for that size.
            filled = [
                each
                for each in self.chosen
                if all(size or not is_extent for size, is_extent in zip(each, self.is_extent))
            ]
            if not self._is_met(condition, filled):
                values = self._solve(condition) if aim is Aim.FAILING else self._solve(condition, self.asserts)
                if values and values not in self.chosen and self._volume(values) <= largest:
                    yield self._keep(values)

    def long_choices(self) -> Iterator[Values]:
        for number in self.free if self._plainest() else ():
            for length in _LONG:
                if any(values[number] >= length for values in self.chosen):
                    break
                values = self._solve(self.variables[number] >= length, self.asserts)
                if values and self._volume(values) <= _LONG_VOLUME:
                    yield self._keep(values)

    def _keep(self, values: Values) -> Values:
        self.chosen.append(values)
        return values

    def _model_of(self, *values: int) -> Any:
        model = z3.Model(self.context)
        for variable, value in zip(self.variables, values):
            model.update_value(variable, z3.IntVal(value, self.context))
        return model

    def _is_met(self, condition: Any, choices: list[Values]) -> bool:
        """Whether it holds, in some iteration, for one of the choices."""
        rests = (self._models_of(*values).eval(condition) for values in choices)
        return any(z3.is_true(rest) or (not z3.is_false(rest) and self.solver.check(rest) == z3.sat) for rest in rests)

    def _volume(self, values: Values) -> float:
        volumes = (self._models_of(*values).eval(volume, True) for volume in self.volumes)
        return max((float(volume.as_fraction()) for volume in volumes), default=0)

    def _solve(self, *conditions: Any) -> Values | None:
        """As `_fit`, but an iteration between the first and the last that breaks a requirement is ruled out too."""
        for _ in range(_MOST_REPAIRS):
            if (values := self._fit(*conditions)) is None:
                return None
            rest = self._models_of(*values).eval(self._in_any_iteration)
            if z3.is_true(rest) or self.solver.check(z3.Not(rest)) != z3.sat:
                break
            counters = [(counter, self.solver.model().eval(counter, True)) for counter in self.models[0].counters]
            self._require(_distinct(z3.substitute(each, *counters) for each in self._in_any_iteration.children()))
        return values

    def _fit(self, *conditions: Any) -> Values | None:
        """Values that meet the conditions: as wished where possible, else small, and over 1 unless they cannot be."""
        wishes, floors, caps = self.wishes.copy(), self.floors.copy(), list(reversed(_CAPS))
        if self.solver.check(*conditions) != z3.sat:
            return None
        while self.solver.check(*conditions, *floors) == z3.unsat and self._drop_one(floors):
            pass
        self.solver.push()
        self.solver.add(*conditions, *floors)
        while caps and self.solver.check(self.capped(caps[-1])) == z3.unsat:
            caps.pop()
        self.solver.add(self.capped(max(caps[-1], 2 * max(_PREFERRED))) if caps else z3.BoolVal(False, self.context))
        while (answer := self.solver.check(*wishes)) == z3.unsat and self._drop_one(wishes):
            pass
        model = self.solver.model() if answer == z3.sat else None
        self.solver.pop()
        return None if model is None else [model.eval(variable, True).as_long() for variable in self.variables]


def _distinct(terms: Iterable[Any]) -> list[Any]:
    """Each once, and without the conditions that always or never hold."""
    simplified = {(term := z3.simplify(each)).get_id(): term for each in terms}
    return [term for term in simplified.values() if not (z3.is_true(term) or z3.is_false(term))]
