"""Undoing edits to the IR in place, at the cost of the edits and not of the function."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from transform_dsl.ir import Block, Op, Value, core

_POSITION = ("parent", "previous", "next", "order")


class Journal:
    """A log of how to undo each edit. It is kept only inside `atomic`."""

    def __init__(self) -> None:
        self._log: list[tuple[Callable[..., None], tuple[Any, ...]]] = []
        self._saved: set[Op] | None = None  # the ops whose state the innermost `atomic` has logged

    def record(self, undo: Callable[..., None], *arguments: Any) -> None:
        if self._saved is not None:
            self._log.append((undo, arguments))

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """If the body raises, its edits are undone."""
        outer, self._saved, start = self._saved, set(), len(self._log)
        token = core.before_edit.set(self._save)
        try:
            yield
        except BaseException:
            core.before_edit.set(None)
            self._saved = None
            while len(self._log) > start:
                undo, arguments = self._log.pop()
                undo(*arguments)
            raise
        finally:
            core.before_edit.reset(token)
            self._saved = outer
            if outer is None:
                self._log.clear()

    def _save(self, op: Op) -> None:
        if self._saved is not None and op not in self._saved:
            self._saved.add(op)
            if op.parent is None:  # it is being made
                self.record(op._unlink)
            else:
                state = {
                    k: v.copy() if isinstance(v, list | dict) else v for k, v in vars(op).items() if k not in _POSITION
                }
                self.record(_restore, op, state, [list(block.arguments) for block in op.regions])
        self.record(_put_back, op, op.parent, op.next)


def _restore(op: Op, state: dict[str, Any], arguments: list[list[Value]]) -> None:
    op._unlink()
    vars(op).update(state)
    op._link()
    for block, values in zip(op.regions, arguments):
        block.arguments = values
    for values in (op.results, *arguments):
        for index, value in enumerate(values):
            value.index = index


def _put_back(op: Op, block: Block | None, following: Op | None) -> None:
    if op.parent is not block or op.next is not following:
        op.detach()
        if block is not None:
            block.insert(op, following)
