"""Tiling tensor.expand_shape and tensor.collapse_shape, and finding a window on the other side of one."""

from __future__ import annotations

import math
from collections.abc import Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import Term, extents, linearized
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.dialects.scf import For
from transform_dsl.dialects.tensor import ExpandShape
from transform_dsl.errors import Refused
from transform_dsl.ir import ONE, ZERO, Const, Expr, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.loops import close_nest, emit_for
from transform_dsl.transforms.common.reshapes import Reshape, emit_collapse, emit_expand
from transform_dsl.transforms.common.slices import Slicer
from transform_dsl.transforms.tiling.interface import Piece, Tiling


class ReshapeTiling(Tiling[Reshape]):
    """Its loops are the dims of the result. A tile that is no window of the source is put together row by row."""

    def __init__(self, op: Reshape) -> None:
        super().__init__(op, extents(op.result))
        self._sources: dict[Window, Window] = {}  # of the tiles that were derived from a window of the source

    def check_tile(self, tile: Window) -> None:
        if self.op.source.type.rank == len(tile):
            raise Refused(f"this {self.op.name} keeps the rank {len(tile)}", self.op, "`canonicalize` removes it")

    def tile_for_operand(self, index: int, window: Window) -> Window:
        if (tile := regrouped(self.op, window, is_of_source=True, is_thorough=True)) is None:
            raise Refused(
                f"a tile of the {self.op.source.type} is no window of the {self.op.type} that {self.op.name} gives",
                self.op,
                "aim at the op that uses its result, or choose tile sizes that fit the dims that it splits or merges",
            )
        self._sources.setdefault(tile, window)  # empty windows of several sizes give one tile
        return tile

    def emit(self, tile: Window, dests: Sequence[Value], slicer: Slicer) -> Piece:
        op, rows = self.op, _Rows(slicer.rw, dests[0])
        source, part = (self._sources[tile], tile) if tile in self._sources else self._one_row(tile, rows)
        inside = Slicer(rows.rw) if rows.loops else slicer
        if isinstance(op, ExpandShape):
            value = emit_expand(inside.rw, inside.slice(op.source, source), op.groups, inside.sizes(part))
        else:
            value = emit_collapse(inside.rw, inside.slice(op.source, source), op.groups)
        assert value.producer is not None
        if not rows.loops:
            return Piece(value.producer, [value])
        slicer.slices += inside.slices
        place = Window(Span(row.offset - whole.offset, row.size) for row, whole in zip(part, tile))
        return Piece(value.producer, close_nest(rows.rw, rows.loops, [inside.insert(value, rows.tile, place)]))

    def _one_row(self, tile: Window, rows: _Rows) -> tuple[Window, Window]:
        """A window of the source, and the part of the tile that it holds. Opens the loops over all such parts."""
        op, sizes = self.op, extents(self.op.source)
        if not op.groups:
            return Window.spanning(sizes), tile
        source: list[Span] = []
        part: list[Span] = []
        for dim, group in enumerate(op.groups):
            if isinstance(op, ExpandShape):
                split = [self.extents[member] for member in group]
                spans = rows.of_split([tile[member] for member in group], split)
                merged = _linear(spans, split, sizes[dim])
                source, part = [*source, merged], part + spans
            else:
                merged, spans = rows.of_merged(tile[dim], [sizes[member] for member in group], self.extents[dim])
                source, part = source + spans, [*part, merged]
        return Window(source), Window(part)


class _Rows:
    """Nested loops that put a tile together from rows: runs of elements that are a window on both sides."""

    def __init__(self, rw: Rewriter, tile: Value) -> None:
        self.rw, self.tile = rw, tile  # inside the innermost loop
        self.loops: list[For] = []

    def _open(self, lower: Expr, upper: Expr) -> Expr:
        self.loops.append(loop := emit_for(self.rw, lower, upper, 1, [self.tile]))
        self.rw, (self.tile,) = self.rw.at_end(loop.body), loop.carried
        return Term(loop.induction)

    def of_split(self, spans: Sequence[Span], sizes: Sequence[Expr]) -> list[Span]:
        """One row of a window of dims that are one on the other side."""
        last = _last_cut(spans, sizes)
        return [
            Span(span.offset + self._open(ZERO, span.size), ONE) if dim < last and not _is_single(span) else span
            for dim, span in enumerate(spans)
        ]

    def of_merged(self, span: Span, sizes: Sequence[Expr], total: Expr) -> tuple[Span, list[Span]]:
        """One row of a span of a merged dim, and the spans of the dims of those sizes that hold it."""
        if (spans := _divided(span, sizes, total, is_thorough=True)) is not None:
            return span, spans
        dim, block = len(sizes) - 1, 1  # the dims after `dim` stay whole, and hold `block` elements
        while isinstance(size := sizes[dim], Const) and _is_aligned(span, block * size.value):
            dim, block = dim - 1, block * size.value
        first, end, length = span.offset // block, span.end // block, bounds.maximum(sizes[dim], 1)
        row = self._open(first // length, bounds.minimum(end.ceildiv(length), math.prod(sizes[:dim], start=ONE)))
        start = bounds.maximum(first - row * length, ZERO)
        count = bounds.minimum(end - row * length, sizes[dim]) - start
        merged = Span((row * length + start) * block, count * block)
        spans = [Span(start, count), *Window.spanning(sizes[dim + 1 :])]
        for outer in (bounds.maximum(size, 1) for size in reversed(sizes[1:dim])):
            spans, row = [Span(ZERO if outer == ONE else row % outer, ONE), *spans], row // outer
        return merged, [Span(row, ONE), *spans]


def regrouped(op: Reshape, window: Window, is_of_source: bool, is_thorough: bool) -> Window | None:
    """For a window of the reshape's source or result, the one of the other that holds the same elements, if any.

    It finds the windows that are aligned with the dims that are split or merged. If it `is_thorough`, it also looks
    past unit dims, and finds those that can be proved to lie within one row.
    """
    here, there = map(extents, (op.source, op.result) if is_of_source else (op.result, op.source))
    if not op.groups:
        return Window.spanning(there)
    spans: list[Span] = []
    for dim, group in enumerate(op.groups):
        if isinstance(op, ExpandShape) == is_of_source:
            part = _divided(window[dim], [there[member] for member in group], here[dim], is_thorough)
        else:
            split = [window[member] for member in group], [here[member] for member in group]
            part = _merged(*split, there[dim], is_thorough)
        if part is None:
            return None
        spans += part
    return Window(spans)


def _is_single(span: Span) -> bool:
    return bounds.folded(span.size) == ONE


def _is_aligned(span: Span, block: int) -> bool:
    return block > 0 and bounds.is_multiple(span.offset, block) and bounds.is_multiple(span.size, block)


def _last_cut(spans: Sequence[Span], sizes: Sequence[Expr]) -> int:
    """The innermost dim whose span is not whole; -1 if all are."""
    return max((dim for dim, span in enumerate(spans) if not span.is_all_of(sizes[dim])), default=-1)


def _linear(spans: Sequence[Span], sizes: Sequence[Expr], total: Expr) -> Span:
    """The span of a merged dim that holds one row of its parts."""
    if (last := _last_cut(spans, sizes)) < 0:
        return Span(ZERO, total)
    return Span(
        linearized([span.offset for span in spans], sizes), math.prod(sizes[last + 1 :], start=spans[last].size)
    )


def _merged(spans: Sequence[Span], sizes: Sequence[Expr], total: Expr, is_thorough: bool) -> list[Span] | None:
    """The one span of a merged dim that holds the same elements as the spans of its parts."""
    if (last := _last_cut(spans, sizes)) >= 0:
        inner = sizes[1 + (_outermost(sizes) if is_thorough else 0) :]
        if not all(map(_is_single, spans[:last])) or not all(isinstance(size, Const) for size in inner):
            return None
    return [_linear(spans, sizes, total)]


def _outermost(sizes: Sequence[Expr]) -> int:
    """The first dim that is not a unit dim, or else the last."""
    return next((dim for dim, size in enumerate(sizes) if size != ONE), len(sizes) - 1)


def _divided(span: Span, sizes: Sequence[Expr], total: Expr, is_thorough: bool) -> list[Span] | None:
    """The spans of dims of the given sizes that hold the same elements as one span of their merged dim."""
    if span.is_all_of(total):
        return list(Window.spanning(sizes))
    (offset, size, _), spans, units = span, [], _outermost(sizes) if is_thorough else 0
    for inner in reversed(sizes[units + 1 :]):
        if not isinstance(inner, Const) or not inner.value:
            return None
        if _is_aligned(Span(offset, size), inner.value):
            spans.append(Span(ZERO, inner))
            size = bounds.folded(size // inner)
            offset = offset // inner
        elif is_thorough and (row := _row_holding(Span(offset, size), inner.value)) is not None:
            spans.append(Span(offset - row * inner, size))
            offset, size = row, ONE
        elif isinstance(size, Const) and _is_aligned(Span(offset, inner), size.value):
            spans.append(Span(offset % inner, size))
            offset, size = offset // inner, ONE
        else:
            return None
    return [*Window.spanning(sizes[:units]), Span(offset, size), *reversed(spans)]


def _row_holding(span: Span, length: int) -> Expr | None:
    """Which row of that length the span lies in, if its offset is written as `row * length + column`."""
    terms, constant = span.offset.linear()
    row = sum((atom * (factor // length) for atom, factor in terms.items() if factor % length == 0), ZERO)
    row += constant // length
    return row if Span(row * length, Const(length)).covers(span) and not span.may_be_empty else None
