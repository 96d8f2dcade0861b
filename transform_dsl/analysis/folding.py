"""Evaluating arith ops on constants. Only results that every conforming machine agrees on, bit for bit, fold."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from transform_dsl.dialects.arith import Arith
from transform_dsl.ir import Scalar

_Rules = dict[str, Callable[..., Any]]


def _toward_zero(a: int, b: int) -> int:
    return -(-a // b) if (a < 0) != (b < 0) else a // b


def _zero_aware(a: float) -> tuple[float, float]:
    return a, math.copysign(1.0, a)


_SIGNED: _Rules = {
    "addi": operator.add, "subi": operator.sub, "muli": operator.mul, "absi": abs, "maxsi": max, "minsi": min,
    "divsi": _toward_zero, "floordivsi": operator.floordiv, "ceildivsi": lambda a, b: -(-a // b),
    "remsi": lambda a, b: a - b * _toward_zero(a, b), "shrsi": operator.rshift,
    "extsi": int, "trunci": int, "index_cast": int, "sitofp": float,
}  # fmt: skip
_UNSIGNED: _Rules = {
    "andi": operator.and_, "ori": operator.or_, "xori": operator.xor, "maxui": max, "minui": min,
    "divui": operator.floordiv, "ceildivui": lambda a, b: -(-a // b), "remui": operator.mod,
    "shli": operator.lshift, "shrui": operator.rshift,
    "extui": int, "index_castui": int, "uitofp": float,
}  # fmt: skip
# A double has over twice the digits of the narrower types, so rounding its result again does no harm.
_FLOAT: _Rules = {
    "addf": operator.add, "subf": operator.sub, "mulf": operator.mul, "divf": operator.truediv, "sqrt": math.sqrt,
    "negf": operator.neg, "absf": abs, "copysign": math.copysign, "extf": float, "truncf": float,
    "maximumf": lambda a, b: max(a, b, key=_zero_aware), "minimumf": lambda a, b: min(a, b, key=_zero_aware),
    "maxnumf": lambda a, b: max(a, b, key=_zero_aware), "minnumf": lambda a, b: min(a, b, key=_zero_aware),
    "fptosi": int, "fptoui": int, "exp": math.exp,
}  # fmt: skip
RELATIONS: _Rules = {relation: getattr(operator, relation) for relation in ("eq", "ne", "lt", "le", "gt", "ge")}


def fold_lanewise(op: Arith, inputs: Sequence[Scalar]) -> Scalar | None:
    """The op's result on these inputs; None if it is undefined, a NaN, or up to the machine."""
    word, element = op.name.partition(".")[2], op.type.element
    if word == "bitcast":
        return Scalar(element, inputs[0].bits)
    if word == "select":
        return inputs[1 if inputs[0].bits else 2]
    if op.rounding or any(math.isnan(scalar.value) for scalar in inputs):
        return None
    if op.predicate is not None:
        return Scalar.of(_compared(op.predicate, *inputs), element)
    rule = _SIGNED.get(word) or _UNSIGNED.get(word) or _FLOAT.get(word)
    numbers = [scalar.bits if word in _UNSIGNED else _signed(scalar) for scalar in inputs]
    if rule is None or not _is_defined(word, numbers, element.width):
        return None
    number = rule(*numbers)
    return None if element.is_float and math.isnan(number) else Scalar.of(number, element)


def _signed(scalar: Scalar) -> float:
    return -scalar.bits if scalar.type.width == 1 else scalar.value


def _compared(predicate: str, left: Scalar, right: Scalar) -> bool:
    if predicate in ("true", "false", "ord", "uno"):
        return predicate in ("true", "ord")
    is_unsigned = predicate[0] == "u" and not left.type.is_float
    numbers = [scalar.bits if is_unsigned else _signed(scalar) for scalar in (left, right)]
    return bool(RELATIONS[predicate[-2:]](*numbers))


def _is_defined(word: str, numbers: Sequence[float], width: int) -> bool:
    first, last, half = numbers[0], numbers[-1], 1 << (width - 1)
    if "div" in word or "rem" in word:
        return last != 0 and (word == "divf" or (first, last) != (-half, -1))
    if word.startswith("sh"):
        return 0 <= last < width
    if word.startswith("fpto"):
        return -half <= first < half if word == "fptosi" else 0 <= first < 2 * half
    if word.endswith("tofp"):
        return abs(first) <= 2**53  # beyond this the double is already rounded
    if word == "exp":
        return first == 0 or math.isinf(first)  # elsewhere, libraries differ in the last bit
    return word != "sqrt" or first >= 0
