"""Which float additions of a function stand apart from its reductions, so that their grouping should stay."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.func import Call, Func
from transform_dsl.dialects.interfaces import Alias
from transform_dsl.dialects.linalg import Structured
from transform_dsl.ir import MemRefType, Op, Role, Use, Value

_ADDENDS = {"addf": slice(2), "subf": slice(2), "fma": slice(2, 3)}


def plain_additions(ops: Iterable[Op], reductions: Collection[Op]) -> list[Arith]:
    return [op for op in ops if isinstance(op, Arith) and op.scalar.word in _ADDENDS and op not in reductions]


def nested_additions(ops: Sequence[Op], sums: Collection[Op]) -> list[Arith]:
    """Those that add to the result of another, and not to that of a reduction, which may take a further term in."""
    additions, calls = plain_additions(ops, sums), [op for op in ops if isinstance(op, Call)]
    added = _holders(additions, calls)
    nested = [op for op in additions if not added.isdisjoint(_addends(op))]
    summed = _holders(sums, calls) if nested else set()
    return [op for op in nested if summed.isdisjoint(_addends(op))]


def _addends(op: Arith) -> Sequence[Value]:
    return op.inputs[_ADDENDS[op.scalar.word]]


def _holders(makers: Iterable[Op], calls: Sequence[Call]) -> set[Value]:
    """The values to which a result of one of the ops may be moved."""
    found: set[Value] = set()
    pending = [value for op in makers for value in (*op.results, *op.memrefs_written)]
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += [each for use in value.each_use() for each in _moved_to(use, calls)]
            if isinstance(value.type, MemRefType) and isinstance(value.owner, Alias):
                pending.append(value.owner.source)
    return found


def _moved_to(use: Use, calls: Sequence[Call]) -> Iterator[Value]:
    user, parent = use.user, use.user.parent_op
    while parent and (user.is_terminator or parent.is_terminator) and not isinstance(parent, Structured):
        user, parent = parent, parent.parent_op  # what a region gives goes wherever the operands of its op may
    if isinstance(user, Arith):
        yield from user.results if user.scalar.word in ("select", "negf") else ()
    elif isinstance(user, Structured):
        yield user.body.arguments[use.operand]
    elif user.is_terminator and isinstance(parent, Structured):
        yield (parent.results or parent.outputs)[use.operand]
    elif isinstance(user, Func):
        yield from (result for call in calls for result in call.results)
    elif use.role not in (Role.INDEX, Role.SHAPE):
        entered = (user.resolve() or user) if isinstance(user, Call) else user
        yield from (*user.results, *user.memrefs_written)
        yield from (argument for block in entered.regions for argument in block.arguments)
