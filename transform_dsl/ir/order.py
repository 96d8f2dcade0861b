"""Numbering the ops of a block, so that which of two comes first is known in constant time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Protocol, TypeVar

_GAP = 1 << 20


class Ordered(Protocol):
    """What this file needs of an `Op`."""

    order: int
    previous: Any
    next: Any

    def ancestors(self) -> Iterator[Ordered]: ...


OpT = TypeVar("OpT", bound=Ordered)


def assign_order(op: Ordered) -> None:
    """Number an op that was just inserted, renumbering the shortest run after it that has room.

    That takes amortised O(log n) time (Dietz and Sleator).
    """
    end = op.next
    if end is None:
        op.order = op.previous.order + _GAP if op.previous else 0
        return
    base = op.previous.order if op.previous else end.order - 2 * _GAP
    if end.order - base > 1:
        op.order = (base + end.order) // 2
        return
    run = [op]
    while end is not None and end.order - base <= len(run) ** 2:
        run.append(end)
        end = end.next
    gap = _GAP if end is None else (end.order - base) // (len(run) + 1)
    for member in run:
        member.order = base = base + gap


def in_program_order(ops: Iterable[OpT]) -> list[OpT]:
    """The ops in the order in which the text starts them."""
    return sorted(ops, key=_place)


def _place(op: Ordered) -> list[int]:
    return [each.order for each in [op, *op.ancestors()]][::-1]
