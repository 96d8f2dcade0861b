"""Running a loop's iterations at once where that gives what running them in turn would.

A run of iterations is attempted as one level. A carried value goes through it in one of two ways:

- *Tiled*: all iterations share one buffer, and afterwards their logged windows must prove disjoint.
- *Accumulated*: the body runs on the initial value, each combining op takes in the terms of all iterations, and
  afterwards each element must be back in its place.

An attempt that meets anything else is undone, and the loop goes on in smaller runs, at worst of one iteration.
"""

from __future__ import annotations

import math
import sys
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from transform_dsl.execute.arrays import Array, Fold, Sizes, deepened, read_only, tidied
from transform_dsl.execute.batch import FEW_CUTS, Batch, Split, along, in_turn
from transform_dsl.execute.dtypes import Plane
from transform_dsl.execute.faults import Fault
from transform_dsl.execute.overlap import are_independent
from transform_dsl.execute.skipping import SHORTEST_RUN, are_plain_scalars, run_length, skip_ahead
from transform_dsl.execute.windows import Log


class Carry(Enum):
    """How a carried value is expected to go through a loop. A wrong guess costs time only."""

    UNCHANGED = auto()
    TILED = auto()
    ACCUMULATED = auto()


@dataclass(slots=True)
class Runs:
    """What earlier attempts have shown about where a loop must be cut."""

    longest: int = sys.maxsize
    cuts: list[int] = field(default_factory=list)
    may_skip: bool = True  # if it runs in turn, whether skipping ahead is worth a try

    def end_of(self, start: int, count: int) -> int:
        following = bisect_right(self.cuts, start)
        end = self.cuts[following] if following < len(self.cuts) else count
        pieces = -(-(end - start) // self.longest)
        return start + -(-(end - start) // pieces)


class Dimension(NamedTuple):
    """One loop of a nest. `key` names it from one execution to the next."""

    key: Hashable
    trips: int
    carries: Sequence[Carry]


Body = Callable[[list[Plane], list[Array]], list[Array]]
Lessons = dict[Hashable, Runs]


def run_nest(
    batch: Batch, lessons: Lessons, nest: Sequence[Dimension], carried: list[Array], body: Body
) -> list[Array]:
    """Run `body(iteration numbers, carried values)` over a nest of loops, outermost first."""
    if not nest:
        return body([], carried)

    def inner_nest(numbers: Plane, values: list[Array]) -> list[Array]:
        return run_nest(batch, lessons, nest[1:], values, lambda inner, values: body([numbers, *inner], values))

    loop, level = nest[0], len(batch.counts)
    runs = lessons.setdefault((loop.key, level, loop.trips), Runs(batch.chunk))
    if not batch.enabled:
        runs = Runs(1, may_skip=False)
    start = 0
    while start < loop.trips:
        if runs.longest == 1 and runs.may_skip and loop.trips - start >= SHORTEST_RUN and are_plain_scalars(carried):
            run = range(start, min(loop.trips, start + run_length(batch)))
            if skipped := skip_ahead(batch, run, carried, inner_nest):
                carried, start = skipped, run.stop
                continue
            runs.may_skip = False
        end = runs.end_of(start, loop.trips)
        try:
            if end == start + 1:
                carried = inner_nest(np.asarray(start), carried)
            else:
                carried = _at_once(batch, range(start, end), loop.carries, carried, inner_nest)
            start = end
        except Split as split:
            if split.level != level:
                raise
            runs.longest = min(runs.longest, split.longest)
            runs.cuts = sorted({*runs.cuts, *(start + cut for cut in split.cuts)})
        except Fault:
            # It may come of reading ahead of a write. The outermost loop halves its runs until one iteration shows it.
            if level or end == start + 1:
                raise
            runs = Runs((end - start + 1) // 2, runs.cuts)
    if len(runs.cuts) > FEW_CUTS:  # so many depend on the data or on outer loops, and will not recur
        runs.cuts = []
    return carried


def _at_once(
    batch: Batch,
    run: range,
    carries: Sequence[Carry],
    inits: list[Array],
    body: Callable[[Plane, list[Array]], list[Array]],
) -> list[Array]:
    level = len(batch.counts)
    numbers = along(level, np.arange(run.start, run.stop))
    with batch.attempt([len(run)]):
        entered = [_entered(batch, init, carry, numbers) for init, carry in zip(inits, carries)]
        yielded = body(numbers, entered)
        return [_left(level, *parts) for parts in zip(carries, inits, entered, yielded)]


def _entered(batch: Batch, init: Array, carry: Carry, numbers: Plane) -> Array:
    level = len(batch.counts) - 1
    if carry is Carry.TILED:
        return init.with_logs((*init.logs, Log(level, batch.clock, numbers + 1)))
    if carry is Carry.ACCUMULATED:
        batch.afford(math.prod(init.shape))
        return as_accumulator(init, [level])
    return init


def _left(level: int, carry: Carry, init: Array, entered: Array, yielded: Array) -> Array:
    """The value after the run, if the attempt has proved sound."""
    if carry is Carry.UNCHANGED:
        return init
    if carry is Carry.ACCUMULATED:
        if any(log not in init.logs for log in yielded.logs):
            raise in_turn(level)
        return accumulated(init, entered, yielded)
    log = entered.logs[-1]
    if (
        yielded.logs != entered.logs
        or (yielded.fold and yielded.fold.levels[-1] >= level)
        or any(inner >= level for inner in yielded.levels)
        or not are_independent(log, level, init)
    ):
        raise in_turn(level)
    result = yielded.with_logs(init.logs)
    if not result.logs and result.undefined is not None:
        result.undefined = tidied(result.undefined, len(result.shape))
    return _outside(result)


def as_accumulator(init: Array, levels: Sequence[int]) -> Array:
    fold = Fold(levels, init.fold)
    return Array(init.data, init.shape, init.undefined, _positions(init.shape), fold, init.logs, init.owner)


def accumulated(init: Array, entered: Array, yielded: Array) -> Array:
    """What `as_accumulator(init)` has become, provided that the body only added to it."""
    assert entered.fold is not None
    levels = entered.fold.levels
    if (
        yielded.fold is not entered.fold
        or yielded.shape != entered.shape
        or not yielded.levels.keys().isdisjoint(levels)
        or (yielded.origin is not entered.origin and np.any(yielded.origin != entered.origin))
    ):
        raise entered.fold.broken()
    origin = None if init.origin is None else read_only(init.origin)
    result = Array(yielded.data, yielded.shape, yielded.undefined, origin, init.fold, yielded.logs, yielded.owner)
    return _outside(result)


@lru_cache(maxsize=8)
def _positions(shape: Sizes) -> Plane:
    return read_only(np.arange(math.prod(shape), dtype=np.int32).reshape(shape))


def _outside(array: Array) -> Array:
    """The array without the unit axes of levels that have closed."""
    ndim = max(array.levels, default=-1) + 1 + len(array.shape)
    result = array.moved(lambda plane: deepened(plane, min(plane.ndim, ndim)), array.shape)
    result.logs, result.owner = array.logs, array.owner
    return result
