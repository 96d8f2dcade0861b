"""Clean-ups of arith and math ops. Each is exact: `x + 0.0` stays, since it turns -0.0 into 0.0."""

from __future__ import annotations

from transform_dsl.analysis import bounds
from transform_dsl.analysis.folding import RELATIONS, simplify
from transform_dsl.analysis.symbolic import expression
from transform_dsl.dialects.arith import Arith, uniform_constant
from transform_dsl.ir import I1, INDEX, Const, Scalar, Value
from transform_dsl.rewrite import Outcome, Patterns, Rewriter


def _as_result(op: Arith, value: float | Scalar | None, rw: Rewriter) -> Outcome:
    """A constant in place of the op, where one can stand."""
    if value is None or not op.type.is_static:
        return None
    return rw.constant(value, op.type).producer


def decided_by_laws(op: Arith, rw: Rewriter) -> Outcome:
    """Fold an op that has constant operands, a neutral or absorbing operand, or the same operand twice."""
    inputs = [uniform_constant(value) or value for value in op.operands]
    known = simplify(op, inputs)
    if isinstance(known, Scalar):
        return _as_result(op, known, rw)
    is_condition = inputs[1:] == [Scalar(I1, 1), Scalar(I1, 0)] and op.inputs[0].type == op.type  # of a select
    return op.inputs[0] if is_condition else known


def round_trip(op: Arith, rw: Rewriter) -> Outcome:
    """Remove an op that undoes the op before it, such as truncf of extf, if the first lost no bits."""
    inner = op.inputs[0].owner
    if not isinstance(inner, Arith) or inner.name not in op.scalar.undoes:
        return None
    original = inner.inputs[0]
    return original if original.type == op.type and inner.type.element.width >= op.type.element.width else None


def index_arithmetic_decided_by_bounds(op: Arith, rw: Rewriter) -> Outcome:
    if len(op.inputs) != 2 or op.inputs[0].type != INDEX:
        return None
    (left, right), function = op.inputs, op.scalar.function
    if function in ("add", "sub"):
        total = expression(op.result)
        return _as_result(op, total.value, rw) if isinstance(total, Const) else None
    if op.predicate is not None:
        return _as_result(op, _decided(op.predicate, left, right), rw)
    if function in ("min_signed", "max_signed"):
        for low, high in ((left, right), (right, left)):
            if bounds.at_most(low, high):
                return low if function == "min_signed" else high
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


SCALARS = Patterns(decided_by_laws, round_trip, index_arithmetic_decided_by_bounds)
