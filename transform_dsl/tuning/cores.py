"""Giving each trial cores of its own, by file locks that all of a user's workers on a machine share."""

from __future__ import annotations

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path


@cache
def physical_cores() -> list[int]:
    """One usable CPU of each core, since hardware threads slow each other."""
    if not hasattr(os, "sched_getaffinity"):
        return list(range(os.cpu_count() or 1))
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(cores.values())


@contextmanager
def own_cores(count: int) -> Iterator[list[int]]:
    """Wait for free cores, and run on them alone. The locks die with the process."""
    folder = Path(tempfile.gettempdir(), f"transform-dsl-cores-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    count = min(count, len(physical_cores()))
    while True:
        with ExitStack() as locks:
            held: list[int] = []
            for core in physical_cores():
                if len(held) < count:
                    with suppress(BlockingIOError):
                        fcntl.flock(locks.enter_context((folder / str(core)).open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
                        held.append(core)
            if len(held) == count:
                _pin(held)
                yield held
                return
        time.sleep(0.005 + os.getpid() % 16 / 2000)  # uneven, so that two waiters do not keep colliding


def _pin(cores: list[int]) -> None:
    if hasattr(os, "sched_setaffinity"):
        for thread in os.listdir("/proc/self/task"):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)
