"""Affine expressions and maps.

Expressions are interned: equal ones are the same object. Arithmetic on them gives a normal form, so that `a + b` is
`b + a`. Only `Binary` and `combine` keep an expression as it was written, which the maps of parsed ops need.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple, Self

from transform_dsl.ir.interning import Interned

# No `AffineMap` holds a min or a max: MLIR has ops for those.
Operator = Literal["+", "*", "floordiv", "ceildiv", "mod", "min", "max"]
DIVISIONS = ("floordiv", "ceildiv", "mod")
EXTREMES = ("min", "max")

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": lambda a, b: a + b,
    "*": lambda a, b: a * b,
    "floordiv": lambda a, b: a // b,
    "ceildiv": lambda a, b: -(-a // b),
    "mod": lambda a, b: a % b,
    "min": lambda a, b: a + (b - a) * (b < a),  # in this form it works on arrays too
    "max": lambda a, b: a + (b - a) * (b > a),
}


class Linear(NamedTuple):
    """`constant` plus a sum of atoms times coefficients. An atom is any expression but a sum or a multiple."""

    terms: dict[Expr, int]  # shared, so never change it
    constant: int

    def expression(self) -> Expr:
        terms, constant = self
        total: Expr | None = None
        for atom in sorted(terms, key=lambda atom: (terms[atom] < 0, atom.sort_key())) if len(terms) > 1 else terms:
            term = atom if terms[atom] == 1 else Binary("*", atom, number(terms[atom]))
            total = term if total is None else Binary("+", total, term)
        if total is None:
            return number(constant)
        if constant:
            total = Binary("+", total, number(constant))
        if total._linear is None:
            total._linear = self
        total._simplified = total
        return total

    def plus(self, other: Linear, factor: int = 1) -> Linear:
        terms = self.terms
        if other.terms and factor:
            terms = dict(terms)
            for atom, coefficient in other.terms.items():
                if total := terms.get(atom, 0) + factor * coefficient:
                    terms[atom] = total
                else:
                    del terms[atom]
        return Linear(terms, self.constant + factor * other.constant)


class Expr(Interned):
    """An affine expression. Subclasses other than `Binary` and `Const` are leaves."""

    node_count = 1
    dims: frozenset[int] = frozenset()  # the positions of the dims that it mentions
    is_lasting = False  # whether it lives as long as the process, which it may if it holds no IR
    _linear: Linear | None = None
    _simplified: Expr | None = None
    _parents: dict[Hashable, Binary] | None = None  # interns the expressions over it, so that they die with it

    def __add__(self, other: Expr | int) -> Expr:
        return calculate("+", self, other)

    def __mul__(self, other: Expr | int) -> Expr:
        return calculate("*", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Expr:
        return self * -1

    def __sub__(self, other: Expr | int) -> Expr:
        return ZERO if self is other else self.linear().plus(as_expr(other).linear(), -1).expression()

    def __rsub__(self, other: int) -> Expr:
        return Const(other) - self

    def __floordiv__(self, other: Expr | int) -> Expr:
        return calculate("floordiv", self, other)

    def __mod__(self, other: Expr | int) -> Expr:
        return calculate("mod", self, other)

    def ceildiv(self, other: Expr | int) -> Expr:
        return calculate("ceildiv", self, other)

    def sort_key(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def leaves(self) -> Sequence[Expr]:
        """Its leaves from left to right, each once."""
        return (self,)

    def substitute(self, replacement: Callable[[Expr], Expr]) -> Expr:
        """The expression with `replacement(leaf)` for each leaf."""
        return replacement(self)

    def _form(self, replacement: Callable[[Expr], Expr]) -> Linear:
        return self.substitute(replacement).linear()

    def evaluate(self, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
        """The value at a point. Coordinates may be ints or arrays."""
        raise NotImplementedError

    def linear(self) -> Linear:
        if self._linear is None:
            self._linear = self._form(lambda leaf: leaf) if isinstance(self, Binary) else Linear({self: 1}, 0)
        return self._linear

    def simplified(self) -> Expr:
        """The normal form of an expression that was kept as written."""
        if self._simplified is None:
            self._simplified = self.linear().expression()
        return self._simplified


class Const(Expr):
    __match_args__ = ("value",)
    value: int
    is_lasting = True

    def __new__(cls, value: int) -> Self:
        return cls.lasting(int(value))

    def _derive(self) -> None:
        self._linear, self._simplified = Linear({}, self.value), self

    def sort_key(self) -> tuple[Any, ...]:
        return (9, self.value)

    def leaves(self) -> Sequence[Expr]:
        return ()

    def substitute(self, replacement: Callable[[Expr], Expr]) -> Expr:
        return self

    def evaluate(self, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
        return self.value

    def __str__(self) -> str:
        return str(self.value)


number: Callable[[int], Expr] = cache(Const)  # as `Const`, but several times as fast
ZERO: Expr = Const(0)
ONE: Expr = Const(1)


class _Variable(Expr):
    __match_args__ = ("position",)
    position: int
    is_lasting = True

    def __new__(cls, position: int) -> Self:
        return cls.lasting(position)


class Dim(_Variable):
    def _derive(self) -> None:
        self.dims = frozenset([self.position])

    def sort_key(self) -> tuple[Any, ...]:
        return (0, self.position)

    def evaluate(self, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
        return dims[self.position]

    def __str__(self) -> str:
        return f"d{self.position}"


class Symbol(_Variable):
    def sort_key(self) -> tuple[Any, ...]:
        return (1, self.position)

    def evaluate(self, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
        return symbols[self.position]

    def __str__(self) -> str:
        return f"s{self.position}"


class Binary(Expr):
    __match_args__ = ("operator", "left", "right")
    operator: Operator
    left: Expr
    right: Expr
    _leaves: Sequence[Expr] | None = None

    def __new__(cls, operator: Operator, left: Expr, right: Expr) -> Binary:
        owner, key = (right if left.is_lasting else left), (operator, left, right)
        if (table := owner._parents) is None:
            table = owner._parents = {}
        if key not in table:
            node = object.__new__(cls)
            node.operator, node.left, node.right = key
            node.node_count, node.is_lasting = left.node_count + right.node_count + 1, owner.is_lasting
            node.dims = left.dims | right.dims if right.dims else left.dims
            table.setdefault(key, node)
        return table[key]

    def sort_key(self) -> tuple[Any, ...]:
        return (8, self.operator, self.left.sort_key(), self.right.sort_key())

    def leaves(self) -> Sequence[Expr]:
        if self._leaves is None:
            self._leaves = tuple(dict.fromkeys((*self.left.leaves(), *self.right.leaves())))
        return self._leaves

    def substitute(self, replacement: Callable[[Expr], Expr]) -> Expr:
        return self._form(replacement).expression()

    def _form(self, replacement: Callable[[Expr], Expr]) -> Linear:
        return _calculated(self.operator, self.left._form(replacement), self.right._form(replacement))

    def evaluate(self, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
        return _ARITHMETIC[self.operator](self.left.evaluate(dims, symbols), self.right.evaluate(dims, symbols))

    def __str__(self) -> str:
        left, right = self.left, self.right
        if self.operator in EXTREMES:
            return f"{self.operator}({left}, {right})"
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


def as_expr(value: Expr | int) -> Expr:
    return value if isinstance(value, Expr) else number(value)


def operands_of(operator: Operator, expr: Expr) -> list[Expr]:
    """The operands of a chain of one operator: a, b and c for `min(min(a, b), c)`. Otherwise just the expression."""
    if isinstance(expr, Binary) and expr.operator == operator:
        return operands_of(operator, expr.left) + operands_of(operator, expr.right)
    return [expr]


def calculate(operator: Operator, left: Expr | int, right: Expr | int) -> Expr:
    """`left operator right`, in normal form."""
    left, right = as_expr(left), as_expr(right)
    if isinstance(left, Const) and isinstance(right, Const) and (right.value > 0 or operator not in DIVISIONS):
        return number(_ARITHMETIC[operator](left.value, right.value))
    if operator == "+" and (left is ZERO or right is ZERO):
        return (right if left is ZERO else left).simplified()
    return _calculated(operator, left.linear(), right.linear()).expression()


def _calculated(operator: Operator, left: Linear, right: Linear) -> Linear:
    if operator == "+":
        return left.plus(right)
    if operator == "*" and not (left.terms and right.terms):
        scaled, factor = (left, right.constant) if left.terms else (right, left.constant)
        return ZERO.linear().plus(scaled, factor)
    if operator in DIVISIONS and not right.terms and right.constant > 0:
        return _divided(operator, left, right.constant)
    operands = [left.expression(), right.expression()]
    if operator in EXTREMES:
        operands = _candidates(operator, *operands)
    elif operator == "*":
        operands.sort(key=lambda operand: operand.sort_key())
    atom, *others = operands
    for operand in others:
        atom = Binary(operator, atom, operand)
    return Linear({atom: 1}, 0) if others else atom.linear()


def _candidates(operator: Operator, first: Expr, second: Expr) -> list[Expr]:
    """The operands of a min or max in order, a constant first. Of those that differ by a constant, one is kept."""
    flat = operands_of(operator, first) + operands_of(operator, second)
    if len(flat) == 2 and isinstance(first, Const) and not isinstance(second, Const):  # the size of a ragged tile
        return flat
    kept: dict[Hashable, Expr] = {}
    for operand in sorted(flat, key=lambda operand: operand.linear().constant, reverse=operator == "max"):
        kept.setdefault(frozenset(operand.linear().terms.items()), operand)
    return sorted(kept.values(), key=lambda operand: (not isinstance(operand, Const), operand.sort_key()))


def _divided(operator: Operator, numerator: Linear, divisor: int) -> Linear:
    """Whole multiples of the divisor are taken out of the division."""
    whole = {atom: c // divisor for atom, c in numerator.terms.items() if c % divisor == 0}
    quotient = Linear(whole, 0 if numerator.constant % divisor else numerator.constant // divisor)
    rest = numerator.plus(quotient, -divisor)
    if rest.terms:
        result = Linear({Binary(operator, rest.expression(), Const(divisor)): 1}, 0)
    else:
        result = Linear({}, _ARITHMETIC[operator](rest.constant, divisor))
    return result if operator == "mod" else result.plus(quotient)


def combine(operator: Operator, left: Expr | int, right: Expr | int) -> Expr:
    """`left operator right` as written, but with constants folded and `+ 0` or `* 1` dropped."""
    left, right = as_expr(left), as_expr(right)
    commutes = operator in ("+", "*")
    if commutes and isinstance(left, Const):
        left, right = right, left
    if isinstance(right, Const) and (commutes or right.value > 0):
        if isinstance(left, Const):
            return Const(_ARITHMETIC[operator](left.value, right.value))
        if (operator, right.value) in (("*", 0), ("mod", 1)):
            return ZERO
        if right.value == (0 if operator == "+" else 1):
            return left
    return Binary(operator, left, right)


class AffineMap(Interned):
    __match_args__ = ("dim_count", "results", "symbol_count")
    dim_count: int
    results: tuple[Expr, ...]
    symbol_count: int

    def __new__(cls, dim_count: int, results: tuple[Expr, ...], symbol_count: int = 0) -> Self:
        return cls.lasting(dim_count, results, symbol_count)

    @staticmethod
    @cache
    def identity(rank: int) -> AffineMap:
        return AffineMap.projection(rank, range(rank))

    @staticmethod
    def projection(dim_count: int, positions: Iterable[int]) -> AffineMap:
        """The map that picks the dims at `positions`."""
        return _projection(dim_count, *positions)

    @cached_property
    def positions(self) -> tuple[int | None, ...]:
        """For each result, the dim that it is, or None if it is not a bare dim."""
        return tuple(result.position if isinstance(result, Dim) else None for result in self.results)

    @cached_property
    def projected_dims(self) -> tuple[int, ...] | None:
        """The dims that it picks, if its results are distinct bare dims."""
        picked = tuple(result.position for result in self.results if isinstance(result, Dim))
        return picked if len(set(picked)) == len(self.results) else None

    @cached_property
    def dims(self) -> frozenset[int]:
        """The positions of the dims that its results mention."""
        return frozenset(position for result in self.results for position in result.dims)

    @cached_property
    def is_permutation(self) -> bool:
        return len(self.results) == self.dim_count and self.projected_dims is not None

    @cached_property
    def is_identity(self) -> bool:
        return self.positions == tuple(range(self.dim_count))

    def is_plain_in(self, dim: int) -> bool:
        """Whether it uses the dim bare and at most once, so that one result alone moves with it."""
        return [result for result in self.results if dim in result.dims] in ([], [Dim(dim)])

    def apply(self, dims: Sequence[Expr | int], symbols: Sequence[Expr | int] = ()) -> tuple[Expr, ...]:
        """The results in normal form, with expressions put in for the dims and symbols."""
        return tuple(result.substitute(lambda leaf: as_expr(leaf.evaluate(dims, symbols))) for result in self.results)

    def evaluate(self, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> tuple[Any, ...]:
        return tuple(result.evaluate(dims, symbols) for result in self.results)

    def after(self, inner: AffineMap) -> AffineMap:
        """The map that applies `inner` and then this one. Neither has symbols."""
        return AffineMap(inner.dim_count, self.apply(inner.results))

    def __str__(self) -> str:
        return f"affine_map<{self.variables} -> ({', '.join(map(str, self.results))})>"

    @property
    def variables(self) -> str:
        """`(d0, d1)[s0]`"""
        dims = ", ".join(f"d{i}" for i in range(self.dim_count))
        symbols = f"[{', '.join(f's{i}' for i in range(self.symbol_count))}]" if self.symbol_count else ""
        return f"({dims}){symbols}"


@cache
def _projection(dim_count: int, *positions: int) -> AffineMap:
    return AffineMap(dim_count, tuple(map(Dim, positions)))


def inverse_permutation(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))
