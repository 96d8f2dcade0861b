"""What a rewriter tells of its edits: events for its listeners, and a log of how to undo them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from transform_dsl.ir import Op


class Listener:
    """Hears of edits. This one ignores them."""

    def inserted(self, op: Op) -> None:
        """`op`, with all that it holds, was put in a block or moved."""

    def modified(self, op: Op) -> None:
        """An operand or property of `op` changed."""

    def succeeded(self, op: Op, successor: Op) -> None:
        """`successor` takes the role of `op`, so handles move there."""

    def copied(self, op: Op, copy: Op) -> None:
        """`copy` does part of the work of `op`, so handles to `op` gain it."""

    def loops_mapped(self, op: Op, successor: Op, origins: Sequence[int | None]) -> None:
        """Loop i of `successor` comes from loop `origins[i]` of `op`; None is a new loop."""

    def erasing(self, op: Op) -> None:
        """`op` is about to go. Called for each nested op too."""

    def noted(self, text: str, op: Op | None) -> None:
        """A transform has something for the report."""


class Journal:
    """A log of how to undo each edit. It is kept only inside a transaction."""

    def __init__(self) -> None:
        self.is_recording = False
        self._log: list[tuple[Callable[..., object], tuple[Any, ...]]] = []

    def record(self, undo: Callable[..., object], *arguments: Any) -> None:
        """Have `undo(*arguments)` called if the edits from here on are undone. Listeners restore their state so."""
        if self.is_recording:
            self._log.append((undo, arguments))

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        was_recording, self.is_recording = self.is_recording, True
        attempt = Transaction(self, len(self._log))
        try:
            yield attempt
        except BaseException:
            attempt.undo()
            raise
        finally:
            self.is_recording = was_recording
            if not was_recording:
                self._log.clear()

    def undo_to(self, length: int) -> None:
        was_recording, self.is_recording = self.is_recording, False
        while len(self._log) > length:
            undo, arguments = self._log.pop()
            undo(*arguments)
        self.is_recording = was_recording


class Transaction(NamedTuple):
    journal: Journal
    start: int

    def undo(self) -> None:
        """Undo the edits made since the transaction began, at a cost in proportion to them."""
        self.journal.undo_to(self.start)
