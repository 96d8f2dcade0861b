"""Parsing types, attributes and aliases, in payloads and in transform scripts. `Reader` adds ops."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from transform_dsl.errors import Unsupported, did_you_mean
from transform_dsl.ir import AffineMap, FunctionType, MemRefType, ScalarType, Strided, TensorType, Type, VectorType
from transform_dsl.ir.attributes import UNIT, Attribute, Dense, DenseArray, Dictionary, Opaque, Scalar, SymbolRef
from transform_dsl.ir.types import BF16, F16, F32, F64, I1, I8, I16, I32, I64, INDEX, integer
from transform_dsl.syntax.affine_maps import read_affine_map, read_integer_set
from transform_dsl.syntax.attribute_text import attribute_text
from transform_dsl.syntax.limits import MAX_ALIAS_DEPTH, MAX_ALIAS_LENGTH, MAX_RANK
from transform_dsl.syntax.literals import NUMBER, read_dense, read_scalar
from transform_dsl.syntax.resources import read_blobs
from transform_dsl.syntax.scanner import Scanner, token

T = TypeVar("T")

SUPPORTED_TYPES = "f16, bf16, f32, f64, i1 to i64 and index, and ranked tensors, memrefs and fixed-size vectors of them"

_SCALARS = {type.name: type for type in (F16, BF16, F32, F64, I1, I8, I16, I32, I64, INDEX)}
_OTHER_TYPE = r"complex|tuple|none|[su]?i\d+|t?f\d+\w*"
_OTHER_ATTRIBUTES = ("sparse", "distinct", "loc")

_TYPE_TEXT = token(r"!?[\w.$-]+(?:<[^<>]{0,400}+(?:<[^<>]{0,400}+>[^<>]{0,40}+)?>)?")
_DICTIONARY_TEXT = token(r"\{[^{}]{0,2000}\}")
_MAP_TEXT = token(r"affine_map<[^>]{0,400}>[^>]{0,2000}>")
_SIGIL_NAME = token(r"[#!][\w$.-]+")
_SIZE = token(r"(?:\?|\d{1,19}|\[\s*\d+\s*\]|\*)\s*x")
_ELEMENTS = token(r"[^>/]*(?://[^\n]*\n[^>/]*)*")
_NUMBER = token(NUMBER)
_ALIAS_USE = re.compile(r"[#!][\w$.-]+")
_LOCATION = Opaque("loc(unknown)")


class UnsupportedType(Unsupported):
    """Valid MLIR, but not a type that a payload may use."""


class Parser(Scanner):
    def __init__(self, text: str, filename: str = "<string>", first_line: int = 1) -> None:
        super().__init__(text, filename, first_line)
        self._first_line = first_line
        self.aliases: dict[str, Attribute] = {}  # by name, with its # or !
        self._alias_sizes: dict[str, tuple[int, int]] = {}  # the length of each alias's expanded text, and its depth
        self._by_text: dict[str, Any] = {}  # the cache of `remembered`

    def remembered(self, extent: re.Pattern[str], read: Callable[[], T]) -> T:
        """`read()`, cached by the text that it consumes: real IR repeats a few types and dictionaries many times.

        `extent` guesses where that text ends. The result is cached only if `read` stops just there.
        """
        match = extent.match(self.text, self.pos)
        if match is None:
            return read()
        value: T | None = self._by_text.get(match[1])
        if value is not None:
            self.pos = match.end()
            return value
        value = read()
        if self.pos == match.end():
            self._by_text[match[1]] = value
        return value

    # Types

    def type(self) -> Type:
        match = _TYPE_TEXT.match(self.text, self.pos)
        known: Type | None = self._by_text.get(match[1]) if match else None
        if match is None or known is None:
            return self.remembered(_TYPE_TEXT, self._new_type)
        self.pos = match.end()  # `remembered`, inlined: types are the commonest tokens
        return known

    def types(self) -> list[Type]:
        """One or more comma-separated types."""
        types = [self.type()]
        while self.accept(","):
            types.append(self.type())
        return types

    def result_types(self) -> list[Type]:
        """What follows `->`: one type, or any number in parentheses."""
        return self.list_of(self.type, "(") if self.peek("(") else [self.type()]

    def arrow_types(self) -> list[Type]:
        """`-> result types`, or nothing."""
        return self.result_types() if self.accept("->") else []

    def function_type(self) -> FunctionType:
        inputs = self.list_of(self.type, "(")
        self.expect("->")
        return FunctionType(tuple(inputs), tuple(self.result_types()))

    def any_type(self) -> Type | FunctionType | Opaque:
        """A type of any dialect. One that a payload cannot use is kept as text."""
        start, depth = self.pos, self.depth
        try:
            return self.function_type() if self.peek("(") else self.type()
        except UnsupportedType:
            self.pos, self.depth = start, depth
            self._skip_type()
            return self._opaque(start)

    def _skip_type(self) -> None:
        if self.peek("("):
            self.skip_group()
            self.expect("->")
            if self.peek("("):
                self.skip_group()
                return
        self.next_token()
        if self.peek("<"):
            self.skip_group()

    def _new_type(self) -> Type:
        start = self.pos
        if self.peek("!"):
            name = self.need(_SIGIL_NAME, "a type")
            aliased = Opaque(name) if "." in name else self._alias(name, start)
            if not isinstance(aliased, Type):
                raise self._unsupported(f"the type {attribute_text(aliased)}", start)
            return aliased
        if self.peek("("):
            raise self._unsupported("a value of function type", start)
        word = self.word("a type")
        if word in _SCALARS:
            return _SCALARS[word]
        if word in ("tensor", "vector", "memref"):
            return self._shaped_type(word, start)
        if re.fullmatch(r"i[1-9]\d?", word) and int(word[1:]) <= 64:
            return integer(int(word[1:]))
        if re.fullmatch(_OTHER_TYPE, word):
            raise self._unsupported(f"the type {word}", start)
        fix = did_you_mean(word, [*_SCALARS, "tensor", "vector", "memref"]) or f"the types are {SUPPORTED_TYPES}"
        raise self.error(f"expected a type, found '{word[:40]}'", fix, start)

    def _shaped_type(self, kind: str, start: int) -> Type:
        self.expect("<")
        self.descend()
        shape = self._shape(kind, start)
        element = self.type()
        if kind == "memref" and isinstance(element, ScalarType | VectorType):
            return self._memref_type(tuple(shape), element, start)
        if not isinstance(element, ScalarType):
            raise self._unsupported(f"a {kind} of {element}", start)
        encoding = attribute_text(self.attribute()) if kind == "tensor" and self.accept(",") else None
        self.expect(">")
        self.depth -= 1
        if kind == "tensor":
            return TensorType(tuple(shape), element, encoding)
        sizes = tuple(size for size in shape if size)
        if len(sizes) != len(shape):
            raise self.error(
                f"a vector's sizes must be positive constants, not {'0' if 0 in shape else '?'}", "use a tensor", start
            )
        return VectorType(sizes, element)

    def _memref_type(self, shape: tuple[int | None, ...], item: ScalarType | VectorType, start: int) -> MemRefType:
        """From after the type of its items."""
        layout, space = None, self.attribute() if self.accept(",") else None
        if isinstance(space, Strided | AffineMap):
            layout, space = space, self.attribute() if self.accept(",") else None
            if (rank := len(layout.strides) if isinstance(layout, Strided) else layout.dim_count) != len(shape):
                cause = f"the layout has {rank} dims, but the memref has {len(shape)}"
                raise self.error(cause, "give the layout one dim for each size", start)
        self.expect(">")
        self.depth -= 1
        is_default = space is None or (isinstance(space, Scalar) and space.bits == 0)
        space_text = None if space is None or is_default else attribute_text(space).removesuffix(" : i64")
        return MemRefType(shape, item.element, layout, space_text, item.shape if isinstance(item, VectorType) else None)

    def _shape(self, kind: str, start: int) -> list[int | None]:
        shape: list[int | None] = []
        while size := self.take(_SIZE):
            if size[0] == "[":
                raise self._unsupported("a scalable vector", start, "give the vector a fixed size")
            if size[0] == "*":
                raise self._unsupported(f"an unranked {kind}", start, "give its rank, with ? for unknown sizes")
            shape.append(None if size[0] == "?" else int(size[:-1]))
            if len(shape) > MAX_RANK:
                raise self.error(f"the rank is above the limit of {MAX_RANK}", "collapse some dims", start)
            if (shape[-1] or 0) >= 1 << 63:
                raise self.error(f"the size {shape[-1]} does not fit in 64 bits", "use a smaller size", start)
        return shape

    def _unsupported(self, what: str, start: int, advice: str | None = None) -> UnsupportedType:
        fix = f"{advice + '; ' if advice else ''}the supported types are {SUPPORTED_TYPES}"
        return UnsupportedType(f"{what[:200]} is not supported", self.location(start), fix)

    # Attributes

    def attribute(self) -> Attribute:
        start = self.pos
        if self.peek("#"):
            name = self.need(_SIGIL_NAME, "an attribute")
            return self._dialect_attribute(start) if "." in name or self.peek("<") else self._alias(name, start)
        if self.peek('"'):
            text = self.string()
            return self._typed_opaque(start) if self.peek(":") else text
        if self.peek("["):
            return tuple(self.list_of(self.attribute))
        if self.peek("{"):
            return Dictionary(tuple(self.dictionary().items()))
        if self.peek("@"):
            path = [self.symbol()]
            while self.accept("::"):
                path.append(self.symbol())
            return SymbolRef(tuple(path))
        try:
            return self._number(literal, start) if (literal := self.take(_NUMBER)) else self._keyword_attribute(start)
        except ValueError as malformed:
            raise self.error(str(malformed), "make the literal and its type agree", start) from None

    def dictionary(self) -> dict[str, Attribute]:
        """`{name = value, flag}`"""
        return dict(self.remembered(_DICTIONARY_TEXT, self._new_dictionary))

    def optional_dictionary(self) -> dict[str, Attribute]:
        return self.dictionary() if self.text.startswith("{", self.pos) and not self.peek("{-#") else {}

    def trait(self) -> dict[str, Attribute]:
        """The attribute dictionary of a linalg.generic or vector.contract, which may be written as an alias."""
        if not self.peek("#"):
            return self.dictionary()
        start, aliased = self.pos, self.attribute()
        if not isinstance(aliased, Dictionary):
            raise self.error("expected a dictionary of attributes", "give the indexing_maps and iterator_types", start)
        return dict(aliased.entries)

    def _new_dictionary(self) -> dict[str, Attribute]:
        entries: dict[str, Attribute] = {}
        for _ in self.entries("{"):
            start, key = self.pos, self.name("an attribute's name")
            if key in entries or not key:
                raise self.error(f"the attribute name '{key}' is {'repeated' if key else 'empty'}", "remove it", start)
            entries[key] = self.attribute() if self.accept("=") else UNIT
        return entries

    def _number(self, literal: str, start: int) -> Attribute:
        type = self.any_type() if self.accept(":") else F64 if "." in literal else I64
        if isinstance(type, Opaque):
            return self._opaque(start)
        if not isinstance(type, ScalarType):
            raise ValueError(f"a plain number cannot have the type {type}; write dense<{literal[:40]}>")
        return read_scalar(literal, type)

    def _keyword_attribute(self, start: int) -> Attribute:
        if self.peek("affine_map"):
            return self.remembered(_MAP_TEXT, self._affine_map)
        word = self.optional_word()
        if word in ("true", "false"):
            return word == "true"
        if word == "unit":
            return UNIT
        if word == "array":
            return self._dense_array()
        if word in ("dense", "dense_resource"):
            return self._elements(word == "dense_resource", start)
        if word == "affine_set":
            return read_integer_set(self)
        if word == "strided":
            return self._strided()
        if word in _OTHER_ATTRIBUTES:
            return self._dialect_attribute(start)
        self.pos = start
        if word is None and not self.peek(("(", "!")):
            raise self.unexpected("an attribute")
        return self.any_type()

    def _affine_map(self) -> Attribute:
        self.expect_word("affine_map")
        return read_affine_map(self)

    def _strided(self) -> Strided:
        def entry() -> int | None:
            return None if self.accept("?") else self.integer()

        self.expect("<")
        strides, offset = tuple(self.list_of(entry)), self.accept(",")
        if offset:
            self.expect_word("offset")
            self.expect(":")
        layout = Strided(strides, entry() if offset else 0)
        self.expect(">")
        return layout

    def elements_of(self, type: TensorType) -> Attribute:
        """`dense<...>` or `dense_resource<...>`, with no type after it."""
        start, word = self.pos, self.word("dense elements")
        if word not in ("dense", "dense_resource"):
            raise self._unsupported(f"the initial value {word}", start, "write dense<...>")
        try:
            return self._elements(word == "dense_resource", start, type)
        except ValueError as malformed:
            raise self.error(str(malformed), "make the literal and its type agree", start) from None

    def _dense_array(self) -> DenseArray:
        self.expect("<")
        element = self.type().element
        values: list[int | float] = []
        while self.accept("," if values else ":"):
            values.append(read_scalar(self.take(_NUMBER) or self.word("a number"), element).value)
        self.expect(">")
        return DenseArray(element, tuple(values))

    def _elements(self, is_resource: bool, start: int, known: Type | None = None) -> Attribute:
        self.expect("<")
        literal = self.name("a resource's key") if is_resource else self.need(_ELEMENTS, "elements")
        self.expect(">")
        if known is None:
            self.expect(":")
        type = known or self.any_type()
        if isinstance(type, Opaque):
            return self._opaque(start)
        if not isinstance(type, TensorType | VectorType) or not type.is_static:
            raise ValueError(f"dense elements need a tensor or vector type of static shape, not {type}")
        if is_resource:
            return self._resource(literal, type)
        return read_dense(re.sub(r"//[^\n]*", "", literal) if "/" in literal else literal, type)

    def _dialect_attribute(self, start: int) -> Attribute:
        while self.text.startswith(("<", "(", "["), self.pos) and not self.text[self.pos - 1].isspace():
            self.skip_group()
        if self.peek("<"):
            self.skip_group()
        return self._typed_opaque(start) if self.text.startswith("sparse", start) else self._opaque(start)

    def _typed_opaque(self, start: int) -> Opaque:
        self.expect(":")
        self.any_type()
        return self._opaque(start)

    def _opaque(self, start: int) -> Opaque:
        """The text from `start` up to here, without comments, and with aliases expanded."""

        def replaced(match: re.Match[str]) -> str:
            found = match[0]
            if found in self.aliases:
                return attribute_text(self._alias(found, start))
            return found if found[0] in '"#!' else " "

        pieces = r'"(?:[^"\\]|\\.)*"|[#!][\w$.-]+|(?:\s|//[^\n]*)+'
        return Opaque(re.sub(pieces, replaced, self.text[start : self.pos]).rstrip())

    def skip_location(self) -> None:
        """Skip a `loc(...)`, if one is next."""
        if self.text.startswith("loc", self.pos) and self.accept_word("loc"):
            if not self.peek("("):
                raise self.unexpected("'('")
            self.skip_group()

    # Aliases and resources

    def definitions(self) -> None:
        """Read the alias definitions that are next, and skip `{-# resources #-}`."""
        while self.peek(("#", "!", "{-#")):
            if self.peek("{-#"):
                end = self.text.find("#-}", self.text.find("#", self.pos + 3))  # one character is found much sooner
                if end < 0:
                    raise self.error("this '{-#' is never closed", "is the file cut short?")
                self.move_to(end + 3)
            else:
                self._alias_definition()

    def _alias_definition(self) -> None:
        start, name = self.pos, self.need(_SIGIL_NAME, "an alias")
        if name in self.aliases:
            raise self.error(f"the alias {name} is defined twice", "rename or remove one", start)
        self.expect("=")
        if self.peek("loc"):
            self.skip_location()
            self.aliases[name] = _LOCATION
        else:
            self.aliases[name] = self.any_type() if name[0] == "!" else self.attribute()
        self._measure_alias(name, start)

    def _measure_alias(self, name: str, start: int) -> None:
        """Refuse nested aliases whose expansion would be too long or too deep."""
        inner = [
            self._alias_sizes[used]
            for used in _ALIAS_USE.findall(self.text, start + 1, self.pos)
            if used in self._alias_sizes
        ]
        if self.aliases[name] == _LOCATION:
            inner = []
        length = sum(length for length, _ in inner)
        depth = max((depth for _, depth in inner), default=0) + 1
        if length > MAX_ALIAS_LENGTH or depth > MAX_ALIAS_DEPTH:
            limits = f"{MAX_ALIAS_LENGTH} characters or {MAX_ALIAS_DEPTH} levels"
            raise self.error(
                f"the aliases inside {name} expand past the limit of {limits}", "nest fewer aliases", start
            )
        self._alias_sizes[name] = (length + self.pos - start, depth)

    def _alias(self, name: str, start: int) -> Attribute:
        if name not in self.aliases:
            fix = did_you_mean(name, self.aliases) or f"define it at the top of the file: {name} = ..."
            raise self.error(f"the alias {name} is not defined", fix, start)
        return self.aliases[name]

    def _resource(self, key: str, type: Type) -> Dense:
        if key not in self._blobs:
            return Dense(type, b"", key)
        data, needed = self._blobs[key], math.prod(type.static_shape) * type.element.byte_size
        if len(data) != needed:
            raise ValueError(f"the resource '{key}' has {len(data)} bytes, but {type} needs {needed}")
        return Dense(type, data, key)

    @cached_property
    def _blobs(self) -> dict[str, bytes]:
        return read_blobs(Scanner(self.text, self.filename, self._first_line))
