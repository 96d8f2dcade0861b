"""Loads and stores of items and of contiguous vectors, and atomic updates."""

from __future__ import annotations

import math

import numpy as np

from transform_dsl.dialects import affine, memref, vector
from transform_dsl.dialects.affine.accesses import AffineAccess
from transform_dsl.dialects.interfaces import Access
from transform_dsl.execute.batching.arrays import Array, Sizes, expanded, selected
from transform_dsl.execute.batching.batch import uniform
from transform_dsl.execute.batching.windows import Offset, Window, placed, read, write
from transform_dsl.execute.buffers import load
from transform_dsl.execute.domains.operations import atomic_operation
from transform_dsl.execute.dtypes import signed
from transform_dsl.execute.machine import Machine, rule
from transform_dsl.execute.reductions import accumulate
from transform_dsl.execute.rules.indexing import positions
from transform_dsl.execute.rules.transfers import Lanes, active_window, mask_of, scattered_places, write_lanes


def _box(op: Access, extent: Sizes) -> Sizes:
    """The sizes of a vector of this shape along the memref's dims."""
    rank = op.memref.type.rank
    return ((1,) * rank + extent)[len(extent) :]


def _window(op: Access, m: Machine, extent: Sizes | None = None) -> Window:
    if isinstance(op, AffineAccess):
        active = True if m.active is None else m.active
        offsets = [Offset.of(np.asarray(index * active)) for index in positions(op.map, op.indices, m)]
    else:
        offsets = m.offsets(op.indices)
    return Window(offsets, _box(op, tuple(op.extent) if extent is None else extent))


@rule(memref.Load, affine.Load, vector.Load, affine.VectorLoad)
def load_item(op: Access, m: Machine) -> Array:
    shape = op.result.type.static_shape
    if m.active is not None and not m.active.any():
        return m.undefined(op.result.type, shape)
    return m.read(op.memref, _window(op, m)).reshaped(shape)


@rule(memref.Store, affine.Store, vector.Store, affine.VectorStore)
def store_item(op: Access, m: Machine) -> list[Array]:
    m.store(m.view(op.memref), _window(op, m), m.whole(op.operands[0]))
    return []


@rule(memref.AtomicRMW, memref.GenericAtomicRMW)
def atomic_update(op: memref.AtomicRMW | memref.GenericAtomicRMW, m: Machine) -> Array:
    view, window = m.view(op.memref), _window(op, m)
    old = load(m.batch, view, window, is_atomic=True).reshaped(op.result.type.static_shape)
    if isinstance(op, memref.GenericAtomicRMW):
        result = new = m.expose(m.run(op.body, [m.expose(old)])[0])
    else:
        combiner, term = atomic_operation(op.kind, op.result.type.element), m.operand(op.value)
        result, new = old, accumulate(m, combiner, old, term) if combiner else term
    m.store(view, window, new, is_atomic=True)
    return result


def _active_lanes(op: vector.MaskedLoad | vector.MaskedStore | vector.Scatter, m: Machine) -> list[int]:
    count = math.prod(shape := m.shape(op.mask))
    lanes = expanded(Array(m.control_values(op.mask), shape).reshaped([count]).data, (count,))
    return [lane for lane in range(count) if uniform(lanes[..., lane])]


def _lane(vector: Array, lane: int, m: Machine) -> Array:
    return read(m.batch, vector.reshaped([math.prod(vector.shape)]), Window([lane], [1]))


@rule(vector.MaskedLoad)
def masked_load(op: vector.MaskedLoad, m: Machine) -> Array:
    result = m.operand(op.passthru)
    if op.name == "vector.expandload":
        lanes, shape = _active_lanes(op, m), result.shape
        items, result = m.read(op.memref, _window(op, m, (len(lanes),))), result.reshaped([math.prod(shape)])
        for item, lane in enumerate(lanes):
            result = write(m.batch, result, Window([lane], [1]), _lane(items, item, m))
        return result.reshaped(shape)
    sizes = _box(op, result.shape)
    window, mask = active_window(Lanes(sizes, [], []), op.indices, m.shape(op.memref), mask_of(op.mask, m), m)
    piece, background = m.read(op.memref, window), result.reshaped(sizes)
    if mask is not None:
        piece = selected(m.batch, mask, piece, read(m.batch, background, Window.whole(piece.shape)))
    return placed(m.batch, piece, [0] * len(sizes), background).reshaped(result.shape)


@rule(vector.MaskedStore)
def masked_store(op: vector.MaskedStore, m: Machine) -> Array | list[Array]:
    value = m.whole(op.value)
    if op.name == "vector.maskedstore":
        lanes = Lanes(_box(op, value.shape), [], [])
        return write_lanes(op.memref, op.indices, lanes, value, mask_of(op.mask, m), m)
    first = _window(op, m, ())
    for item, lane in enumerate(_active_lanes(op, m)):
        last = first.offsets[-1].advanced(m.batch, [Offset.at(item)], [1])
        m.store(m.view(op.memref), Window([*first.offsets[:-1], last], first.sizes), _lane(value, lane, m))
    return []


@rule(vector.Scatter)
def scatter(op: vector.Scatter, m: Machine) -> Array:
    """Of two lanes with one offset, the later wins."""
    shape, offsets, value, places = m.shape(op.dest), m.operand(op.offsets), m.whole(op.value), {}
    for lane in _active_lanes(op, m):
        offset = signed(m.steering(_lane(offsets, lane, m).reshaped(())), op.offsets.type.element)
        place = scattered_places(op.dest, op.indices, Array(offset), np.asarray(True), m)
        places[lane] = Window(
            [Offset.of(np.asarray(index)) for index in np.unravel_index(place, shape)], [1] * len(shape)
        )
    dest = m.take(op.dest)
    for lane, window in places.items():
        dest = m.write(dest, window, _lane(value, lane, m))
    return dest
