"""Turning a named op into linalg.generic, and reordering its loops."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.dialects.linalg import Structured
from transform_dsl.ir import AffineMap, inverse_permutation
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.rebuild import emit_rebuilt
from transform_dsl.transforms.tiling.nest import completed_order
from transform_dsl.transforms.tiling.structured import StructuredTiling


def generalize(op: Structured, rw: Rewriter) -> Structured:
    if op.is_generic:
        return op
    generic = rw.before(op).add(op.as_generic())
    rw.replace(op, generic)
    return generic


def interchange(op: Structured, order: Sequence[int], rw: Rewriter) -> Structured:
    """The op as a generic whose loop i is its loop `order[i]`. Dims that `order` leaves out come last."""
    order = completed_order(order, op.loop_count, op)
    StructuredTiling(op).check_order(order)
    if order == sorted(order):
        return op
    old_loops = AffineMap.projection(op.loop_count, inverse_permutation(order))
    maps = [indexing.after(old_loops) for indexing in op.maps]
    permuted = emit_rebuilt(rw.before(op), op, op.operands, maps, order, old_loops.results)
    rw.replace(op, permuted)
    return permuted
