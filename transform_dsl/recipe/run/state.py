"""What a running recipe keeps: its module, its handles and its report."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from transform_dsl.analysis.roles import roles_of
from transform_dsl.dialects.builtin import Module
from transform_dsl.errors import BadInput, Error, Location, Refused
from transform_dsl.ir import Op, Value
from transform_dsl.ir.core import values_made
from transform_dsl.recipe import limits
from transform_dsl.recipe.declare import NoEffect, StepContext
from transform_dsl.recipe.declare.context import Binding, Datum, Entry, TrackedOp, as_attribute, entries_text
from transform_dsl.recipe.model.recipe import unknown_handle
from transform_dsl.recipe.report import Report, StepRecord
from transform_dsl.recipe.run.handles import Tracker
from transform_dsl.rewrite import Journal, Rewriter


class Silenceable(Refused):
    """A refusal that MLIR has too, as a failure that `failures(suppress)` and `alternatives` go on from."""


@dataclass
class Frame:
    """The parameters and handles that steps see."""

    values: Mapping[str, Any]
    allow_noop: bool = False
    mlir_rules: bool = False
    handles: ChainMap[str, Binding] = field(default_factory=ChainMap)

    def child(self) -> Frame:
        return replace(self, handles=self.handles.new_child())


class RunState(StepContext):
    """All of a step's context but the running of nested steps. `frame` and `record` are those of the running step."""

    def __init__(self, module: Module, frame: Frame) -> None:
        self.module, self.frame, self.report = module, frame, Report(params=dict(frame.values))
        journal = Journal()
        self.tracker = Tracker(StepRecord("0", "start", module.location or Location("")), journal)
        self.rw = Rewriter(self.tracker, journal)
        self.steps_started = 0
        self.tracks_unnamed = False  # a session may name a result after its step has run
        self.first_op_count = len(module.walk())
        self._count_again_at = values_made() + limits.ADDED_OPS

    @property
    def record(self) -> StepRecord:
        return self.tracker.step

    @property
    def handles(self) -> ChainMap[str, Binding]:
        return self.frame.handles

    def binding(self, tracked: Sequence[TrackedOp]) -> Binding:
        return Binding(tracked, self.record, self.steps_started)

    def track(self, op: Op) -> TrackedOp:
        return self.tracker.track(op)

    def current_ops(self, tracked: TrackedOp) -> list[Op]:
        return [now.op for now in self.tracker.current(tracked) if not now.erased_by]

    def hold(self, entry: Entry) -> TrackedOp:
        if isinstance(entry, Op):
            return self.track(entry)
        owner = entry.owner if isinstance(entry, Value) else self.module
        return Datum(as_attribute(entry), owner if isinstance(owner, Op) else owner.parent or self.module)

    def held(self, handle: str, may_be_empty: bool = True) -> list[TrackedOp]:
        if handle not in self.handles:
            raise unknown_handle(handle, self.handles)
        if not (found := self.tracker.live(handle, self.handles[handle].tracked)) and not may_be_empty:
            maker = self.handles[handle].maker
            first_cause = maker.summary.partition(" was skipped (")[2][:-1] or maker.summary  # of a chain of such steps
            reason = f"was skipped ({first_cause})" if maker.skipped else "gave it no ops"
            cause = f"the handle '{handle}' is empty: {maker.label} at {maker.location} {reason}"
            raise NoEffect(cause, fix="add 'optional: true' to this step too")
        return found

    def entries(self, handle: str, may_be_empty: bool = True) -> list[Entry]:
        found = self.held(handle, may_be_empty)
        for datum in [datum for datum in found if isinstance(datum, Datum) and not self.module.contains(datum.op)]:
            cause = f"the handle '{handle}' is dead: the {datum.op.name} that defined its value is gone"
            raise Refused(cause, datum.op, "use the handle before that op is replaced, or query again")
        return [each.entry if isinstance(each, Datum) else each.op for each in found]

    def tracked(self, handle: str, may_be_empty: bool = True) -> list[TrackedOp]:
        found = self.held(handle, may_be_empty)
        if data := [each.entry for each in found if isinstance(each, Datum)]:
            raise Refused(f"the step needs ops, but '{handle}' holds {entries_text(data)}", fix="give a handle to ops")
        return found

    def ops(self, handle: str) -> list[Op]:
        return [tracked.op for tracked in self.tracked(handle)]

    def require_ops(self, handle: str) -> list[TrackedOp]:
        return self.tracked(handle, may_be_empty=False)

    def name_dims(self, op: Op, positions: Mapping[str, int]) -> None:
        self.tracker.name_dims(op, positions)

    def name_roles(self, op: Op, kinds: Sequence[str]) -> None:
        self.tracker.name_roles(op, roles_of(op, kinds))

    @contextmanager
    def atomic(self) -> Iterator[None]:
        first, edits = len(self.report.steps), self.tracker.edits
        try:
            with self.rw.transaction():
                yield
        except Error:
            for undone in self.report.steps[first:]:
                undone.rolled_back = True
                self.record.changed |= undone.changed
            self.tracker.edits = edits
            raise

    def can_recover(self, refusal: Refused) -> bool:
        return not self.frame.mlir_rules or isinstance(refusal, Silenceable)

    def check_growth(self) -> None:
        """Refuse a payload that has grown past the limit. Counting takes a walk, so it waits for enough new values."""
        if values_made() < self._count_again_at:
            return
        room = limits.ADDED_OPS - (len(self.module.walk()) - self.first_op_count)
        if room < 0:
            cause = f"the recipe has added more than {limits.ADDED_OPS:,} ops, the limit"
            raise BadInput(cause, fix="split, peel or unroll less, or aim those steps at fewer ops")
        self._count_again_at = values_made() + max(room, limits.ADDED_OPS // 8)
