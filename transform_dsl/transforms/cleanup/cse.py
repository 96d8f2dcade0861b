"""Common subexpression elimination, and one copy of each constant."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cache

from transform_dsl.analysis.speculation import allocates
from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.linalg import Index, Structured
from transform_dsl.dialects.vector import Mask
from transform_dsl.ir import Block, Op, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.rewrite.rewriter import CONSTANTS


def cse(scope: Op, rw: Rewriter) -> list[Op]:
    """Replace each op in `scope` by an equal one that dominates it. Gives the survivor of each replacement."""
    survivors: list[Op] = []
    first_key = cache(_key)

    def visit(block: Block, available: dict[Hashable, Op]) -> None:
        outer_count = len(available)
        for op in block:
            # A masked op differs from an unmasked twin.
            if op.regions and not (op.has_implicit_body or isinstance(op, Mask)):
                for region in op.regions:
                    visit(region, {} if op.is_isolated else available)
            if not op.results:
                continue
            # The full key costs much more, and most ops are the first with their name and operands.
            similar = available.setdefault((op.name, frozenset(op.operands)), op)
            if similar is not op and op.is_pure and not allocates(op):
                available.setdefault(first_key(similar), similar)
                if (twin := available.setdefault(_key(op), op)) is not op:
                    rw.replace(op, twin)
                    survivors.append(twin)
        while len(available) > outer_count:
            available.popitem()

    for block in scope.regions:
        visit(block, {})
    return survivors


def affected_by(survivors: Iterable[Op]) -> list[Op]:
    """The ops that may match a pattern now that `cse` has merged their operands."""
    users = {user: None for op in dict.fromkeys(survivors) for result in op.results for user in result.uses.values()}
    return [*users, *(user.parent_op for user in users if user.is_terminator and user.parent_op is not None)]


def _key(op: Op) -> Hashable:
    """Equal for ops that compute the same. Inner values count by position, outer ones by identity."""
    if isinstance(op, Index):
        return op.enclosing(Structured), op.dim
    if not op.regions or op.has_implicit_body:
        return _own_key(op, op.operands)
    numbers: dict[Value, int] = {}
    key: list[Hashable] = []
    for inner in op.walk():
        key.append(_own_key(inner, map(numbers.get, inner.operands, inner.operands)))
        for result in inner.results:
            numbers[result] = len(numbers)
        for block in inner.regions:
            for argument in block.arguments:
                numbers[argument] = len(numbers)
    return tuple(key)


def _own_key(op: Op, operands: Iterable[Hashable]) -> Hashable:
    commutes = isinstance(op, Arith) and op.scalar.kind
    used = frozenset(operands) if commutes else tuple(operands)
    return op.form(), used, len(op.regions), *op.attrs.items()


def hoist_constants(scope: Op, rw: Rewriter) -> None:
    """Move the constants in `scope` to the start of it, or of their function, so that equal ones meet."""
    for block in scope.regions:
        _hoist_into(block, rw.at_start(block), rw)


def _hoist_into(block: Block, top: Rewriter, rw: Rewriter) -> None:
    for op in block:
        if op.is_isolated:
            hoist_constants(op, rw)
        elif op.regions:
            for region in op.regions:
                _hoist_into(region, top, rw)
        elif not op.operands and isinstance(op, CONSTANTS):
            top.add(op)
