"""How a loop-carried value goes through iterations that run at once, and the checks that make that sound.

- *Tiled*: all iterations share one buffer, and afterwards their logged windows must prove disjoint.
- *Accumulated*: the body runs on the initial value, each combining op takes in the terms of all iterations, and
  afterwards each element must be back in its place.
"""

from __future__ import annotations

import math
from enum import Enum, auto
from functools import lru_cache

import numpy as np

from transform_dsl.execute.arrays import NO_ORIGIN, Array, Fold, Sizes, deepened, read_only, tidied
from transform_dsl.execute.batch import Batch, in_turn
from transform_dsl.execute.dtypes import Plane
from transform_dsl.execute.overlap import are_independent
from transform_dsl.execute.windows import Log


class Carry(Enum):
    """How a carried value is expected to go through a loop. A wrong guess costs time only."""

    UNCHANGED = auto()
    TILED = auto()
    ACCUMULATED = auto()


class Passage:
    """A value on its way through the iterations of the next level to open. This one is not changed by them."""

    # Whether iterations replace some of its elements, which are then wrong until a further iteration has run.
    is_overwritten = False

    def __init__(self, batch: Batch, init: Array) -> None:
        self.batch, self.level, self.value = batch, len(batch.counts), init

    def enter(self, numbers: Plane) -> Array:
        """What the body gets, for the iterations with these numbers."""
        return self.value

    def leave(self, yielded: Array) -> Array:
        """The value after those iterations. Raises `Split` if the body's result cannot stand for it."""
        return self.value

    def result(self) -> Array:
        return self.value


class _Tiled(Passage):
    def __init__(self, batch: Batch, init: Array) -> None:
        super().__init__(batch, init)
        self.log = Log(self.level, batch.clock, np.asarray(0))

    def enter(self, numbers: Plane) -> Array:
        self.log.iteration = numbers + 1
        return self.value.with_logs((*self.value.logs, self.log))

    def leave(self, yielded: Array) -> Array:
        if (
            yielded.logs != (*self.value.logs, self.log)
            or (yielded.fold and yielded.fold.levels[-1] >= self.level)
            or any(level >= self.level for level in yielded.levels)
        ):
            raise in_turn(self.level)
        return _outside(yielded.with_logs(self.value.logs))

    def result(self) -> Array:
        if not are_independent(self.log, self.level, self.value):
            raise in_turn(self.level)
        if not self.value.logs:
            self.value.undefined = tidied(self.value.undefined, len(self.value.shape))
        return self.value


class _Accumulated(Passage):
    def __init__(self, batch: Batch, init: Array) -> None:
        super().__init__(batch, init)
        batch.afford(math.prod(init.shape))
        self.fold = Fold([self.level], init.fold)

    def enter(self, numbers: Plane) -> Array:
        return as_accumulator(self.value, self.fold)

    def leave(self, yielded: Array) -> Array:
        if any(log not in self.value.logs for log in yielded.logs):
            raise in_turn(self.level)
        if yielded.fold is None and yielded.shape == self.value.shape:
            self.is_overwritten = True
            return self.value
        result, self.is_overwritten = accumulated(self.value, self.fold, yielded)
        return result


PASSAGES: dict[Carry, type[Passage]] = {Carry.UNCHANGED: Passage, Carry.TILED: _Tiled, Carry.ACCUMULATED: _Accumulated}


def as_accumulator(init: Array, fold: Fold) -> Array:
    return Array(init.data, init.shape, init.undefined, _places(init.shape), fold, init.logs, init.owner)


def accumulated(init: Array, fold: Fold, yielded: Array) -> tuple[Array, bool]:
    """What `as_accumulator(init, fold)` has become, and whether the body replaced some of its elements."""
    if yielded.fold is not fold or yielded.shape != init.shape or not yielded.levels.keys().isdisjoint(fold.levels):
        raise fold.broken()
    places = _places(init.shape)
    is_overwritten = yielded.origin is not places and bool(np.any(yielded.origin != places))
    if is_overwritten and np.any((yielded.origin != places) & (yielded.origin != NO_ORIGIN)):
        raise fold.broken()
    origin = None if init.origin is None else read_only(init.origin)
    result = Array(yielded.data, init.shape, yielded.undefined, origin, init.fold, yielded.logs, yielded.owner)
    return _outside(result), is_overwritten


@lru_cache(maxsize=8)
def _places(shape: Sizes) -> Plane:
    return read_only(np.arange(math.prod(shape), dtype=np.int32).reshape(shape))


def _outside(array: Array) -> Array:
    """The array without the unit axes of levels that have closed."""
    ndim = max(array.levels, default=-1) + 1 + len(array.shape)
    result = array.moved(lambda plane: deepened(plane, min(plane.ndim, ndim)), array.shape)
    result.logs, result.owner = array.logs, array.owner
    return result
