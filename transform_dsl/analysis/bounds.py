"""What can be proved about sizes: bounds, equality and divisibility. False or None means "not proved"."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from transform_dsl.analysis.symbolic import Extent, SizeLike, Term, expression, results_of
from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.scf import For, Forall
from transform_dsl.ir import Binary, Block, Const, Expr

_SEARCH_STEPS = 400
_DIVISOR_DEPTH = 8


class Bounded(Expr):
    """A leaf that brings its own bounds. Every group holds; within a group, at least one member does."""

    below: list[list[Expr]]
    above: list[list[Expr]]


def upper_bound(size: SizeLike) -> int | None:
    """A number that the size never exceeds."""
    terms, constant = expression(size).linear()
    greatest = _Search().maximum(dict(terms), constant) if terms else constant
    return None if greatest == math.inf else math.floor(greatest)


def lower_bound(size: SizeLike) -> int | None:
    negated = upper_bound(-expression(size))
    return None if negated is None else -negated


def known_value(size: SizeLike) -> int | None:
    """The one value that the size can take."""
    if isinstance(expr := expression(size), Const):
        return expr.value
    greatest = upper_bound(size)
    return greatest if greatest is not None and greatest == lower_bound(size) else None


def at_most(left: SizeLike, right: SizeLike) -> bool:
    left, right = expression(left), expression(right)
    if isinstance(left, Const) and isinstance(right, Const):  # most sizes are static, and this is called all the time
        return left.value <= right.value
    excess = upper_bound(left - right)
    return excess is not None and excess <= 0


def equal(left: SizeLike, right: SizeLike) -> bool:
    return left == right or known_value(expression(left) - expression(right)) == 0


def all_equal(first: Sequence[SizeLike], second: Sequence[SizeLike]) -> bool:
    return len(first) == len(second) and all(map(equal, first, second))


def is_multiple(size: SizeLike, factor: int) -> bool:
    return factor == 1 or _divisor(expression(size), _DIVISOR_DEPTH) % factor == 0


def induction_range(atom: Expr) -> tuple[Expr, Expr, Expr] | None:
    """Lower bound, upper bound and step, if the atom is a loop's induction variable."""
    if isinstance(atom, Term) and isinstance(block := atom.value.owner, Block):
        loop = block.parent
        is_signed_loop = isinstance(loop, Forall) or (isinstance(loop, For) and not loop.unsigned)
        if is_signed_loop and isinstance(loop, For | Forall) and atom.value.index < len(loop.ranges):
            lower, upper, step = map(expression, loop.ranges[atom.value.index])
            return lower, upper, step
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
    if isinstance(atom, Term) and isinstance(atom.value.owner, Affine):
        return math.gcd(*(_divisor(result, depth) for result in results_of(atom.value.owner)))
    if isinstance(atom, Binary) and atom.operator in ("*", "mod"):
        left, right = _divisor(atom.left, depth), _divisor(atom.right, depth)
        return left * right if atom.operator == "*" else math.gcd(left, right)
    return 1


class _Limits(NamedTuple):
    """Bounds on `atom * scale`. Every group holds; within a group, at least one member does."""

    below: list[list[Expr]]
    above: list[list[Expr]]
    scale: int = 1


def _limits(atom: Expr) -> _Limits:
    if isinstance(atom, Bounded):
        return _Limits(atom.below, atom.above)
    if isinstance(atom, Extent):
        return _Limits([[Const(0)]], [])
    if loop := induction_range(atom):
        lower, upper, step = loop
        span = (upper - lower).simplified()
        if isinstance(step, Const) and step.value > 0:
            if isinstance(span, Const):
                return _Limits([[lower]], [[lower + max(span.value - 1, 0) // step.value * step.value]])
            if is_multiple(span, step.value):
                return _Limits([[lower]], [[upper - step]])
        return _Limits([[lower]], [[upper - 1]])
    if isinstance(atom, Term) and isinstance(op := atom.value.owner, Affine):
        results = results_of(op)
        each = [[result] for result in results]
        return _Limits([results], each) if op.name == "affine.min" else _Limits(each, [results])
    match atom:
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
