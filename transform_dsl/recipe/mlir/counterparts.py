"""Finding the counterpart of a step, and the step of a transform op."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import TypeVar

from transform_dsl.recipe.declare import Fields, Step, fields_of, listed
from transform_dsl.recipe.model.parameters import plain
from transform_dsl.recipe.registry import all_steps
from transform_dsl.recipe.upstream import KEPT, PREFIX, Counterpart, Upstream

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


def is_among(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
