"""Emitting index arithmetic. Whatever is known statically comes back as an int and emits nothing."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import Extent, SizeLike, Term, expression
from transform_dsl.dialects import tensor
from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.arith import constant
from transform_dsl.errors import Bug
from transform_dsl.ir import AffineMap, Binary, Const, Dim, Expr, Size, Symbol, Value
from transform_dsl.rewrite import Rewriter


def emit_size(rw: Rewriter, size: SizeLike) -> Size:
    """The size as an int or a value, composed into at most one `affine.apply`."""
    if isinstance(size, int):
        return size
    expr = expression(size).simplified()
    if isinstance(expr, Const):
        return expr.value
    if isinstance(size, Value):
        return size
    return _emit_affine(rw, "affine.apply", [expr]) if isinstance(expr, Binary) else _leaf_value(rw, expr)


def emit_value(rw: Rewriter, size: SizeLike) -> Value:
    """As `emit_size`, for the places that take no int."""
    emitted = size if isinstance(size, Value) else emit_size(rw, size)
    return rw.emit(constant(emitted)) if isinstance(emitted, int) else emitted


def emit_min(rw: Rewriter, *sizes: SizeLike) -> Size:
    return _emit_extreme(rw, "affine.min", needed_for_extreme("affine.min", sizes))


def emit_max(rw: Rewriter, *sizes: SizeLike) -> Size:
    return _emit_extreme(rw, "affine.max", needed_for_extreme("affine.max", sizes))


def needed_for_extreme(name: str, sizes: Sequence[SizeLike]) -> list[Expr]:
    """The sizes without those that provably never decide their `affine.min` or `affine.max`."""

    def beats(winner: Expr, loser: Expr) -> bool:
        return bounds.at_most(winner, loser) if name == "affine.min" else bounds.at_most(loser, winner)

    kept: list[Expr] = []
    for expr in sorted((expression(size).simplified() for size in sizes), key=lambda e: not isinstance(e, Const)):
        if not any(beats(other, expr) for other in kept):
            kept = [other for other in kept if not beats(expr, other)] + [expr]
    return kept


def _emit_extreme(rw: Rewriter, name: str, exprs: list[Expr]) -> Size:
    if len(exprs) > 1:
        return _emit_affine(rw, name, exprs)
    known = bounds.known_value(exprs[0])
    return emit_size(rw, exprs[0]) if known is None else known


def affine_form(exprs: Sequence[Expr]) -> tuple[AffineMap, list[Expr]]:
    """A map that computes the expressions, and the leaves that are its inputs."""
    leaves = list(dict.fromkeys(leaf for expr in exprs for leaf in expr.leaves()))
    # MLIR wants symbols on the right of a product or division; dims keep its own analyses working.
    is_pure = all(map(_is_pure_affine, exprs))
    dims = [leaf for leaf in leaves if is_pure and bounds.induction_range(leaf)]
    symbols = [leaf for leaf in leaves if leaf not in dims]
    names: dict[Expr, Expr] = {leaf: Dim(i) for i, leaf in enumerate(dims)}
    names |= {leaf: Symbol(i) for i, leaf in enumerate(symbols)}
    results = tuple(expr.substitute(names.__getitem__) for expr in exprs)
    return AffineMap(len(dims), results, len(symbols)), dims + symbols


def _is_pure_affine(expr: Expr) -> bool:
    if not isinstance(expr, Binary):
        return True
    right_is_fine = _is_pure_affine(expr.right) if expr.operator == "+" else isinstance(expr.right, Const)
    return right_is_fine and _is_pure_affine(expr.left)


def _emit_affine(rw: Rewriter, name: str, exprs: Sequence[Expr]) -> Value:
    affine_map, leaves = affine_form(exprs)
    return rw.emit(Affine(name, affine_map, [_leaf_value(rw, leaf) for leaf in leaves]))


def _leaf_value(rw: Rewriter, leaf: Expr) -> Value:
    if isinstance(leaf, Term):
        return leaf.value
    if isinstance(leaf, Extent):
        return rw.emit(tensor.DimOf(leaf.value, rw.emit(constant(leaf.dim))))
    raise Bug(f"{leaf} is not an SSA value")
