"""Recording what a function's ops require of its arguments' sizes, and turning that record into asserts."""

from __future__ import annotations

import math
from collections.abc import Iterator

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import size_of
from transform_dsl.dialects.arith import lanewise
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.misc import Assert
from transform_dsl.dialects.preconditions import KINDS, REQUIRES, preconditions, size_places
from transform_dsl.ir import AffineMap, Binary, Block, Const, Dictionary, Expr, Op, Symbol
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.sizes import emit_value


def _sizes(function: Func, body: Block) -> list[Expr]:
    return [size_of(body.arguments[position], dim) for position, dim in size_places(function)]


def _ops_that_run(body: Block) -> list[Op]:
    live: set[Op] = set()
    for op in reversed(list(body)):
        if op.is_terminator or not op.is_pure or op in live:
            live |= {op, *(value.owner for value in op.needs() if isinstance(value.owner, Op))}
    return [op for op in body if op in live]


def _is_affine(expr: Expr) -> bool:
    """Whether MLIR can print it, and it never divides by 0."""
    if not isinstance(expr, Binary):
        return True
    is_division = expr.operator in ("floordiv", "ceildiv", "mod") and isinstance(expr.right, Const)
    return (is_division or expr.operator in ("+", "*")) and _is_affine(expr.left) and _is_affine(expr.right)


def _slacks(body: Block) -> Iterator[tuple[bool, Expr]]:
    for op in _ops_that_run(body):
        for needed in () if isinstance(op, Assert) else op.requirements(size_of):
            slack = needed.slack.simplified()
            if needed.is_necessary and not isinstance(slack, Const) and (needed.exact or not bounds.at_most(0, slack)):
                waivers = (size for size in dict.fromkeys(needed.unless_zero) if not bounds.at_most(1, size))
                yield needed.exact, math.prod(waivers, start=slack)


def record_preconditions(original: Func, transformed: Func) -> None:
    """Give `transformed` the requirements of the ops that `original` always runs, where they are on arguments alone."""
    if original.body is None or REQUIRES in original.attrs or not size_places(original):
        return
    symbols = {size: Symbol(position) for position, size in enumerate(_sizes(original, original.body))}
    found: list[dict[Expr, None]] = [{}, {}]
    for is_exact, slack in _slacks(original.body):
        if _is_affine(slack) and all(leaf in symbols for leaf in slack.leaves()):
            found[is_exact][slack.substitute(symbols.__getitem__)] = None
    maps = [(kind, AffineMap(0, tuple(slacks), len(symbols))) for kind, slacks in zip(KINDS, found) if slacks]
    if maps:
        transformed.attrs = {**transformed.attrs, REQUIRES: Dictionary(tuple(maps))}


def assert_preconditions(function: Func, rw: Rewriter) -> None:
    assert function.body is not None
    rw, sizes = rw.at_start(function.body), _sizes(function, function.body)
    for condition in preconditions(function):
        slack, zero = emit_value(rw, condition.slack.evaluate([], sizes)), emit_value(rw, 0)
        holds = rw.emit(lanewise("arith.cmpi", slack, zero, predicate="eq" if condition.is_exact else "sge"))
        check = rw.add(Assert(holds, f"the sizes do not fit the function: {' and '.join(condition.names)}"))
        check.location = function.location
