"""Small helpers for the plain data that recipes are made of."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any, TypeAlias

from transform_dsl.ir import Op

Fields: TypeAlias = dict[str, Any]  # a step's fields by key, as a recipe writes them: a handle is its name


def listed(value: Any) -> list[Any]:
    """The entries of a value that may be one entry, a list of them, or absent."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def shown(value: Any) -> str:
    """A value for a message: short, and much as it is written in a recipe."""
    text = f"'{value}'" if isinstance(value, str) else "nothing" if value is None else json.dumps(value, default=repr)
    return text if len(text) <= 80 else f"{text[:77]}..."


def describe(op: Op) -> str:
    """As in "linalg.matmul at dense.mlir:8"."""
    place = op.location
    return f"{op.name} at {place.file}:{place.line}" if place and place.line else op.name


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
