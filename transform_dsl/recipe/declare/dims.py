"""The ways in which a recipe refers to an op's loops: by position, by name, by role and in groups."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from transform_dsl.dialects.linalg import Structured
from transform_dsl.ir import Op
from transform_dsl.recipe.declare.values import INNER_SUFFIX, POSITION, dim_position

OUTER_SUFFIX = "_outer"
GROUP_PREFIX = "all_"
WIDE_GROUPS = ("all_parallel", "all_reduction", "all")  # the groups that every op has, narrowest first


def iterators_of(op: Op) -> Sequence[str]:
    return op.iterators if isinstance(op, Structured) else ("parallel",) * op.loop_count


def role_positions(roles: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """A name for each loop: the innermost of the role `m` is `m`, and the next one out is `m_outer`."""
    return {role + OUTER_SUFFIX * i: loop for role, loops in roles.items() for i, loop in enumerate(reversed(loops))}


def stem(name: str) -> str:
    """The role or the given name that a name derives from: `m` for `m_inner`, `m_outer` and `all_m`."""
    return re.sub(f"({INNER_SUFFIX}|{OUTER_SUFFIX})+$", "", name.removeprefix(GROUP_PREFIX))


def loops_named(key: str, op: Op, positions: Mapping[str, int], roles: Iterable[str]) -> list[int] | None:
    """The loops that a key stands for: none for one of the `roles` that the op lacks; None if it is unknown."""
    if (position := dim_position(key, positions, op.loop_count)) is not None:
        return [position]
    if key in WIDE_GROUPS:
        return [loop for loop, kind in enumerate(iterators_of(op)) if key in ("all", GROUP_PREFIX + kind)]
    members = {loop for name, loop in positions.items() if stem(name) == stem(key)}
    if members and key == GROUP_PREFIX + stem(key):
        return sorted(members)
    return [] if stem(key) in roles or POSITION.fullmatch(key) else None


def breadth(key: str) -> int:
    """Where several keys stand for a loop, the narrowest counts. It is 0 for a key that stands for one loop."""
    return 2 + WIDE_GROUPS.index(key) if key in WIDE_GROUPS else int(key.startswith(GROUP_PREFIX))
