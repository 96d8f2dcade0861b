"""Tiling linalg.pack and linalg.unpack."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import expression, extents
from transform_dsl.dialects.packing import Pack, Unpack
from transform_dsl.errors import Refused
from transform_dsl.ir import Const, Expr, Value, inverse_permutation
from transform_dsl.transforms.common.tensors import emit_empty
from transform_dsl.transforms.tiling.interface import Piece, Tiling
from transform_dsl.transforms.tiling.windows import ZERO, Slicer, Span, Window, may_be_empty, proved, span, whole


class PackTiling(Tiling[Pack]):
    """Its loops are the outer dims of the result."""

    def __init__(self, op: Pack) -> None:
        super().__init__(op, extents(op.dest)[: op.source.type.rank])

    def result_window(self, index: int, tile: Window, slicer: Slicer) -> Window:
        return tile + whole(self.op.dest)[len(tile) :]

    def tile_for_result(self, index: int, window: Window) -> Window:
        return _outer_part(self.op, window)

    def tile_for_operand(self, index: int, window: Window, slicer: Slicer) -> Window:
        if index != 0:
            return super().tile_for_operand(index, window, slicer)
        inner, sizes = _inner_sizes(self.op), extents(self.op.source)
        tile = []
        for dim, outer in zip(self.op.outer_order, self.extents):
            if window[dim].is_all_of(sizes[dim]):
                tile.append(Span(ZERO, outer))
            elif _is_aligned(window[dim], inner[dim]):
                tile.append(span(window[dim].offset // inner[dim], proved(window[dim].size.ceildiv(inner[dim]))))
            else:
                raise Refused(
                    f"the tiles of dim {dim} do not hold whole inner tiles of linalg.pack",
                    self.op,
                    "tile that dim by a multiple of its inner tile, which must be static",
                )
        return tuple(tile)

    def emit(self, tile: Window, dests: Sequence[Value], slicer: Slicer) -> Piece:
        window = _plain_window(self.op, tile, self.op.padding is not None, slicer)
        piece = slicer.rw.add(_between(self.op, slicer.slice(self.op.source, window), dests[0]))
        return Piece(piece, piece.results)


class UnpackTiling(Tiling[Unpack]):
    """Its loops are the dims of the result. A tile that starts inside an inner tile is cut from a larger one."""

    def __init__(self, op: Unpack) -> None:
        super().__init__(op, extents(op.dest))

    def tile_for_operand(self, index: int, window: Window, slicer: Slicer) -> Window:
        if index != 0:
            return super().tile_for_operand(index, window, slicer)
        return _plain_window(self.op, _outer_part(self.op, window), True, slicer)

    def emit(self, tile: Window, dests: Sequence[Value], slicer: Slicer) -> Piece:
        op, cut = self.op, self.cut_dims(tile)
        packed, inner = list(whole(op.source)), _inner_sizes(op)
        unpacked_sizes = [size for _, size in tile]
        skips: list[Expr] = [ZERO] * len(tile)
        for position, dim in enumerate(op.outer_order):
            if dim in cut:
                offset, size = tile[dim]
                skips[dim] = ZERO if _is_aligned(tile[dim], inner[dim]) else offset % inner[dim]
                outer = span(offset // inner[dim], (skips[dim] + size).ceildiv(inner[dim]))
                if skips[dim] != ZERO:
                    outer = slicer.clamped(outer, packed[position].size) if may_be_empty(tile[dim]) else outer
                    unpacked_sizes[dim] = proved(outer.size) * inner[dim]
                packed[position] = Span(outer.offset, proved(outer.size))
        source = slicer.slice(op.source, tuple(packed))
        if all(skip == ZERO for skip in skips):
            piece = slicer.rw.add(_between(op, source, dests[0]))
            return Piece(piece, piece.results)
        larger = emit_empty(slicer.rw, [proved(size) for size in unpacked_sizes], op.dest.type.element)
        piece = slicer.rw.add(_between(op, source, larger))
        wanted = tuple(span(skip, size) for skip, (_, size) in zip(skips, tile))
        return Piece(piece, [Slicer(slicer.rw).slice(piece.result, wanted)])


def _between(op: Pack | Unpack, source: Value, dest: Value) -> Pack | Unpack:
    """A copy of the op on other tensors. An inner tile must be static if the packed tensor's type has its size."""
    inner = (dest if isinstance(op, Pack) else source).type.shape[len(op.outer_order) :]
    return op.copy_with(source=source, dest=dest, tiles=[size or tile for size, tile in zip(inner, op.tiles)])


def _inner_sizes(op: Pack | Unpack) -> list[Expr]:
    """For each plain dim, the size of its inner tile; 1 if it has none."""
    sizes = dict(zip(op.tiled_dims, op.tiles))
    return [expression(sizes.get(dim, 1)) for dim in range(len(op.outer_order))]


def _is_aligned(stretch: Span, inner: Expr) -> bool:
    return isinstance(inner, Const) and bounds.is_multiple(stretch.offset, inner.value)


def _outer_part(op: Pack | Unpack, window: Window) -> Window:
    rank = len(op.outer_order)
    if window[rank:] != whole(op.packed)[rank:]:
        raise Refused(f"the tile cuts the inner tiles of {op.name}", op, "tile only the outer dims of a packed tensor")
    return window[:rank]


def _plain_window(op: Pack | Unpack, outer: Window, is_padded: bool, slicer: Slicer) -> Window:
    """The elements of the plain tensor that a window of the packed tensor's outer dims holds."""
    counts, window = extents(op.packed), []
    for position, size, inner in zip(inverse_permutation(op.outer_order), extents(op.plain), _inner_sizes(op)):
        scaled = span(outer[position].offset * inner, outer[position].size * inner)
        if outer[position].is_all_of(counts[position]):
            window.append(Span(ZERO, size))
        elif is_padded and not (isinstance(inner, Const) and bounds.is_multiple(size, inner.value)):
            window.append(slicer.clamped(scaled, size))
        else:
            window.append(scaled)
    return tuple(window)
