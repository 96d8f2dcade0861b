"""MLIR's Winograd transforms, on all tiles at once."""

from __future__ import annotations

from transform_dsl.dialects.linalg.winograd import (
    WinogradFilter,
    WinogradInput,
    WinogradOutput,
    WinogradTransform,
    as_dense,
)
from transform_dsl.execute.batching.arrays import Array
from transform_dsl.execute.batching.windows import Window, joined, read
from transform_dsl.execute.domains.operations import Operation
from transform_dsl.execute.lanewise import apply
from transform_dsl.execute.machine import Machine, check_shape, rule
from transform_dsl.execute.reductions import accumulate
from transform_dsl.execute.rules.scalars import decoded
from transform_dsl.ir import Scalar


def _source(op: WinogradTransform, m: Machine) -> Array:
    source = m.whole(op.source)
    check_shape(m.shape(op.dest), op.dest_shape(source.shape), "a destination")
    return source


def _transformed(op: WinogradTransform, tiles: Array, m: Machine) -> Array:
    """The first two dims are those of a tile."""
    element, rank = op.source.type.element, len(tiles.shape)
    matrix = decoded(as_dense(op.matrix, element))
    for axis in (axis for axis, side in enumerate(op.sides) if side != 1):
        shape = [matrix.shape[0] if dim == axis else size for dim, size in enumerate(tiles.shape)]
        points, dims = [*shape, matrix.shape[1]], [rank if dim == axis else dim for dim in range(rank)]
        terms = apply(m, Operation.on("mulf", element), matrix.spread([axis, rank], points), tiles.spread(dims, points))
        zeros = decoded(Scalar.of(0, element)).broadcast(shape)
        tiles = accumulate(m, Operation.on("addf", element), zeros, terms, [rank])
    return tiles


@rule(WinogradFilter)
def filter_transform(op: WinogradFilter, m: Machine) -> Array:
    return _transformed(op, _source(op, m).transposed([1, 2, 3, 0]), m)


@rule(WinogradInput)
def input_transform(op: WinogradInput, m: Machine) -> Array:
    tiles, shape = _source(op, m).transposed([1, 2, 0, 3]), m.shape(op.dest)
    tiles = tiles.reshaped([1, 1, *tiles.shape])
    for axis in (axis for axis in (0, 1) if shape[axis] != 1):
        own = [dim == 2 + axis for dim in range(6)]
        sizes = [count if is_own else size for is_own, count, size in zip(own, shape, tiles.shape)]
        strides = [op.variant.tile if is_own else 1 for is_own in own]
        windows = (Window([start * is_own for is_own in own], sizes, strides) for start in range(shape[axis]))
        tiles = joined(m.batch, [read(m.batch, tiles, window) for window in windows], axis)
    return _transformed(op, tiles, m)


@rule(WinogradOutput)
def output_transform(op: WinogradOutput, m: Machine) -> Array:
    element, dest = op.source.type.element, m.whole(op.dest)
    sums = _transformed(op, _source(op, m), m).transposed([4, 2, 0, 3, 1, 5]).reshaped(dest.shape)
    scale = decoded(Scalar.of(op.scale, element)).broadcast(dest.shape)
    return apply(m, Operation.on("addf", element), apply(m, Operation.on("mulf", element), scale, sums), dest)
