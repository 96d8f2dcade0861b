"""What can be proved about sizes: bounds, equality and divisibility. False or None means "not proved"."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import NamedTuple

from transform_dsl.analysis.symbolic import Extent, SizeLike, Term, expanded, expression, remembered, size_of
from transform_dsl.dialects.interfaces import Counted, Range
from transform_dsl.ir import ZERO, Binary, Block, Const, Expr, Op, Value
from transform_dsl.ir.affine import EXTREMES, Operator, calculate, operands_of

_SEARCH_STEPS = 400
_DIVISOR_DEPTH = 8


class Bounded(Expr):
    """A leaf with its own bounds. Each inner list has at least one true bound: `above = [[a, b]]` is <= max(a, b)."""

    below: list[list[Expr]]
    above: list[list[Expr]]


def upper_bound(size: SizeLike) -> int | None:
    """A number that the size never exceeds."""
    return _greatest(expression(size))


def lower_bound(size: SizeLike) -> int | None:
    negated = _greatest(ZERO, expression(size))
    return None if negated is None else -negated


def known_value(size: SizeLike) -> int | None:
    """The one value that the size can take."""
    if isinstance(expr := expression(size), Const):
        return expr.value
    if interval := _interval(expr):
        return interval[0] if interval[0] == interval[1] else None
    greatest = upper_bound(expr)
    return greatest if greatest is not None and at_most(greatest, expr) else None


def folded(size: Expr) -> Expr:
    """The size as a constant, if it can take just one value."""
    known = None if isinstance(size, Const) else known_value(size)
    return size if known is None else Const(known)


def at_most(left: SizeLike, right: SizeLike) -> bool:
    if left is right:
        return True
    left = left if isinstance(left, Expr) else expression(left)
    right = right if isinstance(right, Expr) else expression(right)
    if isinstance(left, Const) and isinstance(right, Const):  # most sizes are static, and this is called all the time
        return left.value <= right.value
    excess = _greatest(left, right)
    return excess is not None and excess <= 0


def equal(left: SizeLike, right: SizeLike) -> bool:
    return left == right or (at_most(left, right) and at_most(right, left))


def minimum(*sizes: SizeLike) -> Expr:
    """The least of the sizes, without those that provably never are."""
    return extreme("min", sizes)


def maximum(*sizes: SizeLike) -> Expr:
    return extreme("max", sizes)


def extreme(operator: Operator, sizes: Iterable[SizeLike]) -> Expr:
    kept = deciding(operator, sizes)
    if len(kept) == 1:
        return folded(kept[0])
    flat = [operand for size in kept for operand in operands_of(operator, size)]
    return reduce(partial(calculate, operator), deciding(operator, flat) if len(flat) > len(kept) else kept)


def deciding(operator: Operator, sizes: Iterable[SizeLike]) -> list[Expr]:
    """The sizes without those that provably never decide their min or max."""
    beats = at_most if operator == "min" else _at_least
    kept: list[Expr] = []
    for expr in sorted(map(expression, sizes), key=lambda expr: not isinstance(expr, Const)):
        for other in kept:
            if beats(other, expr):
                break
        else:
            kept = [other for other in kept if not beats(expr, other)] + [expr]
    return kept


def _at_least(left: SizeLike, right: SizeLike) -> bool:
    return at_most(right, left)


def _greatest(left: Expr, right: Expr = ZERO) -> int | None:
    """An upper bound on `left - right`."""
    if isinstance(right, Const):
        if (interval := _interval(left)) is not None:
            return interval[1] - right.value
    elif isinstance(left, Const) and (interval := _interval(right)) is not None:
        return left.value - interval[0]
    terms, constant = left.linear().plus(right.linear(), -1)
    greatest = _Search().maximum(dict(terms), constant) if terms else constant
    return None if greatest == math.inf else math.floor(greatest)


def _interval(expr: Expr) -> tuple[int, int] | None:
    """What the search would find as the least and greatest value, in the common case that needs no search.

    That is a sum of induction variables with static ranges, or a min or max of such sums.
    """
    if isinstance(expr, Binary) and expr.operator in EXTREMES:
        first, second, pick = _interval(expr.left), _interval(expr.right), min if expr.operator == "min" else max
        return (pick(first[0], second[0]), pick(first[1], second[1])) if first and second else None
    terms, least = expr.linear()
    greatest = least
    for atom, coefficient in terms.items():
        if not isinstance(atom, Term) or not (ends := remembered(atom.value, _static_ends)):
            return None
        least += coefficient * ends[coefficient < 0]
        greatest += coefficient * ends[coefficient > 0]
    return least, greatest


def _static_ends(value: Value) -> tuple[int, int] | None:
    match remembered(value, _range_of):
        case (Const(lower), Const(upper), Const(step)) if step > 0:
            return lower, lower + max(upper - lower - 1, 0) // step * step
    return None


def all_equal(first: Sequence[SizeLike], second: Sequence[SizeLike]) -> bool:
    return len(first) == len(second) and all(map(equal, first, second))


def is_multiple(size: SizeLike, factor: int) -> bool:
    return factor == 1 or _divisor(expression(size), _DIVISOR_DEPTH) % factor == 0


def induction_range(atom: Expr) -> Range | None:
    """Lower bound, upper bound and step, if the atom is a loop's induction variable."""
    return range_of(atom.value) if isinstance(atom, Term) else None


def range_of(value: Value) -> Range | None:
    """The range of an induction variable, unless its loop compares as unsigned."""
    return remembered(value, _range_of)


def always_runs(loop: Op) -> bool:
    """Whether the loop provably has a first iteration."""
    if not isinstance(loop, Counted):
        return False
    return all(trips and at_most(trips.lower + 1, trips.upper) for trips in map(range_of, loop.inductions))


def _range_of(value: Value) -> Range | None:
    loop = value.owner.parent if isinstance(value.owner, Block) else None
    if isinstance(loop, Counted) and loop.is_signed and value.index < len(loop.inductions):
        return loop.loop_ranges(size_of)[value.index]
    return None


def _divisor(expr: Expr, depth: int) -> int:
    """A number that divides every value of the expression; 0 if the value is always 0."""
    form = expr.linear()
    as_written = math.gcd(form.constant, *(c * _atom_divisor(atom, depth - 1) for atom, c in form.terms.items()))
    for atom, coefficient in form.terms.items():
        if isinstance(atom, Binary) and atom.operator == "mod" and isinstance(atom.right, Const) and depth > 0:
            quotient_form = atom.left - atom.left // atom.right * atom.right  # shows that x - x mod 4 is even
            return math.lcm(as_written, _divisor(expr + (quotient_form - atom) * coefficient, depth - 2))
    return as_written


def _atom_divisor(atom: Expr, depth: int) -> int:
    if depth <= 0:
        return 1
    if loop := induction_range(atom):
        return math.gcd(_divisor(loop[0], depth), _divisor(loop[2], depth))
    if (longer := expanded(atom)) is not atom:
        return _divisor(longer, depth)
    if isinstance(atom, Binary) and atom.operator in ("*", "mod", *EXTREMES):
        left, right = _divisor(atom.left, depth), _divisor(atom.right, depth)
        return left * right if atom.operator == "*" else math.gcd(left, right)
    return 1


class _Limits(NamedTuple):
    """Bounds on `atom * scale`, in the form that `Bounded` describes."""

    below: list[list[Expr]]
    above: list[list[Expr]]
    scale: int = 1


def _limits(atom: Expr) -> _Limits:
    if isinstance(atom, Bounded):
        return _Limits(atom.below, atom.above)
    if (longer := expanded(atom)) is not atom:
        return _Limits([[longer], [ZERO]] if isinstance(atom, Extent) else [[longer]], [[longer]])
    if isinstance(atom, Extent):
        return _Limits([[Const(0)]], [])
    if loop := induction_range(atom):
        lower, upper, step = loop
        span = upper - lower
        if isinstance(step, Const) and step.value > 0:
            if isinstance(span, Const):
                return _Limits([[lower]], [[lower + max(span.value - 1, 0) // step.value * step.value]])
            if is_multiple(span, step.value):
                return _Limits([[lower]], [[upper - step]])
        return _Limits([[lower]], [[upper - 1]])
    match atom:
        case Binary("min" | "max" as operator):
            operands = operands_of(operator, atom)
            each = [[operand] for operand in operands]
            return _Limits([operands], each) if operator == "min" else _Limits(each, [operands])
        case Binary("floordiv", numerator, Const(divisor)) if divisor > 0:
            return _Limits([[numerator - (divisor - 1)]], [[numerator]], divisor)
        case Binary("ceildiv", numerator, Const(divisor)) if divisor > 0:
            return _Limits([[numerator]], [[numerator + (divisor - 1)]], divisor)
        case Binary("mod", _, Const(divisor)) if divisor > 0:
            return _Limits([[Const(0)]], [[Const(divisor - 1)]])
    return _Limits([], [])


class _Search:
    """Maximises a linear form by replacing its atoms with their bounds, the most derived atom first."""

    def __init__(self) -> None:
        self.steps = _SEARCH_STEPS
        self.known: dict[Expr, tuple[int, _Limits]] = {}

    def describe(self, atom: Expr) -> tuple[int, _Limits]:
        """How many definitions deep the atom is, and its bounds."""
        if atom not in self.known:
            self.known[atom] = 0, _Limits([], [])
            if len(self.known) < _SEARCH_STEPS // 4:
                limits = _limits(atom)
                bounds = [bound for group in limits.below + limits.above for bound in group]
                depths = [self.describe(inner)[0] for bound in bounds for inner in bound.linear().terms]
                self.known[atom] = 1 + max(depths, default=0), limits
        return self.known[atom]

    def maximum(self, terms: dict[Expr, int | Fraction], constant: int | Fraction) -> float | Fraction:
        if not terms:
            return constant
        self.steps -= 1
        if self.steps < 0:
            return math.inf
        atom = max(terms, key=lambda atom: self.describe(atom)[0])
        limits = self.describe(atom)[1]
        coefficient = terms.pop(atom)
        factor = coefficient if limits.scale == 1 else Fraction(coefficient, limits.scale)

        def with_bound(bound: Expr) -> float | Fraction:
            form, merged = bound.linear(), dict(terms)
            for inner, weight in form.terms.items():
                merged[inner] = merged.get(inner, 0) + factor * weight
            return self.maximum({k: v for k, v in merged.items() if v}, constant + factor * form.constant)

        groups = limits.above if coefficient > 0 else limits.below
        return min((max(map(with_bound, group)) for group in groups), default=math.inf)
