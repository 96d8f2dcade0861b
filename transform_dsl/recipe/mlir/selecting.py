"""The transform ops that select payload ops, to and from `match`, `parent`, `merge_handles` and `expect`."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.errors import BadInput
from transform_dsl.recipe.declare import Fields, listed
from transform_dsl.recipe.declare.upstream import ImportAs, Upstream, Verbatim

_KINDS = {"LinalgOp": "structured", "TilingInterface": "tileable", "LoopLikeInterface": "loop"}
_INTERFACES = {kind: interface for interface, kind in _KINDS.items()}
_ISOLATED = ["func.func", "builtin.module"]


def _one_or_list(values: object) -> object:
    return values[0] if isinstance(values, list) and len(values) == 1 else values


def _imported_match(fields: Fields) -> Fields:
    if "op" in fields:
        fields["op"] = _one_or_list(fields["op"])
    if "kind" in fields:
        interface = next(iter(fields["kind"]))
        if interface not in _KINDS:
            raise BadInput(f"there is no interface '{interface}' to match", fix=f"use one of {', '.join(_KINDS)}")
        fields["kind"] = _KINDS[interface]
    attributes = fields.pop("attributes", {})
    if fields.get("op") == "func.func" and "sym_name" in attributes:
        fields["function"] = attributes.pop("sym_name")
    if attributes:
        are_flags = all(value is True for value in attributes.values())
        fields["attributes"] = _one_or_list(list(attributes)) if are_flags else attributes
    return fields


def exported_match(fields: Fields) -> Fields:
    if "op" in fields:
        fields["op"] = [Verbatim(f'"{name}"') for name in listed(fields["op"])]
    if "kind" in fields:
        kind, *others = listed(fields["kind"])
        if others or kind not in _INTERFACES:
            fix = f"match by op name, or by one of the kinds {', '.join(_INTERFACES)}"
            raise BadInput(f"MLIR cannot match by the kind '{' or '.join([kind, *others])}'", fix=fix)
        fields["kind"] = Verbatim(_INTERFACES[kind])
    if "attributes" in fields and not isinstance(fields["attributes"], dict):
        fields["attributes"] = dict.fromkeys(listed(fields["attributes"]), True)
    if "type" in fields:
        fields["type"] = _type(fields["type"])
    if "operand_types" in fields:
        fields["operand_types"] = list(map(_type, listed(fields["operand_types"])))
    return fields


def _type(text: str) -> Verbatim:
    from transform_dsl.syntax import Parser

    try:
        return Verbatim(Parser(text).type())
    except BadInput:
        raise BadInput(f"MLIR cannot match by the type pattern {text!r}", fix="give the whole type") from None


MATCH = Upstream(
    "transform.structured.match",
    [
        "ops{{op}}",
        "interface{{kind}}",
        "attributes {attributes}",
        "filter_result_type = {type}",
        "filter_operand_types = {operand_types}",
        "in {within}",
    ],
    results=["as"],
    consumes=[],
    imported=_imported_match,
    exported=exported_match,
)
SELECT = Upstream("transform.select", ["{op}", "in {target}"], results=["as"], consumes=[])


def _imported_parent(fields: Fields) -> Fields:
    if fields.pop("isolated", False):
        fields.setdefault("op", _ISOLATED)
    return fields


def _exported_parent(fields: Fields) -> Fields:
    names = listed(fields.pop("op", None))
    if sorted(names) == sorted(_ISOLATED):
        return fields | {"isolated": True}
    if len(names) > 1:
        raise BadInput("MLIR finds a parent by one op name, not by several", fix="give one")
    return fields | {"op": names[0]} if names else fields


PARENT = Upstream(
    "transform.get_parent_op",
    attributes={
        "op_name": "op",
        "isolated_from_above": "isolated",
        "nth_parent": "level",
        "deduplicate": "unique",
        "allow_empty_results": "optional",
    },
    results=["as"],
    consumes=[],
    imported=_imported_parent,
    exported=_exported_parent,
)


def _imported_split(fields: Fields) -> Sequence[tuple[str, Fields]]:
    """MLIR can let the counts differ; each part is then picked by its position."""
    overflow, is_exact = fields.pop("overflow", None), fields.pop("exact", True)
    if overflow is None and is_exact:
        return [("split_handle", fields)]
    if overflow is not None and fields["as"][overflow : overflow + 1] != ["_"]:
        raise BadInput(
            "the overflow result of transform.split_handle has no counterpart in recipes", fix="do not use it"
        )
    lenient = {} if is_exact else {"optional": True}
    parts = [(index, name) for index, name in enumerate(fields["as"]) if name != "_"]
    return [("match", {"target": fields["target"], "index": index, "as": name, **lenient}) for index, name in parts]


SPLIT = Upstream(
    "transform.split_handle",
    attributes={"overflow_result": "overflow", "fail_on_payload_too_small": "exact"},
    results=["*as"],
    consumes=[],
    ignores=["pass_through_empty_handle"],
    count=lambda fields: len(listed(fields["as"])),
    direction="export",
)
SPLIT_IMPORT = ImportAs(SPLIT, _imported_split)
