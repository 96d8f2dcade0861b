"""Keeping Python's cycle collector out of the way of large IR."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def rare_collections() -> Iterator[None]:
    """IR is many small, long-lived objects. Scanning them again and again would take half the time, or more."""
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000, 100, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
