"""Reading and writing a box of an array, at offsets that may differ between iterations.

Offsets that step evenly give a strided view; any others gather and scatter.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from transform_dsl.execute.batching.arrays import (
    DEFINED,
    NO_ORIGIN,
    Array,
    Owner,
    Sizes,
    common_tag,
    deepened,
    reserve_joint,
    tidied,
    undefined_array,
)
from transform_dsl.execute.batching.batch import Batch, along, batch_shape, in_turn, varying_levels
from transform_dsl.execute.dtypes import Plane
from transform_dsl.execute.faults import Fault


class Offset(NamedTuple):
    """An index in each iteration: `base` plus a step for each level's iteration number, or plus a `table`."""

    low: int
    high: int
    base: int
    steps: tuple[tuple[int, int, int], ...] = ()  # level, step, count
    table: Plane | None = None

    @staticmethod
    def at(index: int) -> Offset:
        return Offset(index, index, index)

    @staticmethod
    def of(indices: Plane) -> Offset:
        base = low = high = indices.item(0)
        if indices.size == 1:
            return Offset(base, base, base)
        steps, stride, residue = [], 1, indices
        for level, count in varying_levels(indices.shape).items():
            if step := indices.item(stride) - base:
                steps.append((level, step, count))
                low, high = low + min(0, step * (count - 1)), high + max(0, step * (count - 1))
                residue = residue - along(level, np.arange(count)) * (indices.flat[stride] - base)
            stride *= count
        if (residue != base).any():
            return Offset(int(indices.min()), int(indices.max()), 0, table=indices)
        return Offset(low, high, base, tuple(steps))

    @property
    def indices(self) -> Plane:
        if self.table is not None:
            return self.table
        return np.asarray(self.base + sum(along(level, np.arange(count) * step) for level, step, count in self.steps))

    def advanced(self, batch: Batch, offsets: Sequence[Offset], strides: Sequence[int]) -> Offset:
        """This offset plus each of the others times its stride."""
        terms = [(self, 1), *zip(offsets, strides)]
        if any(offset.table is not None for offset, _ in terms):
            planes = [offset.indices.astype(np.int64) * stride for offset, stride in terms]
            reserve_joint(batch, planes, 0)
            return Offset.of(np.asarray(sum(planes)))
        base, moves = 0, Counter[tuple[int, int]]()
        for offset, stride in terms:
            base += offset.base * stride
            for level, step, count in offset.steps:
                moves[level, count] += step * stride
        steps = tuple((level, step, count) for (level, count), step in sorted(moves.items()) if step)
        spans = [step * (count - 1) for _, step, count in steps]
        return Offset(base + sum(min(s, 0) for s in spans), base + sum(max(s, 0) for s in spans), base, steps)


class Window:
    """A strided box. It has an offset, a size and a stride for each dim of the array that it is in."""

    __slots__ = ("levels", "offsets", "sizes", "strides")

    def __init__(self, offsets: Sequence[Offset | int], sizes: Sequence[int], strides: Sequence[int] = ()) -> None:
        self.offsets = [Offset.at(offset) if isinstance(offset, int) else offset for offset in offsets]
        self.sizes = tuple(sizes)
        self.strides = tuple(strides) or (1,) * len(sizes)
        self.levels = {level: count for offset in self.offsets for level, _, count in offset.steps}
        for offset in self.offsets:
            if offset.table is not None:
                self.levels |= varying_levels(offset.table.shape)

    @property
    def dims(self) -> Sequence[int]:
        """For each of its sizes, the dim of the array that it runs along."""
        return range(len(self.sizes))

    @staticmethod
    def whole(shape: Sizes) -> Window:
        return Window([0] * len(shape), shape)

    def reach(self, dim: int) -> tuple[int, int]:
        """How far below and above its offset it goes."""
        span = (self.sizes[dim] - 1) * self.strides[dim]
        return min(span, 0), max(span, 0)

    def check(self, shape: Sizes) -> None:
        if self.sizes and min(self.sizes) <= 0:
            if min(self.sizes) < 0:
                raise Fault("shape", f"has a negative size in {list(self.sizes)}")
            return
        for dim, (offset, size) in enumerate(zip(self.offsets, shape)):
            below, above = self.reach(dim)
            if offset.low + below < 0 or offset.high + above >= size:
                index = offset.low + below if offset.low + below < 0 else offset.high + above
                raise Fault("bounds", f"is out of bounds: it reaches index {index} of dim {dim}, whose size is {size}")

    def covers(self, shape: Sizes) -> bool:
        """Whether a window that is in bounds is the whole array, in order."""
        return self.sizes == shape and all(stride == 1 for stride in self.strides)

    def locate(self, plane: Plane) -> tuple[Plane, Any]:
        """A view and a key, such that `view[key]` is the window in a plane."""
        depth = plane.ndim - len(self.offsets)
        if not self.levels and len(self.sizes) == len(self.offsets) and min(self.strides, default=1) > 0:
            spans = zip(self.offsets, self.sizes, self.strides, plane.shape[depth:])
            key = [slice(None) if length == 1 else slice(o.low, o.low + n * by, by) for o, n, by, length in spans]
            return plane[(..., *key)], ...
        # Lengths and strides of the view's axes: one for each table, then the levels, then the window's own.
        tabled: list[tuple[int, int]] = []
        levels = {k: (n, plane.strides[depth - 1 - k]) for k, n in varying_levels(plane.shape[:depth]).items()}
        own = [
            (1, 0) if size == 1 or plane.shape[depth + dim] == 1 else (size, plane.strides[depth + dim] * stride)
            for dim, size, stride in zip(self.dims, self.sizes, self.strides)
        ]
        corner, tables = [], []
        for offset, length, stride in zip(self.offsets, plane.shape[depth:], plane.strides[depth:]):
            if length == 1:
                corner.append(slice(None))
                continue
            corner.append(slice(offset.base, offset.base + 1))
            for level, step, count in offset.steps:
                levels[level] = (count, levels.get(level, (1, 0))[1] + step * stride)
            if offset.table is not None:
                tables.append(offset.table)
                tabled.append((offset.high + 1, stride))
        inward = range(max(levels, default=-1), -1, -1)
        axes = tabled + [levels.get(level, (1, 0)) for level in inward] + own
        first: tuple[Any, ...] = (..., *corner)
        view = as_strided(plane[first], [length for length, _ in axes], [stride for _, stride in axes])
        if not tables:
            return view, ...
        return view, (*tables, *[along(level, np.arange(levels.get(level, (1, 0))[0])) for level in inward])

    def get(self, plane: Plane) -> Plane:
        view, key = self.locate(plane)
        return np.asarray(view[key])


class FlatWindow(Window):
    """A box of any rank in an array of rank 1, as a memref is in its buffer. It has one offset."""

    __slots__ = ()

    @property
    def dims(self) -> Sequence[int]:
        return [0] * len(self.sizes)

    def reach(self, dim: int) -> tuple[int, int]:
        spans = [(size - 1) * stride for size, stride in zip(self.sizes, self.strides)]
        return sum(span for span in spans if span < 0), sum(span for span in spans if span > 0)

    def covers(self, shape: Sizes) -> bool:
        return shape == (math.prod(self.sizes),) and not self.levels and is_row_major(self.sizes, self.strides)


def row_major(shape: Sequence[int]) -> Sizes:
    """The strides of a contiguous array."""
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def is_row_major(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return 0 in shape or all(size == 1 or a == b for size, a, b in zip(shape, strides, row_major(shape)))


class Access(NamedTuple):
    window: Window
    writes: bool
    iteration: Plane


@dataclass(eq=False, slots=True)
class Log:
    """The windows that a loop's iterations touch in the buffer that they share.

    The log of a `level` tells whether it was sound to run them at once. One with no level spans a whole parallel loop,
    to find races. On a tensor, it counts only `parallel_insert_slice` as writing.
    """

    level: int | None
    born: int
    iteration: Plane  # the numbers, from 1, of the iterations that are running
    accesses: list[Access] = field(default_factory=list)
    atomics: list[Access] = field(default_factory=list)  # they race with `accesses`, but not with each other

    def add(self, batch: Batch, window: Window, writes: bool, is_atomic: bool = False) -> None:
        entries = self.atomics if is_atomic else self.accesses
        entries.append(Access(window, writes, self.iteration))
        batch.record(self.born, entries.pop)


def read(batch: Batch, source: Array, window: Window, copy: bool = False) -> Array:
    """The window's elements. With `copy`, a source that can be updated in place stays so."""
    window.check(source.shape)
    if 0 in window.sizes:
        return Array(np.zeros(window.sizes, source.data.dtype), window.sizes)
    if 0 in window.strides:
        batch.afford(math.prod(window.sizes))
    for log in source.logs:
        log.add(batch, window, writes=False)
    copy = copy and source.owner is not None and source.owner.is_valid
    if not copy:
        source.release()
    if copy or source.undefined is not None or any(offset.table is not None for offset in window.offsets):
        batch.reserve(batch_shape(source.levels | window.levels) + window.sizes, len(window.sizes))
    undefined = None if source.undefined is None else tidied(window.get(source.undefined), len(window.sizes))
    if undefined is not None and undefined.size == 1 and source.tag is None:
        return undefined_array(window.sizes, source.data.dtype)
    origin = None if source.origin is None else window.get(source.origin)
    piece = Array(window.get(source.data), window.sizes, undefined, origin, source.tag)
    if copy:
        piece = piece.moved(np.copy, piece.shape)
        piece.owner = Owner(batch.attempts)
    return piece


def write(batch: Batch, dest: Array, window: Window, source: Array, parallel: bool = False) -> Array:
    """`dest` with `source`, which may lack unit dims, in the window. An owned `dest` is updated in place."""
    window.check(dest.shape)
    if 0 in window.sizes:
        return dest
    source = source.reshaped(window.sizes)
    if not dest.logs and window.covers(dest.shape):
        return source.reshaped(dest.shape)
    levels = dest.levels | source.levels | window.levels
    innermost_forall = next(log for log in reversed(dest.logs) if log.level is None) if parallel else None
    for log in dest.logs:
        if log.level is not None:
            if log.level not in window.levels and batch.counts[log.level] > 1:
                raise in_turn(log.level)
            levels.pop(log.level, None)
        if log.level is not None or log is innermost_forall or isinstance(window, FlatWindow):
            log.add(batch, window, writes=True)
    tag, rank = common_tag(dest, source), len(dest.shape)
    shape = batch_shape(levels) + dest.shape
    # Once as much has been put aside for undoing as the array holds, a fresh copy is cheaper.
    owner = dest.owner if dest.owner and dest.owner.is_valid and dest.owner.saved <= dest.data.size else None

    def updated(old: Plane, new: Plane) -> Plane:
        in_place = owner is not None and old.shape == shape and old.flags.writeable
        if not in_place:
            batch.reserve(shape, rank)
        plane = old if in_place else _buffer(old, shape, rank)
        view, key = window.locate(plane)
        if in_place and owner and batch.outlives_attempt(owner.born):
            batch.record(owner.born, partial(view.__setitem__, key, saved := np.array(view[key], order="K")))
            owner.saved += saved.size if old is dest.data else 0
        view[key] = new
        return plane

    def updated_if_present(old: Plane | None, new: Plane | None, absent: Plane) -> Plane | None:
        if old is None and new is None:
            return None
        return updated(np.broadcast_to(absent, ()) if old is None else old, absent if new is None else new)

    undefined = updated_if_present(dest.undefined, source.undefined, DEFINED)
    origin = updated_if_present(dest.origin, source.origin, NO_ORIGIN)
    data = updated(*batch.domain.alike(dest.data, source.data))
    return Array(data, dest.shape, undefined, origin, tag, dest.logs, owner or Owner(batch.attempts))


def _buffer(contents: Plane, shape: Sizes, rank: int) -> Plane:
    """A full copy, laid out in memory in the order in which the loops nest."""
    depth = len(shape) - rank
    order = [*reversed(range(depth)), *range(depth, len(shape))]
    buffer = np.empty([shape[axis] for axis in order], contents.dtype).transpose(order)
    buffer[...] = deepened(contents, len(shape))
    return buffer


def placed(batch: Batch, source: Array, corner: Sequence[int], background: Array) -> Array:
    """`background` with `source` written at a corner."""
    return write(batch, background, Window(corner, source.shape), source)


def padded(batch: Batch, source: Array, shape: Sequence[int], padding: Array) -> Array:
    """`source` grown at its high ends with a scalar."""
    return source if source.shape == tuple(shape) else placed(batch, source, [0] * len(shape), padding.broadcast(shape))


def joined(batch: Batch, parts: Sequence[Array], dim: int) -> Array:
    shape = list(parts[0].shape)
    shape[dim] = sum(part.shape[dim] for part in parts)
    result, corner = Array(np.zeros((1,) * len(shape), parts[0].data.dtype), tuple(shape)), [0] * len(shape)
    for part in parts:
        result = placed(batch, part, corner, result)
        corner[dim] += part.shape[dim]
    return result
