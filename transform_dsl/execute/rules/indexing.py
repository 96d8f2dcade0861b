"""The affine dialect."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from transform_dsl.dialects import affine
from transform_dsl.execute.batching.arrays import Array, either, reserve_joint, tidied
from transform_dsl.execute.batching.batch import uniform_if_cheap
from transform_dsl.execute.dtypes import Plane
from transform_dsl.execute.machine import Machine, rule
from transform_dsl.ir import AffineMap, Binary, Const, Expr, Value


def _divisors(map: AffineMap) -> list[Expr]:
    """The divisors that may not be positive, which makes a result poison."""
    found, pending = [], list(map.results)
    while pending:
        if isinstance(expr := pending.pop(), Binary):
            pending += [expr.left, expr.right]
            if expr.operator not in ("+", "*") and not (isinstance(expr.right, Const) and expr.right.value > 0):
                found.append(expr.right)
    return found


def positions(map: AffineMap, inputs: Sequence[Value], m: Machine) -> list[Plane]:
    """The results of a map that steers an op, as its indices or its bounds."""
    planes = [m.control_values(value) for value in inputs]
    dims, symbols = planes[: map.dim_count], planes[map.dim_count :]
    for divisor in m.fact(_divisors, map):
        m.forbid(np.asarray(divisor.evaluate(dims, symbols) <= 0), 0, "undefined", "has a divisor that is not positive")
    for result in map.results:
        reserve_joint(m.batch, [dims[dim] for dim in result.dims], 0)
    return [np.asarray(result) for result in map.evaluate(dims, symbols)]


@rule(affine.Affine)
def affine_map(op: affine.Affine, m: Machine) -> Array:
    inputs, map = [m.integers(value) for value in op.operands], op.map
    planes = [array.data for array in inputs]
    reserve_joint(m.batch, planes, 0)
    dims, symbols = planes[: map.dim_count], planes[map.dim_count :]
    undefined = either(*[array.undefined for array in inputs])
    for divisor in m.fact(_divisors, map):
        is_poison = np.asarray(divisor.evaluate(dims, symbols) <= 0)
        if is_poison.all():
            return m.undefined(op.result.type, ())
        undefined = either(undefined, tidied(is_poison, 0))
    results = map.evaluate(dims, symbols)
    if len(results) == 1:
        return Array(np.asarray(results[0]), (), undefined)
    # These are nearly always the sizes of ragged tiles. Splitting the loop here wastes no work.
    extreme = reduce(np.minimum if op.name == "affine.min" else np.maximum, results)
    return Array(uniform_if_cheap(np.asarray(extreme)), (), undefined)


def _basis(op: affine.Linearize | affine.Delinearize, count: int, m: Machine) -> Sequence[Plane]:
    """The entries for all indices but the first, whose bound is only a hint."""
    basis = [m.indices(size) for size in op.basis][len(op.basis) - count + 1 :]
    for size in basis:
        m.forbid(np.asarray(size <= 0), 0, "undefined", "has a basis that is not positive")
    return basis


@rule(affine.Linearize)
def linearize(op: affine.Linearize, m: Machine) -> Array:
    indices = [m.integers(index) for index in op.indices]
    reserve_joint(m.batch, [index.data for index in indices], 0)
    total = indices[0].data
    for index, size in zip(indices[1:], _basis(op, len(indices), m)):
        total = total * size + index.data
    return Array(np.asarray(total), (), either(*[index.undefined for index in indices]))


@rule(affine.Delinearize)
def delinearize(op: affine.Delinearize, m: Machine) -> list[Array]:
    index = m.integers(op.index)
    rest, digits = index.data, []
    for size in reversed(_basis(op, op.count, m)):
        rest, digit = np.divmod(rest, size)
        digits.append(digit)
    return [Array(np.asarray(digit), (), index.undefined) for digit in [rest, *reversed(digits)]]
