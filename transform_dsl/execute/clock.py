"""The time limit of a run, or of several runs together."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from transform_dsl.errors import BadInput
from transform_dsl.execute.faults import CannotRun

DEFAULT_TIME_LIMIT = 600.0  # seconds
_LEAST_SAMPLE = 2.0  # seconds that a loop runs before its end is predicted
_MARGIN = 10  # a prediction must pass the limit by this factor, since later iterations may be quicker


class Abandoned(Exception):
    """An optional piece of work has used up what it was allowed."""


class OutOfTime(CannotRun):
    """The time limit has passed, or is sure to."""


class Clock:
    """Ends work that passes the limit, and tells `progress` what is running and how long it may take."""

    def __init__(self, limit: float | None = None, progress: Callable[[str], object] | None = None) -> None:
        if limit is not None and not limit > 0:
            raise BadInput(f"the time limit is {limit}", fix="give a positive number of seconds")
        self.limit = limit or DEFAULT_TIME_LIMIT
        self._end = monotonic() + self.limit
        self._progress = progress
        self._ops_left = self._abandon_at = math.inf

    @contextmanager
    def allowing(self, ops: float = math.inf, seconds: float = math.inf) -> Iterator[None]:
        """Within this, work past either amount raises `Abandoned`."""
        self._ops_left, self._abandon_at = ops, monotonic() + seconds
        try:
            yield
        finally:
            self._ops_left = self._abandon_at = math.inf

    @contextmanager
    def granting(self, ops: float) -> Iterator[None]:
        """Within this, so many more ops may run. What was allowed before is kept for afterwards."""
        left = self._ops_left
        self._ops_left += ops
        try:
            yield
        finally:
            self._ops_left = left

    def announce(self, activity: str) -> None:
        if self._progress:
            self._progress(f"{activity} (time limit {self.limit:g} s)")

    def check(self) -> None:
        """Called after each op."""
        self._ops_left -= 1
        if (now := monotonic()) > self._end:
            raise self._exceeded("was still running at")
        if self._ops_left < 0 or now > self._abandon_at:
            raise Abandoned

    def check_loop(self, started: float, done: int, trips: int) -> None:
        """Refuse at once a loop that cannot end in time."""
        now = monotonic()
        if done and now - started > _LEAST_SAMPLE:
            needed = (now - started) * (trips - done) / done
            if now + needed / _MARGIN > self._abandon_at:
                raise Abandoned
            if needed > _MARGIN * self.limit:
                if self._ops_left < math.inf:
                    raise Abandoned
                raise self._exceeded(f"would take about {needed:.1g} s for its {trips:,} iterations, far past")

    def _exceeded(self, what: str) -> OutOfTime:
        return OutOfTime(f"{what} the time limit of {self.limit:g} s", "use smaller sizes, or raise --time-limit")
