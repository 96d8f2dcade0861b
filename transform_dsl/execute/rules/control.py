"""Loops, branches, calls and assertions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from transform_dsl.dialects import affine, arith, func, linalg, misc, scf, tensor
from transform_dsl.execute import plan
from transform_dsl.execute.batching.arrays import Array, scalar, selected
from transform_dsl.execute.batching.batch import uniform
from transform_dsl.execute.batching.carrying import Carry
from transform_dsl.execute.batching.loops import Dimension
from transform_dsl.execute.batching.overlap import find_clash, runs_keep_apart
from transform_dsl.execute.batching.windows import Log
from transform_dsl.execute.dtypes import Plane, signed, unsigned, wrapped
from transform_dsl.execute.faults import CannotRun, Fault
from transform_dsl.execute.machine import Machine, rule
from transform_dsl.ir import Block, TensorType

# Ops that can run for iterations which do not take their branch: they heed `Machine.active`.
_PREDICABLE = (
    arith.Arith,
    arith.Constant,
    affine.Affine,
    linalg.Index,
    misc.Assert,
    misc.Poison,
    scf.If,
    tensor.Extract,
)


def _trips(lower: Plane, upper: Plane, step: Plane) -> int:
    if (step <= 0).any():
        raise Fault("undefined", f"has the step {step.min()}, which is not positive")
    distance = upper.astype(np.uint64) - lower.astype(np.uint64)
    return uniform(np.where(upper > lower, (distance - 1) // step.astype(np.uint64) + 1, 0))


@rule(scf.For)
def for_loop(op: scf.For, m: Machine) -> list[Array]:
    element = op.induction.type.element
    lower, upper, step = ((unsigned if op.unsigned else signed)(m.indices(v), element) for v in op.ranges[0])
    first, stride = lower.astype(np.int64), step.astype(np.int64)

    def body(numbers: list[Plane], carried: list[Array]) -> list[Array]:
        return m.run(op.body, [scalar(wrapped(first + stride * numbers[0], element)), *carried])

    loop = Dimension(op, _trips(lower, upper, step), m.fact(plan.carries, op))
    return m.run_nest([loop], [m.take(init) for init in op.inits], body)


@rule(scf.Forall)
def forall(op: scf.Forall, m: Machine) -> list[Array]:
    ranges = [[m.indices(size) for size in bounds] for bounds in op.ranges]
    trips = [_trips(*bounds) for bounds in ranges]
    inits = [m.take(init) for init in op.inits]
    logs = [Log(None, m.batch.attempts, np.asarray(0)) for _ in inits]
    depth, runs = len(m.batch.counts), 0

    def body(numbers: list[Plane], carried: list[Array]) -> list[Array]:
        nonlocal runs
        runs += 1
        if runs >= 64 and runs.bit_count() == 1 and len(m.batch.counts) == depth:  # a race makes the loop run in turn
            _check_races(logs, inits, depth, trips)
        iteration = np.asarray(0)
        for count, number in zip(trips, numbers):
            iteration = iteration * count + number
        for log in logs:
            log.iteration = np.asarray(iteration + 1)
        return m.run(op.body, [scalar(lower + step * n) for (lower, _, step), n in zip(ranges, numbers)] + carried)

    nest = [Dimension((op, dim), count, [Carry.TILED] * len(inits)) for dim, count in enumerate(trips)]
    results = m.run_nest(nest, [init.with_logs((*init.logs, log)) for init, log in zip(inits, logs)], body)
    _check_races(logs, inits, depth, trips)
    return [result.with_logs(init.logs) for result, init in zip(results, inits)]


def _check_races(logs: Sequence[Log], inits: Sequence[Array], depth: int, trips: Sequence[int]) -> None:
    for position, (log, init) in enumerate(zip(logs, inits)):
        if not runs_keep_apart(log) and (clash := find_clash(log, depth, init)):
            writer, other = ([int(i) for i in np.unravel_index(number, trips)] for number in clash[:2])
            verb = "writes" if clash.both_write else "reads"
            cause = f"has a race: iteration {other} {verb} elements of result {position} that iteration {writer} writes"
            raise Fault("race", cause, "give each iteration a window of its own; a reduction needs partial results")


def _is_predicable(op: scf.If) -> bool:
    return all(inner.is_terminator or isinstance(inner, _PREDICABLE) for inner in op.walk()) and not any(
        isinstance(type, TensorType) for type in op.types
    )


@contextmanager
def only_where(m: Machine, iterations: Plane) -> Iterator[None]:
    """Run scalar code for all iterations, but let only some of them fault."""
    outer = m.active
    m.active = iterations if outer is None else np.asarray(iterations & outer)
    try:
        yield
    finally:
        m.active = outer


@rule(scf.If)
def branch(op: scf.If, m: Machine) -> list[Array]:
    condition = m.control_values(op.condition)
    if m.fact(_is_predicable, op) and condition.any() and not condition.all():
        arms = []
        for block, taken in ((op.then, condition), (op.otherwise, ~condition)):
            with only_where(m, taken):
                arms.append([m.expose(value) for value in m.run(block)] if block else [])
        for tag in (value.tag for arm in arms for value in arm if value.tag):
            raise tag.broken()
        return [selected(m.batch, Array(condition), *pair) for pair in zip(*arms)]
    block = op.then if uniform(condition) else op.otherwise
    return m.run(block, inherited=tuple(m.movable)) if block else []


@rule(misc.Assert)
def assertion(op: misc.Assert, m: Machine) -> list[Array]:
    m.forbid(np.asarray(~m.control_values(op.condition)), 0, "assertion", f"failed: {op.message}")
    return []


def body_of(function: func.Func) -> Block:
    if function.body is None:
        raise CannotRun(f"needs the body of @{function.symbol}, which is external", "define the function in this file")
    return function.body


@rule(func.Call)
def call(op: func.Call, m: Machine) -> list[Array]:
    callee = m.fact(func.Call.resolve, op)
    assert callee is not None
    arguments = [m.take(argument) for argument in op.arguments]
    m.values = {}
    m.frames.append(m.values)
    try:
        return m.run(body_of(callee), arguments)
    finally:
        m.frames.pop()
        m.values = m.frames[-1]
