"""Sorting ops into kinds of layer, each with one schedule and with the fewest conditions that select it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from transform_dsl.analysis.bounds import upper_bound
from transform_dsl.analysis.roles import roles_of
from transform_dsl.analysis.symbolic import loop_extents
from transform_dsl.dialects.linalg import Structured
from transform_dsl.ir import ScalarType
from transform_dsl.proposing.draft import Draft

DYNAMIC = 1 << 24  # stands for an extent with no bound
_SHAPES_SHOWN = 4

Schedule = TypeVar("Schedule", bound=Hashable)
Bound = tuple[str, str, Any]  # a role or "input_dtype", "at_least" or "at_most" or "", and a value


@dataclass(frozen=True)
class Layer:
    """All that a schedule may depend on, since it is what a `match` can select by."""

    extents: tuple[tuple[str, int], ...]  # of the innermost loop of each role, and under "all_ROLE", of all its loops
    input: ScalarType
    result: ScalarType

    def __getitem__(self, role: str) -> int:
        return dict(self.extents).get(role, 1)

    def estimate(self, role: str, typical: int) -> int:
        """The extent, or `typical` if it has no bound."""
        return typical if self[role] >= DYNAMIC else self[role]

    def meets(self, bound: Bound) -> bool:
        key, side, value = bound
        if not side:
            return bool(value == (self.input if key == "input_dtype" else self.result).name)
        return bool(self[key] >= value if side == "at_least" else self[key] <= value)


@dataclass
class Kind(Generic[Schedule]):
    schedule: Schedule
    layers: list[Layer]  # one for each op
    conditions: dict[str, Any]  # the fields of a `match`
    suffix: str = ""  # for the names of its handles and parameters, if there are several kinds

    def described(self, noun: str, *roles: str) -> str:
        """As in "6 products with m x n = 128x384, 128x1536"."""
        sizes = (["?" if layer[role] >= DYNAMIC else str(layer[role]) for role in roles] for layer in self.layers)
        shapes = list(dict.fromkeys(map("x".join, sizes)))
        shown = ", ".join(shapes[:_SHAPES_SHOWN]) + " and others" * (len(shapes) > _SHAPES_SHOWN)
        names = " x ".join(role.removeprefix("all_") for role in roles)
        return f"{len(self.layers)} {noun}{'s' * (len(self.layers) != 1)} with {names} = {shown}"


def layer_of(op: Structured, kinds: Sequence[str], keys: Sequence[str] = ()) -> Layer:
    bounds = [DYNAMIC if (most := upper_bound(size)) is None else max(most, 1) for size in loop_extents(op)]
    extents = {}
    for role, loops in roles_of(op, kinds).items():
        extents[role] = bounds[loops[-1]] if loops else 1
        extents[f"all_{role}"] = min(DYNAMIC, math.prod(bounds[loop] for loop in loops))
    kept = tuple(entry for entry in extents.items() if not keys or entry[0] in keys)
    return Layer(kept, op.operands[0].type.element, op.operands[-1].type.element)


def kinds_of_layer(
    draft: Draft, match: Mapping[str, Any], choose: Callable[[Layer], Schedule | None], keys: Sequence[str] = ()
) -> list[Kind[Schedule]]:
    """The ops of a `match` by `kind`, grouped by what `choose` gives. Those for which it gives None are left out.

    With `keys`, only those extents count. A packed op needs that: to a `match`, `filters` is then the outer loop.
    """
    kinds = [match["kind"]] if isinstance(match["kind"], str) else match["kind"]
    layers = [layer_of(op, kinds, keys) for op in draft.find(**match) if isinstance(op, Structured) and op.results]
    schedules = {layer: choose(layer) for layer in dict.fromkeys(layers)}
    groups: dict[Schedule, list[Layer]] = defaultdict(list)
    for layer, schedule in schedules.items():
        if schedule is not None:
            groups[schedule].append(layer)
    found = [
        Kind(schedule, [layer for layer in layers if layer in part], _conditions(match, bounds))
        for schedule, group in groups.items()
        for part, bounds in _separated(group, [layer for layer in schedules if layer not in group])
    ]
    for number, kind in enumerate(found if len(found) > 1 else (), 1):
        kind.suffix = f"_{number}"
    return found


def _separated(group: list[Layer], others: list[Layer]) -> Iterator[tuple[list[Layer], list[Bound]]]:
    """Parts of the group, each with bounds that it meets and that no other layer does."""
    bounds: list[Bound] = []
    for role in sorted({role for layer in group for role, _ in layer.extents}, reverse=True):
        sizes = [layer[role] for layer in group]
        bounds += [(role, "at_least", min(sizes))] + [(role, "at_most", max(sizes))] * (max(sizes) < DYNAMIC)
    for key, names in (
        ("dtype", {each.result.name for each in group}),
        ("input_dtype", {each.input.name for each in group}),
    ):
        bounds += [(key, "", name) for name in names if len(names) == 1]

    def separates(chosen: list[Bound]) -> bool:
        return not any(all(map(other.meets, chosen)) for other in others)

    if not separates(bounds) and len(group) > 1:
        ordered = sorted(group, key=lambda layer: (layer.input.name, layer.result.name, layer.extents))
        first, second = ordered[: len(group) // 2], ordered[len(group) // 2 :]
        yield from _separated(first, others + second)
        yield from _separated(second, others + first)
        return
    for bound in sorted(bounds, key=lambda bound: (not bound[1], not bound[0].startswith("all_"))):
        if separates(fewer := [each for each in bounds if each != bound]):
            bounds = fewer
    yield group, bounds


def _conditions(match: Mapping[str, Any], bounds: list[Bound]) -> dict[str, Any]:
    conditions, extents = dict(match), dict(match.get("extents", {}))
    for key, side, value in bounds:
        if side:
            extents[key] = {**extents.get(key, {}), side: value}
        else:
            conditions[key] = value
    return conditions | ({"extents": extents} if extents else {})
