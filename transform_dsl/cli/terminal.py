"""What commands print, and where."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from transform_dsl.errors import BadInput, printable
from transform_dsl.files import write_file

_QUIET_SECONDS = 2.0
_LOG_INTERVAL = 10.0


def say(text: object) -> None:
    print(printable(str(text)), file=sys.stderr)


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


def emit(product: str | bytes, path: Path | None = None) -> None:
    """Write a command's product to a file, or to standard output."""
    data = product if isinstance(product, bytes) else (product.removesuffix("\n") + "\n").encode()
    if path is not None and str(path) != "-":
        with unwinding_on_signals():
            write_file(path, data)
        return
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        if isinstance(error, BrokenPipeError):
            sys.exit(128 + signal.SIGPIPE)
        raise BadInput(f"cannot write to standard output: {error.strerror}") from None


def emit_json(data: object) -> None:
    emit(json.dumps(data, indent=2))


@contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """Shows what a long run is doing: in place on a terminal, and as a rare line in a log."""
    started = time.monotonic()
    due, is_live = started + _QUIET_SECONDS, sys.stderr.isatty()

    def show(activity: str) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            text = printable(f"verifying {activity}, {now - started:.0f} s")
            print(f"\r\x1b[K{text[:78]}\r" if is_live else f"{text}\n", end="", file=sys.stderr, flush=True)
            due = now + (0.2 if is_live else _LOG_INTERVAL)

    try:
        yield show
    finally:
        if is_live:
            print("\x1b[K", end="", file=sys.stderr)
