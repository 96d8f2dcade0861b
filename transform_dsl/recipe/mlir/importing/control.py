"""Importing the ops that hold or call other ops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from transform_dsl.errors import BadInput, did_you_mean
from transform_dsl.recipe.declare import Fields, listed, shown
from transform_dsl.recipe.declare.values import Names
from transform_dsl.recipe.mlir.clauses import read_clauses
from transform_dsl.recipe.mlir.importing.script import Region, ScriptOp
from transform_dsl.recipe.mlir.importing.tidy import ROOT
from transform_dsl.recipe.mlir.importing.translator import Block, Handle, Meaning, Translator, importer, require_types
from transform_dsl.recipe.upstream import KEPT, PREFIX, Upstream, no_counterpart

_CONSUMED, _READONLY = PREFIX + "consumed", PREFIX + "readonly"
_SEQUENCE = ("{*operands}", "failures({mode})")


def start(t: Translator, entry: ScriptOp) -> None:
    """Translate the script's entry, whose argument is the payload's module."""
    region, root = entry.regions[0], Handle(ROOT)
    if entry.name == PREFIX + "sequence":
        t.block.suppresses = _suppresses(read_clauses(Upstream(entry.name, _SEQUENCE), entry.items))
    for argument in region.arguments[:1]:
        t.expect_type(entry, root, argument.type)
    t.inline(entry, region, [root])
    _check_read_only(region, [root])


def _suppresses(fields: Fields) -> bool:
    if (mode := fields.get("mode")) not in ("suppress", "propagate"):
        raise BadInput(f"{shown(mode)} is not a failure mode", fix="write failures(propagate) or (suppress)")
    return bool(mode == "suppress")


def _check_read_only(region: Region, arguments: Sequence[Meaning]) -> None:
    for declared, argument in zip(region.arguments, arguments):
        if isinstance(argument, Handle) and (consumer := argument.consumed_by) and _READONLY in declared.marks:
            cause = f"{consumer.name} consumes {declared.name.removesuffix('#0')}, which is marked {_READONLY}"
            raise BadInput(cause, consumer.location, f"mark the argument {{{_CONSUMED}}}")


def _sole_region(op: ScriptOp) -> Region:
    if len(op.regions) != 1:
        raise BadInput(f"{op.name} needs one region", fix="put its ops in braces")
    return op.regions[0]


def _in_place(
    t: Translator, op: ScriptOp, region: Region, arguments: Sequence[Meaning], block: Block
) -> Sequence[Meaning]:
    """Write a region's steps where the op stands. `block` has the values that they see, and the op's failure mode."""
    if block.suppresses or not t.block.suppresses:
        with t.entering(replace(block, steps=t.block.steps)):
            return t.inline(op, region, arguments)
    # The first failure ends the region, and the steps after it go on: an optional loop of one round does that.
    with t.entering(block):
        outputs = _named_outputs(t, op, t.inline(op, region, arguments))
    once = {"target": ROOT, "as": t.fresh("", "once"), "outputs": list(dict.fromkeys(outputs)), "steps": block.steps}
    t.emit(op, "foreach", once)
    return outputs


@importer("sequence", *_SEQUENCE)
def sequence(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    if not op.uses:
        raise BadInput(f"a nested {op.name} needs a handle", fix="give it the root")
    arguments = [t.meaning(use) for use in op.uses]
    return _in_place(t, op, _sole_region(op), arguments, Block(t.block.values, suppresses=_suppresses(fields)))


@importer("include", "{callee} failures({mode})", "({*operands})")
def include(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    suppresses, name = _suppresses(fields), getattr(fields["callee"], "name", "")
    if name not in t.named or not t.named[name].regions:
        fix = did_you_mean(name, t.named.keys() - {name}) or "define it in this file"
        raise BadInput(f"the sequence @{name} is not defined", fix=fix)
    if name in t.including:
        raise BadInput(f"the includes form a cycle: {' -> '.join([*t.including, name])}", fix="remove this one")
    body, given = t.named[name].regions[0], [t.meaning(use) for use in op.uses]
    require_types(f"the operands of @{name}", op.operand_types, [argument.type for argument in body.arguments])
    require_types(f"the results of @{name}", op.result_types, t.named[name].result_types)
    for argument in body.arguments:
        if (_CONSUMED in argument.marks) == (_READONLY in argument.marks):
            cause = f"{argument.name.removesuffix('#0')} of @{name} must say whether it is consumed"
            raise BadInput(cause, t.named[name].location, f"mark it {{{_CONSUMED}}} or {{{_READONLY}}}")
    t.including.append(name)
    results: Sequence[Meaning] = []
    if suppresses or body.yielded or not all(isinstance(meaning, Handle) for meaning in given):
        arguments = [Handle(meaning) if isinstance(meaning, Handle) else meaning for meaning in given]
        results = _in_place(t, op, body, arguments, Block(suppresses=suppresses))
        _check_read_only(body, arguments)
    else:
        callee = t.sequence_names.get(name) or _define(t, op, name, body)
        t.emit(op, "include", {"sequence": callee, "inputs": dict(zip(t.sequences[callee]["inputs"], given))})
    t.including.pop()
    for argument, meaning in zip(body.arguments, given):
        if isinstance(meaning, Handle) and _CONSUMED in argument.marks:
            meaning.consumed_by = op
    return results


def _define(t: Translator, op: ScriptOp, name: str, body: Region) -> str:
    """Make a named sequence of the recipe, and give its name there."""
    outer, t.names = t.names, Names({ROOT, "_"})
    inputs = [t.fresh(argument.name, "input") for argument in body.arguments]
    with t.entering(Block()) as block:
        t.inline(op, body, inputs)
    _check_read_only(body, inputs)
    t.names, t.sequence_names[name] = outer, Names(t.sequences).fresh(name)
    t.sequences[t.sequence_names[name]] = {"inputs": list(map(str, inputs)), "steps": block.steps}
    return t.sequence_names[name]


@importer("foreach", "{target}", bare_type=True)
def foreach(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    region, target = _sole_region(op), t.handle(fields["target"])
    current = t.fresh("".join(argument.name for argument in region.arguments[:1]), "op")
    with t.entering(Block(t.block.values)) as block:
        outputs = _named_outputs(t, op, t.inline(op, region, [current]))
    head = {"target": target, "as": current, "outputs": list(dict.fromkeys(outputs))}
    t.emit(op, "foreach", head | {"steps": block.steps})
    target.consumed_by = target.consumed_by or (op if current.consumed_by else None)
    return outputs


@importer("alternatives", "{target}", bare_type=True)
def alternatives(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    scope, options = t.handle(fields.get("target")), []
    t.emit(op, "expect", {"target": scope, "op": "func.func", KEPT: {"op": "alternatives"}})
    names = [t.fresh(value, "chosen") for value in op.results]
    for region in op.regions:
        with t.entering(Block()) as block:
            _named_outputs(t, op, t.inline(op, region, [Handle(scope)]), names)
        options.append(block.steps)
    t.emit(op, "alternatives", {"options": options})
    scope.consumed_by = op
    return names


def _named_outputs(t: Translator, op: ScriptOp, yielded: list[Meaning], names: Sequence[Handle] = ()) -> list[Handle]:
    """Give yielded handles their `names`. Without those, a handle that the block made keeps its own."""
    steps = [fields for entry in t.block.steps for fields in entry.values()]
    made = {name for fields in steps for key in ("as", "loops", "outputs") for name in listed(fields.get(key))}
    outputs = []
    for position, handle in enumerate(yielded):
        if not isinstance(handle, Handle):
            raise no_counterpart(f"yielding a parameter from {op.name}")
        outputs.append(names[position] if names else Handle(handle) if handle in made else t.fresh("", "gathered"))
        if outputs[-1] != handle:
            t.emit(op, "merge_handles", {"handles": [handle], "as": outputs[-1]})
    return outputs
