"""Applying one step: resolving its fields, going through its targets, and gathering its results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from transform_dsl.analysis.symbolic import loop_extents
from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import Func, functions
from transform_dsl.dialects.interfaces import Counted
from transform_dsl.dialects.linalg import Structured
from transform_dsl.errors import Refused, counted
from transform_dsl.ir import INDEX, MemRefType, Op, Scalar, Value
from transform_dsl.recipe.declare import Done, Fields, NoEffect, SizeRule, fields_of, kinds, listed, shown
from transform_dsl.recipe.declare.context import Datum, Entry, TrackedOp, entries_text
from transform_dsl.recipe.declare.step import takes_functions
from transform_dsl.recipe.declare.values import describe
from transform_dsl.recipe.model.recipe import Call
from transform_dsl.recipe.run.state import RunState

Slots = dict[tuple[str, int], list[TrackedOp]]  # a step's results, by field and position in that field

_TAKE_MEMREFS = ("Select", "Control", "Buffers")  # the groups of steps
_LIFT = "add the step 'to_tensors: {}' before it"


class Application:
    """One step being applied: once, or to each op of its target. It is the `Resolver` for the current op."""

    def __init__(self, state: RunState, call: Call, fields: Fields) -> None:
        self.state, self.call, self.fields = state, call, fields
        self.step, self.declared = call.step, fields_of(call.step)
        self.made: Slots = {}
        self.target: Op | None = None
        self._position, self._count = 0, 1  # of the current op among the targets, and of the targets
        self._operands: dict[str, list[TrackedOp]] = {}  # the other handles, as they were when the step began
        self._summaries: list[str] = []
        self._edits_before, self._steps_before = state.tracker.edits, len(state.report.steps)

    @property
    def has_edited(self) -> bool:
        return self.state.tracker.edits > self._edits_before

    def run(self) -> None:
        target = self.declared.get("target")
        if target and isinstance(target.kind, kinds.OneOp):
            self._apply_to_each(target.kind)
        else:
            self.apply()

    def finish(self) -> None:
        """Fill in the step's record, and bind the handles that it names."""
        record = self.state.record
        record.changed |= self.has_edited and len(self.state.report.steps) == self._steps_before
        if self.step.effect == "edits" and not record.changed:
            fix = "remove the step, or add 'optional: true' if that is expected"
            is_fatal = not self.state.frame.allow_noop and not self.fields.get("optional")
            if is_fatal and self.step.group not in _TAKE_MEMREFS:
                fix = _LIFT if any(map(_memref_of, self.state.module.find(Structured))) else fix
            raise NoEffect("the step changed nothing", self.target if self._count == 1 else None, fix)
        for key, index, name in self.step.named_results(self.fields):
            if (key, index) not in self.made:
                named, made = len(listed(self.fields[key])), sum(known == key for known, _ in self.made)
                cause = f"'{key}' gives {counted(named, 'name')}, but the step made {made}"
                raise Refused(cause, self.target, f"name at most {made}")
            self.state.handles[name] = self.state.binding(self.made[key, index])
        texts = [text if count == 1 else f"{text} ({count} times)" for text, count in Counter(self._summaries).items()]
        record.summary = "; ".join(texts[:2]) + (f"; and {len(texts) - 2} more" if len(texts) > 2 else "")

    def _apply_to_each(self, kind: kinds.OneOp) -> None:
        state = self.state
        if "target" in self.fields:
            targets = state.require_ops(self.fields["target"])
        else:
            targets = [state.track(function) for function in functions(state.module) if function.body]
        others = [name for key, name in self.call.parts(kinds.HandleName, self.fields) if key != "target"]
        self._operands, self._count = {name: state.held(name, False) for name in others}, len(targets)
        refusals, seen = [], set[Op]()
        for self._position, tracked in enumerate(targets):
            for now in state.tracker.current(tracked):
                if now.erased_by or (now.op in seen and self.step.effect != "reads" and not others):
                    continue  # the step has already removed or transformed it, with an earlier target
                seen.add(now.op)
                refusals += self._apply_to(now.op, kind)
        if refusals and not self._summaries:
            raise refusals[0]
        for refusal in refusals:
            state.rw.note(f"skipped: {refusal.cause}", refusal.op if isinstance(refusal.op, Op) else None)

    def _apply_to(self, op: Op, kind: kinds.OneOp) -> list[Refused]:
        """Gives the op's refusal, if the other targets may go on despite it."""
        self.target, optional = op, self.fields.get("optional", False) and not self.state.frame.mlir_rules
        try:
            with self.state.atomic() if optional and self._count > 1 else nullcontext():
                self.apply(target=self._of_class(op, kind.classes, self.fields.get("target", "")))
        except Refused as refusal:
            refusal.op = refusal.op or op
            if not optional and not isinstance(refusal, NoEffect):
                raise
            if isinstance(refusal, NoEffect) and self.step.effect != "reads":
                self.made.setdefault(("as", 0), []).append(self.state.track(op))
            return [refusal]
        return []

    def apply(self, **values: Any) -> None:
        """Run the step once. `values` stand in for those of its fields."""
        for key, declared in self.declared.items():
            if declared.attribute not in values:
                value = declared.kind.resolve(self.fields[key], self) if key in self.fields else declared.default
                values[declared.attribute] = value
                if key == "dims" and self.fields.get(key) and not value:  # an empty list would mean the default
                    cause = f"{self._subject().name} has none of the dims {shown(self.fields[key])}"
                    raise NoEffect(cause, self._subject(), "add 'optional: true' if that is expected")
        self.record(self.step(**values).run(self.state) or Done())

    def record(self, done: Done) -> None:
        self.state.check_growth()
        self._summaries.append(done.summary or (describe(self.target) if self.target else ""))
        for key, declared in self.declared.items():
            if declared.result and (key in self.fields or self.state.tracks_unnamed or self.state.frame.mlir_rules):
                made = done.made.get(declared.attribute)
                for index, ops in enumerate(listed(made) if declared.result == "many" else [made]):
                    self.made.setdefault((key, index), []).extend(map(self.state.hold, listed(ops)))

    # The Resolver

    def ops(self, handle: str) -> list[Op]:
        found = self.state.tracked(handle) if self.step.takes_empty else self.state.require_ops(handle)
        ops = [tracked.op for tracked in found]
        self._require_tensors(ops)
        return ops if self.step.effect == "reads" else list(dict.fromkeys(ops))

    def entries(self, handle: str) -> list[Entry]:
        return self.state.entries(handle, self.step.takes_empty)

    def entry(self, handle: str) -> Entry:
        """What the handle holds for the current target."""
        found = self._operands.get(handle) or self.state.held(handle, may_be_empty=False)
        if len(found) not in (1, self._count):
            one, many = ("entry", "entries") if isinstance(found[0], Datum) else ("op", "ops")
            wanted = f"one {one}" + f", or one for each of the {self._count} targets" * (self._count != 1)
            cause = f"the handle '{handle}' holds {len(found)} {many}, but the step needs {wanted}"
            raise Refused(cause, found[0].op, "pick one with 'index' in 'match', or with 'split_handle' or 'foreach'")
        own = self.state.tracker.live(handle, [found[self._position % len(found)]])[0]
        return own.entry if isinstance(own, Datum) else own.op

    def op(self, handle: str, classes: tuple[type[Op], ...]) -> Op:
        return self._of_class(self.entry(handle), classes, handle)

    def _of_class(self, op: Entry, classes: tuple[type[Op], ...], handle: str) -> Op:
        self._require_tensors([op] if isinstance(op, Op) else [])
        if not isinstance(op, classes):
            wanted = " or ".join(map(_class_words, classes))
            cause = f"'{self.step.name}' needs {wanted}, but '{handle}' holds {entries_text([op])}"
            raise Refused(cause, op if isinstance(op, Op) else None, f"aim it at {wanted}")
        return op

    def _require_tensors(self, ops: Sequence[Op]) -> None:
        """Refuse an op on memrefs, or a loop around one. A step that works inside a scope leaves them alone."""
        if self.step.group in _TAKE_MEMREFS:
            return
        scopes = (Func, Module, Counted) if takes_functions(self.step) else (Func, Module)
        for inner in (inner for op in ops if not isinstance(op, scopes) for inner in op.walk() if inner.has_effects):
            if memref := _memref_of(inner):
                cause = f"'{self.step.name}' works on tensors, but {inner.name} takes a {memref.type}"
                raise Refused(cause, inner, _LIFT)

    def size(self, handle: str) -> int | Value:
        return self.as_size(self.entry(handle), handle)

    def as_size(self, entry: Entry, handle: str) -> int | Value:
        if isinstance(entry, Scalar) and not entry.type.is_float:
            if entry.value < 0:
                cause = f"'{handle}' is used as a size, but holds {entry.value}"
                raise Refused(cause, self.target, "a dynamic extent is no number; give a size that is not negative")
            return int(entry.value)
        op = self._of_class(entry, (Op,), handle)
        if [result.type for result in op.results] != [INDEX]:
            cause = f"'{handle}' is used as a size, but {op.name} does not give one index"
            raise Refused(cause, op, "match an op that does")
        if self.target and not op.result.dominates(self.target):
            raise Refused(f"the size '{handle}' is not computed before {self.target.name}", op, "use an earlier op")
        return op.result

    def _subject(self) -> Op:
        return self.target or self.ops(self.fields["target"])[0]

    def loops(self, key: str) -> list[int]:
        return self.state.tracker.loops(self._subject(), key)

    def dim(self, name: int | str) -> int:
        if isinstance(name, int) and name >= 0:
            return name
        op, found = self._subject(), self.loops(str(name))
        if not found:
            raise NoEffect(f"{op.name} has no dim {shown(name)}", op, "add 'optional: true' if that is expected")
        if len(found) > 1:
            raise Refused(f"'{name}' stands for {len(found)} dims of {op.name}, but the step takes one", op, "name one")
        return found[0]

    def size_by(self, rule: SizeRule, loop: int) -> int:
        op = self._subject()
        extents = loop_extents(op)
        return rule.size_for(op, extents[loop]) if loop < len(extents) else 1  # the step refuses a size too many

    def dim_names(self, op: Op) -> tuple[Mapping[str, int], frozenset[str]]:
        return self.state.tracker.dims(op), self.state.tracker.roles(op)

    def loop_count(self) -> int:
        return self._subject().loop_count


def _memref_of(op: Op) -> Value | None:
    return next((value for value in op.operands if isinstance(value.type, MemRefType)), None)


def _class_words(kind: type[Op]) -> str:
    if kind in (Op, Structured):
        return "an op" if kind is Op else "a structured linalg op"
    names = [name for name, registered in Op.registry.items() if issubclass(registered, kind)]
    return " or ".join(names[:4]) + " or the like" * (len(names) > 4)
