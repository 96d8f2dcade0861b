"""Rewrite patterns, and the worklist driver that applies them until nothing changes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from inspect import get_annotations
from typing import Any, TypeAlias

from transform_dsl.dialects.vector import Mask
from transform_dsl.errors import Bug
from transform_dsl.ir import Op, Value
from transform_dsl.rewrite.journal import Listener
from transform_dsl.rewrite.rewriter import CONSTANTS, Rewriter

_REWRITES_PER_OP = 200  # far above any converging set of patterns


@dataclass(frozen=True)
class Declined:
    """The pattern nearly applied, and the user may want to know why it did not."""

    reason: str


class Edited(Enum):
    EDITED = "the pattern made its own edits"


EDITED = Edited.EDITED

# None: no match. An op: it replaces the root and inherits its handles. Values: they replace the root's results.
Outcome: TypeAlias = Op | Value | Sequence[Value] | Edited | Declined | None


# A function `(op: SomeOp, rw: Rewriter) -> Outcome`, tried on each op of the annotated class or union of classes.
# `rw` inserts before the op. A pattern that does not apply must say so before its first edit.
Pattern: TypeAlias = Callable[[Any, Rewriter], Outcome]


class Patterns:
    """An ordered set of patterns; the first that applies wins."""

    def __init__(self, *members: Pattern | Patterns) -> None:
        self._roots: dict[Pattern, Any] = {}
        for member in members:
            self._roots |= member._roots if isinstance(member, Patterns) else {member: _root_of(member)}
        self.rooted_at: Callable[[Any], list[Pattern]] = cache(self._rooted_at)

    def _rooted_at(self, kind: type[Op]) -> list[Pattern]:
        return [pattern for pattern, root in self._roots.items() if issubclass(kind, root)]


def _root_of(pattern: Pattern) -> Any:
    root, _rewriter, _outcome = get_annotations(pattern, eval_str=True).values()
    return root


@dataclass
class Applied:
    """What a run of the driver did."""

    rewrites: int = 0
    declined: dict[Op, str] = field(default_factory=dict)  # of the ops that remain


def _written_in(scope: Op, found: list[Op]) -> list[Op]:
    """Adds the ops inside `scope` to `found`, in pre-order, without those of implicit bodies."""
    for block in () if scope.has_implicit_body else scope.regions:
        op = block.first
        while op is not None:
            found.append(op)
            if op.regions:
                _written_in(op, found)
            op = op.next
    return found


class _Worklist(Listener):
    """Queues the ops that an edit may have given a new match."""

    def __init__(self, ops: Iterable[Op]) -> None:
        self.pending = dict.fromkeys(reversed(list(ops)))

    def inserted(self, op: Op) -> None:
        for nested in reversed(_written_in(op, [op])):
            self.pending[nested] = None

    def modified(self, op: Op) -> None:
        if op.is_terminator and op.parent_op is not None:
            self.pending[op.parent_op] = None
        for result in op.results:
            for user in result.uses.values():
                self.pending[user] = None
        self.pending[op] = None

    def erasing(self, op: Op) -> None:
        for operand in op.operands:
            if isinstance(operand.owner, Op):
                self.pending[operand.owner] = None
            elif operand.owner.parent is not None and len(operand.uses) <= 2:
                self.pending[operand.owner.parent] = None
            if len(operand.uses) == 2:  # the other user may become the only one
                for user in operand.uses.values():
                    self.pending[user] = None


def apply_patterns(scope: Op, patterns: Patterns, rw: Rewriter, start: Iterable[Op] | None = None) -> Applied:
    """Rewrite the ops inside `scope` to a fixed point, erasing dead ones on the way.

    With `start`, only those ops and the ones that edits touch are visited, so the cost is that of the edits.
    """
    worklist, applied = _Worklist(_written_in(scope, []) if start is None else start), Applied()
    pending, inside = worklist.pending, set(scope.regions)
    budget = _REWRITES_PER_OP * (len(pending) + 1000)
    with rw.listening(worklist):
        while pending:
            op, _ = pending.popitem()
            if op.parent not in inside:
                if (owner := op.parent_op) is None or owner.has_implicit_body:
                    continue
                if scope.contains(owner):
                    inside.update(owner.regions)
                elif not isinstance(op, CONSTANTS):  # those that the patterns use are at the function's start
                    continue
            is_used = op.results[0].uses if op.results else op.is_terminator
            if not is_used and (op.is_dead or (op.effects.reads and _is_unused_read(op))):
                rw.erase(op)
            elif (candidates := patterns.rooted_at(type(op))) and _rewrite(op, candidates, rw, applied, pending):
                applied.rewrites += 1
                if applied.rewrites > budget:
                    raise Bug(f"patterns do not converge at {op.name}", op.location)
    applied.declined = {op: reason for op, reason in applied.declined.items() if op.parent is not None}
    return applied


def _is_unused_read(op: Op) -> bool:
    """Whether an op that reads memory does only that, into a result that nothing uses."""
    if len(op.results) != 1 or op.results[0].uses or op.regions or isinstance(op.parent_op, Mask):
        return False
    return not op.effects.writes


def _rewrite(op: Op, candidates: list[Pattern], rw: Rewriter, applied: Applied, pending: dict[Op, None]) -> bool:
    if op.has_effects and not op.effects.is_opaque:  # patterns are written for tensors, and this op is on memrefs
        return False
    if applied.declined:
        applied.declined.pop(op, None)
    operands, rw = op.operands.copy(), rw.before(op)
    for candidate in candidates:
        if (outcome := candidate(op, rw)) is None:
            continue
        if isinstance(outcome, Declined):
            applied.declined.setdefault(op, outcome.reason)
            continue
        applied.declined.pop(op, None)
        if outcome is not EDITED:
            rw.replace(op, [outcome] if isinstance(outcome, Value) else outcome)
        for operand in operands:  # an edit in place may have dropped the last use of one
            if not operand.uses and isinstance(operand.owner, Op):
                pending[operand.owner] = None
        return True
    return False
