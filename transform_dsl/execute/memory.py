"""The memory that a run's live values take together."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from transform_dsl.execute.batching.arrays import Array
from transform_dsl.execute.batching.batch import Batch, Split
from transform_dsl.resources import usable_memory

_ALWAYS_AFFORDED = 16 << 20  # bytes; a tiny budget means tiny chunks, not that nothing may run

# Verifying holds several runs' inputs and results at once, and peaks at about eight times the budget.
DEFAULT_BUDGET = min(4 << 30, usable_memory() // 8)


def headroom(batch: Batch, values: Iterable[object]) -> int:
    """How many bytes may be made before the next count. Over the budget, open loops are split, or the run ends."""
    planes = [plane for value in values if isinstance(value, Array) for plane in value.planes]
    buffers = [plane.base if isinstance(plane.base, np.ndarray) else plane for plane in planes]
    held = sum({id(buffer): buffer.nbytes for buffer in buffers}.values())
    budget = max(batch.memory_budget, _ALWAYS_AFFORDED)
    if held <= budget:
        return max(budget - held, budget // 16)  # a run that stays near the budget must not count at every op
    for level, count in enumerate(batch.counts):
        if count > 1:
            raise Split(level, longest=count // 2)
    raise batch.over_budget(f"and the values that are still needed take {held >> 20:,} MiB")
