"""Values spread over the lanes of a loop nest, and the reads and writes that move them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.dialects.arith import lanewise
from transform_dsl.errors import Refused
from transform_dsl.ir import ONE, ZERO, Const, Dim, Expr, Op, ScalarType, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.slices import emit_slice
from transform_dsl.transforms.vectorize.access import Access
from transform_dsl.transforms.vectorize.values import (
    emit_broadcast,
    emit_mask,
    emit_reordered,
    emit_reshape,
    lanes_type,
)
from transform_dsl.transforms.vectorize.views import emit_direct_read

MAX_LANES = 4096  # in one vector; compilers crawl on longer ones


def lane_count(op: Op, dim: int, extent: Expr, given: int) -> int:
    """The lanes that hold a dim of the op: the `given` number, or else the most that its extent can be."""
    greatest = bounds.upper_bound(extent)
    if greatest is None:
        raise Refused(f"dim {dim} of {op.name} is dynamic and has no upper bound", op, "tile that dim first")
    if 0 < given < greatest:
        cause = f"dim {dim} of {op.name} may have {greatest} elements, which {given} lanes do not hold"
        raise Refused(cause, op, f"tile that dim by {given} first, or leave the sizes out")
    return given or max(greatest, 1)


def given_sizes(op: Op, sizes: Sequence[int], count: int) -> Sequence[int]:
    if sizes and len(sizes) != count:
        fix = "give one for each, or none to use the op's own extents"
        raise Refused(f"{len(sizes)} vector sizes were given for {op.name}, which has {count} dims", op, fix)
    return sizes or [0] * count


def check_lane_limit(op: Op, shape: Sequence[int], limit: int = MAX_LANES) -> None:
    if math.prod(shape) > limit:
        cause = f"{op.name} is too large for vectors: {'x'.join(map(str, shape))} is over {limit} lanes"
        raise Refused(cause, op, "tile it first")


class Lanes(NamedTuple):
    """A vector with a dim for each loop that the value varies along; a scalar if there is none."""

    value: Value
    loops: tuple[int, ...] = ()


class Run(NamedTuple):
    """How an index moves: `start + stride * loop`. It stands still if there is no loop."""

    start: Expr
    loop: int | None = None
    stride: int = 1


def run_of(index: Expr) -> Run | None:
    """The index as a run, if it moves evenly forward with at most one loop."""
    if isinstance(index, Dim):
        return Run(ZERO, index.position)
    moving = [(atom, stride) for atom, stride in index.linear().terms.items() if atom.dims]
    if not moving:
        return Run(index)
    atom, stride = moving[0]
    if len(moving) > 1 or not isinstance(atom, Dim) or stride < 1:
        return None
    return Run(index - atom * stride, atom.position, stride)


def runs_of(indices: Iterable[Expr]) -> list[Run] | None:
    """The indices as runs along distinct loops, which one transfer can follow."""
    found = [run_of(index) for index in indices]
    runs = [run for run in found if run is not None]
    loops = [run.loop for run in runs if run.loop is not None]
    return runs if len(runs) == len(found) and len(set(loops)) == len(loops) else None


@dataclass(frozen=True)
class Grid:
    """The loops that become vector dims. Lanes past a loop's extent hold anything, and must have no effect."""

    extents: Sequence[Expr]  # of every loop
    lanes: dict[int, int]  # of the vector loops, in the order that new vectors prefer

    def shape(self, loops: Iterable[int]) -> tuple[int, ...]:
        return tuple(map(self.lanes.__getitem__, loops))

    def common_loops(self, *parts: Sequence[int]) -> tuple[int, ...]:
        """The union of the parts' loops, in an order that needs no transpose if there is one."""
        needed = {loop for part in parts for loop in part}
        preferred = tuple(loop for loop in self.lanes if loop in needed)
        complete = [tuple(part) for part in parts if len(part) == len(needed)]
        return complete[0] if complete and preferred not in complete else preferred

    def spread(self, rw: Rewriter, lanes: Lanes, loops: Sequence[int]) -> Value:
        """The value as a vector over `loops`, which include its own."""
        if lanes.loops == loops and loops:
            return lanes.value
        own = [loop for loop in loops if loop in lanes.loops]
        value = emit_reordered(rw, lanes.value, lanes.loops, own)
        if own:
            trailing = loops[loops.index(own[0]) :]
            value = emit_reshape(rw, value, [self.lanes[loop] if loop in own else 1 for loop in trailing])
        return emit_broadcast(rw, value, lanes_type(self.shape(loops), value.type.element))

    def align(self, rw: Rewriter, operands: Sequence[Lanes]) -> tuple[list[Value], tuple[int, ...]]:
        loops = self.common_loops(*(operand.loops for operand in operands))
        return [self.spread(rw, operand, loops) for operand in operands], loops

    def apply(
        self, rw: Rewriter, name: str, *operands: Lanes, to: ScalarType | None = None, predicate: str | None = None
    ) -> Lanes:
        values, loops = self.align(rw, operands)
        return Lanes(rw.emit(lanewise(name, *values, to=to, predicate=predicate)), loops)

    def active(self, rw: Rewriter, loops: Sequence[int]) -> Lanes | None:
        """Which lanes of these loops lie within their extents, or None if all do."""
        mask = emit_mask(rw, [self.extents[loop] for loop in loops], self.shape(loops))
        return None if mask is None else Lanes(mask, tuple(loops))

    def _access(self, tensor: Value, runs: Sequence[Run]) -> tuple[Access, tuple[int, ...]]:
        loops = {dim: run.loop for dim, run in enumerate(runs) if run.loop is not None}
        window = Window([Span(start, ONE if loop is None else self.extents[loop]) for start, loop, _ in runs])
        return Access(tensor, window, tuple(loops), self.shape(loops.values())), tuple(loops.values())

    def read(self, rw: Rewriter, tensor: Value, runs: Sequence[Run]) -> Lanes:
        access, loops = self._access(tensor, runs)
        if any(run.stride != 1 for run in runs):
            view = emit_slice(rw, tensor, access.window.offsets, access.window.sizes, [run.stride for run in runs])
            access, _ = self._access(view, [Run(Const(0), run.loop) for run in runs])
        return Lanes(emit_direct_read(rw, access), loops)

    def to_write(self, rw: Rewriter, lanes: Lanes, tensor: Value, runs: Sequence[Run]) -> tuple[Value, Access]:
        """The vector to write and its place. The runs have stride 1."""
        access, loops = self._access(tensor, runs)
        return self.spread(rw, lanes, loops), access
