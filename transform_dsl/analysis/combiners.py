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


def merging_kind(op: Structured, output: int) -> str | None:
    """The combining kind that merges partial results of an output, if its updates may come in any order.

    The accumulator may pass through several ops of that kind. `acc - x` and `fma(x, y, acc)` count as additions.
    """
    steps = updates_of(op, output) or ()
    kinds = {_kind_of(*step) for step in steps}
    return kinds.pop() if len(kinds) == 1 else None


def updates_of(op: Structured, output: int) -> list[tuple[Arith, int]] | None:
    """The ops from an accumulator to its yield, each with the operand that carries it, if nothing else sees it."""
    value, steps = op.output_arguments[output], list[tuple[Arith, int]]()
    while len(value.uses) == 1:
        ((user, position),) = value.each_use()
        if user is op.body.terminator and position == output:
            return steps
        if not isinstance(user, Arith) or user.parent is not op.body:
            break
        steps.append((user, position))
        value = user.result
    return None


def _kind_of(update: Arith, position: int) -> str | None:
    adds = (update.scalar.function, position) == ("sub", 0) or (update.scalar.word, position) == ("fma", 2)
    return "add" if adds else update.scalar.kind or None
