"""Dot products of narrow numbers. Each 32-bit lane of an operand holds a group of them: four bytes, or two halves."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from transform_dsl.ir import BF16, F32, I32, ScalarType
from transform_dsl.native.abi import Target
from transform_dsl.native.codegen.builder import Builder
from transform_dsl.native.codegen.registers import Reg

_PAIRED_PRODUCTS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


class Narrow(NamedTuple):
    element: ScalarType
    is_signed: bool = True


class Dot(NamedTuple):
    """`add(b, acc, left, right)` takes whole registers, and adds to each lane the products of its groups."""

    add: Callable[[Builder, Reg, Reg, Reg], Reg]
    is_biased: bool = False  # whether it takes each number of `right` to be 128 greater


def dot_for(target: Target, left: Narrow, right: Narrow, result: ScalarType) -> Dot | None:
    """The best instructions for those types, if the target has any that beat widening each number."""
    if left.element != right.element:
        return None
    if (left.element, result) == (BF16, F32):
        if target.has("avx512bf16"):
            return Dot(partial(_instruction, f"x86.avx512bf16.dpbf16ps.{32 * target.lanes}", "bfloat"))
        return Dot(
            partial(_instruction, "aarch64.neon.bfdot.v4f32.v8bf16", "bfloat") if target.has("bf16") else _halves
        )
    if left.element.is_float or result != I32:
        return None
    has_pairs = target.is_x86 and (target.lanes == 4 or target.has("avx2" if target.lanes == 8 else "avx512bw"))
    if left.element.width == 16:
        return Dot(_pairs) if has_pairs and left.is_signed and right.is_signed else None
    if left.element.width != 8:
        return None
    if target.has("dotprod") and left.is_signed == right.is_signed:
        return Dot(partial(_instruction, f"aarch64.neon.{'s' if left.is_signed else 'u'}dot.v4i32.v16i8", "i8"))
    if target.has("avx512vnni" if target.lanes == 16 else "avxvnni") and (left.is_signed or right.is_signed):
        return Dot(partial(_unsigned_by_signed, left.is_signed, right.is_signed), left.is_signed and right.is_signed)
    return Dot(partial(_bytes, left.is_signed, right.is_signed)) if has_pairs else None


def _call(b: Builder, name: str, like: Reg, *arguments: Reg) -> Reg:
    return b.pure(b.call_text(f"llvm.{name}", like.type, *arguments), like.element, like.lanes)


def _instruction(name: str, element: str, b: Builder, acc: Reg, left: Reg, right: Reg) -> Reg:
    return _call(b, name, acc, acc, b.reinterpret(left, element), b.reinterpret(right, element))


def _unsigned_by_signed(left_signed: bool, right_signed: bool, b: Builder, acc: Reg, left: Reg, right: Reg) -> Reg:
    if left_signed:
        left, right = b.binary("xor", right, 0x80808080) if right_signed else right, left
    return _instruction(f"x86.avx512.vpdpbusd.{32 * acc.lanes}", "i8", b, acc, left, right)


def _pairs(b: Builder, acc: Reg, left: Reg, right: Reg) -> Reg:
    name = f"x86.{_PAIRED_PRODUCTS[acc.lanes]}"
    return b.binary("add", acc, _call(b, name, acc, b.reinterpret(left, "i16"), b.reinterpret(right, "i16")))


def _bytes(left_signed: bool, right_signed: bool, b: Builder, acc: Reg, left: Reg, right: Reg) -> Reg:
    """The even bytes as 16-bit numbers, and then the odd ones. The instruction for bytes would saturate."""

    def widened(groups: Reg, is_signed: bool, shift: int) -> Reg:
        return b.binary("ashr" if is_signed else "lshr", b.binary("shl", b.reinterpret(groups, "i16"), shift), 8)

    for shift in (8, 0):
        acc = _pairs(b, acc, widened(left, left_signed, shift), widened(right, right_signed, shift))
    return acc


def _halves(b: Builder, acc: Reg, left: Reg, right: Reg) -> Reg:
    """A bf16 is the high half of an f32."""
    for opcode, operand in (("shl", 16), ("and", 0xFFFF0000)):
        factors = (b.cast("bitcast", b.binary(opcode, groups, operand), "float") for groups in (left, right))
        acc = b.intrinsic("fmuladd", *factors, acc)
    return acc
