"""Planning the loops over an op's tiles, and emitting them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import Term, expression
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.dialects.scf import For, Forall, Loop
from transform_dsl.errors import Refused
from transform_dsl.ir import INDEX, ONE, ZERO, Attribute, Const, Expr, Op, Size, Symbol, Value
from transform_dsl.ir.affine import calculate
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.loops import close_nest, emit_for, emit_forall
from transform_dsl.transforms.common.sizes import emit_size, emit_value
from transform_dsl.transforms.common.slices import Slicer
from transform_dsl.transforms.tiling.interface import Tiling

MAX_THREADS = 1 << 20  # each is an iteration, even if it has nothing to do


@dataclass(frozen=True)
class Schedule:
    """How to tile an op's loops. A dim whose entry in `sizes` is 0 or absent stays whole."""

    sizes: Sequence[Size]
    by_threads: bool = False  # `sizes` count the tiles, of a parallel loop
    order: Sequence[int] = ()  # dims, outermost first; the rest follow
    parallel: bool = False  # one scf.forall, not a nest of scf.for
    mapping: Sequence[Attribute] | None = None


class Cut(NamedTuple):
    """One loop over tiles."""

    dim: int
    amount: Size


class Plan:
    """A schedule that has been checked against an op's loops. Making one emits nothing."""

    def __init__(self, tiling: Tiling[Op], schedule: Schedule) -> None:
        op, sizes, count = tiling.op, schedule.sizes, len(tiling.extents)
        if len(sizes) > count:
            raise Refused(f"{len(sizes)} sizes are given, but {op.name} has {count} loops", op, f"give at most {count}")
        for size in sizes:
            check_size(size, op)
        if schedule.by_threads and math.prod(size for size in sizes if isinstance(size, int) and size) > MAX_THREADS:
            raise Refused(
                f"the threads {list(sizes)} of {op.name} are over the limit of {MAX_THREADS:,}",
                op,
                "give tile sizes instead",
            )
        order = completed_order(schedule.order, count, op)
        self.tiling, self.schedule = tiling, schedule
        self.cuts = [Cut(dim, sizes[dim]) for dim in order if dim < len(sizes) and sizes[dim] != 0]
        if schedule.mapping is not None and len(schedule.mapping) != len(self.cuts):
            cause = f"the mapping has {len(schedule.mapping)} entries for the {len(self.cuts)} tiled dims of {op.name}"
            raise Refused(cause, op, "give one for each dim that has a size")
        self.split_dims = [cut.dim for cut in self.cuts if not self._is_single_tile(cut)]  # may have several tiles

    def make_sizes_positive(self, rw: Rewriter) -> None:
        """Emit `max(size, 1)` for each size that comes from the payload: a loop with step 0 would never end."""
        for position, (dim, size) in enumerate(self.cuts):
            if isinstance(size, Value):
                self.cuts[position] = Cut(dim, emit_size(rw, bounds.maximum(size, 1)))

    def tile_size(self, cut: Cut) -> Expr:
        amount = expression(cut.amount)
        return self.tiling.extents[cut.dim].ceildiv(amount) if self.schedule.by_threads else amount

    def tile_count(self, cut: Cut) -> Expr:
        amount = expression(cut.amount)
        return amount if self.schedule.by_threads else self.tiling.extents[cut.dim].ceildiv(amount)

    def _is_single_tile(self, cut: Cut) -> bool:
        extent = self.tiling.extents[cut.dim]
        if self.schedule.by_threads:
            return cut.amount == 1
        return bounds.at_most(extent, cut.amount) and (extent == ZERO or bounds.at_most(1, extent))

    def any_tile(self) -> Window:
        """A symbolic tile: what can be proved of it holds for every tile."""
        tile, split = list(Window.spanning(self.tiling.extents)), self.split_dims
        for cut in self.cuts:
            if cut.dim in split:
                size = self.tile_size(cut)
                tile[cut.dim] = _any_span(cut.dim, size if isinstance(size, Const) else ONE)
        return Window(tile)

    def check(self) -> None:
        """Refuse unless running the op tile by tile gives the same results."""
        tiling, split = self.tiling, self.split_dims
        tiling.check_tile(self.any_tile())
        if self.schedule.parallel:
            check_no_race(tiling, split)
        units = {cut.dim for cut in self.cuts if self.tile_size(cut) == ONE}
        tiling.check_order([*split, *(dim for dim in range(len(tiling.extents)) if dim not in units)])


@lru_cache(maxsize=256)
def _any_span(dim: int, alignment: Expr) -> Span:
    """A span of unknown size at an unknown multiple of `alignment`, independent of those of other dims."""
    return Span(Symbol(2 * dim) * alignment, Symbol(2 * dim + 1))


def check_no_race(tiling: Tiling[Op], parallel_dims: Sequence[int]) -> None:
    if shared := sorted(set(parallel_dims) & set(tiling.accumulating_dims())):
        raise Refused(
            f"{tiling.op.name} reduces along dim {shared[0]}, so the threads of a forall would all write one tile",
            tiling.op,
            "leave that dim whole, use `for` loops, or give each thread its own sum with `tile_reduction`",
        )


def check_size(size: Size, op: Op) -> None:
    if isinstance(size, int):
        if size < 0:
            raise Refused(f"the size {size} for {op.name} is negative", op, "give 0 to leave a dim whole")
    elif size.type != INDEX:
        cause = f"a size for {op.name} must be an index, not {size.type}"
        raise Refused(cause, op, "give a number, or a handle to an op that computes an index")
    elif not size.dominates(op):
        cause = f"a size for {op.name} is defined where it does not dominate that op"
        raise Refused(cause, op, "use a size that is computed before it")


def completed_order(order: Sequence[int], count: int, op: Op) -> list[int]:
    if len(set(order)) != len(order) or not set(order) <= set(range(count)):
        raise Refused(
            f"the order {list(order)} does not fit the {count} loops of {op.name}",
            op,
            f"name each of the dims 0 to {count - 1} at most once",
        )
    return [*order, *(dim for dim in range(count) if dim not in order)]


class Nest:
    """Emits the loops of a plan. The caller computes `tile` through `slicer`, and then calls `write` and `close`."""

    def __init__(self, plan: Plan, inits: Sequence[Value], rw: Rewriter, folds: bool = True) -> None:
        self.loops: list[Loop] = []
        self._plan, self._tile = plan, list(Window.spanning(plan.tiling.extents))
        self.slicer = Slicer(rw, folds)
        plan.make_sizes_positive(rw)
        if plan.schedule.parallel:
            self._open_forall(plan.cuts, inits)
        else:
            self._open_fors(plan.cuts, inits)
        self.tile = Window(self._tile)
        self.carried = self.loops[-1].carried
        self._updated = list(self.carried)

    def _open_fors(self, cuts: Sequence[Cut], inits: Sequence[Value]) -> None:
        rw, extents = self.slicer.rw, self._plan.tiling.extents
        zero = emit_value(rw, 0)
        limits = [(emit_value(rw, extents[cut.dim]), emit_value(rw, cut.amount)) for cut in cuts]
        for cut, (upper, step) in zip(cuts, limits):
            loop = emit_for(self.slicer.rw, zero, upper, step, inits)
            self._enter(loop)
            self._set_span(cut, Term(loop.induction), expression(cut.amount))
            inits = loop.carried

    def _open_forall(self, cuts: Sequence[Cut], inits: Sequence[Value]) -> None:
        plan = self._plan
        counts = [plan.tile_count(cut) for cut in cuts]
        loop = emit_forall(self.slicer.rw, counts, inits, plan.schedule.mapping)
        self._enter(loop)
        for cut, thread in zip(cuts, loop.inductions):
            self._set_span(cut, Term(thread) * plan.tile_size(cut), plan.tile_size(cut))

    def _enter(self, loop: Loop) -> None:
        self.loops.append(loop)
        self.slicer.rw = self.slicer.rw.at_end(loop.body)

    def _set_span(self, cut: Cut, offset: Expr, size: Expr) -> None:
        plan = self._plan
        if cut.dim not in plan.split_dims:
            return
        extent = plan.tiling.extents[cut.dim]
        if plan.schedule.by_threads:  # the last threads may get nothing
            self._tile[cut.dim] = Span(offset, size).clamped(extent)
        elif isinstance(size, Const) and isinstance(extent, Const):  # the same, with no need for proofs
            if extent.value % size.value == 0:
                self._tile[cut.dim] = Span(offset, size)
                return
            self._tile[cut.dim] = Span(offset, calculate("min", size, extent - offset))
        else:
            self._tile[cut.dim] = Span(offset, bounds.minimum(size, extent - offset))
        self.slicer.sizes(Window([self._tile[cut.dim]]))  # emits the size here, outside the inner loops

    def write(self, index: int, value: Value, window: Window | None, kept: Sequence[int] | None = None) -> None:
        """Put a tile into a carried tensor. With no window it is the whole of it, which only `for` loops allow."""
        loop, dest = self.loops[-1], self.carried[index]
        if window is None:
            self._updated[index] = value
        elif isinstance(loop, Forall):
            self.slicer.parallel_insert(self.slicer.rw.at_end(loop.writes), value, dest, window, kept)
        else:
            self._updated[index] = self.slicer.insert(value, dest, window, kept)

    def close(self) -> list[Value]:
        close_nest(self.slicer.rw, [loop for loop in self.loops if isinstance(loop, For)], self._updated)
        return self.loops[0].results
