"""Evaluating arith ops whose operands are constants, in whole or in part. Every result is exact, bit for bit."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.scalar_ops import number_as
from transform_dsl.ir import Scalar, Value

Known = Scalar | Value  # what an operand or result is known to be: a number, or the same as some value

RELATIONS: dict[str, Callable[..., Any]] = {
    relation: getattr(operator, relation) for relation in ("eq", "ne", "lt", "le", "gt", "ge")
}


def simplify(op: Arith, inputs: Sequence[Known]) -> Known | None:
    """The op's result on these inputs, if folding or one of its laws gives it."""
    numbers = [value for value in inputs if isinstance(value, Scalar)]
    if len(numbers) == len(inputs) and (folded := fold_lanewise(op, numbers)):
        return folded
    if len(inputs) == 3:
        return _simplify_ternary(op, *inputs)
    laws, element = op.scalar, op.type.element
    left, right = inputs[0], inputs[-1]
    if len(inputs) == 2 and left is right:
        if op.predicate and not left.type.element.is_float:
            return Scalar.of(RELATIONS[op.predicate[-2:]](0, 0), element)
        return left if laws.idempotent else Scalar(element, 0) if laws.cancels else None
    for other, number in ((left, right), (right, left))[: 2 if laws.kind else 1] if numbers else ():
        if number == number_as(laws.neutral, element):
            return other
        if number == number_as(laws.absorbing, element):
            return number
        if number == number_as(laws.zero_by, element):
            return Scalar(element, 0)
    return None


def _simplify_ternary(op: Arith, first: Known, second: Known, third: Known) -> Known | None:
    if op.scalar.word == "select":
        if isinstance(first, Scalar):
            return second if first.bits else third
        return second if second == third else None
    if op.scalar.word == "fma" and isinstance(first, Scalar) and isinstance(second, Scalar):
        product = first.value * second.value
        return third if 0 in (first.value, second.value) and product == 0 and math.copysign(1, product) < 0 else None
    return None


def fold_lanewise(op: Arith, inputs: Sequence[Scalar]) -> Scalar | None:
    """The op's result on these numbers; None if it is undefined, a NaN, or up to the machine."""
    laws, element = op.scalar, op.type.element
    if laws.word == "bitcast":
        return Scalar(element, inputs[0].bits)
    if op.rounding or any(math.isnan(scalar.value) for scalar in inputs):
        return None
    if op.predicate is not None:
        return Scalar.of(_compared(op.predicate, *inputs), element)
    numbers = [scalar.bits if laws.unsigned else _signed(scalar) for scalar in inputs]
    if laws.fold is None or (laws.traps and laws.traps(*inputs)):
        return None
    if laws.folds_if and not laws.folds_if(element.width, *numbers):
        return None
    number = laws.fold(*numbers)
    return None if element.is_float and math.isnan(number) else Scalar.of(number, element)


def _signed(scalar: Scalar) -> float:
    return -scalar.bits if scalar.type.width == 1 else scalar.value


def _compared(predicate: str, left: Scalar, right: Scalar) -> bool:
    if predicate in ("true", "false", "ord", "uno"):
        return predicate in ("true", "ord")
    is_unsigned = predicate[0] == "u" and not left.type.is_float
    numbers = [scalar.bits if is_unsigned else _signed(scalar) for scalar in (left, right)]
    return bool(RELATIONS[predicate[-2:]](*numbers))
