"""Loops and branches. A loop updates the tensors that it carries where they are.

A vectorized loop whose last tile may be smaller is written twice: for the whole tiles, and for the last one.
The masks of the first copy fold away, and with static shapes those of the second become constants.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from transform_dsl.dialects import tensor
from transform_dsl.dialects.scf import For, Forall, If, Loop, first_init
from transform_dsl.ir import INDEX, Block, Const, Expr, Op, Value, VectorType
from transform_dsl.native.abi import Field
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.builder import Builder
from transform_dsl.native.codegen.emitter import Emitter, Held, Home, rule
from transform_dsl.native.codegen.indices import ONE, ZERO
from transform_dsl.native.codegen.memory.liveness import has_one_shape, is_tensor, updated_by
from transform_dsl.native.codegen.memory.placement import Buffer, Tensor
from transform_dsl.native.codegen.memory.views import View
from transform_dsl.native.codegen.registers import Reg, literal
from transform_dsl.native.codegen.rules.passing import Passage, bind_results, receive, send
from transform_dsl.native.codegen.rules.tensors import insertion_window

_MOST_NESTED_SPLITS = 4  # each doubles the code inside it


class _Trips(NamedTuple):
    """Trip t has the induction variable `lower + t * step`. The first `whole` trips run the first copy."""

    lower: Expr
    step: Expr
    total: Expr
    whole: Expr

    def at(self, trip: Expr) -> Expr:
        return self.lower + trip * self.step

    def run(self, b: Builder, regs: list[Reg], body: Callable[[Expr, list[Reg]], list[Reg]]) -> list[Reg]:
        """Emit the copies, one after the other. `body` takes the induction variable and the carried registers."""
        stretches = [(ZERO, self.whole)]
        if self.whole != self.total:
            stretches.append((indices.maximum(b, self.whole, ZERO), self.total))
        for start, stop in stretches:
            regs = indices.loop(b, start, stop, regs, lambda trip, carried: body(self.at(trip), carried))
        return regs


def _trips(op: Loop, e: Emitter, induction: Value, lower: Expr, upper: Expr, step: Expr) -> _Trips:
    e.require(indices.at_most(e.b, ONE, step), "undefined", op, "has the step {}, which is not positive", step)
    span = upper - lower
    count = whole = span.ceildiv(step).simplified()
    is_vectorized = any(isinstance(value.type, VectorType) for inner in op.walk() for value in inner.operands)
    if isinstance(step, Const) and _feeds_minimum(induction) and is_vectorized and _splits(op) <= _MOST_NESTED_SPLITS:
        whole = (count - 1 if step == ONE else span // step).simplified()
    return _Trips(lower, step, count, whole)


def _feeds_minimum(value: Value, depth: int = 3) -> bool:
    return depth > 0 and any(
        user.name == "affine.min" or (user.name == "affine.apply" and _feeds_minimum(user.result, depth - 1))
        for user in value.users
    )


def _splits(op: Op) -> int:
    """How many ragged dims the op nests."""
    own = sum(map(_feeds_minimum, op.inductions)) if isinstance(op, Loop) else 0
    return own + max((_splits(inner) for block in op.regions for inner in block if inner.regions), default=0)


def _in_own_function(e: Emitter, body: Callable[[], list[Reg]]) -> list[Reg]:
    """Outermost loops are functions."""
    return e.b.outline_giving(body) if e.b.function.is_outermost else body()


def _updated(op: Loop, e: Emitter, result: Value) -> View:
    position = first_init(op) + result.index
    return e.placement.destination(result, op.operands[position], [(op, position)]).view


def _homes(arguments: Sequence[Held], passages: Sequence[Passage]) -> Home:
    def home(position: int, _: Sequence[Expr]) -> Tensor | None:
        held = arguments[position]
        return held if isinstance(held, Tensor) and isinstance(passages[position], View) else None

    return home


@rule(For)
def for_loop(op: For, e: Emitter) -> None:
    b = e.b
    trips = _trips(op, e, op.induction, *(_bound(op, e, value) for value in (op.lower, op.upper, op.step)))
    passages = [_loop_passage(op, e, result) for result in op.results]

    def iteration(index: Expr, regs: list[Reg]) -> list[Reg]:
        type = op.induction.type.element
        induction = index if type == INDEX and not op.unsigned else b.resize(indices.emit(b, index), type.width)
        carried = receive(e, op.carried, passages, regs, op.body)
        in_slots = [reg for reg in regs if reg.element == "ptr"]
        return e.run(
            op.body,
            [induction, *carried],
            lambda: send(e, op.body.yielded, passages, in_slots),
            _homes(carried, passages),
        )

    def whole_loop() -> list[Reg]:
        moving = [position for position, passage in enumerate(passages) if not isinstance(passage, View)]
        return trips.run(b, send(e, [op.inits[i] for i in moving], [passages[i] for i in moving]), iteration)

    bind_results(e, op.results, passages, _in_own_function(e, whole_loop))


def _bound(op: For, e: Emitter, value: Value) -> Expr:
    if value.type == INDEX and not op.unsigned:
        return e.index(value)
    return indices.as_index(e.b, e.scalar(value), signed=not op.unsigned)


def _loop_passage(op: For, e: Emitter, result: Value) -> Passage:
    if not is_tensor(result):
        return None
    if has_one_shape(op, result.index):
        return _updated(op, e, result)
    return e.placement.scratch.take_growable()


@rule(Forall)
def forall(op: Forall, e: Emitter) -> None:
    b = e.b
    ranges = [_trips(op, e, induction, *e.indices(bounds)) for induction, bounds in zip(op.inductions, op.ranges)]
    shared = [_updated(op, e, result) for result in op.results]
    writes = [write for write in op.writes if isinstance(write, tensor.SliceWrite)]
    written = {write.dest for write in writes}

    def write_back() -> list[Reg]:
        windows = [insertion_window(write, e, e.view(write.dest)) for write in writes]
        return send(e, [write.source for write in writes], windows)

    def iteration(point: list[Expr]) -> list[Reg]:
        carried = [Tensor(view, Buffer(op.body if arg in written else None)) for arg, view in zip(op.carried, shared)]
        return e.run(op.body, [*point, *carried], write_back)

    def in_turn(point: list[Expr]) -> list[Reg]:
        if len(point) == len(ranges):
            return iteration(point)
        return ranges[len(point)].run(b, [], lambda index, _: in_turn([*point, index]))

    def task(digits: Sequence[Expr], point: list[Expr]) -> list[Reg]:
        if len(point) == len(ranges):
            return iteration(point)
        trips, trip = ranges[len(point)], indices.emit(b, digits[len(point)])

        def among(start: Expr, stop: Expr) -> list[Reg]:
            is_single = (stop - start).simplified() == ONE
            return task(digits, [*point, trips.at(start if is_single else indices.between(trip, start, stop))])

        if trips.whole in (ZERO, trips.total):
            return among(ZERO, trips.total)
        is_whole = b.compare("slt", trip, indices.emit(b, trips.whole))
        return b.branch(is_whole, lambda: among(ZERO, trips.whole), lambda: among(trips.whole, trips.total))

    def on_threads() -> list[Reg]:
        return _run_on_threads(e, total, lambda number: task(indices.digits(b, number, counts[1:]), []))

    def in_sequence() -> list[Reg]:
        indices.unless_empty(b, counts, lambda: in_turn([]))
        return []

    counts = [indices.maximum(b, trips.total, ZERO) for trips in ranges]
    total = indices.product(counts)
    is_parallel = e.program.threads > 1 and e.placement.scratch.outer is None and total not in (ZERO, ONE)
    _in_own_function(e, on_threads if is_parallel else in_sequence)


def _run_on_threads(e: Emitter, count: Expr, task: Callable[[Expr], list[Reg]]) -> list[Reg]:
    """Run `task` for each number below `count`, on any thread, with that thread's own scratch memory."""
    b, outer = e.b, e.placement.scratch
    indices.require_at_most(b, count, Const(indices.GREATEST))
    thread, begin, end = parameters = [b.register("i64") for _ in range(3)]

    def run_range() -> None:
        e.placement.scratch = outer.for_thread(thread)
        with e.placement.scratch.reserved():
            b.loop(begin, end, [], lambda number, _: task(indices.between(number, ZERO, count)))
        e.placement.scratch = outer

    part = b.define(parameters, run_range)
    arguments = *b.as_task(part), indices.emit(b, count), literal(e.program.threads, "i64")
    b.pass_on(b.effect(b.runtime_call(Field.PARALLEL_FOR, "i32", *arguments), "i32"), part)
    return []


@rule(If)
def if_else(op: If, e: Emitter) -> None:
    tensors = filter(is_tensor, op.results)
    lent = {origin: result for result in tensors if (origin := updated_by(op, result.index))}
    origins = {result: origin for origin, result in lent.items()}
    passages = [_branch_passage(op, e, result, origins.get(result)) for result in op.results]

    def side(block: Block | None) -> list[Reg]:
        if block is None:
            return []
        homes = {i: Tensor(view, Buffer(block)) for i, view in enumerate(passages) if isinstance(view, View)}
        borrowed = {origin: homes[result.index] for origin, result in lent.items()}
        return e.run(block, [], lambda: send(e, block.yielded, passages), lambda i, _: homes.get(i), borrowed)

    regs = e.b.branch(e.b.freeze(e.scalar(op.condition)), lambda: side(op.then), lambda: side(op.otherwise))
    bind_results(e, op.results, passages, regs)


def _branch_passage(op: If, e: Emitter, result: Value, origin: Value | None) -> Passage:
    if not is_tensor(result):
        return None
    if origin:
        uses = {(user, i) for user in op.walk() for i, value in enumerate(user.operands) if value is origin}
        return e.placement.destination(result, origin, uses).view
    if result.type.is_static:
        return e.placement.fresh(result, e.indices(result.type.static_shape)).view
    return e.placement.scratch.take_growable()
