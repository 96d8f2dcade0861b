"""Running a nest of loops with the buffers that it writes, and finding races between its parallel iterations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from transform_dsl.dialects.interfaces import Counted
from transform_dsl.execute import stores
from transform_dsl.execute.batching.arrays import Array
from transform_dsl.execute.batching.carrying import Carry
from transform_dsl.execute.batching.loops import Body, Dimension
from transform_dsl.execute.batching.overlap import find_atomic_clash, find_clash, runs_keep_apart
from transform_dsl.execute.batching.windows import FlatWindow, Log
from transform_dsl.execute.buffers import Buffer, retype
from transform_dsl.execute.dtypes import Plane
from transform_dsl.execute.faults import Fault
from transform_dsl.execute.machine import Machine
from transform_dsl.ir import Op, Value

Written = Mapping[Buffer, Sequence[Carry]]  # with a guess for each loop


def run_loop(
    m: Machine, op: Counted, trips: list[int], carries: Sequence[Carry], inits: list[Array], body: Body
) -> list[Array]:
    written = _written(m, op) if m.batch.has_buffers else {}
    parallel = range(len(trips)) if op.is_parallel else ()
    return run_loops(m, op, trips, carries, inits, body, written, parallel)


def _written(m: Machine, op: Counted) -> Written:
    found = stored_to(m, op)
    for view in (m.view(memref) for memrefs in found.values() for memref in memrefs[:1] if memref):
        if view.element.byte_size > 1:  # what memref.view gave; a buffer cannot change its type in a parallel loop
            retype(m.batch, view)
    return {buffer: m.fact(_guesses, op, memrefs) for buffer, memrefs in found.items()}


def stored_to(m: Machine, op: Op) -> dict[Buffer, tuple[Value | None, ...]]:
    """The buffers that the ops inside it may write, each with the memrefs through which they reach it."""
    views: dict[Buffer, dict[Value | None, bool]] = defaultdict(dict)
    for memref, writes in m.fact(_touched, op).items():
        for view in m.globals.values() if memref is stores.GLOBALS else [m.view(memref)]:
            views[view.buffer][memref] = writes
    return {buffer: tuple(each) for buffer, each in views.items() if any(each.values())}


def _touched(op: Op) -> dict[Value | None, bool]:
    """Whether each memref that it uses is written."""
    found = stores.touches(op)
    return dict.fromkeys((touch.memref for touch in found), False) | {
        each.memref: True for each in found if each.writes
    }


def _guesses(op: Counted, of_buffer: tuple[Value | None, ...]) -> list[Carry]:
    found = stores.touches(op)
    return [stores.guess(op, induction, of_buffer, found) for induction in op.inductions]


def run_loops(
    m: Machine,
    op: Op,
    trips: list[int],
    carries: Sequence[Carry],
    inits: list[Array],
    body: Body,
    written: Written,
    parallel: Collection[int],
) -> list[Array]:
    """What the inits become. Along the `parallel` loops, the buffers and the tiled inits are watched for races."""
    depth = len(m.batch.counts)
    buffers = [buffer for buffer in written if buffer.depth == depth]  # a store to another splits an outer loop
    nest = [
        Dimension((op, dim), count, [*carries, *(written[buffer][dim] for buffer in buffers)])
        for dim, count in enumerate(trips)
    ]
    starts = inits + [buffer.contents for buffer in buffers]
    if buffers:
        body = _with_buffers(m, body, {buffer: written[buffer] for buffer in buffers}, len(inits))
    watched = [at for at in range(len(starts)) if parallel and (at >= len(inits) or carries[at] is Carry.TILED)]
    ends = _run_watched(m, nest, starts, body, watched, parallel) if watched else m.run_nest(nest, starts, body)
    for buffer, contents in zip(buffers, ends[len(inits) :]):
        buffer.contents = contents
    return ends[: len(inits)]


def _with_buffers(m: Machine, body: Body, written: Written, first: int) -> Body:
    """The body, with the buffers' contents as further carried values."""
    outside = [(buffer.depth, buffer.private_level) for buffer in written]

    def carrying(numbers: list[Plane], carried: list[Array]) -> list[Array]:
        for (buffer, guesses), contents in zip(written.items(), carried[first:]):
            buffer.contents, buffer.depth = contents, len(m.batch.counts)
            for guess, number in zip(guesses, numbers):
                if guess is Carry.PRIVATE and number.ndim:
                    buffer.private_level = number.ndim - 1
        try:
            return body(numbers, carried[:first]) + [buffer.contents for buffer in written]
        finally:
            for buffer, state in zip(written, outside):
                buffer.depth, buffer.private_level = state

    return carrying


def _run_watched(
    m: Machine, nest: list[Dimension], starts: list[Array], body: Body, watched: list[int], parallel: Collection[int]
) -> list[Array]:
    logs = {at: Log(None, m.batch.attempts, np.asarray(0)) for at in watched}
    trips, depth, runs = [nest[dim].trips for dim in parallel], len(m.batch.counts), 0

    def check() -> None:
        for at, log in logs.items():
            clash = None if runs_keep_apart(log) else find_clash(log, depth, starts[at])
            if clash := clash or find_atomic_clash(log, depth, starts[at]):
                writer, other = ([int(i) for i in np.unravel_index(number, trips)] for number in clash[:2])
                verb = "writes" if clash.both_write else "reads"
                whole = "a memref" if isinstance(log.accesses[0].window, FlatWindow) else f"result {at}"
                cause = f"has a race: iteration {other} {verb} elements of {whole} that iteration {writer} writes"
                raise Fault("race", cause, "give each iteration a window of its own; a reduction needs partial results")

    def numbered(numbers: list[Plane], carried: list[Array]) -> list[Array]:
        nonlocal runs
        runs += 1
        if runs >= 64 and runs.bit_count() == 1 and len(m.batch.counts) == depth:  # a race makes the loop run in turn
            check()
        iteration = np.asarray(0)
        for count, dim in zip(trips, parallel):
            iteration = iteration * count + numbers[dim]
        for log in logs.values():
            log.iteration = np.asarray(iteration + 1)
        return body(numbers, carried)

    logged = [start.with_logs((*start.logs, logs[at])) if at in logs else start for at, start in enumerate(starts)]
    ends = m.run_nest(nest, logged, numbered)
    check()
    return [end.with_logs(starts[at].logs) if at in logs else end for at, end in enumerate(ends)]
