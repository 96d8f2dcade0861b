"""Patterns that keep values in registers: views fold into reads and writes, and writes are forwarded to reads."""

from __future__ import annotations

from transform_dsl.analysis import bounds
from transform_dsl.analysis.windows import Window
from transform_dsl.dialects import tensor, vector
from transform_dsl.dialects.arith import Arith, Constant, uniform_constant
from transform_dsl.ir import Op, Scalar, Value
from transform_dsl.rewrite import EDITED, Outcome, Patterns, Rewriter
from transform_dsl.transforms.common.reshapes import View
from transform_dsl.transforms.vectorize.access import (
    Access,
    Read,
    Write,
    access_of,
    emit_overlaid,
    emit_read,
    emit_taken,
    emit_write,
    is_same_slice,
    padding_of,
)
from transform_dsl.transforms.vectorize.values import (
    emit_blend,
    emit_broadcast,
    emit_reshape,
    fills,
    is_poison,
    mask_sizes,
    splat_source,
)
from transform_dsl.transforms.vectorize.views import beneath_views, inside_slice, stores_bits, through_view

_MAY_KNOW_CONTENTS = View | Write | Constant
_WRITES_SEARCHED = 32  # so that a read costs the same however long the chain of writes before it is


def _emit_uniform(rw: Rewriter, op: Read, access: Access, content: Value | Scalar) -> Value:
    value, padding = emit_broadcast(rw, content, op.result.type), padding_of(op)
    return value if padding is None else emit_blend(rw, access.active, value, padding)


def read_of_write(op: Read, rw: Rewriter) -> Outcome:
    """Forward a written value, or a splat constant, to a later read of the same elements."""
    if not isinstance(op.source.owner, _MAY_KNOW_CONTENTS) or (original := access_of(op)) is None:
        return None
    access = beneath_views(original)
    for _ in range(_WRITES_SEARCHED):
        if (content := uniform_constant(access.tensor)) is not None:
            return _emit_uniform(rw, op, original, content)
        write = access.tensor.owner
        if not isinstance(write, Write) or (written := access_of(write)) is None:
            return None
        if written.place_of(access) is not None:
            return emit_reshape(rw, emit_taken(rw, write.value, written, access, padding_of(op)), original.shape)
        if (splat := splat_source(write.value)) is not None and written.window.covers(access.window):
            return _emit_uniform(rw, op, original, splat)
        if not written.window.is_disjoint(access.window):
            return None
        access = beneath_views(access._replace(tensor=write.dest))
    return None


def read_of_view(op: Read, rw: Rewriter) -> Outcome:
    if not isinstance(op.source.owner, View) or (access := access_of(op)) is None:
        return None
    if (inner := through_view(access)) is None or (access.shape and stores_bits(op.source)):
        return None
    read = emit_read(rw, inner, padding_of(op))
    return read if inner.shape == access.shape else emit_reshape(rw, read.result, access.shape)


def write_of_read(op: Write, rw: Rewriter) -> Outcome:
    """Remove a write of what was just read from the same place."""
    read = op.value.owner
    if isinstance(read, Read) and read.source is op.dest and (access := access_of(op)) and access == access_of(read):
        return op.dest
    return None


def write_over_write(op: Write, rw: Rewriter) -> Outcome:
    """Merge two writes in a row, if the window of one lies within that of the other."""
    earlier = op.dest.owner
    if not isinstance(earlier, Write) or len(op.dest.uses) > 1 or earlier.parent is not op.parent:
        return None
    if (access := access_of(op)) is None or (written := access_of(earlier)) is None:
        return None
    if access.window.covers(written.window):
        rw.update(op, dest=earlier.dest)
        return EDITED
    if written.place_of(access) is None:
        return None
    return emit_write(rw, emit_overlaid(rw, earlier.value, written, op.value, access), written)


def _is_same_window(taken: object, put: tensor.InsertSlice) -> bool:
    return isinstance(taken, tensor.ExtractSlice) and taken.source is put.dest and is_same_slice(taken, put)


def insert_of_writes(op: tensor.InsertSlice, rw: Rewriter) -> Outcome:
    """Write straight to the insert's destination, if the writes fill the tile or update a slice of the same window."""
    moved: list[tuple[Value, Access]] = []
    tile = op.source
    while isinstance(write := tile.owner, Write) and len(tile.uses) == 1 and len(moved) < _WRITES_SEARCHED:
        written = access_of(write)
        if written is None or (target := inside_slice(written, op)) is None or (written.shape and stores_bits(tile)):
            return None
        moved.append((write.value, target))
        tile = write.dest
        if written.window.covers(Window.whole(op.source)) or _is_same_window(tile.owner, op):
            result = op.dest
            for value, target in reversed(moved):
                result = emit_write(rw, value, target._replace(tensor=result)).result
            return result
    return None


def needless_mask(op: vector.TransferRead | vector.TransferWrite, rw: Rewriter) -> Outcome:
    if op.mask is None or (sizes := mask_sizes(op.mask)) is None or not fills(sizes, op.mask.type.static_shape):
        return None
    rw.update(op, mask=None)
    return EDITED


def select_of_masked_read(op: Arith, rw: Rewriter) -> Outcome:
    """Turn a select of a scalar for the masked-off lanes of a read into the read's padding."""
    if op.name != "arith.select" or not isinstance(read := op.inputs[1].owner, vector.TransferRead):
        return None
    sizes, padding = mask_sizes(op.inputs[0]) if op.inputs[0].type.rank else None, splat_source(op.inputs[2])
    if sizes is None or padding is None or not is_poison(read.padding) or len(read.result.uses) > 1:
        return None
    if (access := access_of(read)) is None or (isinstance(padding, Value) and not padding.dominates(read)):
        return None
    limits = zip(sizes, access.active, access.shape)
    if not all(bounds.equal(size, active) or bounds.at_most(lanes, size) for size, active, lanes in limits):
        return None
    rw.update(read, padding=emit_broadcast(rw.before(read), padding, op.type.element))
    return read.result


def with_mask_operand(op: vector.Mask, rw: Rewriter) -> Op | None:
    """Replace a `vector.mask` around a transfer with the transfer's own mask operand, and give that transfer."""
    inner = op.masked
    if not isinstance(inner, vector.TransferRead | vector.TransferWrite) or inner.mask or op.passthru:
        return None
    rw.before(op).add(inner)
    rw.update(inner, mask=op.mask)
    rw.replace(op, inner)
    return inner


def masked_transfer(op: vector.Mask, rw: Rewriter) -> Outcome:
    return EDITED if with_mask_operand(op, rw) else None


TRANSFER_PATTERNS = Patterns(
    needless_mask,
    read_of_write,
    read_of_view,
    write_of_read,
    write_over_write,
    insert_of_writes,
    select_of_masked_read,
    masked_transfer,
)
