"""Structured ops. The body runs once, on scalars that have the op's loops as further levels.

An op that cannot run so, such as an argmax or one with a huge iteration space, runs as a loop nest.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from transform_dsl.dialects import linalg
from transform_dsl.execute import plan, recurrences, stores
from transform_dsl.execute.batching.arrays import AccumulatorTag, Array, Sizes, deepened, reserve_joint, scalar
from transform_dsl.execute.batching.batch import Split, along
from transform_dsl.execute.batching.carrying import Carry, accumulated, as_accumulator
from transform_dsl.execute.batching.loops import Dimension
from transform_dsl.execute.batching.windows import Offset, Window, read, write
from transform_dsl.execute.buffers import View
from transform_dsl.execute.domains.operations import Operation
from transform_dsl.execute.dtypes import Plane
from transform_dsl.execute.faults import Fault
from transform_dsl.execute.lanewise import apply
from transform_dsl.execute.machine import Machine, check_shape, rule
from transform_dsl.execute.nests import run_loops, stored_to
from transform_dsl.execute.reductions import accumulate, neutral
from transform_dsl.ir import AffineMap, Const, MemRefType, Op, Value, inverse_permutation


class _Operand(NamedTuple):
    map: AffineMap
    is_read: bool
    positions: tuple[int | None, ...]
    dims: frozenset[int]  # the loops that its map mentions
    is_plain: bool  # its map has distinct loops and zeros only
    loops: list[int]  # those that index it bare, in the order of its dims
    places: list[int]  # for each loop, from the last: its place among `loops` followed by the other loops


@lru_cache(maxsize=1024)
def _operand(map: AffineMap, is_read: bool) -> _Operand:
    loops = [loop for loop in map.positions if loop is not None]
    is_plain = len(map.results) - map.results.count(Const(0)) == len(set(loops))
    order = loops + [loop for loop in range(map.dim_count) if loop not in loops]
    return _Operand(map, is_read, map.positions, map.dims, is_plain, loops, list(inverse_permutation(order))[::-1])


def _operands(op: linalg.Structured) -> list[_Operand]:
    return [_operand(map, plan.reads_operand(op, position)) for position, map in enumerate(op.maps)]


@rule(linalg.Structured)
def structured(op: linalg.Structured, m: Machine) -> list[Array]:
    operands, first_output = m.fact(_operands, op), op.input_count
    shapes = [m.shape(value) for value in op.operands]
    extents = _extents(op, operands, shapes)
    if 0 in extents:
        return [m.whole(value) for value in op.outputs if op.results]
    m.batch.afford(max(map(math.prod, shapes), default=0))  # a splat takes no room, but its elements take time
    if m.options.check_iterators:
        _check_parallel_loops(op, operands[first_output:], extents, m)
    is_filled = all(map(_is_filled, operands[first_output:], shapes[first_output:]))
    if not op.results and not (is_filled and _is_apart(op, m)):
        return _in_memory(op, operands, extents, m)
    arrays = [
        m.whole(value) if operand.is_read else m.undefined(value.type, shape)
        for value, operand, shape in zip(op.operands, operands, shapes)
    ]
    nest, depth = _Nest(op, operands, arrays, extents, m), len(m.batch.counts)
    results = None
    if m.batch.can_open(len(extents)) and is_filled and not nest.recurrence:
        try:
            results = nest.at_once()
        except Split as split:
            if split.level < depth:
                raise
        except Fault:  # a loop nest finds the first faulty point, and knows a fault that came of reading ahead
            if depth:
                raise
    results = nest.as_loops() if results is None else results
    return results if op.results else m.deliver(op.outputs, results)


def _is_apart(op: linalg.Structured, m: Machine) -> bool:
    """Whether an op on memrefs may read all its operands first, and write its outputs afterwards."""
    if any(touch.writes or touch.memref is stores.GLOBALS for touch in m.fact(stores.touches, op)):
        return False
    captured = [value for value in m.fact(Op.captures, op) if isinstance(value.type, MemRefType)]
    others = [(m.peek(value), map) for value, map in zip_longest(op.operands + captured, op.maps)]
    for position, map in enumerate(op.output_maps, op.input_count):
        output = m.view(op.operands[position])
        if output.repeats_elements:
            return False
        for at, (other, other_map) in enumerate(others):
            if at != position and isinstance(other, View) and other.buffer is output.buffer:
                is_elementwise = at < op.input_count and other_map == map and map.is_permutation
                if not (is_elementwise and other.is_same_as(output)):
                    return False
    return True


def _in_memory(op: linalg.Structured, operands: list[_Operand], extents: list[int], m: Machine) -> list[Array]:
    """As the nest of loads and stores that it stands for."""
    nest, outputs = _Nest(op, operands, [], extents, m), operands[op.input_count :]
    written = {buffer: [Carry.TILED] * len(extents) for buffer in stored_to(m, op)} | {
        m.view(value).buffer: [
            Carry.TILED if loop in output.dims else Carry.ACCUMULATED for loop in range(len(extents))
        ]
        for value, output in zip(op.outputs, outputs)
    }

    def step(indices: list[Plane], _: list[Array]) -> list[Array]:
        windows = [nest.window(operand, indices) for operand in operands]
        elements = [
            m.read(value, window).reshaped(()) if operand.is_read else m.undefined(value.type, ())
            for value, operand, window in zip(op.operands, operands, windows)
        ]
        results = nest.body(elements, indices.__getitem__)
        for value, window, result in zip(op.outputs, windows[op.input_count :], results):
            m.store(m.view(value), window, m.expose(result))
        return []

    parallel = [loop for loop, kind in enumerate(op.iterators) if kind == "parallel" and m.options.check_iterators]
    return run_loops(m, op, extents, [], [], step, written, parallel)


def _is_filled(output: _Operand, shape: Sizes) -> bool:
    """Whether the iteration space maps onto all of it by reordering alone."""
    extra = () if len(shape) == len(output.loops) else zip(shape, output.positions)
    return output.is_plain and all(size == 1 for size, loop in extra if loop is None)


def _extents(op: linalg.Structured, operands: Sequence[_Operand], shapes: Sequence[Sizes]) -> list[int]:
    extents: dict[int, int] = {}
    for position, (operand, shape) in enumerate(zip(operands, shapes)):
        for dim, (loop, size) in enumerate(zip(operand.positions, shape)):
            if loop is not None and extents.setdefault(loop, size) != size:
                cause = f"has size {size} in dim {dim} of operand {position}, but d{loop} runs to {extents[loop]}"
                raise Fault("shape", cause)
    return [extents[loop] for loop in range(op.loop_count)]


def _check_parallel_loops(op: linalg.Structured, outputs: Sequence[_Operand], extents: list[int], m: Machine) -> None:
    parallel = [loop for loop, kind in enumerate(op.iterators) if kind == "parallel" and extents[loop] > 1]
    for position, output in enumerate(outputs):
        for loop in parallel:
            if loop not in output.dims or not _separates(output, loop, extents, m):
                cause = f"has a race: loop d{loop} is parallel, but it reduces into result {position}"
                raise Fault("race", cause, 'mark the loop "reduction"')


def _separates(output: _Operand, loop: int, extents: list[int], m: Machine) -> bool:
    """Whether no two iterations of the loop write the same element."""
    if loop in output.loops:
        return True
    shape = [extent if other in output.dims else 1 for other, extent in enumerate(extents)]
    m.batch.afford(math.prod(shape))
    indices, element = np.indices(shape, sparse=True), np.zeros(shape, np.int64)
    for coordinate in output.map.evaluate(indices):
        element = element * (np.ptp(coordinate) + 1) + (coordinate - np.min(coordinate))
    return len(np.unique(element)) == len(np.unique(element * extents[loop] + indices[loop]))


class _Nest:
    """A structured op with its operands."""

    def __init__(
        self, op: linalg.Structured, operands: list[_Operand], arrays: list[Array], extents: list[int], m: Machine
    ) -> None:
        self.op, self.operands, self.arrays, self.extents, self.m = op, operands, arrays, extents, m
        self.first_output = op.input_count
        self.depth = len(m.batch.counts)
        self.recurrence = recurrences.chained(op, m)

    def body(
        self, arguments: list[Array], index: Callable[[int], Plane], wanted: tuple[Value, ...] | None = None
    ) -> list[Array]:
        outer, self.m.loop_index = self.m.loop_index, index
        try:
            if wanted is None:
                return self.m.run(self.op.body, arguments)
            return self.m.follow(self.m.fact(plan.schedule, self.op.body, (), wanted), self.op.body, arguments)
        finally:
            self.m.loop_index = outer

    def window(self, operand: _Operand, indices: Sequence[Plane]) -> Window:
        for result in operand.map.results if not operand.is_plain else ():
            reserve_joint(self.m.batch, [indices[loop] for loop in result.dims], 0)
        offsets = [Offset.of(np.asarray(index)) for index in operand.map.evaluate(indices)]
        return Window(offsets, [1] * len(offsets))

    def _element(self, operand: _Operand, array: Array, indices: Sequence[Plane]) -> Array:
        return read(self.m.batch, array, self.window(operand, indices)).reshaped(())

    # All loops at once

    def at_once(self) -> list[Array]:
        with self.m.batch.attempt(self.extents):
            inits = [self._as_scalars(operand, array) for operand, array in zip(self.operands, self.arrays)]
            arguments = inits.copy()
            for position in range(self.first_output, len(inits)):
                dims = self.operands[position].dims
                if reduced := [self.depth + d for d, extent in enumerate(self.extents) if extent > 1 and d not in dims]:
                    arguments[position] = as_accumulator(inits[position], AccumulatorTag(reduced, inits[position].tag))
            results = []
            for position, yielded in enumerate(self.body(arguments, self._index), self.first_output):
                if (tag := arguments[position].tag) and tag is not inits[position].tag:
                    yielded, is_overwritten = accumulated(inits[position], tag, yielded)
                    if is_overwritten:
                        raise tag.broken()
                if yielded.tag and yielded.tag.levels[-1] >= self.depth:  # another output's accumulator
                    raise yielded.tag.broken()
                results.append(self._as_tensor(self.operands[position], yielded, self.arrays[position].shape))
            return results

    def _index(self, loop: int) -> Plane:
        return along(self.depth + loop, np.arange(self.extents[loop]))

    def _axes(self, operand: _Operand) -> list[int]:
        """For each axis of an operand's scalars, the axis among its batch axes, its dims and the other loops."""
        return [self.depth + place for place in operand.places] + list(range(self.depth))

    def _as_scalars(self, operand: _Operand, array: Array) -> Array:
        if not _is_filled(operand, array.shape):
            return self._element(operand, array, [self._index(loop) for loop in range(len(self.extents))])
        own, axes = operand.loops, self._axes(operand)
        missing = (1,) * (len(self.extents) - len(own))

        def move(plane: Plane) -> Plane:
            return plane.reshape((1,) * (self.depth + len(own) - plane.ndim) + plane.shape + missing).transpose(axes)

        return array.reshaped([self.extents[loop] for loop in own]).moved(move, ())

    def _as_tensor(self, output: _Operand, scalars: Array, shape: Sizes) -> Array:
        own, axes = output.loops, self._axes(output)
        inverse = inverse_permutation(axes)

        def move(plane: Plane) -> Plane:
            plane = deepened(plane, len(axes)).transpose(inverse)
            return plane.reshape(plane.shape[: self.depth + len(own)])

        return scalars.moved(move, tuple(self.extents[loop] for loop in own)).reshaped(shape)

    # As a loop nest

    def as_loops(self) -> list[Array]:
        """Outer loops pick an element of each output, and inner ones reduce into it."""
        m, split = self.m, self.first_output
        outputs, loops = self.operands[split:], range(len(self.extents))
        moving = set().union(*[output.dims for output in outputs])
        if not all(output.is_plain and output.dims == moving for output in outputs):  # the order of the loops matters
            moving = set(range(max(moving, default=-1) + 1))
        outer, inner = [d for d in loops if d in moving], [d for d in loops if d not in moving]

        def nest(dims: Sequence[int]) -> list[Dimension]:
            carries = [[Carry.TILED if d in output.dims else Carry.ACCUMULATED for output in outputs] for d in dims]
            return [Dimension((self.op, d), self.extents[d], carry) for d, carry in zip(dims, carries)]

        def in_order(numbers: Sequence[Plane]) -> list[Plane]:
            by_loop = dict(zip(outer + inner, numbers))
            return [by_loop.get(loop, np.asarray(0)) for loop in loops]

        def update_elements(outer_numbers: list[Plane], tensors: list[Array]) -> list[Array]:
            def step(
                inner_numbers: list[Plane], elements: list[Array], wanted: tuple[Value, ...] | None = None
            ) -> list[Array]:
                indices = in_order(outer_numbers + inner_numbers)
                inputs = [self._element(*pair, indices) for pair in zip(self.operands[:split], self.arrays)]
                return self.body(inputs + elements, indices.__getitem__, wanted)

            windows = [self.window(output, in_order(outer_numbers)) for output in outputs]
            elements = [read(m.batch, *pair, copy=True).reshaped(()) for pair in zip(tensors, windows)]
            hashed = self._chained([range(self.extents[d]) for d in inner], elements, step)
            elements = hashed or m.run_nest(nest(inner), elements, step)
            return [write(m.batch, *triple) for triple in zip(tensors, windows, map(m.expose, elements))]

        return m.run_nest(nest(outer), self.arrays[split:], update_elements)

    def _chained(self, loops: list[range], starts: list[Array], step: Callable[..., list[Array]]) -> list[Array]:
        """The fingerprints of the accumulators after these loops, or none if the steps must run in turn."""
        batch, depth = self.m.batch, len(self.m.batch.counts)
        if not self.recurrence or not starts or not batch.can_open(len(loops)):
            return []
        try:
            with batch.attempt(list(map(len, loops))):
                numbers = [along(level, np.arange(run.start, run.stop)) for level, run in enumerate(loops, depth)]
                terms = step(numbers, starts, self.recurrence.terms)
                return recurrences.after_steps(self.m, self.recurrence.key, starts, terms, depth)
        except Split as split:
            if split.level < depth:
                raise
            longest = split.longest if split.level == depth else 1
        if longest == 1 or longest >= len(loops[0]):
            return []
        for first in range(0, len(loops[0]), longest):
            starts = self._chained([loops[0][first : first + longest], *loops[1:]], starts, step)
        return starts


@rule(linalg.Index)
def index(op: linalg.Index, m: Machine) -> Array:
    return scalar(m.loop_index(op.dim))


@rule(linalg.Softmax)
def softmax(op: linalg.Softmax, m: Machine) -> list[Array]:
    source, element = m.operand(op.source), op.source.type.element
    check_shape(source.shape, m.shape(op.dest), "a source")
    kept = [dim for dim in range(len(source.shape)) if dim != op.dim]

    def reduced(word: str, terms: Array) -> Array:
        combiner = Operation.on(word, element)
        start = neutral(combiner, tuple(source.shape[dim] for dim in kept))
        return accumulate(m, combiner, start, terms, [op.dim]).spread(kept, source.shape)

    shifted = apply(m, Operation.on("subf", element), source, reduced("maxnumf", source))
    powers = apply(m, Operation.on("exp", element), shifted)
    return m.deliver([op.dest], [apply(m, Operation.on("divf", element), powers, reduced("addf", powers))])
