"""Moves between tensors and vectors. Lanes that are masked off or out of bounds touch no memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from transform_dsl.analysis import bounds
from transform_dsl.dialects import vector
from transform_dsl.dialects.misc import Poison
from transform_dsl.dialects.vector.transfers import keeps_to_row
from transform_dsl.ir import I1, I32, ONE, ZERO, Const, Expr, Role, inverse_permutation
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.emitter import Emitter, Lowered, rule
from transform_dsl.native.codegen.lanes import Lanes, register_width
from transform_dsl.native.codegen.memory import views
from transform_dsl.native.codegen.memory.views import View, from_memory, to_memory
from transform_dsl.native.codegen.registers import FALSE, TRUE, Reg, literal, memory_type, register_type
from transform_dsl.native.codegen.rules.grouped import is_only_broadcast
from transform_dsl.native.codegen.rules.reductions import mask_around, reduce_all
from transform_dsl.native.codegen.rules.vectors import counting

_ALIGNMENT = literal(1, "i32")


class _Region(NamedTuple):
    """The memory under a vector, with its dims in the tensor's order. Elements past `limits` are not touched."""

    view: View
    shape: tuple[int, ...]
    limits: Sequence[Expr]
    mask: Lanes | None = None  # a further mask, of any form
    width: int | None = None  # the most elements in one load or store, if not a register's count of 32-bit lanes


class _Piece(NamedTuple):
    """One load or store: `used` adjacent elements, from element `first` of the region on."""

    address: Reg
    first: int
    used: int
    active: Reg  # whether its row is within the limits
    mask: Reg | None  # None if `active` covers all its lanes


def _region(op: vector.TransferRead | vector.TransferWrite, e: Emitter, view: View, shape: Sequence[int]) -> _Region:
    b, point = e.b, e.indices(op.indices)
    moved = sorted((dim, axis) for axis, dim in enumerate(op.map.positions) if dim is not None)
    dims, sizes = [dim for dim, _ in moved], tuple(shape[axis] for _, axis in moved)
    given = op.mask or mask_around(op)
    prefix = e.prefix_mask(given) if given and dims else None
    mask = e.registers.map(b.freeze, e.vector(given)).reshape(sizes) if given and not prefix else None
    limits = e.indices(sizes)
    if prefix:
        limits = [bounds.minimum(size, limit) for size, limit in zip(limits, prefix.limits)]
    for k, (dim, axis) in enumerate(moved):
        if not op.in_bounds[axis]:
            limits[k] = bounds.minimum(limits[k], view.sizes[dim] - point[dim])
    reach = limits if mask is None else [bounds.minimum(*pair) for pair in zip(limits, _mask_extents(e, mask))]
    if mask is not None and not dims:
        reach = [indices.as_size(b.cast("zext", reduce_all(e, "or", I1, mask), "i64"), 1)]
    counts = dict(zip(dims, reach))
    for dim, (start, size) in enumerate(zip(point, view.sizes)):
        e.require_within(op, dim, start, counts.get(dim, ONE), size, reach)
    return _Region(view.window(point, view.sizes).with_dims(dims), sizes, limits, mask)


def _with_groups_merged(e: Emitter, region: _Region) -> _Region:
    """Rows of narrow elements that fill 32 bits each, and follow each other in memory, as one row."""
    view, shape, limits = region.view, list(region.shape), list(region.limits)
    dims = [dim for dim, size in enumerate(shape) if size != 1][-2:]
    if len(dims) < 2 or region.mask is not None or shape[dims[1]] * view.element.byte_size != 4:
        return region
    outer, inner = dims
    group = Const(shape[inner])
    if (view.strides[outer], view.strides[inner], limits[inner]) != (group, ONE, group):
        return region
    shape[inner], limits[inner] = shape[outer] * group.value, limits[outer] * group.value
    shape[outer], limits[outer] = 1, ONE
    return _Region(view, tuple(shape), limits, width=e.registers.width * group.value)


def _mask_extents(e: Emitter, mask: Lanes) -> Iterator[Expr]:
    """For each dim, one more than the last index at which the mask is set."""
    for dim, size in enumerate(mask.shape):
        ends = counting(e, 1, size, "i32").reshape(-1, *[1] * (mask.ndim - dim - 1))
        where_set = e.registers.map(e.b.select, mask, ends, e.registers.scalar(literal(0, "i32")))
        yield indices.as_size(e.b.cast("zext", reduce_all(e, "maxsi", I32, where_set), "i64"), size)


def _pieces(e: Emitter, region: _Region) -> Iterator[_Piece]:
    """The pieces that may be touched. Where rows are not contiguous, each element is a piece."""
    b, view, shape, limits = e.b, region.view, region.shape, list(region.limits)
    length, limit, rows = 1, ONE, list(shape)
    inner = max((dim for dim, size in enumerate(shape) if size != 1), default=None)
    if inner is not None and view.strides[inner] == ONE:
        length, limit, limits[inner], rows[inner] = shape[inner], limits[inner], ONE, 1
    origin, flat_mask = view.address(b), None if region.mask is None else region.mask.ravel().tolist()
    for number, row in enumerate(np.ndindex(*rows)):
        active = e.below(row, limits)
        distance = sum((stride * index for stride, index in zip(view.strides, row)), ZERO)
        for start, count in e.registers.cuts(length, region.width):
            if active == FALSE or indices.at_most(b, limit, Const(start)) == TRUE:
                continue
            used, mask, first = count, None, number * length + start
            if isinstance(limit, Const):
                used = min(count, limit.value - start)
            elif indices.at_most(b, Const(start + count), limit) != TRUE:
                mask = e.first_lanes(limit - start, count, active)
            if flat_mask is not None:
                (chosen,) = e.registers.gather([flat_mask[first : first + used]])
                mask = _restricted(e, chosen, mask or e.first_lanes(Const(used), used, active))
            address = views.advance(b, views.advance(b, origin, view.element, distance), view.element, Const(start))
            if used == 1:
                yield _Piece(address, first, 1, mask or active, None)
                continue
            if mask is None and used != register_width(used) and b.target.has("avx512f"):
                mask = e.first_lanes(Const(used), used, active)  # one instruction, where LLVM would use several
            yield _Piece(address, first, used, active, mask)


def _read(e: Emitter, region: _Region, padding: Reg | None) -> Lanes:
    """Without a padding, the lanes that are not read are zero."""
    b, element = e.b, region.view.element
    stored = memory_type(element)
    filler = padding or literal(0, register_type(element))
    lanes = np.full(region.shape, e.registers.scalar(filler))
    for piece in _pieces(e, region):
        if piece.mask is not None:
            others = b.splat(to_memory(b, filler, element), piece.mask.lanes)
            name = f"llvm.masked.load.{others.overload}.p0"
            text = b.call_text(name, others.type, piece.address, _ALIGNMENT, piece.mask, others)
            loaded = from_memory(b, b.effect(text, stored, others.lanes), element)
        else:
            address = b.select(piece.active, piece.address, views.zeros(b))
            loaded = from_memory(b, b.load(address, stored, piece.used), element)
            loaded = b.select(piece.active, loaded, b.splat(padding, loaded.lanes)) if padding else loaded
        lanes.flat[piece.first : piece.first + piece.used] = e.registers.lanes(loaded, piece.used)
    return lanes


def _write(e: Emitter, region: _Region, lanes: Lanes) -> None:
    b, flat, pieces = e.b, lanes.ravel().tolist(), list(_pieces(e, region))
    for piece, reg in zip(pieces, e.registers.gather([flat[p.first : p.first + p.used] for p in pieces])):
        stored = to_memory(b, reg, region.view.element)
        if piece.mask is not None:
            name = f"llvm.masked.store.{stored.overload}.p0"
            b.line(b.call_text(name, "void", stored, piece.address, _ALIGNMENT, piece.mask))
        else:
            exact = stored if stored.lanes == piece.used else b.shuffle(range(piece.used), stored)
            b.only_if(piece.active, partial(b.store, exact, piece.address))


def _whole(view: View) -> _Region:
    return _Region(view, tuple(size.evaluate(()) for size in view.sizes), view.sizes)


def read_whole(e: Emitter, view: View) -> Lanes:
    """A view of static shape as a vector."""
    return _read(e, _whole(view), None)


def write_whole(e: Emitter, view: View, lanes: Lanes) -> None:
    _write(e, _whole(view), lanes)


def _axes_in_memory_order(op: vector.TransferRead | vector.TransferWrite) -> list[int]:
    """Broadcast axes come first."""
    positions = op.map.positions
    return sorted(range(len(positions)), key=lambda axis: -1 if (dim := positions[axis]) is None else dim)


@rule(vector.TransferRead)
def transfer_read(op: vector.TransferRead, e: Emitter) -> Lowered:
    padding = None if isinstance(op.padding.owner, Poison) else e.scalar(op.padding)
    region = _region(op, e, e.view(op.source), op.type.static_shape)
    if not is_only_broadcast(op.result):
        merged = _with_groups_merged(e, region)
    elif op.type.element.width >= 32 and e.b.target.is_x86:
        merged = region._replace(width=1)  # a broadcast from memory is a plain load, and one from a register a shuffle
    else:
        merged = region
    return _as_read(op, _read(e, merged, padding).reshape(region.shape))


def _as_read(op: vector.TransferRead, lanes: Lanes) -> Lanes:
    """Lanes in the tensor's order, transposed and broadcast as the op's map says."""
    shape, axes = op.type.static_shape, _axes_in_memory_order(op)
    return np.broadcast_to(lanes, [shape[axis] for axis in axes]).transpose(inverse_permutation(axes))


@rule(vector.TransferWrite)
def transfer_write(op: vector.TransferWrite, e: Emitter) -> None:
    lanes = e.vector(op.value)
    covers = op.mask is None and op.dest.type.shape == lanes.shape and op.map.is_identity
    keep = not (covers and all(index == ZERO for index in e.indices(op.indices)))
    view = e.placement.destination(op.result, op.operand_uses(Role.DEST), keep).view if op.results else e.view(op.dest)
    region = _with_groups_merged(e, _region(op, e, view, lanes.shape))
    _write(e, region, lanes.transpose(_axes_in_memory_order(op)))


@rule(vector.Gather)
def gather(op: vector.Gather, e: Emitter) -> Lowered:
    """Offsets count elements in row-major order, from the indices on."""
    b, view, mask = e.b, e.view(op.source), e.vector(op.mask)
    if around := mask_around(op):
        mask = e.registers.map(b.both, mask, e.vector(around))
    mask = e.registers.map(b.freeze, mask)
    point = e.indices(op.indices)
    if keeps_to_row(op.source.type):
        # A row that is out of bounds counts as empty, so that only an active lane fails.
        fits = (indices.fits(b, index, ONE, size) for index, size in zip(point[:-1], view.sizes))
        length = b.select(reduce(b.both, fits), indices.emit(b, view.sizes[-1]), literal(0, "i64"))
        view = view.window([*point[:-1], ZERO], [*view.sizes[:-1], indices.as_size(length)]).with_dims([-1])
        point = point[-1:]
    flat = view.collapsed([range(len(view.sizes))])
    copy = None if flat else e.placement.copy_of(view)
    if copy:
        flat = View.contiguous(copy.view.base, view.element, [indices.product(view.sizes)])
    assert flat is not None
    start = View.contiguous(view.base, view.element, view.sizes).position(point)
    for magnitude in (start, -start, flat.sizes[0]):
        indices.require_at_most(b, magnitude, Const(indices.GREATEST))
    first, size = (e.registers.scalar(indices.emit(b, expr)) for expr in (start, flat.sizes[0]))
    offsets = e.registers.map(lambda offset: b.freeze(b.resize(offset, 64)), e.vector(op.offsets))
    positions = e.registers.map(partial(b.binary, "add"), offsets, first)
    strays = e.registers.map(lambda at, n, on: b.both(on, b.compare("uge", at, n)), positions, size, mask)
    is_inside = b.select(reduce_all(e, "or", I1, strays), FALSE, TRUE)
    e.require(is_inside, "bounds", op, "reaches out of bounds of its {} elements", flat.sizes[0])
    operands = map(e.registers.split, (positions, mask, e.vector(op.passthru)))
    pieces = [_gather_piece(e, flat, *piece) for piece in zip(e.registers.counts(mask.shape), *operands)]
    if copy:
        copy.buffer.release()
    return e.registers.join(pieces, mask.shape)


def _gather_piece(e: Emitter, flat: View, count: int, positions: Reg, mask: Reg, passthru: Reg) -> Reg:
    b, stored = e.b, memory_type(flat.element)
    distances = b.binary("mul", positions, b.splat(indices.emit(b, flat.strides[0]), positions.lanes))
    addresses = b.offset(flat.address(b), stored, distances)
    if count == 1:
        loaded = b.load(b.select(mask, addresses, views.zeros(b)), stored)
        return b.select(mask, from_memory(b, loaded, flat.element), passthru)
    others, active = to_memory(b, passthru, flat.element), _restricted(e, mask, e.first_lanes(Const(count), count))
    name = f"llvm.masked.gather.{others.overload}.{addresses.overload}"
    text = b.call_text(name, others.type, addresses, _ALIGNMENT, active, others)
    return from_memory(b, b.effect(text, stored, others.lanes), flat.element)


def _restricted(e: Emitter, mask: Reg, allowed: Reg) -> Reg:
    """A select and not an `and`, since the mask's spare lanes may be poison."""
    return e.b.select(allowed, mask, literal(0, "i1", mask.lanes))


@rule(vector.Mask)
def masked(op: vector.Mask, e: Emitter) -> None:
    """The rule of the masked op applies the mask, which it finds with `mask_around`."""
    if op.masked:
        e.emit(op.masked)
    for result, value in zip(op.results, op.body.yielded):
        lanes = e.vector(value)
        if op.passthru:
            active = e.vector(op.mask)
            active = _as_read(op.masked, active) if isinstance(op.masked, vector.TransferRead) else active
            lanes = e.registers.map(e.b.select, active, lanes, e.vector(op.passthru))
        e.bind(result, lanes)
