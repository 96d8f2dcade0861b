"""Whether one iteration touches an element that another writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from transform_dsl.execute.arrays import Array, deepened
from transform_dsl.execute.batch import batch_shape
from transform_dsl.execute.windows import Access, Log


class Clash(NamedTuple):
    """Two iterations, numbered from 0, and whether the second writes or reads what the first writes."""

    writer: int
    other: int
    both_write: bool


def are_independent(log: Log, level: int, buffer: Array) -> bool:
    in_slabs = (_keep_to_slabs(log.accesses, level, dim) for dim in range(len(buffer.shape)))
    return any(in_slabs) or find_clash(log, level, buffer) is None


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
    rank, shared = len(buffer.shape), {outer.level for outer in buffer.logs}
    private = {
        k: n for access in log.accesses for k, n in access.window.levels.items() if k < depth and k not in shared
    }
    highest = max(int(access.iteration.max()) for access in writes)
    writers = np.zeros(batch_shape(private) + buffer.shape, np.min_scalar_type(highest))
    for window, _, iteration in writes:
        # Iterations that all have the same window leave the mark of the first.
        firsts = tuple(slice(None if level in window.levels else 1) for level in reversed(range(iteration.ndim)))
        view, key = window.locate(writers)
        view[key] = iteration[(*firsts, ..., *[None] * rank)]
    for window, is_write, iteration in log.accesses:
        seen, own_dims = window.get(writers), tuple(range(-rank, 0))
        # Subtracting one sends the unmarked elements to the top, so the minimum is the lowest mark.
        for marks in (seen.max(own_dims), np.asarray(seen - 1).min(own_dims) + 1):
            wrong = np.asarray((marks != 0) & (marks != iteration))
            if wrong.any():
                writer, other = (
                    np.broadcast_to(deepened(np.asarray(x), wrong.ndim), wrong.shape) for x in (marks, iteration)
                )
                return Clash(int(writer[wrong][0]) - 1, int(other[wrong][0]) - 1, is_write)
    return None
