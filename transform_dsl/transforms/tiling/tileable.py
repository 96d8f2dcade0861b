"""Which ops can be tiled, and the tilings of tensor.pad, tensor.concat and linalg.softmax."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import Term, expression, extents
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.linalg import Pack, Softmax, Structured, Unpack, fill
from transform_dsl.dialects.tensor import CollapseShape, Concat, ExpandShape, Pad
from transform_dsl.errors import Refused
from transform_dsl.ir import INDEX, ZERO, Block, Expr, Op, Size, Value, tensor_type
from transform_dsl.transforms.common.reshapes import Reshape
from transform_dsl.transforms.common.sizes import emit_value
from transform_dsl.transforms.common.slices import Slicer
from transform_dsl.transforms.common.tensors import emit_padding_value, emit_sizes
from transform_dsl.transforms.tiling.interface import Piece, Tiling
from transform_dsl.transforms.tiling.relayouts import PackTiling, UnpackTiling
from transform_dsl.transforms.tiling.reshapes import ReshapeTiling
from transform_dsl.transforms.tiling.structured import StructuredTiling

Tileable = Structured | Pack | Unpack | Pad | Softmax  # the ops that MLIR tiles too
Gathering = Concat | Reshape  # the others: their tiles are put together from pieces

_MOST_CUT_INPUTS = 16


def tiling_of(op: Op) -> Tiling[Op]:
    match op:
        case Structured():
            return StructuredTiling(op)
        case Pack():
            return PackTiling(op, extents(op.dest)[: op.loop_count])
        case Unpack():
            return UnpackTiling(op, extents(op.dest))
        case Pad():
            return PadTiling(op, extents(op.result))
        case Softmax():
            return SoftmaxTiling(op, extents(op.dest))
        case Concat():
            return ConcatTiling(op)
        case ExpandShape() | CollapseShape():
            return ReshapeTiling(op)
    raise Refused(f"{op.name} cannot be tiled", op, "aim at a linalg op, or a tensor.pad, concat or reshape")


class SoftmaxTiling(Tiling[Softmax]):
    def equal_sizes(self) -> Sequence[Sequence[Expr]]:
        return list(zip(self.extents, extents(self.op.source)))

    def check_tile(self, tile: Window) -> None:
        if self.op.dim in self.cut_dims(tile):
            raise Refused(
                f"linalg.softmax normalises along dim {self.op.dim}, so each tile of that dim would sum to 1",
                self.op,
                "leave that dim whole, or `decompose` the softmax first",
            )

    def tile_for_operand(self, index: int, window: Window) -> Window:
        return _with_own_extents(window, extents(self.op.operands[index]), self.extents)

    def emit(self, tile: Window, dests: Sequence[Value], slicer: Slicer) -> Piece:
        cut = self.cut_dims(tile)
        window = Window(tile[dim] if dim in cut else entire for dim, entire in enumerate(Window.whole(self.op.source)))
        source = slicer.slice(self.op.source, window)
        piece = slicer.rw.add(self.op.copy_with(source=source, dest=dests[0]))
        return Piece(piece, piece.results)


class PadTiling(Tiling[Pad]):
    """A tile is a pad of the part of the source that lies in it, which may be nothing."""

    def tile_for_operand(self, index: int, window: Window) -> Window:
        return Window(Span(span.offset + expression(low), span.size) for span, low in zip(window, self.op.low))

    def emit(self, tile: Window, dests: Sequence[Value], slicer: Slicer) -> Piece:
        op = self.op
        window, low, high = list(Window.whole(op.source)), list(op.low), list(op.high)
        for dim in self.cut_dims(tile):
            if expression(low[dim]) == expression(high[dim]) == ZERO:
                window[dim] = tile[dim]
                continue
            window[dim], before = _overlap(tile[dim], expression(low[dim]), window[dim].size)
            after = bounds.folded(tile[dim].size - before - window[dim].size)
            low[dim], high[dim] = emit_sizes(slicer.rw, [before, after])
        if any(span.size == ZERO for span in window) and (padding := emit_padding_value(slicer.rw, op)):
            border = slicer.rw.add(fill(padding, dests[0]))
            return Piece(border, border.results)
        source = slicer.slice(op.source, Window(window))
        shape = [_padded_size(*parts) for parts in zip(source.type.shape, low, high, tile)]
        piece = slicer.rw.add(
            op.copy_with(
                source=source,
                low=low,
                high=high,
                type=tensor_type(shape, op.type.element),
                body=Block([INDEX] * len(tile)),
            )
        )
        inside = slicer.rw.at_end(piece.body)
        indices = [
            emit_value(inside, Term(index) + offset) if original.uses else index
            for original, index, offset in zip(op.body.arguments, piece.body.arguments, tile.offsets)
        ]
        inside.add(Yield("tensor.yield", inside.clone_body(op.body, indices)))
        return Piece(piece, piece.results)


class ConcatTiling(Tiling[Concat]):
    """A tile is a concat of the parts of the inputs that lie in it, which may be nothing."""

    def __init__(self, op: Concat) -> None:
        super().__init__(op, extents(op.result))
        self._shapes = [extents(value) for value in op.inputs]
        lengths = [shape[op.dim] for shape in self._shapes]
        self._places = list(map(Span, accumulate(lengths, initial=ZERO), lengths))  # of the inputs, in the result

    def equal_sizes(self) -> Sequence[Sequence[Expr]]:
        return [sizes for dim, sizes in enumerate(zip(self.extents, *self._shapes)) if dim != self.op.dim]

    def check_tile(self, tile: Window) -> None:
        if self.op.dim in self.cut_dims(tile) and len(self._places) > _MOST_CUT_INPUTS:
            raise Refused(
                f"each tile of dim {self.op.dim} would slice all {len(self._places)} inputs of tensor.concat, "
                f"over the limit of {_MOST_CUT_INPUTS}",
                self.op,
                "leave that dim whole",
            )

    def tile_for_operand(self, index: int, window: Window) -> Window:
        offset, size, _ = window[self.op.dim]
        tile = _with_own_extents(window, self._shapes[index], self.extents)
        return tile.with_span(self.op.dim, Span(self._places[index].offset + offset, size))

    def joined(self, tiles: Sequence[Window]) -> Window | None:
        dim = self.op.dim
        if len(tiles) > 1 and all(tile[dim] in self._places for tile in tiles):
            tiles = [tile.with_span(dim, Span(ZERO, self.extents[dim])) for tile in tiles]
        return super().joined(tiles)

    def emit(self, tile: Window, dests: Sequence[Value], slicer: Slicer) -> Piece:
        dim, parts = self.op.dim, []
        for value, shape, (start, length, _) in zip(self.op.inputs, self._shapes, self._places):
            span = _overlap(tile[dim], start, length)[0] if dim in self.cut_dims(tile) else Span(ZERO, length)
            parts.append((value, _with_own_extents(tile, self.extents, shape).with_span(dim, span)))
        inputs = [slicer.slice(*part) for part in [part for part in parts if part[1][dim].size != ZERO] or parts[:1]]
        type = tensor_type(list(map(bounds.known_value, tile.sizes)), self.op.type.element)
        piece = slicer.rw.add(self.op.copy_with(inputs=inputs, type=type))
        return Piece(piece, piece.results)


def _with_own_extents(window: Window, shape: Sequence[Expr], own: Sequence[Expr]) -> Window:
    """A window of one shape as a window of another, whose dynamic sizes are equal but may be written otherwise."""
    return Window(Span(ZERO, new) if span.is_all_of(old) else span for span, old, new in zip(window, shape, own))


def _overlap(span: Span, start: Expr, length: Expr) -> tuple[Span, Expr]:
    """What a span holds of `length` elements that begin at `start`, counted from there; and how many come before."""
    first = span.offset - start
    offset = bounds.minimum(bounds.maximum(first, ZERO), length)
    before = bounds.minimum(bounds.maximum(-first, ZERO), span.size)
    return Span(offset, bounds.folded(bounds.minimum(span.size - before, length - offset))), before


def _padded_size(source: int | None, low: Size, high: Size, span: Span) -> int | None:
    if source is not None and isinstance(low, int) and isinstance(high, int):
        return source + low + high
    return bounds.known_value(span.size)
