"""Loops whose scalars depend on each other but seldom change, such as those of an argmax.

All iterations of a run are tried on the present values. That is right up to the first that changes them, so each
lane jumps there and tries again.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from transform_dsl.execute.batching.arrays import Array, deepened
from transform_dsl.execute.batching.batch import Batch, Split, along, in_turn
from transform_dsl.execute.dtypes import Plane, bits_of
from transform_dsl.execute.faults import Fault

SHORTEST_RUN = 32
_RUN_ELEMENTS = 1 << 16
_MOST_JUMPS = 32


def run_length(batch: Batch) -> int:
    return max(SHORTEST_RUN, _RUN_ELEMENTS // math.prod(batch.counts))


def are_plain_scalars(values: list[Array]) -> bool:
    return not any(value.shape or value.tag or value.logs or value.undefined is not None for value in values)


def skip_ahead(
    batch: Batch, run: range, carried: list[Array], body: Callable[[Plane, list[Array]], list[Array]]
) -> list[Array] | None:
    """The scalars after the run, or None if they change too often or cannot be tried so."""
    level = len(batch.counts)
    numbers = along(level, np.arange(run.start, run.stop))
    resume: Plane = np.asarray(run.start)
    try:
        with batch.attempt([len(run)]):
            for _ in range(min(_MOST_JUMPS, len(run) // 2)):
                tried = body(numbers, carried)
                if not are_plain_scalars(tried):
                    break
                changed = np.zeros((), bool)
                pairs = [batch.domain.alike(old.data, new.data) for old, new in zip(carried, tried)]
                for old, new in pairs:
                    changed = changed | (bits_of(old) != bits_of(new))
                changed = changed & (numbers >= resume)
                jumps, first = changed.any(0), changed.argmax(0, keepdims=True)
                if not jumps.any():
                    return carried
                carried = [Array(np.where(jumps, _picked(new, first), old)) for old, new in pairs]
                resume = np.where(jumps, run.start + first[0] + 1, run.stop)
            raise in_turn(level)
    except Split as split:
        if split.level != level:
            raise
    except Fault:  # it may come of a value that the iteration never really has
        pass
    return None


def _picked(values: Plane, iteration: Plane) -> Plane:
    values = deepened(values, iteration.ndim)
    return np.asarray((values if len(values) == 1 else np.take_along_axis(values, iteration, 0))[0])
