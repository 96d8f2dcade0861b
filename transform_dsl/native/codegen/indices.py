"""Run-time sizes and offsets, kept as affine expressions over registers until an instruction needs one.

So whatever is static folds away, and the bounds analysis spares most accesses their run-time check. Those proofs are
about unbounded integers. To keep them true, an expression that may overflow is compared in a type wider than i64.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import node_count
from transform_dsl.ir import Binary, Const, Expr
from transform_dsl.native.abi import Check
from transform_dsl.native.codegen.builder import Builder
from transform_dsl.native.codegen.registers import FALSE, TRUE, Reg, literal
from transform_dsl.transforms.common.sizes import needed_for_extreme

ZERO: Expr = Const(0)
ONE: Expr = Const(1)

LEAST, GREATEST = -(2**63), 2**63 - 1  # of an index

_LARGEST_EXPRESSION = 48  # nodes; a longer chain of index arithmetic is cut, so that its cost stays linear
_DIVISIONS = ("floordiv", "ceildiv", "mod")


class Dynamic(bounds.Bounded):
    """A signed integer register, with numeric and symbolic bounds on its value."""

    def __init__(
        self, reg: Reg, least: int, greatest: int, below: Iterable[list[Expr]] = (), above: Iterable[list[Expr]] = ()
    ) -> None:
        self.reg, self.interval, self.below, self.above = reg, (least, greatest), list(below), list(above)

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
    return Dynamic(reg, 0, greatest, [[ZERO]])


def between(reg: Reg, start: Expr, stop: Expr) -> Expr:
    return Dynamic(reg, max(interval(start)[0], LEAST), min(interval(stop)[1] - 1, GREATEST), [[start]], [[stop - 1]])


def static(expr: Expr) -> int | None:
    return expr.value if isinstance(expr, Const) else None


def product(sizes: Iterable[Expr]) -> Expr:
    """In one form however its factors were grouped, so that equal strides compare equal."""
    factors = [factor for size in sizes for factor in _factors(size.simplified())]
    return reduce(operator.mul, sorted(factors, key=lambda factor: factor.sort_key()), ONE).simplified()


def _factors(expr: Expr) -> list[Expr]:
    return _factors(expr.left) + _factors(expr.right) if isinstance(expr, Binary) and expr.operator == "*" else [expr]


def shortened(b: Builder, expr: Expr) -> Expr:
    """The normal form, or an i64 register in its place if that form is long or its values are far too wide."""
    expr = expr.simplified()
    is_short = node_count(expr) <= _LARGEST_EXPRESSION and _bits_for(*interval(expr)) <= 128
    return expr if is_short else as_index(b, emit(b, expr))


def wrapped(b: Builder, expr: Expr) -> Expr:
    """The value after 64-bit wrap-around."""
    expr = expr.simplified()
    return expr if _bits_for(*interval(expr)) == 64 else as_index(b, emit(b, expr))


def interval(expr: Expr) -> tuple[int, int]:
    """Numbers that the value lies between. Unlike the bounds analysis, it always has an answer."""
    if isinstance(expr, Const):
        return expr.value, expr.value
    if isinstance(expr, Dynamic):
        return expr.interval
    assert isinstance(expr, Binary)
    left, right = interval(expr.left), interval(expr.right)
    if expr.operator in _DIVISIONS:
        right = max(right[0], 1), max(right[1], 1)
    if expr.operator == "mod":
        return 0, right[1] - 1
    corners = [Binary(expr.operator, Const(x), Const(y)).evaluate(()) for x in left for y in right]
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
    if expr.operator in _DIVISIONS:
        return _emit_division(b, expr, bits)
    if expr.operator in ("min", "max"):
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
    sign = (
        literal(0, dividend.element) if bounds.at_most(0, expr.left) else b.binary("ashr", dividend, dividend.bits - 1)
    )
    unsigned = b.binary("udiv", b.resize(b.binary("xor", dividend, sign), 64), divisor)
    quotient = b.binary("xor", b.resize(unsigned, dividend.bits, signed=False), sign)
    if expr.operator == "floordiv":
        return b.resize(quotient, bits)
    remainder = b.binary("sub", b.resize(dividend, 64), b.binary("mul", b.resize(quotient, 64), divisor))
    if expr.operator == "mod":
        return b.resize(remainder, bits, signed=False)
    return b.binary("add", b.resize(quotient, bits), b.resize(b.compare("ne", remainder, 0), bits, signed=False))


def minimum(b: Builder, *exprs: Expr) -> Expr:
    return extreme(b, "affine.min", exprs)


def maximum(b: Builder, *exprs: Expr) -> Expr:
    return extreme(b, "affine.max", exprs)


def extreme(b: Builder, name: str, exprs: Sequence[Expr]) -> Expr:
    needed = needed_for_extreme(name, exprs)
    if len(needed) == 1:
        return needed[0]

    def make() -> Expr:
        intrinsic, each = "s" + name.removeprefix("affine."), [[expr] for expr in needed]
        reg = reduce(lambda left, right: b.intrinsic(intrinsic, left, right), exact(b, *needed))
        least, greatest = map(min if name == "affine.min" else max, zip(*map(interval, needed)))
        below, above = ([needed], each) if name == "affine.min" else (each, [needed])
        return Dynamic(reg, least, greatest, below, above)

    return b.once((name, *needed), make)


def at_most(b: Builder, left: Expr, right: Expr) -> Reg:
    """`left <= right` as an i1, which is a literal if the answer can be proved."""
    if isinstance(left, Const) and isinstance(right, Const):
        return TRUE if left.value <= right.value else FALSE

    def make() -> Reg:
        if interval(left)[1] <= interval(right)[0] or bounds.at_most(left, right):
            return TRUE
        if bounds.at_most(right + 1, left):
            return FALSE
        return b.compare("sle", *exact(b, left.simplified(), right.simplified()))

    return b.once(("<=", left, right), make)


def equal(b: Builder, left: Expr, right: Expr) -> Reg:
    return TRUE if bounds.equal(left, right) else b.compare("eq", *exact(b, left, right))


def provably_fits(offset: Expr, size: Expr, extent: Expr) -> bool:
    return bounds.at_most(ZERO, offset) and bounds.at_most(offset, extent - size)


def fits(b: Builder, offset: Expr, size: Expr, extent: Expr) -> Reg:
    """Whether `size` elements from `offset` lie within the extent."""
    is_proper = b.both(at_most(b, ZERO, offset), at_most(b, ZERO, size))
    return b.both(is_proper, at_most(b, offset, extent - size))


def any_empty(b: Builder, sizes: Iterable[Expr]) -> Reg:
    return b.select(_all_positive(b, sizes), FALSE, TRUE)


def _all_positive(b: Builder, sizes: Iterable[Expr]) -> Reg:
    return reduce(b.both, (at_most(b, ONE, size) for size in sizes), TRUE)


def loop(
    b: Builder, start: Expr, stop: Expr, carried: Sequence[Reg], body: Callable[[Expr, list[Reg]], Sequence[Reg]]
) -> list[Reg]:
    """As `Builder.loop`. A loop that is known to run once or never is left out."""
    trips = static((stop - start).simplified())
    if trips is not None and trips <= 1:
        return list(body(start, list(carried)) if trips == 1 else carried)

    def iteration(reg: Reg, values: list[Reg]) -> Sequence[Reg]:
        counter = b.function.counter = between(reg, start, stop)
        return body(counter, values)

    require_at_most(b, stop, Const(GREATEST))
    return b.loop(clamped(b, start), clamped(b, stop), carried, iteration)


def over_whole_loop(b: Builder, offset: Expr, length: Expr, fixed: Iterable[Expr]) -> tuple[Expr, Expr]:
    """The span that a window sweeps in the current loop, if that is plain; otherwise the window itself.

    A check on that span is the same in each iteration, so LLVM takes it out of the loop.
    """
    counter = b.function.counter
    if not isinstance(counter, Dynamic):
        return offset, length
    step = offset.linear().terms.get(counter, 0)
    origin, first, last = (offset - counter * step).simplified(), counter.below[0][0], counter.above[0][0]
    leaves = (leaf for expr in (origin, length, *fixed) for leaf in expr.leaves())
    if not step or any(leaf.sort_key() >= counter.sort_key() for leaf in leaves):
        return offset, length
    sweep = (last - first) * abs(step)
    return (origin + (first if step > 0 else last) * step).simplified(), (length + sweep).simplified()


def nest(b: Builder, sizes: Sequence[Expr], body: Callable[[list[Expr]], object]) -> None:
    """Run `body` at each point of a box, in row-major order."""

    def visit(point: list[Expr]) -> list[Reg]:
        if len(point) == len(sizes):
            body(point)
            return []
        return loop(b, ZERO, sizes[len(point)], [], lambda index, _: visit([*point, index]))

    unless_empty(b, sizes, lambda: visit([]))


def unless_empty(b: Builder, sizes: Sequence[Expr], loops: Callable[[], object]) -> None:
    """Skip a loop nest if an inner loop is empty, since the outer ones may still be very long."""
    b.only_if(_all_positive(b, sizes[1:]), loops)


def digits(b: Builder, number: Expr, radices: Sequence[Expr]) -> list[Expr]:
    """The number in a mixed radix, most significant first; the first digit has no radix."""
    found = []
    for radix in reversed(radices):
        found.append((number % radix).simplified())
        number = shortened(b, number // radix)
    return [number, *reversed(found)]
