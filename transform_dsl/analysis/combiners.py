"""Recognising reductions: the associative op that folds each element into an accumulator."""

from __future__ import annotations

from typing import NamedTuple

from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.linalg import Structured
from transform_dsl.ir import Value


class Combiner(NamedTuple):
    """`op` is `accumulator kind term`, and nothing else in the body sees the accumulator or the op's result."""

    op: Arith
    kind: str
    term: Value


def match_update(accumulator: Value, updated: Value) -> Combiner | None:
    """The combiner, if `updated` is one associative op on `accumulator` and each has no other use."""
    op = updated.owner
    if not isinstance(op, Arith) or not op.scalar.kind or len(accumulator.uses) != 1 or len(updated.uses) != 1:
        return None
    others = [value for value in op.inputs if value is not accumulator]
    return Combiner(op, op.scalar.kind, others[0]) if len(others) == 1 else None


def match_combiner(op: Structured, output: int) -> Combiner | None:
    return match_update(op.output_arguments[output], op.body.yielded[output])
