"""Tensors that a loop nest carries and updates one window at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from transform_dsl.analysis.windows import Window
from transform_dsl.dialects.interfaces import Carry, carry_of
from transform_dsl.dialects.scf import For, Forall, Loop
from transform_dsl.dialects.tensor import ExtractSlice, InsertSlice, SliceWrite
from transform_dsl.ir import Op, Role, Use, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.loops import add_carried, add_yielded, drop_carried
from transform_dsl.transforms.common.slices import Slicer
from transform_dsl.transforms.common.tensors import emit_cast
from transform_dsl.transforms.fusion.coverage import Coverage, count_moving
from transform_dsl.transforms.fusion.motion import bypass_for_sizes, is_size_query


@dataclass
class TiledTensor:
    """A tensor that nested loops pass inwards unchanged. The innermost loop reads and writes only `window` of it."""

    arguments: list[Value]  # its block argument in each loop, outermost first
    loops: list[Loop]
    reads: list[ExtractSlice]
    write: SliceWrite
    window: Window

    @staticmethod
    def of(result: Value) -> TiledTensor | None:
        """The tensor that ends as this result of a loop, if it has this form."""
        arguments, loops = [], []
        while isinstance(loop := result.owner, Loop):
            *_, argument, yielded, _ = loop.carry(result.index)
            loops.append(loop)
            arguments.append(argument)
            uses = [use for use in argument.each_use() if not is_size_query(use.user)]
            if yielded and (len(yielded.uses) != 1 or yielded.block is not loop.body):
                return None
            if not yielded or not (inner := carry_of(yielded)):
                return _innermost(arguments, loops, uses, yielded)
            if uses != [inner.init_use]:
                return None
            result = yielded
        return None

    def carry(self, level: int) -> Carry:
        """Looked up each time, since its position changes when the loop drops another value."""
        carry = carry_of(self.arguments[level])
        assert carry is not None
        return carry

    @property
    def depth(self) -> int:
        """How many loops still carry the whole tensor after `narrow`."""
        tiles = [self.write.source, *(read.result for read in self.reads)]
        if not isinstance(self.write, InsertSlice) or any(tile.type.rank != len(self.window) for tile in tiles):
            return len(self.loops)
        is_measured = any(use.role is Role.SHAPE for value in self.arguments for use in value.each_use())
        return len(self.loops) if is_measured else max(count_moving(self.window, self.loops), 1)

    def is_partitioned(self, coverage: Coverage) -> bool:
        """Whether the first `depth` loops visit each element exactly once."""
        return coverage.partitions(self.window, self.loops[: self.depth], self.carry(0).init)

    def written(self, coverage: Coverage) -> Window | None:
        """The window whose elements the first `depth` loops visit exactly once, if they visit no others."""
        return coverage.covered(self.window, self.loops[: self.depth], self.carry(0).init)

    def narrow(self, rw: Rewriter) -> None:
        """Make the inner loops, in which the window is invariant, carry only the window."""
        depth = self.depth
        if depth == len(self.loops):
            return
        inner, outer = self.loops[depth:], self.arguments[depth - 1]
        before = Slicer(rw.before(inner[0]))
        tile = AddedIterArg(inner, before.slice(outer, self.window), rw)
        for read in self.reads:
            rw.replace(read, [emit_cast(rw.before(read), tile.argument, read.type)])
        tile.yield_(emit_cast(rw.before(self.write), self.write.source, tile.argument.type))
        written = Slicer(rw.after(inner[0])).insert(tile.result, outer, self.window)
        rw.replace_uses(self.carry(depth).result, written)
        self._drop(depth, rw)
        assert isinstance(written.owner, InsertSlice)
        self.arguments, self.loops = self.arguments[:depth], self.loops[:depth]
        self.reads, self.write = before.slices, written.owner

    def remove(self, rw: Rewriter) -> None:
        """Stop carrying the tensor, and read its init instead. Its result must be unused, and its windows disjoint."""
        init = self.carry(0).init
        for read in self.reads:
            slicer = Slicer(rw.before(read))
            rw.replace(read, [emit_cast(slicer.rw, slicer.slice(init, self.window, read.kept_dims), read.type)])
        for argument in self.arguments:
            bypass_for_sizes(argument, rw)
        self._drop(0, rw, init)

    def _drop(self, level: int, rw: Rewriter, *freed: Value) -> None:
        """Erase the write, and the iter_args from that level inwards."""
        operands = list(self.write.operands)
        rw.replace(self.write, [self.write.dest] * len(self.write.results))
        for dropped in range(level, len(self.loops)):
            drop_carried(rw, self.loops[dropped], [self.carry(dropped).position])
        rw.erase_dead([*freed, *operands])


def _innermost(arguments: list[Value], loops: list[Loop], uses: list[Use], yielded: Value | None) -> TiledTensor | None:
    reads = [user for user, _ in uses if isinstance(user, ExtractSlice)]
    others = [use for use in uses if not isinstance(use.user, ExtractSlice)]
    if len(others) != 1 or not isinstance(write := others[0].user, SliceWrite):
        return None
    if others[0].role is not Role.DEST or others[0].result is not yielded or (window := Window.of(write)).is_strided:
        return None
    is_alike = all(read.parent is loops[-1].body and Window.of(read) == window for read in reads)
    return TiledTensor(arguments, loops, reads, write, window) if is_alike else None


def can_add_iter_arg(loops: Sequence[Op]) -> bool:
    """Whether the loops are directly nested, with at most the innermost an scf.forall."""
    is_nested = all(outer is inner.parent_op for outer, inner in pairwise(loops))
    return is_nested and all(isinstance(it, Loop) and (it is loops[-1] or not it.is_parallel) for it in loops)


class AddedIterArg:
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
        if not isinstance(loop := self._innermost, Forall):
            return self.yield_(slicer.insert(tile, self.argument, window))
        # A tile is written before those computed after it. If it is the init of one of them, MLIR's bufferization
        # keeps it in that one's window, and would read it from there after it has been overwritten.
        later = (op for op in loop.writes if isinstance(op, SliceWrite) and _is_computed_after(op.source, tile))
        place = self._rw.before(op) if (op := next(later, None)) else self._rw.at_end(loop.writes)
        slicer.parallel_insert(place, tile, self.argument, window)

    def yield_(self, updated: Value) -> None:
        """Set what the innermost loop, an scf.for, yields."""
        self._rw.set_operand(self._innermost.body.terminator, self.argument.index - 1, updated)


def _is_computed_after(value: Value, earlier: Value) -> bool:
    return value.producer is not None and earlier.dominates(value.producer)
