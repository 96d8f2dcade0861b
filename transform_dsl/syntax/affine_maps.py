"""Reading `affine_map<...>`, `affine_set<...>` and affine expressions."""

from __future__ import annotations

from collections.abc import Callable

from transform_dsl.errors import did_you_mean
from transform_dsl.ir import AffineMap, Const, Dim, Expr, IntegerSet, Symbol
from transform_dsl.ir.affine import Operator, combine
from transform_dsl.syntax.limits import MAX_EXPRESSION_DEPTH
from transform_dsl.syntax.scanner import Scanner, token

_PRODUCT = token(r"\*|(?:floordiv|ceildiv|mod)\b")
_SUM = token(r"\+|-(?!>)")
_RELATION = token(r"[<>=]\s*=")
_OPERATORS: dict[str, Operator] = {"*": "*", "floordiv": "floordiv", "ceildiv": "ceildiv", "mod": "mod"}


def read_affine_map(scanner: Scanner) -> AffineMap:
    """The map whose `affine_map` keyword has just been read."""
    scanner.expect("<")
    affine_map = read_bare_map(scanner)
    scanner.expect(">")
    return affine_map


def read_bare_map(scanner: Scanner) -> AffineMap:
    """`(dims)[symbols] -> (results)`"""
    dim_count, symbol_count, reader = _read_variables(scanner)
    scanner.expect("->")
    return AffineMap(dim_count, tuple(scanner.list_of(reader.expression, "(")), symbol_count)


def read_integer_set(scanner: Scanner) -> IntegerSet:
    """The set whose `affine_set` keyword has just been read."""
    scanner.expect("<")
    dim_count, symbol_count, reader = _read_variables(scanner)
    scanner.expect(":")
    slacks, equalities = [], []
    for _ in scanner.entries("("):
        left, relation, right = reader.expression(), scanner.need(_RELATION, ">=, <= or ==")[0], reader.expression()
        greater, lesser = (right, left) if relation == "<" else (left, right)
        slacks.append(combine("+", greater, combine("*", lesser, -1)))
        equalities.append(relation == "=")
    scanner.expect(">")
    return IntegerSet(AffineMap(dim_count, tuple(slacks), symbol_count), tuple(equalities))


def _read_variables(scanner: Scanner) -> tuple[int, int, ExpressionReader]:
    """`(dims)[symbols]`. Gives their counts, and a reader of expressions over them."""
    start = scanner.pos
    dims = scanner.list_of(scanner.word, "(")
    symbols = scanner.list_of(scanner.word) if scanner.peek("[") else []
    leaves: dict[str, Expr] = {name: Dim(position) for position, name in enumerate(dims)}
    leaves |= {name: Symbol(position) for position, name in enumerate(symbols)}
    if len(leaves) != len(dims) + len(symbols):
        raise scanner.error("the map declares a name twice", "give each dim and symbol its own name", start)

    def leaf() -> Expr | None:
        start, name = scanner.pos, scanner.optional_word()
        if name and name not in leaves:
            fix = did_you_mean(name, leaves) or "declare it before the '->'"
            raise scanner.error(f"'{name}' is not a dim or symbol of this map", fix, start)
        return leaves[name] if name else None

    return len(dims), len(symbols), ExpressionReader(scanner, leaf)


class ExpressionReader:
    """`leaf` reads a dim or symbol, if one is next. The later methods return an expression and its tree's depth."""

    def __init__(self, scanner: Scanner, leaf: Callable[[], Expr | None]) -> None:
        self.scanner = scanner
        self.leaf = leaf

    def expression(self) -> Expr:
        return self.sum()[0]

    def sum(self) -> tuple[Expr, int]:
        total, depth = self.product()
        while sign := self.scanner.take(_SUM):
            term, term_depth = self.product()
            total = combine("+", total, term if sign == "+" else combine("*", term, -1))
            depth = self.parent_depth(depth, term_depth)
        return total, depth

    def product(self) -> tuple[Expr, int]:
        start = self.scanner.pos
        left, depth = self.operand()
        while word := self.scanner.take(_PRODUCT):
            right, right_depth = self.operand()
            if right.dims and (word != "*" or left.dims):
                fix = "multiply and divide only by constants and symbols"
                raise self.scanner.error(f"'{word}' by a dim is not affine", fix, start)
            left, depth = combine(_OPERATORS[word], left, right), self.parent_depth(depth, right_depth)
            if isinstance(left, Const) and abs(left.value) >= 1 << 63:
                raise self.scanner.error("this product does not fit in 64 bits", "use smaller numbers", start)
        return left, depth

    def operand(self) -> tuple[Expr, int]:
        scanner = self.scanner
        if leaf := self.leaf():
            return leaf, 0
        if not scanner.peek(("(", "-")):
            return Const(scanner.integer()), 0
        scanner.descend()
        if scanner.accept("("):
            inner, depth = self.sum()
            scanner.expect(")")
        else:
            scanner.expect("-")
            inner, depth = self.operand()
            inner, depth = combine("*", inner, -1), depth + 1
        scanner.depth -= 1
        return inner, depth

    def parent_depth(self, left: int, right: int) -> int:
        if max(left, right) >= MAX_EXPRESSION_DEPTH:
            cause = f"the affine expression is deeper than the limit of {MAX_EXPRESSION_DEPTH}"
            raise self.scanner.error(cause, "split it over several affine.apply ops")
        return max(left, right) + 1
