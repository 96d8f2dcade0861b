"""The value of a scalar, vector or tensor in every iteration of the open levels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from transform_dsl.execute.batching.batch import Batch, in_turn, varying_levels
from transform_dsl.execute.dtypes import DType, Plane

if TYPE_CHECKING:
    from transform_dsl.execute.batching.windows import Log, Offset

Sizes = tuple[int, ...]

# What an absent plane stands for.
DEFINED, NO_ORIGIN = np.asarray(False), np.asarray(-1, np.int32)


@dataclass(eq=False, slots=True)
class AccumulatorTag:
    """Marks an accumulator: one value that stands for all iterations of `levels`.

    It may only be moved, or combined with terms by one associative op, which then takes in every iteration's term.
    """

    levels: Sequence[int]
    outer: AccumulatorTag | None  # the tag of a loop further out, through which the same accumulator runs
    combiner: str | None = None
    updates: int = 0

    def chain(self) -> list[AccumulatorTag]:
        return [self, *(self.outer.chain() if self.outer else ())]

    def broken(self) -> Exception:
        return in_turn(self.levels[-1])


@dataclass(eq=False, slots=True)
class Owner:
    """The right to update an array's writable planes in place. It lapses when a view of them gets out."""

    born: int
    is_valid: bool = True
    saved: int = 0  # elements put aside for undoing


@dataclass(eq=False, slots=True)
class Array:
    """Each plane has batch axes, and then one axis for each of `shape`. Any axis may have length 1, and so repeat.

    Splats, broadcasts and loop-invariant values therefore take no room and no time.
    """

    data: Plane
    shape: Sizes = ()
    undefined: Plane | None = None
    origin: Plane | None = None  # of an accumulator: where each element was when the iteration began
    tag: AccumulatorTag | None = None
    logs: tuple[Log, ...] = ()  # of the loops whose iterations share this one buffer
    owner: Owner | None = None
    offset: Offset | None = None  # of an index: its form as an offset, once it is known

    @property
    def planes(self) -> list[Plane]:
        return [plane for plane in (self.data, self.undefined, self.origin) if plane is not None]

    @property
    def levels(self) -> dict[int, int]:
        """The levels along which it varies."""
        return {k: n for plane in self.planes for k, n in varying_levels(plane.shape, len(self.shape)).items()}

    def release(self) -> None:
        if self.owner is not None:
            self.owner.is_valid = False

    def with_logs(self, logs: tuple[Log, ...]) -> Array:
        return Array(self.data, self.shape, self.undefined, self.origin, self.tag, logs, self.owner)

    def moved(self, move: Callable[[Plane], Plane], shape: Sizes) -> Array:
        """The array with its elements rearranged as `move` rearranges a plane."""
        undefined = None if self.undefined is None else move(self.undefined)
        return Array(move(self.data), shape, undefined, None if self.origin is None else move(self.origin), self.tag)

    def transposed(self, order: Sequence[int]) -> Array:
        """Dim i of the result is dim `order[i]`."""
        if list(order) == sorted(order):
            return self

        def move(plane: Plane) -> Plane:
            depth = plane.ndim - len(order)
            return plane.transpose(*range(depth), *[depth + dim for dim in order])

        return self.moved(move, tuple(self.shape[dim] for dim in order))

    def reshaped(self, shape: Sequence[int]) -> Array:
        shape = tuple(shape)
        if shape == self.shape:
            return self
        rank = len(self.shape)
        real = [dim for dim, size in enumerate(self.shape) if size != 1]
        only_unit_dims_change = [self.shape[dim] for dim in real] == [size for size in shape if size != 1]

        def move(plane: Plane) -> Plane:
            batch, own = plane.shape[: plane.ndim - rank], plane.shape[plane.ndim - rank :]
            if only_unit_dims_change:
                lengths = iter([own[dim] for dim in real])
                return plane.reshape(batch + tuple([1 if size == 1 else next(lengths) for size in shape]))
            if own.count(1) == rank:
                return plane.reshape(batch + (1,) * len(shape))
            return expanded(plane, self.shape).reshape(batch + shape)

        return self.moved(move, shape)

    def broadcast(self, shape: Sequence[int]) -> Array:
        """The array with new leading dims, and with its unit dims stretched."""
        raised = self.reshaped((1,) * (len(shape) - len(self.shape)) + self.shape)
        return Array(raised.data, tuple(shape), raised.undefined, raised.origin, raised.tag)

    def spread(self, dims: Sequence[int], shape: Sequence[int]) -> Array:
        """An array of `shape` whose dim `dims[i]` is this one's dim i, and which repeats along the others."""
        ordered = self.transposed(sorted(range(len(dims)), key=dims.__getitem__))
        return ordered.reshaped([size if dim in dims else 1 for dim, size in enumerate(shape)]).broadcast(shape)


def scalar(value: Plane | int) -> Array:
    return Array(np.asarray(value))


def undefined_array(shape: Sequence[int], dtype: DType) -> Array:
    ones = (1,) * len(shape)
    return Array(np.zeros(ones, dtype), tuple(shape), np.ones(ones, bool))


def expanded(plane: Plane, shape: Sizes) -> Plane:
    """A view of a plane that has all of its own dims at full length."""
    full = plane.shape[: plane.ndim - len(shape)] + shape
    return plane if plane.shape == full else np.broadcast_to(plane, full)


def deepened(plane: Plane, ndim: int) -> Plane:
    """A view with unit axes added at the front, or taken from it."""
    return plane if plane.ndim == ndim else plane.reshape(((1,) * ndim + plane.shape)[plane.ndim :])


def read_only(plane: Plane) -> Plane:
    view = plane.view()
    view.flags.writeable = False
    return view


def joint_shape(planes: Iterable[Plane]) -> Sizes:
    """The shape that planes broadcast to. NumPy's own function stops at 32 axes."""
    shapes = [plane.shape for plane in planes]
    ndim = max(map(len, shapes))
    return tuple([0 if 0 in sizes else max(sizes) for sizes in zip(*[(1,) * (ndim - len(s)) + s for s in shapes])])


def reserve_joint(batch: Batch, planes: Sequence[Plane], rank: int) -> None:
    """Allow for the result of a lanewise function of planes."""
    bound = 1
    for plane in planes:
        bound *= plane.size
    if bound > batch.chunk:
        batch.reserve(joint_shape(planes), rank)


def either(*planes: Plane | None) -> Plane | None:
    """The union of planes of undefined elements."""
    union = None
    for plane in planes:
        if plane is not None and plane is not union:
            union = plane if union is None else np.asarray(union | plane)
    return union


def tidied(undefined: Plane | None, rank: int) -> Plane | None:
    """The plane in its cheapest form, when no element is undefined or all are."""
    if undefined is None or not undefined.any():
        return None
    return np.ones((1,) * rank, bool) if undefined.all() else undefined


def common_tag(first: Array, second: Array) -> AccumulatorTag | None:
    """The tag of an array that holds elements of both."""
    if first.tag and second.tag and first.tag is not second.tag:
        raise in_turn(max(first.tag.levels[-1], second.tag.levels[-1]))
    return first.tag or second.tag


def selected(batch: Batch, condition: Array, chosen: Array, other: Array) -> Array:
    """Lane by lane, `chosen` where the condition holds. What is not chosen may be undefined."""
    test, rank = condition.broadcast(chosen.shape), len(chosen.shape)
    if test.undefined is None and (test.data.all() or not test.data.any()):
        return chosen if test.data.all() else other
    reserve_joint(batch, test.planes + chosen.planes + other.planes, rank)

    def pick(first: Plane | None, second: Plane | None, absent: Plane) -> Plane | None:
        if first is None and second is None:
            return None
        return np.where(test.data, absent if first is None else first, absent if second is None else second)

    undefined = tidied(either(pick(chosen.undefined, other.undefined, DEFINED), test.undefined), rank)
    origin, tag = pick(chosen.origin, other.origin, NO_ORIGIN), common_tag(chosen, other)
    if tag and (test.undefined is not None or test.levels.keys() & {k for f in tag.chain() for k in f.levels}):
        raise tag.broken()
    data = np.where(test.data, *batch.domain.alike(chosen.data, other.data))
    return Array(data, chosen.shape, undefined, origin, tag)
