"""Moving a pack or a pad out of loops, into a buffer that holds its result for each iteration that it depends on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.analysis.speculation import can_speculate
from transform_dsl.analysis.symbolic import Extent, Term, expression, extent, extents, size_of, values_in
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.analysis.work import trip_count
from transform_dsl.dialects.bufferization import Materialize
from transform_dsl.dialects.interfaces import Carry, Range, carry_of
from transform_dsl.dialects.linalg import COPY, Pack, Structured, Unpack
from transform_dsl.dialects.scf import For, Forall, Loop
from transform_dsl.dialects.tensor import Cast, ExtractSlice, InsertSlice, Pad
from transform_dsl.errors import Refused, counted
from transform_dsl.ir import INDEX, ONE, ZERO, Const, Expr, Op, Role, Use, Value, inverse_permutation
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.loops import close_nest, drop_carried, emit_for, emit_forall
from transform_dsl.transforms.common.sizes import emit_value
from transform_dsl.transforms.common.slices import Slicer
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty
from transform_dsl.transforms.fusion.carried import AddedIterArg, TiledTensor
from transform_dsl.transforms.fusion.coverage import Coverage
from transform_dsl.transforms.fusion.motion import is_size_query, place_in_program
from transform_dsl.transforms.layout.layouts import Layout, padded_dims, permuted
from transform_dsl.transforms.layout.lower import emit_transpose

_FEWER_LOOPS = "give a smaller 'loops_out'"


class Hoisted(NamedTuple):
    op: Op
    loops: list[Loop]  # those that fill the buffer
    undoing: Op | None  # for an accumulator, the unpack or slice after the loops


def hoist_layout(op: Pack | Pad, loops_out: int, transpose: Sequence[int], rw: Rewriter) -> Hoisted:
    """Compute the op before that many of the loops around it. `transpose` orders the dims of its stored results."""
    loops = _loops_around(op, loops_out)
    accumulator = _accumulator(op, loops)
    order = list(transpose or range(op.result.type.rank))
    if sorted(order) != list(range(op.result.type.rank)):
        cause = f"{order} is no order of the dims of the {op.result.type} that {op.name} gives"
        raise Refused(cause, op, f"list each of {list(range(op.result.type.rank))} once in 'transpose'")
    if accumulator and transpose:
        cause = f"the loops update the result of {op.name}, so it cannot be stored as {order}"
        raise Refused(cause, op, "remove 'transpose'")
    plan = _Plan(op, loops, accumulator)
    if accumulator:
        _check_disjoint(op, accumulator, plan)
    sizes = permuted(extents(op.result), order)
    shape = [bounds.maximum(plan.bound(size), 0) for size in (*plan.trips, *sizes)]
    if len(loops) < loops_out:
        rw.note(f"has only {counted(len(loops), 'loop')} directly around it", op)

    before = rw.before(loops[0])
    nest = _Nest(plan, before, emit_empty(before, shape, op.result.type.element), may_be_parallel=True)
    if accumulator:
        nest.copy(accumulator.reads, {accumulator.carries[-1].argument: accumulator.carries[0].init})
    (hoisted,) = nest.copy([op], {})
    buffer = nest.fill(_emit_ordered(nest.rw, hoisted.result, order), sizes)
    rw.follow(op, hoisted)
    if accumulator:
        return Hoisted(hoisted, nest.loops, _carry_buffer(op, accumulator, plan, buffer, rw))
    inside, needs = rw.before(op), op.needs()
    tile = _emit_tile(inside, buffer, plan.place, sizes)
    rw.replace(op, [emit_cast(inside, _emit_ordered(inside, tile, inverse_permutation(order)), op.result.type)])
    rw.erase_dead(needs)
    return Hoisted(hoisted, nest.loops, None)


def _loops_around(op: Op, count: int) -> list[Loop]:
    """Up to `count` loops, each directly inside the one before."""
    loops: list[Loop] = []
    for outer in op.ancestors():
        if len(loops) == count or not isinstance(outer, Loop) or not outer.is_signed:
            break
        if any(induction.type != INDEX for induction in outer.inductions):
            break
        loops.insert(0, outer)
    if not loops:
        raise Refused(f"{op.name} is not directly inside a loop", op, "tile its consumer first, and then pack or pad")
    return loops


def _emit_ordered(rw: Rewriter, tile: Value, order: Sequence[int]) -> Value:
    if list(order) == sorted(order):
        return tile
    return emit_transpose(rw, tile, emit_empty(rw, permuted(extents(tile), order), tile.type.element), order).result


def _window(place: Sequence[Expr], sizes: Sequence[Expr]) -> tuple[Window, range]:
    """Where the buffer holds a tile, and which of its dims the tile has."""
    window = Window([*(Span(index, ONE) for index in place), *Window.spanning(sizes)])
    return window, range(len(place), len(window))


def _emit_tile(rw: Rewriter, buffer: Value, place: Sequence[Expr], sizes: Sequence[Expr]) -> Value:
    return Slicer(rw).slice(buffer, *_window(place, sizes)) if place else buffer


class _Accumulator(NamedTuple):
    """A carried tensor of which each iteration packs or pads a window, updates that, and writes it back."""

    carries: list[Carry]  # outermost first
    reads: list[Op]  # the op's slice, unless the window is the whole, and others of the same window
    updated: Value  # still packed or padded
    writes: list[Op]  # from there to the yield


def _accumulator(op: Pack | Pad, loops: Sequence[Loop]) -> _Accumulator | None:
    """None if the op does not read what the innermost loop carries."""
    read = op.source.owner if isinstance(op.source.owner, ExtractSlice) else None
    argument = read.source if read else op.source
    if argument.owner is not loops[-1].body or not (carry := carry_of(argument)):
        return None

    def refusal(obstacle: str, fix: str = _FEWER_LOOPS) -> Refused:
        return Refused(f"{op.name} reads a {argument.type} that the loops update, and {obstacle}", op, fix)

    if carry.yielded is None:
        raise refusal("each iteration of the scf.forall has its own part of that", "tile the reduced dim with `for`")
    carries = [carry]
    for loop in reversed(loops[:-1]):
        outer = carry_of(carries[0].init)
        if not outer or outer.argument.owner is not loop.body or outer.yielded is not carries[0].result:
            raise refusal(f"the {loop.name} around them does not just pass that on")
        carries.insert(0, outer)
    if (writes := _writes_back(op, read, carry)) is None:
        hides_sizes = isinstance(op, Pad) and not read and not argument.type.is_static
        fix = "give `pad` the field 'copy_back: copy', and " * hides_sizes + "hoist before vectorizing"
        raise refusal("what they yield is not the same window with that layout undone", fix)
    slices = [user for user in argument.users if isinstance(user, ExtractSlice) and user.parent is op.parent]
    reads: list[Op] = [each for each in slices if read and Window.of(each) == Window.of(read)]
    private = {argument, *(each.result for each in (*reads, *writes))}
    private |= {value for outer, inner in pairwise(carries) for value in (outer.argument, inner.result)}
    passing = {use for each in carries for use in (each.init_use, Use(each.loop.body.terminator, each.position))}
    for use in (use for value in private for use in value.each_use() if not is_size_query(use.user)):
        if use.user not in (op, *reads, *writes) and use not in passing:
            raise refusal(f"{use.user.name} needs that in its plain layout too")
    updated = writes[0].operands[0] if writes else carry.yielded
    if _is_padded(op) and not (_only_updates(op.result, updated) and _user(updated)):
        raise refusal(
            "its padding, which would no longer be reset, may reach other elements", "hoist before vectorizing"
        )
    return _Accumulator(carries, reads, updated, writes)


def _is_padded(op: Pack | Pad) -> bool:
    """Whether it may add elements."""
    return (
        bool(padded_dims(op)) if isinstance(op, Pack) else not bounds.all_equal(extents(op.source), extents(op.result))
    )


def _writes_back(op: Pack | Pad, read: ExtractSlice | None, carry: Carry) -> list[Op] | None:
    """The ops, in order, that undo the op's layout and yield the result where it was read, if there are such."""
    assert carry.yielded is not None
    value, writes = carry.yielded, list[Op]()
    if read:
        last = value.owner
        if not isinstance(last, InsertSlice) or last.dest is not carry.argument or last.kept_dims != read.kept_dims:
            return None
        if not Window.of(last).equals(Window.of(read)):
            return None
        value, writes = last.source, [last]
    while isinstance(last := value.owner, Cast | Materialize) or (isinstance(last, Structured) and last.name == COPY):
        value, writes = last.operands[0], [last, *writes]
    if not bounds.all_equal(extents(value), extents(op.source)):
        return None
    if isinstance(last, Unpack | ExtractSlice) and _undoes(last, op):
        value, writes = last.source, [last, *writes]
    elif isinstance(op, Pack) or _is_padded(op):
        return None
    is_plain = all(
        each.parent is op.parent and each.operands[0].type.element == op.source.type.element for each in writes
    )
    return writes if is_plain and bounds.all_equal(extents(value), extents(op.result)) else None


def _undoes(last: Unpack | ExtractSlice, op: Pack | Pad) -> bool:
    if isinstance(op, Pack):
        return isinstance(last, Unpack) and Layout.of(last).same_as(Layout.of(op))
    return isinstance(last, ExtractSlice) and Window.of(last).equals(Window.at(op.low, extents(op.source)))


def _user(value: Value) -> Op | None:
    """The one op that needs the value's elements."""
    users = [user for user in value.uses.values() if not is_size_query(user)]
    return users[0] if len(users) == 1 else None


def _only_updates(value: Value, end: Value | None) -> bool:
    """Whether the value becomes `end` by updates in place, in which each of its elements affects only itself."""
    while value is not end:
        user = _user(value)
        use = next((use for use in value.each_use() if use.user is user), None)
        if use is None or use.result is None:
            return False
        if isinstance(user, Structured):
            is_safe = use.role is Role.DEST and len(user.results) == 1 and all(map(can_speculate, user.body.inner_ops))
        elif tiled := TiledTensor.of(use.result):
            last = tiled.write.source
            is_safe = all(_only_updates(read.result, last) and _user(last) is tiled.write for read in tiled.reads)
        else:
            carry = carry_of(use.result)
            is_safe = bool(
                carry and carry.yielded and _user(carry.yielded) and _only_updates(carry.argument, carry.yielded)
            )
        if not is_safe:
            return False
        value = use.result
    return True


class _Plan:
    """What must be computed again outside the loops, and which of their iterations that takes. It edits nothing."""

    def __init__(self, op: Pack | Pad, loops: Sequence[Loop], accumulator: _Accumulator | None) -> None:
        self._op, self.loops = op, loops
        self.ranges = {
            induction: limits for loop in loops for induction, limits in zip(loop.inductions, loop.loop_ranges(size_of))
        }
        self._needed: dict[Op, None] = {}
        self.moving: set[Value] = set()  # the induction variables that the op depends on
        own = [op, *accumulator.reads, *accumulator.writes] if accumulator else [op]
        given = {each.result for each in own}
        given |= {accumulator.updated, accumulator.carries[-1].argument} if accumulator else set()
        self._need([value for each in own for value in each.needs() if value not in given])
        self._need(values_in(*extents(op.result)))
        # Code that may trap must not run if a loop has no iterations, so that loop stays around it, for one iteration.
        self.guards: list[Value] = []
        if not all(can_speculate(each) for each in (*own, *self._needed)):
            for induction, (lower, upper, _) in self.ranges.items():
                if induction not in self.moving and not bounds.at_most(lower + 1, upper):
                    self.guards.append(induction)
                    self._need(values_in(lower, upper))
        self.ops = sorted(self._needed, key=place_in_program)
        moving = [(induction, limits) for induction, limits in self.ranges.items() if induction in self.moving]
        self.trips = [trip_count(*limits) for _, limits in moving]
        self.place = [(Term(induction) - lower) // step for induction, (lower, _, step) in moving]

    def _need(self, values: Iterable[Value]) -> None:
        op, pending = self._op, list(values)
        while pending:
            value = pending.pop()
            if not value.is_defined_in(self.loops[0]) or value in self.moving or value.owner in self._needed:
                continue
            if value in self.ranges:
                self.moving.add(value)
                pending += values_in(*self.ranges[value])
            elif not isinstance(producer := value.owner, Op):
                raise Refused(f"{op.name} depends on a {value.type} that a loop carries", op, _FEWER_LOOPS)
            elif not producer.is_pure:
                raise Refused(
                    f"{op.name} depends on a {producer.name} in the loops, which has effects", op, _FEWER_LOOPS
                )
            else:
                self._needed[producer] = None
                pending += values_in(expression(producer.result)) if is_size_query(producer) else producer.needs()

    def bound(self, size: Expr) -> Expr:
        """An upper bound on the size that is known before the loops."""
        if not any(value.is_defined_in(self.loops[0]) for value in values_in(size)):
            return size
        if (greatest := bounds.upper_bound(size)) is None:
            cause = f"a size of the buffer for {self._op.name} changes in the loops, and has no known bound"
            raise Refused(cause, self._op, f"use static tile sizes, or {_FEWER_LOOPS}")
        return Const(greatest)


def _check_disjoint(op: Pack | Pad, accumulator: _Accumulator, plan: _Plan) -> None:
    """Refuse unless each tile of the buffer stands for a window of its own."""
    read = accumulator.reads[0] if accumulator.reads else None
    window = Window.of(read) if isinstance(read, ExtractSlice) else Window.whole(op.source)
    moving = [loop for loop in plan.loops if plan.moving.intersection(loop.inductions)]
    if moving and (window.is_strided or Coverage().sweep(window, moving)[1]):
        cause = f"{op.name} reads a tensor that the loops update, in windows that may overlap"
        raise Refused(cause, op, _FEWER_LOOPS)


class _Nest:
    """New loops over the iterations of a plan, which carry one tensor. `rw` is inside the innermost."""

    def __init__(self, plan: _Plan, rw: Rewriter, init: Value, may_be_parallel: bool = False) -> None:
        self._plan, self.rw, self.carried, self._init = plan, rw, init, init
        self.loops: list[Loop] = []
        self._copies: dict[Value, Value] = {}
        self._slab: Window | None = None  # what one iteration of a forall writes
        for loop in plan.loops:
            inductions = [each for each in loop.inductions if each in plan.moving or each in plan.guards]
            if may_be_parallel and loop.is_parallel and not self.loops and inductions and plan.moving >= {*inductions}:
                self._open_forall(inductions)
            else:
                for induction in inductions:
                    self._open_for(induction)
            self.copy([op for op in plan.ops if op.parent is loop.body], {})

    def here(self, size: Expr) -> Expr:
        """A size of the original loops, in these."""

        def copied(leaf: Expr) -> Expr:
            assert isinstance(leaf, Term | Extent)
            value = self._copies.get(leaf.value, leaf.value)
            return extent(value, leaf.dim) if isinstance(leaf, Extent) else expression(value)

        return size.substitute(copied)

    def _range(self, induction: Value) -> Range:
        return Range(*map(self.here, self._plan.ranges[induction]))

    def _open_for(self, induction: Value) -> None:
        if induction in self._plan.moving:
            lower, upper, step = self._range(induction)
        else:
            lower, upper, step = *map(self.here, self._plan.ranges[induction][:2]), ONE
            upper = bounds.minimum(upper, lower + 1)
        self.loops.append(loop := emit_for(self.rw, lower, upper, step, [self.carried]))
        self.rw, (self.carried,), self._copies[induction] = self.rw.at_end(loop.body), loop.carried, loop.induction

    def _open_forall(self, inductions: Sequence[Value]) -> None:
        ranges = list(map(self._range, inductions))
        self.loops.append(loop := emit_forall(self.rw, [trip_count(*limits) for limits in ranges], [self.carried]))
        self.rw = self.rw.at_end(loop.body)
        for induction, thread, (lower, _, step) in zip(inductions, loop.inductions, ranges):
            self._copies[induction] = emit_value(self.rw, lower + Term(thread) * step)
        self._slab = _window(list(map(Term, loop.inductions)), extents(self.carried)[len(inductions) :])[0]
        self.carried = Slicer(self.rw).slice(loop.carried[0], self._slab)

    def copy(self, ops: Iterable[Op], given: dict[Value, Value]) -> list[Op]:
        """Emit ops of the original loops here. `given` has what stands for some of their operands."""
        self._copies |= given
        copies = []
        for op in ops:
            if is_size_query(op):
                self._copies[op.result] = emit_value(self.rw, self.here(expression(op.result)))
            else:
                copies.append(self.rw.clone(op, self._copies))
        return copies

    def fill(self, tile: Value, sizes: Sequence[Expr]) -> Value:
        """Put the tile in its place in the carried buffer, end the loops, and give the buffer."""
        place = list(map(self.here, self._plan.place))
        if self._slab is not None:
            place[: len(self.loops[0].inductions)] = [ZERO] * len(self.loops[0].inductions)
        if place:
            tile = Slicer(self.rw).insert(tile, self.carried, *_window(place, list(map(self.here, sizes))))
        return self.close(tile)

    def close(self, updated: Value) -> Value:
        updated = emit_cast(self.rw, updated, self.carried.type) if self.loops else updated
        (updated,) = close_nest(self.rw, [loop for loop in self.loops if isinstance(loop, For)], [updated])
        if self._slab is not None and isinstance(outer := self.loops[0], Forall):
            writes = self.rw.at_end(outer.writes)
            Slicer(self.rw.at_end(outer.body)).parallel_insert(writes, updated, outer.carried[0], self._slab)
            (updated,) = outer.results
        self.rw.erase_dead(
            [value for value in (self._init, *self._copies.values()) if value.owner is not updated.owner]
        )
        return updated


def _carry_buffer(op: Pack | Pad, accumulator: _Accumulator, plan: _Plan, buffer: Value, rw: Rewriter) -> Op | None:
    """Make the loops update the buffer in place of the plain tensor, and undo the layout after them."""
    carries, reads, updated, writes = accumulator
    sizes, outer, inner = extents(op.result), carries[0], carries[-1]
    added = AddedIterArg(plan.loops, buffer, rw)
    nest = _Nest(plan, rw.after(plan.loops[0]), outer.init)
    tile = _emit_tile(nest.rw, added.result, list(map(nest.here, plan.place)), list(map(nest.here, sizes)))
    given = {inner.argument: nest.carried, updated: emit_cast(nest.rw, tile, updated.type)}
    copies = nest.copy([*reads, *writes], given)
    rw.replace_uses(outer.result, nest.close(copies[-1].result if writes else tile))
    for write, copy in zip(writes, copies[len(reads) :]):
        rw.follow(write, copy)

    end = rw.at_end(plan.loops[-1].body)
    if plan.place:
        added.yield_(Slicer(end).insert(updated, added.argument, *_window(plan.place, sizes)))
    else:
        added.yield_(emit_cast(end, updated, buffer.type))
    needs, inside = [*op.needs(), inner.yielded], rw.before(op)
    rw.replace(op, [emit_cast(inside, _emit_tile(inside, added.argument, plan.place, sizes), op.result.type)])
    for loop, carry in zip(plan.loops, carries):
        drop_carried(rw, loop, [carry.position])
    rw.erase_dead(needs)
    return next(iter(copies[len(reads) :]), None)
