"""Steps that name ops, and change nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from transform_dsl.analysis.roles import FAMILIES
from transform_dsl.dialects.scf import Loop
from transform_dsl.errors import BadInput, Refused, counted
from transform_dsl.ir import Op
from transform_dsl.ir.order import in_program_order
from transform_dsl.recipe.declare import Done, Example, Fields, NoEffect, Step, listed, option, result, results
from transform_dsl.recipe.declare.context import StepContext, check_handle_size, entries_text
from transform_dsl.recipe.declare.kinds import DimName, Entries, ListOf, Ops
from transform_dsl.recipe.declare.values import describe
from transform_dsl.recipe.steps.filters import Filtered, Searching, census
from transform_dsl.recipe.upstream import ISOLATED_OPS, KEPT, Upstream, no_counterpart
from transform_dsl.syntax import attribute_text

if TYPE_CHECKING:
    from transform_dsl.rewrite import Rewriter

DimNames = Annotated[tuple[str, ...], ListOf(DimName())]


class Selecting(Step):
    """A step that finds ops, and may name their loops."""

    dims: DimNames = option("Names for the loops of the ops found, in order; `_` leaves one unnamed.", default=())
    as_ = result("The ops found.")

    def select(self, context: StepContext) -> list[Op]:
        raise NotImplementedError

    def run(self, context: StepContext) -> Done:
        found = self.select(context)
        for op in found if self.dims else ():
            if (count := op.loop_count) != len(self.dims):
                kinds_of_loops = f" ({', '.join(iterators)})" if (iterators := getattr(op, "iterators", ())) else ""
                cause = f"'dims' gives {counted(len(self.dims), 'name')}, but {op.name} has {counted(count, 'loop')}"
                raise Refused(cause + kinds_of_loops, op, "give one name for each loop")
            context.name_dims(op, {name: i for i, name in enumerate(self.dims) if name != "_"})
        if isinstance(self, Filtered) and not self.dims:
            for op in found:
                context.name_roles(op, self.kind)
        return Done(describe(found[0]) if len(found) == 1 else census(found), as_=found)

    @classmethod
    def role_kinds(cls, fields: Fields) -> Sequence[str]:
        return () if fields.get("dims") else listed(fields.get("kind"))

    @classmethod
    def check(cls, fields: Fields) -> None:
        super().check(fields)
        names = [name for name in fields.get("dims", ()) if name != "_"]
        if len(set(names)) < len(names):
            raise BadInput("'dims' gives two loops the same name", fix="give each loop a name of its own")


def _imported_match(fields: Fields) -> Fields:
    if "op" in fields:
        if not fields["op"]:
            raise no_counterpart("an empty list of op names")
        fields["op"] = fields["op"][0] if len(fields["op"]) == 1 else fields["op"]
    if "kind" in fields:
        ((interface, _),) = fields["kind"].items()
        if interface not in INTERFACES:
            raise BadInput(f"there is no interface '{interface}' to match", fix=f"use one of {', '.join(INTERFACES)}")
        fields["kind"] = INTERFACES[interface]
    if skipped := fields.get("attributes", {}).keys() & {"ops", "interface"}:
        raise no_counterpart(f"matching by the attribute '{min(skipped)}', which MLIR skips,")
    attributes = {name: attribute_text(value) for name, value in fields.get("attributes", {}).items()}
    return fields | {"attributes": attributes or ()}


INTERFACES = {"LinalgOp": "structured", "TilingInterface": "tileable", "LoopLikeInterface": "loop"}
MATCH = Upstream(
    "transform.structured.match",
    [
        "ops{{op}}",
        "interface{{kind}}",
        "attributes {attributes}",
        "filter_result_type = {type}",
        "filter_operand_types = {operand_types}",
        "in {within}",
    ],
    consumes={},
    single=["within"],
    imported=_imported_match,
)


class Match(Selecting, Searching, name="match", group="Select", effect="reads"):
    """Find the ops that meet every condition given.

    They come in the order of the text, except that an op comes after the ops inside it: inner loops are first.
    With a `kind` and no `dims`, their loops are named by [role](recipes.md#dims).
    """

    count: int | None = option("How many ops must meet the conditions.", default=None, minimum=0)
    index: int | None = option("Keep just this one: 0 is the first, -1 the last.", default=None)

    example = Example("softmax", "- match: {kind: reduction, contains: arith.addf, count: 1, as: sum, dims: [i, j]}")
    mlir = (
        MATCH,
        Upstream("transform.select", ["{op}", "in {target}"], consumes={}),
        Upstream("transform.collect_matching", consumes={}, direction="import"),
    )

    def select(self, context: StepContext) -> list[Op]:
        found, reason = self.search(context.module)
        if not found and self.count is None and self.index is None:
            raise NoEffect(f"nothing matches: {reason}", fix="loosen the conditions, or add 'optional: true'")
        outcome = f"the step finds {counted(len(found), 'op')}: {reason or census(found)}"
        if self.count not in (None, len(found)):
            cause = f"'count' is {self.count}, but {outcome}"
            raise Refused(cause, found[0] if found else None, "change the conditions or 'count'")
        if self.index is None:
            return found
        if not -len(found) <= self.index < len(found):
            cause = f"'index' is {self.index}, but {outcome}"
            raise Refused(cause, found[-1] if found else None, "indices count from 0, and -1 is the last")
        return [found[self.index]]


def _by_position(op: str, key: str) -> Upstream:
    """An op that takes the position of an operand or a result, in brackets after its target."""

    def checked(index: int) -> int:
        if index < 0:
            raise BadInput("MLIR cannot count operands or results from the end", fix="give the position from the start")
        return index

    return Upstream(
        op,
        ["{target}", "{position}"],
        consumes={},
        imported=lambda fields: {key: checked(*fields.pop("position")), **fields},
        exported=lambda fields: {"position": [checked(fields.pop(key, 0))], **fields},
    )


class Producer(Selecting, name="producer", group="Select", effect="reads"):
    """Find the op that computes an operand of each target."""

    target: Op = option("The ops whose operand it is.")
    operand: int = option("The operand's position: inputs first, then outputs; -1 is the last.", default=0)
    nearest: Literal["contraction", "reduction"] | None = option(
        "Go on through the operands of producers, up to the nearest op of this kind. Loops end the search.",
        default=None,
    )

    example = Example("dense", "- match: {op: linalg.matmul, as: mm}\n- producer: {target: mm, operand: 2, as: fill}")
    mlir = _by_position("transform.get_producer_of_operand", "operand")

    def select(self, context: StepContext) -> list[Op]:
        operands = self.target.operands
        if not -len(operands) <= self.operand < len(operands):
            cause = f"{self.target.name} has {len(operands)} operands, so there is no operand {self.operand}"
            raise Refused(cause, self.target, "operands count from 0")
        if producer := operands[self.operand].producer:
            return [self._nearest(producer, self.nearest) if self.nearest else producer]
        computed = [f"{i} ({value.producer.name})" for i, value in enumerate(operands) if value.producer]
        fix = f"the operands with a producer are: {', '.join(computed)}" if computed else "remove the step"
        cause = f"operand {self.operand} is an argument of a function or loop: no op computes it"
        raise Refused(cause, self.target, fix)

    def _nearest(self, producer: Op, kind: str) -> Op:
        queue, seen = [producer], {producer}
        for op in queue:
            if FAMILIES[kind].includes(op):
                return op
            sources = () if isinstance(op, Loop) else (value.producer for value in op.operands)
            queue += (new := [source for source in dict.fromkeys(sources) if source and source not in seen])
            seen.update(new)
        cause = f"operand {self.operand} of {self.target.name} is computed from no op of the kind '{kind}'"
        raise NoEffect(cause, self.target, "give another kind, or add 'optional: true'")


class Consumers(Selecting, name="consumers", group="Select", effect="reads"):
    """Find the ops that use a result of each target, in the order of the text."""

    target: Op = option("The ops whose result it is.")
    result: int = option("The result's position; -1 is the last.", default=0)

    example = Example("dense", "- match: {op: linalg.matmul, as: mm}\n- consumers: {target: mm, as: bias}")
    mlir = _by_position("transform.get_consumers_of_result", "result")

    def select(self, context: StepContext) -> list[Op]:
        if not -len(self.target.results) <= self.result < len(self.target.results):
            cause = f"{self.target.name} has {len(self.target.results)} results, so there is no result {self.result}"
            raise Refused(cause, self.target, "results count from 0")
        if not (users := self.target.results[self.result].users):
            raise NoEffect(f"nothing uses result {self.result}", self.target, "remove the step")
        return in_program_order(users)


def _imported_parent(fields: Fields) -> Fields:
    if fields.pop("isolated", False) and not set(listed(fields.setdefault("op", ISOLATED_OPS))) <= set(ISOLATED_OPS):
        raise BadInput(f"no {fields['op']} is isolated from above", fix="remove op_name or isolated_from_above")
    return fields


def _exported_parent(fields: Fields) -> Fields:
    names = listed(fields.pop("op", None))
    if sorted(names) == sorted(ISOLATED_OPS):
        return fields | {"isolated": True}
    if len(names) > 1:
        raise BadInput("MLIR finds a parent by one op name, not by several", fix="give one")
    return fields | {"op": names[0]} if names else fields


class Parent(Selecting, Filtered, name="parent", group="Select", effect="reads"):
    """Find, for each target, the closest op around it that meets every condition given."""

    target: Ops = option("The inner ops.")
    level: int = option("1 is the closest such op, 2 the next one out.", default=1, minimum=1)
    unique: bool = option("List an op once, even if it is around several targets.", default=False)

    example = Example(
        "matmul",
        "- match: {op: linalg.matmul, as: mm}\n"
        "- tile: {target: mm, sizes: [32, 32]}\n"
        "- parent: {target: mm, kind: loop, level: 2, as: rows}",
    )
    mlir = Upstream(
        "transform.get_parent_op",
        attributes={
            "op_name: str": "op",
            "isolated_from_above: unit": "isolated",
            "nth_parent: int": "level",
            "deduplicate: unit": "unique",
            "allow_empty_results: unit": KEPT,
        },
        consumes={},
        imported=_imported_parent,
        exported=_exported_parent,
    )

    def select(self, context: StepContext) -> list[Op]:
        found = []
        for op in self.target:
            fitting, reason = self.filtered(list(op.ancestors()))
            if len(fitting) < self.level:
                cause = f"{op.name} has {len(fitting)} such ops around it, not {self.level}"
                raise Refused(f"{cause}: {reason}" if reason else cause, op, "tile it first, or loosen the conditions")
            found.append(fitting[self.level - 1])
        return list(dict.fromkeys(found)) if self.unique else found


class SplitHandle(Step, name="split_handle", group="Select", effect="reads"):
    """Give each op of a handle a name of its own. There must be as many names as ops."""

    target: Entries = option("The handle to split. It may also hold SSA values or attributes.")
    as_ = results("A name for each op; `_` leaves one out.")

    example = Example(
        "dense", "- match: {op: linalg.generic, as: ops}\n- split_handle: {target: ops, as: [bias, relu]}"
    )
    mlir = Upstream(
        "transform.split_handle",
        attributes={
            "overflow_result: int": KEPT,
            "fail_on_payload_too_small: bool": KEPT,
            "pass_through_empty_handle: bool": KEPT,
        },
        results=["*as"],
        consumes={},
    )

    def apply(self, rw: Rewriter) -> Done:
        if len(self.target) != len(self.as_):
            held = f"{counted(len(self.target), 'op')} ({entries_text(self.target)})"
            cause = f"the handle holds {held}, but 'as' has {counted(len(self.as_), 'name')}"
            first = self.target[0] if isinstance(self.target[0], Op) else None
            raise Refused(cause, first, "give one name for each op; '_' leaves one out")
        return Done(entries_text(self.target), as_=[[entry] for entry in self.target])

    @classmethod
    def check(cls, fields: Fields) -> None:
        if not fields.get("as"):
            raise BadInput("'split_handle' needs the field 'as'", fix="name each op, as in 'as: [first, second]'")


class MergeHandles(Selecting, name="merge_handles", group="Select", effect="reads"):
    """Join handles into one, in order."""

    handles: tuple[Entries, ...] = option("The handles to join: of ops, SSA values or attributes. Some may be empty.")
    unique: bool = option("List an op once, even if several handles hold it.", default=False)
    repeat_for: Ops | None = option("List them all again for each op of this handle.", default=None)

    takes_empty = True
    mlir_names = ("transform.merge_handles", "transform.replicate")
    example = Example(
        "dense",
        "- match: {op: linalg.fill, as: fill}\n"
        "- match: {op: linalg.generic, as: rest}\n"
        "- merge_handles: {handles: [fill, rest], as: cheap}",
    )

    def select(self, context: StepContext) -> list[Op]:
        times = 1 if self.repeat_for is None else len(self.repeat_for)
        check_handle_size(sum(map(len, self.handles)) * times)
        merged = [op for ops in self.handles for op in ops] * times
        return list(dict.fromkeys(merged)) if self.unique else merged

    def run(self, context: StepContext) -> Done:
        if all(isinstance(entry, Op) for entries in self.handles for entry in entries):
            return super().run(context)
        return Done(entries_text(merged := self.select(context)), as_=merged)
