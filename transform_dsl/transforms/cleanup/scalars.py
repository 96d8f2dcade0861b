"""Clean-ups of lanewise arithmetic. Each is exact in IEEE and in wrap-around arithmetic: `x + 0.0` stays."""

from __future__ import annotations

import math

from transform_dsl.analysis import bounds
from transform_dsl.analysis.combiners import KINDS, neutral_element
from transform_dsl.analysis.folding import RELATIONS, fold_lanewise
from transform_dsl.analysis.symbolic import expression
from transform_dsl.dialects.arith import Arith, constant, uniform_constant
from transform_dsl.dialects.vector import Mask
from transform_dsl.ir import I1, INDEX, Const, Scalar, Value
from transform_dsl.rewrite import Outcome, Patterns, Rewriter, pattern


def _arith(words: str, value: float) -> dict[str, float]:
    return {f"arith.{word}": value for word in words.split()}


_RIGHT_NEUTRAL = (
    _arith("subi subf shli shrsi shrui", 0)
    | _arith("divf divsi divui floordivsi ceildivsi ceildivui", 1)
    | _arith("addf", -0.0)
)
_ABSORBING = _arith("muli andi minui", 0) | _arith("ori maxui", -1)
_CANCELLING = ("arith.subi", "arith.xori")
_IDEMPOTENT = {name for name, kind in KINDS.items() if kind not in ("add", "mul", "xor")}
_UNDOES = {
    "arith.negf": ["arith.negf"],
    "arith.bitcast": ["arith.bitcast"],
    "arith.truncf": ["arith.extf"],
    "arith.trunci": ["arith.extsi", "arith.extui"],
    "arith.index_cast": ["arith.index_cast"],
}


def _as_result(op: Arith, value: float | Scalar | None, rw: Rewriter) -> Outcome:
    """A constant in place of the op, where one can stand."""
    if value is None or not op.type.is_static or isinstance(op.parent_op, Mask):
        return None
    return rw.add(constant(value, op.type))


@pattern(Arith)
def constant_inputs(op: Arith, rw: Rewriter) -> Outcome:
    inputs = [scalar for value in op.operands if (scalar := uniform_constant(value)) is not None]
    return _as_result(op, fold_lanewise(op, inputs), rw) if len(inputs) == len(op.operands) else None


@pattern(Arith)
def neutral_or_absorbing_input(op: Arith, rw: Rewriter) -> Outcome:
    if len(op.operands) != 2:
        return None
    left, right = op.operands
    if op.name in KINDS and uniform_constant(right) is None:
        left, right = right, left
    if (scalar := uniform_constant(right)) is None:
        return None
    if op.name in _ABSORBING and scalar == Scalar.of(_ABSORBING[op.name], scalar.type):
        return right
    if op.name in ("arith.remsi", "arith.remui") and scalar.value == 1:
        return _as_result(op, 0, rw)
    if op.name in _RIGHT_NEUTRAL:
        return left if scalar == Scalar.of(_RIGHT_NEUTRAL[op.name], scalar.type) else None
    is_neutral = op.name in KINDS and scalar == neutral_element(KINDS[op.name], scalar.type)
    return left if is_neutral and not math.isnan(scalar.value) else None


@pattern(Arith)
def same_input_twice(op: Arith, rw: Rewriter) -> Outcome:
    if len(op.operands) < 2 or op.operands[-1] is not op.operands[-2]:
        return None
    if op.name in _IDEMPOTENT or op.name == "arith.select":
        return op.operands[-1]
    if op.name == "arith.cmpi" and op.predicate is not None:
        return _as_result(op, RELATIONS[op.predicate[-2:]](0, 0), rw)
    return _as_result(op, 0, rw) if op.name in _CANCELLING else None


@pattern(Arith)
def decided_select(op: Arith, rw: Rewriter) -> Outcome:
    if op.name != "arith.select":
        return None
    condition, if_true, if_false = op.operands
    if (known := uniform_constant(condition)) is not None:
        return if_true if known.bits else if_false
    choices = uniform_constant(if_true), uniform_constant(if_false)
    return condition if condition.type == op.type and choices == (Scalar(I1, 1), Scalar(I1, 0)) else None


@pattern(Arith)
def round_trip(op: Arith, rw: Rewriter) -> Outcome:
    """An op that undoes the one before it, if that lost no bits."""
    inner = op.operands[0].owner
    if not isinstance(inner, Arith) or inner.name not in _UNDOES.get(op.name, ()):
        return None
    original = inner.operands[0]
    return original if original.type == op.type and inner.type.element.width >= op.type.element.width else None


@pattern(Arith)
def index_arithmetic_decided_by_bounds(op: Arith, rw: Rewriter) -> Outcome:
    if len(op.operands) != 2 or op.operands[0].type != INDEX:
        return None
    left, right = op.operands
    if op.name in ("arith.addi", "arith.subi"):
        total = expression(op.result)
        return _as_result(op, total.value, rw) if isinstance(total, Const) else None
    if op.name == "arith.cmpi" and op.predicate is not None:
        return _as_result(op, _decided(op.predicate, left, right), rw)
    if op.name in ("arith.minsi", "arith.maxsi"):
        for low, high in ((left, right), (right, left)):
            if bounds.at_most(low, high):
                return low if op.name == "arith.minsi" else high
    return None


def _decided(predicate: str, left: Value, right: Value) -> bool | None:
    """The outcome of a comparison, if every sign that the difference can have gives the same."""
    if predicate[0] == "u" and not (bounds.at_most(0, left) and bounds.at_most(0, right)):
        return None
    difference = expression(left) - expression(right)
    least, greatest = bounds.lower_bound(difference), bounds.upper_bound(difference)
    lowest = -1 if least is None else max(-1, min(least, 1))
    highest = 1 if greatest is None else max(-1, min(greatest, 1))
    outcomes = {bool(RELATIONS[predicate[-2:]](sign, 0)) for sign in range(lowest, highest + 1)}
    return outcomes.pop() if len(outcomes) == 1 else None


SCALARS = Patterns(
    constant_inputs,
    neutral_or_absorbing_input,
    same_input_twice,
    decided_select,
    round_trip,
    index_arithmetic_decided_by_bounds,
)
