"""Run-time sizes and offsets, kept as affine expressions over registers until an instruction needs one.

So whatever is static folds away, and the bounds analysis spares most accesses their run-time check. Those proofs are
about unbounded integers. To keep them true, an expression that may overflow is compared in a type wider than i64.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from transform_dsl.analysis import bounds
from transform_dsl.ir import ONE, ZERO, Binary, Const, Dim, Expr
from transform_dsl.ir.affine import DIVISIONS, EXTREMES, operands_of
from transform_dsl.native.abi import Check
from transform_dsl.native.codegen.builder import Builder
from transform_dsl.native.codegen.registers import FALSE, TRUE, Reg, like, literal

LEAST, GREATEST = -(2**63), 2**63 - 1  # of an index

_MAX_NODES = 96  # a longer chain of index arithmetic is cut, so that its cost stays linear


class Dynamic(bounds.Bounded):
    """A signed integer register, with numeric and symbolic bounds on its value."""

    def __init__(self, reg: Reg, least: int, greatest: int, low: Expr | None = None, high: Expr | None = None) -> None:
        self.reg, self.interval = reg, (least, greatest)
        self.below, self.above = [[low]] if low else [], [[high]] if high else []

    def sort_key(self) -> tuple[Any, ...]:
        """Older registers come first."""
        return (4, len(self.reg.text), self.reg.text)


def as_index(b: Builder, reg: Reg, signed: bool = True) -> Expr:
    """The value of an integer register of any width."""
    least = -(1 << reg.bits - 1) if signed else 0
    greatest = least + (1 << reg.bits) - 1
    if reg.is_literal and reg.bits > 1:
        return Const((int(reg.text) - least) % (1 << reg.bits) + least)
    bits = _bits_for(least, greatest)
    return b.once(("index", reg, signed), lambda: Dynamic(b.resize(b.freeze(reg), bits, signed), least, greatest))


def as_size(reg: Reg, greatest: int = GREATEST) -> Expr:
    return Dynamic(reg, 0, greatest, ZERO)


def between(reg: Reg, start: Expr, stop: Expr) -> Expr:
    return Dynamic(reg, max(interval(start)[0], LEAST), min(interval(stop)[1] - 1, GREATEST), start, stop - 1)


def product(sizes: Iterable[Expr]) -> Expr:
    """The product, in one form however its factors were grouped, so that equal strides compare equal."""
    factors = [factor for size in sizes for factor in operands_of("*", size)]
    return math.prod(sorted(factors, key=lambda factor: factor.sort_key()), start=ONE)


def shortened(b: Builder, expr: Expr) -> Expr:
    """The expression, or a register in its place if it is long or its values are far too wide."""
    if _bits_for(*interval(expr)) > 128:
        return wrapped(b, expr)
    if expr.node_count > _MAX_NODES:
        return b.once(expr, lambda: Dynamic(exact(b, expr)[0], *interval(expr), expr, expr))
    return expr


def wrapped(b: Builder, expr: Expr) -> Expr:
    """The value after 64-bit wrap-around."""
    return expr if _bits_for(*interval(expr)) == 64 else as_index(b, emit(b, expr))


def interval(expr: Expr) -> tuple[int, int]:
    """Numbers that the value lies between. Unlike the bounds analysis, it always has an answer."""
    if isinstance(expr, Const):
        return expr.value, expr.value
    if isinstance(expr, Dynamic):
        return expr.interval
    assert isinstance(expr, Binary)
    left, right = interval(expr.left), interval(expr.right)
    if expr.operator in DIVISIONS:
        right = max(right[0], 1), max(right[1], 1)
    if expr.operator == "mod":
        return 0, right[1] - 1
    corners = [Binary(expr.operator, Dim(0), Dim(1)).evaluate((x, y)) for x in left for y in right]
    return min(corners), max(corners)


def _bits_for(*numbers: int) -> int:
    """The width of a signed type that holds the numbers: a multiple of 64."""
    return max(max(number, ~number) for number in numbers).bit_length() // 64 * 64 + 64


def emit(b: Builder, expr: Expr, bits: int = 64) -> Reg:
    """The low bits of the value. They are enough for an address, but not for a comparison."""
    if isinstance(expr, Const):
        return literal(expr.value, f"i{bits}")
    if isinstance(expr, Dynamic):
        return b.resize(expr.reg, bits)
    assert isinstance(expr, Binary)
    if expr.operator in DIVISIONS:
        return _emit_division(b, expr, bits)
    if expr.operator in EXTREMES:
        return b.resize(b.intrinsic(f"s{expr.operator}", *exact(b, expr.left, expr.right)), bits)
    return b.binary("add" if expr.operator == "+" else "mul", emit(b, expr.left, bits), emit(b, expr.right, bits))


def exact(b: Builder, *exprs: Expr) -> list[Reg]:
    """The values, in one type that is wide enough for all."""
    bits = _bits_for(*(end for expr in exprs for end in interval(expr)))
    return [emit(b, expr, bits) for expr in exprs]


def clamped(b: Builder, expr: Expr, least: int = LEAST, greatest: int = GREATEST) -> Reg:
    """The nearest value in the range, as an i64."""
    (reg,), (low, high) = exact(b, expr), interval(expr)
    reg = b.intrinsic("smin", reg, greatest) if high > greatest else reg
    return b.resize(b.intrinsic("smax", reg, least) if low < least else reg, 64)


def require_at_most(b: Builder, left: Expr, right: Expr) -> None:
    """Stop the kernel if a value is too large for the instruction that needs it."""
    b.require(at_most(b, left, right), Check("limit", b.op, "computes a size, count or index that overflows 64 bits"))


def _emit_division(b: Builder, expr: Binary, bits: int) -> Reg:
    """With s the sign of x, as 0 or -1, floor(x / d) is ((x ^ s) / d) ^ s. So one unsigned i64 division serves."""
    for operand in (expr.left, -1 - expr.left, expr.right):
        require_at_most(b, operand, Const(2**64 - 1))
    (dividend,) = exact(b, expr.left)
    divisor = clamped(b, expr.right, 1, 2**64 - 1)  # below 1 the result is poison, but the division must not trap
    sign = like(dividend, 0) if bounds.at_most(0, expr.left) else b.binary("ashr", dividend, dividend.bits - 1)
    unsigned = b.binary("udiv", b.resize(b.binary("xor", dividend, sign), 64), divisor)
    quotient = b.binary("xor", b.resize(unsigned, dividend.bits, signed=False), sign)
    if expr.operator == "floordiv":
        return b.resize(quotient, bits)
    remainder = b.binary("sub", b.resize(dividend, 64), b.binary("mul", b.resize(quotient, 64), divisor))
    if expr.operator == "mod":
        return b.resize(remainder, bits, signed=False)
    return b.binary("add", b.resize(quotient, bits), b.resize(b.compare("ne", remainder, 0), bits, signed=False))


def at_most(b: Builder, left: Expr, right: Expr) -> Reg:
    """`left <= right` as an i1, which is a literal if the answer can be proved."""
    if isinstance(left, Const) and isinstance(right, Const):
        return TRUE if left.value <= right.value else FALSE

    def make() -> Reg:
        if interval(left)[1] <= interval(right)[0] or bounds.at_most(left, right):
            return TRUE
        if bounds.at_most(right + 1, left):
            return FALSE
        return b.compare("sle", *exact(b, left, right))

    return b.once(("<=", left, right), make)


def equal(b: Builder, left: Expr, right: Expr) -> Reg:
    return TRUE if bounds.equal(left, right) else b.compare("eq", *exact(b, left, right))


def fits(b: Builder, offset: Expr, size: Expr, extent: Expr) -> Reg:
    """Whether `size` elements from `offset` lie within the extent."""
    is_proper = b.both(at_most(b, ZERO, offset), at_most(b, ZERO, size))
    return b.both(is_proper, at_most(b, offset, extent - size))


def all_positive(b: Builder, sizes: Iterable[Expr]) -> Reg:
    return reduce(b.both, (at_most(b, ONE, size) for size in sizes), TRUE)


def loop(
    b: Builder, start: Expr, stop: Expr, carried: Sequence[Reg], body: Callable[[Expr, list[Reg]], Sequence[Reg]]
) -> list[Reg]:
    """As `Builder.loop`. A loop that is known to run once or never is left out."""
    if isinstance(trips := stop - start, Const) and trips.value <= 1:
        return list(body(start, list(carried)) if trips == ONE else carried)

    def iteration(reg: Reg, values: list[Reg]) -> Sequence[Reg]:
        counter = b.function.counter = between(reg, start, stop)
        return body(counter, values)

    require_at_most(b, stop, Const(GREATEST))
    return b.loop(clamped(b, start), clamped(b, stop), carried, iteration)


def over_whole_loop(b: Builder, offset: Expr, length: Expr, fixed: Iterable[Expr]) -> tuple[Expr, Expr]:
    """The offset and length that an access covers over all of the current loop, if it moves by a constant step.

    A check on that span is the same in each iteration, so LLVM takes it out of the loop.
    """
    counter = b.function.counter
    if not isinstance(counter, Dynamic):
        return offset, length
    step = offset.linear().terms.get(counter, 0)
    origin, first, last = offset - counter * step, counter.below[0][0], counter.above[0][0]
    leaves = (leaf for expr in (origin, length, *fixed) for leaf in expr.leaves())
    if not step or any(leaf.sort_key() >= counter.sort_key() for leaf in leaves):
        return offset, length
    sweep = (last - first) * abs(step)
    return origin + (first if step > 0 else last) * step, length + sweep


def nest(b: Builder, sizes: Sequence[Expr], body: Callable[[list[Expr]], object]) -> None:
    """Run `body` at each point of a box, in row-major order."""

    def visit(point: list[Expr]) -> list[Reg]:
        if len(point) == len(sizes):
            body(point)
            return []
        return loop(b, ZERO, sizes[len(point)], [], lambda index, _: visit([*point, index]))

    b.only_if(all_positive(b, sizes[1:]), lambda: visit([]))  # or the outer loops might run idle for years


def digits(b: Builder, number: Expr, radices: Sequence[Expr]) -> list[Expr]:
    """The number in a mixed radix, most significant first; the first digit has no radix."""
    found = []
    for radix in reversed(radices):
        found.append(number % radix)
        number = shortened(b, number // radix)
    return [number, *reversed(found)]
