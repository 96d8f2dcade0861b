"""Keeping Python's cycle collector out of the way of large IR."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_LARGE_JOB = 50_000  # new objects
_UNSCANNED_LIMIT = 2_000_000  # objects; this bounds the garbage that can wait among them

_unscanned = 0


@contextmanager
def rare_collections() -> Iterator[None]:
    """IR is many small, long-lived objects. Scanning them again and again would take half the time, or more."""
    global _unscanned
    thresholds = gc.get_threshold()
    if _unscanned > _UNSCANNED_LIMIT and gc.isenabled():
        gc.collect()
        _unscanned = 0
    gc.set_threshold(1_000_000, 100, 100)
    try:
        yield
    finally:
        # What a large job made goes straight to the oldest generation, unless the application freezes objects itself.
        if (made := gc.get_count()[0]) > _LARGE_JOB and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
            _unscanned += made
        gc.set_threshold(*thresholds)
