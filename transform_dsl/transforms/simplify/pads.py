"""Patterns that leave the work of a pad to the vector transfers next to it, which can run out of bounds."""

from __future__ import annotations

import math
from typing import TypeGuard

from transform_dsl.analysis.windows import Window
from transform_dsl.dialects import tensor
from transform_dsl.dialects.arith import constant_int
from transform_dsl.dialects.vector import Mask, TransferRead, TransferWrite
from transform_dsl.ir import AffineMap, VectorType
from transform_dsl.rewrite import Outcome, Patterns, Rewriter
from transform_dsl.transforms.common.sizes import emit_value
from transform_dsl.transforms.common.tensors import emit_padding_value
from transform_dsl.transforms.vectorize.lanes import MAX_LANES
from transform_dsl.transforms.vectorize.views import stores_bits


def _pads_the_end(op: object) -> TypeGuard[tensor.Pad]:
    return isinstance(op, tensor.Pad) and op.uniform_value is not None and all(constant_int(n) == 0 for n in op.low)


def _can_bypass(pad: tensor.Pad, op: TransferRead | TransferWrite) -> bool:
    """Whether the transfer has no mask and runs along each padded dim. Only those dims may be out of bounds."""
    padded = {dim for dim, high in enumerate(pad.high) if constant_int(high) != 0}
    return op.mask is None and not isinstance(op.parent_op, Mask) and padded <= set(op.map.positions)


def _unchecked(op: TransferRead | TransferWrite) -> tuple[bool, ...]:
    """`in_bounds` with every dim of the tensor open to doubt. A broadcast dim is always in bounds."""
    return tuple(place is None for place in op.map.positions)


def read_of_pad(op: TransferRead, rw: Rewriter) -> Outcome:
    pad = op.source.owner
    if not _pads_the_end(pad) or not _can_bypass(pad, op) or not all(op.in_bounds):
        return None
    return rw.add(op.copy_with(source=pad.source, padding=emit_padding_value(rw, pad), in_bounds=_unchecked(op)))


def cropped_write_to_pad(op: tensor.ExtractSlice, rw: Rewriter) -> Outcome:
    """A write to a padded tensor whose padding is then cut off again."""
    write = op.source.owner
    if not isinstance(write, TransferWrite) or not _pads_the_end(pad := write.dest.owner) or len(op.source.uses) != 1:
        return None
    if not _can_bypass(pad, write) or op.type != pad.source.type or not Window.of(op).equals(Window.whole(pad.source)):
        return None
    return rw.add(write.copy_with(dest=pad.source, in_bounds=_unchecked(write)))


def insertion_of_pad(op: tensor.InsertSlice, rw: Rewriter) -> Outcome:
    pad, type = op.source.owner, op.source.type
    if not _pads_the_end(pad) or not type.is_static or not type.rank or any(constant_int(n) != 1 for n in op.strides):
        return None
    if not 0 < math.prod(type.static_shape) <= MAX_LANES or stores_bits(op.source):
        return None
    padding, origin, identity = emit_padding_value(rw, pad), [rw.constant(0)] * type.rank, AffineMap.identity(type.rank)
    assert padding is not None
    lanes = VectorType(type.static_shape, type.element)
    read = rw.emit(TransferRead(pad.source, origin, padding, lanes, identity, (False,) * type.rank))
    offsets, layout = [emit_value(rw, n) for n in op.offsets], AffineMap.projection(len(op.offsets), op.kept_dims)
    return rw.add(TransferWrite(read, op.dest, offsets, layout, (True,) * type.rank))


PADS_INTO_TRANSFERS = Patterns(read_of_pad, cropped_write_to_pad, insertion_of_pad)
