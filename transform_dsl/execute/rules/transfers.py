"""Moves between vectors and tensors or memrefs. Only active lanes are checked against the bounds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from transform_dsl.dialects import vector
from transform_dsl.dialects.vector.transfers import keeps_to_row
from transform_dsl.execute.batching.arrays import Array, Sizes, deepened, expanded, reserve_joint, selected
from transform_dsl.execute.batching.batch import uniform, uniform_if_cheap
from transform_dsl.execute.batching.windows import Offset, Window, padded, read
from transform_dsl.execute.buffers import View
from transform_dsl.execute.dtypes import Plane
from transform_dsl.execute.faults import Fault
from transform_dsl.execute.machine import Machine, rule
from transform_dsl.ir import Value

Transfer = vector.TransferRead | vector.TransferWrite


class Lanes(NamedTuple):
    """A transfer's vector, as the tensor sees it."""

    sizes: Sizes  # for each tensor dim
    vector_dims: list[int]  # those that are not broadcast, in the order of their tensor dims
    clipped: list[int]  # the tensor dims whose end it may run past


def lanes_of(op: Transfer) -> Lanes:
    shape = (op.type if isinstance(op, vector.TransferRead) else op.value.type).static_shape
    spanned = {dim: vector_dim for vector_dim, dim in enumerate(op.map.positions) if dim is not None}
    sizes = tuple(shape[spanned[dim]] if dim in spanned else 1 for dim in range(op.map.dim_count))
    return Lanes(sizes, [spanned[d] for d in sorted(spanned)], [d for d in spanned if not op.in_bounds[spanned[d]]])


def mask_of(value: Value | None, m: Machine) -> Array | None:
    """The mask, unless all its lanes are active."""
    if value is None or (lanes := m.control_values(value)).all():
        return None
    return Array(lanes, m.shape(value))


def active_window(
    lanes: Lanes, indices: Sequence[Value], shape: Sizes, mask: Array | None, m: Machine
) -> tuple[Window, Array | None]:
    """The box that holds the active lanes, and their mask in it unless they fill it."""
    offsets, sizes = m.offsets(indices), list(lanes.sizes)
    for dim in lanes.clipped:
        if offsets[dim].high + sizes[dim] > shape[dim]:
            sizes[dim] = uniform(np.asarray(np.clip(shape[dim] - m.control_values(indices[dim]), 0, sizes[dim])))
    if mask is None or 0 in sizes:
        return Window(offsets, sizes), None
    mask = read(m.batch, mask.reshaped(lanes.sizes), Window.whole(tuple(sizes)))
    for dim, size in enumerate(sizes):
        ends = uniform_if_cheap(_ends(mask.data, dim - len(sizes), size, len(sizes)))
        sizes[dim] = int(ends.max())
        if offsets[dim].high + sizes[dim] > shape[dim]:
            uniform(ends)
    mask = read(m.batch, mask, Window.whole(tuple(sizes)))
    return Window(offsets, sizes), None if mask.data.all() else mask


def _ends(lanes: Plane, axis: int, size: int, rank: int) -> Plane:
    """In each iteration, one past the last active lane along an axis."""
    used = lanes.any(tuple(other for other in range(-rank, 0) if other != axis))
    return np.asarray((used * np.arange(1, size + 1)).max(-1))


@rule(vector.TransferRead)
def transfer_read(op: vector.TransferRead, m: Machine, outer_mask: Array | None = None) -> Array:
    lanes = m.fact(lanes_of, op)
    window, mask = active_window(lanes, op.indices, m.shape(op.source), outer_mask or mask_of(op.mask, m), m)
    piece = m.read(op.source, window)
    if mask is not None:
        piece = selected(m.batch, mask, piece, m.operand(op.padding).broadcast(piece.shape))
    return as_vector(op, padded(m.batch, piece, lanes.sizes, m.operand(op.padding)), m)


def as_vector(op: vector.TransferRead, piece: Array, m: Machine) -> Array:
    """Lanes in the order of the tensor's dims, transposed and broadcast as the read's map says."""
    dims, shape = m.fact(lanes_of, op).vector_dims, op.type.static_shape
    return piece.reshaped([shape[dim] for dim in dims]).spread(dims, shape)


@rule(vector.TransferWrite)
def transfer_write(op: vector.TransferWrite, m: Machine, outer_mask: Array | None = None) -> Array:
    lanes = m.fact(lanes_of, op)
    value = m.whole(op.value).transposed(lanes.vector_dims)
    return write_lanes(op.dest, op.indices, lanes, value, outer_mask or mask_of(op.mask, m), m)


def write_lanes(
    dest: Value, indices: Sequence[Value], lanes: Lanes, value: Array, mask: Array | None, m: Machine
) -> Array:
    window, mask = active_window(lanes, indices, m.shape(dest), mask, m)
    whole, piece = m.take(dest), value.reshaped(lanes.sizes)
    if window.sizes != lanes.sizes:
        piece = read(m.batch, piece, Window.whole(window.sizes))
    if mask is not None:
        old = m.read(dest, window) if isinstance(whole, View) else read(m.batch, whole, window, copy=True)
        piece = selected(m.batch, mask, piece, old)
    return m.write(whole, window, piece)


@rule(vector.Gather)
def gather(op: vector.Gather, m: Machine, outer_mask: Array | None = None) -> Array:
    lanes = m.control_values(op.mask)
    return gathered(op, m, lanes if outer_mask is None else np.asarray(lanes & outer_mask.data))


def scattered_places(whole: Value, indices: Sequence[Value], offsets: Array, active: Plane, m: Machine) -> Plane:
    """The row-major position of each active lane of a gather or scatter. Offsets count from the indices on."""
    sizes, rank = m.shape(whole), len(offsets.shape)
    point = [m.control_values(index)[(..., *[None] * rank)] for index in indices]
    reserve_joint(m.batch, [*point, offsets.data, active], rank)

    def checked(point: Sequence[Plane], sizes: Sizes) -> list[Plane]:
        lanes = [np.where(active, index, 0) for index in point]
        Window([Offset(int(each.min()), int(each.max()), 0) for each in lanes], [1] * len(sizes)).check(sizes)
        return lanes

    if keeps_to_row(whole.type):
        checked([*point[:-1], point[-1] + offsets.data], sizes)
    start = np.asarray(0)
    for index, size in zip(point, sizes):
        start = np.asarray(start * size + index)
    return checked([start + offsets.data], (math.prod(sizes),))[0]


def gathered(op: vector.Gather, m: Machine, active: Plane) -> Array:
    source, offsets, passthru = m.operand(op.source), m.integers(op.offsets), m.operand(op.passthru)
    shape = offsets.shape
    if not active.any():
        return passthru
    if offsets.undefined is not None and (offsets.undefined & active).any():
        raise Fault("undefined", "has an undefined offset in an active lane")
    places = scattered_places(op.source, op.indices, Array(offsets.data, shape), active, m)
    places, count = Array(places, shape).reshaped([math.prod(shape)]).data, math.prod(source.shape)

    def picked(plane: Plane) -> Plane:
        ndim = max(plane.ndim, places.ndim)
        return np.take_along_axis(deepened(expanded(plane, (count,)), ndim), deepened(places, ndim), -1)

    found = source.reshaped([count]).moved(picked, (math.prod(shape),)).reshaped(shape)
    return selected(m.batch, Array(active, shape), found, passthru)
