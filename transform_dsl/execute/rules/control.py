"""Branches, calls and assertions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

import numpy as np

from transform_dsl.dialects import affine, arith, func, linalg, memref, misc, scf, tensor
from transform_dsl.execute.batching.arrays import Array, selected
from transform_dsl.execute.batching.batch import uniform
from transform_dsl.execute.dtypes import Plane
from transform_dsl.execute.faults import CannotRun
from transform_dsl.execute.machine import Machine, rule
from transform_dsl.execute.rules.indexing import positions
from transform_dsl.ir import Block, MemRefType, TensorType

# Ops that can run for iterations which do not take their branch: they heed `Machine.active`.
_PREDICABLE = (
    arith.Arith,
    arith.Constant,
    affine.Affine,
    linalg.Index,
    misc.Assert,
    misc.Poison,
    scf.If,
    affine.If,
    affine.Load,
    memref.Load,
    tensor.Extract,
)


def _is_predicable(op: scf.If | affine.If) -> bool:
    return all(inner.is_terminator or isinstance(inner, _PREDICABLE) for inner in op.walk()) and not any(
        isinstance(type, TensorType | MemRefType) for type in op.types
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


def _condition(op: scf.If | affine.If, m: Machine) -> Plane:
    if isinstance(op, scf.If):
        return m.control_values(op.condition)
    slacks = zip(positions(op.condition.map, op.inputs, m), op.condition.equalities)
    tests = (np.asarray(slack == 0 if is_exact else slack >= 0) for slack, is_exact in slacks)
    return np.asarray(reduce(np.logical_and, tests, np.asarray(True)))


@rule(scf.If, affine.If)
def branch(op: scf.If | affine.If, m: Machine) -> list[Array]:
    condition = _condition(op, m)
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


@rule(scf.IndexSwitch)
def index_switch(op: scf.IndexSwitch, m: Machine) -> list[Array]:
    index = m.control_values(op.index)
    case = uniform(np.asarray(sum(number * (index == each) for number, each in enumerate(op.cases, 1))))
    return m.run([op.default, *op.branches][case], inherited=tuple(m.movable))


@rule(scf.ExecuteRegion)
def execute_region(op: scf.ExecuteRegion, m: Machine) -> list[Array]:
    return m.run(op.body, inherited=tuple(m.movable))


@rule(memref.AllocaScope)
def alloca_scope(op: memref.AllocaScope, m: Machine) -> list[Array]:
    with m.stack_frame():
        return m.run(op.body)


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
        with m.stack_frame():
            return m.run(body_of(callee), arguments)
    finally:
        m.frames.pop()
        m.values = m.frames[-1]
