"""Slices that read a window of a producer's result, perhaps through other slices, casts and reshapes."""

from __future__ import annotations

from typing import NamedTuple

from transform_dsl.analysis.windows import Span, Window
from transform_dsl.dialects.tensor import Cast, CollapseShape, ExpandShape, ExtractSlice
from transform_dsl.ir import Value, tensor_type
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.reshapes import View, emit_collapse, emit_expand
from transform_dsl.transforms.common.slices import Slicer
from transform_dsl.transforms.common.tensors import emit_cast
from transform_dsl.transforms.tiling.reshapes import regrouped


class Read(NamedTuple):
    """`slice` holds exactly the elements in `window` of `source`."""

    slice: ExtractSlice
    source: Value
    window: Window
    views: list[tuple[View, Window]]  # from the slice back to the source, each with the window of its own source

    @staticmethod
    def directly(op: ExtractSlice, window: Window) -> Read:
        return Read(op, op.source, window, [(op, window)])


def trace_read(op: ExtractSlice) -> Read | None:
    """Follow the slice back through views for as long as its elements form one window. None if it has strides."""
    if (window := Window.of(op)).is_strided:
        return None
    views: list[tuple[View, Window]] = [(op, window)]
    while isinstance(view := views[-1][0].source.owner, View):
        if (behind := _window_behind(view, views[-1][1])) is None:
            break
        views.append((view, behind))
    return Read(op, views[-1][0].source, views[-1][1], views)


def replace_read(read: Read, tile: Value, window: Window, rw: Rewriter) -> None:
    """Replace the slice by part of `tile`, which holds `window` of the source."""
    slicer = Slicer(rw.before(read.slice))
    if window != read.window:
        tile = slicer.slice(tile, Window(Span(a.offset - b.offset, a.size) for a, b in zip(read.window, window)))
    for step in reversed(range(len(read.views))):
        view, behind = read.views[step]
        if isinstance(view, ExpandShape):
            tile = emit_expand(slicer.rw, tile, view.groups, slicer.sizes(read.views[step - 1][1]))
        elif isinstance(view, CollapseShape):
            tile = emit_cast(slicer.rw, tile, tensor_type(slicer.sizes(behind), tile.type.element))
            tile = emit_collapse(slicer.rw, tile, view.groups)
        elif isinstance(view, ExtractSlice) and view.type.rank != len(behind):
            tile = slicer.slice(tile, Window.spanning(behind.sizes), view.kept_dims)
    rw.replace(read.slice, [emit_cast(slicer.rw, tile, read.slice.type)])


def _window_behind(view: View, window: Window) -> Window | None:
    if isinstance(view, Cast):
        return window
    if isinstance(view, ExtractSlice):
        return None if (outer := Window.of(view)).is_strided else outer.compose(window, view.kept_dims)
    return regrouped(view, window, is_of_source=False, is_thorough=False)
