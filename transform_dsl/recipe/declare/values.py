"""Helpers for the plain data that recipes are made of, and for the names in it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from transform_dsl.ir import Op

INNER_SUFFIX = "_inner"
POSITION = re.compile(r"[0-9]{1,3}|-[1-9][0-9]{0,2}")
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def listed(value: Any) -> list[Any]:
    """The entries of a value that may be one entry, a list of them, or absent."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def json_type(value: Any) -> str | None:
    return next((name for base, name in _JSON_TYPES.items() if isinstance(value, base)), None)


def has_type(value: Any, names: str | list[str]) -> bool:
    """As JSON Schema's `type`, where an integer is also a number."""
    return (found := json_type(value)) in listed(names) or (found == "integer" and "number" in listed(names))


def leaves(value: Any) -> Iterator[Any]:
    """The values within nested lists and mappings."""
    if isinstance(value, list | dict):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from leaves(entry)
    else:
        yield value


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy, made of plain lists and dicts, with each value within them changed."""
    if isinstance(value, Mapping):
        return {str(key): map_leaves(entry, change) for key, entry in value.items()}
    return [map_leaves(entry, change) for entry in value] if isinstance(value, list | tuple | range) else change(value)


def shown(value: Any) -> str:
    """A value for a message: short, and much as it is written in a recipe."""
    text = f"'{value}'" if isinstance(value, str) else "nothing" if value is None else json.dumps(value, default=repr)
    return text if len(text) <= 80 else f"{text[:77]}..."


def describe(op: Op) -> str:
    """As in "linalg.matmul at dense.mlir:8"."""
    place = op.location
    return f"{op.name} at {place.file}:{place.line}" if place and place.line else op.name


def moved_dims(positions: Mapping[str, int], origins: Sequence[int | None]) -> dict[str, int]:
    """The names of a successor's loops, where loop i comes from `origins[i]`: `n` splits into `n` and `n_inner`."""
    moved: dict[str, int] = {}
    for name, old in positions.items():
        for depth, new in enumerate(new for new, origin in enumerate(origins) if origin == old):
            moved.setdefault(name + INNER_SUFFIX * depth, new)
    return moved


def dim_position(name: str, positions: Mapping[str, int], count: int | None = None) -> int | None:
    """A mapping's keys are strings, so a position comes as "2". One from the end needs the `count` of loops."""
    if not POSITION.fullmatch(name):
        return positions.get(name)
    position = int(name) + (count or 0) * name.startswith("-")
    return position if position >= 0 else None


class Names:
    """Gives out valid names, each once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._suffixes: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        name = stem = re.sub(r"\W|^(?=\d|$)", "_", hint, flags=re.ASCII)
        while name in self.taken:
            self._suffixes[stem] = self._suffixes.get(stem, 1) + 1
            name = f"{stem}_{self._suffixes[stem]}"
        self.taken.add(name)
        return name
