"""Emitting the slices that read and write the windows of a tile."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.windows import Window
from transform_dsl.dialects.interfaces import carry_of
from transform_dsl.dialects.tensor import Empty, ExtractSlice, InsertSlice, ParallelInsertSlice
from transform_dsl.ir import Const, Expr, Size, Type, Value, tensor_type
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.sizes import emit_size, emit_value
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty


def drop_whole_inputs(slices: Iterable[ExtractSlice], rw: Rewriter) -> None:
    """Erase the slices that are unused or all of their source. Those of a carried tensor stay: fusion needs them."""
    for op in slices:
        if op.parent is None:
            continue
        is_carried = op.source.owner is op.parent and carry_of(op.source)
        if not is_carried and op.type == op.source.type and Window.of(op) == Window.whole(op.source):
            rw.replace_uses(op.result, op.source)
        rw.erase_dead([op])


class Slicer:
    """Emits slices at one insertion point, each of them once. `slices` lists them."""

    def __init__(self, rw: Rewriter) -> None:
        self.rw = rw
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
        """The window of the source; with `kept`, only those dims of it. Of an empty tensor it is a smaller one."""
        if kept is not None:
            return self._new_slice(source, window, kept)
        if (source, window) not in self._cut:
            self._cut[source, window] = self._new_slice(source, window, range(len(window)))
        return self._cut[source, window]

    def _new_slice(self, source: Value, window: Window, kept: Sequence[int]) -> Value:
        sizes = self.sizes(window)
        shape = [sizes[dim] for dim in kept]
        if isinstance(source.owner, Empty):
            return emit_empty(self.rw, shape, source.type.element)
        type = tensor_type(shape, source.type.element)
        self.slices.append(
            self.rw.add(ExtractSlice(source, self._offsets(window, source), sizes, [1] * len(sizes), type))
        )
        return self.slices[-1].result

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
