"""Whether one iteration touches an element that another writes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from transform_dsl.execute.batching.arrays import Array, joint_shape
from transform_dsl.execute.batching.batch import batch_shape
from transform_dsl.execute.batching.windows import Access, Log
from transform_dsl.execute.dtypes import Plane

_MOST_BOXES = 256  # that are compared pair by pair


class Clash(NamedTuple):
    """Two iterations, numbered from 0, and whether the second writes or reads what the first writes."""

    writer: int
    other: int
    both_write: bool


def are_independent(log: Log, level: int, buffer: Array) -> bool:
    is_one_run = all(access.iteration is log.iteration for access in log.accesses)
    in_slabs = (_keep_to_slabs(log.accesses, level, dim) for dim in range(len(buffer.shape)))
    return (is_one_run and any(in_slabs)) or find_clash(log, level, buffer) is None


def _keep_to_slabs(accesses: Sequence[Access], level: int, dim: int) -> bool:
    """Whether all windows move along a dim in step with the level, by more than they span. Tilings do."""
    motions, lows, highs = set(), [], []
    for access in accesses:
        offset = access.window.offsets[dim]
        if offset.table is not None:
            return False
        motions.add(tuple(entry for entry in offset.steps if entry[0] <= level))
        inner = [step * (count - 1) for moved_by, step, count in offset.steps if moved_by > level]
        below, above = access.window.reach(dim)
        lows.append(offset.base + below + sum(span for span in inner if span < 0))
        highs.append(offset.base + above + sum(span for span in inner if span > 0))
    return len(motions) == 1 and any(k == level and abs(step) > max(highs) - min(lows) for k, step, _ in motions.pop())


def find_clash(log: Log, depth: int, buffer: Array) -> Clash | None:
    """The exact test, inside `depth` levels: mark each element with its writer, then look in all windows."""
    writes = [access for access in log.accesses if access.writes]
    if not writes:
        return None
    writers = _no_marks(log.accesses, depth, buffer)
    for window, _, iteration in writes:
        # Iterations that all have the same window leave the mark of the first.
        firsts = tuple(slice(None if level in window.levels else 1) for level in reversed(range(iteration.ndim)))
        view, key = window.locate(writers)
        view[key] = iteration[(*firsts, ..., *[None] * len(window.sizes))]
    return _first_clash(log.accesses, writers)


def find_atomic_clash(log: Log, depth: int, buffer: Array) -> Clash | None:
    """Whether an iteration loads or stores an element that another updates atomically."""
    if not (log.atomics and log.accesses):
        return None
    last = _no_marks(log.accesses + log.atomics, depth, buffer)
    first = np.full_like(last, np.iinfo(last.dtype).max)
    places = np.arange(last.size).reshape(last.shape)
    for window, _, iteration in log.atomics:
        where, writer = np.broadcast_arrays(window.get(places), iteration[(..., *[None] * len(window.sizes))])
        np.maximum.at(last.reshape(-1), where, writer.astype(last.dtype))
        np.minimum.at(first.reshape(-1), where, writer.astype(last.dtype))
    return _first_clash(log.accesses, last) or _first_clash(log.accesses, np.minimum(first, last))


def _no_marks(accesses: Sequence[Access], depth: int, buffer: Array) -> Plane:
    """A zero for each element of each copy of the buffer, in a type that can hold an iteration's number."""
    shared = {outer.level for outer in buffer.logs}
    private = {k: n for access in accesses for k, n in access.window.levels.items() if k < depth and k not in shared}
    highest = max(int(access.iteration.max()) for access in accesses)
    return np.zeros(batch_shape(private) + buffer.shape, np.min_scalar_type(highest))


def _first_clash(accesses: Sequence[Access], writers: Plane) -> Clash | None:
    for window, is_write, iteration in accesses:
        rank = len(window.sizes)
        seen, reader = window.get(writers), iteration[(..., *[None] * rank)]
        if math.prod(joint_shape([seen, reader])) > seen.size:  # many iterations see the same marks: test the extremes
            own = tuple(range(-rank, 0))
            extremes = [seen.max(own, keepdims=True), seen.min(own, keepdims=True, where=seen != 0, initial=seen.max())]
        else:
            extremes = [seen]
        for marks in extremes:
            if (wrong := np.asarray((marks != 0) & (marks != reader.astype(marks.dtype)))).any():
                writer, other = (int(np.broadcast_to(x, wrong.shape)[wrong][0]) - 1 for x in (marks, reader))
                return Clash(writer, other, is_write)
    return None


def runs_keep_apart(log: Log) -> bool:
    """Whether the boxes around what each run of iterations touches are disjoint. Each run was checked as it ended."""
    boxes: dict[int, list[Plane]] = {}
    for window, _, iteration in log.accesses:
        corners = [np.add((offset.low, offset.high), window.reach(dim)) for dim, offset in enumerate(window.offsets)]
        boxes.setdefault(id(iteration), []).append(np.reshape(corners, (-1, 2)))
    if not 0 < len(boxes) <= _MOST_BOXES:
        return not boxes
    low = np.array([np.min(group, 0)[:, 0] for group in boxes.values()])
    high = np.array([np.max(group, 0)[:, 1] for group in boxes.values()])
    return bool(((low[:, None] <= high) & (low <= high[:, None])).all(-1).sum() == len(boxes))
