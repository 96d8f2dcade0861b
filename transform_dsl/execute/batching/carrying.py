"""How a loop-carried value goes through iterations that run at once, and the checks that make that sound.

- *Tiled*: all iterations share one buffer, and afterwards their logged windows must prove disjoint.
- *Accumulated*: the body runs on the initial value, each combining op takes in the terms of all iterations, and
  afterwards each element must be back in its place.
- *Private*: each iteration gets an undefined buffer of its own, in which it may read only what it has written.
"""

from __future__ import annotations

import math
from enum import Enum, auto
from functools import lru_cache

import numpy as np

from transform_dsl.execute.batching.arrays import (
    NO_ORIGIN,
    AccumulatorTag,
    Array,
    Sizes,
    deepened,
    read_only,
    selected,
    tidied,
    undefined_array,
)
from transform_dsl.execute.batching.batch import Batch, in_turn
from transform_dsl.execute.batching.overlap import are_independent
from transform_dsl.execute.batching.windows import Log
from transform_dsl.execute.dtypes import Plane


class Carry(Enum):
    """How a carried value is expected to go through a loop. A wrong guess costs time only."""

    UNCHANGED = auto()
    TILED = auto()
    ACCUMULATED = auto()
    PRIVATE = auto()
    SAME = auto()  # unchanged, although the IR does not show it


class CarriedState:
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


class _Same(CarriedState):
    def leave(self, yielded: Array) -> Array:
        if yielded is not self.value:
            raise in_turn(self.level)
        return yielded


class _Private(CarriedState):
    """For scratch memory. Whoever reads or writes it must see to it that only unwritten elements are undefined."""

    latest = -1  # the last iteration so far

    def enter(self, numbers: Plane) -> Array:
        if self.value.logs or self.value.tag or numbers.min() < self.latest:
            raise in_turn(self.level)
        self.latest = int(numbers.max())
        return undefined_array(self.value.shape, self.value.data.dtype)

    def leave(self, yielded: Array) -> Array:
        rank = len(yielded.shape)
        last = yielded.moved(lambda plane: deepened(plane, self.level + 1 + rank)[-1], yielded.shape)
        if yielded.undefined is not None and (yielded.undefined != last.undefined).any():
            raise in_turn(self.level)
        if last.tag and last.tag.levels[-1] >= self.level:
            self.is_overwritten = True
            return self.value
        if last.undefined is None:
            return last
        return selected(self.batch, Array(last.undefined, last.shape), self.value, last)


class _Tiled(CarriedState):
    def __init__(self, batch: Batch, init: Array) -> None:
        super().__init__(batch, init)
        self.log = Log(self.level, batch.attempts, np.asarray(0))

    def enter(self, numbers: Plane) -> Array:
        self.log.iteration = numbers + 1
        return self.value.with_logs((*self.value.logs, self.log))

    def leave(self, yielded: Array) -> Array:
        if (
            yielded.logs != (*self.value.logs, self.log)
            or (yielded.tag and yielded.tag.levels[-1] >= self.level)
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


class _Accumulated(CarriedState):
    def __init__(self, batch: Batch, init: Array) -> None:
        super().__init__(batch, init)
        batch.afford(math.prod(init.shape))
        self.tag = AccumulatorTag([self.level], init.tag)

    def enter(self, numbers: Plane) -> Array:
        return as_accumulator(self.value, self.tag)

    def leave(self, yielded: Array) -> Array:
        if any(log not in self.value.logs for log in yielded.logs):
            raise in_turn(self.level)
        if yielded.tag is None and yielded.shape == self.value.shape:
            self.is_overwritten = True
            return self.value
        result, self.is_overwritten = accumulated(self.value, self.tag, yielded)
        return result


CARRIED_STATES: dict[Carry, type[CarriedState]] = {
    Carry.UNCHANGED: CarriedState,
    Carry.TILED: _Tiled,
    Carry.ACCUMULATED: _Accumulated,
    Carry.PRIVATE: _Private,
    Carry.SAME: _Same,
}


def as_accumulator(init: Array, tag: AccumulatorTag) -> Array:
    return Array(init.data, init.shape, init.undefined, _places(init.shape), tag, init.logs, init.owner)


def accumulated(init: Array, tag: AccumulatorTag, yielded: Array) -> tuple[Array, bool]:
    """What `as_accumulator(init, tag)` has become, and whether the body replaced some of its elements."""
    if yielded.tag is not tag or yielded.shape != init.shape or not yielded.levels.keys().isdisjoint(tag.levels):
        raise tag.broken()
    places = _places(init.shape)
    is_overwritten = yielded.origin is not places and bool(np.any(yielded.origin != places))
    if is_overwritten and np.any((yielded.origin != places) & (yielded.origin != NO_ORIGIN)):
        raise tag.broken()
    origin = None if init.origin is None else read_only(init.origin)
    result = Array(yielded.data, init.shape, yielded.undefined, origin, init.tag, yielded.logs, yielded.owner)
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
