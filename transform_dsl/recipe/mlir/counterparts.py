"""The steps' counterparts, looked up from MLIR's side."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

from transform_dsl.recipe.declare import Step
from transform_dsl.recipe.declare.upstream import ImportAs, PatternSets, RegisteredPass, Upstream
from transform_dsl.recipe.registry import all_steps

T = TypeVar("T", Upstream, PatternSets, RegisteredPass)


def _importable(kind: type[T]) -> Iterator[tuple[type[Step], T]]:
    for step in all_steps():
        yield from ((step, form) for form in step.mlir if isinstance(form, kind) and form.direction != "export")


class Counterparts:
    def __init__(self) -> None:
        self.ops: dict[str, list[tuple[type[Step], Upstream | ImportAs]]] = {}
        for step, form in _importable(Upstream):
            self.ops.setdefault(form.op, []).append((step, form))
        for step in all_steps():
            for expansion in (form for form in step.mlir if isinstance(form, ImportAs)):
                self.ops.setdefault(expansion.form.op, []).append((step, expansion))

        sets = list(_importable(PatternSets))[::-1]  # so that the first claim wins
        self.pattern_sets = {name: (step, form) for step, form in sets for name in form.also}
        self.pattern_sets |= {name: (step, form) for step, form in sets for name in form.names}

        self.passes: dict[str, list[tuple[type[Step], RegisteredPass]]] = {}
        for step, registered in _importable(RegisteredPass):
            self.passes.setdefault(registered.name, []).append((step, registered))
