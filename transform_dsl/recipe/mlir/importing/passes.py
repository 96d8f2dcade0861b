"""Importing pattern sets and registered passes."""

from __future__ import annotations

from collections.abc import Sequence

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
    steps: list[tuple[str, Fields]] = []
    for inner in (inner for region in op.regions for inner in region.ops):
        with located_at(inner.location):
            name, when = _step_for(inner)
        if (same := next((known for step, known in steps if step == name and _agree(known, when)), None)) is None:
            steps.append((name, same := {}))
        for key, value in when.items():
            same[key] = list(dict.fromkeys([*same.get(key, ()), *value])) if isinstance(value, list) else value
    if {inner.name for region in op.regions for inner in region.ops}.isdisjoint(_REMOVE_LOOPS):
        steps = [(name, {KEPT: {"keeps_loops": True}} if name == "canonicalize" else when) for name, when in steps]
    steps.sort(key=lambda step: step[0] == "canonicalize")  # MLIR applies the sets together
    for name, when in (steps or [("dce", {})]) + [("cse", {})] * ("cse" in fields):
        t.emit(op, name, {"target": t.scope(fields["target"]), **when})
    return []


def _step_for(op: ScriptOp) -> tuple[str, Fields]:
    """The step that does the work of one pattern set, and its fields."""
    name = op.name.removeprefix(PREFIX + "apply_patterns.")
    forms = [(step, form) for step, form in importable(PatternSets) if name in (*form.names, *form.also)]
    if not forms or op.regions:
        raise no_counterpart(f"the pattern set {op.name}")
    defaults, given = PATTERN_OPTIONS.get(name, {}), read_pattern_options(name, op.items)
    for step, form in forms:
        if all(form.options.get(key, default) == given.get(key, default) for key, default in defaults.items()):
            return step.name, plain({**form.when, **form.implies})
    raise no_counterpart(f"the pattern set {op.name} with the options {shown({**defaults, **given})}")


def _agree(first: Fields, second: Fields) -> bool:
    return all(first.get(key, value) == value or isinstance(value, list) for key, value in second.items())


@importer("apply_registered_pass", "{name}", "with options = {options}", "to {target}")
def registered_pass(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    name, options, scope = fields.get("name"), fields.get("options", {}), t.scope(fields.get("target"))
    for step, form in importable(RegisteredPass):
        if (form.name, form.options) == (name, options):
            origin, target = {KEPT: {"op": "apply_registered_pass"}}, scope
            t.emit(op, "expect", {"target": scope, "op": list(ISOLATED_OPS), **origin})
            if form.matching:
                target = t.fresh("", "ops")
                t.emit(op, "match", {"within": scope, **form.matching, "as": target, **origin})
            t.emit(op, step.name, {"target": target, **form.when})
            scope.consumed_by = op
            return [Handle(scope)]
    raise no_counterpart(f"the pass {shown(name)}" + (f" with the options {shown(list(options))}" if options else ""))
