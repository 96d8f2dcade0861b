"""Steps that run other steps, assert, or show the IR."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from transform_dsl.dialects.builtin import Module
from transform_dsl.errors import BadInput, Refused, counted
from transform_dsl.ir import Op, Value
from transform_dsl.recipe.declare import (
    Done,
    Example,
    Fields,
    HandleName,
    Name,
    NoEffect,
    Step,
    StepContext,
    Steps,
    kinds,
    listed,
    option,
)
from transform_dsl.recipe.declare.context import Binding, TrackedOp, check_handle_size, entries_text
from transform_dsl.recipe.declare.kinds import AnyValue, Entries, Ops
from transform_dsl.recipe.declare.values import describe
from transform_dsl.recipe.steps.filters import Filtered, Searching, as_attribute_text, census, inherent_attributes
from transform_dsl.recipe.upstream import KEPT, Upstream, Verbatim, without_results
from transform_dsl.syntax import Parser, print_op, quoted

if TYPE_CHECKING:
    from transform_dsl.rewrite import Rewriter

FixedText = Annotated[str, replace(kinds.TEXT, takes_parameter=False)]  # needed before parameters have values
_PRINT_FLAGS = {f"{flag}: unit": KEPT for flag in ("assume_verified", "use_local_scope", "skip_regions")}


def _test(name: str, *syntax: str, **details: Any) -> Upstream:
    return without_results(f"transform.{name}", *syntax, direction="import", **details)


def _quoted_message(fields: Fields) -> Fields:
    """In a clause, a plain string would be a handle."""
    return fields | {"message": Verbatim(quoted(fields.get("message", "")))}


class _Gathered:
    """The outputs of a loop's rounds."""

    def __init__(self, names: Sequence[str], context: StepContext) -> None:
        self.context, self.entries = context, {name: list[TrackedOp]() for name in names}

    def add(self, made: Mapping[str, Binding]) -> None:
        for name, held in self.entries.items():
            held += (made.get(name) or self.context.handles[name]).tracked
            check_handle_size(len(held))

    def bind(self) -> None:
        self.context.handles.update({name: self.context.binding(held) for name, held in self.entries.items()})


class Foreach(Step, name="foreach", group="Control", effect="may edit"):
    """Run steps once for each op of a handle.

    Handles that the steps make last for one round, unless they are in `outputs`.
    An op that an earlier round has removed is passed over.
    """

    target: HandleName = option("The ops, SSA values or attributes to go through.")
    as_: Name | None = option("The name of the current op; by default that of the target.", default=None)
    along: Mapping[str, HandleName] = option(
        "Handles to go through together with the target, each after the name for its current entry.", default={}
    )
    shortest: bool = option("If those differ in length, stop with the shortest.", default=False)
    outputs: tuple[Name, ...] = option("Handles to keep, each joined over all rounds.", default=())
    steps: Steps = option("The steps of one round.")

    mlir = _test("foreach")
    example = Example(
        "dense",
        "- match: {op: linalg.generic, as: ops}\n"
        "- foreach:\n"
        "    target: ops\n"
        "    as: op\n"
        "    outputs: [rows]\n"
        "    steps:\n"
        "      - tile: {target: op, sizes: [1], loops: [rows]}\n"
        "      - tile: {target: op, sizes: [0, 256]}\n"
        "- expect: {target: rows, count: 2}",
    )

    def run(self, context: StepContext) -> Done:
        rows = {name: context.held(handle) for name, handle in self.along.items()}
        rows[self.as_ or self.target] = context.held(self.target, may_be_empty=bool(rows))
        if len(lengths := set(map(len, rows.values()))) > 1 and not self.shortest:
            cause = f"the handles differ in length: they have {' and '.join(map(str, sorted(lengths)))} entries"
            raise Refused(cause, fix="make them agree, or add 'shortest: true'")
        gathered, rounds = _Gathered(self.outputs, context), 0
        for entries in zip(*rows.values()):
            if ops := context.current_ops(entries[-1]):
                rounds, current = rounds + 1, {name: context.binding([entry]) for name, entry in zip(rows, entries)}
                gathered.add(context.run_steps(self.steps, f"for {describe(ops[0])}, in the 'foreach' at", current))
        gathered.bind()
        return Done(counted(rounds, "round"))

    @classmethod
    def makes(cls, fields: Fields) -> list[str]:
        return list(fields.get("outputs", ()))


class ForeachMatch(Filtered, name="foreach_match", group="Control", effect="may edit"):
    """Go through the ops that meet every condition given, and for each run the action of the first matcher that fits.

    The ops come in the order of `match`, and each is tested when its turn comes, after the actions on those before it.
    A matcher is a list of steps that change nothing, and it fits if none of them fails. Its action sees the handles
    that it has made.
    """

    within: Ops | None = option("Look only inside these ops.", default=None)
    include_root: bool = option("Test those ops themselves too.", default=False)
    as_: Name = option("The name of the current op.")
    outputs: tuple[Name, ...] = option("Handles that every action makes, each joined over all rounds.", default=())
    matchers: tuple[Steps, ...] = option("A list of steps for each action. A lone action needs none.", default=())
    actions: tuple[Steps, ...] = option("The lists of steps to choose from.")

    mlir = (_test("foreach_match"), _test("collect_matching"))
    example = Example(
        "dense",
        "- foreach_match:\n"
        "    kind: structured\n"
        "    as: op\n"
        "    matchers:\n"
        "      - - producer: {target: op, operand: -1, as: init}\n"
        "        - expect: {target: init, op: linalg.fill}\n"
        "      - - expect: {target: op, op: linalg.generic}\n"
        "    actions:\n"
        "      - - fuse: {target: op, sizes: [4, 16]}\n"
        "      - - tile: {target: op, sizes: [1]}",
    )

    def run(self, context: StepContext) -> Done:
        gathered, rounds, tests = _Gathered(self.outputs, context), 0, [test for _, test in self.conditions()]
        for op in self._candidates(context):
            if not all(test(op) for test in tests):
                continue
            context.name_roles(op, self.kind)
            current = {self.as_: context.binding([context.track(op)])}
            for matcher, action in zip(self.matchers or [[]], self.actions):
                if (found := context.try_steps(matcher, current)) is not None:
                    gathered.add(context.run_steps(action, f"for {describe(op)}, in the '{self.name}' at", found))
                    rounds += 1
                    break
        if not rounds:
            raise NoEffect("nothing matches", fix="loosen the conditions or the matchers, or add 'optional: true'")
        gathered.bind()
        return Done(counted(rounds, "round"))

    def _candidates(self, context: StepContext) -> Iterator[Op]:
        """Ops that an action makes do not get a turn. One that it replaces before its turn is an error."""
        for root in self.within or [context.module]:
            ops = root.walk(post_order=True)[: None if self.include_root else -1]
            for op, tracked in zip(ops, list(map(context.track, ops))):
                if op in (now := context.current_ops(tracked)):
                    yield op
                elif now or op.regions:
                    cause = f"an action has replaced this {op.name} before its turn"
                    raise Refused(cause, op, "let an action change only its own op and those before it")

    @classmethod
    def check(cls, fields: Fields) -> None:
        super().check(fields)
        if len(fields["actions"]) != (len(matchers := fields.get("matchers", ())) or 1):
            cause = f"there are {counted(len(matchers), 'matcher')} for {counted(len(fields['actions']), 'action')}"
            raise BadInput(cause, fix="give a list of steps in 'matchers' for each list in 'actions'")

    @classmethod
    def makes(cls, fields: Fields) -> list[str]:
        return list(fields.get("outputs", ()))

    @classmethod
    def role_kinds(cls, fields: Fields) -> Sequence[str]:
        return listed(fields.get("kind"))


class Alternatives(Step, name="alternatives", group="Control", effect="may edit"):
    """Run the first list of steps that succeeds.

    When a step is refused, the IR and the handles go back to what they were, and the next list is tried.
    An empty list always succeeds. A handle that only some lists make is empty after the others.
    """

    options: tuple[Steps, ...] = option("The lists of steps, in order of preference.")
    choose: int | None = option(
        "Run only this one, from 0. As a parameter, it lets `tune` choose.", default=None, minimum=0
    )

    mlir_names = ("transform.alternatives",)
    example = Example(
        "softmax",
        "- alternatives:\n"
        "    options:\n"
        "      - - match: {kind: contraction, as: heavy}\n"
        "        - tile: {target: heavy, sizes: [4, 16]}\n"
        "      - - match: {kind: reduction, as: heavy}\n"
        "        - tile: {target: heavy, sizes: [1]}",
    )

    def run(self, context: StepContext) -> Done:
        failures = []
        for position, steps in [pair for pair in enumerate(self.options) if self.choose in (None, pair[0])]:
            try:
                with context.atomic():
                    made = context.run_steps(steps, f"in option {position} of the 'alternatives' at", {})
            except Refused as refusal:
                if self.choose is not None or not context.can_recover(refusal):
                    raise
                failures.append(refusal)
                context.rw.note(f"option {position} failed at {refusal.location}: {refusal.cause}")
                continue
            for name in self.makes({"options": self.options}):
                context.handles.setdefault(name, context.binding(()))
            context.handles.update(made)
            return Done(f"option {position}")
        raise Refused("every option failed", failures[-1].op, "add an option that fits, or an empty one: '- []'")

    @classmethod
    def check(cls, fields: Fields) -> None:
        if not (count := len(fields["options"])):
            raise BadInput("there are no options", fix="give a list of lists of steps")
        if fields.get("choose", 0) >= count:
            raise BadInput(f"'choose' is {fields['choose']}, but there are {count} options", fix="options count from 0")

    @classmethod
    def makes(cls, fields: Fields) -> list[str]:
        return [name for steps in fields["options"] for call in steps for name in call.step.makes(call.fields)]


class Include(Step, name="include", group="Control", effect="may edit"):
    """Run a named sequence, another recipe, or a sequence of another recipe.

    It sees only the handles and parameters that are passed to it.
    """

    file: FixedText | None = option("A recipe's path, relative to this file, or a shipped recipe's name.", default=None)
    sequence: Name | None = option("A name under `sequences`, in this file or in `file`.", default=None)
    params: Mapping[str, AnyValue] = option("Values for its parameters.", default={})
    inputs: Mapping[str, HandleName] = option("For each of its `inputs`, a handle of ours.", default={})
    outputs: Mapping[str, Name] = option("For some of its `outputs`, a name of ours.", default={})

    mlir_names = ("transform.include",)
    example = Example("dense", "- include: {file: dense}")

    def run(self, context: StepContext) -> Done:
        made = context.run_included(self.params, {name: context.handles[ours] for name, ours in self.inputs.items()})
        context.handles.update({name: made[output] for output, name in self.outputs.items()})
        return Done(" ".join(filter(None, [self.file, self.sequence])))

    @classmethod
    def check(cls, fields: Fields) -> None:
        if not fields.keys() & {"file", "sequence"}:
            raise BadInput("'include' needs a 'file', a 'sequence' or both", fix="say what to include")

    @classmethod
    def makes(cls, fields: Fields) -> list[str]:
        return list(fields.get("outputs", {}).values())


class Expect(Searching, name="expect", group="Control", effect="reads"):
    """Assert how many ops meet the conditions: by default, at least one.

    With a `target` and no count, every op of the target must meet them.
    """

    count: int | None = option("Exactly this many.", default=None, minimum=0)
    at_least: int | None = option("No fewer than this.", default=None, minimum=0)
    at_most: int | None = option("No more than this.", default=None, minimum=0)
    message: str = option("What to say if it fails.", default="")

    takes_empty = True
    mlir_names = ("transform.num_associations",)
    example = Example("dense", "- expect: {kind: contraction, count: 1}\n- expect: {op: linalg.pack, count: 0}")
    mlir = (
        _test("match.param.cmpi"),
        _test("match.operation_name", "{target} {op}", single=["target"], requires={"op": "list at least one name"}),
        _test("match.operation_empty", when={"count": 0}),
        _test("match.structured"),
        _test("cast"),
        # These check their scope and consume it. The steps that do their work come next.
        Upstream("transform.alternatives", results=["target"], direction="import"),
        Upstream("transform.apply_registered_pass", results=["target"], direction="import"),
    )

    def run(self, context: StepContext) -> Done:
        found, reason = self.search(context.module)
        least, most = (self.at_least, self.at_most) if self.count is None else (self.count, self.count)
        if least is None and most is None:
            if self.target == []:
                raise NoEffect("the target is empty", fix="give a 'count' if that is expected")
            least = len(self.target) if self.target else 1
        if (least or 0) <= len(found) <= (len(found) if most is None else most):
            return Done(census(found))
        bounds = [f"at least {least}"] * (least is not None) + [f"at most {most}"] * (most is not None)
        conditions = " and ".join(words for words, _ in self.conditions())
        wanted = counted(least or 0, "op") if least == most else f"{' and '.join(bounds)} of the ops"
        wanted += f" with {conditions}" if conditions else ""
        cause = f"expected {wanted}, but found {len(found)}" + (f": {reason}" if reason else "")
        fitting = set(found)
        misfits = found if len(found) >= (least or 0) else [op for op in self.target or () if op not in fitting]
        fix = "look at the IR with a 'print' step, and change the steps before this one or the expectation"
        raise Refused(f"{self.message}: {cause}" if self.message else cause, next(iter(misfits), None), fix)

    @classmethod
    def check(cls, fields: Fields) -> None:
        super().check(fields)
        if "count" in fields and fields.keys() & {"at_least", "at_most"}:
            raise BadInput("'expect' takes a 'count' or bounds, not both", fix="remove one")


class Print(Step, name="print", group="Control", effect="reads"):
    """Put the IR, as it is now, in the report."""

    target: Entries | None = option(
        "The ops, SSA values or attributes to show; by default the whole module.", default=None
    )
    message: str = option("A heading.", default="")

    takes_empty = True
    example = Example("matmul", "- match: {op: linalg.matmul, as: mm}\n- print: {target: mm, message: before tiling}")
    mlir = (
        without_results("transform.print", attributes={"name: str": "message"} | _PRINT_FLAGS),
        _test("debug.emit_remark_at", "{target}, {message}", exported=_quoted_message),
        _test("debug.emit_param_as_remark", "{target}", ", {message}", exported=_quoted_message),
    )

    def run(self, context: StepContext) -> Done:
        ops = [context.module] if self.target is None else self.target
        if not all(isinstance(op, Op) for op in ops):
            context.rw.note(f"{self.message} {entries_text(ops)}".strip())
            return Done(self.message)
        for op in ops:
            context.rw.note(print_op(op).rstrip())
        return Done(self.message or census(ops))


class Annotate(Step, name="annotate", group="Control", effect="may edit"):
    """Set an attribute on each target, by which a later `match`, or another tool, can find it."""

    target: Op = option("The ops.")
    name_: str = option("The attribute's name.")
    value: str = option("Its value, as MLIR writes it.", default="unit")
    values: Annotated[Any, kinds.OneEntry()] = option("Instead: one attribute, or one for each op.", default=None)

    mlir = _test("annotate")
    example = Example("matmul", "- match: {op: linalg.matmul, as: mm}\n- annotate: {target: mm, name: hot}")

    @classmethod
    def check(cls, fields: Fields) -> None:
        if not fields["name"] or not as_attribute_text(fields.get("value", "unit")):
            cause = "'annotate' needs a name, and one attribute as its value"
            raise BadInput(cause, fix="write a value like '1 : i32'")
        if fields["name"].startswith("linalg."):
            raise BadInput(f"MLIR keeps names like '{fields['name']}' for its linalg dialect", fix="use another name")
        if {"value", "values"} <= fields.keys():
            raise BadInput("'annotate' takes 'value' or 'values', not both", fix="remove one")

    def apply(self, rw: Rewriter) -> Done:
        if self.name_ in inherent_attributes(self.target):
            cause = f"'{self.name_}' is an inherent attribute of {self.target.name}"
            raise Refused(cause, self.target, "use another name")
        if isinstance(self.target, Module) and "." not in self.name_:
            raise Refused(
                f"'{self.name_}' has no prefix, which a module's attributes need", self.target, f"use 'my.{self.name_}'"
            )
        if isinstance(self.values, Op | Value):
            raise Refused(
                f"'values' holds {entries_text([self.values])}, which is no attribute",
                self.target,
                "use 'constants' or 'query'",
            )
        value = Parser(self.value).attribute() if self.values is None else self.values
        rw.set_attrs(self.target, {**self.target.attrs, self.name_: value})
        return Done(self.name_)
