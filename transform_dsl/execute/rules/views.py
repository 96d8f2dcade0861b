"""The ops that give another view of the same memory."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from transform_dsl.dialects import memref, vector
from transform_dsl.dialects.shapes import memref_type
from transform_dsl.execute.batching.arrays import Array, scalar
from transform_dsl.execute.batching.windows import Offset, is_row_major, row_major
from transform_dsl.execute.buffers import View
from transform_dsl.execute.dtypes import Plane
from transform_dsl.execute.faults import CannotRun, Fault
from transform_dsl.execute.machine import Machine, check_shape, rule
from transform_dsl.execute.rules.tensors import checked_sizes, new_shape, shape_from, window_of
from transform_dsl.ir import MemRefType


def _checked(view: View, type: MemRefType) -> View:
    """Compiled code takes the sizes, strides and offset that a type states on trust."""
    check_shape(view.shape, type.shape, "a result")
    if type.strided and 0 not in view.shape:
        item = view.item_size
        strides = type.strided.strides if type.layout else row_major(view.shape)
        if any(
            size > 1 and wanted not in (None, have // item)
            for size, have, wanted in zip(view.shape, view.strides, strides)
        ):
            raise Fault(
                "shape", f"gives a memref with the strides {[each // item for each in view.strides]} as a {type}"
            )
        for offset in {view.start.low // item, view.start.high // item} - {type.strided.offset}:
            if type.strided.offset is not None:
                raise Fault("shape", f"gives a memref at the offset {offset} as a {type}")
    return view


@rule(memref.Cast, memref.AssumeAlignment)
def cast(op: memref.Cast | memref.AssumeAlignment, m: Machine) -> Array:
    return _checked(m.view(op.source), memref_type(op.result))


@rule(memref.SubView)
def subview(op: memref.SubView, m: Machine) -> Array:
    source, (window, shape) = m.view(op.source), window_of(op, m)
    window.check(source.shape)
    part = source.part(m.batch, window)
    return _checked(part.with_layout(part.start, shape, [part.strides[dim] for dim in op.kept_dims]), op.type)


@rule(memref.Transpose)
def transpose(op: memref.Transpose, m: Machine) -> Array:
    source = m.view(op.source)
    shape, strides = ([each[dim] for dim in op.permutation] for each in (source.shape, source.strides))
    return source.with_layout(source.start, shape, strides)


@rule(memref.CollapseShape)
def collapse_shape(op: memref.CollapseShape, m: Machine) -> Array:
    source, shape, strides = m.view(op.source), [], []
    for group in op.groups:
        real = [dim for dim in group if source.shape[dim] != 1] or group[-1:]
        sizes, step = [source.shape[dim] for dim in real], source.strides[real[-1]]
        if 0 not in source.shape and [source.strides[dim] for dim in real] != [
            step * each for each in row_major(sizes)
        ]:
            raise Fault("shape", f"joins dims {list(group)}, which do not follow one another in memory")
        shape.append(math.prod(sizes))
        strides.append(step)
    if not op.groups:
        check_shape(source.shape, [1] * len(source.shape), "a source")
    return _checked(source.with_layout(source.start, shape, strides), op.type)


@rule(memref.ExpandShape)
def expand_shape(op: memref.ExpandShape, m: Machine) -> Array:
    source, shape = m.view(op.source), checked_sizes(op.sizes, m)
    groups = [[shape[dim] for dim in group] for group in op.groups]
    check_shape(source.shape, list(map(math.prod, groups)), "a source")
    strides = [step * each for step, sizes in zip(source.strides, groups) for each in row_major(sizes)]
    return _checked(source.with_layout(source.start, shape, strides or [source.item_size] * len(shape)), op.type)


def _contiguous(source: View, shape: list[int] | tuple[int, ...]) -> View:
    return source.with_layout(source.start, shape, [source.item_size * each for each in row_major(shape)])


@rule(memref.Reshape)
def reshape(op: memref.Reshape, m: Machine) -> Array:
    source, shape = m.view(op.source), new_shape(op, m)
    if math.prod(shape) != math.prod(source.shape):
        raise Fault("shape", f"cannot give a memref of shape {list(source.shape)} the shape {shape}")
    return _checked(_contiguous(source, shape), op.type)


@rule(memref.ReinterpretCast)
def reinterpret_cast(op: memref.ReinterpretCast, m: Machine) -> Array:
    source = m.view(op.source)
    start = Offset.at(0).advanced(m.batch, m.offsets(op.offsets), [source.item_size])
    strides = [source.item_size * stride for stride in m.sizes(op.strides)]
    return _checked(source.with_layout(start, checked_sizes(op.sizes, m), strides), op.type)


@rule(memref.View)
def view_bytes(op: memref.View, m: Machine) -> Array:
    source, shift = m.view(op.source), m.control_values(op.byte_shift)
    size, shape = op.type.element.byte_size, shape_from(op.type, op.dynamic_sizes, m)
    typed = _contiguous(replace(source, element=op.type.element, lanes=op.type.lanes or ()), shape)
    if shift.min() < 0 or shift.max() + math.prod(shape) * typed.item_size * size > source.shape[0]:
        raise Fault("bounds", f"is out of bounds: it does not fit in the {source.shape[0]} bytes of its source")
    start, remainder = np.divmod(source.start.indices + shift, size)
    if remainder.any():
        raise CannotRun(f"has a byte shift that is no multiple of {size}, the size of an element")
    return replace(typed, start=Offset.of(np.asarray(start)))


@rule(vector.TypeCast)
def type_cast(op: vector.TypeCast, m: Machine) -> Array:
    source = m.view(op.source)
    if not is_row_major(source.shape, [stride // source.item_size for stride in source.strides]):
        raise Fault("shape", "needs a contiguous source")
    return _contiguous(replace(source, lanes=op.type.lanes or ()), op.type.static_shape)


@rule(memref.ExtractStridedMetadata)
def metadata(op: memref.ExtractStridedMetadata, m: Machine) -> list[Array]:
    source, type = m.view(op.source), memref_type(op.source)
    stated = type.strided.strides if type.strided else [None] * type.rank
    # A dim of size 1 may have any stride, and compiled code reads the one in the type.
    strides = [have // source.item_size if known is None else known for have, known in zip(source.strides, stated)]
    numbers: list[Plane | int] = [source.start.indices // source.item_size, *source.shape, *strides]
    return [source.with_layout(Offset.at(0), (), ()), *map(scalar, numbers)]


@rule(memref.AlignedPointer)
def aligned_pointer(op: memref.AlignedPointer, m: Machine) -> Array:
    return scalar(m.view(op.source).buffer.address)
