"""Importing pattern sets and registered passes."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.recipe.declare import Fields, shown
from transform_dsl.recipe.mlir.counterparts import importable
from transform_dsl.recipe.mlir.importing.script import ScriptOp
from transform_dsl.recipe.mlir.importing.translator import Handle, Meaning, Translator, importer
from transform_dsl.recipe.model.recipe import located_at
from transform_dsl.recipe.upstream import ISOLATED_OPS, KEPT, PatternSets, RegisteredPass, no_counterpart

_REMOVE_LOOPS = ("transform.apply_patterns.canonicalization", "transform.apply_patterns.linalg.tiling_canonicalization")


@importer("apply_patterns", "to {target}", attributes={"apply_cse: unit": "cse"}, bare_type=True)
def apply_patterns(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    known = {
        name: (step.name, form.when) for step, form in importable(PatternSets) for name in [*form.names, *form.also]
    }
    steps = []
    for inner in (inner for region in op.regions for inner in region.ops):
        name = inner.name.removeprefix(f"{op.name}.")
        if name not in known or any(inner.items) or inner.regions:
            with located_at(inner.location):
                raise no_counterpart(f"the pattern set {inner.name}" + " with options" * (name in known))
        steps += [] if known[name] in steps else [known[name]]
    if {inner.name for region in op.regions for inner in region.ops}.isdisjoint(_REMOVE_LOOPS):
        steps = [(name, {KEPT: {"keeps_loops": True}} if name == "canonicalize" else when) for name, when in steps]
    steps.sort(key=lambda step: step[0] == "canonicalize")  # MLIR applies the sets together
    for name, when in (steps or [("dce", {})]) + [("cse", {})] * ("cse" in fields):
        t.emit(op, name, {"target": t.scope(fields["target"]), **when})
    return []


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
