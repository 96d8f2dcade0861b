"""Fusing an op that uses a loop's result into that loop."""

from __future__ import annotations

from transform_dsl.analysis.windows import Window
from transform_dsl.dialects.interfaces import Carrying
from transform_dsl.dialects.scf import Loop
from transform_dsl.dialects.tensor import ExtractSlice
from transform_dsl.errors import Refused
from transform_dsl.ir import Op, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.reshapes import emit_expand, groups_keeping
from transform_dsl.transforms.common.slices import Slicer, drop_whole_inputs
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty_like
from transform_dsl.transforms.fusion.carried import AddedIterArg, TiledTensor
from transform_dsl.transforms.fusion.coverage import Coverage
from transform_dsl.transforms.fusion.motion import can_hoist_above, hoist_above
from transform_dsl.transforms.tiling.interface import Tiling
from transform_dsl.transforms.tiling.nest import check_no_race
from transform_dsl.transforms.tiling.tileable import tiling_of


def fuse_consumer(consumer: Op, into: Loop | None, rw: Rewriter, keep_results: bool = False) -> Op:
    """Apply the consumer to each finished tile of a loop nest, and return the op that does so.

    The nest is the one around `into`, or else the last one that gives an operand. Unless `keep_results` is set, it
    stops carrying the tensors that only the consumer used.
    """
    while True:
        block = consumer.parent
        assert block is not None
        nests = [op for value in consumer.operands if isinstance(op := value.owner, Carrying) and op.parent is block]
        loop = into.ancestor_in(block) if into else max(nests, key=lambda op: op.order, default=None)
        consumer = _fuse_into_nest(consumer, loop, rw, keep_results)
        if into is None or into.contains(consumer):  # otherwise, go on into the next nest inwards
            return consumer


def _fuse_into_nest(consumer: Op, loop: Op | None, rw: Rewriter, keep_results: bool) -> Op:
    tiling = tiling_of(consumer)
    feeds = [value for value in dict.fromkeys(consumer.operands) if value.owner is loop]
    if not feeds or not isinstance(loop, Loop):
        raise Refused(
            f"{consumer.name} does not take a result of the loop as an operand",
            consumer,
            "fuse the ops between them first, and fuse before peeling; for a producer, use `fuse_producer`",
        )
    carried = {value: _finished_tiles(value, consumer) for value in feeds}
    nests = {tuple(tiled.loops[: tiled.depth]) for tiled in carried.values()}
    needs = [value for value in consumer.operands if value not in carried] + consumer.captures()
    if len(nests) > 1:
        raise Refused(f"the operands of {consumer.name} are finished in {len(nests)} different inner loops", consumer)
    if not can_hoist_above(loop, needs):
        late = next(value for value in needs if not can_hoist_above(loop, [value]))
        raise Refused(f"{consumer.name} also needs a {late.type} that is ready only after the loop", consumer)
    (loops,) = nests
    slicer = Slicer(rw.at_end(loops[-1].body))
    tile = _checked_tile(tiling, carried, loops[-1].is_parallel)

    for tiled in carried.values():
        tiled.narrow(rw)
    dests = [_carried_destination(tiling, index, loop, rw) for index in range(len(consumer.results))]
    hoist_above(loop, [*needs, *dests], rw)
    added = [AddedIterArg(loops, dest, rw) for dest in dests]
    windows = [tiling.result_window(index, tile) for index in range(len(added))]
    homes = [consumer.tied_operand(result) for result in consumer.results]
    tiles = [
        slicer.slice(home if home in carried else iter_arg.argument, window)
        for home, iter_arg, window in zip(homes, added, windows)
    ]
    piece = tiling.emit(tile, tiles, slicer)
    for iter_arg, value, window in zip(added, piece.values, windows):
        iter_arg.write(value, window, slicer)
    for op in slicer.slices:
        if op.source in carried:
            _read_from_tile(op, carried[op.source], rw)
    for index, value in enumerate(piece.op.operands):
        if value in carried:  # a tensor of rank 0, which tiling does not slice
            rw.set_operand(piece.op, index, carried[value].write.source)
    rw.replace(consumer, [iter_arg.result for iter_arg in added], successor=piece.op)
    drop_whole_inputs(slicer.slices, rw)
    for value in feeds:
        if not value.uses and not keep_results and (unused := TiledTensor.of(value)):
            unused.remove(rw)
    return piece.op


def _finished_tiles(value: Value, consumer: Op) -> TiledTensor:
    tiled = TiledTensor.of(value)
    if tiled is None or not tiled.is_partitioned(Coverage()):
        raise Refused(
            f"the loop is not known to write each element of the {value.type} that {consumer.name} reads "
            "exactly once: in a reduction loop it would see partial sums",
            consumer,
            "tile the parallel dims, fuse the consumer into those loops, and then tile the reduction",
        )
    return tiled


def _checked_tile(tiling: Tiling[Op], carried: dict[Value, TiledTensor], is_parallel: bool) -> Window:
    consumer = tiling.op
    uses = [(index, carried[value].window) for index, value in enumerate(consumer.operands) if value in carried]
    tiles = [tiling.tile_for_operand(index, window) for index, window in uses]
    if len(set(tiles)) > 1:
        raise Refused(f"{consumer.name} reads the loop's results at different places in one iteration", consumer)
    cut = tiling.cut_dims(tiles[0])
    tiling.check_tile(tiles[0])
    if is_parallel:
        check_no_race(tiling, cut)
    tiling.check_order([*cut, *range(len(tiling.extents))])
    return tiles[0]


def _carried_destination(tiling: Tiling[Op], index: int, loop: Loop, rw: Rewriter) -> Value:
    """The init of the new iter_arg. If the consumer updates the loop's result, an empty tensor will do."""
    before = rw.before(tiling.op)
    dest = tiling.destination(index, before)
    return emit_empty_like(before, dest) if dest.owner is loop else dest


def _read_from_tile(op: ExtractSlice, tiled: TiledTensor, rw: Rewriter) -> None:
    slicer, tile, sizes = Slicer(rw.before(op)), tiled.write.source, op.sizes
    if tile.type.rank != len(tiled.window):
        groups = groups_keeping(tiled.write.kept_dims, len(tiled.window))
        tile = emit_expand(slicer.rw, tile, groups, tiled.write.sizes)
    rw.replace(op, [emit_cast(slicer.rw, tile, op.type)])
    rw.erase_dead(sizes)
