"""torch-mlir's scan, scatter and sort. In a proof, `symbolic` takes each as an unknown function of its operands."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from transform_dsl.dialects import tm_tensor
from transform_dsl.execute.batching.arrays import Array, expanded
from transform_dsl.execute.batching.batch import in_turn
from transform_dsl.execute.batching.carrying import Carry
from transform_dsl.execute.batching.loops import Dimension
from transform_dsl.execute.batching.windows import Offset, Window, read, write
from transform_dsl.execute.dtypes import Plane, signed
from transform_dsl.execute.faults import Fault
from transform_dsl.execute.machine import Machine, check_shape, rule


def _operands(op: tm_tensor.TmTensorOp, m: Machine) -> list[Array]:
    """The loops around the op run in turn, so no array has a batch axis."""
    arrays = [m.integers(value) for value in op.needs()]
    if m.batch.counts:
        raise in_turn(len(m.batch.counts) - 1)
    m.batch.afford(max(math.prod(array.shape) for array in arrays))
    return arrays[: len(op.operands)]


def _point(indices: Sequence[Plane]) -> Window:
    return Window([Offset.of(np.asarray(index)) for index in indices], [1] * len(indices))


def _element(m: Machine, array: Array, indices: Sequence[Plane]) -> Array:
    return read(m.batch, array, _point(indices), copy=array.owner is not None).reshaped(())


def _loops(op: tm_tensor.TmTensorOp, counts: Sequence[int], carried: int = 1) -> list[Dimension]:
    return [Dimension((op, dim), count, [Carry.TILED] * carried) for dim, count in enumerate(counts)]


@rule(tm_tensor.Scan)
def scan(op: tm_tensor.Scan, m: Machine) -> list[Array]:
    source, dest, totals = _operands(op, m)
    length, others = source.shape[op.dim], source.shape[: op.dim] + source.shape[op.dim + 1 :]
    check_shape(dest.shape, source.shape, "an output")
    check_shape(totals.shape, others, "an accumulator")

    def along_row(row: list[Plane], carried: list[Array]) -> list[Array]:
        def at(step: int) -> list[Plane]:
            return [*row[: op.dim], np.asarray(step), *row[op.dim :]]

        held = _element(m, source, at(0)) if op.inclusive else _element(m, totals, row)
        scanned = write(m.batch, carried[0], _point(at(0)), held)
        for step in range(1, length):
            held = m.expose(m.run(op.body, [held, _element(m, source, at(step if op.inclusive else step - 1))])[0])
            scanned = write(m.batch, scanned, _point(at(step)), held)
        return [scanned, write(m.batch, carried[1], _point(row), held) if length > 1 else carried[1]]

    return m.run_nest(_loops(op, others, 2), [dest, totals], along_row) if length else [dest, totals]


@rule(tm_tensor.Scatter)
def scatter(op: tm_tensor.Scatter, m: Machine) -> Array:
    slices, indices, dest = _operands(op, m)
    count, *sizes = slices.shape
    check_shape(indices.shape, [count, None], "indices")
    if 0 in slices.shape:
        return dest
    if indices.undefined is not None:
        raise Fault("undefined", "has an undefined coordinate")
    corners = np.zeros((count, len(dest.shape)), np.int64)
    corners[:, list(op.dims)] = signed(expanded(indices.data, indices.shape), op.inputs[1].type.element)
    units = [1] * (len(dest.shape) - len(sizes))
    may_overlap = any((units + sizes)[dim] > 1 for dim in op.dims)

    for members in [np.arange(count)] if may_overlap else _rounds(corners):

        def combine(numbers: list[Plane], carried: list[Array], members: Plane = members) -> list[Array]:
            number, within = members[numbers[0]], [np.asarray(0)] * len(units) + numbers[1:]
            at = [corners[number, dim] + index for dim, index in enumerate(within)]
            (new,) = m.run(op.body, [_element(m, slices, [number, *numbers[1:]]), _element(m, carried[0], at)])
            return [write(m.batch, carried[0], _point(at), m.expose(new))]

        (dest,) = m.run_nest(_loops(op, [len(members), *sizes]), [dest], combine)
    return dest


def _rounds(corners: Plane) -> list[Plane]:
    """The numbers of the slices that are the first at their corner, then of those that are the second, and so on."""
    labels = np.unique(corners, axis=0, return_inverse=True)[1].reshape(-1)
    order = np.argsort(labels, kind="stable")
    turns = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return np.split(order[np.argsort(turns, kind="stable")], np.cumsum(np.bincount(turns))[:-1])


@rule(tm_tensor.Sort)
def sort(op: tm_tensor.Sort, m: Machine) -> list[Array]:
    """A sorting network. The body always sees two elements in their first order, which makes the sort stable."""
    arrays = _operands(op, m)
    shape = arrays[0].shape
    for array in arrays:
        check_shape(array.shape, shape, "an output")
    if 0 in shape:
        return arrays
    places = np.moveaxis(np.arange(math.prod(shape)).reshape(shape), op.dim, -1)  # where each element came from
    for low, high in _bitonic_stages(shape[op.dim]):
        first, second = np.minimum(places[..., low], places[..., high]), np.maximum(places[..., low], places[..., high])
        stays = _compared(op, m, [_taken(array, each.reshape(-1)) for array in arrays for each in (first, second)])
        stays = stays.reshape(first.shape)
        places[..., low], places[..., high] = np.where(stays, first, second), np.where(stays, second, first)
    return [_taken(array, np.moveaxis(places, -1, op.dim)) for array in arrays]


def _bitonic_stages(length: int) -> Iterator[tuple[Plane, Plane]]:
    """For each stage, the lower and the higher position of the pairs that it puts in order."""
    positions = np.arange(length)
    for merge in range((length - 1).bit_length()):
        for mask in ((2 << merge) - 1, *(1 << bit for bit in reversed(range(merge)))):
            partners = positions ^ mask
            is_pair = (positions < partners) & (partners < length)
            yield positions[is_pair], partners[is_pair]


def _taken(array: Array, places: Plane) -> Array:
    """The elements at these row-major positions."""
    return array.moved(lambda plane: expanded(plane, array.shape).reshape(-1)[places], places.shape)


def _compared(op: tm_tensor.Sort, m: Machine, arguments: list[Array]) -> Plane:
    def compare(numbers: list[Plane], carried: list[Array]) -> list[Array]:
        (stays,) = m.run(op.body, [_element(m, argument, numbers) for argument in arguments])
        return [write(m.batch, carried[0], _point(numbers), m.expose(stays))]

    shape = arguments[0].shape
    (stays,) = m.run_nest(_loops(op, shape), [m.undefined(op.body.yielded[0].type, shape)], compare)
    if stays.undefined is not None and stays.undefined.any():
        raise Fault("undefined", "compares undefined elements")
    return expanded(stays.data, shape)
