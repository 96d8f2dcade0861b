"""A transform-dialect script as recipe data, whose locations are the script's lines."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, NamedTuple

from transform_dsl.errors import BadInput, Location, did_you_mean
from transform_dsl.recipe import limits
from transform_dsl.recipe.declare import Fields, Step, listed, shown
from transform_dsl.recipe.declare.upstream import ImportAs, Upstream
from transform_dsl.recipe.declare.values import Names
from transform_dsl.recipe.mlir.clauses import no_counterpart, read_clauses
from transform_dsl.recipe.mlir.counterparts import Counterparts
from transform_dsl.recipe.mlir.script import (
    ENTRY,
    FOLLOW_TAG,
    PREFIX,
    Region,
    ScriptOp,
    Symbol,
    Use,
    Word,
    located_at,
    read_script,
    used_values,
)
from transform_dsl.recipe.mlir.tidy import ROOT, tidy
from transform_dsl.recipe.model.document import Row
from transform_dsl.recipe.model.schema import VERSION


class Handle(str):
    """The name of a recipe's handle."""


class Constant(NamedTuple):
    """A transform parameter whose values are known."""

    values: list[Any]


class Count(NamedTuple):
    """A transform parameter that holds the size of a handle."""

    handle: Handle


class Unavailable(NamedTuple):
    """A result that its step does not give."""

    what: str


Meaning = Handle | Constant | Count | Unavailable


@dataclass
class _Block:
    """Where steps go, and what SSA values mean there."""

    values: ChainMap[str, Meaning] = field(default_factory=ChainMap)
    steps: Row = field(default_factory=Row)
    suppresses: bool = False  # failures(suppress): each step is optional


def script_as_data(text: str, file: str) -> dict[str, Any]:
    importer = _Importer()
    return importer.recipe(read_script(text, file, importer.check_name), Location(file, 1))


class _Importer:
    def __init__(self) -> None:
        self.counterparts = Counterparts()
        self.named: dict[str, ScriptOp] = {}
        self.used: set[str] = set()
        self.sequences: dict[str, Fields] = {}
        self.sequence_names: dict[str, str] = {}
        self.names = Names({ROOT, "_"})
        self.tags: dict[str, Meaning] = {}
        self.active: list[str] = []
        self.block, self.count, self.depth = _Block(), 0, 0
        self.special: dict[str, Callable[[ScriptOp], Sequence[Meaning]]] = {
            "alternatives": self.alternatives,
            "annotate": self.annotate,
            "apply_patterns": self.apply_patterns,
            "apply_registered_pass": self.registered_pass,
            "cast": self.cast,
            "foreach": self.foreach,
            "include": self.include,
            "match.param.cmpi": self.compare,
            "merge_handles": self.merge,
            "num_associations": lambda op: [Count(self.handle(op))],
            "param.constant": lambda op: [Constant(op.items[:1])],
            "sequence": self.sequence,
        }

    def check_name(self, name: str) -> None:
        known = [*self.counterparts.ops, *(PREFIX + special for special in self.special)]
        if name not in known:
            close = get_close_matches(name, known, 1, cutoff=0.94)  # all transform ops look much alike
            fix = f"did you mean '{close[0]}'?" if close else "remove it, or run it in mlir-opt"
            raise BadInput(f"{name} has no counterpart in recipes", fix=fix)

    def recipe(self, ops: list[ScriptOp], start: Location) -> dict[str, Any]:
        self.used = set(used_values(ops))
        for op in ops:
            if op.name == PREFIX + "named_sequence" and self.named.setdefault(op.items[0].name, op) is not op:
                raise op.error(f"@{op.items[0].name} is defined twice", "keep one script in the file")
        anonymous = [op for op in ops if op.name != PREFIX + "named_sequence"]
        entries = [self.named[ENTRY]] if ENTRY in self.named else anonymous
        if len(entries) != 1 or not entries[0].regions:
            fix = f"give it one 'transform.named_sequence @{ENTRY}'"
            raise BadInput("the file has no transform script to start from", start, fix)
        entry = entries[0]
        if entry.name not in (PREFIX + "sequence", PREFIX + "named_sequence"):
            raise entry.error(f"{entry.name} has no counterpart in recipes", f"start from @{ENTRY}")
        self.block.suppresses = "suppress" in entry.items
        self.inline(entry, entry.regions[0], [Handle(ROOT)])
        sequences = {"sequences": self.sequences} if self.sequences else {}
        return tidy({"version": VERSION, "allow_noop": True, **sequences, "steps": self.block.steps})

    # Values and steps

    def meaning(self, use: Use) -> Handle | Constant | Count:
        if (found := self.block.values.get(use.name)) is None:
            name, known = use.name.removesuffix("#0"), (name.removesuffix("#0") for name in self.block.values)
            raise BadInput(f"{name} is not defined", fix=did_you_mean(name, known) or "define it before its use")
        if isinstance(found, Unavailable):
            raise BadInput(f"{found.what} has no counterpart in recipes", fix="match that op instead")
        return found

    def handle(self, op: ScriptOp) -> Handle:
        """Its first operand."""
        if not op.uses or not isinstance(found := self.meaning(op.uses[0]), Handle):
            raise BadInput(f"{op.name} needs a handle to ops", fix="give it one")
        return found

    def resolved(self, item: Any, in_list: bool = False) -> Any:
        """An item with handles' names and constants in place of SSA values."""
        if isinstance(item, Use):
            found = self.meaning(item)
            if isinstance(found, Count) or (isinstance(found, Constant) and in_list and len(found.values) != 1):
                raise no_counterpart("a parameter that differs from op to op")
            return found if isinstance(found, Handle) else found.values[0] if len(found.values) == 1 else found.values
        if isinstance(item, list):
            return [self.resolved(entry, in_list=True) for entry in item]
        return {key: self.resolved(entry) for key, entry in item.items()} if isinstance(item, dict) else item

    def fresh(self, value: str, hint: str) -> Handle:
        """A name after the SSA value's, or after `hint` if that is just a number."""
        name, _, index = value.removeprefix("%").partition("#")
        return Handle(self.names.fresh(hint if re.fullmatch(r"(arg)?\d*", name) else name + index.lstrip("0")))

    def emit(self, op: ScriptOp, name: str, fields: Fields) -> None:
        steps = self.block.steps
        steps.at[len(steps)] = op.location
        steps.append({name: fields | {"optional": True} if self.block.suppresses else fields})

    @contextmanager
    def entering(self, block: _Block) -> Iterator[_Block]:
        outer, self.block = self.block, block
        yield block
        self.block = outer

    def inline(self, op: ScriptOp, region: Region, arguments: Sequence[Meaning]) -> list[Meaning]:
        """Add the region's steps to the current block, and give what it yields."""
        self.depth += 1
        if self.depth > limits.INCLUDE_DEPTH:
            raise op.error(f"regions and includes nest more than {limits.INCLUDE_DEPTH} deep", "merge some of them")
        if len(arguments) != len(region.arguments):
            cause = f"{op.name} passes {len(arguments)} values to a block of {len(region.arguments)} arguments"
            raise op.error(cause, "make them agree; a script's entry takes the payload's root alone")
        with self.entering(
            replace(self.block, values=self.block.values.new_child(dict(zip(region.arguments, arguments))))
        ):
            for inner in region.ops:
                self.translate(inner)
            with located_at(op):
                yielded: list[Meaning] = [self.meaning(use) for use in region.yielded]
        self.depth -= 1
        return yielded

    def translate(self, op: ScriptOp) -> None:
        self.count += 1
        if self.count > limits.STEPS:
            raise op.error(f"with includes expanded, the script has more than {limits.STEPS:,} ops", "include less")
        with located_at(op):
            results = self.special.get(op.name.removeprefix(PREFIX), self.declared)(op)
            if op.results and len(op.results) != len(results):
                raise BadInput(f"{op.name} has {len(results)} results here, not {len(op.results)}", fix="name each one")
        self.block.values.update(zip(op.results, results))

    # Ops that steps declare

    def declared(self, op: ScriptOp) -> Sequence[Meaning]:
        self.check_name(op.name)
        if op.regions:
            raise BadInput(f"{op.name} takes no region", fix="remove the braces, or write an attribute in them")
        items = [self.resolved(item) for item in op.items]
        if tagged := [self.tags[tag] for item in items if isinstance(item, dict) for tag in item if tag in self.tags]:
            return tagged
        if op.name == PREFIX + "split_handle" and op.uses and isinstance(split := self.meaning(op.uses[0]), Constant):
            return [Constant([value]) for value in split.values]
        refusals = []
        for step, counterpart in self.counterparts.ops[op.name]:
            try:
                return self.read_as(op, items, step, counterpart)
            except BadInput as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def read_as(self, op: ScriptOp, items: list[Any], step: type[Step], way: Upstream | ImportAs) -> Sequence[Meaning]:
        form = way.form if isinstance(way, ImportAs) else way
        fields = read_clauses(form, items, lambda item: isinstance(item, Handle))
        results = self.name_results(op, form, fields, _result_hint(step, fields))
        try:
            fields = form.imported(fields) if form.imported else fields
            steps = way.expand(fields) if isinstance(way, ImportAs) else [(step.name, {**form.when, **fields})]
        except (LookupError, TypeError, ValueError, AttributeError) as error:  # the hooks assume valid MLIR
            raise BadInput(
                f"{op.name} is malformed: {error}", fix=f"write: {op.name} {' '.join(form.syntax)}"
            ) from None
        for name, step_fields in steps:
            self.emit(op, name, step_fields)
        return results

    def name_results(self, op: ScriptOp, form: Upstream, fields: Fields, hint: str) -> list[Meaning]:
        if not op.results:
            return []
        spare, meanings = len(op.results) - sum(not key.startswith("*") for key in form.results), list[Meaning]()
        slots = [slot for slot in form.results for _ in range(spare if slot.startswith("*") else 1)]
        for key, value in zip(slots, op.results):
            name = key.lstrip("*")
            if name == "_":
                meanings.append(Unavailable(f"result {len(meanings)} of {op.name}"))
            elif name in fields and not key.startswith("*"):
                meanings.append(
                    fields[name] if isinstance(fields[name], Handle) else Unavailable(f"a result of {op.name}")
                )
            else:
                meanings.append(handle := self.fresh(value, hint if name == "as" else name.removesuffix("s")))
                given = handle if value in self.used else "_"
                fields[name] = [*fields.get(name, []), given] if key.startswith("*") else handle
        return meanings

    # Ops with a meaning of their own

    def cast(self, op: ScriptOp) -> Sequence[Meaning]:
        source = self.meaning(op.uses[0]) if op.uses else self.handle(op)
        if name := re.search(r'to\s+!transform\.op<"([^"]*)">', op.types):
            self.emit(op, "expect", {"target": self.handle(op), "op": name[1]})
        return [source]

    def merge(self, op: ScriptOp) -> Sequence[Meaning]:
        parts = [self.meaning(use) for use in op.uses]
        if constants := [part for part in parts if isinstance(part, Constant)]:
            values = [value for constant in constants for value in constant.values]
            if len(constants) < len(parts) or "deduplicate" in op.items or len(values) > limits.NESTING:
                raise no_counterpart("this merge of parameters")
            return [Constant(values)]
        merged = self.fresh("".join(op.results[:1]), "merged")
        unique = {"unique": True} if "deduplicate" in op.items else {}
        self.emit(op, "merge_handles", {"handles": self.resolved(op.uses), **unique, "as": merged})
        return [merged]

    def annotate(self, op: ScriptOp) -> Sequence[Meaning]:
        tag = op.items[-1] if op.items else None
        if not (isinstance(tag, str) and tag.startswith(FOLLOW_TAG)):
            raise no_counterpart(op.name)
        self.tags.setdefault(tag, self.handle(op))
        return []

    def compare(self, op: ScriptOp) -> Sequence[Meaning]:
        match [self.meaning(item) if isinstance(item, Use) else item for item in op.items]:
            case [Word() as word, Count(handle), Constant([int(bound)])] if word in _COMPARISONS:
                key, shift = _COMPARISONS[word]
                self.emit(op, "expect", {"target": handle, key: bound + shift})
                return []
        raise no_counterpart(f"{op.name}, other than of a handle's size with a constant,")

    def apply_patterns(self, op: ScriptOp) -> Sequence[Meaning]:
        attributes = {key: value for item in op.items if isinstance(item, dict) for key, value in item.items()}
        for name in attributes.keys() - {"apply_cse"}:
            raise no_counterpart(f"the attribute '{name}' of {op.name}")
        steps: list[tuple[str, Fields]] = []
        for inner in (inner for region in op.regions for inner in region.ops):
            name = inner.name.removeprefix(f"{op.name}.")
            if name not in self.counterparts.pattern_sets or any(inner.items):
                what = f"the pattern set {inner.name}" + (
                    " with options" if name in self.counterparts.pattern_sets else ""
                )
                raise inner.error(f"{what} has no counterpart in recipes", "remove it, or run it in mlir-opt")
            step, sets = self.counterparts.pattern_sets[name]
            steps += [] if (step.name, sets.when) in steps else [(step.name, dict(sets.when))]
        steps.sort(key=lambda step: step[0] == "canonicalize")  # MLIR applies the sets together
        for name, fields in (steps or [("dce", {})]) + [("cse", {})] * len(attributes):
            self.emit(op, name, {"target": self.handle(op), **fields})
        return []

    def registered_pass(self, op: ScriptOp) -> Sequence[Meaning]:
        name = next((item for item in op.items if type(item) is str), "")
        options = {k: v for item in op.items if isinstance(item, dict) for k, v in self.resolved(item).items()}
        for step, registered in self.counterparts.passes.get(name, ()):
            if options == registered.options:
                target = self.handle(op)
                if registered.matching:
                    target = Handle(self.names.fresh("ops"))
                    self.emit(op, "match", {"within": self.handle(op), **registered.matching, "as": target})
                self.emit(op, step.name, {"target": target, **registered.when})
                return [self.handle(op)]
        raise no_counterpart(f"the pass {shown(name)}" + (f" with the options {shown(options)}" if options else ""))

    # Control

    def sequence(self, op: ScriptOp) -> Sequence[Meaning]:
        with self.entering(replace(self.block, suppresses=self.block.suppresses or "suppress" in op.items)):
            return self.inline(op, _region(op), [self.meaning(use) for use in op.uses] or [Handle(ROOT)])

    def include(self, op: ScriptOp) -> Sequence[Meaning]:
        name = next((item.name for item in op.items if isinstance(item, Symbol)), "")
        if name not in self.named or not self.named[name].regions:
            fix = did_you_mean(name, self.named.keys() - {name}) or "define it in this file"
            raise BadInput(f"the sequence @{name} is not defined", fix=fix)
        if name in self.active:
            raise BadInput(f"the includes form a cycle: {' -> '.join([*self.active, name])}", fix="remove this one")
        arguments, body = [self.meaning(use) for use in op.uses], self.named[name].regions[0]
        suppresses = self.block.suppresses or "suppress" in op.items
        self.active.append(name)
        if suppresses or body.yielded or not all(isinstance(argument, Handle) for argument in arguments):
            with self.entering(_Block(steps=self.block.steps, suppresses=suppresses)):
                results = self.inline(op, body, arguments)
        else:
            results, inputs = [], self.define(op, name, body)
            if len(inputs) != len(arguments):
                raise BadInput(f"@{name} takes {len(inputs)} values, not {len(arguments)}", fix="make them agree")
            passed = {"inputs": dict(zip(inputs, arguments))} if inputs else {}
            self.emit(op, "include", {"sequence": self.sequence_names[name], **passed})
        self.active.pop()
        return results

    def define(self, op: ScriptOp, name: str, body: Region) -> list[Handle]:
        """Make a sequence of the recipe, once. Gives its inputs."""
        if name not in self.sequence_names:
            outer, self.names = self.names, Names({ROOT, "_"})
            inputs = [self.fresh(argument, "input") for argument in body.arguments]
            with self.entering(_Block()) as block:
                self.inline(op, body, inputs)
            self.names = outer
            self.sequence_names[name] = Names(set(self.sequences)).fresh(name)
            self.sequences[self.sequence_names[name]] = {"inputs": inputs, "steps": block.steps}
        return list(self.sequences[self.sequence_names[name]]["inputs"])

    def foreach(self, op: ScriptOp) -> Sequence[Meaning]:
        if len(op.uses) > 1:
            raise no_counterpart(f"{op.name} over several handles at once")
        current = self.fresh("".join(_region(op).arguments[:1]), "op")
        with self.entering(_Block(self.block.values)) as block:
            outputs = self.rename_yielded(op, self.inline(op, _region(op), [current]), None)
        fields = {
            "target": self.handle(op),
            "as": current,
            "outputs": list(dict.fromkeys(outputs)),
            "steps": block.steps,
        }
        self.emit(op, "foreach", fields)
        return outputs

    def alternatives(self, op: ScriptOp) -> Sequence[Meaning]:
        scope = self.handle(op) if op.uses else Handle(ROOT)
        names, options = [self.fresh(value, "chosen") for value in op.results], []
        for region in op.regions:
            with self.entering(_Block()) as block:
                yielded = self.inline(op, region, [scope])
                self.rename_yielded(op, yielded[: len(names)], names)
            options.append(block.steps)
        self.emit(op, "alternatives", {"options": options})
        return names

    def rename_yielded(self, op: ScriptOp, yielded: list[Meaning], names: list[Handle] | None) -> list[Handle]:
        """Give yielded handles their `names`. Without those, a handle that the block made keeps its own."""
        made = {name for entry in self.block.steps for fields in entry.values() for name in _names_in(fields)}
        renamed = []
        for position, handle in enumerate(yielded):
            if not isinstance(handle, Handle):
                raise no_counterpart(f"yielding a parameter from {op.name}")
            renamed.append(names[position] if names else handle if handle in made else self.fresh("", "gathered"))
            if renamed[-1] != handle:
                self.emit(op, "merge_handles", {"handles": [handle], "as": renamed[-1]})
        return renamed


_COMPARISONS = {
    "eq": ("count", 0),
    "ge": ("at_least", 0),
    "gt": ("at_least", 1),
    "le": ("at_most", 0),
    "lt": ("at_most", -1),
}


def _names_in(fields: Fields) -> list[str]:
    return [name for key in ("as", "loops", "outputs") for name in listed(fields.get(key))]


def _region(op: ScriptOp) -> Region:
    if len(op.regions) != 1:
        raise BadInput(f"{op.name} needs one region", fix="put its ops in braces")
    return op.regions[0]


def _result_hint(step: type[Step], fields: Fields) -> str:
    if isinstance(names := fields.get("op"), list) and len(names) == 1:
        return str(names[0]).rpartition(".")[2]
    return {"match": "ops", "split_handle": "part"}.get(
        step.name, step.name if step.effect == "reads" else f"after_{step.name}"
    )
