"""Finding the counterpart of a step, and the step of a transform op."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import TypeVar

from transform_dsl.recipe.declare import Fields, Step, fields_of, listed
from transform_dsl.recipe.model.parameters import plain
from transform_dsl.recipe.registry import all_steps
from transform_dsl.recipe.upstream import KEPT, PREFIX, Counterpart, PatternSets, Upstream

C = TypeVar("C", bound=Counterpart)


def forms_of(step: type[Step], direction: str) -> list[Counterpart]:
    return [form for form in listed(step.mlir) if form.direction in (direction, "both")]


def importable(kind: type[C]) -> Iterator[tuple[type[Step], C]]:
    return ((step, form) for step in all_steps() for form in forms_of(step, "import") if isinstance(form, kind))


def unmet_conditions(form: Counterpart, step: type[Step], fields: Fields) -> Fields:
    """The fields whose values are not those that the counterpart stands for."""
    actual = {key: fields.get(key, plain(fields_of(step)[key].default)) for key in form.when}
    return {key: value for key, value in actual.items() if value != plain(form.when[key])}


def imported_from(step: type[Step], fields: Fields) -> Counterpart | None:
    """What an imported step stands for: the op that its `mlir` field names, or else the first that fits."""
    forms = [form for form in forms_of(step, "import") if not unmet_conditions(form, step, fields)]
    if name := fields.get(KEPT, {}).get("op"):
        forms = [form for form in forms if isinstance(form, Upstream) and form.op == f"{PREFIX}{name}"]
    return next(iter(forms), None)


def joined_pattern_sets(step: type[Step], fields: Fields) -> list[PatternSets]:
    """The pattern sets that together stand for the step, each for some entries of its lists; none if they do not."""
    values = {key: fields.get(key, plain(field.default)) for key, field in fields_of(step).items()}
    parts, missing = [], {key: set(value) for key, value in values.items() if isinstance(value, list)}
    for form in [form for form in forms_of(step, "export") if isinstance(form, PatternSets)]:
        lists = {key: set(value) for key, value in plain(form.when).items() if isinstance(value, list)}
        fits = unmet_conditions(form, step, fields).keys() <= lists.keys()
        if fits and any(entries and entries <= missing.get(key, set()) for key, entries in lists.items()):
            parts.append(form)
            missing |= {key: missing[key] - entries for key, entries in lists.items()}
    placed = {"target", KEPT, *(key for form in parts for key in (*form.when, *form.implies))}
    return parts if fields.keys() <= placed and not any(missing.values()) else []


def is_among(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
