"""Locks between processes, which end with the process that holds them: on a study, and on the cores of a trial."""

from __future__ import annotations

import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path


def try_lock(path: Path, holder: ExitStack) -> bool:
    """Lock an empty file until `holder` closes. SQLite takes the lock, since it knows how to on every system."""
    database = holder.enter_context(closing(sqlite3.connect(path, timeout=0)))
    try:
        database.executescript("PRAGMA journal_mode = OFF; BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            return False
        raise
    return True


@contextmanager
def own_cores(cores: Sequence[int], count: int) -> Iterator[None]:
    """Wait until `count` of the cores are free of this user's other trials, and pin this process to those."""
    folder = Path(tempfile.gettempdir(), f"transform-dsl-cores-{os.getuid() if hasattr(os, 'getuid') else 0}")
    folder.mkdir(mode=0o700, exist_ok=True)
    while True:
        with ExitStack() as holder:
            held: list[int] = []
            for core in cores:
                held += [core] * try_lock(folder / str(core), holder)
                if len(held) == min(count, len(cores)):
                    _pin(held)
                    yield
                    return
        time.sleep(0.005 + os.getpid() % 16 / 2000)  # uneven, so that two waiters do not keep colliding


def _pin(cores: list[int]) -> None:
    if hasattr(os, "sched_setaffinity"):
        for thread in os.listdir("/proc/self/task"):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)
