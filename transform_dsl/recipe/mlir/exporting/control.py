"""Exporting the steps that hold steps."""

from __future__ import annotations

from dataclasses import replace

from transform_dsl.recipe.declare import Fields
from transform_dsl.recipe.mlir.exporting.exporter import Exporter, exporter
from transform_dsl.recipe.mlir.exporting.scopes import Held, Scope
from transform_dsl.recipe.upstream import ANY_OP, unexportable


@exporter("include", also_imported=True)
def include(ex: Exporter, fields: Fields) -> None:
    callee = ex.call.included
    assert callee is not None  # the loader has linked it
    if callee.mlir_rules and not ex.is_imported:
        raise unexportable("including a recipe with 'mlir_rules' in one without", "export each by itself")
    inner = Scope(callee.bind(fields.get("params")), callee)
    inner.handles.update({name: ex.held(handle) for name, handle in fields.get("inputs", {}).items()})
    ex.steps(callee.steps, inner, kept=list(fields.get("outputs", ())))
    for output, name in fields.get("outputs", {}).items():
        ex.scope.bind(name, inner.handles.get(output, Held("")))


@exporter("foreach", also_imported=True)
def foreach(ex: Exporter, fields: Fields) -> None:
    if (along := fields.get("along", {})) and not ex.is_imported:
        raise unexportable("'along'", "add 'mlir_rules: true'")
    target, current = fields["target"], fields.get("as", fields["target"])
    whole, used = ex.held(target), set(ex.scope.used_by(fields["steps"])) - {current, *along}  # in every round
    source = whole.value
    outputs, shortest = fields.get("outputs", []), fields.get("shortest", False)
    with ex.needing(used), ex.each_op(target, outputs, current, along=along, shortest=shortest) as body:
        whole.value = source if target in used else ""
        ex.steps(fields["steps"], body, kept=body.needed)


@exporter("alternatives", also_imported=True)
def alternatives(ex: Exporter, fields: Fields) -> None:
    """MLIR's regions see no outer handle, and work on copies of the functions. So handles are marked and rematched."""
    options, outer, out = fields["options"], ex.scope, ex.out
    if "choose" in fields:
        ex.steps(options[fields["choose"]], body := outer.child(), kept=outer.needed)
        outer.handles.update(body.handles.maps[0])
        return
    if ex.loop_depth or out.is_in_alternatives:
        raise unexportable("'alternatives' inside 'foreach' or 'alternatives'", "move it out")
    calls, live = [call for steps in options for call in steps], list(ex.live())
    with ex.needing(outer.used_by(calls)):
        tags = ex.tag(ex.live())
    before, root, after = {held: replace(held) for held in tags}, out.root, list[list[Held]]()
    made = sorted(outer.needed & {name for call in calls for name in call.step.makes(call.fields)})
    with out.region(f"transform.alternatives {out.functions()} : {ANY_OP}") as region:
        for position, steps in enumerate(options):
            if position:
                out.next_region(region)
            for held, state in before.items():
                vars(held).update(vars(state))
            out.root, out.is_in_alternatives, ex.is_tentative = region.argument, True, position < len(options) - 1
            ex.rematch(tags)
            ex.steps(steps, body := outer.child(), kept=made)
            for held in live:
                if not held.value:
                    raise unexportable(
                        f"a handle that option {position} consumes and a later step needs", "match it again"
                    )
                out.annotate(held.value, tags[held])
            results = [body.handles.get(name, Held("")) for name in made]
            region.yields = [replace(held, value=held.value or out.nothing()) for held in results]
            after.append([replace(held) for held in (*live, *results)])
    out.root, out.is_in_alternatives, ex.is_tentative = root, False, False
    for held, *states in zip([*live, *region.yields], *after):  # only what holds after every option is known
        known = [state for state in states if state.value] or states
        held.op_names = list({n: None for s in known for n in s.op_names}) if all(s.op_names for s in known) else ()
        held.is_ordered = held.is_single = False
        held.distinct = held.around = frozenset()
        if any((state.dims, state.loop_count) != (held.dims, held.loop_count) for state in states):
            held.dims, held.loop_count = {}, None
    ex.rematch({held: tags[held] for held in live})
    outer.handles.update(zip(made, region.yields))
