"""Cutting an op in two along one loop, and the sizes of tiles that cover a loop exactly."""

from __future__ import annotations

from typing import NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import expression
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.errors import Refused
from transform_dsl.ir import ZERO, Op, Size, Symbol
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.slices import Slicer
from transform_dsl.transforms.tiling.nest import check_size
from transform_dsl.transforms.tiling.tileable import tiling_of


class Tiles(NamedTuple):
    """A stretch of a loop, in tiles of one size."""

    size: int
    number: int


def two_sizes(extent: int, target: int, divisor: int = 1) -> tuple[Tiles, Tiles]:
    """The fewest tiles of about `target` or less, of two neighbouring multiples of `divisor`: the smaller come first.

    They cover all but `extent % divisor` iterations.
    """
    units, most = extent // divisor, -(-target // divisor)
    number = -(-units // most)
    small, larger = divmod(units, number or 1)
    return Tiles(small * divisor, number - larger), Tiles((small + 1) * divisor, larger)


def halving_sizes(extent: int, target: int) -> list[Tiles]:
    """Tiles of `target`, of which there may be none, and then the powers of two that make up the rest."""
    number, rest = divmod(extent, target)
    return [
        Tiles(target, number),
        *(Tiles(1 << bit, 1) for bit in reversed(range(rest.bit_length())) if rest >> bit & 1),
    ]


def split(op: Op, dim: int, point: Size, rw: Rewriter) -> list[Op]:
    """Split the op at iteration `point` of `dim`, and give both parts. If one is provably empty, nothing changes."""
    tiling = tiling_of(op)
    if not 0 <= dim < len(tiling.extents):
        raise Refused(f"{op.name} has {len(tiling.extents)} loops, so no dim {dim}", op, "dims count from 0")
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
