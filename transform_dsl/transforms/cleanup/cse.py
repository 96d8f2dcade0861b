"""Common subexpression elimination, and one copy of each constant."""

from __future__ import annotations

from collections.abc import Hashable

from transform_dsl.analysis.combiners import KINDS
from transform_dsl.dialects.arith import Constant
from transform_dsl.dialects.linalg import Index, Structured
from transform_dsl.dialects.misc import AllocTensor, Poison
from transform_dsl.dialects.vector import Mask
from transform_dsl.ir import Block, Op, Value
from transform_dsl.rewrite import Rewriter


def cse(scope: Op, rw: Rewriter) -> list[Op]:
    """Replace each op in `scope` by an equal one that dominates it. Gives the survivor of each replacement."""
    survivors: list[Op] = []
    for block in scope.regions:
        _eliminate(block, {}, rw, survivors)
    return survivors


def _eliminate(block: Block, available: dict[Hashable, Op], rw: Rewriter, survivors: list[Op]) -> None:
    if isinstance(block.parent, Mask):  # the op in it does not compute what an unmasked twin does
        return
    outer_count = len(available)
    for op in block:
        for region in op.regions:
            _eliminate(region, {} if op.is_isolated else available, rw, survivors)
        if op.results and not isinstance(op, AllocTensor) and op.is_pure:
            twin = available.setdefault(_key(op), op)
            if twin is not op:
                rw.replace(op, twin)
                survivors.append(twin)
    while len(available) > outer_count:
        available.popitem()


def _key(op: Op) -> Hashable:
    """Equal for ops that compute the same. Inner values count by position, outer ones by identity."""
    if isinstance(op, Index):
        return op.enclosing(Structured), op.dim
    if not op.regions:
        return _signature(op, {})
    numbers: dict[Value, int] = {}
    signatures = []
    for inner in op.walk():
        signatures.append(_signature(inner, numbers))
        for value in (*inner.results, *(argument for block in inner.regions for argument in block.arguments)):
            numbers[value] = -1 - len(numbers)
    return tuple(signatures)


def _signature(op: Op, numbers: dict[Value, int]) -> Hashable:
    operands = [numbers.get(value, value.serial) for value in op.operands]
    if op.name in KINDS:  # these commute
        operands.sort()
    types = [result.type for result in op.results]
    return op.name, len(op.regions), *op.segments, *operands, *types, *op.props.items(), *op.attrs.items()


def hoist_constants(scope: Op, rw: Rewriter) -> None:
    """Move the constants in `scope` to the start of it, or of their function, so that equal ones meet."""
    for block in scope.regions:
        _hoist_into(block, rw.at_start(block), rw)


def _hoist_into(block: Block, top: Rewriter, rw: Rewriter) -> None:
    for op in block:
        if isinstance(op, Constant | Poison):
            top.add(op)
        elif op.is_isolated:
            hoist_constants(op, rw)
        else:
            for region in op.regions:
                _hoist_into(region, top, rw)
