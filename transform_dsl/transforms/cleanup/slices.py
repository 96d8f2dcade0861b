"""Clean-ups of slices, element accesses and pads."""

from __future__ import annotations

from transform_dsl.analysis import bounds
from transform_dsl.analysis.windows import Window
from transform_dsl.dialects import tensor
from transform_dsl.dialects.arith import Constant, constant_int
from transform_dsl.ir import ONE, Dense, Scalar, Value
from transform_dsl.rewrite import EDITED, Outcome, Patterns, Rewriter
from transform_dsl.transforms.common.slices import fits
from transform_dsl.transforms.common.tensors import emit_cast, emit_sizes

Slice = tensor.ExtractSlice | tensor.SliceWrite


def same_window(first: Slice, second: Slice) -> bool:
    return Window.of(first).equals(Window.of(second))


def _covers(op: Slice, whole: Value) -> bool:
    if any(op.offsets) or len(op.kept_dims) != whole.type.rank:
        return False
    return Window.of(op).equals(Window.whole(whole))


def whole_slice(op: tensor.ExtractSlice, rw: Rewriter) -> Outcome:
    return emit_cast(rw, op.source, op.type) if _covers(op, op.source) else None


def slice_of_insertion(op: tensor.ExtractSlice, rw: Rewriter) -> Outcome:
    insert = op.source.owner
    if isinstance(insert, tensor.InsertSlice) and insert.kept_dims == op.kept_dims and same_window(insert, op):
        # A stride of 0 writes several elements to one place.
        is_kept = all(span.ascends or span.size == ONE for span in Window.of(insert))
        return emit_cast(rw, insert.source, op.type) if is_kept else None
    return None


def slice_of_slice(op: tensor.ExtractSlice, rw: Rewriter) -> Outcome:
    """Merge two slices. The first stays if it has other users, or is in an outer loop, where fusion may need it."""
    outer = op.source.owner
    if not isinstance(outer, tensor.ExtractSlice) or outer.parent is not op.parent or len(op.source.uses) != 1:
        return None
    window = Window.of(outer).compose(Window.of(op), outer.kept_dims)
    if not fits(outer.source.type.shape, window):
        return None
    sizes = list(outer.sizes)  # as they are written, since the type depends on which are static
    for dim, size in zip(outer.kept_dims, op.sizes):
        sizes[dim] = size
    offsets, strides = emit_sizes(rw, window.offsets), emit_sizes(rw, window.strides)
    rw.update(op, source=outer.source, offsets=offsets, sizes=sizes, strides=strides)
    return EDITED


def whole_insertion(op: tensor.InsertSlice, rw: Rewriter) -> Outcome:
    return emit_cast(rw, op.source, op.dest.type) if _covers(op, op.dest) else None


def insertion_that_changes_nothing(op: tensor.SliceWrite, rw: Rewriter) -> Outcome:
    read = op.source.owner
    writes_back = isinstance(read, tensor.ExtractSlice) and read.source is op.dest and same_window(read, op)
    return [op.dest for _ in op.results] if writes_back or 0 in op.sizes else None


def overwritten_insertion(op: tensor.InsertSlice, rw: Rewriter) -> Outcome:
    earlier = op.dest.owner
    if not isinstance(earlier, tensor.InsertSlice) or len(op.dest.uses) != 1 or not same_window(earlier, op):
        return None
    rw.update(op, dest=earlier.dest)
    return EDITED


def known_element(op: tensor.Extract, rw: Rewriter) -> Outcome:
    producer = op.source.owner
    if isinstance(producer, tensor.Insert) and bounds.all_equal(producer.indices, op.indices):
        return producer.value
    if not isinstance(producer, tensor.FromElements | Constant):
        return None
    position = 0
    for index, size in zip(map(constant_int, op.indices), op.source.type.static_shape):
        if index is None or not 0 <= index < size:
            return None
        position = position * size + index
    if isinstance(producer, tensor.FromElements):
        return producer.elements[position]
    element, held = op.result.type.element, producer.value
    if not isinstance(held, Dense) or len(held.data) < (position + 1) * element.byte_size:
        return None
    data = held.data[position * element.byte_size : (position + 1) * element.byte_size]
    return rw.add(Constant(Scalar(element, int.from_bytes(data, "little"))))


def pad_by_nothing(op: tensor.Pad, rw: Rewriter) -> Outcome:
    if op.nofold or any(amount != 0 for amount in (*op.low, *op.high)):
        return None
    return emit_cast(rw, op.source, op.type)


def concat_of_one(op: tensor.Concat, rw: Rewriter) -> Outcome:
    return emit_cast(rw, op.inputs[0], op.type) if len(op.inputs) == 1 else None


SLICES = Patterns(
    whole_slice,
    slice_of_insertion,
    slice_of_slice,
    whole_insertion,
    insertion_that_changes_nothing,
    overwritten_insertion,
    known_element,
    pad_by_nothing,
    concat_of_one,
)
