"""Turning the tests of imported matchers into the conditions that `match` has, wherever those say the same."""

from __future__ import annotations

from collections import Counter
from typing import Any

from transform_dsl.dialects.linalg.named import DEFINITIONS, GENERIC
from transform_dsl.recipe.declare import Fields, listed
from transform_dsl.recipe.declare.values import leaves
from transform_dsl.recipe.mlir.importing.tidy import step_lists
from transform_dsl.recipe.mlir.importing.translator import Handle
from transform_dsl.recipe.model.document import Row
from transform_dsl.recipe.reference import step_named
from transform_dsl.recipe.steps.filters import STATIC_EXTENTS
from transform_dsl.recipe.upstream import KEPT

_STRUCTURED = "match.structured"
# For each relation, the limit that says the same, and what to add to the number.
_LIMITS = {
    "eq": ("count", 0),
    "ge": ("at_least", 0),
    "gt": ("at_least", 1),
    "le": ("at_most", 0),
    "lt": ("at_most", -1),
}
_COUNTS = ("loop_count", "input_count", "output_count")


def fold_conditions(steps: Row, mentions: Counter[str] | None = None) -> None:
    """Rewrite the steps in place. `mentions` counts how often each handle is named in their procedure."""
    mentions = mentions or Counter(leaf for leaf in leaves(steps) if isinstance(leaf, Handle))
    entries = [(name, fields, steps.at[i]) for i, entry in enumerate(steps) for name, fields in entry.items()]
    queries: dict[str, Fields] = {}  # since the last edit, by the names of their answers
    for index, (name, fields, place) in enumerate(entries):
        for inner in step_lists(fields):
            fold_conditions(inner, mentions)
        if name == "query" and "as" in fields:
            queries[fields["as"]] = fields
        elif name == "compare" and (test := _as_expectation(queries.get(fields["target"]), fields)):
            entries[index] = "expect", test, place
            mentions[fields["target"]] -= 1
            if mentions[fields["target"]] == 1:
                queries[fields["target"]].clear()
        elif name == "foreach_match":
            entries[index] = *_with_conditions(fields), place
        if step_named(name).effect != "reads":
            queries.clear()
    steps.clear()
    for name, fields, place in entries:
        if fields or name != "query":
            is_joined = name == "expect" and steps and _join(steps[-1].get("expect", {}), fields)
            if not is_joined:
                steps.add({name: fields}, place)


def _as_expectation(query: Fields | None, comparison: Fields) -> Fields | None:
    """The `expect` that tests what the comparison of a query's answer does, if there is one."""
    if not query or comparison["is"] not in _LIMITS or not isinstance(comparison["to"], int):
        return None
    (key, shift), test = _LIMITS[comparison["is"]], {"target": query["target"]}
    if (number := comparison["to"] + shift) < 0:
        return None
    if query["get"] == "count" and query["target"].sort == "ops":
        return test | {key: number, "optional": comparison.get("optional", False)}
    amount: Any = number if key == "count" else {key: number}
    if "optional" in comparison or "optional" in query:
        return None
    if query["get"] in _COUNTS:
        return test | {query["get"]: amount, KEPT: {"op": _STRUCTURED}}
    # A dynamic extent is negative in MLIR and 0 in the condition, so the test must not tell those apart.
    if query["get"] == "extents" and type(at := query["at"]) is int and abs(at) < 1000 and (number or key == "at_most"):
        return test | {"extents": {str(at): amount}, KEPT: {"op": _STRUCTURED, STATIC_EXTENTS: True}}
    return None


def _is_test_of_one_op(fields: Fields) -> bool:
    return fields.get(KEPT, {}).get("op") in (_STRUCTURED, "match.operation_name") and "optional" not in fields


def _join(first: Fields, second: Fields) -> bool:
    """Add the conditions of one `expect` to the one before it, if they are about the same op and do not collide."""
    if not (_is_test_of_one_op(first) and _is_test_of_one_op(second)):
        return False
    kept = {**first[KEPT], **second[KEPT], "op": _STRUCTURED}
    joined = _union({**first, KEPT: kept}, {**second, KEPT: kept})
    if joined is None or _STRUCTURED not in (first[KEPT]["op"], second[KEPT]["op"]):
        return False
    first.update(joined)
    return True


def _union(first: Any, second: Any) -> Any:
    """Two mappings as one; None if they have different values for a key."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return first if first == second else None
    joined = first | {key: _union(first[key], value) if key in first else value for key, value in second.items()}
    return None if None in joined.values() else joined


def _with_conditions(fields: Fields) -> tuple[str, Fields]:
    """A `foreach_match` whose one matcher has become its conditions, as far as it can; or just a `match`."""
    (matcher, *others), kept = fields["matchers"], fields.get(KEPT, {})
    test = matcher[0].get("expect", {}) if matcher else {}
    if not others and _is_test_of_one_op(test) and test["target"] == fields["as"]:
        kept = kept | {key: value for key, value in test[KEPT].items() if key != "op"}
        fields = fields | {key: value for key, value in test.items() if key != "target"} | {KEPT: kept}
        if {GENERIC, *DEFINITIONS} >= set(listed(fields.get("op", ""))) or fields.keys() & set(_COUNTS):
            fields.pop("kind", None)
        del matcher[0]
        matcher.at = {index - 1: place for index, place in matcher.at.items()}
    if matcher or others:
        return "foreach_match", fields
    del fields["matchers"]
    only_gathers = [[{"merge_handles": {"handles": [fields["as"]], "as": name}} for name in fields["outputs"][:1]]]
    if kept.get("op") != "collect_matching" or fields["actions"] != only_gathers or not fields["outputs"]:
        return "foreach_match", fields
    rest = {key: value for key, value in fields.items() if key not in ("actions", "outputs", "include_root")}
    return "match", rest | {"as": fields["outputs"][0]}
