"""Rewrite patterns, and the worklist driver that applies them until nothing changes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, TypeAlias, TypeVar

from transform_dsl.errors import Bug
from transform_dsl.ir import Op, Value
from transform_dsl.rewrite.rewriter import Listener, Relay, Rewriter

OpT = TypeVar("OpT", bound=Op)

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


class Pattern(NamedTuple):
    root: type[Op] | tuple[type[Op], ...]
    rewrite: Callable[[Any, Rewriter], Outcome]


def pattern(root: type[OpT]) -> Callable[[Callable[[OpT, Rewriter], Outcome]], Pattern]:
    """Make a pattern of a function. It gets a rewriter set before the root op, and declines before its first edit."""
    return lambda rewrite: Pattern(root, rewrite)


def pattern_of_any(*roots: type[Op]) -> Callable[[Callable[[Any, Rewriter], Outcome]], Pattern]:
    """As `pattern`, for several kinds of op."""
    return lambda rewrite: Pattern(roots, rewrite)


class Patterns:
    """An ordered set of patterns; the first that applies wins."""

    def __init__(self, *members: Pattern | Patterns) -> None:
        self._all: list[Pattern] = [
            p for member in members for p in (member if isinstance(member, Patterns) else [member])
        ]
        self._by_class: dict[type[Op], list[Pattern]] = {}

    def __iter__(self) -> Iterator[Pattern]:
        return iter(self._all)

    def rooted_at(self, op: Op) -> list[Pattern]:
        if type(op) not in self._by_class:
            self._by_class[type(op)] = [member for member in self._all if isinstance(op, member.root)]
        return self._by_class[type(op)]


@dataclass
class Applied:
    """What a run of the driver did."""

    rewrites: int = 0
    declined: dict[Op, str] = field(default_factory=dict)  # of the ops that remain


class _Worklist(Relay):
    """Queues the ops that an edit may have given a new match, and passes the edit on."""

    def __init__(self, outer: Listener, ops: Iterable[Op]) -> None:
        super().__init__(outer)
        self.pending = dict.fromkeys(reversed(list(ops)))

    def _push_producers(self, op: Op) -> None:
        for operand in op.operands:
            if isinstance(operand.owner, Op):
                self.pending[operand.owner] = None
            elif operand.owner.parent is not None and len(operand.uses) <= 2:
                self.pending[operand.owner.parent] = None
            if len(operand.uses) == 2:  # the other user may become the only one
                self.pending.update(dict.fromkeys(operand.users))

    def inserted(self, op: Op) -> None:
        self.pending.update(dict.fromkeys(reversed(op.walk())))
        self.outer.inserted(op)

    def modified(self, op: Op) -> None:
        if op.is_terminator and op.parent_op is not None:
            self.pending[op.parent_op] = None
        for result in op.results:
            self.pending.update(dict.fromkeys(result.users))
        self.pending[op] = None
        self.outer.modified(op)

    def erasing(self, op: Op) -> None:
        self._push_producers(op)
        self.outer.erasing(op)


def apply_patterns(scope: Op, patterns: Patterns, rw: Rewriter, start: Iterable[Op] | None = None) -> Applied:
    """Rewrite the ops inside `scope` to a fixed point, erasing dead ones on the way.

    With `start`, only those ops and the ones that edits touch are visited, so the cost is that of the edits.
    """
    worklist = _Worklist(rw.listener, scope.walk()[1:] if start is None else start)
    rw, applied = Rewriter(worklist), Applied()
    budget = _REWRITES_PER_OP * (len(worklist.pending) + 1000)
    while worklist.pending:
        op, _ = worklist.pending.popitem()
        if op.parent is None or op is scope or not scope.contains(op):
            continue
        if op.is_dead:
            rw.erase(op)
            continue
        operands = list(op.operands)
        if _rewrite(op, patterns, rw, applied):
            # An edit in place may have dropped the last use of an operand.
            for operand in operands:
                if not operand.uses and isinstance(operand.owner, Op):
                    worklist.pending[operand.owner] = None
            applied.rewrites += 1
            if applied.rewrites > budget:
                raise Bug(f"patterns do not converge at {op.name}", op.location)
    applied.declined = {op: reason for op, reason in applied.declined.items() if op.parent is not None}
    return applied


def _rewrite(op: Op, patterns: Patterns, rw: Rewriter, applied: Applied) -> bool:
    applied.declined.pop(op, None)
    for candidate in patterns.rooted_at(op):
        outcome = candidate.rewrite(op, rw.before(op))
        if isinstance(outcome, Declined):
            applied.declined.setdefault(op, outcome.reason)
        elif outcome is not None:
            applied.declined.pop(op, None)
            if outcome is not EDITED:
                rw.replace(op, [outcome] if isinstance(outcome, Value) else outcome)
            return True
    return False
