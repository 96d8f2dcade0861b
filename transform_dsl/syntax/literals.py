"""Numbers and `dense<...>` elements, to and from text. A malformed literal raises `ValueError` with the cause."""

from __future__ import annotations

import math
import re
import struct
from contextlib import suppress
from functools import lru_cache

from transform_dsl.ir import I1, Dense, Scalar, ScalarType, Type

NUMBER = r"-?(?:0x[0-9a-fA-F]+|\d+(?:\.\d*(?:[eE][-+]?\d+)?)?)"

_LITERAL = re.compile(rf"{NUMBER}|true|false", re.ASCII)
_FLOAT_CODES = {"f16": "e", "f32": "f", "f64": "d"}
_HEX_ABOVE = 100  # more elements than this are printed as a hex string, as in MLIR


def read_scalar(literal: str, type: ScalarType) -> Scalar:
    if not _LITERAL.fullmatch(literal):
        raise ValueError(f"{literal[:40]!r} is not a number")
    if literal in ("true", "false"):
        if type != I1:
            raise ValueError(f"{literal} is not a value of {type}")
        return Scalar(type, int(literal == "true"))
    if "." in literal:
        if not type.is_float:
            raise ValueError(f"{literal} is not a value of {type}")
        return Scalar.of(float(literal), type)
    if type.is_float and not literal.startswith("0x"):
        raise ValueError(f"{literal[:40]} is an integer, but {type} needs a decimal point, as in 1.0")
    value = int(literal[:100], 16 if "x" in literal else 10)
    if not -(1 << (type.width - 1)) <= value < 1 << (type.width - (type.kind == "index")):
        raise ValueError(f"{literal[:40]} does not fit in {type}")
    return Scalar(type, value & ((1 << type.width) - 1))


@lru_cache(maxsize=1024)
def scalar_text(scalar: Scalar) -> str:
    """The number without its type, with enough digits to read back as the same bits."""
    type, value = scalar.type, scalar.value
    if not type.is_float:
        return str(value) if type.width > 1 else "true" if value else "false"
    if not math.isfinite(value):
        return f"0x{scalar.bits:0{type.width // 4}X}"
    forms = (f"{value:.{digits}e}" for digits in range(6, 17))
    return next(form for form in forms if Scalar.of(float(form), type) == scalar)


def read_dense(literal: str, type: Type) -> Dense:
    """Parse the text between `dense<` and `>`."""
    count, literal = math.prod(type.static_shape), literal.strip()
    if literal.startswith('"'):
        data = _widened(read_hex(literal), type.element, count)
    elif literal.startswith("["):
        data = _packed(_flattened(literal, type), type.element)
    elif literal or count:
        return Dense.splat_of(read_scalar(literal, type.element), type)
    else:
        data = b""
    size = type.element.byte_size
    first = data[:size]
    return Dense(type, first if data.endswith(first) and data == first * (len(data) // size) else data)


def read_hex(quoted: str) -> bytes:
    if quoted.startswith('"0x') and quoted.endswith('"'):
        with suppress(ValueError):
            return bytes.fromhex(quoted[3:-1])
    raise ValueError('the data is not a string of hex digit pairs after "0x"')


def _widened(raw: bytes, element: ScalarType, count: int) -> bytes:
    """Convert hex data to `byte_size` bytes per element. MLIR stores an i1 as one bit, and an i24 as three bytes."""
    stored = (element.width + 7) // 8
    if element.width == 1 and raw in (b"\x00", b"\xff"):
        return bytes([raw[0] & 1])
    if element.width == 1 and len(raw) == (count + 7) // 8:
        return bytes(byte >> bit & 1 for byte in raw for bit in range(8))[:count]
    if element.width == 1 or len(raw) not in (stored, stored * count):
        raise ValueError(f"{len(raw)} bytes of data do not make {count} elements of {element}")
    if element.width == 8 * element.byte_size:
        return raw
    values = (int.from_bytes(raw[at : at + stored], "little") for at in range(0, len(raw), stored))
    return b"".join((value % (1 << element.width)).to_bytes(element.byte_size, "little") for value in values)


def _flattened(literal: str, type: Type) -> list[str]:
    """The literals in nested lists, which must have the type's shape."""
    literals = literal.replace("[", " ").replace("]", " ").replace(",", " ").split()
    shape = type.static_shape
    lists = shape[: shape.index(0) + 1] if 0 in shape else shape
    if len(literals) == math.prod(shape) and math.prod(lists[:-1]) <= len(literal):
        expected = ""
        for size in reversed(lists):
            expected = f"[{','.join([expected] * size)}]"
        if re.sub(r"[^][,]+", "", literal) == expected:
            return literals
    raise ValueError(f"the nested lists do not have the shape of {type}")


def _packed(literals: list[str], element: ScalarType) -> bytes:
    code = _FLOAT_CODES.get(element.name)
    if code and all("." in literal for literal in literals):  # a fast path for float weights
        with suppress(ValueError, OverflowError):
            return struct.pack(f"<{len(literals)}{code}", *map(float, literals))
    size = element.byte_size
    known = {
        literal: read_scalar(literal, element).bits.to_bytes(size, "little") for literal in dict.fromkeys(literals)
    }
    return b"".join(map(known.__getitem__, literals))


def dense_text(dense: Dense) -> str:
    """The text between `dense<` and `>`."""
    if splat := dense.splat:
        return scalar_text(splat)
    element, data = dense.type.element, dense.data
    size = element.byte_size
    if len(data) > _HEX_ABOVE * size and element.width == 8 * size:
        return f'"0x{data.hex().upper()}"'
    if not data:
        return ""
    bits = (int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size))
    rows = [scalar_text(Scalar(element, pattern)) for pattern in bits]
    for length in reversed(dense.type.static_shape):
        rows = [f"[{', '.join(rows[at : at + length])}]" for at in range(0, len(rows), length)]
    return rows[0]
