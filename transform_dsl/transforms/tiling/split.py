"""Cutting an op in two along one loop."""

from __future__ import annotations

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import expression
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.errors import Refused
from transform_dsl.ir import ZERO, Op, Size, Symbol
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.slices import Slicer
from transform_dsl.transforms.tiling.nest import check_size
from transform_dsl.transforms.tiling.tileable import tiling_of


def split(op: Op, dim: int, point: Size, rw: Rewriter) -> list[Op]:
    """Split the op at iteration `point` of `dim`, and give both parts. If one is provably empty, nothing changes."""
    tiling = tiling_of(op)
    if not 0 <= dim < len(tiling.extents):
        raise Refused(f"{op.name} has {len(tiling.extents)} loops, so no dim {dim}", op)
    check_size(point, op)
    entire, extent = Window.spanning(tiling.extents), tiling.extents[dim]
    if bounds.at_most(point, 0) or bounds.at_most(extent, point):
        return [op]
    is_inside = isinstance(point, int) and bounds.at_most(point, extent)
    tiling.check_tile(entire.with_span(dim, Span(expression(point) if is_inside else Symbol(0), Symbol(1))))
    tiling.check_order([dim, *range(len(entire))])

    slicer, pieces = Slicer(rw.before(op), folds=True), []
    middle = bounds.minimum(bounds.maximum(expression(point), ZERO), extent)
    values = [tiling.destination(result.index, slicer.rw) for result in op.results]
    for part in (Span(ZERO, middle), Span(middle, extent - middle)):
        tile = entire.with_span(dim, part)
        windows = [tiling.result_window(index, tile) for index in range(len(values))]
        dests = [slicer.slice(value, window) for value, window in zip(values, windows)]
        piece = tiling.emit(tile, dests, slicer)
        values = [slicer.insert(*parts) for parts in zip(piece.values, values, windows)]
        rw.erase_dead(dests)
        pieces.append(piece.op)
    rw.replace(op, values, successor=pieces[0])
    rw.share(*pieces)
    return pieces
