"""Tensors that a loop nest carries and updates one window at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from transform_dsl.analysis.symbolic import extents
from transform_dsl.analysis.windows import Window
from transform_dsl.dialects.scf import For, Forall, Loop
from transform_dsl.dialects.tensor import DimOf, ExtractSlice, InsertSlice, ParallelInsertSlice, SliceWrite
from transform_dsl.ir import Op, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.loops import add_carried, add_yielded, drop_carried
from transform_dsl.transforms.common.tensors import emit_cast
from transform_dsl.transforms.fusion.coverage import EqualSizes, count_moving, sweep
from transform_dsl.transforms.fusion.motion import bypass_for_sizes, is_size_query
from transform_dsl.transforms.tiling.slicer import Slicer


@dataclass
class Carried:
    """A tensor that goes untouched through nested loops, the innermost of which reads and writes just `window`."""

    arguments: list[Value]  # what it is called in each loop, outermost first
    loops: list[Loop]
    reads: list[ExtractSlice]
    write: SliceWrite
    window: Window

    @staticmethod
    def trace(result: Value) -> Carried | None:
        """The course of a loop's result through its loops, if it has this form."""
        arguments, loops = [], []
        while isinstance(loop := result.owner, For | Forall):
            loops.append(loop)
            arguments.append(argument := loop.carried[result.index])
            uses = [(user, index) for user, index in argument.uses if not is_size_query(user)]
            update = loop.body.terminator.operands[result.index] if isinstance(loop, For) else None
            if update is not None and (len(update.uses) != 1 or update.block is not loop.body):
                return None
            if update is None or not isinstance(inner := update.owner, For | Forall):
                return _innermost(arguments, loops, uses, update)
            if len(uses) != 1 or inner.inits[update.index] is not argument:
                return None
            result = update
        return None

    @property
    def init(self) -> Value:
        return self.loops[0].inits[self.position(0)]

    @property
    def depth(self) -> int:
        """How many loops are left once `narrow` has made the inner ones, which keep the window still, carry it."""
        tiles = [self.write.source, *(read.result for read in self.reads)]
        can_narrow = isinstance(self.write, InsertSlice) and all(tile.type.rank == len(self.window) for tile in tiles)
        is_free = can_narrow and not any(isinstance(user, DimOf) for value in self.arguments for user in value.users)
        return max(count_moving(self.window, self.loops), 1) if is_free else len(self.loops)

    def is_partitioned(self, facts: EqualSizes) -> bool:
        """Whether the first `depth` loops visit each element exactly once."""
        return sweep(self.window, self.loops[: self.depth]).partitions(extents(self.init), facts)

    def position(self, level: int) -> int:
        return self.arguments[level].index - len(self.loops[level].inductions)

    def narrow(self, rw: Rewriter) -> None:
        """Cut the window out once, before the loops that keep it still, and let them carry just that."""
        depth = self.depth
        if depth == len(self.loops):
            return
        inner, outer = self.loops[depth:], self.arguments[depth - 1]
        before = Slicer(rw.before(inner[0]))
        thread = Thread(inner, before.slice(outer, self.window), rw)
        for read in self.reads:
            rw.replace(read, [emit_cast(rw.before(read), thread.argument, read.type)])
        thread.replace(emit_cast(rw.before(self.write), self.write.source, thread.argument.type))
        written = Slicer(rw.after(inner[0])).insert(thread.result, outer, self.window)
        rw.replace_uses(inner[0].results[self.position(depth)], written)
        self._drop(depth, rw)
        assert isinstance(written.owner, InsertSlice)
        self.arguments, self.loops = self.arguments[:depth], self.loops[:depth]
        self.reads, self.write = before.slices, written.owner

    def remove(self, rw: Rewriter) -> None:
        """Stop carrying a tensor whose result is unused and whose windows are disjoint. Reads go to its init."""
        init = self.init
        for read in self.reads:
            slicer = Slicer(rw.before(read))
            rw.replace(read, [emit_cast(slicer.rw, slicer.slice(init, self.window, read.kept_dims), read.type)])
        for argument in self.arguments:
            bypass_for_sizes(argument, rw)
        self._drop(0, rw)
        rw.erase_dead([init])

    def _drop(self, level: int, rw: Rewriter) -> None:
        operands = list(self.write.operands)
        for result in self.write.results:
            rw.replace_uses(result, self.write.dest)
        rw.erase(self.write)
        for dropped in range(level, len(self.loops)):
            drop_carried(rw, self.loops[dropped], [self.position(dropped)])
        rw.erase_dead(operands)


def _innermost(
    arguments: list[Value], loops: list[Loop], uses: Sequence[tuple[Op, int]], update: Value | None
) -> Carried | None:
    reads = [user for user, _ in uses if isinstance(user, ExtractSlice)]
    others = [(user, index) for user, index in uses if not isinstance(user, ExtractSlice)]
    if len(others) != 1 or others[0][1] != 1:
        return None
    write = others[0][0]
    if not isinstance(write, ParallelInsertSlice if update is None else InsertSlice):
        return None
    assert isinstance(write, SliceWrite)
    window = Window.of(write)
    if window.is_strided or (update is not None and update.owner is not write):
        return None
    is_alike = all(read.parent is loops[-1].body and Window.of(read) == window for read in reads)
    return Carried(arguments, loops, reads, write, window) if is_alike else None


def can_thread(loops: Sequence[Loop]) -> bool:
    """Whether a `Thread` can run through these loops."""
    return all(isinstance(outer, For) and inner.parent is outer.body for outer, inner in pairwise(loops))


class Thread:
    """One more tensor for nested loops to carry. The innermost sees it as `argument`; the outermost gives `result`."""

    def __init__(self, loops: Sequence[Loop], init: Value, rw: Rewriter) -> None:
        self._innermost, self._rw, self.argument = loops[-1], rw, init
        for loop in loops:
            (self.argument,) = add_carried(rw, loop, [self.argument])
        for loop, value in zip(loops, [*(inner.results[-1] for inner in loops[1:]), self.argument]):
            if isinstance(loop, For):
                add_yielded(rw, loop, [value])
        self.result = loops[0].results[-1]

    def write(self, tile: Value, window: Window, slicer: Slicer) -> None:
        if isinstance(self._innermost, Forall):
            slicer.parallel_insert(self._place_of_write(self._innermost, tile), tile, self.argument, window)
        else:
            self.replace(slicer.insert(tile, self.argument, window))

    def _place_of_write(self, loop: Forall, tile: Value) -> Rewriter:
        """Before the writes of later tiles.

        If it is the init of another tile, MLIR keeps it in the window of that one, and reads it even once overwritten.
        """
        for write in loop.writes:
            if (later := write.operands[0].producer) and tile.dominates(later):
                return self._rw.before(write)
        return self._rw.at_end(loop.writes)

    def replace(self, updated: Value) -> None:
        """Make an innermost scf.for yield `updated`."""
        self._rw.set_operand(self._innermost.body.terminator, self.argument.index - 1, updated)
