"""Attributes as MLIR text."""

from __future__ import annotations

import re
from collections.abc import Iterable

from transform_dsl.ir import UNIT, AffineMap, Attribute, Dense, DenseArray, Dictionary, Opaque, Scalar, SymbolRef
from transform_dsl.syntax.literals import dense_text, scalar_text
from transform_dsl.syntax.scanner import BARE_NAME

WRITTEN_AS = ""  # the attribute, which no text can hold, for the name of an op that was read as another op

_BARE_NAME = re.compile(BARE_NAME, re.ASCII)


def quoted(text: str) -> str:
    """A string literal. Quotes and all but printable ASCII are escaped, so any text stays text."""
    raw = text.encode(errors="surrogateescape")
    return '"' + re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%02X" % match[0][0], raw).decode() + '"'


def name_text(name: str) -> str:
    return name if _BARE_NAME.fullmatch(name) else quoted(name)


class AttributeWriter:
    """Prints attributes, and collects the aliases and resources that the printed text refers to."""

    def __init__(self, use_aliases: bool = False) -> None:
        self.use_aliases = use_aliases
        self.aliases: dict[AffineMap, str] = {}
        self.resources: dict[str, Dense] = {}

    def attribute(self, value: Attribute) -> str:
        match value:
            case AffineMap() if self.use_aliases:
                return self.aliases.setdefault(value, f"#map{len(self.aliases) or ''}")
            case Scalar():
                return scalar_text(value) if value.type.width == 1 else f"{scalar_text(value)} : {value.type.name}"
            case tuple():
                return f"[{', '.join(map(self.attribute, value))}]"
            case bool():
                return "true" if value else "false"
            case str():
                return quoted(value)
            case Dense(resource=None):
                return f"dense<{dense_text(value)}> : {value.type}"
            case Dense(resource=str(key)):
                return f"dense_resource<{name_text(self._resource_key(key, value))}> : {value.type}"
            case DenseArray(element, values):
                listed = ", ".join(scalar_text(Scalar.of(entry, element)) for entry in values)
                return f"array<{element}: {listed}>" if values else f"array<{element}>"
            case Dictionary(entries):
                return f"{{{', '.join(self.entries(entries))}}}"
            case SymbolRef(path):
                return "::".join(f"@{name_text(part)}" for part in path)
            case Opaque(text):
                return text
        return str(value)

    def entries(self, entries: Iterable[tuple[str, Attribute]]) -> list[str]:
        shown = [(name_text(key), value) for key, value in entries if key != WRITTEN_AS]
        return [key if value == UNIT else f"{key} = {self.attribute(value)}" for key, value in shown]

    def _resource_key(self, key: str, dense: Dense) -> str:
        """The key, with underscores added if other data already has that key."""
        while not dense.is_elided and self.resources.setdefault(key, dense).data != dense.data:
            key += "_"
        return key


def attribute_text(value: Attribute) -> str:
    return AttributeWriter().attribute(value)
