"""Messages and the progress line, which share standard error."""

from __future__ import annotations

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from transform_dsl.errors import printable

_QUIET_SECONDS = 2.0
_TERMINAL_INTERVAL, _LOG_INTERVAL = 0.2, 10.0
_WIDTH = 79
_ERASE_LINE = "\r\x1b[K"

_lock = threading.RLock()
_activity = ""
_deadline: float | None = None
_is_drawn = False


def say(text: object) -> None:
    show(printable(str(text)) + "\n")


def show(text: str) -> None:
    """Write to standard error in place of the progress line. A closed standard error does not stop the command."""
    global _is_drawn
    with _lock, suppress(OSError):
        if sys.stderr:
            print(_ERASE_LINE * _is_drawn + text, end="", file=sys.stderr, flush=True)
        _is_drawn = False


def progress(activity: str) -> None:
    """Name what the command is doing now, such as "compiling". An empty name hides the progress line."""
    global _activity
    with _lock:
        _activity = activity
        if not activity:
            show("")


def show_deadline(seconds: float | None) -> None:
    """Have the progress line count down to a time limit, which is that many seconds from now."""
    global _deadline
    with _lock:
        _deadline = seconds and time.monotonic() + seconds


@contextmanager
def progress_line() -> Iterator[None]:
    """Keep showing the activity and the time spent: in place on a terminal, and as an occasional line in a log."""
    started, has_ended = time.monotonic(), threading.Event()
    is_terminal = bool(sys.stderr and sys.stderr.isatty())

    def tick() -> None:
        global _is_drawn
        pause = _QUIET_SECONDS
        while not has_ended.wait(pause):
            pause = _TERMINAL_INTERVAL if is_terminal else _LOG_INTERVAL
            with _lock:
                if _activity:
                    left = f", at most {_deadline - time.monotonic():.0f} s left" if _deadline else ""
                    line = printable(f"[{time.monotonic() - started:.0f} s{left}] {_activity}")
                    show(f"{line[:_WIDTH]}\r" if is_terminal else f"{line}\n")
                    _is_drawn = is_terminal

    threading.Thread(target=tick, daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()
        progress("")


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """For work that must clean up: Ctrl-C and SIGTERM raise KeyboardInterrupt, and do not end the process at once."""
    fatal = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
