"""Undoing edits to the IR in place, at the cost of the edits and not of the function."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from itertools import chain
from typing import Any

from transform_dsl.ir import Block, Op, core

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
            self.record(op.unlink if op.parent is None else _snapshot(op))  # an op with no place is being made
        self.record(_put_back, op, op.parent, op.next)


def _snapshot(op: Op) -> Callable[[], None]:
    """A function that gives the op its present fields and values again. Its place is logged apart."""
    state = {key: copy(value) if isinstance(value, list | dict) else value for key, value in vars(op).items()}
    arguments = [list(block.arguments) for block in op.regions]
    values = [(value, value.index, value.type) for value in chain(op.results, *arguments)]

    def restore() -> None:
        op.unlink()
        vars(op).update({key: value for key, value in state.items() if key not in _POSITION})
        op.link()
        for block, saved in zip(op.regions, arguments):
            block.arguments = saved
        for value, index, type in values:
            value.index, value.type = index, type

    return restore


def _put_back(op: Op, block: Block | None, following: Op | None) -> None:
    if op.parent is not block or op.next is not following:
        op.detach()
        if block is not None:
            block.insert(op, following)
