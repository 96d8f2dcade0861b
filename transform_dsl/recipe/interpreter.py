"""Running a recipe's steps on a module."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING, Any

from transform_dsl.dialects.builtin import Module
from transform_dsl.errors import BadInput, Error, Refused
from transform_dsl.recipe import limits
from transform_dsl.recipe.declare import Fields, NoEffect
from transform_dsl.recipe.declare.context import Binding
from transform_dsl.recipe.model.recipe import Call, Recipe, show_source
from transform_dsl.recipe.report import Report, StepRecord
from transform_dsl.recipe.run.application import Application, Slots
from transform_dsl.recipe.run.handles import LiveHandles
from transform_dsl.recipe.run.state import Frame, RunState

if TYPE_CHECKING:
    from transform_dsl.recipe.mlir.rules import MlirRules

AfterStep = Callable[[StepRecord, LiveHandles], object]
BeforeStep = Callable[[StepRecord], object]


class Interpreter(RunState):
    """Runs steps on a module in place."""

    call: Call  # the running step

    def __init__(
        self, module: Module, frame: Frame, after_step: AfterStep | None = None, before_step: BeforeStep | None = None
    ) -> None:
        super().__init__(module, frame)
        self.made: Slots = {}  # the results of the last step
        self.allowed_steps = limits.REPEATED_STEPS + limits.REPEATED_STEPS_PER_OP * self.first_op_count
        self._after_step, self._before_step = after_step, before_step
        self._is_trying = False  # a matcher, whose steps run for every op and are not reported
        self._valid: set[tuple[Call, str]] = set()  # the calls that were checked, each with its parameters' values
        self._located: Error | None = None  # the error that already names its step

    @cached_property
    def _mlir_rules(self) -> MlirRules:
        from transform_dsl.recipe.mlir.rules import MlirRules

        return MlirRules(self)

    def run_steps(self, steps: Sequence[Call], where: str, handles: Mapping[str, Binding]) -> Mapping[str, Binding]:
        frame = self.frame.child()
        frame.handles.update(handles)
        return self._run_in(frame, steps, where)

    def try_steps(self, steps: Sequence[Call], handles: Mapping[str, Binding]) -> Mapping[str, Binding] | None:
        if self._is_trying:
            raise BadInput("a matcher cannot hold another", fix="move this step to an action")
        frame, first, edits = self.frame.child(), len(self.report.steps), self.tracker.edits
        frame.handles.update(handles)
        frame.allow_noop &= frame.mlir_rules  # a step that finds nothing is a test that fails
        self._is_trying = True
        try:
            made = self._run_in(frame, steps, "in a matcher of the step at")
        except Refused as refusal:
            if not self.can_recover(refusal):
                raise
            made = None
        finally:
            self._is_trying = False
            self.record.notes += [note for record in self.report.steps[first:] for note in record.notes]
            del self.report.steps[first:]
        if self.tracker.edits > edits:
            raise BadInput("a matcher has changed the IR", fix="move the steps that edit to its action")
        return made

    def run_included(self, params: Mapping[str, Any], inputs: Mapping[str, Binding]) -> Mapping[str, Binding]:
        callee = self.call.included
        assert callee is not None  # the loader has linked it
        frame = Frame(callee.bind(params), callee.allow_noop, callee.mlir_rules)
        frame.handles.update(inputs)
        return self._run_in(frame, callee.steps, "included from")

    def _run_in(self, frame: Frame, calls: Sequence[Call], where: str) -> Mapping[str, Binding]:
        outer_frame, outer_call, outer_record = self.frame, self.call, self.record
        self.frame = frame
        try:
            for position, call in enumerate(calls, 1):
                self.run_call(call, f"{outer_record.number}.{position}")
        except Error as error:
            error.notes.append(f"{where} {outer_call.location}")
            raise
        finally:
            self.frame, self.call, self.tracker.step = outer_frame, outer_call, outer_record
        return frame.handles.maps[0]

    def run_call(self, call: Call, number: str) -> None:
        self.call, self.steps_started, started = call, self.steps_started + 1, perf_counter()
        record = self.tracker.step = StepRecord(number, call.step.name, call.location)
        record.uses_algebra = call.step.uses_algebra
        record.is_idle = record.depth > 0 and self.frame.allow_noop and not self.frame.mlir_rules
        if self._before_step and not self._is_trying:
            self._before_step(record)
        try:
            self._attempt(Application(self, call, self._checked_fields(call)))
        except Error as error:
            self._locate(error, call, record)
            raise
        record.functions, record.seconds = self.tracker.take_functions(), perf_counter() - started
        record.is_idle &= not record.changed and not record.notes
        self.report.steps.append(record)
        if self._after_step and not self._is_trying:
            try:
                self._after_step(record, LiveHandles(self.handles, self.tracker))
            except Error as error:
                self._located = error  # the callback raised it, so no step around this one may put its name on it
                raise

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

    def _attempt(self, application: Application) -> None:
        """Apply the step, or skip it if it fails in a way that the recipe allows."""
        optional = application.fields.get("optional", False)
        try:
            with self.atomic() if optional and not self.frame.mlir_rules else nullcontext():
                try:
                    (self._mlir_rules.run if self.frame.mlir_rules else Application.run)(application)
                    application.finish()
                except NoEffect as refusal:  # there is nothing to undo, and its results may name the unchanged ops
                    if refusal is self._located or application.has_edited or not (optional or self.frame.allow_noop):
                        raise
                    self._skip(application, refusal.cause)
        except Refused as refusal:
            if not (optional and self.can_recover(refusal)):
                raise
            application.made = {}
            self.record.is_idle &= application.step.effect == "reads"
            self._skip(application, f"{refusal.location}: " * (refusal is self._located) + refusal.cause)
        self.made = application.made

    def _skip(self, application: Application, reason: str) -> None:
        step, fields = application.step, application.fields
        self.record.skipped, self.record.summary = True, reason
        made = {name: application.made.get((key, i), []) for key, i, name in step.named_results(fields)}
        for name in step.makes(fields):
            if name != fields.get("target"):
                self.handles[name] = self.binding(made.get(name, ()))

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
        error.notes += record.notes[:8] + ([f"and {len(record.notes) - 8} more notes"] if len(record.notes) > 8 else [])
        if error.location.line == call.location.line:
            show_source(error, call.source)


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
    frame = Frame(recipe.bind(params), recipe.allow_noop, recipe.mlir_rules)
    interpreter = Interpreter(module, frame, after_step, before_step)
    interpreter.allowed_steps += recipe.step_count
    for number, call in enumerate(recipe.steps, 1):
        interpreter.run_call(call, str(number))
    return interpreter.report
