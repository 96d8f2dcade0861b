"""Patterns that merge slices with each other and with reshapes of unit dims, or move them above other reshapes."""

from __future__ import annotations

from transform_dsl.analysis.windows import Window
from transform_dsl.dialects import tensor
from transform_dsl.dialects.tensor import CollapseShape, ExpandShape, ExtractSlice, InsertSlice, SliceWrite
from transform_dsl.ir import Type, Value, tensor_type
from transform_dsl.rewrite import EDITED, Outcome, Patterns, Rewriter
from transform_dsl.transforms.cleanup.slices import slice_of_slice
from transform_dsl.transforms.common.reshapes import emit_collapse, emit_expand
from transform_dsl.transforms.common.slices import Slicer
from transform_dsl.transforms.common.tensors import emit_cast
from transform_dsl.transforms.tiling.reshapes import regrouped


def _long_sizes(type: Type) -> list[int | None]:
    return [size for size in type.shape if size != 1]


def _beneath_unit_dims(value: Value) -> Value | None:
    """The tensor that a reshape, or an insertion that fills its destination, has only given unit dims."""
    op = value.owner
    fills = isinstance(op, InsertSlice) and Window.of(op).equals(Window.whole(op.dest))
    if isinstance(op, InsertSlice | ExpandShape) and (fills or isinstance(op, ExpandShape)):
        return op.source if _long_sizes(op.source.type) == _long_sizes(value.type) else None
    return None


def _is_slice_type(small: Type, op: ExtractSlice | SliceWrite) -> bool:
    """Whether the type is that of the op's window, without some of its unit dims."""
    if small.rank > len(op.sizes) or _long_sizes(small) != _long_sizes(full := tensor_type(op.sizes, small.element)):
        return False
    return tuple(full.shape[dim] for dim in tensor.kept_dims(op.sizes, small)) == small.shape


def reshape_of_slice(op: CollapseShape | ExpandShape, rw: Rewriter) -> Outcome:
    """A slice can drop or keep its unit dims by itself."""
    read = op.source.owner
    if not isinstance(read, ExtractSlice) or _long_sizes(op.type) != _long_sizes(read.type):
        return None
    return rw.add(read.copy_with(type=op.type)) if _is_slice_type(op.type, read) else None


def write_of_reshape(op: SliceWrite, rw: Rewriter) -> Outcome:
    """An insertion can add unit dims by itself."""
    inner = op.source.owner
    source = inner.source if isinstance(inner, CollapseShape) else _beneath_unit_dims(op.source)
    if source is None or _long_sizes(source.type) != _long_sizes(op.source.type) or not _is_slice_type(source.type, op):
        return None
    rw.update(op, source=source)
    return EDITED


def slice_of_expansion(op: ExtractSlice, rw: Rewriter) -> Outcome:
    """A slice that only drops the unit dims which were just added."""
    source = _beneath_unit_dims(op.source)
    if source is None or source.type != op.type or not Window.of(op).equals(Window.whole(op.source)):
        return None
    return source


def write_of_slice(op: InsertSlice, rw: Rewriter) -> Outcome:
    """An insertion that only puts back the unit dims which a slice has dropped."""
    read = op.source.owner
    if not isinstance(read, ExtractSlice) or _beneath_unit_dims(op.result) is None:
        return None
    return rw.add(read.copy_with(type=op.dest.type)) if _is_slice_type(op.dest.type, read) else None


def slice_of_reshape(op: ExtractSlice, rw: Rewriter) -> Outcome:
    """Slice first and reshape afterwards, if the slice is a window of the reshape's source too."""
    reshape, window = op.source.owner, Window.of(op)
    if not isinstance(reshape, CollapseShape | ExpandShape) or len(op.source.uses) != 1:
        return None
    if window.is_strided or op.type.rank != len(window):
        return None
    if (source := regrouped(reshape, window, is_of_source=False, is_thorough=True)) is None:
        return None
    part = Slicer(rw).slice(reshape.source, source)
    if isinstance(reshape, ExpandShape):
        return emit_cast(rw, emit_expand(rw, part, reshape.groups, op.sizes), op.type)
    return emit_cast(rw, emit_collapse(rw, part, reshape.groups), op.type)


SLICE_MERGES = Patterns(slice_of_slice, reshape_of_slice, write_of_reshape, slice_of_expansion, write_of_slice)
