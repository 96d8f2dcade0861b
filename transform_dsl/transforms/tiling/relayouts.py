"""Tiling linalg.pack and linalg.unpack."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import expression, extents
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.dialects.linalg import Pack, Unpack
from transform_dsl.errors import Refused
from transform_dsl.ir import ZERO, Const, Expr, Value, inverse_permutation
from transform_dsl.transforms.common.slices import Slicer
from transform_dsl.transforms.common.tensors import emit_empty
from transform_dsl.transforms.tiling.interface import Piece, Tiling


class PackTiling(Tiling[Pack]):
    """Its loops are the outer dims of the result."""

    def result_window(self, index: int, tile: Window) -> Window:
        return Window(tile + Window.whole(self.op.dest)[len(tile) :])

    def tile_for_result(self, index: int, window: Window) -> Window:
        return _outer_part(self.op, window)

    def tile_for_operand(self, index: int, window: Window) -> Window:
        if index != 0:
            return super().tile_for_operand(index, window)
        inner, sizes = _inner_sizes(self.op), extents(self.op.source)
        tile = []
        for dim, outer in zip(self.op.outer_order, self.extents):
            if window[dim].is_all_of(sizes[dim]):
                tile.append(Span(ZERO, outer))
            elif _is_aligned(window[dim], inner[dim]):
                tile.append(Span(window[dim].offset // inner[dim], bounds.folded(window[dim].size.ceildiv(inner[dim]))))
            else:
                shown = inner[dim] if isinstance(inner[dim], Const) else "?"
                raise Refused(
                    f"the tiles of dim {dim} do not hold whole inner tiles of linalg.pack, of size {shown}",
                    self.op,
                    "tile that dim by a multiple of its inner tile, which must be static",
                )
        return Window(tile)

    def emit(self, tile: Window, dests: Sequence[Value], slicer: Slicer) -> Piece:
        window = _plain_window(self.op, tile, self.op.padding is not None)
        piece = slicer.rw.add(_between(self.op, slicer.slice(self.op.source, window), dests[0]))
        return Piece(piece, piece.results)


class UnpackTiling(Tiling[Unpack]):
    """Its loops are the dims of the result. A tile that starts inside an inner tile is a slice of a larger unpack."""

    def tile_for_operand(self, index: int, window: Window) -> Window:
        if index != 0:
            return super().tile_for_operand(index, window)
        return _plain_window(self.op, _outer_part(self.op, window), True)

    def emit(self, tile: Window, dests: Sequence[Value], slicer: Slicer) -> Piece:
        op, cut = self.op, self.cut_dims(tile)
        packed, inner = list(Window.whole(op.source)), _inner_sizes(op)
        unpacked_sizes = tile.sizes
        skips: list[Expr] = [ZERO] * len(tile)
        for position, dim in enumerate(op.outer_order):
            if dim in cut:
                offset, size, _ = tile[dim]
                skips[dim] = ZERO if _is_aligned(tile[dim], inner[dim]) else offset % inner[dim]
                outer = Span(offset // inner[dim], (skips[dim] + size).ceildiv(inner[dim]))
                if skips[dim] != ZERO:
                    outer = outer.clamped(packed[position].size) if tile[dim].may_be_empty else outer
                    unpacked_sizes[dim] = bounds.folded(outer.size) * inner[dim]
                packed[position] = Span(outer.offset, bounds.folded(outer.size))
        source = slicer.slice(op.source, Window(packed))
        if all(skip == ZERO for skip in skips):
            piece = slicer.rw.add(_between(op, source, dests[0]))
            return Piece(piece, piece.results)
        larger = emit_empty(slicer.rw, [bounds.folded(size) for size in unpacked_sizes], op.dest.type.element)
        piece = slicer.rw.add(_between(op, source, larger))
        wanted = Window.at(skips, tile.sizes)
        return Piece(piece, [Slicer(slicer.rw).slice(piece.result, wanted)])


def _between(op: Pack | Unpack, source: Value, dest: Value) -> Pack | Unpack:
    """A copy of the op on other tensors. An inner tile must be static if the packed tensor's type has its size."""
    inner = (dest if isinstance(op, Pack) else source).type.shape[len(op.outer_order) :]
    return op.copy_with(source=source, dest=dest, tiles=[size or tile for size, tile in zip(inner, op.tiles)])


def _inner_sizes(op: Pack | Unpack) -> list[Expr]:
    """For each plain dim, the size of its inner tile; 1 if it has none."""
    sizes = dict(zip(op.tiled_dims, op.tiles))
    return [expression(sizes.get(dim, 1)) for dim in range(len(op.outer_order))]


def _is_aligned(span: Span, inner: Expr) -> bool:
    return isinstance(inner, Const) and bounds.is_multiple(span.offset, inner.value)


def _outer_part(op: Pack | Unpack, window: Window) -> Window:
    rank = len(op.outer_order)
    if window[rank:] != Window.whole(op.packed)[rank:]:
        raise Refused(f"the tile cuts the inner tiles of {op.name}", op, "tile only the outer dims of a packed tensor")
    return Window(window[:rank])


def _plain_window(op: Pack | Unpack, outer: Window, is_padded: bool) -> Window:
    """The elements of the plain tensor that a window of the packed tensor's outer dims holds."""
    counts, window = extents(op.packed), []
    for position, size, inner in zip(inverse_permutation(op.outer_order), extents(op.plain), _inner_sizes(op)):
        scaled = Span(outer[position].offset * inner, outer[position].size * inner)
        if outer[position].is_all_of(counts[position]):
            window.append(Span(ZERO, size))
        elif is_padded and not (isinstance(inner, Const) and bounds.is_multiple(size, inner.value)):
            window.append(scaled.clamped(size))
        else:
            window.append(scaled)
    return Window(window)
