"""Loops and branches. A loop updates the tensors that it carries in place.

A vectorized loop whose last tile may be smaller is written twice: for the whole tiles, and for the last one.
The masks of the first copy fold away, and with static shapes those of the second become constants.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.dialects import tensor
from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.interfaces import Carry, Counted
from transform_dsl.dialects.scf import For, Forall, If, While
from transform_dsl.ir import INDEX, ONE, ZERO, Block, Const, Expr, Op, Use, Value, VectorType
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.builder import Builder
from transform_dsl.native.codegen.emitter import Emitter, rule
from transform_dsl.native.codegen.memory.liveness import has_one_shape, is_tensor, stays_in_place, updated_by
from transform_dsl.native.codegen.memory.placement import Buffer, Tensor
from transform_dsl.native.codegen.memory.views import View
from transform_dsl.native.codegen.registers import Reg
from transform_dsl.native.codegen.rules.passing import Channel, bind_results, receive, send
from transform_dsl.native.codegen.rules.tensors import insertion_window

_MAX_NESTED_SPLITS = 4  # each doubles the code inside it


class _Trips(NamedTuple):
    """Trip t has the induction variable `lower + t * step`. The first `whole` trips have whole tiles."""

    lower: Expr
    step: Expr
    total: Expr
    whole: Expr

    def at(self, trip: Expr) -> Expr:
        return self.lower + trip * self.step

    def run(self, b: Builder, regs: list[Reg], body: Callable[[Expr, list[Reg]], list[Reg]]) -> list[Reg]:
        """Emit the whole tiles, and then the rest. `body` takes the induction variable and the carried registers."""
        ranges = [(ZERO, self.whole)]
        if self.whole != self.total:
            ranges.append((bounds.maximum(self.whole, ZERO), self.total))
        for start, stop in ranges:
            regs = indices.loop(b, start, stop, regs, lambda trip, carried: body(self.at(trip), carried))
        return regs


def _trips(op: Counted, e: Emitter, induction: Value, lower: Expr, upper: Expr, step: Expr) -> _Trips:
    e.require(indices.at_most(e.b, ONE, step), "undefined", op, "has the step {}, which is not positive", step)
    span = upper - lower
    count = whole = span.ceildiv(step)
    is_vectorized = any(isinstance(value.type, VectorType) for inner in op.walk() for value in inner.operands)
    is_ragged = isinstance(step, Const) and _feeds_minimum(induction)
    if is_ragged and is_vectorized and _ragged_depth(op) <= _MAX_NESTED_SPLITS:
        whole = count - 1 if step == ONE else span // step
    return _Trips(lower, step, count, whole)


def _feeds_minimum(value: Value, depth: int = 3) -> bool:
    """Whether the value reaches an affine.min, as the induction variable of a ragged tile does."""
    users = [user for user in value.users if isinstance(user, Affine)] if depth else []
    applied = (user.result for user in users if len(user.map.results) == 1)
    return any(user.name == "affine.min" for user in users) or any(_feeds_minimum(v, depth - 1) for v in applied)


def _ragged_depth(op: Op) -> int:
    """How many loops with a ragged last tile are nested in the op, itself included."""
    own = sum(map(_feeds_minimum, op.inductions)) if isinstance(op, Counted) else 0
    return own + max((_ragged_depth(inner) for block in op.regions for inner in block if inner.regions), default=0)


def _in_own_function(e: Emitter, body: Callable[[], list[Reg] | None]) -> list[Reg]:
    """Emit an outermost loop nest as a separate function, and an inner loop in place."""
    return e.b.outline(body) if e.b.function.is_outermost else body() or []


def _in_place(e: Emitter, carry: Carry) -> View:
    return e.placement.destination(carry.result, [carry.init_use]).view


@rule(For)
def for_loop(op: For, e: Emitter) -> None:
    b = e.b
    trips = _trips(op, e, op.induction, *(_bound(op, e, value) for value in (op.lower, op.upper, op.step)))
    channels = [_loop_channel(e, carry) for carry in op.carries]

    def iteration(index: Expr, regs: list[Reg]) -> list[Reg]:
        type = op.induction.type.element
        induction = index if type == INDEX and not op.unsigned else b.resize(indices.emit(b, index), type.width)
        carried = receive(e, op.carried, channels, regs, op.body)
        in_slots = [reg for reg in regs if reg.element == "ptr"]
        buffers = {i: t for i, t in enumerate(carried) if isinstance(t, Tensor) and isinstance(channels[i], View)}
        finish = partial(send, e, op.body.yielded, channels, in_slots)
        return e.run(op.body, [induction, *carried], finish, lambda i, _: buffers.get(i))

    def whole_loop() -> list[Reg]:
        moving = [position for position, channel in enumerate(channels) if not isinstance(channel, View)]
        return trips.run(b, send(e, [op.inits[i] for i in moving], [channels[i] for i in moving]), iteration)

    bind_results(e, op.results, channels, _in_own_function(e, whole_loop))


def _bound(op: For, e: Emitter, value: Value) -> Expr:
    if value.type == INDEX and not op.unsigned:
        return e.index(value)
    return indices.as_index(e.b, e.scalar(value), signed=not op.unsigned)


def _loop_channel(e: Emitter, carry: Carry) -> Channel:
    if not is_tensor(carry.result):
        return None
    return _in_place(e, carry) if has_one_shape(carry) else e.placement.scratch.take_growable()


@rule(While)
def while_loop(op: While, e: Emitter) -> None:
    """A tensor that cannot stay in one place is copied from block to block."""
    in_place = {
        result.index: e.placement.destination(result, [Use(op, result.index)]).view
        for result in op.results
        if stays_in_place(op, result.index)
    }

    def channels_for(values: Sequence[Value]) -> list[Channel]:
        slot = e.placement.scratch.take_growable
        return [in_place.get(i) or (slot() if is_tensor(value) else None) for i, value in enumerate(values)]

    inward, outward = channels_for(op.inits), channels_for(op.results)

    def test(regs: list[Reg]) -> list[Reg]:
        condition, *values = op.before.yielded
        arguments = receive(e, op.before.arguments, inward, regs, op.before)
        return e.run(op.before, arguments, lambda: [e.b.freeze(e.scalar(condition)), *send(e, values, outward)])

    def iteration(regs: list[Reg]) -> list[Reg]:
        arguments = receive(e, op.after.arguments, outward, regs, op.after)
        return e.run(op.after, arguments, lambda: send(e, op.after.yielded, inward))

    def whole_loop() -> list[Reg]:
        moving = [position for position in range(len(inward)) if position not in in_place]
        return e.b.repeat(send(e, [op.inits[i] for i in moving], [inward[i] for i in moving]), test, iteration)

    bind_results(e, op.results, outward, _in_own_function(e, whole_loop))


@rule(Forall)
def forall(op: Forall, e: Emitter) -> None:
    b = e.b
    ranges = [_trips(op, e, induction, *limits) for induction, limits in zip(op.inductions, op.loop_ranges(e.size_of))]
    shared = [_in_place(e, carry) for carry in op.carries]
    writes = [write for write in op.writes if isinstance(write, tensor.SliceWrite)]
    written = {write.dest for write in writes}

    def write_back() -> list[Reg]:
        windows = [insertion_window(write, e, e.view(write.dest)) for write in writes]
        return send(e, [write.source for write in writes], windows)

    def iteration(point: list[Expr]) -> list[Reg]:
        carried = [Tensor(view, Buffer(op.body if arg in written else None)) for arg, view in zip(op.carried, shared)]
        return e.run(op.body, [*point, *carried], write_back)

    def loops(point: list[Expr]) -> list[Reg]:
        if len(point) == len(ranges):
            return iteration(point)
        return ranges[len(point)].run(b, [], lambda index, _: loops([*point, index]))

    def task(digits: Sequence[Expr], point: list[Expr]) -> list[Reg]:
        if len(point) == len(ranges):
            return iteration(point)
        trips, trip = ranges[len(point)], indices.emit(b, digits[len(point)])

        def within(start: Expr, stop: Expr) -> list[Reg]:
            is_single = stop - start == ONE
            return task(digits, [*point, trips.at(start if is_single else indices.between(trip, start, stop))])

        if trips.whole in (ZERO, trips.total):
            return within(ZERO, trips.total)
        is_whole = b.compare("slt", trip, indices.emit(b, trips.whole))
        return b.branch(is_whole, lambda: within(ZERO, trips.whole), lambda: within(trips.whole, trips.total))

    counts = [bounds.maximum(trips.total, ZERO) for trips in ranges]
    total = indices.product(counts)
    if b.threads > 1 and e.placement.scratch.outer is None and total not in (ZERO, ONE):
        _in_own_function(e, lambda: _run_on_threads(e, total, lambda n: task(indices.digits(b, n, counts[1:]), [])))
    else:
        _in_own_function(e, lambda: b.only_if(indices.all_positive(b, counts[1:]), lambda: loops([])))


def _run_on_threads(e: Emitter, count: Expr, task: Callable[[Expr], list[Reg]]) -> None:
    """Run `task` for each number below `count`, on any thread, with that thread's own scratch memory."""
    b, outer = e.b, e.placement.scratch
    indices.require_at_most(b, count, Const(indices.GREATEST))

    def run_range(thread: Reg, begin: Reg, end: Reg) -> None:
        e.placement.scratch = outer.for_thread(thread)
        with e.placement.scratch.reserved():
            b.loop(begin, end, [], lambda number, _: task(indices.between(number, ZERO, count)))
        e.placement.scratch = outer

    b.on_threads(indices.emit(b, count), run_range)


@rule(If)
def if_else(op: If, e: Emitter) -> None:
    tensors = filter(is_tensor, op.results)
    lent = {origin: result for result in tensors if (origin := updated_by(op, result.index))}
    origins = {result: origin for origin, result in lent.items()}
    channels = [_branch_channel(op, e, result, origins.get(result)) for result in op.results]

    def branch(block: Block | None) -> list[Reg]:
        if block is None:
            return []
        buffers = {i: Tensor(view, Buffer(block)) for i, view in enumerate(channels) if isinstance(view, View)}
        borrowed = {origin: buffers[result.index] for origin, result in lent.items()}
        return e.run(block, [], lambda: send(e, block.yielded, channels), lambda i, _: buffers.get(i), borrowed)

    regs = e.b.branch(e.b.freeze(e.scalar(op.condition)), lambda: branch(op.then), lambda: branch(op.otherwise))
    bind_results(e, op.results, channels, regs)


def _branch_channel(op: If, e: Emitter, result: Value, origin: Value | None) -> Channel:
    if not is_tensor(result):
        return None
    if origin:
        uses = [use for use in origin.each_use() if op in use.user.ancestors()]
        return e.placement.destination(result, uses).view
    if result.type.is_static:
        return e.placement.fresh(result, e.indices(result.type.static_shape)).view
    return e.placement.scratch.take_growable()
