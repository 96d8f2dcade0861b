"""Computing a producer tile by tile, at the places in a loop where its results are read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import cast

from transform_dsl.analysis.windows import Window
from transform_dsl.analysis.work import enclosing_loops
from transform_dsl.dialects.interfaces import Counted
from transform_dsl.dialects.linalg import is_fill
from transform_dsl.dialects.scf import Loop
from transform_dsl.dialects.tensor import ExtractSlice
from transform_dsl.errors import Refused
from transform_dsl.ir import Block, Op, Use, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.slices import Slicer
from transform_dsl.transforms.common.tensors import emit_empty_like
from transform_dsl.transforms.fusion.carried import AddedIterArg, TiledTensor, can_add_iter_arg
from transform_dsl.transforms.fusion.coverage import Coverage
from transform_dsl.transforms.fusion.motion import (
    bypass_for_sizes,
    check_movable,
    is_size_query,
    move_all,
    place_in_program,
    users_before,
)
from transform_dsl.transforms.fusion.reads import Read, replace_read
from transform_dsl.transforms.tiling.tileable import tiling_of

_ONCE = 1.05  # work is only estimated, so up to this many times count as once


def loops_around(op: Op, outside: Op) -> list[Counted]:
    """The loops that hold `op` but not `outside`, outermost first."""
    return list(takewhile(lambda loop: not loop.contains(outside), enclosing_loops(op)))[::-1]


@dataclass
class _Site:
    """One tile of the producer, the op before which it is computed, and the uses that it replaces."""

    tile: Window
    anchor: Op
    reads: list[tuple[Read, Window]] = field(default_factory=list)  # each with the window that the tile gives it
    inits: list[tuple[int, TiledTensor]] = field(default_factory=list)  # by result
    yields: list[int] = field(default_factory=list)  # the results that the loops rebuild from this tile


class Placement:
    """Where the tiles of one producer go.

    `add_read`, `add_init` and `try_yield` plan, and edit nothing. `emit` then carries the plan out.
    """

    def __init__(self, producer: Op, coverage: Coverage, rw: Rewriter) -> None:
        check_movable(producer)
        self.producer, self._coverage, self._rw = producer, coverage, rw
        self._tiling = tiling_of(producer)
        self._sites: dict[tuple[Block | None, Window], _Site] = {}
        self._served: set[Use] = set()  # the uses that a tile replaces
        self._views: dict[Op, None] = {}
        self._sinking: list[Op] = []
        self.slices: list[ExtractSlice] = []  # through which the tiles read their operands
        self.loop_inits: list[Value] = []  # the loop results that now start from one of the producer's operands
        coverage.learn_equal(self._tiling.equal_sizes())

    @property
    def tile_count(self) -> int:
        return len(self._sites)

    def add_read(self, read: Read, window: Window, anchor: Op) -> None:
        """Replace the read by a tile that computes `window`, which covers the read's, before `anchor`."""
        self._site(read.source.index, window, anchor).reads.append((read, window))
        self._served.add(Use(read.slice, 0))
        self._views.update(dict.fromkeys(view for view, _ in read.views[1:]))

    def try_reuse(self, read: Read) -> bool:
        """Replace the read by part of a larger tile that is already planned in its block or one around it."""
        entire = Window.whole(read.source)
        for site in self._sites.values():
            reader = read.slice.ancestor_in(site.anchor.parent) if site.anchor.parent else None
            for window in {window: None for other, window in site.reads if other.source is read.source}:
                if reader and all(
                    have == whole or have.covers(part) for have, part, whole in zip(window, read.window, entire)
                ):
                    self.add_read(read, window, reader)
                    return True
        return False

    def add_init(self, result: Value) -> None:
        """Compute the init of a loop's `result` inside that loop, window by window."""
        carried = TiledTensor.of(result)
        if carried is None or not carried.reads or not carried.is_partitioned(self._coverage):
            raise Refused(
                f"{self.producer.name} makes a loop's init, and the loop is not known to visit each element of that "
                f"{result.type} exactly once: a reduction loop would start again on every trip",
                self.producer,
                "tile the parallel dims, fuse into those loops, and then tile the reduction",
            )
        carry, depth = carried.carry(0), carried.depth
        index = carry.init.index
        anchors: Sequence[Op] = carried.reads if depth == len(carried.loops) else carried.loops[depth : depth + 1]
        self._site(index, carried.window, min(anchors, key=lambda op: op.order)).inits.append((index, carried))
        self._served.add(carry.init_use)

    def _site(self, result: int, window: Window, anchor: Op) -> _Site:
        tile = self._tiling.tile_for_result(result, window)
        self._tiling.check_tile(tile)
        site = self._sites.setdefault((anchor.parent, tile), _Site(tile, anchor))
        site.anchor = min(site.anchor, anchor, key=lambda op: op.order)
        return site

    def other_users(self, value: Value) -> Iterable[Op]:
        """The users that will still need the elements of one of the producer's results."""
        return (use.user for use in value.each_use() if not self._will_vanish(use))

    def _will_vanish(self, use: Use) -> bool:
        if is_size_query(user := use.user):
            return user.source.owner is self.producer or user.source.owner in self._views
        return use in self._served or (user in self._views and not any(self.other_users(user.result)))

    @property
    def is_shared(self) -> bool:
        return any(any(self.other_users(result)) for result in self.producer.results)

    def try_yield(self) -> bool:
        """Plan for the loops to yield the results that have other users. False if they cannot yield them all."""
        users = {result.index: list(self.other_users(result)) for result in self.producer.results}
        shared = [index for index in users if users[index]]
        site = next((site for site in self._sites.values() if all(self._rebuilds(site, i) for i in shared)), None)
        if site is None:
            return False
        outermost = loops_around(site.anchor, self.producer)[0]
        sinking = users_before([user for index in shared for user in users[index]], outermost, self._will_vanish)
        if sinking is not None:
            site.yields, self._sinking = shared, sinking
        return sinking is not None

    def _rebuilds(self, site: _Site, index: int) -> bool:
        loops = loops_around(site.anchor, self.producer)
        if loops[0].parent is not self.producer.parent or site.anchor.parent is not loops[-1].body:
            return False
        window = self._tiling.result_window(index, site.tile)
        return (
            can_add_iter_arg(loops)
            and self._coverage.partitions(window, loops, self.producer.results[index])
            and self._is_final(site.tile, index, window)
        )

    def _is_final(self, tile: Window, index: int, window: Window) -> bool:
        """Whether the tile runs the whole of each reduction for that window."""
        try:
            return self._tiling.cut_dims(self._tiling.tile_for_result(index, window)) == self._tiling.cut_dims(tile)
        except Refused:
            return False

    @property
    def _stays(self) -> bool:
        return self.is_shared and not any(site.yields for site in self._sites.values())

    def repetition(self) -> str | None:
        """In words, how many times the plan does the producer's work, if that is more than once."""
        if is_fill(self.producer):
            return None
        total = float(self._stays)
        for site in self._sites.values():
            part = self._coverage.work(site.tile, loops_around(site.anchor, self.producer), self._tiling.extents)
            if part is None:
                return "more than once"
            total += part
        return f"about {total:.3g} times" if total > _ONCE else None

    def emit(self, is_trial: bool = False) -> list[Op]:
        """Compute the tiles, and erase the producer unless it is still needed. A trial adds nothing to the report."""
        producer, rw, stays = self.producer, self._rw, self._stays
        repetition = None if is_trial else self.repetition()
        rebuilt: dict[int, Value] = {}
        pieces = [self._emit_site(site, rebuilt) for site in self._sites.values()]
        for view in sorted(self._views, key=place_in_program, reverse=True):
            bypass_for_sizes(view.result, rw)
            if view.is_dead:
                rw.erase(view)
        if not stays:
            self._remove_producer(rebuilt, pieces[0])
        for piece in pieces if stays else pieces[1:]:
            rw.share(producer if stays else pieces[0], piece)
        if repetition:
            rw.note(f"is recomputed: its work is now done {repetition}", pieces[0])
        return pieces

    def _remove_producer(self, rebuilt: dict[int, Value], successor: Op) -> None:
        producer, rw = self.producer, self._rw
        for result in producer.results:
            bypass_for_sizes(result, rw)
        for index, value in rebuilt.items():
            rw.replace_uses(producer.results[index], value)
        if rebuilt:
            after_loop = rw.after_definition(next(iter(rebuilt.values())))
            move_all([op for op in self._sinking if op.parent is not None], after_loop)
        operands = list(producer.operands)
        rw.follow(producer, successor)
        rw.erase(producer)
        rw.erase_dead(operands)

    def _emit_site(self, site: _Site, rebuilt: dict[int, Value]) -> Op:
        rw, tiling, anchor = self._rw, self._tiling, site.anchor
        for _, carried in site.inits:
            carried.narrow(rw)
            anchor = min(anchor, *carried.reads, key=lambda op: op.order)
        slicer = Slicer(rw.before(anchor))
        windows = [tiling.result_window(result.index, site.tile) for result in self.producer.results]
        carried_dests = {index: self._take_over(index, carried) for index, carried in site.inits}
        added = {index: self._add_iter_arg(index, anchor, index in carried_dests) for index in site.yields}
        carried_dests = {index: iter_arg.argument for index, iter_arg in added.items()} | carried_dests
        targets = [carried_dests.get(index) or tiling.destination(index, slicer.rw) for index in range(len(windows))]
        dests = [slicer.slice(target, window) for target, window in zip(targets, windows)]
        piece = tiling.emit(site.tile, dests, slicer)
        for index, iter_arg in added.items():
            iter_arg.write(piece.values[index], windows[index], slicer)
            rebuilt[index] = iter_arg.result
        for read, window in site.reads:
            replace_read(read, piece.values[read.source.index], window, rw)
        for index, carried in site.inits:
            for op in carried.reads:
                replace_read(Read.directly(op, carried.window), piece.values[index], carried.window, rw)
        rw.erase_dead([*targets, *dests])
        self.slices += slicer.slices
        return piece.op

    def _take_over(self, index: int, carried: TiledTensor) -> Value:
        """Make the producer's destination the loops' init, and return the innermost loop's block argument for it."""
        carry = carried.carry(0)
        self._rw.set_operand(*carry.init_use, self._tiling.destination(index, self._rw.before(carry.loop)))
        self.loop_inits.append(carry.result)
        return carried.arguments[-1]

    def _add_iter_arg(self, index: int, anchor: Op, is_computed_elsewhere: bool) -> AddedIterArg:
        loops = cast("list[Loop]", loops_around(anchor, self.producer))  # `_rebuilds` has checked that
        before = self._rw.before(loops[0])
        dest = self._tiling.destination(index, before)
        iter_arg = AddedIterArg(loops, emit_empty_like(before, dest) if is_computed_elsewhere else dest, self._rw)
        self.loop_inits.append(iter_arg.result)
        return iter_arg
