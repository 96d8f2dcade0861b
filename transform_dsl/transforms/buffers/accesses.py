"""Rewrites each kind of load or store as memref.load, memref.store and vector transfers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from transform_dsl.analysis.aliases import is_memref
from transform_dsl.analysis.symbolic import extents
from transform_dsl.dialects import affine, memref, tensor, vector
from transform_dsl.dialects.affine.accesses import AffineAccess
from transform_dsl.dialects.arith import lanewise
from transform_dsl.dialects.interfaces import Access
from transform_dsl.dialects.shapes import memref_type
from transform_dsl.dialects.vector.transfers import keeps_to_row
from transform_dsl.ir import INDEX, AffineMap, Op, Type, Value, VectorType
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.buffers.control import emit_atomic_kind, emit_if, emit_results
from transform_dsl.transforms.common.loops import close_nest, open_nest
from transform_dsl.transforms.common.tensors import emit_sizes

ATOMICS = (memref.AtomicRMW, memref.GenericAtomicRMW)


def lower_access(op: Op, rw: Rewriter) -> None:
    """Any other op stays. An atomic becomes a load and a store, so the loops around it must run in order."""
    rw = rw.before(op)
    if isinstance(op, memref.Prefetch | affine.Prefetch):
        rw.erase(op)
    elif isinstance(op, ATOMICS):
        old = rw.emit(memref.Load(op.memref, op.indices))
        if isinstance(op, memref.AtomicRMW):
            result, new = old, emit_atomic_kind(rw, op.kind, old, op.value)
        else:
            result = new = rw.inline(op.body, [old])[0]
        rw.add(memref.Store(new, op.memref, op.indices))
        rw.replace(op, [result])
    elif isinstance(op, vector.MaskedLoad | vector.MaskedStore):
        rw.replace(op, _masked(op, rw))
    elif isinstance(op, vector.Scatter):
        rw.replace(op, _scatter(op, rw))
    elif isinstance(op, AffineAccess | vector.Load | vector.Store):
        at = emit_results(rw, op.map, op.indices) if isinstance(op, AffineAccess) else op.indices
        rw.replace(op, _load(op, at, rw) if op.results else _store(op, at, rw))


def _last_dims(op: Access, type: Type) -> tuple[AffineMap, list[bool]]:
    """The map and the `in_bounds` of a transfer of that vector."""
    rank = op.memref.type.rank
    return AffineMap.projection(rank, range(rank - type.rank, rank)), [True] * type.rank


def _load(op: Access, at: Sequence[Value], rw: Rewriter) -> Op:
    type = op.result.type
    if type == memref_type(op.memref).item:
        return rw.add(memref.Load(op.memref, at))
    if math.prod(type.static_shape) == 1:
        return rw.add(vector.Broadcast(rw.emit(memref.Load(op.memref, at)), type))
    return rw.add(vector.TransferRead(op.memref, at, rw.constant(0, type.element), type, *_last_dims(op, type)))


def _store(op: Access, at: Sequence[Value], rw: Rewriter) -> Op:
    value = op.operands[0]
    if value.type != memref_type(op.memref).item:
        if math.prod(value.type.static_shape) != 1:
            return rw.add(vector.TransferWrite(value, op.memref, at, *_last_dims(op, value.type)))
        value = rw.emit(vector.Extract(value, [0] * value.type.rank))
    return rw.add(memref.Store(value, op.memref, at))


def _masked(op: vector.MaskedLoad | vector.MaskedStore, rw: Rewriter) -> Sequence[Value]:
    lanes, type = op.operands[-1], op.vector_type
    if "masked" in op.name and (rank := min(type.rank, op.memref.type.rank)):
        shape = (math.prod(type.static_shape[: type.rank - rank + 1]), *type.static_shape[type.rank - rank + 1 :])
        mask, lanes = _reshaped(rw, op.mask, shape), _reshaped(rw, lanes, shape)
        layout = _last_dims(op, lanes.type)
        if isinstance(op, vector.MaskedStore):
            return rw.add(vector.TransferWrite(lanes, op.memref, op.indices, *layout, mask)).results
        read = rw.emit(
            vector.TransferRead(op.memref, op.indices, rw.constant(0, type.element), lanes.type, *layout, mask)
        )
        return [_reshaped(rw, rw.emit(lanewise("arith.select", mask, read, lanes)), type.static_shape)]

    def move(inside: Rewriter, lane: Value, carried: Sequence[Value]) -> list[Value]:
        count, held = carried
        at = [*op.indices[:-1], *(inside.emit(lanewise("arith.addi", last, count)) for last in op.indices[-1:])]
        if op.results:
            held = inside.emit(vector.Insert(inside.emit(memref.Load(op.memref, at)), held, [lane]))
        else:
            inside.add(memref.Store(inside.emit(vector.Extract(held, [lane])), op.memref, at))
        return [inside.emit(lanewise("arith.addi", count, rw.constant(1))), held]

    _, moved = _for_active_lanes(rw, op.mask, [rw.constant(0), _flat(rw, lanes)], move)
    return [_reshaped(rw, moved, type.static_shape)] if op.results else []


def _scatter(op: vector.Scatter, rw: Rewriter) -> Sequence[Value]:
    """Offsets count elements in row-major order, as those of a gather do."""
    basis, offsets, values = emit_sizes(rw, extents(op.dest)[1:]), _flat(rw, op.offsets), _flat(rw, op.value)
    row = [*op.indices[:-1]] if keeps_to_row(op.dest.type) else []
    moving, basis = op.indices[len(row) :], basis[len(row) :]
    start = rw.emit(affine.Linearize(moving, basis)) if moving else None

    def move(inside: Rewriter, lane: Value, carried: Sequence[Value]) -> Sequence[Value]:
        offset, value = (inside.emit(vector.Extract(each, [lane])) for each in (offsets, values))
        if offset.type != INDEX:
            offset = inside.emit(lanewise("arith.index_cast", offset, to=INDEX))
        position = inside.emit(lanewise("arith.addi", start, offset)) if start else offset
        at = [*row, *inside.add(affine.Delinearize(position, basis, len(moving))).results] if start else []
        return inside.add(tensor.Insert(value, carried[0], at) if carried else memref.Store(value, op.dest, at)).results

    return _for_active_lanes(rw, op.mask, [] if is_memref(op.dest) else [op.dest], move)


def _reshaped(rw: Rewriter, lanes: Value, shape: tuple[int, ...]) -> Value:
    return (
        lanes if lanes.type.shape == shape else rw.emit(vector.ShapeCast(lanes, VectorType(shape, lanes.type.element)))
    )


def _flat(rw: Rewriter, lanes: Value) -> Value:
    return _reshaped(rw, lanes, (math.prod(lanes.type.static_shape),))


def _for_active_lanes(
    rw: Rewriter,
    mask: Value,
    inits: Sequence[Value],
    move: Callable[[Rewriter, Value, Sequence[Value]], Sequence[Value]],
) -> list[Value]:
    """`move` takes the row-major number of a lane and the carried values, and gives the next ones."""
    mask = _flat(rw, mask)
    nest, inside, carried = open_nest(rw, [(0, mask.type.static_shape[0], 1)], inits)
    lane, types = nest[0].induction, [init.type for init in inits]
    is_active = inside.emit(vector.Extract(mask, [lane]))
    branch = emit_if(inside, is_active, types, lambda arm: move(arm, lane, carried), lambda _: carried)
    return close_nest(rw, nest, branch.results)
