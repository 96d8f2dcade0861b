"""Finding steps by name: the built-in ones, and those of other packages."""

from __future__ import annotations

import pkgutil
from functools import cache
from importlib import import_module

from transform_dsl.errors import BadInput
from transform_dsl.recipe import steps
from transform_dsl.recipe.declare import Step

ENTRY_POINT_GROUP = "transform_dsl.steps"

_GROUPS = ("Select", "Control", "Tile", "Fuse", "Layout", "Algebra", "Unroll", "Clean up", "Buffers")


@cache
def _load_built_in() -> None:
    for module in pkgutil.iter_modules(steps.__path__):
        import_module(f"{steps.__name__}.{module.name}")


@cache
def _load_plugins() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry.load()
        except Exception as error:
            cause = f"the steps in '{entry.value}' failed to load: {error}"
            raise BadInput(cause, fix="repair or uninstall the package that registers them") from error


def find_step(name: str) -> type[Step] | None:
    _load_built_in()
    if name not in Step.declared:  # searching the installed packages is slow
        _load_plugins()
    return Step.declared.get(name)


def all_steps() -> list[type[Step]]:
    """Every step, by group."""
    _load_built_in()
    _load_plugins()
    rank = {group: position for position, group in enumerate(_GROUPS)}
    return sorted(Step.declared.values(), key=lambda step: (rank.get(step.group, len(rank)), step.group))


def built_in_steps() -> list[type[Step]]:
    return [step for step in all_steps() if step.__module__.startswith(f"{steps.__name__}.")]
