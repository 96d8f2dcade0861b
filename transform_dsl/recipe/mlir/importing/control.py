"""Importing the ops that hold or call other ops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from transform_dsl.errors import BadInput, did_you_mean
from transform_dsl.recipe.declare import Fields, fields_of, listed, shown
from transform_dsl.recipe.declare.values import Names
from transform_dsl.recipe.mlir.clauses import read_clauses
from transform_dsl.recipe.mlir.importing.script import Region, ScriptOp
from transform_dsl.recipe.mlir.importing.tidy import ROOT
from transform_dsl.recipe.mlir.importing.translator import (
    Block,
    Handle,
    Meaning,
    Translator,
    aliased,
    importer,
    require_types,
    sort_of,
)
from transform_dsl.recipe.model.document import Row
from transform_dsl.recipe.reference import step_named
from transform_dsl.recipe.upstream import KEPT, PREFIX, Upstream

CONSUMED, _READONLY = PREFIX + "consumed", PREFIX + "readonly"
_SEQUENCE = ("{*operands}", "failures({mode})")


def start(t: Translator, entry: ScriptOp) -> None:
    """Translate the script's entry, whose argument is the payload's module."""
    region, root = entry.regions[0], Handle(ROOT)
    if entry.name == PREFIX + "sequence":
        t.block.suppresses = is_suppressing(read_clauses(Upstream(entry.name, _SEQUENCE), entry.items))
    for argument in region.arguments[:1]:
        t.expect_type(entry, root, argument.type)
    t.inline(entry, region, [root])
    _check_read_only(region, [root])


def is_suppressing(fields: Fields) -> bool:
    if (mode := fields.get("mode")) not in ("suppress", "propagate"):
        raise BadInput(f"{shown(mode)} is not a failure mode", fix="write failures(propagate) or (suppress)")
    return bool(mode == "suppress")


def _check_read_only(region: Region, arguments: Sequence[Meaning]) -> None:
    for declared, argument in zip(region.arguments, arguments):
        if isinstance(argument, Handle) and (consumer := argument.consumed_by) and _READONLY in declared.marks:
            cause = f"{consumer.name} consumes {declared.name.removesuffix('#0')}, which is marked {_READONLY}"
            raise BadInput(cause, consumer.location, f"mark the argument {{{CONSUMED}}}")


def sole_region(op: ScriptOp) -> Region:
    if len(op.regions) != 1:
        raise BadInput(f"{op.name} needs one region", fix="put its ops in braces")
    return op.regions[0]


def in_place(t: Translator, op: ScriptOp, block: Block, fill: Callable[[], list[Meaning]]) -> Sequence[Meaning]:
    """Write a region's steps where the op stands. `fill` adds them to the block, and gives what the region yields.

    `block` has the values that they see, and the op's failure mode.
    """
    if block.suppresses or not t.block.suppresses:
        with t.entering(replace(block, steps=t.block.steps)):
            return fill()
    with t.entering(block):
        outputs = named_outputs(t, op, fill())
    t.emit(op, "foreach", until_failure(t, block.steps, outputs))
    return outputs


def until_failure(t: Translator, steps: Row, outputs: Sequence[Handle]) -> Fields:
    """The fields of an optional loop of one round. The first failure ends its steps, and those after it go on."""
    once = {"target": ROOT, "as": t.fresh("", "once"), "outputs": list(dict.fromkeys(outputs))}
    return once | {"steps": steps, "optional": True}


@importer("sequence", *_SEQUENCE)
def sequence(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    if not op.uses:
        raise BadInput(f"a nested {op.name} needs a handle", fix="give it the root")
    arguments = [t.meaning(use) for use in op.uses]
    block = Block(t.block.values, suppresses=is_suppressing(fields))
    return in_place(t, op, block, lambda: t.inline(op, sole_region(op), arguments))


@contextmanager
def calling(t: Translator, symbol: object) -> Iterator[ScriptOp]:
    """The named sequence that an op refers to, while it is being translated."""
    name = getattr(symbol, "name", "")
    if name not in t.named or not t.named[name].regions:
        fix = did_you_mean(name, t.named.keys() - {name}) or "define it in this file"
        raise BadInput(f"the sequence @{name} is not defined", fix=fix)
    if name in t.including:
        raise BadInput(f"the includes form a cycle: {' -> '.join([*t.including, name])}", fix="remove this one")
    for argument in t.named[name].regions[0].arguments:
        if (CONSUMED in argument.marks) == (_READONLY in argument.marks):
            cause = f"{argument.name.removesuffix('#0')} of @{name} must say whether it is consumed"
            raise BadInput(cause, t.named[name].location, f"mark it {{{CONSUMED}}} or {{{_READONLY}}}")
    t.including.append(name)
    yield t.named[name]
    t.including.pop()


def inline_sequence(t: Translator, op: ScriptOp, body: Region, given: Sequence[Meaning]) -> list[Meaning]:
    """Add the steps of a named sequence to the current block, and give what it yields."""
    yielded = t.inline(op, body, arguments := list(map(aliased, given)))
    _check_read_only(body, arguments)
    return yielded


@importer("include", "{callee} failures({mode})", "({*operands})")
def include(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    suppresses, given = is_suppressing(fields), [t.meaning(use) for use in op.uses]
    results: Sequence[Meaning] = []
    with calling(t, fields["callee"]) as callee:
        name, body = callee.items[0].name, callee.regions[0]
        require_types(f"the operands of @{name}", op.operand_types, [argument.type for argument in body.arguments])
        require_types(f"the results of @{name}", op.result_types, callee.result_types)
        if suppresses or body.yielded or not all(isinstance(meaning, Handle) for meaning in given):
            results = in_place(t, op, Block(suppresses=suppresses), lambda: inline_sequence(t, op, body, given))
        else:
            ours = t.sequence_names.get(name) or _define(t, op, name, body)
            t.emit(op, "include", {"sequence": ours, "inputs": dict(zip(t.sequences[ours]["inputs"], given))})
    for argument, meaning in zip(body.arguments, given):
        if isinstance(meaning, Handle) and CONSUMED in argument.marks:
            meaning.consumed_by = op
    return results


def _define(t: Translator, op: ScriptOp, name: str, body: Region) -> str:
    """Make a named sequence of the recipe, and give its name there."""
    outer, t.names = t.names, Names({ROOT, "_"})
    inputs = [t.fresh(argument.name, "input", sort_of(argument.type)) for argument in body.arguments]
    with t.entering(Block()) as block:
        inline_sequence(t, op, body, inputs)
    t.names, t.sequence_names[name] = outer, Names(t.sequences).fresh(name)
    t.sequences[t.sequence_names[name]] = {"inputs": list(map(str, inputs)), "steps": block.steps}
    return t.sequence_names[name]


@importer("foreach", "{*targets}", "with_zip_shortest {shortest?}", bare_type=True)
def foreach(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    region, targets = sole_region(op), [t.named_handle(t.meaning(use)) for use in fields.pop("targets")]
    hints = [*(argument.name for argument in region.arguments), *[""] * len(targets)]
    currents = [t.fresh(hint, "op" if each.sort == "ops" else "entry", each.sort) for hint, each in zip(hints, targets)]
    with t.entering(Block(t.block.values)) as block:
        outputs = named_outputs(t, op, t.inline(op, region, currents))
    head = {"target": targets[0], "as": currents[0], "along": dict(zip(currents[1:], targets[1:])), **fields}
    t.emit(op, "foreach", head | {"outputs": list(dict.fromkeys(outputs)), "steps": block.steps})
    for target, current in zip(targets, currents):
        target.consumed_by = target.consumed_by or (op if current.consumed_by else None)
    return outputs


@importer("alternatives", "{target}", bare_type=True)
def alternatives(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    scope, options = t.handle(fields.get("target")), []
    t.emit(op, "expect", {"target": scope, "op": "func.func", KEPT: {"op": "alternatives"}})
    names = [t.fresh(value, "chosen") for value in op.results]
    for region in op.regions:
        with t.entering(Block()) as block:
            named_outputs(t, op, t.inline(op, region, [Handle(scope)]), names)
        options.append(block.steps)
    t.emit(op, "alternatives", {"options": options})
    scope.consumed_by = op
    return names


def made_by(entry: Fields) -> list[Handle]:
    """The handles that one step of a block makes."""
    ((name, fields),) = entry.items()
    results = [key for key, field in fields_of(step_named(name)).items() if field.result]
    return [handle for key in (*results, "outputs") for handle in listed(fields.get(key))]


def named_outputs(t: Translator, op: ScriptOp, yielded: list[Meaning], names: Sequence[Handle] = ()) -> list[Handle]:
    """Give yielded handles their `names`. Without those, a handle that the block made keeps its own."""
    handles = list(map(t.named_handle, yielded))
    made, outputs = {handle for entry in t.block.steps for handle in made_by(entry)}, []
    for position, handle in enumerate(handles):
        own = handle.holding(handle.sort) if handle in made else None
        outputs.append(names[position] if names else own or t.fresh("", "gathered", handle.sort))
        if outputs[-1] != handle:
            t.emit(op, "merge_handles", {"handles": [handle], "as": outputs[-1]})
    return outputs
