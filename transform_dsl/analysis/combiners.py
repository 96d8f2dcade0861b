"""Recognising reductions: the associative op that folds each element into an accumulator."""

from __future__ import annotations

import math
from typing import NamedTuple

from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.linalg import Structured
from transform_dsl.ir import Scalar, ScalarType, Value

# Each associative and commutative op, and the vector dialect's word for it.
KINDS = {
    "arith.addf": "add", "arith.addi": "add", "arith.mulf": "mul", "arith.muli": "mul",
    "arith.andi": "and", "arith.ori": "or", "arith.xori": "xor",
    **{f"arith.{kind}": kind for kind in ("maximumf", "minimumf", "maxnumf", "minnumf")},
    **{f"arith.{kind}": kind for kind in ("maxsi", "minsi", "maxui", "minui")},
}  # fmt: skip


def combining_op(kind: str, element: ScalarType) -> str:
    """The name of the arith op for a combining kind."""
    if kind in ("add", "mul"):
        return f"arith.{kind}{'f' if element.is_float else 'i'}"
    return f"arith.{kind}i" if kind in ("and", "or", "xor") else f"arith.{kind}"


def neutral_element(kind: str, element: ScalarType) -> Scalar:
    """The value that leaves any accumulator as it is; for a float sum, up to the sign of a zero."""
    half = 1 << (element.width - 1)
    values = {
        "add": 0, "mul": 1, "and": -1, "or": 0, "xor": 0,
        "maximumf": -math.inf, "minimumf": math.inf, "maxnumf": math.nan, "minnumf": math.nan,
        "maxsi": -half, "minsi": half - 1, "maxui": 0, "minui": -1,
    }  # fmt: skip
    return Scalar.of(values[kind], element)


class Combiner(NamedTuple):
    """`op` is `accumulator kind term`, and nothing else in the body sees the accumulator or the op's result."""

    op: Arith
    kind: str
    term: Value


def match_update(accumulator: Value, updated: Value) -> Combiner | None:
    """The combiner, if `updated` is one associative op on `accumulator` and each has no other use."""
    op = updated.owner
    if not isinstance(op, Arith) or op.name not in KINDS or len(accumulator.uses) != 1 or len(updated.uses) != 1:
        return None
    others = [value for value in op.inputs if value is not accumulator]
    return Combiner(op, KINDS[op.name], others[0]) if len(others) == 1 else None


def match_combiner(op: Structured, output: int) -> Combiner | None:
    return match_update(op.output_arguments[output], op.body.yielded[output])
