"""Handles and dim names, which follow their ops through every edit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import Func
from transform_dsl.errors import Refused, did_you_mean
from transform_dsl.ir import Block, Op
from transform_dsl.recipe.declare.context import Binding, Datum, TrackedOp
from transform_dsl.recipe.declare.dims import iterators_of, loops_named, role_positions, stem
from transform_dsl.recipe.declare.values import describe, moved_dims
from transform_dsl.recipe.report import StepRecord
from transform_dsl.rewrite import Journal, Listener

T = TypeVar("T")


class Dims(NamedTuple):
    positions: Mapping[str, int]
    lost_by: StepRecord | None = None  # the last step that could not carry some names over
    roles: frozenset[str] = frozenset()  # those of the kinds that it was matched as, whether it has them or not


_NO_DIMS = Dims({})


class Tracker(Listener):
    """Listens to the rewriter: moves handles and dim names, and records what the running step did."""

    def __init__(self, step: StepRecord, journal: Journal) -> None:
        self.step = step
        self.edits = 0
        self.on_move: Callable[[Op, Op], None] | None = None  # called with an op and its successor
        self._journal = journal
        self._tracked: dict[Op, TrackedOp] = {}
        self._dims: dict[Op, Dims] = {}
        self._mapped: set[tuple[Op, Op]] = set()
        self._blocks: dict[Block | None, None] = {}

    def _put(self, table: dict[Op, T], op: Op, value: T | None) -> None:
        self._journal.record(self._put, table, op, table.get(op))
        if value is None:
            del table[op]
        else:
            table[op] = value

    def _set_successors(
        self, tracked: TrackedOp, successors: tuple[TrackedOp, ...], erased_by: StepRecord | None = None
    ) -> None:
        self._journal.record(self._set_successors, tracked, tracked.successors, tracked.erased_by)
        tracked.successors, tracked.erased_by = successors, erased_by

    # Handles

    def track(self, op: Op) -> TrackedOp:
        if op not in self._tracked:
            self._put(self._tracked, op, TrackedOp(op))
            if op.parent is None and not isinstance(op, Module):
                self._set_successors(self._tracked[op], (), self.step)
        return self._tracked[op]

    def _skip_sole_successors(self, tracked: TrackedOp) -> TrackedOp:
        """Follow the chain of single successors to its end, and compress the path."""
        passed = []
        while len(tracked.successors) == 1:
            passed.append(tracked)
            tracked = tracked.successors[0]
        for ancestor in passed[:-1]:
            self._set_successors(ancestor, (tracked,))
        return tracked

    def current(self, tracked: TrackedOp) -> list[TrackedOp]:
        """The ops that it stands for now: the live ones, or else one erased one."""
        if not tracked.successors:
            return [tracked]
        pending, reached = [tracked], dict[TrackedOp, None]()
        while pending:
            if (tracked := self._skip_sole_successors(pending.pop())) not in reached:
                reached[tracked] = None
                pending += reversed(tracked.successors)
        ends = [end for end in reached if not end.successors]
        return [end for end in ends if not end.erased_by] or ends[:1]

    def live(self, name: str, held_ops: Sequence[TrackedOp]) -> list[TrackedOp]:
        """The live ops of a handle. Ops that have merged count once."""
        found: list[TrackedOp] = []
        source: dict[TrackedOp, TrackedOp] = {}
        for held in held_ops:
            found += [tracked for tracked in self.current(held) if source.setdefault(tracked, held) is held]
        for tracked in found:
            if erased_by := tracked.erased_by:
                what = f"{'its' if len(found) == 1 else 'one of its ops, a'} {tracked.op.name}"
                cause = f"the handle '{name}' is dead: {erased_by.label} at {erased_by.location} removed {what}"
                raise Refused(cause, tracked.op, "use the handle before that step, or match the ops that replaced it")
        return found

    def take_functions(self) -> list[str]:
        """The functions that were edited since the last call."""
        owners = [block.parent for block in self._blocks if block and block.parent]
        found = (owner if isinstance(owner, Func) else owner.enclosing(Func) for owner in owners)
        self._blocks, self._mapped = {}, set()
        return [function.qualified_name for function in dict.fromkeys(found) if function]

    # Dims

    def _known(self, op: Op) -> Dims:
        return self._dims.get(op, _NO_DIMS)

    def dims(self, op: Op) -> Mapping[str, int]:
        return self._known(op).positions

    def roles(self, op: Op) -> frozenset[str]:
        return self._known(op).roles

    def name_dims(self, op: Op, positions: Mapping[str, int]) -> None:
        self._put(self._dims, op, Dims({**self.dims(op), **positions}, None, self._known(op).roles))

    def name_roles(self, op: Op, roles: Mapping[str, Sequence[int]]) -> None:
        if roles:
            known = self._known(op)
            taken = set(map(stem, known.positions))
            new = role_positions({role: loops for role, loops in roles.items() if role not in taken})
            self._put(self._dims, op, Dims({**new, **known.positions}, None, known.roles.union(roles)))

    def loops(self, op: Op, name: str) -> list[int]:
        """The loops that a position, a name or a group stands for. There are none for a role that the op lacks."""
        names, lost_by, roles = self._known(op)
        if (found := loops_named(name, op, names, roles)) is not None:
            return found
        cause = f"{op.name} has no dim named '{name}'"
        if lost_by:
            cause += f": its loops changed in {lost_by.label} at {lost_by.location}"
        listing = f"its dims are: {', '.join(sorted(names, key=names.__getitem__))}" if names else None
        fix = "name its loops in a 'match', by their roles with 'kind' or with 'dims'"
        raise Refused(cause, op, did_you_mean(name, names) or listing or fix)

    # Edits

    def inserted(self, op: Op) -> None:
        self.edits += 1
        self._blocks[op.regions[0] if op.is_isolated and op.regions else op.parent] = None

    modified = inserted

    def erasing(self, op: Op) -> None:
        self.inserted(op)
        if tracked := self._tracked.get(op):
            self._set_successors(tracked, (), self.step)

    def succeeded(self, op: Op, successor: Op) -> None:
        if op in self._tracked or op in self._dims or self.on_move:
            self._move_handles(op, [successor])

    def copied(self, op: Op, copy: Op) -> None:
        self._move_handles(op, [op, copy])

    def _move_handles(self, op: Op, successors: list[Op]) -> None:
        if tracked := self._tracked.get(op):
            self._put(self._tracked, op, None)
            for successor in successors:  # it may not be inserted yet, so `track` would take it for erased
                if successor not in self._tracked:
                    self._put(self._tracked, successor, TrackedOp(successor))
            self._set_successors(tracked, tuple(self._tracked[successor] for successor in successors))
        successor = successors[-1]
        if self.on_move:
            self.on_move(op, successor)
        if op in self._dims and (op, successor) not in self._mapped:
            is_alike = op.loop_count == successor.loop_count and iterators_of(op) == iterators_of(successor)
            positions, lost_by, roles = self._dims[op] if is_alike else Dims({}, self.step)
            own = self._known(successor)
            self._put(self._dims, successor, Dims({**positions, **own.positions}, lost_by, roles | own.roles))

    def loops_mapped(self, op: Op, successor: Op, origins: Sequence[int | None]) -> None:
        if op in self._dims:
            self._mapped.add((op, successor))
            (old, _, roles), own = self._dims[op], self._known(successor)
            moved = moved_dims(old, origins)
            kept = {name: position for name, position in own.positions.items() if name not in old}
            lost_by = None if old.keys() <= moved.keys() else self.step
            self._put(self._dims, successor, Dims(moved | kept, lost_by, roles | own.roles))

    def noted(self, text: str, op: Op | None) -> None:
        self.step.notes.append(f"{describe(op)}: {text}" if op else text)


class LiveHandles(Mapping[str, list[Op]]):
    """The handles in scope that are alive, with their ops as they are now."""

    def __init__(self, bindings: Mapping[str, Binding], tracker: Tracker) -> None:
        self._bindings, self._tracker = bindings, tracker

    def __getitem__(self, name: str) -> list[Op]:
        try:
            held = self._tracker.live(name, self._bindings[name].tracked)
            return [tracked.op for tracked in held if not isinstance(tracked, Datum)]
        except Refused:
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._bindings if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def dims(self, op: Op) -> list[str | None]:
        """The name of each of the op's loops."""
        by_position = {position: name for name, position in self._tracker.dims(op).items()}
        return [by_position.get(position) for position in range(op.loop_count)]
