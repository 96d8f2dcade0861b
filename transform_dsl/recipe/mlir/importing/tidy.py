"""Making imported steps read as a person would write them: no unused names, and no fields at their defaults."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from transform_dsl.recipe.declare import Field, Step, fields_of, kinds, listed
from transform_dsl.recipe.declare.step import takes_functions
from transform_dsl.recipe.model.document import Row
from transform_dsl.recipe.model.parameters import plain
from transform_dsl.recipe.reference import step_named

ROOT = "root"  # the handle to the payload's module, which most steps can do without


def tidy(data: dict[str, Any]) -> dict[str, Any]:
    for procedure in (data, *data.get("sequences", {}).values()):
        steps = procedure["steps"]
        _tidy_steps(steps, set(_used_words(steps)))
        if ROOT in _used_words(steps):
            steps.insert(0, {"match": {"op": "builtin.module", "index": -1, "as": ROOT}})
            steps.at = {0: steps.at[0]} | {position + 1: place for position, place in steps.at.items()}
    return data


def step_lists(fields: dict[str, Any]) -> list[Row]:
    """The lists of steps inside a step."""
    values = (entry for value in fields.values() for entry in ([value] if isinstance(value, Row) else listed(value)))
    return [value for value in values if isinstance(value, Row)]


def _used_words(value: Any) -> Iterator[str]:
    """Every string in the steps, except the names of results."""
    if isinstance(value, Row):
        for name, fields in (item for entry in value for item in entry.items()):
            results = {key for key, field in fields_of(step_named(name)).items() if field.result}
            yield from _used_words([entry for key, entry in fields.items() if key not in results])
    elif isinstance(value, list | dict):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _used_words(entry)
    elif isinstance(value, str):
        yield value


def _tidy_steps(steps: Row, used: set[str]) -> None:
    for position, entry in enumerate(steps):
        ((name, fields),) = entry.items()
        for inner in step_lists(fields):
            _tidy_steps(inner, used)
        step = step_named(name)
        declared = fields_of(step)
        keys = [key for key in declared if key in fields] + [key for key in fields if key not in declared]
        values = {key: _tidy_value(step, declared.get(key), fields[key], used) for key in keys}
        steps[position] = {name: {key: value for key, value in values.items() if value is not None}}


def _tidy_value(step: type[Step], field: Field | None, value: Any, used: set[str]) -> Any:
    """None if the field can be left out."""
    if field is None:
        return plain(value)
    if field.result:
        names = [str(name) if name in used else "_" for name in listed(value)]
        length_matters = step.name == "split_handle" or (len(names) > 1 and field.key != "loops")
        while names and names[-1] == "_" and not length_matters:
            names.pop()
        return (names if field.result == "many" else names[0]) if names else None
    if kinds.StepList in field.kind.within and value != ():
        return value
    root_is_default = field.key == "within" or (field.key == "target" and takes_functions(step))
    if (root_is_default and value == ROOT) or (not field.is_required and plain(value) == plain(field.default)):
        return None
    takes_list = isinstance(field.kind, kinds.ListOf | kinds.ByDim)
    return plain(listed(value) if takes_list and not isinstance(value, dict) else value)
