"""Attributes. Booleans, strings, arrays (tuples), types and affine maps are plain Python values."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass, field
from typing import TypeAlias

from transform_dsl.ir.affine import AffineMap
from transform_dsl.ir.types import FunctionType, ScalarType, Strided, Type

_STRUCT_CODES = {"f16": "<e", "f32": "<f", "f64": "<d"}


@dataclass(frozen=True, slots=True)
class Scalar:
    """A typed number, held as its bits so that -0.0 differs from 0.0 and a NaN equals itself."""

    type: ScalarType
    bits: int

    @staticmethod
    def of(value: float, type: ScalarType) -> Scalar:
        """Floats round to nearest; integers wrap."""
        if not type.is_float:
            return Scalar(type, int(value) & ((1 << type.width) - 1))
        if type.name == "bf16":
            return Scalar(type, _float_bits("<f", _rounded_to_bf16(value)) >> 16)
        return Scalar(type, _float_bits(_STRUCT_CODES[type.name], value))

    @property
    def value(self) -> int | float:
        """Integers are signed, except that i1 is 0 or 1."""
        width = self.type.width
        if not self.type.is_float:
            return self.bits - (1 << width) if width > 1 and self.bits >> (width - 1) else self.bits
        if self.type.name == "bf16":
            return float(struct.unpack("<f", (self.bits << 16).to_bytes(4, "little"))[0])
        return float(struct.unpack(_STRUCT_CODES[self.type.name], self.bits.to_bytes(width // 8, "little"))[0])


def _float_bits(code: str, value: float) -> int:
    try:
        return int.from_bytes(struct.pack(code, value), "little")
    except OverflowError:
        return _float_bits(code, math.copysign(math.inf, value))


def _rounded_to_bf16(value: float) -> float:
    if not math.isfinite(value) or abs(value) >= 2.0**128:
        return value
    spacing = math.ldexp(1.0, max(math.frexp(value)[1] - 8, -133))
    return math.copysign(round(value / spacing) * spacing, value)


@dataclass(frozen=True, slots=True)
class Dense:
    """The elements of a tensor or vector: row-major, little-endian, `byte_size` each. A splat holds just one."""

    type: Type
    data: bytes = field(repr=False)
    resource: str | None = None  # its key, if it is a `dense_resource`

    @staticmethod
    def splat_of(value: Scalar, type: Type) -> Dense:
        return Dense(type, value.bits.to_bytes(type.element.byte_size, "little"))

    @property
    def is_elided(self) -> bool:
        """Whether it is a `dense_resource` whose data the file left out. It can be moved about, but not run."""
        return self.resource is not None and not self.data and 0 not in self.type.shape

    @property
    def splat(self) -> Scalar | None:
        element = self.type.element
        return Scalar(element, int.from_bytes(self.data, "little")) if len(self.data) == element.byte_size else None


@dataclass(frozen=True, slots=True)
class DenseArray:
    """`array<i64: 1, 2>`"""

    element: ScalarType
    values: tuple[int | float, ...]


@dataclass(frozen=True, slots=True)
class Dictionary:
    entries: tuple[tuple[str, Attribute], ...]


@dataclass(frozen=True, slots=True)
class SymbolRef:
    """`@outer::@inner`"""

    path: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class IntegerSet:
    """The points at which each result of the map is at least 0, or is just 0 where `equalities` says so."""

    map: AffineMap
    equalities: tuple[bool, ...]

    def __str__(self) -> str:
        tests = [f"{left} {'==' if exact else '>='} 0" for left, exact in zip(self.map.results, self.equalities)]
        return f"affine_set<{self.map.variables} : ({', '.join(tests)})>"


@dataclass(frozen=True, slots=True)
class Opaque:
    """An attribute that is kept as it was written, such as `#gpu.thread<x>`."""

    text: str


UNIT = Opaque("unit")

Attribute: TypeAlias = (
    "bool | str | Scalar | Dense | DenseArray | Dictionary | SymbolRef | Opaque"
    " | Type | FunctionType | AffineMap | IntegerSet | Strided | tuple[Attribute, ...]"
)
