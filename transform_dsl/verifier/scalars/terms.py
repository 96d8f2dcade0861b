"""Scalar expressions cut from a program, and their values on sample numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from transform_dsl.dialects import vector
from transform_dsl.dialects.arith import Arith, uniform_constant
from transform_dsl.execute import Domain
from transform_dsl.execute.domains.arithmetic import DIVISIONS
from transform_dsl.execute.domains.operations import Operation
from transform_dsl.execute.dtypes import from_bits
from transform_dsl.ir import Scalar, ScalarType, Value
from transform_dsl.verifier.inputs import Array


class Variable(NamedTuple):
    number: int  # among the variables of its type
    type: ScalarType


class Node(NamedTuple):
    operation: Operation
    inputs: tuple[Term, ...]

    @property
    def type(self) -> ScalarType:
        return self.operation.result


Term: TypeAlias = Variable | Scalar | Node


class Cut:
    """Terms for the lanewise ops above some values. What feeds those ops becomes a variable."""

    def __init__(self) -> None:
        self.variables: dict[Value, Variable] = {}

    def term(self, value: Value, depth: int) -> Term:
        op = value.producer
        if (number := uniform_constant(op.source if isinstance(op, vector.Broadcast) else value)) is not None:
            return number
        if depth and isinstance(op, Arith):
            return Node(Operation.of(op).unplaced, tuple(self.term(each, depth - 1) for each in op.inputs))
        return self.variable(value)

    def variable(self, value: Value) -> Variable:
        element = value.type.element
        number = sum(each.type == element for each in self.variables.values())
        return self.variables.setdefault(value, Variable(number, element))


def subterms(term: Term) -> list[Term]:
    """Each once, operands before their users."""
    inner = [each for operand in term.inputs for each in subterms(operand)] if isinstance(term, Node) else []
    return list(dict.fromkeys([*inner, term]))


def variables_of(term: Term) -> list[Variable]:
    return sorted((each for each in subterms(term) if isinstance(each, Variable)), key=str)


def renamed(term: Term, names: dict[Variable, Variable]) -> Term:
    if isinstance(term, Node):
        return Node(term.operation, tuple(renamed(each, names) for each in term.inputs))
    return names[term] if isinstance(term, Variable) else term


def evaluate(term: Term, numbers: Callable[[Variable], Array]) -> tuple[Array, Array]:
    """Its values, and where they are poison or undefined behaviour."""
    if isinstance(term, Variable):
        return numbers(term), np.asarray(False)
    if isinstance(term, Scalar):
        return from_bits(np.array([term.bits], np.uint64), term.type), np.asarray(False)
    values, poisons = zip(*(evaluate(each, numbers) for each in term.inputs))
    op, domain = term.operation, Domain(is_strict=True)
    if op.word == "select":
        return np.where(*values), poisons[0] | np.where(values[0], *poisons[1:])
    result, poison = domain.compute(op, values)
    traps = domain.traps(op, *values) if op.word in DIVISIONS else None
    return result, _any([*poisons, poison, traps])


def _any(masks: Sequence[Array | None]) -> Array:
    return np.asarray(sum((mask for mask in masks if mask is not None), np.asarray(False)))
