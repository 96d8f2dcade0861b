"""Reading `affine_map<...>`."""

from __future__ import annotations

from transform_dsl.errors import did_you_mean
from transform_dsl.ir import AffineMap, Const, Dim, Expr, Symbol
from transform_dsl.ir.affine import Operator, combine
from transform_dsl.syntax.limits import MAX_EXPRESSION_DEPTH
from transform_dsl.syntax.scanner import Scanner, token

_PRODUCT = token(r"\*|(?:floordiv|ceildiv|mod)\b")
_SUM = token(r"\+|-(?!>)")
_OPERATORS: dict[str, Operator] = {"*": "*", "floordiv": "floordiv", "ceildiv": "ceildiv", "mod": "mod"}


def read_affine_map(scanner: Scanner) -> AffineMap:
    """The map whose `affine_map` keyword has just been read."""
    scanner.expect("<")
    start = scanner.pos
    dims = scanner.list_of(scanner.word, "(")
    symbols = scanner.list_of(scanner.word) if scanner.peek("[") else []
    leaves: dict[str, Expr] = {name: Dim(position) for position, name in enumerate(dims)}
    leaves |= {name: Symbol(position) for position, name in enumerate(symbols)}
    if len(leaves) != len(dims) + len(symbols):
        raise scanner.error("the map declares a name twice", "give each dim and symbol its own name", start)
    scanner.expect("->")
    reader = _ExpressionReader(scanner, leaves)
    results = scanner.list_of(lambda: reader.sum()[0], "(")
    scanner.expect(">")
    return AffineMap(len(dims), tuple(results), len(symbols))


class _ExpressionReader:
    """Each method returns an expression and the depth of its tree."""

    def __init__(self, scanner: Scanner, leaves: dict[str, Expr]) -> None:
        self.scanner = scanner
        self.leaves = leaves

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
        scanner, start = self.scanner, self.scanner.pos
        if name := scanner.optional_word():
            if name not in self.leaves:
                fix = did_you_mean(name, self.leaves) or "declare it before the '->'"
                raise scanner.error(f"'{name}' is not a dim or symbol of this map", fix, start)
            return self.leaves[name], 0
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
