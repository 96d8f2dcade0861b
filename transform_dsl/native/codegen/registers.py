"""LLVM registers and literals."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

from transform_dsl.ir import Scalar, ScalarType

_FLOAT_TYPES = {"f32": "float", "f64": "double"}
_WIDTHS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, "ptr": 64}
_OVERLOADS = {"float": "f32", "double": "f64", "ptr": "p0"}


class Reg(NamedTuple):
    """An LLVM register or literal. With one lane it is a scalar."""

    text: str
    element: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return llvm_type(self.element, self.lanes)

    @property
    def bits(self) -> int:
        """The width of one lane."""
        return _WIDTHS.get(self.element) or int(self.element[1:])

    @property
    def words(self) -> int:
        """How many 64-bit words it takes in a record."""
        return self.lanes * -(-self.bits // 64)

    @property
    def is_literal(self) -> bool:
        return self.text[0] != "%"

    @property
    def number(self) -> float | None:
        """The number in every lane, if it is such a literal."""
        text = self.text.removeprefix(f"splat ({self.element} ").removesuffix(")")
        if text.startswith("0x"):
            return float(struct.unpack(">d", bytes.fromhex(text[2:]))[0])
        return int(text) if text.removeprefix("-").isdigit() else None

    @property
    def overload(self) -> str:
        """How the name of an intrinsic spells its type."""
        return ("" if self.lanes == 1 else f"v{self.lanes}") + _OVERLOADS.get(self.element, self.element)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


TRUE, FALSE = Reg("true", "i1"), Reg("false", "i1")


def llvm_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def literal(number: float, element: str, lanes: int = 1) -> Reg:
    """The number in every lane."""
    if element in ("float", "double"):
        rounded = struct.unpack("f", struct.pack("f", number))[0] if element == "float" else number
        text = f"0x{struct.pack('>d', rounded).hex().upper()}"
    elif element == "i1":
        text = "true" if int(number) & 1 else "false"
    else:
        half = 1 << (int(element[1:]) - 1)
        text = str((int(number) + half) % (2 * half) - half)
    return Reg(text if lanes == 1 else f"splat ({element} {text})", element, lanes)


def literal_vector(numbers: Sequence[float], element: str) -> Reg:
    if len(numbers) == 1:
        return literal(numbers[0], element)
    return Reg(f"<{', '.join(str(literal(number, element)) for number in numbers)}>", element, len(numbers))


def register_type(element: ScalarType) -> str:
    """A 16-bit float is held as its bits."""
    return _FLOAT_TYPES.get(element.name) or f"i{element.width}"


def memory_type(element: ScalarType) -> str:
    return _FLOAT_TYPES.get(element.name) or f"i{element.byte_size * 8}"


def scalar_literal(scalar: Scalar) -> Reg:
    return literal(scalar.value if scalar.type.name in _FLOAT_TYPES else scalar.bits, register_type(scalar.type))


def like(model: Reg, value: Reg | float) -> Reg:
    """A register as it is; a number as a literal of the model's type."""
    return value if isinstance(value, Reg) else literal(value, model.element, model.lanes)
