"""Running a loop's iterations at once, where that gives what running them in turn would.

A run of iterations is attempted as one level. An attempt that proves unsound, too large or uneven is undone, and the
loop goes on in smaller runs, at worst of one iteration.
"""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

import numpy as np

from transform_dsl.execute.batching.arrays import Array
from transform_dsl.execute.batching.batch import FEW_CUTS, Batch, Split, along, in_turn
from transform_dsl.execute.batching.carrying import CARRIED_STATES, Carry
from transform_dsl.execute.batching.skipping import SHORTEST_RUN, are_plain_scalars, run_length, skip_ahead
from transform_dsl.execute.dtypes import Plane
from transform_dsl.execute.faults import Fault

_SMALLEST_CLASS = 3  # iterations, on average, that make sorting them into classes worthwhile


@dataclass(slots=True)
class Cuts:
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
LoopBody = Callable[[Plane, list[Array]], list[Array]]
SplitHistory = dict[Hashable, Cuts]


def run_nest(
    batch: Batch, history: SplitHistory, nest: Sequence[Dimension], carried: list[Array], body: Body
) -> list[Array]:
    """Run `body(iteration numbers, carried values)` over a nest of loops, outermost first."""
    if not nest:
        return body([], carried)

    def inner_nest(numbers: Plane, values: list[Array]) -> list[Array]:
        return run_nest(batch, history, nest[1:], values, lambda inner, values: body([numbers, *inner], values))

    loop = nest[0]
    if not batch.can_open(1):
        return _run_loop(batch, Cuts(1, may_skip=False), loop, carried, inner_nest)
    runs = history.setdefault(
        (loop.key, len(batch.counts), loop.trips), Cuts(batch.chunk, may_skip=batch.domain.holds_numbers)
    )
    if len(runs.cuts) > FEW_CUTS:  # so many depend on the data or on outer loops, and will not recur
        runs.cuts = []
    return _run_loop(batch, runs, loop, carried, inner_nest)


def _run_loop(batch: Batch, runs: Cuts, loop: Dimension, carried: list[Array], body: LoopBody) -> list[Array]:
    level, start, started = len(batch.counts), 0, monotonic()
    while start < loop.trips:
        batch.clock.check_loop(started, start, loop.trips)
        if runs.longest == 1 and runs.may_skip and loop.trips - start >= SHORTEST_RUN and are_plain_scalars(carried):
            run = range(start, min(loop.trips, start + run_length(batch)))
            if skipped := skip_ahead(batch, run, carried, body):
                carried, start = skipped, run.stop
                continue
            runs.may_skip = False
        run = range(start, runs.end_of(start, loop.trips))
        try:
            carried = _at_once(batch, run, loop.carries, carried, body)
            start = run.stop
        except Split as split:
            if split.level != level:
                raise
            split.__traceback__ = None  # its frames hold the failed run's arrays, in a cycle if one of them names it
            runs.longest = min(runs.longest, split.longest)
            runs.cuts = sorted({*runs.cuts, *(start + cut for cut in split.cuts)})
        except Fault:
            # It may come of reading ahead of a write. The outermost loop halves its runs until one iteration shows it.
            if level or len(run) == 1:
                raise
            runs = Cuts((len(run) + 1) // 2, runs.cuts, may_skip=False)
    return carried


class _Overwrites(Exception):
    """Every iteration of a run replaces the same elements of an accumulator."""


def _at_once(batch: Batch, run: range, carries: Sequence[Carry], inits: list[Array], body: LoopBody) -> list[Array]:
    if len(run) == 1:
        return body(np.asarray(run.start), inits)
    try:
        return _by_class(batch, run, carries, inits, body, is_final=True)
    except _Overwrites:  # those elements are right again once the last iteration has run on its own
        with batch.attempt([]):
            return body(np.asarray(run[-1]), _by_class(batch, run[:-1], carries, inits, body, is_final=False))


def _by_class(
    batch: Batch, run: range, carries: Sequence[Carry], inits: list[Array], body: LoopBody, is_final: bool
) -> list[Array]:
    """Run all iterations together or, if their shapes keep changing, those of each shape together."""
    level = len(batch.counts)
    with batch.attempt([]):
        states = [CARRIED_STATES[carry](batch, init) for carry, init in zip(carries, inits)]
        pending = [np.arange(run.start, run.stop)]
        while pending:
            members = pending.pop()
            numbers, is_whole = along(level, members), len(members) == len(run)
            try:
                with batch.attempt([len(members)]):
                    yielded = body(numbers, [state.enter(numbers) for state in states])
                    values = [state.leave(value) for state, value in zip(states, yielded)]
            except Split as split:
                if split.level != level or split.longest == 1 or (is_whole and len(split.cuts) <= FEW_CUTS):
                    raise
                split.__traceback__ = None
                pending += _classes(members, split)
                if len(pending) * _SMALLEST_CLASS > len(run):
                    raise in_turn(level) from None
                continue
            overwritten = {carry for carry, state in zip(carries, states) if state.is_overwritten}
            if overwritten >= {Carry.ACCUMULATED, Carry.PRIVATE}:  # the last iteration would copy wrong elements
                raise in_turn(level)
            if overwritten and (is_final or not is_whole):
                raise _Overwrites if is_whole else in_turn(level)
            for state, value in zip(states, values):
                state.value = value
        return [state.result() for state in states]


def _classes(members: Plane, split: Split) -> list[Plane]:
    if split.rows is None:
        return np.array_split(members, -(-len(members) // split.longest))
    labels = np.unique(split.rows, axis=0, return_inverse=True)[1].reshape(-1)
    return np.split(members[np.argsort(labels, kind="stable")], np.cumsum(np.bincount(labels))[:-1])
