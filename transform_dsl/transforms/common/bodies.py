"""Making and rewriting the scalar body of a structured op."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from transform_dsl.analysis.symbolic import Term
from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.linalg import GENERIC, Index, IteratorKind, Structured, empty_body
from transform_dsl.ir import AffineMap, Dim, Expr, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.sizes import emit_value


def emit_structured(
    rw: Rewriter,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    maps: Sequence[AffineMap],
    iterators: Sequence[IteratorKind],
    compute: Callable[[Rewriter, Sequence[Value]], Sequence[Value]],
    name: str = GENERIC,
) -> Structured:
    """`compute` gets a rewriter inside the body and an element of each operand, and gives what the body yields."""
    op = rw.add(Structured(name, inputs, outputs, maps, iterators, empty_body([*inputs, *outputs])))
    inside = rw.at_end(op.body)
    inside.add(Yield("linalg.yield", compute(inside, op.body.arguments)))
    return op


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
