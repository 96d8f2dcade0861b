"""Emitting the slices that read and write windows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import SizeLike
from transform_dsl.analysis.windows import Window
from transform_dsl.dialects.interfaces import carry_of
from transform_dsl.dialects.tensor import Empty, ExtractSlice, InsertSlice, ParallelInsertSlice
from transform_dsl.ir import Block, Const, Expr, Shape, Size, Type, Value, tensor_type
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.sizes import emit_size, emit_value
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty, emit_sizes


def emit_slice(
    rw: Rewriter,
    source: Value,
    offsets: Sequence[SizeLike],
    sizes: Sequence[SizeLike],
    strides: Sequence[SizeLike] = (),
) -> Value:
    """A window of the same rank as the source. A whole slice folds away, and so does a slice in the same block."""
    window, outer = Window.at(offsets, sizes, strides), source.owner
    if isinstance(outer, ExtractSlice) and outer.parent is rw.block:
        composed = Window.of(outer).compose(window, outer.kept_dims)
        if fits(outer.source.type.shape, composed):
            return Slicer(rw, folds=True).slice(outer.source, composed, outer.kept_dims)
    return Slicer(rw, folds=True).slice(source, window)


def fits(shape: Shape, window: Window) -> bool:
    """Whether MLIR's verifier accepts the window: it rejects a static overrun even in code that never runs."""
    for limit, span in zip(shape, window):
        if limit is not None and isinstance(span.offset, Const):
            last = span.end.value - 1 if isinstance(span.end, Const) else 0
            if span.offset.value < 0 or max(span.offset.value, last) >= limit:
                return False
    return True


def _is_needless(source: Value, window: Window, type: Type) -> bool:
    """Whether a slice is all of its source. One of a loop-carried tensor is needed all the same, to fuse at."""
    is_whole = type is source.type and window == Window.whole(source)
    return is_whole and not (isinstance(source.owner, Block) and carry_of(source))


def drop_whole_inputs(slices: Iterable[ExtractSlice], rw: Rewriter) -> None:
    """Erase the slices that are unused or all of their source."""
    for op in slices:
        if op.parent is not None and _is_needless(op.source, Window.of(op), op.type):
            rw.replace_uses(op.result, op.source)
        rw.erase_dead([op])


class Slicer:
    """Emits slices at one insertion point, each of them once. `slices` lists them.

    Unless it `folds`, it also emits the slices that are all of their source, so that fusion can put a producer there.
    """

    def __init__(self, rw: Rewriter, folds: bool = False) -> None:
        self.rw, self.folds = rw, folds
        self.slices: list[ExtractSlice] = []
        self._sizes: dict[Expr, Size] = {}
        self._cut: dict[tuple[Value, Window], Value] = {}

    def sizes(self, window: Window) -> list[Size]:
        """Each is an int if it can be proved to have one value."""
        return [self._sizes[size] if size in self._sizes else self._emit_size(size) for _, size, _ in window]

    def _emit_size(self, size: Expr) -> Size:
        return self._sizes.setdefault(size, emit_size(self.rw, bounds.folded(size)))

    def _offsets(self, window: Window, within: Value) -> list[Size]:
        """MLIR rejects a static offset at the very end of a dim, even for an empty window, so that one is a value."""
        return [
            offset.value
            if isinstance(offset, Const) and (end is None or offset.value < end)
            else emit_value(self.rw, offset)
            for (offset, _, _), end in zip(window, within.type.shape)
        ]

    def slice(self, source: Value, window: Window, kept: Sequence[int] | None = None) -> Value:
        """The window of the source; with `kept`, only those dims of it. A slice of a tensor.empty is a smaller one."""
        if kept is None and (source, window) in self._cut:
            return self._cut[source, window]
        sizes = self.sizes(window)
        shape = sizes if kept is None else [sizes[dim] for dim in kept]
        if isinstance(source.owner, Empty):
            cut = emit_empty(self.rw, shape, source.type.element)
        elif _is_needless(source, window, type := tensor_type(shape, source.type.element)) and self.folds:
            cut = source
        else:
            strides = emit_sizes(self.rw, window.strides) if window.is_strided else [1] * len(window)
            self.slices.append(self.rw.add(ExtractSlice(source, self._offsets(window, source), sizes, strides, type)))
            cut = self.slices[-1].result
        return cut if kept is not None else self._cut.setdefault((source, window), cut)

    def insert(self, tile: Value, dest: Value, window: Window, kept: Sequence[int] | None = None) -> Value:
        tile, offsets, sizes = self._placed(tile, dest, window, kept)
        return self.rw.emit(InsertSlice(tile, dest, offsets, sizes, [1] * len(sizes)))

    def parallel_insert(
        self, writes: Rewriter, tile: Value, dest: Value, window: Window, kept: Sequence[int] | None = None
    ) -> None:
        """The write itself goes to `writes`, in a forall's terminator."""
        tile, offsets, sizes = self._placed(tile, dest, window, kept)
        writes.add(ParallelInsertSlice(tile, dest, offsets, sizes, [1] * len(sizes)))

    def _placed(
        self, tile: Value, dest: Value, window: Window, kept: Sequence[int] | None
    ) -> tuple[Value, list[Size], list[Size]]:
        sizes = self.sizes(window)
        type: Type = tensor_type(sizes if kept is None else [sizes[dim] for dim in kept], tile.type.element)
        return emit_cast(self.rw, tile, type), self._offsets(window, dest), sizes
