"""Loops whose scalars depend on each other but soon forget their past, such as those of an argmax.

All iterations of a run are tried on a guess at the scalars that each starts from. The next guess is what the latest
iteration to change them gave. Each round gets at least one more change right, and a guess that repeats is the truth.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from transform_dsl.execute.batching.arrays import Array, deepened, joint_shape
from transform_dsl.execute.batching.batch import Batch, Split, along, in_turn
from transform_dsl.execute.dtypes import Plane, bits_of
from transform_dsl.execute.faults import Fault

SHORTEST_RUN = 32
_RUN_ELEMENTS = 1 << 16
_MOST_ROUNDS = 32


def run_length(batch: Batch) -> int:
    return max(SHORTEST_RUN, _RUN_ELEMENTS // math.prod(batch.counts))


def are_plain_scalars(values: list[Array]) -> bool:
    return not any(
        type(value) is not Array or value.shape or value.tag or value.logs or value.undefined is not None
        for value in values
    )


def skip_ahead(
    batch: Batch, run: range, carried: list[Array], body: Callable[[Plane, list[Array]], list[Array]]
) -> list[Array] | None:
    """The scalars after the run, or None if they change too often or cannot be tried so."""
    level = len(batch.counts)
    numbers, guess = along(level, np.arange(run.start, run.stop)), carried
    try:
        with batch.attempt([len(run)]):
            for _ in range(min(_MOST_ROUNDS, len(run) // 2)):
                tried = body(numbers, guess)
                if not are_plain_scalars(tried):
                    break
                changed = deepened(_differences(batch, guess, tried), level + 1)
                latest = np.maximum.accumulate(np.where(changed, numbers + 1 - run.start, 0))
                pairs = (batch.domain.alike(old.data, new.data) for old, new in zip(carried, tried))
                states = [_history(*pair, latest) for pair in pairs]
                previous, guess = guess, [Array(state[:-1]) for state in states]
                if not _differences(batch, previous, guess).any():
                    return [Array(np.array(state[-1])) for state in states]
            raise in_turn(level)
    except Split as split:
        if split.level != level:
            raise
    except Fault:  # it may come of a value that the iteration never really has
        pass
    return None


def _differences(batch: Batch, first: list[Array], second: list[Array]) -> Plane:
    pairs = (batch.domain.alike(old.data, new.data) for old, new in zip(first, second))
    return np.asarray(reduce(np.logical_or, (bits_of(old) != bits_of(new) for old, new in pairs), False))


def _history(start: Plane, tried: Plane, latest: Plane) -> Plane:
    """A scalar before the run and after each iteration. `latest` counts iterations from 1, and 0 is the start."""
    start, tried = deepened(start, latest.ndim), deepened(tried, latest.ndim)
    shape = joint_shape([start, tried, latest])
    first = np.broadcast_to(start, (1, *shape[1:]))
    values = np.concatenate([first, np.broadcast_to(tried, shape)])
    return np.concatenate([first, np.take_along_axis(values, latest, 0)])
