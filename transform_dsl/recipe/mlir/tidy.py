"""Making imported steps read as a person would write them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from transform_dsl.recipe.declare import Field, Fields, fields_of, kinds, listed
from transform_dsl.recipe.declare.step import takes_functions
from transform_dsl.recipe.model.document import Row
from transform_dsl.recipe.model.parameters import plain
from transform_dsl.recipe.registry import find_step

ROOT = "root"  # the handle to the payload's module, which most steps can do without


def tidy(data: dict[str, Any]) -> dict[str, Any]:
    for procedure in (data, *data.get("sequences", {}).values()):
        steps = procedure["steps"]
        _drop_function_handles(steps)
        _tidy_steps(steps, set(_used_words(steps)))
        if ROOT in _used_words(steps):
            steps.insert(0, {"match": {"op": "builtin.module", "index": -1, "as": ROOT}})
            steps.at = {0: steps.at[0]} | {position + 1: place for position, place in steps.at.items()}
    return data


def _declared(name: str) -> dict[str, Field]:
    return fields_of(step) if (step := find_step(name)) else {}


def _step_lists(fields: Fields) -> list[Row]:
    return [steps for steps in (fields.get("steps"), *listed(fields.get("options"))) if isinstance(steps, Row)]


def _used_words(value: Any) -> Iterator[str]:
    """Every string in the steps, except the names of results."""
    if isinstance(value, Row):
        for name, fields in (item for entry in value for item in entry.items()):
            declared = _declared(name)
            yield from _used_words([v for key, v in fields.items() if key not in declared or not declared[key].result])
    elif isinstance(value, list | dict):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _used_words(entry)
    elif isinstance(value, str):
        yield value


def _all_entries(steps: Row) -> Iterator[tuple[str, Fields]]:
    for name, fields in (item for entry in steps for item in entry.items()):
        yield name, fields
        yield from (inner for nested in _step_lists(fields) for inner in _all_entries(nested))


def _drop_function_handles(steps: Row) -> None:
    """A handle to all the functions says nothing that a step with no target does not."""

    def is_all_functions(fields: Fields) -> bool:
        return fields == {"op": "func.func", "within": ROOT, "as": fields.get("as", "")}

    handles = {fields["as"] for name, fields in _all_entries(steps) if name == "match" and is_all_functions(fields)}
    for name, fields in _all_entries(steps):
        step, target = find_step(name), fields.get("target")
        if step and takes_functions(step) and isinstance(target, str) and (target in handles or target == ROOT):
            del fields["target"]
        finds_no_module = "kind" in fields or "builtin.module" not in listed(fields.get("op", "builtin.module"))
        if (
            name == "match"
            and finds_no_module
            and isinstance(fields.get("within"), str)
            and fields["within"] in handles
        ):
            del fields["within"]
    unused = handles - set(_used_words(steps))
    kept = [i for i, entry in enumerate(steps) if entry.get("match", {}).get("as") not in unused]
    steps[:], steps.at = [steps[i] for i in kept], {new: steps.at[old] for new, old in enumerate(kept)}


def _tidy_steps(steps: Row, used: set[str]) -> None:
    for position, entry in enumerate(steps):
        ((name, fields),) = entry.items()
        if name == "foreach" and (match := _sole_match(fields)):
            name, fields = "match", match
        for inner in _step_lists(fields):
            _tidy_steps(inner, used)
        declared = _declared(name)
        values = {key: _tidy_value(name, declared.get(key), value, used) for key, value in fields.items()}
        order = [key for key in declared if key in values] + [key for key in values if key not in declared]
        steps[position] = {name: {key: values[key] for key in order if values[key] is not None}}


def _sole_match(loop: Fields) -> Fields | None:
    """MLIR matches within one op at a time, so a script loops where a recipe need not."""
    match = loop["steps"][0].get("match", {}) if len(loop["steps"]) == 1 else {}
    is_plain = match.get("within") == loop["as"] and loop["outputs"] == [match.get("as")]
    return match | {"within": loop["target"]} if is_plain else None


def _tidy_value(step: str, field: Field | None, value: Any, used: set[str]) -> Any:
    """None if the field can be left out."""
    if field is None:
        return plain(value)
    if field.result and step != "split_handle":
        names = [str(name) if name in used else "_" for name in listed(value)]
        # Only the length of some rows tells export how many results to write.
        length_matters = len(names) > 1 and not (field.key == "loops" and _declared(step).keys() & {"sizes", "into"})
        while names and names[-1] == "_" and not length_matters:
            names.pop()
        return (names if field.result == "many" else names[0]) if names else None
    if field.key in ("steps", "options"):
        return value
    is_whole_module = field.key == "within"
    if (is_whole_module and value == ROOT) or (not field.is_required and plain(value) == plain(field.default)):
        return None
    takes_list = isinstance(field.kind, kinds.ListOf | kinds.ByDim)
    return plain(listed(value) if takes_list and not isinstance(value, dict) else value)
