"""Which ops can be tiled, and the tilings of tensor.pad and linalg.softmax."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import Term, expression, extents
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.linalg import Pack, Softmax, Structured, Unpack
from transform_dsl.dialects.tensor import Pad
from transform_dsl.errors import Refused
from transform_dsl.ir import INDEX, ZERO, Block, Expr, Op, Size, Value, tensor_type
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.sizes import emit_value
from transform_dsl.transforms.common.slices import Slicer
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty, emit_sizes
from transform_dsl.transforms.tiling.interface import Piece, Tiling
from transform_dsl.transforms.tiling.relayouts import PackTiling, UnpackTiling
from transform_dsl.transforms.tiling.structured import StructuredTiling

Tileable = Structured | Pack | Unpack | Pad | Softmax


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
    raise Refused(f"{op.name} cannot be tiled", op, "aim at a linalg op or a tensor.pad")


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
        entire = Window.whole(self.op.operands[index])
        return Window(Span(ZERO, size) if a == b else a for a, b, size in zip(window, entire, self.extents))

    def emit(self, tile: Window, dests: Sequence[Value], slicer: Slicer) -> Piece:
        cut = self.cut_dims(tile)
        window = Window(tile[dim] if dim in cut else entire for dim, entire in enumerate(Window.whole(self.op.source)))
        source = slicer.slice(self.op.source, window)
        piece = slicer.rw.add(self.op.copy_with(source=source, dest=dests[0]))
        return Piece(piece, piece.results)


class PadTiling(Tiling[Pad]):
    """A tile is a pad of the part of the source that lies in it, which may be nothing."""

    def destination(self, index: int, rw: Rewriter) -> Value:
        type = self.op.type
        return emit_cast(rw, emit_empty(rw, self.extents, type.element), type)

    def emit(self, tile: Window, dests: Sequence[Value], slicer: Slicer) -> Piece:
        op = self.op
        window, low, high = list(Window.whole(op.source)), list(op.low), list(op.high)
        for dim in self.cut_dims(tile):
            (offset, size, _), available = tile[dim], window[dim].size
            if expression(low[dim]) == expression(high[dim]) == ZERO:
                window[dim] = tile[dim]
                continue
            first = offset - expression(low[dim])  # in the source's coordinates
            start = bounds.minimum(bounds.maximum(first, ZERO), available)
            before = bounds.minimum(bounds.maximum(-first, ZERO), size)
            window[dim] = Span(start, bounds.folded(bounds.minimum(size - before, available - start)))
            low[dim], high[dim] = emit_sizes(slicer.rw, [before, bounds.folded(size - before - window[dim].size)])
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


def _padded_size(source: int | None, low: Size, high: Size, span: Span) -> int | None:
    if source is not None and isinstance(low, int) and isinstance(high, int):
        return source + low + high
    return bounds.known_value(span.size)
