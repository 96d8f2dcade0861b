"""Run-time sizes and offsets, kept as affine expressions over registers until an instruction needs one.

So whatever is static folds away, and the bounds analysis spares most accesses their run-time check.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import node_count
from transform_dsl.ir import Binary, Const, Expr
from transform_dsl.native.builder import FALSE, TRUE, Builder, Reg, literal
from transform_dsl.transforms.common.sizes import needed_for_extreme

ZERO: Expr = Const(0)
ONE: Expr = Const(1)

_LARGEST_EXPRESSION = 48  # nodes; a longer chain of index arithmetic is cut, so that its cost stays linear


class Dynamic(bounds.Bounded):
    """An i64 register, with what is known of its value."""

    def __init__(self, reg: Reg, below: Iterable[list[Expr]] = (), above: Iterable[list[Expr]] = ()) -> None:
        self.reg, self.below, self.above = reg, list(below), list(above)

    def sort_key(self) -> tuple[Any, ...]:
        """Older registers come first."""
        return (4, len(self.reg.text), self.reg.text)


def as_index(b: Builder, reg: Reg) -> Expr:
    return Const(int(reg.text)) if reg.is_literal else b.once(("index", reg), lambda: Dynamic(b.freeze(reg)))


def as_size(reg: Reg) -> Expr:
    return Dynamic(reg, [[ZERO]])


def between(reg: Reg, start: Expr, stop: Expr) -> Expr:
    return Dynamic(reg, [[start]], [[stop - 1]])


def static(expr: Expr) -> int | None:
    return expr.value if isinstance(expr, Const) else None


def product(sizes: Iterable[Expr]) -> Expr:
    """In one form however its factors were grouped, so that equal strides compare equal."""
    factors = [factor for size in sizes for factor in _factors(size.simplified())]
    return reduce(operator.mul, sorted(factors, key=lambda factor: factor.sort_key()), ONE).simplified()


def _factors(expr: Expr) -> list[Expr]:
    return _factors(expr.left) + _factors(expr.right) if isinstance(expr, Binary) and expr.operator == "*" else [expr]


def settled(b: Builder, expr: Expr) -> Expr:
    """The normal form, or a register that holds the value if that form is long."""
    expr = expr.simplified()
    return expr if node_count(expr) <= _LARGEST_EXPRESSION else as_index(b, emit(b, expr))


def emit(b: Builder, expr: Expr) -> Reg:
    if isinstance(expr, Const):
        return literal(expr.value, "i64")
    if isinstance(expr, Dynamic):
        return expr.reg
    assert isinstance(expr, Binary)
    left, right = emit(b, expr.left), emit(b, expr.right)
    if expr.operator in ("+", "*"):
        return b.binary("add" if expr.operator == "+" else "mul", left, right)
    if (static(expr.right) or 0) <= 0:  # the result is poison then, but the division must not trap
        right = b.intrinsic("smax", right, 1)
    if expr.operator == "ceildiv":
        left = b.binary("add", left, b.binary("sub", right, 1))
    # With s the sign of x, as 0 or -1, floor(x / d) is ((x ^ s) / d) ^ s.
    sign = literal(0, "i64") if bounds.at_most(0, expr.left) else b.binary("ashr", left, 63)
    quotient = b.binary("xor", b.binary("udiv", b.binary("xor", left, sign), right), sign)
    return b.binary("sub", left, b.binary("mul", quotient, right)) if expr.operator == "mod" else quotient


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
        reg = reduce(lambda left, right: b.intrinsic(intrinsic, left, right), (emit(b, expr) for expr in needed))
        return Dynamic(reg, [needed], each) if name == "affine.min" else Dynamic(reg, each, [needed])

    return b.once((name, *needed), make)


def at_most(b: Builder, left: Expr, right: Expr) -> Reg:
    """`left <= right` as an i1, which is a literal if the answer can be proved."""
    if isinstance(left, Const) and isinstance(right, Const):
        return TRUE if left.value <= right.value else FALSE

    def make() -> Reg:
        if bounds.at_most(left, right):
            return TRUE
        if bounds.at_most(right + 1, left):
            return FALSE
        return b.compare("sle", emit(b, left.simplified()), emit(b, right.simplified()))

    return b.once(("<=", left, right), make)


def equal(b: Builder, left: Expr, right: Expr) -> Reg:
    return TRUE if bounds.equal(left, right) else b.compare("eq", emit(b, left), emit(b, right))


def provably_fits(offset: Expr, size: Expr, extent: Expr) -> bool:
    return bounds.at_most(ZERO, offset) and bounds.at_most(offset, extent - size)


def fits(b: Builder, offset: Expr, size: Expr, extent: Expr) -> Reg:
    """Whether `size` elements from `offset` lie within the extent. No sum is formed, so none overflows."""
    is_proper = b.both(at_most(b, ZERO, offset), at_most(b, ZERO, size))
    return b.both(is_proper, at_most(b, offset, extent - size))


def any_empty(b: Builder, sizes: Iterable[Expr]) -> Reg:
    all_filled = reduce(b.both, (at_most(b, ONE, size) for size in sizes), TRUE)
    return b.select(all_filled, FALSE, TRUE)


def saturated_product(b: Builder, left: Expr, right: Expr) -> Expr:
    """The product, which stops at the ends of the i64 range and does not wrap around."""
    limits = (bound(factor) for factor in (left, right) for bound in (bounds.lower_bound, bounds.upper_bound))
    if ONE in (left, right) or None not in limits:
        return (left * right).simplified()
    return as_index(b, b.intrinsic("smul.fix.sat", emit(b, left), emit(b, right), literal(0, "i32")))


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

    return b.loop(emit(b, start), emit(b, stop), carried, iteration)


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
    sweep = saturated_product(b, (last - first).simplified(), Const(abs(step)))
    return (origin + (first if step > 0 else last) * step).simplified(), (length + sweep).simplified()


def nest(b: Builder, sizes: Sequence[Expr], body: Callable[[list[Expr]], object]) -> None:
    """Run `body` at each point of a box, in row-major order."""

    def visit(point: list[Expr]) -> list[Reg]:
        if len(point) == len(sizes):
            body(point)
            return []
        return loop(b, ZERO, sizes[len(point)], [], lambda index, _: visit([*point, index]))

    visit([])


def digits(b: Builder, number: Expr, radices: Sequence[Expr]) -> list[Expr]:
    """The number in a mixed radix, most significant first; the first digit has no radix."""
    found = []
    for radix in reversed(radices):
        found.append((number % radix).simplified())
        number = settled(b, number // radix)
    return [number, *reversed(found)]


def element_count(b: Builder, sizes: Iterable[Expr]) -> Expr:
    """The product of sizes that the program states, and that may therefore be absurd."""
    return reduce(lambda total, size: saturated_product(b, total, size), sizes, ONE)
