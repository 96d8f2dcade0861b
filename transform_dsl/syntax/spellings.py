"""How MLIR writes an op's properties: as an attribute under `key`, and in place in the op's custom syntax."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from transform_dsl.errors import BadInput, did_you_mean
from transform_dsl.ir import UNIT, AffineMap, Attribute, DenseArray, Opaque, Scalar, SymbolRef
from transform_dsl.syntax.attribute_text import attribute_text, name_text

if TYPE_CHECKING:
    from transform_dsl.syntax.printer import Printer
    from transform_dsl.syntax.reader import Reader


class Spelling:
    """A property that is its attribute, which must be an instance of `kind`."""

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
        """The property in an attribute dictionary."""
        return f"{self.key} = {self.text(printer, value)}"


class Int(Spelling):
    example = "1"

    def decode(self, attribute: Attribute) -> int:
        is_int = isinstance(attribute, Scalar) and not attribute.type.is_float
        return int(attribute.value) if isinstance(attribute, Scalar) and is_int else self.reject(attribute)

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
        if not isinstance(attribute, tuple):
            self.reject(attribute)
        for entry in attribute:
            if not isinstance(entry, self.kind):
                self.reject(attribute)
        return attribute


class Flag(Spelling):
    """A unit attribute. In custom syntax its keyword alone stands for it."""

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
        is_flat = isinstance(attribute, SymbolRef) and len(attribute.path) == 1
        return attribute.path[0] if isinstance(attribute, SymbolRef) and is_flat else self.reject(attribute)

    def text(self, printer: Printer, value: str) -> str:
        return f"@{name_text(value)}"


class Choice(Spelling):
    """One of `words`, or with a `separator` several: `#dialect.name<word>` as an attribute, `<word>` in place."""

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
            raise BadInput(f"'{self.key}' takes one word", fix=f"write it like {self.example}")
        return self.separator.join([one_of(word, self.words, self.key) for word in words])

    def text(self, printer: Printer, value: str) -> str:
        return f"<{value}>"

    def entry(self, printer: Printer, value: str) -> str:
        return f"{self.key} = {self.prefix}<{value}>"


class Numbered(Spelling):
    """One of `words`: its position as an attribute, and the bare word in place."""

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


class Iterators(Spelling):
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
