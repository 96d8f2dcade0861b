"""Exporting the steps that find and test ops."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace

from transform_dsl.dialects.linalg.named import DEFINITIONS
from transform_dsl.errors import BadInput
from transform_dsl.recipe.declare import Fields, listed, shown
from transform_dsl.recipe.mlir.clauses import clause_fields, value_text, write_clauses
from transform_dsl.recipe.mlir.exporting.conditions import collect, needs_matcher, test_each, test_one
from transform_dsl.recipe.mlir.exporting.exporter import Exporter, exporter
from transform_dsl.recipe.mlir.exporting.scopes import LOOPS, TILEABLE, Held
from transform_dsl.recipe.steps.filters import as_attribute_text
from transform_dsl.recipe.steps.select import INTERFACES, MATCH
from transform_dsl.recipe.upstream import ANY_OP, KEPT, Verbatim, unexportable

_KIND_OPS = {"structured": ["linalg.*"], "tileable": TILEABLE, "loop": LOOPS}
_BOUNDS = {"count": "eq", "at_least": "ge", "at_most": "le"}


def _require_order(ex: Exporter, name: str) -> None:
    if not ex.held(name).is_ordered and not ex.is_imported:
        raise BadInput(f"MLIR may list the ops of '{name}' in another order", fix="pick from a new 'match' instead")


def _name_result(ex: Exporter, fields: Fields, found: Held) -> None:
    """Bind `as`, and note what the step's conditions tell of its ops."""
    of_kind = [name for kind in listed(fields.get("kind")) for name in _KIND_OPS[kind]]
    found.set_op_names(listed(fields.get("op")) or of_kind or found.op_names)
    if dims := {name: position for position, name in enumerate(fields.get("dims", ())) if name != "_"}:
        # Names belong to the op, so another handle to it loses those that have moved.
        for other in [held for held in ex.live() if held is not found and held.may_share_ops(found)]:
            other.dims = {name: at for name, at in other.dims.items() if dims.get(name, at) == at}
        found.dims, found.loop_count = {**found.dims, **dims}, len(fields["dims"])
    ex.scope.bind(fields.get("as"), found)


def _guard_empty(ex: Exporter, found: Held) -> None:
    """Make the script fail on an empty handle, as the step does. MLIR's ops would go on."""
    if not ex.is_optional and not ex.scope.procedure.allow_noop:
        ex.out.require(found.value, "ge", 1)


@exporter("match", also_imported=True)
def match(ex: Exporter, fields: Fields) -> None:
    count, index, hint = fields.get("count"), fields.get("index"), fields.get("as", "found")
    if index is not None and index < 0 and count is None and fields.get("op") != "builtin.module":
        raise unexportable("an 'index' from the end", "add 'count', or count from the start")
    if index is not None and (source := fields.get("target") or fields.get("within")):
        _require_order(ex, source)
    with ex.suppressing() if ex.is_optional and (count, index) != (None, None) else nullcontext():
        found = _search(ex, {k: v for k, v in fields.items() if k not in ("as", "count", "index", "dims")}, hint)
        if count is not None:
            ex.out.require(found.value, "eq", count)
        elif index is not None:
            ex.out.require(found.value, "ge", max(index + 1, 1))
        else:
            _guard_empty(ex, found)
        if index is not None:
            found.value = ex.out.pick(found.value, index % (count or 1) if index < 0 else index, hint)
        found.is_single = (count == 1 or index is not None) and not ex.is_optional
        _name_result(ex, fields, found)


def _search(ex: Exporter, conditions: Fields, hint: str) -> Held:
    fields = {key: value for key, value in conditions.items() if key != KEPT}
    if "target" in fields:
        source = replace(ex.held(fields.pop("target")), depth=ex.loop_depth)
        if fields and (fields.keys() != {"op"} or len(listed(fields["op"])) != 1):
            raise unexportable("a condition on a 'target', other than one op name,", "use 'within' or one 'op'")
        select = f"transform.select {value_text(listed(fields['op'])[0])} in" if fields else None
        value = ex.out.one(f"{select} {source.value}", hint) if select else ex.out.merge([source.value], hint)
        return replace(source, value=value)
    scope = ex.held(fields.pop("within")) if "within" in fields else None
    within = scope.value if scope else None
    if names := listed(fields.pop("function", None)):
        if len(names) > 1 or within or "::" in names[0]:
            raise unexportable("'function' with several or nested names, or with 'within',", "name one function")
        symbol = value_text({"sym_name": names[0].removeprefix("@")})
        within = ex.out.match(f'ops{{["func.func"]}} attributes {symbol}', "function")
    if needs_matcher(fields):
        found = ex.new(collect(ex.out, within or ex.out.root, {**fields, KEPT: conditions.get(KEPT, {})}, hint))
    else:
        found = ex.new(ex.out.match(_clauses(ex, fields), hint, within))
    if scope and not scope.is_single and not ex.is_imported:  # some of its ops may be inside others
        found.value, found.is_ordered = ex.out.merge([found.value], hint, unique=True), scope.is_ordered
    return found


def _clauses(ex: Exporter, fields: Fields) -> str:
    """The conditions as `transform.structured.match` takes them."""
    for key in [key for key in fields if key not in clause_fields(MATCH)]:
        raise unexportable(f"matching by '{key}'", "match by op name, and pick with 'index'")
    if "attributes" in fields and not ex.is_imported and Held("", listed(fields.get("op"))).may_hold(ex.stripped):
        cause = "an earlier step keeps the attributes of ops that MLIR builds anew without them"
        raise BadInput(cause, fix="match by attributes before that step, or give an 'op' that it leaves alone")
    return write_clauses(MATCH, _conditions(fields, ex.is_imported), str).removeprefix(MATCH.op).strip()


def _conditions(fields: Fields, is_imported: bool) -> Fields:
    if len(types := listed(fields.get("operand_types"))) > 1 and not is_imported:
        counts = {DEFINITIONS[name].input_count if name in DEFINITIONS else None for name in listed(fields.get("op"))}
        if counts != {len(types) - 1}:
            cause = "MLIR's match fails on an op that has more or fewer operands than 'operand_types' lists"
            raise BadInput(cause, fix="give the 'op' too, as a named op with that many; or give one type for all")
    if "op" in fields:
        fields["op"] = [Verbatim(value_text(name)) for name in listed(fields["op"])]
    if "kind" in fields:
        interfaces, kinds = {kind: name for name, kind in INTERFACES.items()}, listed(fields["kind"])
        if len(kinds) > 1 or kinds[0] not in interfaces:
            fix = f"match by op name, or by one of the kinds {', '.join(interfaces)}"
            raise BadInput(f"MLIR cannot match by the kind '{' or '.join(kinds)}'", fix=fix)
        fields["kind"] = Verbatim(interfaces[kinds[0]])
    if wanted := fields.get("attributes"):
        wanted = wanted if isinstance(wanted, Mapping) else dict.fromkeys(listed(wanted))
        fields["attributes"] = {name: _attribute(name, value, is_imported) for name, value in wanted.items()}
    if "type" in fields:
        fields["type"] = _type(fields["type"])
    if "operand_types" in fields:
        fields["operand_types"] = list(map(_type, listed(fields["operand_types"])))
    return fields


def _attribute(name: str, value: object, is_imported: bool) -> str:
    """The attribute to match. MLIR compares types too, so a name alone or an untyped number is refused."""
    if isinstance(value, str) and name not in ("ops", "interface"):  # MLIR's match skips these two names
        text = as_attribute_text(value)
        if text is None or (not is_imported and text.replace(" ", "") != value.replace(" ", "")):
            return value
        if is_imported or value == "unit" or not re.fullmatch(r"\w+", value):  # `f32` may be a type or a string
            return text
    fix = f"give it as MLIR writes it, as in {{{name}: unit}}, {{{name}: '1 : i32'}} or {{{name}: '\"text\"'}}"
    what = "with any value" if value is None else f"by the value {shown(value)}, of any type"
    raise BadInput(f"MLIR cannot match the attribute '{name}' {what}", fix=fix)


def _type(text: str) -> Verbatim:
    if (type := as_attribute_text(text)) is None:
        raise BadInput(f"MLIR cannot match by the type pattern {text!r}", fix="give the whole type")
    return type


@exporter("expect", also_imported=True)
def expect(ex: Exporter, fields: Fields) -> None:
    origin, out = fields.get(KEPT, {}), ex.out
    if origin.get("op") in ("alternatives", "apply_registered_pass"):
        return  # that op itself follows
    bounds = {word: fields.pop(key) for key, word in _BOUNDS.items() if key in fields}
    out.comment(fields.pop("message", ""))
    with ex.suppressing() if ex.is_optional else nullcontext():
        if origin.get("op") == "cast":
            out.cast(ex.held(fields["target"]).value, ANY_OP, f"!transform.op<{value_text(listed(fields['op'])[0])}>")
        elif origin.get("op") in ("match.structured", "match.operation_name") and ex.is_imported:
            test_one(
                out,
                ex.held(fields.pop("target")).value,
                {**fields, **{k: origin[k] for k in origin.keys() & {"parallel"}}},
            )
        elif (
            not bounds and "target" in fields and (fields.keys() - {KEPT} == {"target", "op"} or needs_matcher(fields))
        ):
            _guard_empty(ex, target := ex.held(fields.pop("target")))
            test_each(out, target.value, fields)
        else:
            found = _search(ex, fields, "found")
            for word, bound in (bounds or {"ge": 1}).items():
                out.require(found.value, word, bound)


@exporter("annotate", also_imported=True)
def annotate(ex: Exporter, fields: Fields) -> None:
    value = ex.held(fields["values"]).value if "values" in fields else as_attribute_text(fields.get("value", ""))
    ex.out.annotate(ex.held(fields["target"]).value, fields["name"], value)


@exporter("merge_handles", also_imported=True)
def merge_handles(ex: Exporter, fields: Fields) -> None:
    if not (parts := [ex.held(name) for name in fields["handles"]]):
        raise unexportable("a merge of no handles")
    names = [name for part in parts for name in part.op_names] if all(part.op_names for part in parts) else []
    overlap = any(part.may_share_ops(other) for index, part in enumerate(parts) for other in parts[:index])
    unique = fields.get("unique", False)
    merged = ex.new(ex.out.merge([part.value for part in parts], fields.get("as", "merged"), unique), *names)
    merged.is_ordered, merged.is_merged = all(part.is_ordered for part in parts), overlap
    merged.may_repeat = not unique and (overlap or any(part.may_repeat for part in parts))
    if "repeat_for" in fields:
        if unique:
            raise unexportable("'repeat_for' with 'unique'", "remove one")
        operands = [ex.held(fields["repeat_for"]).value, merged.value]
        text, (type,) = "transform.replicate num({}) {}".format(*operands), ex.out.types_of([merged.value])
        (merged.value,), merged.may_repeat = ex.out.op(text, operands, [merged.value], True, type), True
    _name_result(ex, fields, merged)


@exporter("split_handle")
def split_handle(ex: Exporter, fields: Fields) -> None:
    _require_order(ex, fields["target"])
    whole = ex.held(fields["target"])
    with ex.suppressing() if ex.is_optional else nullcontext():
        _guard_empty(ex, whole)
        ex.declared("split_handle", fields)
    parts = [ex.held(name) for name in listed(fields["as"]) if name != "_"]
    for part in parts:
        vars(part).update(vars(replace(whole, value=part.value, is_single=not ex.is_optional, depth=part.depth)))
        part.distinct |= set() if whole.may_repeat else set(parts) - {part}
        part.may_repeat = False


@exporter("producer", "consumers", "parent")
def navigate(ex: Exporter, fields: Fields) -> None:
    name, target, result = ex.call.step.name, ex.held(fields["target"]), fields.get("as", "_found")
    own = {key: value for key, value in fields.items() if key != "dims"} | {"as": result}
    takes_one = name == "consumers" or (name == "producer" and ex.is_optional)  # the step skips those that fail
    with (
        ex.needing([result]),
        ex.each_op(fields["target"], [result]) if takes_one and not target.is_single else nullcontext(),
        ex.suppressing() if ex.is_optional else nullcontext(),
    ):
        ex.declared(name, own)
        if name == "consumers":  # MLIR lists an op once for each use, and in an order of its own
            found = ex.held(result)
            found.value, found.is_ordered = ex.out.merge([found.value], result, unique=True), False
    found = ex.held(result)
    found.is_single = target.is_single and name != "consumers" and not ex.is_optional
    found.distinct = frozenset([target] if target.is_single else [])
    found.may_repeat = not target.is_single and not fields.get("unique")
    target.around |= {found} if name == "parent" and target.is_single else set()
    if name == "consumers":
        _guard_empty(ex, found)
    _name_result(ex, fields, found)
