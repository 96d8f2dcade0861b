"""Conversions between types. A 16-bit float is held as its bits, and computed on as an f32."""

from __future__ import annotations

from transform_dsl.ir import BF16, F16, ScalarType
from transform_dsl.native.codegen.builder import Builder
from transform_dsl.native.codegen.registers import FALSE, Reg, like, register_type


def convert(b: Builder, value: Reg, source: ScalarType, target: ScalarType, signed: bool = True) -> Reg:
    if source == target:
        return value
    value, type = widened(b, value, source), register_type(target)
    if source.is_float and target.is_float:
        return narrowed(b, value, target)
    if source.is_float:
        return b.freeze(b.cast("fptosi" if signed else "fptoui", value, type))
    if target == BF16 and source.width > 53:  # a double keeps 53 bits, so the last 11 become one sticky bit
        value = b.resize(value, 64, signed)
        sticky = b.binary("and", b.binary("or", value, b.binary("add", b.binary("and", value, 2047), 2047)), -2048)
        size = b.intrinsic("abs", value, FALSE) if signed else value
        value = b.select(b.compare("ugt", size, 2**53), sticky, value)
    if target.is_float:
        wide = b.cast("sitofp" if signed else "uitofp", value, "float" if type == "float" else "double")
        return narrowed(b, wide, target)
    return b.resize(value, target.width, signed)


def widened(b: Builder, value: Reg, element: ScalarType) -> Reg:
    """A 16-bit float as an f32; anything else as it is."""
    if element == F16:
        return b.cast("fpext", b.cast("bitcast", value, "half"), "float") if b.target.has_f16 else _from_f16(b, value)
    if element == BF16:
        return b.cast("bitcast", b.binary("shl", b.cast("zext", value, "i32"), 16), "float")
    return value


def narrowed(b: Builder, value: Reg, element: ScalarType) -> Reg:
    """A float or double rounded to a float type; anything else as it is."""
    if element not in (F16, BF16):
        return b.cast("fpext" if value.element == "float" else "fptrunc", value, register_type(element))
    value = _rounded_to_odd(b, value) if value.element == "double" else value
    if element == F16:
        return b.cast("bitcast", b.cast("fptrunc", value, "half"), "i16") if b.target.has_f16 else _to_f16(b, value)
    bits = b.cast("bitcast", value, "i32")
    quiet_nan = b.binary("or", b.binary("lshr", bits, 16), 0x40)
    return b.resize(b.select(b.compare("uno", value, value), quiet_nan, _shifted_to_nearest(b, bits, 16)), 16)


def _shifted_to_nearest(b: Builder, bits: Reg, count: int) -> Reg:
    """A right shift that rounds to nearest, with ties to even."""
    bias = b.binary("add", b.binary("and", b.binary("lshr", bits, count), 1), (1 << count - 1) - 1)
    return b.binary("lshr", b.binary("add", bits, bias), count)


def _from_f16(b: Builder, value: Reg) -> Reg:
    """Without an instruction for it, LLVM would call a compiler library that the process may lack."""
    size = b.resize(b.binary("and", value, 0x7FFF), 32)
    bias = b.select(b.compare("uge", size, 0x7C00), 224 << 23, like(size, 112 << 23))  # infinity and NaN go to 255
    normal = b.binary("add", b.binary("shl", size, 13), bias)
    subnormal = b.cast("bitcast", b.binary("fmul", b.cast("sitofp", size, "float"), 2.0**-24), "i32")
    sign = b.binary("and", b.resize(value, 32), 1 << 31)
    return b.cast("bitcast", b.binary("or", b.select(b.compare("ult", size, 0x400), subnormal, normal), sign), "float")


def _to_f16(b: Builder, value: Reg) -> Reg:
    size = b.intrinsic("fabs", value)
    rebiased = b.binary("sub", b.cast("bitcast", size, "i32"), 112 << 23)
    normal = b.intrinsic("umin", _shifted_to_nearest(b, rebiased, 13), 0x7C00)
    subnormal = b.cast("bitcast", b.binary("fadd", size, 0.5), "i32")  # the last place of 0.5 is that of a subnormal
    bits = b.resize(b.select(b.compare("olt", size, 2.0**-14), subnormal, normal), 16)
    sign = b.binary("and", b.resize(b.binary("lshr", b.cast("bitcast", value, "i32"), 16), 16), 0x8000)
    return b.binary("or", b.select(b.compare("uno", value, value), 0x7E00, bits), sign)


def short_fma(b: Builder, *inputs: Reg) -> Reg:
    """A double that rounds to a 16-bit float as the exact `x * y + z` does: it is odd if the sum was inexact."""
    x, y, z = (b.cast("fpext", value, "double") for value in inputs)
    product = b.binary("fmul", x, y)  # exact
    total = b.binary("fadd", product, z)
    part = b.binary("fsub", total, product)
    error = b.binary("fadd", b.binary("fsub", product, b.binary("fsub", total, part)), b.binary("fsub", z, part))
    bits = b.cast("bitcast", total, "i64")
    toward_zero = b.binary("add", bits, b.binary("ashr", b.binary("xor", bits, b.cast("bitcast", error, "i64")), 63))
    return b.cast("bitcast", b.select(b.compare("one", error, 0), b.binary("or", toward_zero, 1), bits), "double")


def _rounded_to_odd(b: Builder, value: Reg) -> Reg:
    """The double as an f32 that is odd if it is inexact. Rounding that to 16 bits is the same as rounding once."""
    nearest = b.cast("fptrunc", value, "float")
    back = b.cast("fpext", nearest, "double")
    overshot = b.compare("ogt", b.intrinsic("fabs", back), b.intrinsic("fabs", value))
    bits = b.binary("sub", b.cast("bitcast", nearest, "i32"), b.cast("zext", overshot, "i32"))
    return b.cast("bitcast", b.binary("or", bits, b.cast("zext", b.compare("one", back, value), "i32")), "float")


def rounded(b: Builder, value: Reg, element: ScalarType, mode: str) -> Reg:
    """`arith.truncf` with a rounding mode. The result is the next float toward zero, or the next one away from it."""

    def size_of(bits: Reg) -> Reg:
        wide = widened(b, b.cast("bitcast", bits, register_type(element)), element)
        return b.intrinsic("fabs", b.cast("fpext", wide, value.element))

    size, nearest = b.intrinsic("fabs", value), b.cast("bitcast", narrowed(b, value, element), f"i{element.width}")
    inner = b.select(b.compare("ogt", size_of(nearest), size), b.binary("sub", nearest, 1), nearest)
    outer = b.binary("add", inner, 1)
    if mode == "to_nearest_away":
        is_tie = b.compare("oeq", b.binary("fsub", size, size_of(inner)), b.binary("fsub", size_of(outer), size))
        return b.cast("bitcast", b.select(is_tie, outer, nearest), register_type(element))
    outwards = b.compare({"upward": "ogt", "downward": "olt", "toward_zero": "false"}[mode], value, 0)
    moves = b.both(outwards, b.compare("olt", size_of(inner), size))
    return b.cast("bitcast", b.select(moves, outer, inner), register_type(element))
