"""Moving a slice below the structured op that reads it: the op works on the whole tensor, and its result is sliced."""

from __future__ import annotations

import math

from transform_dsl.analysis import bounds
from transform_dsl.analysis.padding import tolerates_any_padding
from transform_dsl.analysis.symbolic import expression, extents
from transform_dsl.dialects.arith import constant_int
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.tensor import Empty, ExtractSlice
from transform_dsl.errors import Refused
from transform_dsl.ir import ZERO, AffineMap, Dim, Expr, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.rebuild import emit_rebuilt
from transform_dsl.transforms.common.slices import emit_slice
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty, emit_pad

_MOST_GROWTH = 4  # the factor by which the op's work may be known to grow

Margins = dict[int | None, tuple[Expr, Expr]]  # by loop: what the slice cuts off before and after


def sink_slice(window: ExtractSlice, op: Structured, index: int, rw: Rewriter) -> None:
    margins = _checked_margins(window, op, index)
    rw = rw.before(op)
    if any((bounds.lower_bound(size) or 0) < 1 for size in extents(window.result)):
        margins = {loop: _within_source(*margin) for loop, margin in margins.items()}
    operands = [
        window.source if position == index else _emit_widened(rw, value, indexing, margins)
        for position, (value, indexing) in enumerate(zip(op.operands, op.maps))
    ]
    indices = [Dim(n) - margins[n][0] if n in margins else Dim(n) for n in range(op.loop_count)]
    whole = emit_rebuilt(rw, op, operands, indices=indices)
    results = []
    for result, init, indexing in zip(whole.results, op.outputs, op.output_maps):
        offsets = [margins[loop][0] if loop in margins else ZERO for loop in indexing.positions]
        results.append(emit_cast(rw, emit_slice(rw, result, offsets, extents(init)), init.type))
    rw.replace(op, results, successor=whole)


def _checked_margins(window: ExtractSlice, op: Structured, index: int) -> Margins:
    if window.type.rank != window.source.type.rank or any(constant_int(step) != 1 for step in window.strides):
        raise Refused(f"the slice from {window.source.type} to {window.type} has strides or drops dims")
    if 0 in op.loop_shape:
        raise Refused("it has no iterations")
    full, sizes = extents(window.source), extents(window.result)
    margins: Margins = {}
    growth = 1.0
    for dim, loop in enumerate(op.maps[index].positions):
        if bounds.equal(sizes[dim], full[dim]):
            continue
        if loop is None or not all(indexing.is_plain_in(loop) for indexing in op.maps):
            raise Refused(f"the sliced dim {dim} is not indexed by a loop of its own")
        offset = expression(window.offsets[dim])
        margins[loop] = offset, full[dim] - offset - sizes[dim]
        growth *= max(1, (bounds.lower_bound(full[dim]) or 0) / max(1, bounds.upper_bound(sizes[dim]) or math.inf))
    if not op.is_pure or not tolerates_any_padding(op, [loop for loop in margins if loop is not None]):
        raise Refused("it reduces over a sliced dim, or its body could fault outside the slice")
    if growth > _MOST_GROWTH:
        raise Refused(f"it would do {growth:.0f} times the work")
    return margins


def _within_source(before: Expr, after: Expr) -> tuple[Expr, Expr]:
    """An empty slice, such as that of a spare thread, may start past the end. Then it is moved back to the end."""
    start = bounds.minimum(before, before + after)
    return start, before + after - start


def _emit_widened(rw: Rewriter, value: Value, indexing: AffineMap, margins: Margins) -> Value:
    if not margins.keys() & set(indexing.positions):
        return value
    low, high = zip(*(margins.get(loop, (ZERO, ZERO)) for loop in indexing.positions))
    if isinstance(value.owner, Empty):
        return emit_empty(rw, [a + size + b for a, size, b in zip(low, extents(value), high)], value.type.element)
    return emit_pad(rw, value, low, high, rw.constant(0, value.type.element)).result
