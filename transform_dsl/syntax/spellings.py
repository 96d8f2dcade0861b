"""How MLIR writes an op's properties.

A property is either an attribute named `key` (`decode`, `entry`), or inline in the op's custom syntax (`read`, `text`).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from transform_dsl.errors import BadInput, did_you_mean
from transform_dsl.ir import UNIT, AffineMap, Attribute, DenseArray, Opaque, Scalar, SymbolRef
from transform_dsl.syntax.attribute_text import attribute_text, name_text
from transform_dsl.syntax.printer import Printer
from transform_dsl.syntax.reader import Reader


class Spelling:
    """A property whose Python value is the attribute itself, an instance of `kind`."""

    example = ""

    def __init__(self, key: str, kind: type = object, example: str = "") -> None:
        self.key = key
        self.kind = kind
        self.example = example or self.example

    def decode(self, attribute: Attribute) -> Any:
        return attribute if isinstance(attribute, self.kind) else self.reject(attribute)

    def take(self, attrs: dict[str, Attribute]) -> Any:
        """Remove the attribute from `attrs`, and decode it."""
        if self.key not in attrs:
            fix = did_you_mean(self.key, attrs) and f"check the spelling of {self.key}"
            raise BadInput(f"the attribute '{self.key}' is missing", fix=fix or f"add {self.key} = {self.example}")
        return self.decode(attrs.pop(self.key))

    def reject(self, attribute: Attribute) -> NoReturn:
        raise BadInput(f"'{self.key}' cannot be {attribute_text(attribute)[:80]}", fix=f"write it like {self.example}")

    def read(self, reader: Reader) -> Any:
        return self.decode(reader.attribute())

    def text(self, printer: Printer, value: Any) -> str:
        return printer.attribute(value)

    def entry(self, printer: Printer, value: Any) -> str:
        """`key = value`, for an attribute dictionary."""
        return f"{self.key} = {self.text(printer, value)}"


class Int(Spelling):
    example = "1"

    def decode(self, attribute: Attribute) -> int:
        if not isinstance(attribute, Scalar) or attribute.type.is_float:
            self.reject(attribute)
        return int(attribute.value)

    def read(self, reader: Reader) -> int:
        return reader.integer()

    def text(self, printer: Printer, value: int) -> str:
        return str(value)


class Ints(Spelling):
    example = "[0, 1]"

    def decode(self, attribute: Attribute) -> tuple[Any, ...]:
        if isinstance(attribute, DenseArray) and not attribute.element.is_float:
            return attribute.values
        if isinstance(attribute, tuple):
            return tuple(map(Int(self.key, example=self.example).decode, attribute))
        self.reject(attribute)

    def read(self, reader: Reader) -> tuple[Any, ...]:
        return tuple(reader.list_of(reader.integer))

    def text(self, printer: Printer, value: Sequence[int]) -> str:
        return str(list(value))


class IntLists(Spelling):
    example = "[[0, 1], [2]]"

    def decode(self, attribute: Attribute) -> tuple[tuple[int, ...], ...]:
        inner = Ints(self.key, example=self.example)
        return tuple(map(inner.decode, attribute)) if isinstance(attribute, tuple) else self.reject(attribute)

    def text(self, printer: Printer, value: Sequence[Sequence[int]]) -> str:
        return str([list(group) for group in value])


class ListOf(Spelling):
    """An array of attributes of one `kind`."""

    def decode(self, attribute: Attribute) -> tuple[Any, ...]:
        if not isinstance(attribute, tuple) or not all(isinstance(entry, self.kind) for entry in attribute):
            self.reject(attribute)
        return attribute

    def entry(self, printer: Printer, value: Sequence[Any]) -> str:
        key = self, tuple(value)
        return printer.list_entries.get(key) or printer.list_entries.setdefault(key, super().entry(printer, key[1]))


class Flag(Spelling):
    """A unit attribute, as a bool. In custom syntax it is true if its keyword is there."""

    example = "unit"

    def decode(self, attribute: Attribute) -> bool:
        return attribute is not False if attribute in (UNIT, True, False) else self.reject(attribute)

    def read(self, reader: Reader) -> bool:
        return True

    def text(self, printer: Printer, value: bool) -> str:
        return ""


class Callee(Spelling):
    example = "@name"

    def decode(self, attribute: Attribute) -> str:
        if not isinstance(attribute, SymbolRef) or len(attribute.path) != 1:
            self.reject(attribute)
        return attribute.path[0]

    def text(self, printer: Printer, value: str) -> str:
        return f"@{name_text(value)}"


class Choice(Spelling):
    """One of `words`, or with a `separator` several: `#dialect.name<word>` as an attribute, `<word>` inline."""

    def __init__(self, key: str, prefix: str, words: Sequence[str], separator: str = "") -> None:
        super().__init__(key, example=f"{prefix}<{words[0]}>")
        self.prefix, self.words, self.separator = prefix, words, separator
        self._known = {self.encode(word): word for word in words}

    def encode(self, value: str) -> Opaque:
        return Opaque(f"{self.prefix}<{value}>")

    def decode(self, attribute: Attribute) -> str:
        if attribute in self._known:
            return self._known[attribute]
        if not (isinstance(attribute, Opaque) and attribute.text.replace(" ", "").startswith(f"{self.prefix}<")):
            self.reject(attribute)
        return self._joined([word.strip() for word in attribute.text.partition("<")[2][:-1].split(",")])

    def read(self, reader: Reader) -> str:
        return self.decode(reader.attribute()) if reader.peek("#") else self._joined(reader.list_of(reader.word, "<"))

    def _joined(self, words: list[str]) -> str:
        if not words or (len(words) > 1 and not self.separator):
            raise BadInput(f"'{self.key}' takes one word, not {len(words)}", fix=f"write it like {self.example}")
        return self.separator.join([one_of(word, self.words, self.key) for word in words])

    def text(self, printer: Printer, value: str) -> str:
        return f"<{value}>"

    def entry(self, printer: Printer, value: str) -> str:
        return f"{self.key} = {self.prefix}<{value}>"


class Numbered(Spelling):
    """One of `words`: its position in that list as an attribute, and the word itself inline."""

    example = "0"

    def __init__(self, key: str, words: str) -> None:
        super().__init__(key)
        self.words = words.split()

    def decode(self, attribute: Attribute) -> str:
        position = Int(self.key).decode(attribute)
        return self.words[position] if 0 <= position < len(self.words) else self.reject(attribute)

    def read(self, reader: Reader) -> str:
        return one_of(reader.name(f"a {self.key}"), self.words, self.key)

    def text(self, printer: Printer, value: str) -> str:
        return value


class Iterators(ListOf):
    """Iterator kinds, as strings or as the attributes of `dialect`."""

    example = '["parallel", "reduction"]'

    def __init__(self, dialect: str) -> None:
        super().__init__("iterator_types")
        self._kind = Choice(self.key, f"#{dialect}.iterator_type", ("parallel", "reduction"))

    def decode(self, attribute: Attribute) -> tuple[str, ...]:
        if not isinstance(attribute, tuple):
            self.reject(attribute)
        kind = self._kind
        return tuple(
            [one_of(it, kind.words, "iterator type") if isinstance(it, str) else kind.decode(it) for it in attribute]
        )

    def text(self, printer: Printer, value: Sequence[str]) -> str:
        return "[" + ", ".join([f'"{kind}"' for kind in value]) + "]"


def one_of(word: str, words: Sequence[str], what: str) -> str:
    if word not in words:
        raise BadInput(
            f"unknown {what} '{word[:40]}'", fix=did_you_mean(word, words) or f"use one of {', '.join(words)}"
        )
    return word


def affine_map(key: str) -> Spelling:
    return Spelling(key, AffineMap, "affine_map<(d0) -> (d0)>")


def string(key: str) -> Spelling:
    return Spelling(key, str, '"text"')


INDEXING_MAPS = ListOf("indexing_maps", AffineMap, "[affine_map<(d0) -> (d0)>, ...]")
