"""Moving ops out of a loop's way, so that fusion keeps definitions before their uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeGuard

from transform_dsl.analysis.aliases import uses_memory
from transform_dsl.analysis.symbolic import expression, values_in
from transform_dsl.dialects.tensor import DimOf
from transform_dsl.errors import Refused
from transform_dsl.ir import Op, Use, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.sizes import emit_value


def place_in_program(op: Op) -> tuple[int, int]:
    """A sort key that puts an op after those whose results it can use."""
    return len(list(op.ancestors())), op.order


def why_pinned(op: Op) -> str | None:
    """Why a tensor op must run where it stands, if it must."""
    return "its body uses a memref, so it cannot move" if not op.is_pure and uses_memory(op) else None


def check_movable(op: Op) -> None:
    if reason := why_pinned(op):
        raise Refused(f"{op.name} cannot be fused: {reason}", op, "pass that data as a tensor; see `to_tensors`")


def is_size_query(op: Op) -> TypeGuard[DimOf]:
    """Whether the op is a tensor.dim whose result can be computed without its tensor."""
    return isinstance(op, DimOf) and {op.source, op.result}.isdisjoint(_origins(op))


def _origins(query: Op) -> list[Value]:
    return values_in(expression(query.result))


def bypass_for_sizes(value: Value, rw: Rewriter) -> None:
    """Replace each tensor.dim of the value by the size that it stands for, so that none keeps the value alive."""
    for query in filter(is_size_query, value.users):
        index = query.index
        rw.replace(query, [emit_value(rw.before(query), expression(query.result))])
        rw.erase_dead([index])


def users_before(users: Iterable[Op], barrier: Op, is_ignored: Callable[[Use], bool] | None = None) -> list[Op] | None:
    """The ops, in order, that must move below `barrier` for all of `users` to follow it. None if one cannot."""
    assert barrier.parent is not None
    found: dict[Op, None] = {}
    pending = list(users)
    while pending:
        op = pending.pop().ancestor_in(barrier.parent)
        if op is None or op is barrier or (op.order < barrier.order and not op.is_pure):
            return None
        if op.order < barrier.order and op not in found:
            found[op] = None
            pending += [
                use.user for result in op.results for use in result.each_use() if not (is_ignored and is_ignored(use))
            ]
    return sorted(found, key=lambda op: op.order)


def can_hoist_above(barrier: Op, values: Iterable[Value]) -> bool:
    return _producers_after(barrier, values) is not None


def hoist_above(barrier: Op, values: Iterable[Value], rw: Rewriter) -> None:
    """Move the ops that compute the values above `barrier`."""
    before = rw.before(barrier)
    for op in _producers_after(barrier, values) or ():
        if _asks_size_of(op, barrier):
            rw.replace(op, [emit_value(before, expression(op.result))])
        else:
            before.add(op)


def _asks_size_of(op: Op, barrier: Op) -> bool:
    """Whether the op asks for a size of one of the barrier's results that is known before it."""
    return is_size_query(op) and op.source.owner is barrier and all(v.dominates(barrier) for v in _origins(op))


def _producers_after(barrier: Op, values: Iterable[Value]) -> list[Op] | None:
    found: dict[Op, None] = {}
    pending = list(values)
    while pending:
        op = pending.pop().owner
        if not isinstance(op, Op) or op.parent is not barrier.parent or op.order < barrier.order or op in found:
            continue
        if op is barrier or not op.is_pure:
            return None
        found[op] = None
        pending += [] if _asks_size_of(op, barrier) else op.needs()
    return sorted(found, key=lambda op: op.order)


def move_all(ops: Iterable[Op], to: Rewriter) -> None:
    for op in ops:
        to.add(op)
