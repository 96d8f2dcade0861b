"""Windows of tensors and tiles of loops, as expressions, and the slices that stand for them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import expression, extents
from transform_dsl.dialects.scf import For, Forall
from transform_dsl.dialects.tensor import Empty, ExtractSlice, InsertSlice, ParallelInsertSlice, SliceWrite
from transform_dsl.ir import Block, Const, Expr, Size, Type, Value, tensor_type
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.sizes import emit_max, emit_min, emit_size, emit_value
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty

ZERO, ONE = Const(0), Const(1)


class Span(NamedTuple):
    """A stretch of one dim. Both parts are simplified, so equal spans compare equal."""

    offset: Expr
    size: Expr

    def is_all_of(self, extent: Expr) -> bool:
        return self.offset == ZERO and self.size == extent


Window: TypeAlias = tuple[Span, ...]


def span(offset: Expr, size: Expr) -> Span:
    return Span(offset.simplified(), size.simplified())


def spanning(sizes: Iterable[Expr]) -> Window:
    return tuple(Span(ZERO, size) for size in sizes)


def whole(value: Value) -> Window:
    return spanning(extents(value))


def window_of(op: ExtractSlice | SliceWrite) -> Window | None:
    """The window that the op reads or writes, unless it has strides."""
    if any(expression(stride) != Const(1) for stride in op.strides):
        return None
    return tuple(span(expression(offset), expression(size)) for offset, size in zip(op.offsets, op.sizes))


def may_be_empty(stretch: Span) -> bool:
    return not bounds.at_most(1, stretch.size)


def drop_whole_inputs(slices: Iterable[ExtractSlice], rw: Rewriter) -> None:
    """Erase the slices that are unused or all of their source. Those of a carried tensor stay: fusion needs them."""
    for op in slices:
        if op.parent is None:
            continue
        is_carried = op.source.owner is op.parent and isinstance(op.parent_op, For | Forall)
        if not is_carried and op.type == op.source.type and window_of(op) == whole(op.source):
            rw.replace_uses(op.result, op.source)
        rw.erase_dead([op])


class Slicer:
    """Emits sizes and slices at one insertion point, each of them once. `slices` lists what it has cut."""

    def __init__(self, rw: Rewriter, known: Iterable[Size] = ()) -> None:
        """`known` are sizes that are already computed there."""
        self.rw = rw
        self.slices: list[ExtractSlice] = []
        self._emitted: dict[Expr, Size] = {expression(size).simplified(): size for size in known}
        self._sizes = dict(self._emitted)  # those that need no further proof
        self._cut: dict[tuple[Value, Window], Value] = {}

    def within(self, block: Block) -> Slicer:
        """A slicer at the end of a block that comes after all that this one has emitted."""
        inner = Slicer(self.rw.at_end(block))
        inner._emitted, inner._sizes = dict(self._emitted), dict(self._sizes)
        return inner

    def emit(self, expr: Expr) -> Size:
        if isinstance(expr, Const):
            return expr.value
        if expr not in self._emitted:
            self._emitted[expr] = emit_size(self.rw, expr)
        return self._emitted[expr]

    def offsets(self, window: Window, within: Value) -> list[Size]:
        """MLIR rejects a static offset at the very end of a dim, even for an empty window, so that one is a value."""
        return [
            emit_value(self.rw, offset)
            if isinstance(offset, Const) and end is not None and offset.value >= end
            else self.emit(offset)
            for (offset, _), end in zip(window, within.type.shape)
        ]

    def sizes(self, window: Window) -> list[Size]:
        """Each is an int if it can be proved to have one value."""
        for _, size in window:
            if size not in self._sizes:
                self._sizes[size] = self.emit(proved(size))
        return [self._sizes[size] for _, size in window]

    def least(self, *sizes: Expr) -> Expr:
        emitted = emit_min(self.rw, *sizes)
        self._sizes[least := expression(emitted)] = emitted
        return least

    def greatest(self, *sizes: Expr) -> Expr:
        return expression(emit_max(self.rw, *sizes))

    def clamped(self, stretch: Span, extent: Expr) -> Span:
        """The part of the span that lies before `extent`."""
        return span(stretch.offset, self.greatest(ZERO, self.least(stretch.size, extent - stretch.offset)))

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
            self.rw.add(ExtractSlice(source, self.offsets(window, source), sizes, [1] * len(sizes), type))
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
        return emit_cast(self.rw, tile, type), self.offsets(window, dest), sizes


def proved(size: Expr) -> Expr:
    """The size as a constant, if it has just one value."""
    known = None if isinstance(size, Const) else bounds.known_value(size)
    return size if known is None else Const(known)
