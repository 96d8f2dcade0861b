"""Tiling an op and pulling its producers into the loops."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from transform_dsl.analysis.windows import Window
from transform_dsl.analysis.work import enclosing_loops
from transform_dsl.dialects.interfaces import carry_of
from transform_dsl.dialects.linalg import is_fill
from transform_dsl.dialects.scf import Loop
from transform_dsl.dialects.tensor import Empty, ExtractSlice, Splat
from transform_dsl.errors import Refused
from transform_dsl.ir import Op, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.rewrite.rewriter import CONSTANTS
from transform_dsl.transforms.common.reshapes import Reshape, View
from transform_dsl.transforms.common.slices import drop_whole_inputs
from transform_dsl.transforms.fusion.coverage import Coverage, count_moving
from transform_dsl.transforms.fusion.motion import place_in_program
from transform_dsl.transforms.fusion.placement import Placement
from transform_dsl.transforms.fusion.reads import Read, trace_read
from transform_dsl.transforms.tiling.nest import Schedule
from transform_dsl.transforms.tiling.tile import tile_with_slices
from transform_dsl.transforms.tiling.tileable import Gathering, Tileable, tiling_of

_MAX_TILES = 8  # of one producer; a chain of stencils would otherwise need ever more of them


@dataclass(frozen=True)
class Policy:
    """Which producers are fused, and where their tiles go."""

    stop_at: Collection[str] = ()  # the names of ops that stay outside
    keep_out: Collection[Op] = ()  # other ops that stay outside
    recompute: bool = False  # a producer with other users is computed again, not yielded
    innermost: bool = False  # a tile is not hoisted out of the loops in which it is invariant
    # Whether to go on through concats, and reshapes that `trace_read` stops at. "auto": while no work is repeated.
    gather: Literal["auto", "always", "never"] = "auto"
    avoid_recompute: bool = False  # a producer stays outside if its tiles overlap or repeat

    def admits(self, op: Op) -> bool:
        return op.name not in self.stop_at and op not in self.keep_out


class Fused(NamedTuple):
    op: Op
    loops: list[Loop]
    producers: list[Op]  # their tiles, in reverse program order


def tile_and_fuse(op: Op, schedule: Schedule, rw: Rewriter, policy: Policy) -> Fused:
    coverage = Coverage()
    coverage.learn_equal(tiling_of(op).equal_sizes())
    tiled, slices = tile_with_slices(op, schedule, rw)
    if not tiled.loops:
        return Fused(op, [], [])
    puller = _Puller(tiled.loops[0], policy, coverage, rw)
    puller.want(slices, tiled.loops[0].results)
    producers = puller.run()
    drop_whole_inputs(puller.slices, rw)
    return Fused(tiled.op, tiled.loops, producers)


@dataclass
class _Demand:
    """What the loops use of one producer. Demands sort in reverse program order."""

    producer: Op
    reads: list[Read] = field(default_factory=list)
    inits: list[Value] = field(default_factory=list)  # the loop results that start from it
    is_gathered: bool = False  # an op that gathers is fused between it and the loops' root

    def __lt__(self, other: _Demand) -> bool:
        return place_in_program(self.producer) > place_in_program(other.producer)


def _larger_first(read: Read) -> tuple[int, int]:
    """A sort key that puts a read before those that its tile may serve too."""
    cuts = sum(part != entire for part, entire in zip(read.window, Window.whole(read.source)))
    return cuts, len(enclosing_loops(read.slice))


def _why_not_tiled(op: Op) -> str:
    if isinstance(op, Loop):
        return "a loop cannot be tiled; `fuse_consumer` moves its users into it"
    return "it has strides" if isinstance(op, ExtractSlice) and Window.of(op).is_strided else "it cannot be tiled"


class _Puller:
    """Fuses producers in reverse program order, so that all the readers of each are known when its turn comes."""

    def __init__(self, loop: Loop, policy: Policy, coverage: Coverage, rw: Rewriter) -> None:
        self.loop, self.policy, self.coverage, self.rw = loop, policy, coverage, rw
        self.slices: list[ExtractSlice] = []
        self._demands: dict[Op, _Demand] = {}
        self._queue: list[_Demand] = []
        self._obstacles: dict[Op, str] = {}  # why each op stays outside

    def want(self, slices: Iterable[ExtractSlice], loop_results: Iterable[Value], is_gathered: bool = False) -> None:
        for op in slices:
            self.slices.append(op)
            read = trace_read(op) if op.parent is not None else None
            if read is None or not all(self.policy.admits(view) for view, _ in read.views[1:]):
                continue
            if demand := self._demand_on(read.source, is_gathered):
                demand.reads.append(read)
        for result in loop_results:
            if (carry := carry_of(result)) and (demand := self._demand_on(carry.init, is_gathered)):
                demand.inits.append(result)

    def _demand_on(self, value: Value, is_gathered: bool) -> _Demand | None:
        op = value.owner
        if not isinstance(op, Op) or self.loop.contains(op) or not self._is_wanted(value):
            return None
        if not isinstance(op, Tileable | Gathering):
            self._obstacles[op] = _why_not_tiled(op)
            return None
        if isinstance(op, Gathering) and self.policy.gather == "never":
            self._obstacles[op] = "its tiles would have to be gathered, and 'gather' is never"
            return None
        if op not in self._demands:
            self._demands[op] = _Demand(op)
            heapq.heappush(self._queue, self._demands[op])
        self._demands[op].is_gathered |= is_gathered or isinstance(op, Gathering)
        return self._demands[op]

    def _is_wanted(self, value: Value) -> bool:
        """Whether the value is, or is a view of, what an op computes that the policy admits."""
        while isinstance(op := value.owner, View) and self.policy.admits(op):
            value = op.source
        return isinstance(op, Op) and self.policy.admits(op) and not isinstance(op, (*CONSTANTS, Empty, Splat))

    def run(self) -> list[Op]:
        pieces: list[Op] = []
        while self._queue:
            demand = heapq.heappop(self._queue)
            if demand.producer.parent is None:
                continue
            try:
                if isinstance(demand.producer, Reshape):
                    self._check_behind(demand)
                placement = self._plan(demand)
            except Refused as refusal:
                self._obstacles[demand.producer] = refusal.cause
                continue
            tiles = placement.emit()
            pieces += [] if isinstance(demand.producer, Gathering) else tiles
            self.want(placement.slices, placement.loop_inits, demand.is_gathered)
        for op, obstacle in self._obstacles.items():
            self.rw.note(f"stays outside the loops: {obstacle}", op)
        return pieces

    def _check_behind(self, demand: _Demand) -> None:
        """Refuse a reshape unless its source would follow it: outside the loops it is free, and inside it copies."""
        placement, scout = self._plan(demand), _Puller(self.loop, self.policy, self.coverage, self.rw)
        with self.rw.transaction() as trial:
            placement.emit(is_trial=True)
            scout.want(placement.slices, (), is_gathered=True)
            for op, behind in scout._demands.items():
                behind.reads += self._demands[op].reads if op in self._demands else []
                try:
                    (self._check_behind if isinstance(op, Reshape) else self._plan)(behind)
                except Refused as refusal:
                    scout._obstacles[op] = refusal.cause
            for op, obstacle in scout._obstacles.items():
                raise Refused(f"so does the {op.name} behind it, since {obstacle}")
            trial.undo()

    def _plan(self, demand: _Demand) -> Placement:
        producer, policy = demand.producer, self.policy
        placement = Placement(producer, self.coverage, self.rw)
        # A fill is cheaper to repeat than to read, so it comes in wherever it can.
        may_repeat = policy.recompute or is_fill(producer)
        obstacle = None
        wants: list[Read | Value] = [*sorted(demand.reads, key=_larger_first), *demand.inits]
        for wanted in wants:
            try:
                if not isinstance(wanted, Read):
                    placement.add_init(wanted)
                elif policy.innermost or is_fill(producer) or not placement.try_reuse(wanted):
                    placement.add_read(wanted, wanted.window, self._anchor(wanted))
            except Refused as refusal:
                obstacle = refusal
        if obstacle and not (may_repeat and placement.tile_count):
            raise obstacle
        if placement.tile_count > _MAX_TILES:
            raise Refused(
                f"the loops read {placement.tile_count} different windows of it, over the limit of {_MAX_TILES}"
            )
        if not may_repeat and placement.is_shared and not placement.try_yield():
            raise Refused("it has other users, and the loops cannot yield all of it before they need it")
        if demand.is_gathered and policy.gather == "auto" and (repetition := placement.repetition()):
            raise Refused(f"its work would be done {repetition}; 'gather: always' allows that")
        if policy.avoid_recompute and not is_fill(producer) and (repetition := placement.repetition()):
            raise Refused(f"its work would be done {repetition}, and 'avoid_recompute' is set")
        return placement

    def _anchor(self, read: Read) -> Op:
        if self.policy.innermost:
            return read.slice
        loops = [loop for loop in reversed(enclosing_loops(read.slice)) if self.loop.contains(loop)]
        moving = count_moving(read.window, loops)
        if not moving:
            raise Refused("every iteration reads the same part of it")
        return loops[moving] if moving < len(loops) else read.slice
