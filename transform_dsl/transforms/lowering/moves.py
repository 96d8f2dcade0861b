"""Lowering the vector ops that move lanes or make masks. Each gives None for an op that is as simple as it gets."""

from __future__ import annotations

import math
from itertools import product
from typing import Literal, TypeAlias

from transform_dsl.dialects import vector
from transform_dsl.dialects.arith import lanewise
from transform_dsl.ir import I1, INDEX, AffineMap, Value, VectorType, inverse_permutation
from transform_dsl.transforms.common.sizes import emit_value
from transform_dsl.transforms.layout.layouts import permuted
from transform_dsl.transforms.lowering.emitting import Emitter
from transform_dsl.transforms.lowering.products import spread

TransposeAs: TypeAlias = Literal["elements", "shuffle"]


def lower_transpose(op: vector.Transpose, on: Emitter, strategy: TransposeAs) -> Value:
    """The trailing dims that stay in place move as whole vectors."""
    shape, order, result = op.source.type.static_shape, op.permutation, op.result.type.static_shape
    if (long := [dim for dim in order if shape[dim] != 1]) == sorted(long):
        return on.reshaped(op.source, result) if shape else op.source
    moved = 1 + max(dim for dim, source in enumerate(order) if dim != source)
    points = list(product(*map(range, result[:moved])))
    sources = [permuted(point, inverse_permutation(order[:moved])) for point in points]
    if strategy == "elements" or moved < len(shape):
        return on.assembled(
            op.result.type, ((point, on.extracted(op.source, at)) for point, at in zip(points, sources))
        )
    flat = on.reshaped(op.source, [len(points)])
    picks = [sum(index * math.prod(shape[dim + 1 :]) for dim, index in enumerate(at)) for at in sources]
    return on.reshaped(on.rw.emit(vector.Shuffle(flat, flat, picks)), result)


def lower_broadcast(op: vector.Broadcast, on: Emitter) -> Value | None:
    """Copies of a row. Only broadcasts of scalars remain."""
    source, shape = op.source, op.type.static_shape
    if not isinstance(source.type, VectorType):
        return None
    if math.prod(source.type.shape) == 1:
        return on.rw.emit(vector.Broadcast(on.reshaped(source, ()), op.type))
    if source.type == op.type:
        return source
    if source.type.rank == len(shape) and source.type.shape[0] == shape[0]:
        return on.stacked(op.type, (on.broadcast(on.extracted(source, [i]), shape[1:]) for i in range(shape[0])))
    row = on.broadcast(on.extracted(source, [0] * (source.type.rank == len(shape))), shape[1:])
    return on.stacked(op.type, [row] * shape[0])


def lower_shape_cast(op: vector.ShapeCast, on: Emitter) -> Value:
    """Runs of lanes, as long as the rows of both shapes allow, are copied one by one."""
    old, new, rw = op.source.type.static_shape, op.type.static_shape, on.rw
    if math.prod(old) == 1:
        return rw.emit(vector.Broadcast(rw.emit(vector.Extract(op.source, [0] * len(old))), op.type))
    length, runs = math.gcd(old[-1], new[-1]), []
    for position in product(*map(range, old[:-1])):
        row = on.extracted(op.source, position)
        starts = range(0, old[-1], length)
        runs += (
            [row] if length == old[-1] else [rw.emit(vector.ExtractStridedSlice(row, [i], [length])) for i in starts]
        )
    whole = rw.constant(0, op.type)
    for run, offsets in zip(runs, product(*map(range, new[:-1]), range(0, new[-1], length))):
        whole = rw.emit(vector.InsertStridedSlice(run, whole, offsets))
    return whole


def lower_mask(op: vector.CreateMask | vector.ConstantMask, on: Emitter) -> Value:
    """Comparisons of each lane's index with the sizes."""
    rw, shape = on.rw, op.type.static_shape
    first, *rest = (emit_value(rw, size) for size in op.sizes)

    def is_active(index: Value) -> Value:
        return rw.emit(lanewise("arith.cmpi", index, on.broadcast(first, index.type.static_shape), predicate="slt"))

    if not shape:
        return rw.emit(vector.Broadcast(is_active(rw.constant(0)), op.type))
    if not rest:
        return is_active(rw.emit(vector.Step(VectorType(shape, INDEX))))
    row = rw.emit(vector.CreateMask(rest, VectorType(shape[1:], I1)))
    rows = (on.selected(is_active(rw.constant(i)), row, rw.constant(0, row.type)) for i in range(shape[0]))
    return on.stacked(op.type, rows)


def lower_transfer(op: vector.TransferRead | vector.TransferWrite, mask: Value | None, on: Emitter) -> Value | None:
    """A transfer that keeps the order of the tensor's dims, and a transpose or broadcast of the vector."""
    places = op.map.positions
    order = [dim for _, dim in sorted((place, dim) for dim, place in enumerate(places) if place is not None)]
    if order == list(range(len(places))) or not order:
        return None
    changes = {"map": AffineMap(op.map.dim_count, permuted(op.map.results, order))}
    in_bounds = permuted(op.in_bounds, order)
    if isinstance(op, vector.TransferWrite):
        return on.masked(op.copy_with(value=on.transposed(op.value, order), in_bounds=in_bounds, **changes), mask)
    shape = op.type.static_shape
    read = op.copy_with(type=VectorType(permuted(shape, order), op.type.element), in_bounds=in_bounds, **changes)
    return spread(on, on.masked(read, mask), order, range(len(shape)), shape)
