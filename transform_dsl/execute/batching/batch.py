"""The loops that are running all their iterations at once.

Each is a *level*, numbered from the outermost, and has an array axis. Level 0 is the axis just before a value's own
dims, level 1 the one before that, and so on; so NumPy's broadcasting lines up values of outer and inner loops.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from transform_dsl.execute.clock import Clock
from transform_dsl.execute.domains.numbers import Domain
from transform_dsl.execute.dtypes import Plane
from transform_dsl.execute.faults import CannotRun

FEW_CUTS = 4
_MOST_LEVELS = 24  # NumPy allows 64 axes, and some of its functions 32
_WIDEST_ELEMENT = 8  # bytes


class Split(Exception):
    """Asks the loop at a level to start again in smaller runs: no longer than `longest`, or with equal `rows`."""

    def __init__(self, level: int, longest: int = sys.maxsize, rows: Plane | None = None) -> None:
        self.level = level
        self.longest = longest
        self.rows = rows  # one for each iteration
        self.cuts: list[int] = [] if rows is None else (np.flatnonzero((rows[1:] != rows[:-1]).any(1)) + 1).tolist()


def in_turn(level: int) -> Split:
    """Says that the iterations of a level depend on each other."""
    return Split(level, longest=1)


def varying_levels(shape: Sequence[int], rank: int = 0) -> dict[int, int]:
    """The levels that an array's shape has a real axis for, outermost first, with their lengths."""
    return {level: size for level, size in enumerate(reversed(shape[: len(shape) - rank])) if size != 1}


def batch_shape(levels: dict[int, int]) -> tuple[int, ...]:
    return tuple(levels.get(level, 1) for level in range(max(levels, default=-1), -1, -1))


def along(level: int, values: Plane) -> Plane:
    """One scalar for each iteration of a level."""
    return values.reshape((-1,) + (1,) * level)


class Batch:
    """The open levels, what they may allocate, and how to take back their writes."""

    def __init__(self, domain: Domain, clock: Clock, enabled: bool, chunk: int, memory_budget: int) -> None:
        self.domain = domain
        self.clock = clock
        self.enabled = enabled
        self.chunk = chunk  # the most elements in an array that a smaller run could shrink
        self.memory_budget = memory_budget
        self.counts: list[int] = []  # iterations of each level
        self.has_buffers = False  # whether any memory has been allocated
        self.attempts = 0  # made so far; it dates the buffers
        self._started = 0  # the number of the innermost open attempt
        self._journal: list[tuple[int, Callable[[], object]]] = []

    def can_open(self, levels: int) -> bool:
        return self.enabled and len(self.counts) + levels <= _MOST_LEVELS

    @contextmanager
    def attempt(self, counts: Sequence[int]) -> Iterator[None]:
        """Open levels. If an exception leaves the block, whatever was recorded in it is undone."""
        depth, mark, outer_started = len(self.counts), len(self._journal), self._started
        self.counts += counts
        self._started = self.attempts = self.attempts + 1
        try:
            yield
        except Exception:
            while len(self._journal) > mark:
                self._journal.pop()[1]()
            raise
        else:
            self._journal[mark:] = [entry for entry in self._journal[mark:] if entry[0] < outer_started]
        finally:
            del self.counts[depth:]
            self._started = outer_started

    def outlives_attempt(self, born: int) -> bool:
        """Whether something made after `born` attempts would still be needed if the open attempt failed."""
        return born < self._started

    def record(self, born: int, undo: Callable[[], object]) -> None:
        if self.outlives_attempt(born):
            self._journal.append((born, undo))

    def reserve(self, shape: Sequence[int], rank: int) -> None:
        """Allow an array of this shape, whose last `rank` dims are its own, or ask for smaller runs."""
        size = math.prod(shape)
        if size > self.chunk:
            for level, count in varying_levels(shape, rank).items():
                raise Split(level, longest=max(1, count * self.chunk // size))
            self.afford(size)

    def afford(self, size: int, need: str = "needs an array") -> None:
        if size * _WIDEST_ELEMENT > self.memory_budget:
            raise self.over_budget(f"{need} of {size:,} elements")

    def over_budget(self, need: str) -> CannotRun:
        cause = f"{need}, over the memory budget of {self.memory_budget >> 20:,} MiB"
        return CannotRun(cause, "use smaller sizes, or raise --memory")


def _unevenness(values: Plane) -> Split | None:
    """The split of the outermost level along which scalars differ."""
    if values.size == 1 or (values == values.item(0)).all():
        return None
    levels = varying_levels(values.shape)
    splits = (Split(k, rows=np.moveaxis(values, -1 - k, 0).reshape(count, -1)) for k, count in levels.items())
    return next(split for split in splits if split.cuts)


def uniform(values: Plane) -> int:
    """The integer that every iteration must have, such as a size. If they differ, the loops are split."""
    if split := _unevenness(values):
        raise split
    return int(values.item(0))


def uniform_if_cheap(values: Plane) -> Plane:
    """Scalars that are cheaper when all are equal, such as a mask's extent. Loops are split if a few cuts will do."""
    split = _unevenness(values)
    if split is None:
        return np.asarray(values.flat[0])
    if len(split.cuts) <= FEW_CUTS:
        raise split
    return values
