"""Affine expressions and maps.

An expression is a tree, kept as it was written. `linear` and `simplified` give its normal form.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

Operator = Literal["+", "*", "floordiv", "ceildiv", "mod"]

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": lambda a, b: a + b,
    "*": lambda a, b: a * b,
    "floordiv": lambda a, b: a // b,
    "ceildiv": lambda a, b: -(-a // b),
    "mod": lambda a, b: a % b,
}


class Linear(NamedTuple):
    """`constant` plus a sum of atoms times coefficients. An atom is a leaf, a division, a mod or a product."""

    terms: dict[Expr, int]
    constant: int

    def expression(self) -> Expr:
        total: Expr = Const(0)
        for atom in sorted(self.terms, key=lambda atom: (self.terms[atom] < 0, atom.sort_key())):
            total += atom * self.terms[atom]
        return total + self.constant

    def plus(self, other: Linear, factor: int = 1) -> Linear:
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor * coefficient
        return Linear({atom: c for atom, c in terms.items() if c}, self.constant + factor * other.constant)


class Expr:
    """An affine expression. Subclasses other than `Binary` and `Const` are leaves."""

    __slots__ = ()

    def __add__(self, other: Expr | int) -> Expr:
        return combine("+", self, other)

    def __radd__(self, other: int) -> Expr:
        return combine("+", self, other)

    def __mul__(self, other: Expr | int) -> Expr:
        return combine("*", self, other)

    def __rmul__(self, other: int) -> Expr:
        return combine("*", self, other)

    def __neg__(self) -> Expr:
        return self * -1

    def __sub__(self, other: Expr | int) -> Expr:
        return self + -other

    def __rsub__(self, other: int) -> Expr:
        return -self + other

    def __floordiv__(self, other: Expr | int) -> Expr:
        return combine("floordiv", self, other)

    def __mod__(self, other: Expr | int) -> Expr:
        return combine("mod", self, other)

    def ceildiv(self, other: Expr | int) -> Expr:
        return combine("ceildiv", self, other)

    def sort_key(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def leaves(self) -> Iterator[Expr]:
        yield self

    def substitute(self, replacement: Callable[[Expr], Expr]) -> Expr:
        """The expression with `replacement(leaf)` for each leaf."""
        return replacement(self)

    def evaluate(self, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
        """The value at a point. Coordinates may be ints, arrays or expressions."""
        raise NotImplementedError

    def linear(self) -> Linear:
        return Linear({self: 1}, 0)

    def simplified(self) -> Expr:
        return self.linear().expression()

    @property
    def dims(self) -> set[int]:
        """The positions of the dims that it mentions."""
        return {leaf.position for leaf in self.leaves() if isinstance(leaf, Dim)}


@dataclass(frozen=True, slots=True)
class Const(Expr):
    value: int

    def sort_key(self) -> tuple[Any, ...]:
        return (9, self.value)

    def leaves(self) -> Iterator[Expr]:
        return iter(())

    def substitute(self, replacement: Callable[[Expr], Expr]) -> Expr:
        return self

    def evaluate(self, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
        return self.value

    def linear(self) -> Linear:
        return Linear({}, self.value)

    def __str__(self) -> str:
        return str(self.value)


@dataclass(frozen=True, slots=True)
class Dim(Expr):
    position: int

    def sort_key(self) -> tuple[Any, ...]:
        return (0, self.position)

    def evaluate(self, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
        return dims[self.position]

    def __str__(self) -> str:
        return f"d{self.position}"


@dataclass(frozen=True, slots=True)
class Symbol(Expr):
    position: int

    def sort_key(self) -> tuple[Any, ...]:
        return (1, self.position)

    def evaluate(self, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
        return symbols[self.position]

    def __str__(self) -> str:
        return f"s{self.position}"


@dataclass(frozen=True, slots=True)
class Binary(Expr):
    operator: Operator
    left: Expr
    right: Expr

    def sort_key(self) -> tuple[Any, ...]:
        return (8, self.operator, self.left.sort_key(), self.right.sort_key())

    def leaves(self) -> Iterator[Expr]:
        yield from self.left.leaves()
        yield from self.right.leaves()

    def substitute(self, replacement: Callable[[Expr], Expr]) -> Expr:
        return combine(self.operator, self.left.substitute(replacement), self.right.substitute(replacement))

    def evaluate(self, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
        return _ARITHMETIC[self.operator](self.left.evaluate(dims, symbols), self.right.evaluate(dims, symbols))

    def linear(self) -> Linear:
        left, right = self.left.linear(), self.right.linear()
        if self.operator == "+":
            return left.plus(right)
        if self.operator == "*":
            if left.terms and right.terms:
                first, second = sorted((left.expression(), right.expression()), key=lambda e: e.sort_key())
                return Linear({Binary("*", first, second): 1}, 0)
            scaled, factor = (left, right.constant) if left.terms else (right, left.constant)
            return Linear({}, 0).plus(scaled, factor)
        if right.terms or right.constant <= 0:
            return Linear({Binary(self.operator, left.expression(), right.expression()): 1}, 0)
        return _divided(self.operator, left, right.constant)

    def __str__(self) -> str:
        left, right = self.left, self.right
        if self.operator != "+":
            negated = self.operator == "*" and right == Const(-1)
            return f"-{_bracketed(left)}" if negated else f"{_bracketed(left)} {self.operator} {_bracketed(right)}"
        match right:
            case Const(value) if value < 0:
                return f"{left} - {-value}"
            case Binary("*", term, Const(factor)) if factor < 0:
                return f"{left} - {_bracketed(term)}" + ("" if factor == -1 else f" * {-factor}")
            case Binary("+"):
                return f"{left} + ({right})"
        return f"{left} + {right}"


def _bracketed(expr: Expr) -> str:
    return f"({expr})" if isinstance(expr, Binary) else str(expr)


def _divided(operator: Operator, numerator: Linear, divisor: int) -> Linear:
    """Whole multiples of the divisor leave the division."""
    whole = {atom: c // divisor for atom, c in numerator.terms.items() if c % divisor == 0}
    carried = 0 if numerator.constant % divisor else numerator.constant // divisor
    rest = Linear(numerator.terms, numerator.constant).plus(Linear(whole, carried), -divisor)
    if rest.terms:
        result = Linear({Binary(operator, rest.expression(), Const(divisor)): 1}, 0)
    else:
        result = Linear({}, _ARITHMETIC[operator](rest.constant, divisor))
    return result if operator == "mod" else result.plus(Linear(whole, carried))


def as_expr(value: Expr | int) -> Expr:
    return value if isinstance(value, Expr) else Const(value)


def combine(operator: Operator, left: Expr | int, right: Expr | int) -> Expr:
    """`left operator right`, with constants folded and neutral operands dropped."""
    left, right = as_expr(left), as_expr(right)
    commutes = operator in ("+", "*")
    if commutes and isinstance(left, Const):
        left, right = right, left
    if isinstance(right, Const) and (commutes or right.value > 0):
        if isinstance(left, Const):
            return Const(_ARITHMETIC[operator](left.value, right.value))
        if (operator, right.value) in (("*", 0), ("mod", 1)):
            return Const(0)
        if right.value == (0 if operator == "+" else 1):
            return left
    return Binary(operator, left, right)


@dataclass(frozen=True)
class AffineMap:
    dim_count: int
    results: tuple[Expr, ...]
    symbol_count: int = 0

    @staticmethod
    def identity(rank: int) -> AffineMap:
        return AffineMap.projection(rank, range(rank))

    @staticmethod
    def projection(dim_count: int, positions: Iterable[int]) -> AffineMap:
        """The map that picks the dims at `positions`."""
        return AffineMap(dim_count, tuple(map(Dim, positions)))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.dim_count, self.results, self.symbol_count))

    @cached_property
    def positions(self) -> tuple[int | None, ...]:
        """For each result, the dim that it is, or None if it is not a bare dim."""
        return tuple(result.position if isinstance(result, Dim) else None for result in self.results)

    @cached_property
    def projected_dims(self) -> tuple[int, ...] | None:
        """The dims that it picks, if its results are distinct bare dims."""
        picked = tuple(result.position for result in self.results if isinstance(result, Dim))
        return picked if len(set(picked)) == len(self.results) else None

    @property
    def dims(self) -> set[int]:
        """The positions of the dims that its results mention."""
        return {position for result in self.results for position in result.dims}

    @property
    def is_permutation(self) -> bool:
        return len(self.results) == self.dim_count and self.projected_dims is not None

    @property
    def is_identity(self) -> bool:
        return self.positions == tuple(range(self.dim_count))

    def is_plain_in(self, dim: int) -> bool:
        """Whether it uses the dim bare and at most once, so that one result alone moves with it."""
        return [result for result in self.results if dim in result.dims] in ([], [Dim(dim)])

    def apply(self, dims: Sequence[Expr | int], symbols: Sequence[Expr | int] = ()) -> tuple[Expr, ...]:
        """The results, with expressions put in for the dims and symbols."""
        return tuple(result.substitute(lambda leaf: as_expr(leaf.evaluate(dims, symbols))) for result in self.results)

    def evaluate(self, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> tuple[Any, ...]:
        return tuple(result.evaluate(dims, symbols) for result in self.results)

    def after(self, inner: AffineMap) -> AffineMap:
        """The map that applies `inner` and then this one. Neither has symbols."""
        return AffineMap(inner.dim_count, tuple(result.simplified() for result in self.apply(inner.results)))

    def __str__(self) -> str:
        dims = ", ".join(f"d{i}" for i in range(self.dim_count))
        symbols = f"[{', '.join(f's{i}' for i in range(self.symbol_count))}]" if self.symbol_count else ""
        return f"affine_map<({dims}){symbols} -> ({', '.join(map(str, self.results))})>"


def inverse_permutation(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))
