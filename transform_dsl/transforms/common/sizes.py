"""Emitting index arithmetic. Whatever is known statically comes back as an int and emits nothing."""

from __future__ import annotations

from functools import cache
from itertools import islice
from typing import TypeGuard

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import Extent, SizeLike, Term, expression, record
from transform_dsl.dialects import memref, tensor, twins
from transform_dsl.dialects.affine import Affine
from transform_dsl.errors import Bug
from transform_dsl.ir import AffineMap, Binary, Const, Dim, Expr, MemRefType, Size, Symbol, Value
from transform_dsl.ir.affine import EXTREMES, operands_of
from transform_dsl.rewrite import Rewriter

_SIZE_OPS = Affine | twins.DimOf
_USES_SEARCHED = 32  # so that emitting a size costs the same however many users its inputs have


def emit_size(rw: Rewriter, size: SizeLike) -> Size:
    """The size as an int or a value. A value that already holds it is used again, if it dominates `rw`."""
    expr = size if isinstance(size, Expr) else expression(size)
    if isinstance(expr, Const):
        return expr.value
    return size if isinstance(size, Value) else _emit(rw, expr)


def emit_value(rw: Rewriter, size: SizeLike) -> Value:
    """As `emit_size`, for the places that take no int."""
    if isinstance(size, Value):
        return size
    if isinstance(size, Const):
        return rw.constant(size.value)
    return rw.constant(size) if isinstance(size, int) else _emit(rw, size)


def _existing(rw: Rewriter, expr: Expr) -> Value | None:
    """A value that holds the expression and dominates `rw`. It is sought among the latest users of its inputs."""
    if isinstance(expr, Term):
        return expr.value
    if isinstance(expr, Extent):
        sources: list[Value | None] = [expr.value]
    else:
        inputs: dict[Expr, Expr] = {}
        for result in _results(expr):
            _gather_inputs(result, inputs)
        sources = [_existing(rw, operand) for operand in inputs if operand is not expr]
    for source in sources:
        for user in islice(reversed(source.uses.values()), _USES_SEARCHED) if source else ():
            if isinstance(user, _SIZE_OPS) and expression(user.result) is expr and rw.can_use(user.result):
                return user.result
    return None


def _results(expr: Expr) -> list[Expr]:
    return operands_of(expr.operator, expr) if isinstance(expr, Binary) and expr.operator in EXTREMES else [expr]


def _emit(rw: Rewriter, expr: Expr) -> Value:
    if value := _existing(rw, expr):
        return value
    if isinstance(expr, Extent):
        kind = memref.DimOf if isinstance(expr.value.type, MemRefType) else tensor.DimOf
        value = rw.emit(kind(expr.value, emit_value(rw, expr.dim)))
    elif isinstance(expr, Binary):
        name, affine_map, inputs = affine_form(expr)
        value = rw.emit(Affine(name, affine_map, [_emit(rw, operand) for operand in inputs]))
    else:
        raise Bug(f"{expr} is not an SSA value")
    record(value, expr)
    return value


def affine_form(expr: Binary) -> tuple[str, AffineMap, list[Expr]]:
    """The name, the map and the inputs of the affine op that computes the expression."""
    results = _results(expr)
    inputs: dict[Expr, Expr] = {}
    # MLIR wants symbols on the right of a product or division; dims keep its own analyses working.
    is_pure = all([_gather_inputs(result, inputs) for result in results])  # noqa: C419
    dims = [operand for operand in inputs if is_pure and bounds.induction_range(operand)]
    symbols = [operand for operand in inputs if operand not in dims]
    inputs.update(zip(dims + symbols, _variables(len(dims), len(symbols))))
    affine_map = AffineMap(len(dims), tuple([_renamed(result, inputs) for result in results]), len(symbols))
    return f"affine.{expr.operator if expr.operator in EXTREMES else 'apply'}", affine_map, dims + symbols


@cache
def _variables(dim_count: int, symbol_count: int) -> list[Expr]:
    return [*map(Dim, range(dim_count)), *map(Symbol, range(symbol_count))]


def is_arithmetic(expr: Expr) -> TypeGuard[Binary]:
    """Whether an affine map can hold the expression's operator. A nested min or max is an op of its own."""
    return isinstance(expr, Binary) and expr.operator not in EXTREMES


def _gather_inputs(expr: Expr, inputs: dict[Expr, Expr]) -> bool:
    """Gives whether the expression multiplies and divides only by constants."""
    if isinstance(expr, Const):
        return True
    if not is_arithmetic(expr):
        inputs[expr] = expr
        return True
    is_pure = _gather_inputs(expr.left, inputs) & _gather_inputs(expr.right, inputs)
    return is_pure and (expr.operator == "+" or isinstance(expr.right, Const))


def _renamed(expr: Expr, names: dict[Expr, Expr]) -> Expr:
    if expr in names or not isinstance(expr, Binary):
        return names.get(expr, expr)
    return Binary(expr.operator, _renamed(expr.left, names), _renamed(expr.right, names))
