"""Emitting index arithmetic. Whatever is known statically comes back as an int and emits nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeGuard

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import Extent, SizeLike, Term, expression, value_of
from transform_dsl.dialects import tensor
from transform_dsl.dialects.affine import Affine
from transform_dsl.errors import Bug
from transform_dsl.ir import AffineMap, Binary, Const, Dim, Expr, Size, Symbol, Value
from transform_dsl.ir.affine import EXTREMES, operands_of
from transform_dsl.rewrite import Rewriter


def emit_size(rw: Rewriter, size: SizeLike) -> Size:
    """The size as an int or a value. A value that already holds it is used again, if it dominates `rw`."""
    if isinstance(size, int):
        return size
    expr = expression(size)
    if isinstance(expr, Const):
        return expr.value
    return size if isinstance(size, Value) else _emit(rw, expr)


def emit_value(rw: Rewriter, size: SizeLike) -> Value:
    """As `emit_size`, for the places that take no int."""
    emitted = size if isinstance(size, Value) else emit_size(rw, size)
    return rw.constant(emitted) if isinstance(emitted, int) else emitted


def _emit(rw: Rewriter, expr: Expr) -> Value:
    if isinstance(expr, Term):
        return expr.value
    if (value := value_of(expr)) is not None and rw.can_use(value):
        return value
    if isinstance(expr, Extent):
        value = rw.emit(tensor.DimOf(expr.value, emit_value(rw, expr.dim)))
    elif isinstance(expr, Binary):
        name, affine_map, inputs = affine_form(expr)
        value = rw.emit(Affine(name, affine_map, [_emit(rw, operand) for operand in inputs]))
    else:
        raise Bug(f"{expr} is not an SSA value")
    expression(value)  # so that `value_of` finds it
    return value


def affine_form(expr: Binary) -> tuple[str, AffineMap, list[Expr]]:
    """The name, the map and the inputs of the affine op that computes the expression."""
    results = operands_of(expr.operator, expr) if expr.operator in EXTREMES else [expr]
    inputs = list(dict.fromkeys(operand for result in results for operand in _inputs(result)))
    # MLIR wants symbols on the right of a product or division; dims keep its own analyses working.
    is_pure = all(map(_is_pure_affine, results))
    dims = [operand for operand in inputs if is_pure and bounds.induction_range(operand)]
    symbols = [operand for operand in inputs if operand not in dims]
    names: dict[Expr, Expr] = {operand: Dim(i) for i, operand in enumerate(dims)}
    names |= {operand: Symbol(i) for i, operand in enumerate(symbols)}
    affine_map = AffineMap(len(dims), tuple(_renamed(result, names) for result in results), len(symbols))
    return f"affine.{expr.operator if expr.operator in EXTREMES else 'apply'}", affine_map, dims + symbols


def is_arithmetic(expr: Expr) -> TypeGuard[Binary]:
    """Whether an affine map can hold the expression's operator. A nested min or max is an op of its own."""
    return isinstance(expr, Binary) and expr.operator not in EXTREMES


def _inputs(expr: Expr) -> list[Expr]:
    if is_arithmetic(expr):
        return _inputs(expr.left) + _inputs(expr.right)
    return [] if isinstance(expr, Const) else [expr]


def _renamed(expr: Expr, names: dict[Expr, Expr]) -> Expr:
    if is_arithmetic(expr):
        return Binary(expr.operator, _renamed(expr.left, names), _renamed(expr.right, names))
    return names.get(expr, expr)


def _is_pure_affine(expr: Expr) -> bool:
    if not is_arithmetic(expr):
        return True
    right_is_fine = _is_pure_affine(expr.right) if expr.operator == "+" else isinstance(expr.right, Const)
    return right_is_fine and _is_pure_affine(expr.left)


def needed_for_extreme(name: str, sizes: Sequence[SizeLike]) -> list[Expr]:
    return bounds.deciding("min" if name == "affine.min" else "max", sizes)
