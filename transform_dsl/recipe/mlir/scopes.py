"""The handles that export has in scope, and which of them later steps need."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from transform_dsl.errors import BadInput
from transform_dsl.recipe.declare import kinds
from transform_dsl.recipe.mlir.writer import Held
from transform_dsl.recipe.model.recipe import Call


@dataclass
class Scope:
    values: Mapping[str, Any]  # of the parameters
    allow_noop: bool
    handles: ChainMap[str, Held] = field(default_factory=ChainMap)
    needed: frozenset[str] = frozenset()  # after the step at hand

    def child(self) -> Scope:
        return replace(self, handles=self.handles.new_child())

    def held(self, name: str) -> Held:
        if not (held := self.handles.get(name)) or not held.value:
            cause = f"MLIR has no handle for '{name}' here: an earlier op consumes it, or does not give it"
            raise BadInput(cause, fix="match its ops again before this step")
        return held

    def bind(self, name: str | None, held: Held) -> None:
        if name and name != "_":
            self.handles[name] = held

    def live(self) -> list[Held]:
        return [held for name in sorted(self.needed) if (held := self.handles.get(name)) and held.value]

    def each(self, calls: Sequence[Call], kept: Iterable[str]) -> Iterator[Call]:
        """Go through the calls, with `needed` set for each. `kept` are needed after the last."""
        needs = [frozenset(kept)]
        for call in reversed(calls):
            needs.append(needs[-1].difference(_remade(call)).union(self.used_by(call)))
        for call in calls:
            used, self.needed = needs.pop(), needs[-1]
            self.handles.update({name: Held("") for name in _remade(call) if name not in used})
            yield call

    def used_by(self, call: Call) -> Iterator[str]:
        yield from (name for _, name in call.parts(kinds.HandleName, call.with_values(self.values)))
        yield from (name for steps in call.step_lists() for inner in steps for name in self.used_by(inner))


def _remade(call: Call) -> list[str]:
    """The names that surely lose their old meaning."""
    return [] if call.step.name == "alternatives" else call.step.makes(call.fields)
