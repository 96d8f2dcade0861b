"""The interpreter's state, through which each op's rule reaches its operands."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np

from transform_dsl.dialects.memref import Global
from transform_dsl.execute import plan
from transform_dsl.execute.batching.arrays import Array, Sizes, undefined_array
from transform_dsl.execute.batching.batch import Batch, Split, uniform
from transform_dsl.execute.batching.loops import Body, Dimension, SplitHistory, run_nest
from transform_dsl.execute.batching.windows import Offset, Window, read, write
from transform_dsl.execute.buffers import Lifetime, View, free, load, store
from transform_dsl.execute.clock import Clock
from transform_dsl.execute.domains.numbers import Domain
from transform_dsl.execute.dtypes import Plane, dtype_of
from transform_dsl.execute.faults import Fault, FaultKind, RunError
from transform_dsl.execute.memory import DEFAULT_BUDGET, headroom
from transform_dsl.ir import Block, Op, Size, Type, Value

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    widen: bool = False  # compute every float in f64
    batching: bool = True  # off, every loop runs in turn, and every structured op one element at a time
    check_iterators: bool = True  # off, a "parallel" loop that reduces is no fault, and runs in order
    spreads_arguments: bool = False  # on, a memref argument has gaps wherever its strides and offset are dynamic
    reverses_parallel_loops: bool = False  # on, their iterations run from the last to the first
    changed_globals: Collection[str] = ()  # these start with arbitrary numbers, in place of their initial values
    memory_budget: int = DEFAULT_BUDGET  # bytes that the live values may take together
    progress: Callable[[], object] | None = None  # called after each block that runs
    domain: Domain | None = None  # what an element is, if not a number
    clock: Clock | None = None  # by default, each run has the default time limit


class Deferred:
    """A result that its user may be able to do without, such as the products in a sum of products."""

    shape: Sizes

    def compute(self) -> Array:
        raise NotImplementedError


Outcome = Array | Deferred | list[Array]
Rule = Callable[[Any, "Machine"], Outcome]
RuleT = TypeVar("RuleT", bound=Rule)
RULES: dict[type[Op], Rule] = {}


def rule(*kinds: type[Op]) -> Callable[[RuleT], RuleT]:
    """Register how ops of these classes run. A rule is written once, for any number of batch axes."""

    def register(function: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


class Machine:
    """One run of a function. `facts` and `history` hold what later runs can use again."""

    def __init__(
        self, options: Options, batch: Batch, facts: dict[tuple[Any, ...], Any], history: SplitHistory
    ) -> None:
        self.options = options
        self.domain = batch.domain
        self.batch = batch
        self.facts = facts
        self.history = history
        self.values: dict[Value, Array | Deferred] = {}
        self.frames = [self.values]  # the values of each open call
        self._headroom = 0
        self.movable: Collection[Value] = ()  # what the running op may update in place
        self.active: Plane | None = None  # in a branch that only some iterations take: which
        self.loop_index: Callable[[int], Plane] = np.asarray  # of the structured op whose body is running
        self.globals: dict[Global, View] = {}  # those that may be written
        self.constants: dict[Global, View] = {}  # the others, once they are used
        self.stack = Lifetime()  # of what memref.alloca makes now

    def fact(self, derive: Callable[..., T], *subjects: Hashable) -> T:
        """`derive(*subjects)`, worked out once."""
        key = (derive, *subjects)
        if key not in self.facts:
            self.facts[key] = derive(*subjects)
        return cast("T", self.facts[key])

    def run(self, block: Block, arguments: Iterable[Array] = (), inherited: tuple[Value, ...] = ()) -> list[Array]:
        """What the block yields. It may update its arguments, and the outer values `inherited`, in place."""
        return self.follow(self.fact(plan.schedule, block, inherited), block, arguments)

    def follow(self, schedule: plan.Schedule, block: Block, arguments: Iterable[Array]) -> list[Array]:
        steps, outputs, movable = schedule
        values = self.values
        values.update(zip(block.arguments, arguments))
        for op, dying, self.movable in steps:
            try:
                outcome = self.execute(op)
                if isinstance(outcome, list):
                    values.update(zip(op.results, outcome))
                    self._headroom -= sum([array.data.nbytes for array in outcome])
                elif op.results:  # an op that gives its destination has no result on a memref
                    values[op.results[0]] = outcome
                    self._headroom -= 0 if isinstance(outcome, Deferred) else outcome.data.nbytes
                del outcome
                self.batch.clock.check()
                for value in dying:
                    values.pop(value, None)
                if self._headroom < 0:
                    self._headroom = headroom(self.batch, (held for frame in self.frames for held in frame.values()))
            except RunError as error:
                error.blame(op)
                raise
            except Split:  # the block will start again, and what it has made must not count against the budget
                for value in [result for step in steps for result in step.op.results]:
                    values.pop(value, None)
                raise
        self.movable = movable
        yielded = [self.take(value) for value in outputs]
        for value in (*movable, *block.arguments):
            values.pop(value, None)
        if self.options.progress:
            self.options.progress()
        return yielded

    def execute(self, op: Op) -> Outcome:
        return RULES[type(op)](op, self)

    def run_nest(self, nest: Sequence[Dimension], carried: list[Array], body: Body) -> list[Array]:
        return run_nest(self.batch, self.history, nest, carried, body)

    # Operands, from the least that a rule can ask of one to the most

    def shape(self, value: Value) -> Sizes:
        return self.values[value].shape

    def peek(self, value: Value) -> Array:
        """The array as it is, to be passed to `windows.read` or `windows.write` and to nothing else."""
        array = self.values[value]
        if isinstance(array, Deferred):
            array = self.values[value] = array.compute()
            self._headroom -= array.data.nbytes
        return array

    def take(self, value: Value) -> Array:
        """The array to be written into or handed on: the same buffer, if nothing else will need the old value."""
        array = self.peek(value)
        if array.owner is not None and value not in self.movable:
            array.release()
        return array

    def read(self, value: Value, window: Window) -> Array:
        array = self.peek(value)
        if isinstance(array, View):
            return load(self.batch, array, window)
        return read(self.batch, array, window, copy=array.owner is not None and self.fact(plan.may_be_updated, value))

    def whole(self, value: Value) -> Array:
        """All its elements, to be moved or accumulated into."""
        array = self.peek(value)
        return load(self.batch, array, Window.whole(array.shape)) if isinstance(array, View) else self.expose(array)

    def view(self, value: Value) -> View:
        """A memref, without its elements."""
        return cast("View", self.values[value])

    def expose(self, array: Array) -> Array:
        if array.owner is not None:
            array.release()
        if not array.logs:
            return array
        for log in array.logs:
            log.add(self.batch, Window.whole(array.shape), writes=False)
        return array.with_logs(())

    def operand(self, value: Value) -> Array:
        """All its elements, to be computed with. An accumulator has no value for each iteration, and so will not do."""
        array = self.whole(value)
        if array.tag:
            raise array.tag.broken()
        return array

    def integers(self, value: Value) -> Array:
        """All its elements, for a rule that computes with them itself and not through the domain."""
        return self.as_numbers(self.operand(value))

    def as_numbers(self, array: Array) -> Array:
        return array

    def control_values(self, value: Value) -> Plane:
        """The elements of something that steers the run, such as an index or a mask. They must be defined."""
        return self.steering(self.whole(value))

    def steering(self, array: Array) -> Plane:
        if array.tag:
            raise array.tag.broken()
        array = self.as_numbers(array)
        if array.undefined is not None:
            self.forbid(
                array.undefined, len(array.shape), "undefined", "depends on an undefined index, size or condition"
            )
        return array.data

    def indices(self, size: Size) -> Plane:
        return np.asarray(size) if isinstance(size, int) else self.control_values(size)

    def sizes(self, sizes: Iterable[Size]) -> list[int]:
        return [size if isinstance(size, int) else uniform(self.control_values(size)) for size in sizes]

    def offsets(self, indices: Iterable[Size]) -> list[Offset]:
        return [Offset.at(index) if isinstance(index, int) else self._offset(index) for index in indices]

    def _offset(self, index: Value) -> Offset:
        if self.active is not None:
            return Offset.of(np.where(self.active, self.control_values(index), 0))
        array = self.peek(index)
        if array.offset is None:
            array.offset = Offset.of(self.control_values(index))
        return array.offset

    # Results

    def write(self, dest: Array, window: Window, source: Array) -> Array:
        """The tensor that `take` gave, with `source` in the window. A memref is stored to, and given back."""
        if not isinstance(dest, View):
            return write(self.batch, dest, window, source)
        self.store(dest, window, source)
        return dest

    def free(self, view: View) -> None:
        free(self.batch, view.buffer)

    def store(self, view: View, window: Window, source: Array, is_atomic: bool = False) -> None:
        old = view.buffer.contents.data
        store(self.batch, view, window, source, is_atomic)
        self._headroom -= 0 if (new := view.buffer.contents.data) is old else new.nbytes

    def deliver(self, dests: Sequence[Value], results: Sequence[Array]) -> list[Array]:
        """The results for the dests that are tensors. The others are stored."""
        tensors = []
        for dest, result in zip(dests, results):
            if isinstance(view := self.values[dest], View):
                self.store(view, Window.whole(view.shape), result)
            else:
                tensors.append(result)
        return tensors

    @contextmanager
    def stack_frame(self) -> Iterator[None]:
        outer, self.stack = self.stack, Lifetime()
        try:
            yield
        finally:
            self.stack.end, self.stack = "was on the stack of a function or scope that has ended", outer

    def undefined(self, type: Type, shape: Sequence[int]) -> Array:
        return undefined_array(shape, dtype_of(type.element))

    def forbid(self, lanes: Plane, rank: int, kind: FaultKind, cause: str) -> None:
        """Raise a fault if any of the lanes, in an iteration that gets here, is set."""
        if self.active is not None:
            lanes = lanes & self.active[(..., *[None] * rank)]
        if lanes.any():
            raise Fault(kind, cause)


def check_shape(actual: Sequence[int], wanted: Sequence[int | None], subject: str) -> None:
    if max(actual, default=0) >= 2**63:
        raise Fault("shape", f"has {subject} of shape {list(actual)}, whose sizes do not fit in an index")
    if len(actual) != len(wanted) or any(size not in (None, have) for size, have in zip(wanted, actual)):
        shown = ", ".join("?" if size is None else str(size) for size in wanted)
        raise Fault("shape", f"has {subject} of shape {list(actual)}, but needs [{shown}]")
