"""Rewriting the scalar body of a structured op."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis.symbolic import Term
from transform_dsl.dialects.linalg import Index, Structured
from transform_dsl.ir import Dim, Expr, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.sizes import emit_value


def remap_indices(op: Structured, expressions: Sequence[Expr], rw: Rewriter) -> None:
    """Give `linalg.index d` the value `expressions[d]`, for an op whose body was written for other loops.

    The expressions are over the op's present loops (`Dim`) and over sizes from outside it (`Term`, `Extent`).
    """
    for index in op.index_ops:
        if expressions[index.dim] != Dim(index.dim):
            rw.replace(index, [emit_index(rw.before(index), expressions[index.dim])])


def emit_index(rw: Rewriter, expr: Expr) -> Value:
    """The value, inside a body, of an expression over the loops."""
    loops: dict[Expr, Expr] = {Dim(dim): Term(rw.emit(Index(dim))) for dim in sorted(expr.dims)}
    return emit_value(rw, expr.substitute(lambda leaf: loops.get(leaf, leaf)))
