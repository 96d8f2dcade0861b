"""What an op requires of the sizes and indices that are known only at run time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from transform_dsl.ir.affine import Expr, as_expr


class Requirement(NamedTuple):
    """`left == right` if `exact`, else `left <= right`."""

    left: Expr
    right: Expr
    exact: bool
    rule: str  # for messages: "its operands' sizes must agree"
    unless_zero: tuple[Expr, ...] = ()  # it is waived if one of these sizes is 0
    is_necessary: bool = True  # if not, it is the usual case, and some valid runs break it

    @property
    def slack(self) -> Expr:
        """Zero if it is exact and met; otherwise at least zero if it is met."""
        return self.right - self.left

    def usually(self) -> Requirement:
        return self._replace(is_necessary=False)


Requirements = Iterable[Requirement]


def equal(left: Expr | int, right: Expr | int, rule: str) -> Requirement:
    return Requirement(as_expr(left), as_expr(right), True, rule)


def at_most(left: Expr | int, right: Expr | int, rule: str, unless_zero: tuple[Expr, ...] = ()) -> Requirement:
    return Requirement(as_expr(left), as_expr(right), False, rule, unless_zero)


def same_sizes(first: Iterable[Expr], second: Iterable[Expr]) -> Iterator[Requirement]:
    return (equal(left, right, "its sizes must agree") for left, right in zip(first, second))


def not_negative(sizes: Iterable[Expr]) -> Iterator[Requirement]:
    return (at_most(0, size, "a size must not be negative") for size in sizes)


def in_bounds(index: Expr, size: Expr | int, unless_zero: tuple[Expr, ...] = ()) -> Iterator[Requirement]:
    yield at_most(0, index, "an index must not be negative", unless_zero)
    yield at_most(index + 1, size, "it must stay in bounds", unless_zero)
