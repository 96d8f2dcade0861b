"""Memory: each allocation is one flat array, and a memref is a strided view of one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from transform_dsl.execute.batching.arrays import Array, Sizes, deepened, expanded, tidied, undefined_array
from transform_dsl.execute.batching.batch import Batch, batch_shape, in_turn
from transform_dsl.execute.batching.windows import FlatWindow, Offset, Window, read, row_major, write
from transform_dsl.execute.dtypes import Plane, dtype_of
from transform_dsl.execute.faults import CannotRun, Fault
from transform_dsl.ir import AffineMap, MemRefType, ScalarType, Shape

_NO_ELEMENTS = np.zeros(0)
_ADDRESSES = itertools.count(1 << 36, 1 << 12)


class Storage(Enum):
    HEAP = auto()
    STACK = auto()
    BORROWED = auto()  # a global, or an argument that the function may not free
    CONSTANT = auto()


@dataclass(eq=False, slots=True)
class Lifetime:
    """Of one allocation on the heap, or of all those in one scope of the stack."""

    end: str | None = None  # how it ended


@dataclass(eq=False, slots=True)
class Buffer:
    contents: Array
    element: ScalarType
    storage: Storage
    lifetime: Lifetime
    home: int  # how many levels were open when it was allocated; each of their iterations has a copy
    depth: int  # `home`, and the further levels whose loops carry its contents
    address: int = field(default_factory=lambda: next(_ADDRESSES))
    private_level: int | None = None  # the innermost level that carries it as `Carry.PRIVATE`

    def check_alive(self) -> None:
        if self.lifetime.end:
            raise Fault("memory", f"uses memory that {self.lifetime.end}")

    def check_carried(self, batch: Batch) -> None:
        """A loop that has not planned for its contents to change runs in turn."""
        if self.depth < len(batch.counts):
            raise in_turn(self.depth)

    def check_private(self, elements: Array) -> None:
        if self.private_level is not None and tidied(elements.undefined, 0) is not None:
            raise in_turn(self.private_level)


@dataclass(eq=False, slots=True, kw_only=True)
class View(Array):
    """A memref. It is an `Array` so that it can be yielded and passed, but it holds no elements."""

    data: Plane = field(default_factory=lambda: _NO_ELEMENTS)
    shape: Sizes = ()
    buffer: Buffer
    element: ScalarType
    start: Offset
    strides: Sizes  # these and `start` count scalars, also if the items are vectors
    lanes: Sizes = ()  # the shape of one item

    @property
    def planes(self) -> list[Plane]:
        return self.buffer.contents.planes

    def with_layout(self, start: Offset, shape: Sequence[int], strides: Sequence[int]) -> View:
        return replace(self, start=start, shape=tuple(shape), strides=tuple(strides))

    @property
    def item_size(self) -> int:
        return math.prod(self.lanes)

    def part(self, batch: Batch, window: Window) -> View:
        strides = [outer * inner for outer, inner in zip(self.strides, window.strides)]
        return self.with_layout(self.start.advanced(batch, window.offsets, self.strides), window.sizes, strides)

    @property
    def addresses(self) -> Plane:
        """Of its elements, counted from its start."""
        grids = np.indices(self.shape, sparse=True)
        firsts = np.broadcast_to(sum(grid * stride for grid, stride in zip(grids, self.strides)), self.shape)
        return np.asarray(np.add.outer(firsts, np.arange(self.item_size))).ravel()

    @property
    def repeats_elements(self) -> bool:
        span = 0
        for stride, size in sorted((abs(stride), size) for stride, size in zip(self.strides, self.shape) if size != 1):
            if stride <= span:
                return len(np.unique(addresses := self.addresses)) < len(addresses)
            span += stride * (size - 1)
        return False

    def is_same_as(self, other: View) -> bool:
        """Whether each index means the same element in both, in every iteration."""
        return (
            (self.buffer, self.element, self.shape) == (other.buffer, other.element, other.shape)
            and all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, other.strides))
            and bool(np.all(self.start.indices == other.start.indices))
        )


def allocate(
    batch: Batch,
    type: MemRefType,
    shape: Sequence[int],
    storage: Storage,
    lifetime: Lifetime | None = None,
    symbols: Sequence[int] = (),
    is_spread: bool = False,
) -> View:
    """New memory with undefined contents. `symbols` gives the type's dynamic offset and strides.

    Without them it is packed in row-major order or, with `is_spread`, has gaps wherever the type allows them.
    """
    offset, strides = _layout(batch, type, shape, symbols)
    gap, span = int(is_spread and type.layout is not None), 0
    steps: list[int] = []
    for size, stride in zip(reversed(shape), reversed(strides)):
        steps.insert(0, (span + 1) * (1 + gap) if stride is None else stride)
        span += abs(steps[0]) * max(size - 1, 0)
    below = sum(-step * max(size - 1, 0) for size, step in zip(shape, steps) if step < 0)
    offset, lanes = below + 3 * gap if offset is None else offset, type.lanes or ()
    item = math.prod(lanes)
    batch.afford(count := 0 if 0 in shape else max(0, offset - below + span + 1) * item)
    batch.has_buffers = True
    contents, depth = undefined_array([count], dtype_of(type.element)), len(batch.counts)
    buffer = Buffer(contents, type.element, storage, lifetime or Lifetime(), depth, depth)
    start, steps = Offset.at(offset * item), [step * item for step in steps]
    return View(shape=tuple(shape), buffer=buffer, element=type.element, start=start, strides=(*steps,), lanes=lanes)


def _layout(batch: Batch, type: MemRefType, shape: Sequence[int], symbols: Sequence[int]) -> tuple[int | None, Shape]:
    """The offset and the strides, as far as they are known."""
    layout = type.layout
    if isinstance(layout, AffineMap) and type.strided is None:
        # No op can show where its items are, so any layout will do if the map keeps them apart.
        batch.afford(math.prod(shape))
        if len(symbols) == layout.symbol_count:
            places = np.broadcast_arrays(*layout.evaluate(list(np.indices(shape)), symbols), np.zeros(shape, int))
            if len(np.unique(np.stack(places, -1).reshape(-1, len(places)), axis=0)) == math.prod(shape):
                return 0, row_major(shape)
        raise CannotRun(f"has a {type}, whose layout may put two items in one place")
    assert type.strided is not None
    if not symbols:
        return type.strided.offset, type.strided.strides
    if isinstance(layout, AffineMap):
        units = np.eye(len(shape) + 1, len(shape), -1, int).tolist()
        origin, *ends = (int(layout.evaluate(unit, symbols)[0]) for unit in units)
        return origin, tuple(end - origin for end in ends)
    given = iter(symbols)
    offset, *strides = (next(given) if each is None else each for each in (type.strided.offset, *type.strided.strides))
    return offset, tuple(strides)


def holding(batch: Batch, type: MemRefType, elements: Array, storage: Storage, is_spread: bool = False) -> View:
    """New memory that holds the elements."""
    view = allocate(batch, type, elements.shape[: type.rank], Storage.HEAP, is_spread=is_spread)
    store(batch, view, Window.whole(view.shape), elements)
    view.buffer.storage = storage
    return view


def retype(batch: Batch, view: View) -> None:
    """Make its buffer hold elements of its type."""
    if view.element != view.buffer.element:
        view.buffer.check_carried(batch)
        view.buffer.contents = _reinterpreted(batch, view.buffer, view.element)
        view.buffer.element = view.element


def _located(batch: Batch, view: View, window: Window) -> FlatWindow:
    view.buffer.check_alive()
    window.check(view.shape)
    retype(batch, view)
    steps = [outer * inner for outer, inner in zip(view.strides, window.strides)]
    axes = zip(window.sizes + view.lanes, (*steps, *row_major(view.lanes)))
    sizes, strides = zip(*[axis for axis in axes if axis[0] != 1] or [(1, 1)])
    flat = FlatWindow([view.start.advanced(batch, window.offsets, view.strides)], sizes, strides)
    (count,), (below, above) = view.buffer.contents.shape, flat.reach(0)
    if 0 not in sizes and not 0 <= flat.offsets[0].low + below <= flat.offsets[0].high + above < count:
        raise Fault("bounds", f"is out of bounds: its memref reaches past an allocation of {count} elements")
    return flat


def _without_race_logs(contents: Array) -> Array:
    return contents.with_logs(tuple(log for log in contents.logs if log.level is not None))


def load(batch: Batch, view: View, window: Window, is_atomic: bool = False) -> Array:
    flat, contents = _located(batch, view, window), view.buffer.contents
    # A view of the elements would make the next store copy the whole buffer, so a small piece is copied now.
    is_small = 4 * math.prod(batch_shape(contents.levels | flat.levels) + flat.sizes) <= contents.data.size
    piece = read(batch, _without_race_logs(contents) if is_atomic else contents, flat, copy=is_small)
    view.buffer.check_private(piece)
    return piece.reshaped(window.sizes + view.lanes)


def store(batch: Batch, view: View, window: Window, source: Array, is_atomic: bool = False) -> None:
    buffer, flat = view.buffer, _located(batch, view, window)
    if buffer.storage is Storage.CONSTANT and 0 not in window.sizes:
        raise Fault("memory", "writes to a constant")
    buffer.check_carried(batch)
    buffer.check_private(source)
    if 0 in flat.strides and 0 not in flat.sizes:  # of the elements that go to one place, the last stays
        sizes = [size if stride else 1 for size, stride in zip(flat.sizes, flat.strides)]
        corner = [size - kept for size, kept in zip(flat.sizes, sizes)]
        source = read(batch, source.reshaped(flat.sizes), Window(corner, sizes))
        flat = FlatWindow(flat.offsets, sizes, flat.strides)
    dest = _without_race_logs(buffer.contents) if is_atomic else buffer.contents
    for log in buffer.contents.logs if is_atomic else ():
        if log.level is None:
            log.add(batch, flat, writes=True, is_atomic=True)
    buffer.contents = write(batch, dest, flat, source).with_logs(buffer.contents.logs)


def free(batch: Batch, buffer: Buffer) -> None:
    if buffer.home < len(batch.counts):
        raise in_turn(buffer.home)
    if buffer.storage is not Storage.HEAP:
        raise Fault("memory", "frees memory that is on the stack, or that the function does not own")
    if buffer.lifetime.end:
        raise Fault("memory", "frees memory that was already freed")
    for log in buffer.contents.logs:
        log.add(batch, FlatWindow([0], buffer.contents.shape), writes=True)
    buffer.lifetime.end = "was freed"
    buffer.contents = undefined_array(buffer.contents.shape, dtype_of(buffer.element)).with_logs(buffer.contents.logs)


def overlap(first: View, second: View) -> bool:
    """Whether they share an element, in any one iteration."""
    if first.buffer is not second.buffer or first.element != second.element or 0 in first.shape + second.shape:
        return False
    own, other = first.addresses, second.addresses
    distances = np.unique(second.start.indices - first.start.indices)
    near = distances[(distances >= own.min() - other.max()) & (distances <= own.max() - other.min())]
    return any(np.isin(own, other + distance).any() for distance in near)


def _reinterpreted(batch: Batch, buffer: Buffer, element: ScalarType) -> Array:
    """The same bytes as elements of another type, which memref.view asks for."""
    contents, old, new = buffer.contents, buffer.element.byte_size, element.byte_size
    if buffer.depth > buffer.home:
        raise in_turn(buffer.home)
    if contents.tag or contents.logs:
        raise contents.tag.broken() if contents.tag else CannotRun("changes a buffer's element type in a parallel loop")
    count = -(-contents.shape[0] * old // new)
    if contents.undefined is not None and contents.undefined.all():
        return undefined_array([count], dtype_of(element))
    if not batch.domain.holds_numbers or min(buffer.element.width / old, element.width / new) < 8:
        raise CannotRun(f"uses a buffer that holds {buffer.element} as one of {element}")

    def regrouped(bytes_: Plane, filler: int) -> Plane:
        ends = [(0, 0)] * (bytes_.ndim - 1) + [(0, count * new - bytes_.shape[-1])]
        return np.pad(bytes_, ends, constant_values=filler)

    numbers = np.ascontiguousarray(expanded(contents.data, contents.shape), dtype_of(buffer.element))
    undefined = deepened(np.asarray(False), 1) if contents.undefined is None else contents.undefined
    missing = regrouped(expanded(undefined, contents.shape).repeat(old, -1), 1)
    missing = np.asarray(missing.reshape(*missing.shape[:-1], count, new).any(-1))
    return Array(regrouped(numbers.view(np.uint8), 0).view(dtype_of(element)), (count,), tidied(missing, 1))
