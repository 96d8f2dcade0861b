"""Names for the loops of an op."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

INNER_SUFFIX = "_inner"


def moved_dims(positions: Mapping[str, int], origins: Sequence[int | None]) -> dict[str, int]:
    """The names of a successor's loops, where loop i comes from `origins[i]`: `n` splits into `n` and `n_inner`."""
    moved: dict[str, int] = {}
    for name, old in positions.items():
        for depth, new in enumerate(new for new, origin in enumerate(origins) if origin == old):
            moved.setdefault(name + INNER_SUFFIX * depth, new)
    return moved


def dim_position(name: str, positions: Mapping[str, int]) -> int | None:
    """A mapping's keys are strings, so a position comes as "2"."""
    return int(name) if name.isdecimal() and len(name) < 4 else positions.get(name)
