"""Translating a script's ops one by one: their SSA values, their types, and the ops that steps declare."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, Literal, NamedTuple

from transform_dsl.errors import BadInput, counted, did_you_mean
from transform_dsl.ir import I64, Attribute, Scalar
from transform_dsl.recipe import limits
from transform_dsl.recipe.declare import Fields, Step, listed
from transform_dsl.recipe.declare.values import Names
from transform_dsl.recipe.mlir.clauses import Use, read_clauses
from transform_dsl.recipe.mlir.counterparts import importable, imported_from
from transform_dsl.recipe.mlir.importing.script import HOLDS_REGIONS, Region, ScriptOp
from transform_dsl.recipe.mlir.importing.tidy import ROOT
from transform_dsl.recipe.model.document import Row
from transform_dsl.recipe.model.recipe import located_at
from transform_dsl.recipe.upstream import KEPT, PREFIX, FromParameter, Upstream, no_counterpart
from transform_dsl.syntax import attribute_text

Sort = Literal["ops", "values", "parameters"]


class Handle(str):
    """The name of the recipe's handle that one SSA value stands for."""

    consumed_by: ScriptOp | None = None
    sort: Sort = "ops"

    def holding(self, sort: Sort) -> Handle:
        """The same name, for another SSA value."""
        (other := Handle(self)).sort = sort
        return other


class Constant(NamedTuple):
    """A transform parameter whose values are known."""

    values: list[Attribute]
    sort: Sort = "parameters"


Meaning = Handle | Constant
Importer = Callable[["Translator", ScriptOp, Fields], Sequence[Meaning]]

_IMPORTERS: dict[str, tuple[Upstream, Importer]] = {}
_NEED_NO_OPERAND = {PREFIX + name for name in ("print", "sequence", "alternatives", "include", "param.constant")}
_HANDLE_TYPE = re.compile(r'!transform\.any_op|!pdl\.operation|!transform\.op<"([^"]*)">')
_SORTS: dict[Sort, re.Pattern[str]] = {
    "ops": _HANDLE_TYPE,
    "values": re.compile(r"!transform\.any_value"),
    "parameters": re.compile(r"!transform\.(any_param|param<\w+>|affine_map|type)"),
}
# These end in a function type just if they have results.
_SEMI_FUNCTIONS = {f"{PREFIX}match.structured{name}" for name in ("", ".dim", ".input", ".init")}


def sort_of(type: str) -> Sort:
    for sort, pattern in _SORTS.items():
        if pattern.fullmatch(type):
            return sort
    raise no_counterpart(f"the type {type}", "use !transform.any_op, !transform.any_value or !transform.any_param")


def aliased(meaning: Meaning) -> Meaning:
    """The meaning of a block argument or a result that gets this one. Each SSA value is consumed by itself."""
    return meaning.holding(meaning.sort) if isinstance(meaning, Handle) else meaning


def as_written(attribute: Attribute) -> int | str:
    """An attribute as the step `constants` takes it."""
    is_number = isinstance(attribute, Scalar) and attribute.type == I64
    return int(attribute.value) if isinstance(attribute, Scalar) and is_number else attribute_text(attribute)


def importer(name: str, *syntax: str, **details: Any) -> Callable[[Importer], Importer]:
    """Register the function that translates an op. It gets the op's fields, and gives the meanings of its results.

    `syntax` and `details` are those of an `Upstream`.
    """

    def register(function: Importer) -> Importer:
        _IMPORTERS[PREFIX + name] = Upstream(PREFIX + name, syntax, **details), function
        return function

    return register


@dataclass
class Block:
    """Where steps go, and the meaning and type of each SSA value there."""

    values: ChainMap[str, tuple[Meaning, str]] = field(default_factory=ChainMap)
    steps: Row = field(default_factory=Row)
    suppresses: bool = False  # failures(suppress): each step is optional


class Translator:
    _current: ScriptOp  # the op that was met last

    def __init__(self, is_in_payload: bool) -> None:
        self.is_in_payload = is_in_payload
        self.declared = {form.op: (step, form) for step, form in reversed(list(importable(Upstream)))}
        self.named: dict[str, ScriptOp] = {}  # the script's named sequences
        self.including: list[str] = []  # those that are being translated
        self.sequences: dict[str, Fields] = {}  # the recipe's
        self.sequence_names: dict[str, str] = {}
        self.names, self.block = Names({ROOT, "_"}), Block()
        self.regions: list[tuple[ScriptOp, Region]] = []  # those that are being translated, each after its op
        self._op_count = 0

    def check_name(self, name: str) -> None:
        if name not in self.declared and name not in _IMPORTERS:
            close = get_close_matches(name, [*self.declared, *_IMPORTERS], 1, cutoff=0.94)  # they share long prefixes
            raise no_counterpart(name, *[f"did you mean '{known}'?" for known in close])

    # Values

    def _look_up(self, use: Use) -> tuple[Meaning, str]:
        name = use.name.removesuffix("#0")
        if use.name not in self.block.values:
            known = (name.removesuffix("#0") for name in self.block.values)
            raise BadInput(f"{name} is not defined", fix=did_you_mean(name, known) or "define it before its use")
        meaning, type = self.block.values[use.name]
        if isinstance(meaning, Handle) and (consumer := meaning.consumed_by):
            cause = f"{name} is used after {consumer.name} on line {consumer.location.line} has consumed it"
            raise BadInput(cause, fix="use a result of that op, or match again")
        return meaning, type

    def meaning(self, use: object, *sorts: Sort) -> Meaning:
        """What an operand stands for. It must be of one of the `sorts`, if any is given."""
        if not isinstance(use, Use):
            raise BadInput("expected an SSA value", fix="give a handle, such as %ops")
        found = self._look_up(use)[0]
        if sorts and found.sort not in sorts:
            cause = f"expected a handle to {' or '.join(sorts)}, but {use.name.removesuffix('#0')} holds {found.sort}"
            raise BadInput(cause, fix="give such a handle")
        return found

    def handle(self, use: object, sort: Sort = "ops") -> Handle:
        return self.named_handle(self.meaning(use, sort))

    def named_handle(self, meaning: Meaning) -> Handle:
        """Constants stand in place where they can. This gives them a handle, for where they cannot."""
        if isinstance(meaning, Handle):
            return meaning
        handle = self.fresh("", "constants", "parameters")
        self.emit(self._current, "constants", {"values": list(map(as_written, meaning.values)), "as": handle})
        return handle

    def scope(self, use: object) -> Handle:
        """A handle to ops that a pass or a clean-up works inside."""
        if (handle := self.handle(use)) == ROOT and self.is_in_payload:
            cause = "MLIR cannot transform the module that holds the script itself"
            raise BadInput(cause, fix="match the functions, and give their handle")
        return handle

    def resolved(self, item: Any, in_list: bool = False) -> Any:
        """An item with handles' names and integers in place of SSA values."""
        if isinstance(item, list) and in_list:
            raise no_counterpart("a scalable size, in brackets of its own,", "give a plain size")
        if isinstance(item, list):
            return [self.resolved(entry, in_list=True) for entry in item]
        if not isinstance(item, Use):
            return item
        found = self.meaning(item)
        if isinstance(found, Handle) or (in_list and len(found.values) != 1):
            return self.named_handle(found)
        numbers = [FromParameter(v.value) for v in found.values if isinstance(v, Scalar) and not v.type.is_float]
        if len(numbers) != len(found.values):
            raise BadInput(f"{item.name.removesuffix('#0')} is a size, but not an integer", fix="give it one")
        return numbers[0] if len(numbers) == 1 else numbers

    def fresh(self, value: str, hint: str, sort: Sort = "ops") -> Handle:
        """A name after the SSA value's, or after `hint` if that is just a number."""
        name, _, index = value.removeprefix("%").partition("#")
        name = hint if re.fullmatch(r"(arg)?\d*", name) else name + index.lstrip("0")
        return Handle(self.names.fresh(name)).holding(sort)

    # Steps and regions

    def emit(self, op: ScriptOp, name: str, fields: Fields) -> None:
        self.block.steps.add({name: fields | {"optional": True} if self.block.suppresses else fields}, op.location)

    def expect_type(self, op: ScriptOp, handle: Meaning, type: str) -> None:
        """A handle of the type `!transform.op<"name">` may hold only such ops."""
        if sort_of(type) != handle.sort:
            raise BadInput(f"the type {type} is not one of a handle to {handle.sort}", fix="correct the type")
        if (found := _HANDLE_TYPE.fullmatch(type)) and found[1] is not None:
            self.emit(op, "expect", {"target": handle, "op": found[1], KEPT: {"op": "cast"}})

    @contextmanager
    def entering(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        yield block
        self.block = outer

    def inline(self, op: ScriptOp, region: Region, arguments: Sequence[Meaning]) -> list[Meaning]:
        """Add the steps of the op's region to the current block, and give what it yields."""
        self.regions.append((op, region))
        if len(self.regions) > limits.INCLUDE_DEPTH:
            raise BadInput(f"regions and includes nest more than {limits.INCLUDE_DEPTH} deep", fix="merge some of them")
        if len(arguments) != len(region.arguments):
            cause = f"{op.name} passes {counted(len(arguments), 'value')} to a block that takes {len(region.arguments)}"
            raise BadInput(cause, fix="make them agree; a script's entry takes the payload's root alone")
        if op.uses:
            require_types(f"the arguments of {op.name}'s block", [a.type for a in region.arguments], op.operand_types)
        values = {argument.name: (meaning, argument.type) for argument, meaning in zip(region.arguments, arguments)}
        with self.entering(replace(self.block, values=self.block.values.new_child(values))):
            for inner in region.ops:
                self._translate(inner)
            yielded = [self._look_up(use) for use in region.yielded]
        if end := region.terminator:
            with located_at(end.location):
                if ("structured" in end.name) != ("structured" in op.name):
                    raise BadInput(f"{end.name} cannot end the block of {op.name}", fix="use the yield of that op")
                require_types(f"the operands of {end.name}", [type for _, type in yielded], end.operand_types)
        require_types(f"the values that {op.name}'s block yields", [type for _, type in yielded], op.result_types)
        self.regions.pop()
        return [meaning for meaning, _ in yielded]

    def _translate(self, op: ScriptOp) -> None:
        self._op_count, self._current = self._op_count + 1, op
        with located_at(op.location):
            if self._op_count > limits.STEPS:
                raise BadInput(f"with includes expanded, the script has over {limits.STEPS:,} ops", fix="include less")
            self.check_name(op.name)
            form, function = _IMPORTERS.get(op.name) or (self.declared[op.name][1], Translator.declared_op)
            fields = read_clauses(form, op.items)
            self._check_signature(op, form)
            results = function(self, op, fields)
            if len(results) != len(op.results):
                cause = f"{op.name} has {counted(len(results), 'result')} here, not {len(op.results)}"
                raise BadInput(cause, fix="give a name and a type for each; a tile size of 0 makes no loop")
            is_forwarded = bool(op.regions) or op.name in (PREFIX + "include", PREFIX + "merge_handles")
            for position, (meaning, type) in enumerate(zip(results, op.result_types), 1):
                if not is_forwarded and position >= len(form.typed):
                    self.expect_type(op, meaning, type)
        self.block.values.update(zip(op.results, zip(results, op.result_types)))

    def _check_signature(self, op: ScriptOp, form: Upstream) -> None:
        types = [self._look_up(use)[1] for use in op.uses]
        if not types and op.name not in _NEED_NO_OPERAND:
            raise BadInput(f"{op.name} needs a handle", fix=f"the syntax is: {' '.join(form.syntax)}")
        if op.regions and op.name not in HOLDS_REGIONS:
            raise BadInput(f"{op.name} takes no region", fix="remove the braces, or write an attribute in them")
        is_bare = not op.results if op.name in _SEMI_FUNCTIONS else form.bare_type
        if op.has_function_type == is_bare and op.name != PREFIX + "sequence":
            spelling = "its operands' types alone" if is_bare else "a function type"
            raise BadInput(f"{op.name} must end in {spelling}", fix="write it as mlir-opt prints it")
        has_one_type = op.name in (PREFIX + "merge_handles", PREFIX + "match.param.cmpi")  # for all its operands
        require_types(f"the operands of {op.name}", types, op.operand_types * (len(types) if has_one_type else 1))
        if op.name in (PREFIX + "sequence", PREFIX + "alternatives") and set(map(sort_of, op.result_types)) - {"ops"}:
            raise BadInput(f"{op.name} can only give handles to ops", fix="use transform.include, which gives any")
        wanted = [f'!transform.op<"{name}">' for name in form.typed]
        require_types(f"the handles of {op.name}", [*types, *op.result_types][: len(wanted)], wanted)

    def declared_op(self, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
        """Translate an op that a step declares."""
        step, form = self.declared[op.name]
        if not form.consumes and step.effect != "reads":
            self.scope(fields.get("target"))
        for key in form.consumes:
            for use in listed(fields.get(key)):
                self.meaning(use, "ops")
        fields = {key: self.resolved(value) for key, value in fields.items()}
        for handle in (handle for key in form.consumes for handle in listed(fields.get(key))):
            handle.consumed_by = op
        results = self._name_results(op, form, fields, _result_hint(step, fields))
        try:
            fields = {**form.when, **form.imported(form.checked(fields)), **form.implies}
        except (LookupError, TypeError, ValueError, AttributeError) as error:  # the hooks assume valid MLIR
            fix = f"the syntax is: {' '.join(form.syntax)}"
            raise BadInput(f"{op.name} is malformed: {error}", fix=fix) from None
        if imported_from(step, fields) is not form:
            fields[KEPT] = {"op": op.name.removeprefix(PREFIX), **fields.get(KEPT, {})}
        self.emit(op, step.name, fields)
        return results

    def _name_results(self, op: ScriptOp, form: Upstream, fields: Fields, hint: str) -> list[Meaning]:
        """Give a handle for each result that MLIR's op has with these fields, and name it in them."""
        rows = sum(key.startswith("*") for key in form.results)
        row_length = max((len(op.results) - len(form.results)) // (rows or 1) + 1, 1)
        if form.count and isinstance(fields.get("sizes", []), list):
            row_length = form.count(fields)
        slots = [slot for slot in form.results for _ in range(row_length if slot.startswith("*") else 1)]
        handles: list[Meaning] = []
        for key, value in zip(slots, [*op.results, *[""] * len(slots)]):
            name = key.lstrip("*")
            if key in fields:  # it hands that handle back
                handles.append(Handle(fields[key]))
            else:
                handles.append(handle := self.fresh(value, hint if name == "as" else name.removesuffix("s")))
                fields[name] = [*fields.get(name, []), handle] if key.startswith("*") else handle
        return handles


def require_types(what: str, actual: Sequence[str], wanted: Sequence[str]) -> None:
    if list(actual) != list(wanted):
        cause = f"{what} have the types ({', '.join(actual)}), not ({', '.join(wanted)})"
        raise BadInput(cause, fix="make the types agree; transform.cast changes a handle's type")


def _result_hint(step: type[Step], fields: Fields) -> str:
    if isinstance(names := fields.get("op"), list) and len(names) == 1:
        return str(names[0]).rpartition(".")[2]
    hints = {"match": "ops", "split_handle": "part"}
    return hints.get(step.name, step.name if step.effect == "reads" else f"after_{step.name}")
