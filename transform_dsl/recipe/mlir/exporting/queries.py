"""Exporting the steps on SSA values and attributes, and `foreach_match`. Each needs a recipe with `mlir_rules`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

from transform_dsl.recipe.declare import Fields, fields_of, listed
from transform_dsl.recipe.mlir.clauses import value_text
from transform_dsl.recipe.mlir.exporting.conditions import STRUCTURED, positions_text, test_one
from transform_dsl.recipe.mlir.exporting.exporter import Exporter, StepExporter, exporter
from transform_dsl.recipe.mlir.exporting.scopes import Held, Scope
from transform_dsl.recipe.mlir.exporting.writer import OpenRegion
from transform_dsl.recipe.model.recipe import Call
from transform_dsl.recipe.steps.filters import Filtered, as_attribute_text
from transform_dsl.recipe.steps.queries import GROUP_COUNTS, QUESTIONS
from transform_dsl.recipe.upstream import ANY_OP, ANY_PARAMETER, ANY_VALUE, KEPT, NUMBER, PREFIX, unexportable

_TYPES = {  # of the answers that are not numbers
    **dict.fromkeys(["operands", "results", "inputs", "outputs"], ANY_VALUE),
    **dict.fromkeys(["input_maps", "output_maps"], "!transform.affine_map"),
    **dict.fromkeys(["type", "element_type"], "!transform.type"),
    **dict.fromkeys(["producer", "user", "only_user"], ANY_OP),
}
_BY_POSITION = ("operands", "results", "inputs", "outputs", "input_maps", "output_maps", "extents")


def _imported_only(step: str) -> Callable[[StepExporter], StepExporter]:
    """MLIR's handles of values and parameters cannot be found again, as those of ops are after each step."""

    def register(function: StepExporter) -> StepExporter:
        def write(ex: Exporter, fields: Fields) -> None:
            if not ex.is_imported:
                raise unexportable(f"the step '{step}', in a recipe without 'mlir_rules',", "add 'mlir_rules: true'")
            function(ex, fields)

        return exporter(step, also_imported=True)(write)

    return register


@_imported_only("query")
def query(ex: Exporter, fields: Fields) -> None:
    question, out, source = fields["get"], ex.out, ex.held(fields["target"])
    target, name, rest = source.value, PREFIX + QUESTIONS[question][2], ""
    names = [*listed(fields.get("groups", fields.get("as"))), *"_" * 8][: GROUP_COUNTS.get(question, 1)]
    if question in _BY_POSITION:
        rest = positions_text(fields.get("at", "all"))
    elif "at" in fields:
        raise unexportable(f"'at' in a query for '{question}'", "remove it")
    if question.endswith("user"):  # MLIR asks the op for it, not the value
        if not source.result_of:
            raise unexportable(f"the '{question}' of anything but one result of an op", "query its 'results' first")
        target, rest = source.result_of[0], f"[{source.result_of[1]}] {'any' if question == 'user' else 'single'}"
    name, type = name + " elemental" * (question == "element_type"), _TYPES.get(question, NUMBER)
    if name.startswith(STRUCTURED) and question != "bit_width":
        with out.region(f"{STRUCTURED} {target} : {ANY_OP}") as region:
            values = out.op(f"{name} {region.argument}{rest}", [target], names, type=type)
            answers = region.yields = list(map(ex.new, values))
    else:
        answers = list(map(ex.new, out.op(f"{name} {target}{rest}", [target], names, type=type)))
    if question == "results" and isinstance(at := fields.get("at"), int):
        answers[0].result_of = target, at
    for key, held in zip(names, answers):
        ex.scope.bind(key, held)


@_imported_only("constants")
def constants(ex: Exporter, fields: Fields) -> None:
    if not (values := listed(fields["values"])):
        raise unexportable("an empty list of constants")
    texts = [f"{value} : i64" if isinstance(value, int) else str(as_attribute_text(value)) for value in values]
    type = NUMBER if all(isinstance(value, int) for value in values) else ANY_PARAMETER
    ex.scope.bind(fields.get("as"), ex.new(ex.out.constants(texts, type)))


@_imported_only("compare")
def compare(ex: Exporter, fields: Fields) -> None:
    if (others := fields["to"]) == []:
        raise unexportable("a comparison with no numbers")
    right = ex.held(others).value if isinstance(others, str) else listed(others)
    ex.out.compare(ex.held(fields["target"]).value, fields["is"], right)


@_imported_only("tile_sizes")
def tile_sizes(ex: Exporter, fields: Fields) -> None:
    target, is_halving = ex.held(fields["target"]).value, fields.get("rule") == "halving"
    attributes = {"dimension": fields["dim"], "target_size": fields["size"]}
    attributes |= {"divisor": fields["multiple_of"]} if "multiple_of" in fields else {}
    text = (
        f"{PREFIX}structured.{'continuous_tile' if is_halving else 'multitile'}_sizes {target} {value_text(attributes)}"
    )
    names = [fields.get(key, "_") for key in (("as", "lengths") if is_halving else ("as", "larger", "lengths"))]
    type = NUMBER if "static" in fields.get(KEPT, {}) else ANY_OP
    for name, value in zip(names, ex.out.op(text, [target], names, type=type)):
        ex.scope.bind(name, ex.new(value))


@contextmanager
def _sequence(ex: Exporter, name: str, handles: dict[str, str]) -> Iterator[tuple[Scope, OpenRegion]]:
    """A named sequence that takes these handles, with these types. The one named "" is the payload's root."""
    scope, root = Scope(ex.scope.values, ex.scope.procedure), ex.out.root
    with ex.out.named_sequence(name, list(handles.values()), ex.consumed.__contains__) as region:
        scope.handles.update({key: ex.new(value) for key, value in zip(handles, region.arguments)})
        ex.out.root = scope.handles[""].value if "" in handles else region.argument
        yield scope, region
    ex.out.root = root


def _types(ex: Exporter, scope: Scope, names: Sequence[str]) -> dict[str, str]:
    return dict(zip(names, ex.out.types_of(scope.held(name).value for name in names)))


def _matcher(
    ex: Exporter, name: str, given: dict[str, str], conditions: Fields, calls: Sequence[Call], needed: Sequence[str]
) -> dict[str, str]:
    """Write a matcher that yields those of the `needed` handles that exist after the calls. Gives their types.

    MLIR lets few ops stand in a matcher, but any in a sequence that it includes.
    """
    with _sequence(ex, inner := ex.out.symbol("tests"), given) as (scope, own):
        ex.steps(calls, scope, kept=needed)
        types = _types(ex, scope, [key for key in needed if key in scope.handles and scope.handles[key].value])
        own.yields = list(map(scope.held, types))
    with _sequence(ex, name, given) as (_, own):
        test_one(ex.out, own.argument, conditions)
        text = f"{PREFIX}include {inner} failures(propagate) ({', '.join(own.arguments)})"
        own.yields = list(map(Held, ex.out.op(text, own.arguments, list(types), type=list(types.values()))))
    return types


@_imported_only("foreach_match")
def foreach_match(ex: Exporter, fields: Fields) -> None:
    """A matcher gets the op, the root and the outer handles in use, and yields what its action uses."""
    out, current, outputs, kept = ex.out, fields["as"], fields.get("outputs", []), fields.get(KEPT, {})
    conditions = {key: fields[key] for key in fields_of(Filtered) if key in fields}
    if kept.get("op") == "collect_matching":
        return _collect(ex, fields, conditions)
    if not out.is_at_top:
        raise unexportable("'foreach_match' inside another step, or optional,", "move it out")
    pairs = list(zip(fields.get("matchers", [[]]), fields["actions"]))
    used = set(ex.scope.used_by([call for matcher, action in pairs for call in (*matcher, *action)])) - {current}
    outer = sorted(name for name in used | set(outputs) if name in ex.scope.handles and ex.scope.handles[name].value)
    symbols, result_types = [], set[tuple[str, ...]]()
    for matcher, action in pairs:
        symbols.append((out.symbol("matcher"), out.symbol("action")))
        needed = {*ex.scope.used_by(action), *outputs, current, ""}
        given = {current: ANY_OP, "": ANY_OP, **_types(ex, ex.scope, outer)}
        types = _matcher(ex, symbols[-1][0], given, conditions, matcher, sorted(needed))
        with _sequence(ex, symbols[-1][1], types) as (scope, own):
            ex.steps(action, scope, kept=outputs)
            own.yields = [scope.held(name) for name in outputs]
            result_types.add(tuple(_types(ex, scope, outputs).values()))
    if len(result_types) > 1:
        raise unexportable("an output whose type differs from action to action")
    root = ex.held(fields["within"]) if "within" in fields else Held(out.root)
    operands = [root.value, out.root, *(ex.held(name).value for name in outer)]
    flags = "restrict_root " * fields.get("include_root", False) + "flatten_results " * bool(outputs)
    text = f"{PREFIX}foreach_match {flags}in {', '.join(operands)} {', '.join(' -> '.join(pair) for pair in symbols)}"
    root.value, *gathered = out.op(text, operands, ["updated", *outputs], type=[ANY_OP, *result_types.pop()])
    if "within" not in fields:
        out.root = root.value
        for held in [held for held in ex.live() if held.holds(["builtin.module"])]:
            held.value = root.value
    ex.scope.handles.update(zip(outputs, map(ex.new, gathered)))


def _only_looks_at_handles(call: Call) -> bool:
    if call.included or call.step_lists():
        inner = call.included.steps if call.included else chain(*call.step_lists())
        return all(map(_only_looks_at_handles, inner))
    searches = "within" in fields_of(call.step) or call.step.name == "print"
    return call.step.effect == "reads" and (not searches or bool(call.fields.keys() & {"target", "within"}))


def _collect(ex: Exporter, fields: Fields, conditions: Fields) -> None:
    """The action only names what the matcher has found, so the two are one sequence, which sees nothing but the op."""
    out, outputs, matchers = ex.out, fields.get("outputs", []), fields.get("matchers", [[]])
    calls = [*matchers[0], *fields["actions"][0]]
    if len(matchers) > 1 or not fields.get("include_root") or not all(map(_only_looks_at_handles, calls)):
        raise unexportable("a 'collect_matching' that does more than test each op", "remove its field 'mlir'")
    types = list(
        _matcher(ex, name := out.symbol("matcher"), {fields["as"]: ANY_OP}, conditions, calls, outputs).values()
    )
    root = ex.held(fields["within"]).value if "within" in fields else out.root
    found = out.op(f"{PREFIX}collect_matching {name} in {root}", [root], outputs, type=types)
    ex.scope.handles.update(zip(outputs, map(ex.new, found)))
