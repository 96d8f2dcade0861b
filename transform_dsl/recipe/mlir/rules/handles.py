"""MLIR's rules for handles: an op consumes some, and they do not follow their ops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from transform_dsl.analysis.bounds import known_value
from transform_dsl.dialects.scf import For, Forall
from transform_dsl.errors import Refused, counted
from transform_dsl.ir import Op
from transform_dsl.recipe.declare import Fields, kinds, listed
from transform_dsl.recipe.declare.context import Datum
from transform_dsl.recipe.declare.values import map_leaves
from transform_dsl.recipe.mlir.counterparts import imported_from, is_among
from transform_dsl.recipe.report import StepRecord
from transform_dsl.recipe.run.application import Application
from transform_dsl.recipe.run.state import RunState, Silenceable
from transform_dsl.recipe.upstream import KEPT, PREFIX, Counterpart, Upstream

Rule = Callable[["AppliedOp"], None]
Requirement = Callable[["AppliedOp", Op], str | None]

_RULES: dict[str, Rule] = {}
_CHECKS: dict[str, list[Rule]] = {}
_SIZES_FOR_EACH_TARGET = (PREFIX + "structured.tile_using_for", PREFIX + "structured.split")
_FUSIONS = ("fuse", "fuse_producer")
_REMOVE_DEAD_OPS = ("canonicalize", "cse", "dce")
WITHOUT_RULES = "or remove 'mlir_rules' from the imported recipe"


def rule(*names: str) -> Callable[[Rule], None]:
    """Register the function that applies a step as these transform ops would. It calls `run`, or refuses."""
    return lambda function: _RULES.update({PREFIX + name: function for name in names})


def check(*names: str) -> Callable[[Rule], None]:
    """Register a function that may refuse before the step runs. An op's checks run in the order of the source."""
    return lambda function: _CHECKS.update({PREFIX + n: [*_CHECKS.get(PREFIX + n, ()), function] for n in names})


def requires(*names: str, silenceable: bool = False) -> Callable[[Requirement], None]:
    """As `check`, for a function that says why MLIR's op fails on one target, if it does."""
    return lambda function: check(*names)(lambda op: op.require(function, silenceable))


def _replaced(old: object, new: object, value: object) -> object:
    return new if value == old else value


class MlirRules:
    """What MLIR would know of the handles of one run."""

    def __init__(self, state: RunState) -> None:
        self.state = state
        self._invalidated: dict[Op, tuple[StepRecord, int]] = {}  # by which step, and how many had started by then
        self.dead_producers: set[tuple[str, Op | None]] = set()  # that MLIR's fusion leaves behind: name and parent
        self.new_loops: set[Op] = set()  # in MLIR each has constants of its own, until a clean-up merges them
        self.has_changed_uses = False  # if so, MLIR may list the uses of a value in another order than the text
        self.unsure: dict[StepRecord, str] = {}  # steps whose handles may hold other ops in MLIR, or in another order

    def run(self, application: Application) -> None:
        state, fields = self.state, application.fields
        for _, name in application.call.parts(kinds.HandleName, fields):
            self._check_valid(name)
            if reason := self.unsure.get(state.handles[name].maker):
                self.unsure[state.record] = reason
        if application.step.name in _REMOVE_DEAD_OPS:
            self.dead_producers.clear()
        if application.step.name in ("canonicalize", "cse"):
            self.new_loops.clear()
        keeps_loops = fields.get(KEPT, {}).get("keeps_loops")
        loops = [op for op in state.module.walk() if isinstance(op, For | Forall)] if keeps_loops else []
        kept_loops = list(map(state.track, loops))
        form = imported_from(application.step, fields)
        outer, state.tracker.on_move = state.tracker.on_move, partial(self._moved, form) if form else None
        try:
            if isinstance(form, Upstream):
                self._run_op(AppliedOp(self, application, form))
            else:
                application.run()
        finally:
            state.tracker.on_move = outer
        self.has_changed_uses |= application.has_edited and application.step.group != "Control"
        self.new_loops.update(each.op for (key, _), made in application.made.items() if key == "loops" for each in made)
        for loop in [tracked.op for tracked in kept_loops if not state.current_ops(tracked)]:
            cause = f"the step removes this {loop.name}, which the script's pattern sets may keep"
            raise Refused(cause, loop, f"add transform.apply_patterns.canonicalization to them, {WITHOUT_RULES}")

    def _run_op(self, op: AppliedOp) -> None:
        state = self.state
        for key in op.form.single:
            op.require_single(key)
        for key in op.form.consumes:
            self.consume(op.ops(key), allows_repeats=op.application.step.name == "fuse_producer")
        if "target" in op.form.results and "target" in op.fields:
            state.handles[op.fields["target"]] = state.binding(state.tracked(op.fields["target"]))
        if op.form.op not in _SIZES_FOR_EACH_TARGET and "packed" not in op.kept:
            op.put_in_numbers()
        for function in _CHECKS.get(op.form.op, ()):
            function(op)
        _RULES.get(op.form.op, AppliedOp.run)(op)

    def remaining_ops(self, name: str) -> list[Op]:
        """The handle's ops, without those that were erased."""
        return [op for tracked in self.state.handles[name].tracked for op in self.state.current_ops(tracked)]

    def _check_valid(self, name: str) -> None:
        for op in self.remaining_ops(name):
            if (
                op is not self.state.module
                and op in self._invalidated
                and self._invalidated[op][1] > self.state.handles[name].made_at
            ):
                step = self._invalidated[op][0]
                cause = f"'{name}' is invalid in MLIR: {step.label} at {step.location} consumed its {op.name}"
                raise Refused(cause, op, f"use a result of that step, or match again; {WITHOUT_RULES}")

    def consume(self, ops: list[Op], allows_repeats: bool) -> None:
        """Invalidate every handle to the ops, or to an op inside them."""
        now = self.state.record, self.state.steps_started
        for op in ops:
            if self._invalidated.get(op) == now and not allows_repeats:
                cause = f"MLIR cannot consume a handle that holds this {op.name} twice, or after an op around it"
                raise Refused(cause, op, f"list each op once, and inner ops first; {WITHOUT_RULES}")
            self._invalidated.update(dict.fromkeys(op.walk(), now))

    def _moved(self, form: Counterpart, op: Op, successor: Op) -> None:
        if op.name != successor.name or (isinstance(form, Upstream) and form.moves_others):
            self._invalidated[successor] = self.state.record, self.state.steps_started
        elif op in self._invalidated:
            self._invalidated[successor] = self._invalidated[op]
        if self.state.record.name in _FUSIONS:
            self.dead_producers.add((op.name, op.parent_op))
        if is_among(op.name, form.drops_attributes):
            self.state.rw.set_attrs(successor, {})


class AppliedOp:
    """One transform op being applied, as a rule sees it."""

    def __init__(self, rules: MlirRules, application: Application, form: Upstream) -> None:
        self.rules, self.application, self.form = rules, application, form
        self.state, self.fields = rules.state, application.fields
        self.kept: Fields = self.fields.get(KEPT, {})

    def ops(self, key: str = "target") -> list[Op]:
        """The ops of a field's handles. A `target` or `within` that is left out is the module."""
        if key not in self.fields and key in ("target", "within"):
            return [self.state.module]
        return [op for name in listed(self.fields.get(key)) for op in self.state.ops(name)]

    def targets(self) -> Iterator[Op]:
        """For a rule that applies the step to each target by itself. Raises `NoEffect` if there is none."""
        for tracked in self.state.require_ops(self.fields["target"]):
            for op in self.state.current_ops(tracked):
                self.application.target = op
                yield op

    def run(self) -> None:
        self.application.run()

    def run_silenceable(self, **values: object) -> None:
        """Run a step that changes nothing, and that refuses just where MLIR's op has a silenceable failure."""
        try:
            self.application.apply(**values) if values else self.run()
        except Refused as refusal:
            if type(refusal) is not Refused:
                raise
            raise Silenceable(refusal.cause, refusal.op, refusal.fix) from None

    def refusal(self, problem: str, op: Op | None = None, kind: type[Refused] = Refused) -> Refused:
        """A refusal whose cause is the name of MLIR's op, and then `problem`."""
        return kind(f"{self.form.op} {problem}", op, f"change the script, {WITHOUT_RULES}")

    def require(self, problem_of: Requirement, silenceable: bool) -> None:
        """Refuse if MLIR's op fails on a target. That is silenceable only if all fail: MLIR would edit the others."""
        problems = [(op, problem_of(self, op)) for op in self.ops()]
        for op, problem in problems:
            if problem:
                is_clean = silenceable and all(problem for _, problem in problems)
                raise self.refusal(problem, op, Silenceable if is_clean else Refused)

    def require_same_ops(self) -> None:
        """For an op whose outcome depends on how many ops its handle holds, or on their order."""
        if reason := self.rules.unsure.get(self.state.record):
            raise self.refusal(f"depends on the exact list of ops, and {reason}")

    def put_in_numbers(self) -> None:
        """Let the rules see a constant size in place of its handle. A parameter must have one value for all targets."""
        for key, name in list(self.application.call.parts(kinds.SizeHandle, self.fields)):
            if len(held := self.state.held(name)) != 1 and all(isinstance(each, Datum) for each in held):
                raise self.refusal(f"needs one value for a size, but '{name}' holds {len(held)}")
            if len(held) == 1 and (number := known_value(self.application.size(name))) is not None:
                self.fields = {**self.fields, key: map_leaves(self.fields[key], partial(_replaced, name, number))}

    def require_single(self, key: str) -> None:
        for name in listed(self.fields.get(key)):
            if len(ops := self.state.ops(name)) != 1:
                raise self.refusal(f"needs one op, but '{name}' holds {counted(len(ops), 'op')}", next(iter(ops), None))
            if reason := self.rules.unsure.get(self.state.handles[name].maker):
                raise self.refusal(f"needs one op in '{name}', and {reason}", ops[0])
