"""Recognising searches: reductions, such as an argmax, that keep what they saw at the best element so far.

A search only compares its keys, so a few values stand for all: three in order, and NaN. Running its body on those
shows whether the winners of several parts can be merged, however its comparison is written.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Any

from transform_dsl.dialects.arith import Arith, uniform_constant
from transform_dsl.dialects.linalg import Structured, is_fill
from transform_dsl.ir import I1, Value

_Keys = tuple[float, ...]  # a value for each accumulator that a comparison looks at

_NAN = math.nan  # one object, so that tuples which hold it are equal
_MOST_KEYS = 2  # a value, and an index that breaks ties
_RELATIONS = {"eq": operator.eq, "ne": operator.ne, "gt": operator.gt, "ge": operator.ge}
_RELATIONS |= {"lt": operator.lt, "le": operator.le}
_LOGIC = {"andi": operator.and_, "ori": operator.or_, "xori": operator.xor}
_EXTREMES = ("maximumf", "minimumf", "maxnumf", "minnumf", "maxsi", "minsi", "maxui", "minui")


class NoSearch(Exception):
    """Says what keeps the body from being a search whose parts can be merged."""


@dataclass
class Choice:
    """Outputs that take a new element's terms together: when `condition` is `takes_if`."""

    condition: Value
    takes_if: bool
    outputs: list[int] = field(default_factory=list)
    keys: list[int] = field(default_factory=list)  # the outputs whose accumulators the condition looks at
    is_strict: bool = False  # of two elements, at most one would replace the other
    ends_at_nan: bool = False  # a NaN key stays for good, and then nothing more is taken


@dataclass
class Search:
    """Each output keeps its accumulator or takes its term: by a choice, or by a max or min."""

    terms: dict[int, Value]  # by output
    choices: list[Choice]


def match_search(op: Structured, outputs: Iterable[int]) -> Search:
    """The search that these outputs form. Raises `NoSearch`."""
    terms: dict[int, Value] = {}
    choices: dict[tuple[Value, bool], Choice] = {}
    varying = dependents(op, op.output_arguments)
    for output in outputs:
        accumulator, update = op.output_arguments[output], op.body.yielded[output].owner
        arms = update.inputs[-2:] if isinstance(update, Arith) and update.scalar.word in ("select", *_EXTREMES) else ()
        if not isinstance(update, Arith) or accumulator not in arms or varying.issuperset(arms):
            raise NoSearch(f"result {output} is not updated by an associative op, a subtraction or a select")
        takes_if = arms[1] is accumulator
        terms[output] = arms[not takes_if]
        if update.scalar.word == "select":
            condition = update.inputs[0]
            choices.setdefault((condition, takes_if), Choice(condition, takes_if)).outputs.append(output)
    searched = dependents(op, [op.output_arguments[output] for output in terms])
    for value in searched:
        for user, position in value.each_use():
            if not (position in terms if user is op.body.terminator else isinstance(user, Arith) and user.is_pure):
                raise NoSearch(f"{user.name} sees an accumulator before it is final")
    for choice in choices.values():
        _Model(op, terms, choice).check()
    return Search(terms, list(choices.values()))


def dependents(op: Structured, values: Iterable[Value]) -> set[Value]:
    """The values, and those in the op's body that are computed from them."""
    found = set(values)
    for inner in op.body.inner_ops:
        if not found.isdisjoint(inner.needs()):
            found.update(inner.results)
    return found


class _Model:
    """One choice, and the updates of the keys that it depends on, run on a few values."""

    def __init__(self, op: Structured, terms: dict[int, Value], choice: Choice) -> None:
        self.op, self.choice = op, choice
        reached = {output: dependents(op, [op.output_arguments[output]]) for output in terms}
        choice.keys = [output for output in terms if choice.condition in reached[output]]
        self.keys = list(choice.keys)
        for key in self.keys:  # grows
            self.keys += [other for other in terms if other not in self.keys and op.body.yielded[key] in reached[other]]
        self.terms = [terms[key] for key in self.keys]
        if not 0 < len(set(self.terms)) == len(self.keys) <= _MOST_KEYS:
            raise NoSearch(f"the select of result {choice.outputs[0]} does not compare a term with its accumulator")
        self.accumulators = [op.output_arguments[key] for key in self.keys]
        # The key whose values each value has.
        self.sorts = {value: sort for pair in (self.terms, self.accumulators) for sort, value in enumerate(pair)}
        self.steps: dict[Value, Arith] = {}
        self.is_unsigned: dict[int, bool] = {}
        self.assumes_numbers = False
        for value in (choice.condition, *(op.body.yielded[key] for key in self.keys)):
            self._add(value)
        self.run = cache(self._run)

    def _add(self, value: Value) -> None:
        if value in self.sorts or value in self.steps or (value.type == I1 and uniform_constant(value)):
            return
        cause = (
            f"the select of result {self.choice.outputs[0]} depends on more than the order of terms and accumulators"
        )
        if not isinstance(step := value.owner, Arith) or step.parent is not self.op.body:
            raise NoSearch(cause)
        for operand in step.inputs:
            self._add(operand)
        word, inputs = step.scalar.word, step.inputs[-2:]
        sort, *others = {self.sorts.get(operand) for operand in inputs}
        known = ("select", *_LOGIC) if sort is None else ("select", "cmpf", "cmpi", "isnan", *_EXTREMES)
        if others or word not in known or (word == "select" and step.inputs[0] in self.sorts):
            raise NoSearch(cause)
        self.steps[value] = step
        if sort is None:
            return
        if word == "select" or word in _EXTREMES:
            self.sorts[value] = sort
        if word in ("cmpi", *_EXTREMES) and step.predicate not in ("eq", "ne") and not inputs[0].type.element.is_float:
            is_unsigned = step.scalar.unsigned or (step.predicate or "").startswith("u")
            if self.is_unsigned.setdefault(sort, is_unsigned) != is_unsigned:
                raise NoSearch(f"result {self.keys[sort]} is compared both as signed and as unsigned")
        self.assumes_numbers |= word == "cmpf" and step.has_flag("nnan")

    def _run(self, new: _Keys, held: _Keys) -> tuple[bool, _Keys]:
        """Whether the choice takes an element with the keys `new`, and the keys that are held afterwards."""
        values: dict[Value, Any] = dict(zip([*self.terms, *self.accumulators], [*new, *held]))

        def value_of(value: Value) -> Any:
            constant = None if value in values else uniform_constant(value)
            return bool(constant.bits) if constant else values[value]

        for value, step in self.steps.items():
            values[value] = _evaluated(step, [value_of(operand) for operand in step.inputs])
        takes = values[self.choice.condition] == self.choice.takes_if
        return takes, tuple(values[self.op.body.yielded[key]] for key in self.keys)

    def takes(self, new: _Keys, held: _Keys) -> bool:
        return self.run(new, held)[0]

    def _domain(self, may_be_nan: Callable[[int], bool]) -> list[_Keys]:
        has_nans = [term.type.element.is_float and not self.assumes_numbers for term in self.terms]
        return list(product(*[[0, 1, 2] + [_NAN] * (nan and may_be_nan(key)) for key, nan in zip(self.keys, has_nans)]))

    def check(self) -> None:
        """Fill in what is known of the choice. Raises `NoSearch` unless it picks the greatest element in some order."""
        numbers, elements = self._domain(lambda key: False), self._domain(lambda key: True)
        states = self._domain(lambda key: not _is_number(self.op.outputs[key]))
        if any(self.run(new, held)[1] not in states for new, held in product(elements, states)):
            states = elements
        self.choice.is_strict = not any(self.takes(a, b) and self.takes(b, a) for a, b in product(states, repeat=2))
        if self._is_order(elements, states):
            return
        result = self.choice.outputs[0]
        if not self._is_order(numbers, numbers):
            raise NoSearch(f"the select of result {result} does not keep the greatest or least element")
        with_nan = [pair for pair in product(elements, repeat=2) if (_NAN,) in pair]
        if len(self.keys) > 1 or any(self.run(*pair) != (False, (_NAN,)) for pair in with_nan):
            raise NoSearch(f"a NaN makes the select of result {result} forget the best element so far")
        self.choice.ends_at_nan = True

    def _is_order(self, elements: Sequence[_Keys], states: Sequence[_Keys]) -> bool:
        """Whether the keys held stand for the element last taken, and no three elements beat each other in a circle."""
        takes = self.takes
        for held, new in product(states, elements):
            is_taken, after = self.run(new, held)
            is_ignored = _NAN in new and not any(takes(new, state) for state in states)
            for last in elements:
                if takes(last, after) != takes(last, new if is_taken else held):
                    return False
                if is_taken == takes(last, new) != takes(last, held) and not is_ignored:
                    return False
        return True


def _is_number(init: Value) -> bool:
    """Whether the tensor is known to hold no NaN."""
    constant = uniform_constant(init.owner.inputs[0] if is_fill(init.owner) else init)
    return constant is not None and not math.isnan(constant.value)


def _evaluated(step: Arith, operands: Sequence[Any]) -> Any:
    word, predicate, has_nan = step.scalar.word, step.predicate or "", _NAN in operands
    if word == "select":
        return operands[1 if operands[0] else 2]
    if word in _LOGIC:
        return _LOGIC[word](*operands)
    if word in _EXTREMES:
        numbers = [operand for operand in operands if operand is not _NAN]
        if has_nan and ("imum" in word or not numbers):
            return _NAN
        return max(numbers) if word.startswith("max") else min(numbers)
    tests = {"": has_nan, "uno": has_nan, "ord": not has_nan, "true": True, "false": False}
    if predicate in tests:
        return tests[predicate]
    return predicate.startswith("u") if has_nan else _RELATIONS[predicate[-2:]](*operands)
