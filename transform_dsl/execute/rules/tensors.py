"""The tensor and bufferization dialects."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from transform_dsl.dialects import bufferization, memref, tensor, twins, vector
from transform_dsl.execute import plan
from transform_dsl.execute.batching.arrays import Array, expanded, scalar
from transform_dsl.execute.batching.batch import uniform
from transform_dsl.execute.batching.carrying import Carry
from transform_dsl.execute.batching.loops import Dimension
from transform_dsl.execute.batching.windows import Offset, Window, joined, placed, write
from transform_dsl.execute.domains.operations import Operation
from transform_dsl.execute.dtypes import Plane
from transform_dsl.execute.faults import Fault
from transform_dsl.execute.lanewise import apply
from transform_dsl.execute.machine import Machine, check_shape, rule
from transform_dsl.execute.rules.control import only_where
from transform_dsl.ir import Op, Size, Type, Value


def checked_sizes(sizes: Sequence[Size], m: Machine) -> list[int]:
    known = m.sizes(sizes)
    if min(known, default=0) < 0:
        raise Fault("shape", f"has a negative size in {known}")
    return known


def shape_from(type: Type, dynamic_sizes: Sequence[Value], m: Machine) -> list[int]:
    return checked_sizes(tensor.merged_sizes(type, dynamic_sizes), m)


@rule(tensor.Empty)
def empty(op: tensor.Empty, m: Machine) -> Array:
    return m.undefined(op.type, shape_from(op.type, op.operands, m))


@rule(bufferization.AllocTensor)
def alloc_tensor(op: bufferization.AllocTensor, m: Machine) -> Array:
    return m.whole(op.copy) if op.copy else m.undefined(op.type, shape_from(op.type, op.dynamic_sizes, m))


@rule(bufferization.Materialize)
def materialize(op: bufferization.Materialize, m: Machine) -> list[Array]:
    check_shape(m.shape(op.source), m.shape(op.dest), "a source")
    return m.deliver([op.dest], [m.whole(op.source)])


@rule(tensor.Splat)
def splat(op: tensor.Splat, m: Machine) -> Array:
    return m.whole(op.value).broadcast(shape_from(op.type, op.dynamic_sizes, m))


@rule(tensor.FromElements, vector.FromElements)
def from_elements(op: tensor.FromElements | vector.FromElements, m: Machine) -> Array:
    if not op.operands:
        return m.undefined(op.type, op.type.static_shape)
    return joined(m.batch, [m.whole(value).reshaped([1]) for value in op.operands], 0).reshaped(op.type.static_shape)


def _tabulated(op: Op, shape: Sequence[int], element_at: Callable[[list[Plane]], Array], m: Machine) -> Array:
    def body(indices: list[Plane], carried: list[Array]) -> list[Array]:
        window = Window([Offset.of(index) for index in indices], [1] * len(shape))
        return [write(m.batch, carried[0], window, m.expose(element_at(indices)))]

    nest = [Dimension((op, dim), size, [Carry.TILED]) for dim, size in enumerate(shape)]
    return m.run_nest(nest, [m.undefined(op.result.type, shape)], body)[0]


@rule(tensor.Generate)
def generate(op: tensor.Generate, m: Machine) -> Array:
    shape = shape_from(op.type, op.dynamic_sizes, m)
    return _tabulated(op, shape, lambda indices: m.run(op.body, map(scalar, indices))[0], m)


@rule(tensor.Pad)
def pad(op: tensor.Pad, m: Machine) -> Array:
    low, high, source = checked_sizes(op.low, m), checked_sizes(op.high, m), m.whole(op.source)
    shape = [before + size + after for before, size, after in zip(low, source.shape, high)]
    check_shape(shape, op.type.shape, "a result")
    if not any(low + high):
        return source

    def padding_at(indices: list[Plane]) -> Array:
        outside = np.asarray(False)
        for index, before, size in zip(indices, low, source.shape):
            outside = np.asarray(outside | (index < before) | (index >= before + size))
        if not outside.any():
            return m.undefined(op.type, ())
        with only_where(m, outside):
            return m.run(op.body, map(scalar, indices))[0]

    if not any(index.uses for index in op.body.arguments):
        background = m.expose(m.run(op.body)[0]).broadcast(shape)
    else:
        background = _tabulated(op, shape, padding_at, m)
    return placed(m.batch, source, low, background)


@rule(tensor.DimOf, memref.DimOf)
def dim(op: twins.DimOf, m: Machine) -> Array:
    shape, (index,) = m.shape(op.source), m.sizes([op.index])
    if not 0 <= index < len(shape):
        raise Fault("bounds", f"asks for dim {index} of a value of rank {len(shape)}")
    return scalar(shape[index])


@rule(tensor.Rank, memref.Rank)
def rank(op: twins.Rank, m: Machine) -> Array:
    return scalar(len(m.shape(op.source)))


@rule(tensor.Cast)
def cast(op: tensor.Cast, m: Machine) -> Array:
    check_shape(m.shape(op.source), op.type.shape, "a source")
    return m.take(op.source)


@rule(tensor.Bitcast)
def bitcast(op: tensor.Bitcast, m: Machine) -> Array:
    check_shape(m.shape(op.source), op.type.shape, "a source")
    return apply(m, Operation("bitcast", op.source.type.element, op.type.element), m.operand(op.source))


@rule(tensor.Extract)
def extract(op: tensor.Extract, m: Machine) -> Array:
    indices = op.indices
    if m.active is not None and not m.active.any():
        return m.undefined(op.result.type, ())
    return m.read(op.source, Window(m.offsets(indices), [1] * len(indices))).reshaped(())


@rule(tensor.Insert)
def insert(op: tensor.Insert, m: Machine) -> Array:
    indices = op.indices
    return write(m.batch, m.take(op.dest), Window(m.offsets(indices), [1] * len(indices)), m.whole(op.value))


def window_of(op: twins.Slice | tensor.SliceWrite, m: Machine) -> tuple[Window, list[int]]:
    """A slice's window, and its shape without the dims that are dropped."""
    sizes = m.sizes(op.sizes)
    kept = m.fact(_kept_dims, op)
    return Window(m.offsets(op.offsets), sizes, m.sizes(op.strides)), [sizes[dim] for dim in kept]


def _kept_dims(op: twins.Slice | tensor.SliceWrite) -> list[int]:
    return op.kept_dims


@rule(tensor.ExtractSlice)
def extract_slice(op: tensor.ExtractSlice, m: Machine) -> Array:
    window, shape = window_of(op, m)
    if m.fact(plan.gives_only_shape, op.result):
        window.check(m.shape(op.source))
        return m.undefined(op.type, shape)
    return m.read(op.source, window).reshaped(shape)


@rule(tensor.InsertSlice)
def insert_slice(op: tensor.InsertSlice, m: Machine) -> Array:
    window, shape = window_of(op, m)
    check_shape(m.shape(op.source), shape, "a source")
    return write(m.batch, m.take(op.dest), window, m.whole(op.source))


@rule(tensor.ParallelInsertSlice)
def parallel_insert_slice(op: tensor.ParallelInsertSlice, m: Machine) -> list[Array]:
    window, shape = window_of(op, m)
    check_shape(m.shape(op.source), shape, "a source")
    m.values[op.dest] = write(m.batch, m.peek(op.dest), window, m.whole(op.source), parallel=True)
    return []


@rule(tensor.CollapseShape)
def collapse_shape(op: tensor.CollapseShape, m: Machine) -> Array:
    source = m.whole(op.source)
    shape = [math.prod(source.shape[dim] for dim in group) for group in op.groups]
    return _reshaped(source, shape, op.type, m)


@rule(tensor.ExpandShape)
def expand_shape(op: tensor.ExpandShape, m: Machine) -> Array:
    source, shape = m.whole(op.source), checked_sizes(op.sizes, m)
    check_shape(source.shape, [math.prod(shape[dim] for dim in group) for group in op.groups], "a source")
    return _reshaped(source, shape, op.type, m)


def new_shape(op: twins.Reshape, m: Machine) -> list[int]:
    sizes = expanded(m.control_values(op.shape), m.shape(op.shape))
    return checked_sizes([uniform(sizes[..., dim]) for dim in range(sizes.shape[-1])], m)


@rule(tensor.Reshape)
def reshape(op: tensor.Reshape, m: Machine) -> Array:
    return _reshaped(m.whole(op.source), new_shape(op, m), op.type, m)


def _reshaped(source: Array, shape: Sequence[int], type: Type, m: Machine) -> Array:
    m.batch.afford(math.prod(shape))
    if math.prod(shape) != math.prod(source.shape):
        raise Fault("shape", f"cannot give a tensor of shape {list(source.shape)} the shape {list(shape)}")
    check_shape(shape, type.shape, "a result")
    return source.reshaped(shape)


@rule(tensor.Concat)
def concat(op: tensor.Concat, m: Machine) -> Array:
    parts = [m.whole(value) for value in op.inputs]
    for part in parts:
        check_shape(
            part.shape, [None if dim == op.dim else size for dim, size in enumerate(parts[0].shape)], "an input"
        )
    result = joined(m.batch, parts, op.dim)
    check_shape(result.shape, op.type.shape, "a result")
    return result
