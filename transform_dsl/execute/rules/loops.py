"""The loops of the scf and affine dialects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from transform_dsl.dialects import affine, scf
from transform_dsl.dialects.interfaces import Counted
from transform_dsl.execute import plan
from transform_dsl.execute.batching.arrays import Array, scalar
from transform_dsl.execute.batching.batch import uniform
from transform_dsl.execute.batching.carrying import Carry
from transform_dsl.execute.domains.operations import Operation, atomic_operation
from transform_dsl.execute.dtypes import Plane, signed, unsigned, wrapped
from transform_dsl.execute.faults import CannotRun, Fault
from transform_dsl.execute.machine import Machine, rule
from transform_dsl.execute.nests import run_loop
from transform_dsl.execute.reductions import accumulate, neutral
from transform_dsl.execute.rules.indexing import positions

Bounds = Sequence[Plane]  # lower, upper and step


def _trips(lower: Plane, upper: Plane, step: Plane) -> int:
    if (step <= 0).any():
        raise Fault("undefined", f"has the step {step.min()}, which is not positive")
    distance = upper.astype(np.uint64) - lower.astype(np.uint64)
    return uniform(np.where(upper > lower, (distance - 1) // step.astype(np.uint64) + 1, 0))


def _ranges(op: Counted, m: Machine) -> list[Bounds]:
    if isinstance(op, affine.For | affine.Parallel):
        return [
            (
                np.asarray(reduce(np.maximum, positions(lower, op.lower_inputs, m))),
                np.asarray(reduce(np.minimum, positions(upper, op.upper_inputs, m))),
                np.asarray(step),
            )
            for lower, upper, step in op.bounds
        ]
    assert isinstance(op, scf.For | scf.Forall | scf.Parallel)
    read = signed if op.is_signed else unsigned
    return [
        [read(m.indices(size), each.type.element) for size in bounds] for each, bounds in zip(op.inductions, op.ranges)
    ]


def _iterate(
    op: Counted,
    m: Machine,
    carries: Sequence[Carry],
    inits: list[Array],
    iteration: Callable[[list[Array], list[Array]], list[Array]],
) -> list[Array]:
    """Run `iteration(induction variables, carried values)` over the loop's ranges."""
    ranges = _ranges(op, m)
    starts = [
        (lower.astype(np.int64), step.astype(np.int64), induction.type.element)
        for induction, (lower, _, step) in zip(op.inductions, ranges)
    ]
    trips = [_trips(*bounds) for bounds in ranges]

    def body(numbers: list[Plane], carried: list[Array]) -> list[Array]:
        if op.is_parallel and m.options.reverses_parallel_loops:
            numbers = [np.asarray(count - 1 - number) for count, number in zip(trips, numbers)]
        inductions = [scalar(wrapped(first + step * n, element)) for (first, step, element), n in zip(starts, numbers)]
        return iteration(inductions, carried)

    return run_loop(m, op, trips, carries, inits, body)


@rule(scf.For, affine.For, scf.Forall)
def carrying_loop(op: scf.For | affine.For | scf.Forall, m: Machine) -> list[Array]:
    carries = [Carry.TILED] * len(op.inits) if isinstance(op, scf.Forall) else m.fact(plan.carries, op)
    inits = [m.take(init) for init in op.inits]
    return _iterate(op, m, carries, inits, lambda inductions, carried: m.run(op.body, inductions + carried))


@rule(scf.Parallel)
def parallel(op: scf.Parallel, m: Machine) -> list[Array]:
    end = op.body.terminator

    def iteration(inductions: list[Array], totals: list[Array]) -> list[Array]:
        with m.stack_frame():
            given = m.run(op.body, inductions)
        m.values.update(zip(end.captures(), given[len(totals) :]))
        return [m.run(combiner, [total, term])[0] for combiner, total, term in zip(end.regions, totals, given)]

    return _iterate(op, m, [Carry.ACCUMULATED] * len(op.inits), [m.take(init) for init in op.inits], iteration)


@rule(affine.Parallel)
def affine_parallel(op: affine.Parallel, m: Machine) -> list[Array]:
    combiners: list[Operation] = []
    for kind, result in zip(op.reductions, op.results):
        if (combiner := atomic_operation(kind, result.type.element)) is None:
            raise CannotRun(f'reduces with "{kind}", whose result depends on the order of the iterations')
        combiners.append(combiner)

    def iteration(inductions: list[Array], totals: list[Array]) -> list[Array]:
        with m.stack_frame():
            terms = [m.expose(term) for term in m.run(op.body, inductions)]
        return [accumulate(m, *triple) for triple in zip(combiners, totals, terms)]

    inits = [neutral(combiner, result.type.static_shape) for combiner, result in zip(combiners, op.results)]
    for combiner, init in zip(combiners, inits):
        if combiner.word == "addf":  # a sum of no terms is +0
            init.data = np.zeros_like(init.data)
    return _iterate(op, m, [Carry.ACCUMULATED] * len(inits), inits, iteration)


@rule(scf.While)
def while_loop(op: scf.While, m: Machine) -> list[Array]:
    carried = [m.take(init) for init in op.inits]
    while True:
        condition, *passed = m.run(op.before, carried)
        if not uniform(m.steering(m.expose(condition))):
            return passed
        carried = m.run(op.after, passed)
        m.batch.clock.check()
