"""The handles that export has in scope, what is known of them without a payload, and which of them later steps need."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from transform_dsl.dialects.linalg.named import DEFINITIONS, Definition
from transform_dsl.errors import BadInput
from transform_dsl.recipe.declare import kinds
from transform_dsl.recipe.mlir.counterparts import is_among
from transform_dsl.recipe.model.recipe import Call, Procedure

LOOPS = ("scf.for", "scf.forall")
TILEABLE = ("linalg.*", "tensor.pad")
SUMS_OF_PRODUCTS = [name for name, definition in DEFINITIONS.items() if definition.formula == "product"]


@dataclass(eq=False)
class Held:
    """A recipe's handle: the SSA value that stands for it now, and what is known of its ops."""

    value: str  # empty if MLIR has none
    op_names: Sequence[str] = ()  # each op has one of these, where * is any text; empty if they are not known
    dims: Mapping[str, int] = field(default_factory=dict)
    loop_count: int | None = None
    is_single: bool = False
    is_ordered: bool = True  # MLIR lists the ops as the recipe does
    may_repeat: bool = False  # it may list an op twice, and MLIR cannot consume such a handle
    is_merged: bool = False  # from handles that may share ops
    is_product: bool = False  # each op is a sum of products, so that zeros can pad it
    has_new_bounds: bool = False  # loops whose bounds are constants of their own in MLIR, until a clean-up
    is_outer_loop: bool = False  # of a nest that one step made
    distinct: frozenset[Held] = frozenset()  # handles that share no op with it
    around: frozenset[Held] = frozenset()  # handles to loops that hold its ops
    result_of: tuple[str, int] | None = None  # for a handle of one result: the handle to its op, and its position
    depth: int = 0  # how many loops of the script were open when it was made

    def set_op_names(self, names: Sequence[str]) -> None:
        self.op_names, self.is_product = names, self.is_product or (bool(names) and set(names) <= set(SUMS_OF_PRODUCTS))
        counts = {len(DEFINITIONS[name].loops) if name in DEFINITIONS else 0 for name in names}
        self.loop_count = self.loop_count or (counts.pop() if len(counts) == 1 else None) or None

    @property
    def einsums(self) -> list[Definition]:
        """The definitions of those of its op names that have known loops."""
        return [DEFINITIONS[name] for name in self.op_names if name in DEFINITIONS and DEFINITIONS[name].einsum]

    def holds(self, patterns: Sequence[str]) -> bool:
        return bool(self.op_names) and all(is_among(name, patterns) for name in self.op_names)

    def may_hold(self, patterns: Sequence[str]) -> bool:
        names = self.op_names or ["*"]
        return any(is_among(name, patterns) for name in names) or any(is_among(p, names) for p in patterns)

    def may_share_ops(self, other: Held) -> bool:
        return other not in self.distinct and self not in other.distinct and self.may_hold(other.op_names or ["*"])


@dataclass
class Scope:
    values: Mapping[str, Any]  # of the parameters
    procedure: Procedure
    handles: ChainMap[str, Held] = field(default_factory=ChainMap)
    needed: frozenset[str] = frozenset()  # the handles that are used after the step being written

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

    def live(self) -> dict[Held, str]:
        return {held: name for name in sorted(self.needed) if (held := self.handles.get(name)) and held.value}

    def each(self, calls: Sequence[Call], kept: Iterable[str]) -> Iterator[Call]:
        """Go through the calls, with `needed` set for each. `kept` are needed after the last."""
        needs = [frozenset(kept)]
        for call in reversed(calls):
            needs.append(needs[-1].difference(_remade(call)).union(self.used_by([call])))
        for call in calls:
            used, self.needed = needs.pop(), needs[-1]
            self.handles.update({name: Held("") for name in _remade(call) if name not in used})
            yield call

    def used_by(self, calls: Sequence[Call]) -> Iterator[str]:
        for call in calls:
            yield from (name for _, name in call.parts(kinds.HandleName, call.with_values(self.values)))
            yield from (name for steps in call.step_lists() for name in self.used_by(steps))


def _remade(call: Call) -> list[str]:
    """The handles that the step is sure to define anew."""
    return [] if call.step.name == "alternatives" else call.step.makes(call.fields)
