"""Importing pattern sets and registered passes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from transform_dsl.recipe.declare import Fields, shown
from transform_dsl.recipe.mlir.clauses import read_pattern_options
from transform_dsl.recipe.mlir.counterparts import importable
from transform_dsl.recipe.mlir.importing.script import ScriptOp
from transform_dsl.recipe.mlir.importing.translator import Handle, Meaning, Translator, importer
from transform_dsl.recipe.model.parameters import plain
from transform_dsl.recipe.model.recipe import located_at
from transform_dsl.recipe.upstream import (
    ISOLATED_OPS,
    KEPT,
    PATTERN_OPTIONS,
    PREFIX,
    PatternSets,
    RegisteredPass,
    no_counterpart,
)

_REMOVE_LOOPS = ("transform.apply_patterns.canonicalization", "transform.apply_patterns.linalg.tiling_canonicalization")


@importer("apply_patterns", "to {target}", attributes={"apply_cse: unit": "cse"}, bare_type=True)
def apply_patterns(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    steps: list[tuple[str, Fields, Mapping[str, Any] | None]] = []
    for inner in (inner for region in op.regions for inner in region.ops):
        with located_at(inner.location):
            forms = _forms_for(inner)
        for name, form in forms:
            when = plain({**form.when, **form.implies})
            alike = (known for step, known, matching in steps if (step, matching) == (name, form.matching))
            if (same := next((known for known in alike if _agree(known, when)), None)) is None:
                steps.append((name, same := {}, form.matching))
            for key, value in when.items():
                same[key] = list(dict.fromkeys([*same.get(key, ()), *value])) if isinstance(value, list) else value
    keeps_loops = {inner.name for region in op.regions for inner in region.ops}.isdisjoint(_REMOVE_LOOPS)
    steps.sort(key=lambda step: step[0] == "canonicalize")  # MLIR applies the sets together
    for name, when, matching in (steps or [("dce", {}, None)]) + [("cse", {}, None)] * ("cse" in fields):
        kept = {KEPT: {"keeps_loops": True}} if keeps_loops and name == "canonicalize" else {}
        t.emit(op, name, {"target": _targets(t, op, t.scope(fields["target"]), matching), **when, **kept})
    return []


def _targets(t: Translator, op: ScriptOp, scope: Handle, matching: Mapping[str, Any] | None) -> Handle:
    """What a step works on in place of a pass or a pattern set: its scope, or some of the ops in there."""
    if not matching:
        return scope
    t.emit(
        op,
        "match",
        {
            "within": scope,
            **plain(matching),
            "as": (found := t.fresh("", "ops")),
            KEPT: {"op": op.name.removeprefix(PREFIX)},
        },
    )
    return found


def _forms_for(op: ScriptOp) -> list[tuple[str, PatternSets]]:
    """The steps that do the work of one pattern set, each with its form."""
    name = op.name.removeprefix(PREFIX + "apply_patterns.")
    forms = [(step, form) for step, form in importable(PatternSets) if name in (*form.names, *form.also)]
    if not forms or op.regions:
        raise no_counterpart(f"the pattern set {op.name}")
    defaults, given = PATTERN_OPTIONS.get(name, {}), read_pattern_options(name, op.items)
    if fitting := [
        (step.name, form)
        for step, form in forms
        if all(form.options.get(key, default) == given.get(key, default) for key, default in defaults.items())
    ]:
        return fitting
    raise no_counterpart(f"the pattern set {op.name} with the options {shown({**defaults, **given})}")


def _agree(first: Fields, second: Fields) -> bool:
    return all(first.get(key, value) == value or isinstance(value, list) for key, value in second.items())


@importer("apply_registered_pass", "{name}", "with options = {options}", "to {target}")
def registered_pass(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    name, options, scope = fields.get("name"), fields.get("options", {}), t.scope(fields.get("target"))
    for step, form in importable(RegisteredPass):
        if (form.name, form.options) == (name, options):
            t.emit(op, "expect", {"target": scope, "op": list(ISOLATED_OPS), KEPT: {"op": "apply_registered_pass"}})
            t.emit(op, step.name, {"target": _targets(t, op, scope, form.matching), **form.when})
            scope.consumed_by = op
            return [Handle(scope)]
    raise no_counterpart(f"the pass {shown(name)}" + (f" with the options {shown(list(options))}" if options else ""))
