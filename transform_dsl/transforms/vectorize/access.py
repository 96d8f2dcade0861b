"""Which elements of a tensor a vector or a scalar is read from or written to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import expression, extent, remembered
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.dialects import tensor, vector
from transform_dsl.ir import ONE, AffineMap, Expr, Op, Value
from transform_dsl.ir.affine import number
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.cleanup.slices import same_window
from transform_dsl.transforms.common.sizes import emit_value
from transform_dsl.transforms.vectorize.values import (
    emit_blend,
    emit_mask,
    emit_part,
    emit_reordered,
    emit_reshape,
    fills,
    lanes_type,
    mask_sizes,
)

Read = vector.TransferRead | tensor.Extract
Write = vector.TransferWrite | tensor.Insert
_ACCESSES = Read | Write
_TRANSFERS = vector.TransferRead | vector.TransferWrite


class Access(NamedTuple):
    """A window of a tensor that is held in a vector, or in a scalar. Lanes past the window's sizes are masked off."""

    tensor: Value
    window: Window
    dims: tuple[int, ...]  # the tensor dim that each vector dim runs along
    shape: tuple[int, ...]

    def lanes(self, dim: int) -> int:
        return self.shape[self.dims.index(dim)] if dim in self.dims else 1

    @property
    def active(self) -> list[Expr]:
        """The window's size along each vector dim."""
        return [self.window[dim].size for dim in self.dims]

    def place_of(self, part: Access) -> list[int] | None:
        """For each tensor dim, the lane at which `part` starts, if it lies within this access."""
        if part[1:] == self[1:]:
            return [0] * len(self.window)
        starts = []
        for dim, (span, inner) in enumerate(zip(self.window, part.window)):
            start = bounds.known_value(inner.offset - span.offset)
            if start is None or not 0 <= start <= self.lanes(dim) - part.lanes(dim):
                return None
            if not bounds.at_most(inner.size + start, span.size):
                return None
            starts.append(start)
        return starts


def access_of(op: object) -> Access | None:
    """What a read or write touches, if that is a box known to lie in bounds, with one lane for each element."""
    if not isinstance(op, _ACCESSES) or isinstance(op.parent_op, vector.Mask):
        return None
    return remembered(op.results[0], _access_of)


def _access_of(result: Value) -> Access | None:
    op = result.owner
    assert isinstance(op, _ACCESSES)
    base = op.source if isinstance(op, Read) else op.dest
    offsets, sizes = list(map(expression, op.indices)), [ONE] * base.type.rank
    if not isinstance(op, _TRANSFERS):
        return Access(base, Window(map(Span, offsets, sizes)), (), ())
    dims, shape = op.map.projected_dims, (op.type if isinstance(op, Read) else op.value.type).static_shape
    kept = mask_sizes(op.mask) if op.mask else ()
    if not dims or kept is None:
        return None
    masked = dict(zip(sorted(dims), kept))
    for dim, lanes, in_bounds in zip(dims, map(number, shape), op.in_bounds):
        size = sizes[dim] = masked[dim] if masked and not bounds.at_most(lanes, masked[dim]) else lanes
        is_inside = in_bounds or bounds.at_most(offsets[dim] + size, extent(base, dim))
        if not is_inside or not bounds.at_most(size, lanes):
            return None
    return Access(base, Window(map(Span, offsets, sizes)), dims, shape)


def is_same_slice(op: tensor.ExtractSlice | tensor.InsertSlice, insert: tensor.InsertSlice) -> bool:
    small = op.type if isinstance(op, tensor.ExtractSlice) else op.source.type
    return small == insert.source.type and same_window(op, insert)


def padding_of(op: Read) -> Value | None:
    return op.padding if isinstance(op, vector.TransferRead) else None


def _emit_transfer_mask(rw: Rewriter, access: Access) -> Value | None:
    if access.active == list(map(number, access.shape)):
        return None
    dims = sorted(access.dims)
    return emit_mask(rw, [access.window[dim].size for dim in dims], [access.lanes(dim) for dim in dims])


def emit_read(rw: Rewriter, access: Access, padding: Value | None = None) -> Op:
    """Emit a read. With no `padding`, masked-off lanes are poison, so later rewrites may put anything there."""
    source = access.tensor
    indices = [emit_value(rw, span.offset) for span in access.window]
    if not access.shape:
        return rw.add(tensor.Extract(source, indices))
    padding = padding or rw.poison(source.type.element)
    type, layout = lanes_type(access.shape, source.type.element), AffineMap.projection(source.type.rank, access.dims)
    mask = _emit_transfer_mask(rw, access)
    return rw.add(vector.TransferRead(source, indices, padding, type, layout, [True] * type.rank, mask))


def emit_write(rw: Rewriter, value: Value, access: Access) -> Op:
    """Emit a write. The shape of `value` may differ from that of the access in unit dims."""
    value, dest = emit_reshape(rw, value, access.shape), access.tensor
    indices = [emit_value(rw, span.offset) for span in access.window]
    if not access.shape:
        return rw.add(tensor.Insert(value, dest, indices))
    layout, mask = AffineMap.projection(dest.type.rank, access.dims), _emit_transfer_mask(rw, access)
    return rw.add(vector.TransferWrite(value, dest, indices, layout, [True] * len(access.dims), mask))


def _emit_along(rw: Rewriter, value: Value, access: Access, dims: Sequence[int]) -> Value:
    """The access's vector with a dim for each of the tensor's `dims`, which include all those with several lanes."""
    long = [dim for dim in access.dims if access.lanes(dim) > 1]
    order = [dim for dim in dims if dim in long]
    if order != long:
        value = emit_reordered(rw, emit_reshape(rw, value, [access.lanes(dim) for dim in long]), long, order)
    return emit_reshape(rw, value, [access.lanes(dim) for dim in dims])


def emit_taken(rw: Rewriter, value: Value, held: Access, part: Access, padding: Value | None = None) -> Value:
    """What a read of `part` gives, if `value` was written to `held` and `part` lies within that."""
    if part[1:] != held[1:]:
        starts, shape = held.place_of(part) or (), tuple(map(part.lanes, held.dims))
        value = emit_part(rw, value, [starts[dim] for dim in held.dims], shape)
        value = _emit_along(rw, value, held._replace(shape=shape), part.dims)
    return value if padding is None else emit_blend(rw, part.active, value, padding)


def emit_overlaid(rw: Rewriter, value: Value, held: Access, update: Value, part: Access) -> Value:
    """The contents of `held` after `value` is written to it, and then `update` to `part`, which lies within it."""
    if part[1:] == held[1:]:
        return update
    starts = held.place_of(part) or ()
    # Lanes past the end of `held` are masked off anyway.
    sizes = [
        lanes if bounds.at_most(held.window[dim].size, part.window[dim].size + starts[dim]) else part.window[dim].size
        for dim, lanes in zip(part.dims, part.shape)
    ]
    if not fills(sizes, part.shape):
        update = emit_blend(rw, sizes, update, emit_taken(rw, value, held, part))
    update = _emit_along(rw, update, part, held.dims)
    if update.type == value.type:
        return update
    return rw.emit(vector.InsertStridedSlice(update, value, [starts[dim] for dim in held.dims]))
