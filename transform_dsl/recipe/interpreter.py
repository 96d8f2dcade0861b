"""Running a recipe's steps on a module."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import functions
from transform_dsl.dialects.linalg import Structured
from transform_dsl.errors import BadInput, Error, Location, Refused
from transform_dsl.ir import INDEX, Op, Value
from transform_dsl.ir.core import values_made
from transform_dsl.recipe import kinds, limits
from transform_dsl.recipe.declare import Done, NoEffect, counted, fields_of
from transform_dsl.recipe.flow import unknown_handle
from transform_dsl.recipe.handles import Binding, Cell, LiveHandles, Tracker, describe, dim_count
from transform_dsl.recipe.model import Call, Recipe, show_source
from transform_dsl.recipe.report import Report, StepRecord
from transform_dsl.recipe.rollback import Journal
from transform_dsl.recipe.upstream import Fields
from transform_dsl.rewrite import Rewriter

Slots = dict[tuple[str, int], list[Cell]]  # by result field, and position in it
AfterStep = Callable[[StepRecord, LiveHandles], object]
BeforeStep = Callable[[StepRecord], object]


@dataclass
class Frame:
    """The names that steps see."""

    values: Mapping[str, Any]
    allow_noop: bool = False
    handles: ChainMap[str, Binding] = field(default_factory=ChainMap)

    def child(self) -> Frame:
        return replace(self, handles=self.handles.new_child())


class Interpreter:
    """Runs steps on a module in place. `frame`, `call` and `record` are those of the running step."""

    call: Call

    def __init__(
        self, module: Module, frame: Frame, after_step: AfterStep | None = None, before_step: BeforeStep | None = None
    ) -> None:
        self.module, self.frame, self.report = module, frame, Report(params=dict(frame.values))
        self.journal = Journal()
        self.tracker = Tracker(StepRecord("0", "start", module.location or Location("")), self.journal)
        self.rw = Rewriter(self.tracker)
        self.made: Slots = {}  # the results of the last step, named or not
        self._after_step, self._before_step = after_step, before_step
        self._first_size = len(module.walk())
        self._count_again_at = values_made() + limits.ADDED_OPS
        self.allowed_steps = limits.REPEATED_STEPS + limits.REPEATED_STEPS_PER_OP * self._first_size
        self._valid: set[tuple[Call, str]] = set()
        self._located: Error | None = None

    @property
    def record(self) -> StepRecord:
        return self.tracker.step

    # Handles

    def cells(self, name: str) -> list[Cell]:
        if name not in self.frame.handles:
            raise unknown_handle(name, self.frame.handles)
        return self.tracker.cells(name, self.frame.handles[name])

    def ops(self, name: str) -> list[Op]:
        return [cell.op for cell in self.cells(name)]

    def require_ops(self, name: str) -> list[Cell]:
        if not (cells := self.cells(name)):
            maker = self.frame.handles[name].maker
            reason = f"was skipped ({maker.summary})" if maker.skipped else "gave it no ops"
            cause = f"the handle '{name}' is empty: {maker.label} at {maker.location} {reason}"
            raise NoEffect(cause, fix="add 'optional: true' to this step too")
        return cells

    def bind(self, name: str, cells: Sequence[Cell]) -> None:
        self.frame.handles[name] = Binding(cells, self.record)

    # Steps

    def run_nested(self, calls: Sequence[Call], frame: Frame, context: str) -> None:
        """Run steps inside the running one. `context` ends the notes of their errors."""
        outer = self.frame, self.call, self.record
        self.frame = frame
        try:
            for position, call in enumerate(calls, 1):
                self.run_call(call, f"{outer[2].number}.{position}")
        except Error as error:
            error.notes.append(f"{context} {outer[1].location}")
            raise
        finally:
            self.frame, self.call, self.tracker.step = outer

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """If the body fails, the IR and the ops of handles are as they were before it."""
        first, edits = len(self.report.steps), self.tracker.edits
        try:
            with self.journal.atomic():
                yield
        except Error:
            for undone in self.report.steps[first:]:
                undone.rolled_back = True
                self.record.changed |= undone.changed
            self.tracker.edits = edits
            raise

    def run_call(self, call: Call, number: str) -> StepRecord:
        self.call, started = call, perf_counter()
        record = self.tracker.step = StepRecord(number, call.step.name, call.location)
        if self._before_step:
            self._before_step(record)
        try:
            self._attempt(call, self._checked_fields(call))
        except Error as error:
            self._locate(error, call, record)
            raise
        record.functions, record.seconds = self.tracker.take_functions(), perf_counter() - started
        self.report.steps.append(record)
        if self._after_step:
            try:
                self._after_step(record, LiveHandles(self.frame.handles, self.tracker))
            except Error as error:
                self._located = error  # it is the caller's own, and no fault of the steps around this one
                raise
        return record

    def check_growth(self) -> None:
        """Counting ops takes a walk, so it waits until enough values have been made for the limit to be passed."""
        if values_made() < self._count_again_at:
            return
        room = limits.ADDED_OPS - (len(self.module.walk()) - self._first_size)
        if room < 0:
            cause = f"the recipe has added more than {limits.ADDED_OPS:,} ops, the limit"
            raise BadInput(cause, fix="split, peel or unroll less, or aim those steps at fewer ops")
        self._count_again_at = values_made() + max(room, limits.ADDED_OPS // 8)

    def _checked_fields(self, call: Call) -> Fields:
        if len(self.report.steps) >= self.allowed_steps:
            cause = f"the recipe runs more than {self.allowed_steps:,} steps, the limit for this payload"
            raise BadInput(cause, fix="nest fewer 'foreach' steps: most steps work on all the ops of a handle")
        if not call.uses:
            return call.fields
        key = call, repr([self.frame.values[name] for names in call.uses.values() for name in names])
        if key not in self._valid:
            for fault in call.faults(self.frame.values):
                raise fault
            self._valid.add(key)
        return call.with_values(self.frame.values)

    def _attempt(self, call: Call, fields: Fields) -> None:
        optional, edits, application = fields.get("optional", False), self.tracker.edits, _Application(self, fields)
        try:
            with self.atomic() if optional else nullcontext():
                try:
                    application.run()
                except NoEffect as refusal:  # there is nothing to undo, and its results may name the unchanged ops
                    if (
                        refusal is self._located
                        or self.tracker.edits > edits
                        or not (optional or self.frame.allow_noop)
                    ):
                        raise
                    self._skip(fields, refusal.cause, application.made)
            self.made = application.made
        except Refused as refusal:
            if not optional:
                raise
            self.made = {}
            self._skip(
                fields, f"{refusal.location}: {refusal.cause}" if refusal is self._located else refusal.cause, {}
            )

    def _skip(self, fields: Fields, reason: str, made: Slots) -> None:
        self.record.skipped, self.record.summary = True, reason
        cells = {name: made.get((key, i), []) for key, i, name in self.call.step.named_results(fields)}
        for name in self.call.step.makes(fields):
            if name != fields.get("target"):
                self.bind(name, cells.get(name, ()))

    def _locate(self, error: Error, call: Call, record: StepRecord) -> None:
        """Make an error say which step failed, unless a step inside this one has."""
        if error is self._located:
            return
        self._located = error
        inner_place = error.location if error.location and error.location.file != call.location.file else None
        error.cause = f"{record.label}: {error.cause}"
        error.location = call.location if inner_place else error.location or call.location
        if isinstance(error, Refused) and error.op:
            types = ", ".join(str(result.type) for result in getattr(error.op, "results", ()))
            place = f" at {error.op.location}" if error.op.location else ""
            error.notes.insert(0, f"payload op: {error.op.name}{f' -> {types}' if types else ''}{place}")
        error.notes += [f"at {inner_place}"] if inner_place else []
        error.notes += _first_few(record.notes)
        if error.location.line == call.location.line:
            show_source(error, call.source)


def _first_few(notes: list[str]) -> list[str]:
    return notes[:8] + ([f"and {len(notes) - 8} more notes"] if len(notes) > 8 else [])


class _Application:
    """One step being applied: once, or to each op of its target. It resolves names for the current op."""

    def __init__(self, interpreter: Interpreter, fields: Fields) -> None:
        self.interpreter, self.tracker, self.fields = interpreter, interpreter.tracker, fields
        self.step, self.declared = interpreter.call.step, fields_of(interpreter.call.step)
        self.target: Op | None = None
        self.position, self.count = 0, 1  # of the current op, among the targets
        self.handles: dict[str, list[Cell]] = {}  # as they were when the step began
        self.made: Slots = {}
        self.summaries: list[str] = []

    def run(self) -> None:
        record, edits, steps = self.interpreter.record, self.tracker.edits, len(self.interpreter.report.steps)
        target = self.declared.get("target")
        if target and isinstance(target.kind, kinds.OneOp):
            self._apply_to_each(target.kind)
        else:
            self._apply()
        record.changed |= self.tracker.edits > edits and len(self.interpreter.report.steps) == steps
        if self.step.effect == "edits" and not record.changed:
            fix = "remove the step, or add 'optional: true' if that is expected"
            raise NoEffect("the step changed nothing", self.target if self.count == 1 else None, fix)
        self._bind_results()
        record.summary = _joined(self.summaries)

    def _bind_results(self) -> None:
        for key, index, name in self.step.named_results(self.fields):
            if (key, index) not in self.made:
                named, made = len(kinds.listed(self.fields[key])), sum(known == key for known, _ in self.made)
                cause = f"'{key}' gives {counted(named, 'name')}, but the step made {made}"
                raise Refused(cause, self.target, f"name at most {made}")
            self.interpreter.bind(name, self.made[key, index])

    def _apply_to_each(self, kind: kinds.OneOp) -> None:
        if "target" in self.fields:
            targets = self.interpreter.require_ops(self.fields["target"])
        else:
            targets = [self.tracker.watch(function) for function in functions(self.interpreter.module) if function.body]
        others = [name for key, name in self.interpreter.call.parts(kinds.HandleName, self.fields) if key != "target"]
        self.handles = {name: self.interpreter.require_ops(name) for name in others}
        self.count = len(targets)
        refusals, seen = [], set[Op]()
        for self.position, cell in enumerate(targets):
            for current in self.tracker.current(cell):
                if current.killer or (current.op in seen and self.step.effect != "reads" and not others):
                    continue  # the work on an earlier target dealt with it
                seen.add(current.op)
                refusals += self._apply_to(current.op, kind)
        if refusals and not self.summaries:
            raise refusals[0]
        for refusal in refusals:
            self.tracker.noted(f"skipped: {refusal.cause}", refusal.op if isinstance(refusal.op, Op) else None)

    def _apply_to(self, op: Op, kind: kinds.OneOp) -> list[Refused]:
        """Gives the refusal, if the other targets may go on despite it."""
        self.target, optional = op, self.fields.get("optional", False)
        try:
            with self.interpreter.atomic() if optional and self.count > 1 else nullcontext():
                self._apply(target=self._of_class(op, kind.classes, self.fields.get("target", "")))
        except Refused as refusal:
            refusal.op = refusal.op or op
            if not optional and not isinstance(refusal, NoEffect):
                raise
            if isinstance(refusal, NoEffect) and self.step.effect != "reads":
                self.made.setdefault(("as", 0), []).append(self.tracker.watch(op))
            return [refusal]
        return []

    def _apply(self, **values: Any) -> None:
        for key, declared in self.declared.items():
            if key not in values:
                value = declared.kind.resolve(self.fields[key], self) if key in self.fields else declared.default
                values[declared.attribute] = value
        done = self.step(**values).run(self.interpreter) or Done()
        self.interpreter.check_growth()
        self.summaries.append(done.summary or (describe(self.target) if self.target else ""))
        for key, declared in self.declared.items():
            if declared.result:
                made = done.made.get(declared.attribute)
                for index, ops in enumerate(kinds.listed(made) if declared.result == "many" else [made]):
                    self.made.setdefault((key, index), []).extend(map(self.tracker.watch, kinds.listed(ops)))

    # Resolving names

    def ops(self, handle: str) -> list[Op]:
        cells = self.interpreter.cells(handle) if self.step.takes_empty else self.interpreter.require_ops(handle)
        ops = [cell.op for cell in cells]
        return ops if self.step.effect == "reads" else list(dict.fromkeys(ops))

    def op(self, handle: str, classes: tuple[type[Op], ...]) -> Op:
        cells = self.handles.get(handle) or self.interpreter.require_ops(handle)
        if len(cells) not in (1, self.count):
            wanted = "one op" if self.count == 1 else f"one op, or one for each of the {self.count} targets"
            cause = f"the handle '{handle}' holds {len(cells)} ops, but the step needs {wanted}"
            raise Refused(cause, cells[0].op, "pick one with 'index' in 'match', or with 'split_handle' or 'foreach'")
        own = Binding([cells[self.position % len(cells)]], self.interpreter.record)
        return self._of_class(self.tracker.cells(handle, own)[0].op, classes, handle)

    def _of_class(self, op: Op, classes: tuple[type[Op], ...], handle: str) -> Op:
        if not isinstance(op, classes):
            wanted = " or ".join(map(_class_words, classes))
            cause = f"'{self.step.name}' needs {wanted}, but '{handle}' holds {op.name}"
            raise Refused(cause, op, f"aim it at {wanted}")
        return op

    def size(self, handle: str) -> Value:
        op = self.op(handle, (Op,))
        if [result.type for result in op.results] != [INDEX]:
            raise Refused(
                f"'{handle}' is used as a size, but {op.name} does not give one index", op, "match an op that does"
            )
        if self.target and not op.result.dominates(self.target):
            raise Refused(f"the size '{handle}' is not computed before {self.target.name}", op, "use an earlier op")
        return op.result

    def _subject(self) -> Op:
        return self.target or self.ops(self.fields["target"])[0]

    def dim(self, name: str) -> int:
        return self.tracker.dim(self._subject(), name)

    def dim_count(self) -> int:
        return dim_count(self._subject())


def _class_words(kind: type[Op]) -> str:
    names = [name for name, registered in Op.registry.items() if issubclass(registered, kind)]
    return (
        "a structured linalg op" if kind is Structured else " or ".join(names[:4]) + " or the like" * (len(names) > 4)
    )


def _joined(summaries: list[str]) -> str:
    counted = [text if count == 1 else f"{text} ({count} times)" for text, count in Counter(summaries).items()]
    return "; ".join(counted[:2]) + (f"; and {len(counted) - 2} more" if len(counted) > 2 else "")


def run_recipe(
    recipe: Recipe,
    module: Module,
    params: Mapping[str, Any] | None = None,
    after_step: AfterStep | None = None,
    before_step: BeforeStep | None = None,
) -> Report:
    """Apply the steps to the module in place. If one fails, the module may hold the edits made before it.

    `before_step` is called as each step starts, nested ones too, with a record that has its number, label and location.
    """
    if recipe.inputs:
        cause = f"the recipe needs the handles {', '.join(recipe.inputs)}, so it can only be included"
        raise BadInput(cause, recipe.location, "apply a recipe that matches them and includes this one")
    interpreter = Interpreter(module, Frame(recipe.bind(params), recipe.allow_noop), after_step, before_step)
    interpreter.allowed_steps += recipe.step_count
    for number, call in enumerate(recipe.steps, 1):
        interpreter.run_call(call, str(number))
    return interpreter.report
