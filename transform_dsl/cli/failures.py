"""How a command reports an error, and ends work that is past its time limit."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from transform_dsl.cli.outputs import emit_json
from transform_dsl.cli.terminal import say, show_deadline
from transform_dsl.errors import BadInput, Error


def report(error: Error) -> int:
    """Print the error, and give the exit status."""
    say(f"error: {error}")
    if "--json" in sys.argv:
        with suppress(BadInput):  # standard output may be what failed
            emit_json({"error": error.to_json()})
    return error.exit_status


@contextmanager
def native_time_limit(time_limit: float | None, extra_seconds: float = 0) -> Iterator[None]:
    """End the process at the limit, since nothing else can stop LLVM or a compiled kernel."""
    from transform_dsl.execute import CannotRun, Clock

    limit = Clock(time_limit).limit
    cause = f"it was still compiling or running at the time limit of {limit:g} s"
    error = CannotRun(cause, "use smaller sizes, or raise --time-limit")
    timer = threading.Timer(limit + extra_seconds, lambda: os._exit(report(error)))
    timer.start()
    show_deadline(limit + extra_seconds)
    try:
        yield
    finally:
        timer.cancel()
        show_deadline(None)
