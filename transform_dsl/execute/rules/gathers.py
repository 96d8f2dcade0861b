"""tensor.gather and tensor.scatter, as loops over their coordinate tuples."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from transform_dsl.dialects import tensor
from transform_dsl.execute.batching.arrays import Array, Sizes, expanded
from transform_dsl.execute.batching.carrying import Carry
from transform_dsl.execute.batching.loops import Dimension
from transform_dsl.execute.batching.windows import Offset, Window, read, write
from transform_dsl.execute.dtypes import Plane, signed
from transform_dsl.execute.faults import Fault
from transform_dsl.execute.machine import Machine, check_shape, rule


def _slices(
    op: tensor.Gather | tensor.Scatter,
    whole: Sizes,
    move: Callable[[Window, Window, Array], Array],
    init: Array,
    m: Machine,
) -> Array:
    """`init` after `move(window in the whole tensor, window among the slices, carried)` for each coordinate tuple."""
    indices = m.integers(op.indices)
    *counts, width = indices.shape
    sizes = _slice_shape(op, whole)

    def body(numbers: list[Plane], carried: list[Array]) -> list[Array]:
        point, ones = [Offset.of(number) for number in numbers], [1] * len(numbers)
        row = read(m.batch, indices, Window([*point, 0], [*ones, width])).reshaped([width])
        if row.undefined is not None:
            raise Fault("undefined", "has an undefined coordinate")
        coordinates = signed(expanded(row.data, row.shape), op.indices.type.element).astype(np.int64)
        corner = [Offset.of(coordinates[..., op.dims.index(d)]) if d in op.dims else 0 for d in range(len(whole))]
        return [move(Window(corner, sizes), Window([*point, *[0] * len(sizes)], ones + sizes), carried[0])]

    return m.run_nest([Dimension((op, d), count, [Carry.TILED]) for d, count in enumerate(counts)], [init], body)[0]


def _slice_shape(op: tensor.Gather | tensor.Scatter, whole: Sizes) -> list[int]:
    return [1 if dim in op.dims else size for dim, size in enumerate(whole)]


def _slices_shape(op: tensor.Gather | tensor.Scatter, whole: Sizes, rank: int, m: Machine) -> tuple[Sizes, Sizes]:
    """The shape of all the slices with their unit dims, and as the op's type has it."""
    counts = m.shape(op.indices)[:-1]
    full = (*counts, *_slice_shape(op, whole))
    return full, full if rank == len(full) else (*counts, *[s for dim, s in enumerate(whole) if dim not in op.dims])


@rule(tensor.Gather)
def gather(op: tensor.Gather, m: Machine) -> Array:
    source = m.whole(op.source)
    full, shape = _slices_shape(op, source.shape, op.type.rank, m)

    def move(in_source: Window, in_result: Window, result: Array) -> Array:
        return write(m.batch, result, in_result, read(m.batch, source, in_source))

    return _slices(op, source.shape, move, m.undefined(op.type, full), m).reshaped(shape)


@rule(tensor.Scatter)
def scatter(op: tensor.Scatter, m: Machine) -> Array:
    dest = m.whole(op.dest)
    full, shape = _slices_shape(op, dest.shape, op.source.type.rank, m)
    check_shape(m.shape(op.source), shape, "a source")
    source = m.whole(op.source).reshaped(full)

    def move(in_dest: Window, in_source: Window, result: Array) -> Array:
        return write(m.batch, result, in_dest, read(m.batch, source, in_source))

    return _slices(op, dest.shape, move, dest, m)
