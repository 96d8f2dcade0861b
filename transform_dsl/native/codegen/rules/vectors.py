"""Vector ops that rearrange lanes or make masks. Most emit no instruction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product

import numpy as np

from transform_dsl.dialects import vector
from transform_dsl.ir import Const, Size
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.emitter import Emitter, Lowered, PrefixMask, rule
from transform_dsl.native.codegen.lanes import Lanes, register_width
from transform_dsl.native.codegen.registers import TRUE, literal_vector, register_type


def counting(e: Emitter, first: int, count: int, element: str) -> Lanes:
    starts = ((first + start, register_width(length)) for start, length in e.registers.cuts(count))
    return e.registers.join([literal_vector(range(n, n + width), element) for n, width in starts], (count,))


@rule(vector.Step)
def step(op: vector.Step, e: Emitter) -> Lowered:
    return counting(e, 0, op.type.static_shape[0], register_type(op.type.element))


@rule(vector.CreateMask, vector.ConstantMask)
def create_mask(op: vector.CreateMask | vector.ConstantMask, e: Emitter) -> Lowered:
    return PrefixMask(tuple(e.indices(op.sizes)))


@rule(vector.Broadcast)
def broadcast(op: vector.Broadcast, e: Emitter) -> Lowered:
    return np.broadcast_to(e.vector(op.source), op.type.static_shape)


@rule(vector.ShapeCast)
def shape_cast(op: vector.ShapeCast, e: Emitter) -> Lowered:
    return e.vector(op.source).reshape(op.type.static_shape)


@rule(vector.Transpose)
def transpose(op: vector.Transpose, e: Emitter) -> Lowered:
    return e.vector(op.source).transpose(op.permutation)


def _candidates(
    e: Emitter, position: Sequence[Size], shape: Sequence[int]
) -> Iterator[tuple[tuple[int, ...], Lanes | None]]:
    """Each point that a position may equal, with the run-time test for it. A static position needs no test."""
    actual = e.indices(position)
    choices = [[at.value] if isinstance(at, Const) and 0 <= at.value < n else range(n) for at, n in zip(actual, shape)]
    for point in product(*choices):
        is_there = reduce(e.b.both, (indices.equal(e.b, at, Const(i)) for at, i in zip(actual, point)), TRUE)
        yield point, None if is_there == TRUE else e.registers.scalar(is_there)


@rule(vector.Extract)
def extract(op: vector.Extract, e: Emitter) -> Lowered:
    source, result = e.vector(op.source), None
    for point, is_there in _candidates(e, op.position, source.shape):
        part = np.asarray(source[point])
        result = part if result is None or is_there is None else e.registers.map(e.b.select, is_there, part, result)
    assert result is not None
    return result


@rule(vector.Insert)
def insert(op: vector.Insert, e: Emitter) -> Lowered:
    value, result = e.vector(op.value), e.vector(op.dest).copy()
    for point, is_there in _candidates(e, op.position, result.shape):
        result[point] = value if is_there is None else e.registers.map(e.b.select, is_there, value, result[point])
    return result


def _slices(offsets: Sequence[int], sizes: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(offset, offset + size) for offset, size in zip(offsets, sizes))


@rule(vector.ExtractStridedSlice)
def extract_strided_slice(op: vector.ExtractStridedSlice, e: Emitter) -> Lowered:
    return e.vector(op.source)[_slices(op.offsets, op.sizes)]


@rule(vector.InsertStridedSlice)
def insert_strided_slice(op: vector.InsertStridedSlice, e: Emitter) -> Lowered:
    value, result = e.vector(op.value), e.vector(op.dest).copy()
    result[_slices(op.offsets, (1,) * (result.ndim - value.ndim) + value.shape)] = value
    return result


@rule(vector.Shuffle)
def shuffle(op: vector.Shuffle, e: Emitter) -> Lowered:
    return np.concatenate(np.atleast_1d(e.vector(op.first), e.vector(op.second)))[list(op.picks)]


@rule(vector.FromElements)
def from_elements(op: vector.FromElements, e: Emitter) -> Lowered:
    return np.array([e.vector(value) for value in op.elements]).reshape(op.type.static_shape)


@rule(vector.ToElements)
def to_elements(op: vector.ToElements, e: Emitter) -> None:
    for result, lane in zip(op.results, e.vector(op.source).flat):
        e.bind(result, np.asarray(lane))
