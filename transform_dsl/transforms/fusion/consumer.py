"""Fusing an op that uses a loop's result into that loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import expression, extents
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.interfaces import Carrying
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.scf import Forall, Loop
from transform_dsl.dialects.tensor import ExtractSlice, Pad
from transform_dsl.errors import Refused
from transform_dsl.ir import INDEX, ONE, ZERO, Block, Expr, Op, Value, tensor_type
from transform_dsl.rewrite import Declined, Rewriter
from transform_dsl.transforms.common.reshapes import Reshape, emit_expand, groups_keeping
from transform_dsl.transforms.common.slices import Slicer, drop_whole_inputs
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty_like, emit_sizes
from transform_dsl.transforms.fusion.carried import AddedIterArg, TiledTensor
from transform_dsl.transforms.fusion.coverage import Coverage
from transform_dsl.transforms.fusion.motion import can_hoist_above, check_movable, hoist_above
from transform_dsl.transforms.fusion.reshape_fusion import read_past
from transform_dsl.transforms.tiling.interface import Tiling
from transform_dsl.transforms.tiling.nest import check_no_race
from transform_dsl.transforms.tiling.tileable import tiling_of


def fuse_consumer(
    consumer: Op, into: Loop | None, rw: Rewriter, keep_results: bool = False, borders: bool = False
) -> Op:
    """Apply the consumer to each finished tile of a loop nest, and return the op that does so.

    The nest is the one around `into`, or else the last one that gives an operand. Unless `keep_results` is set, it
    stops carrying the tensors that only the consumer used. With `borders`, a forall also fills the borders of a pad.
    """
    while True:
        block = consumer.parent
        assert block is not None
        loop = into.ancestor_in(block) if into else _last_nest(consumer)
        if reshapes := _reshapes_between(loop, consumer):
            consumer = _fuse_past(reshapes, consumer, loop, rw, keep_results)
        elif borders and isinstance(consumer, Pad) and isinstance(loop, Forall):
            consumer = _fuse_with_borders(consumer, loop, rw, keep_results)
        else:
            consumer = _fuse_into_nest(consumer, loop, rw, keep_results)
        if into is None or into.contains(consumer):  # otherwise, go on into the next nest inwards
            return consumer


def _fuse_with_borders(pad: Pad, loop: Forall, rw: Rewriter, keep_results: bool) -> Op:
    """Pad each tile of the loop's result with the part of the borders beside it, and return the pad that does so."""
    check_movable(pad)
    source, fix = pad.source, "leave `borders` out"
    if source.owner is not loop or any(index.uses for index in pad.body.arguments):
        raise Refused("tensor.pad must pad a result of the loop, with one value", pad, fix)
    if not can_hoist_above(loop, pad.captures()):
        raise Refused("the padding value of tensor.pad is ready only after the loop", pad, fix)
    tiled, written = _finished_tiles(source, pad)
    tile, lows, highs = tiled.write.source, [], []
    if written != Window.whole(source) or tile.type.rank != pad.type.rank:
        raise Refused(f"the loop does not write all of the {source.type} in tiles of that rank", pad, fix)
    for dim, (span, extent, low, high) in enumerate(zip(tiled.window, extents(source), pad.low, pad.high)):
        if not (isinstance(low, int) and isinstance(high, int)):
            raise Refused(f"tensor.pad pads dim {dim} by a dynamic amount", pad, fix)
        if (low or high) and not (bounds.at_most(1, extent) and bounds.at_most(1, span.size)):
            raise Refused(f"dim {dim} of the {source.type} or of a tile may be empty, so no tile pads it", pad, fix)
        lows.append(bounds.folded(bounds.maximum(ZERO, (ONE - span.offset) * low)))
        highs.append(bounds.folded(bounds.maximum(ZERO, (span.end - extent + 1) * high)))
    window = Window(
        Span(span.offset + expression(whole) - low, span.size + low + high)
        for span, whole, low, high in zip(tiled.window, pad.low, lows, highs)
    )
    dest = tiling_of(pad).destination(0, rw.before(pad))
    hoist_above(loop, [*pad.captures(), dest], rw)
    added, inside = AddedIterArg([loop], dest, rw), rw.at_end(loop.body)
    type = tensor_type(list(map(bounds.known_value, window.sizes)), pad.type.element)
    low_sizes, high_sizes, body = emit_sizes(inside, lows), emit_sizes(inside, highs), Block([INDEX] * type.rank)
    piece = inside.add(pad.copy_with(source=tile, low=low_sizes, high=high_sizes, type=type, body=body))
    within = rw.at_end(piece.body)
    within.add(Yield("tensor.yield", within.clone_body(pad.body, piece.body.arguments)))
    added.write(piece.result, window, Slicer(inside))
    rw.replace(pad, [added.result], successor=piece)
    if not keep_results:
        _stop_carrying_unused([source], rw)
    return piece


def _stop_carrying_unused(results: Sequence[Value], rw: Rewriter) -> None:
    for result in results:
        if not result.uses and (unused := TiledTensor.of(result)):
            unused.remove(rw)


def _reshapes_of(value: Value) -> list[Reshape]:
    """The reshapes that make the value, last first."""
    reshapes = []
    while isinstance(reshape := value.owner, Reshape):
        reshapes.append(reshape)
        value = reshape.source
    return reshapes


def _last_nest(consumer: Op) -> Op | None:
    """The last loop that gives an operand; or if none does, the last one behind reshapes."""
    behind = [reshape.source for value in consumer.operands for reshape in _reshapes_of(value)]
    for values in (consumer.operands, behind):
        if nests := [
            op for value in values if isinstance(op := value.owner, Carrying) and op.parent is consumer.parent
        ]:
            return max(nests, key=lambda op: op.order)
    return None


def _reshapes_between(loop: Op | None, consumer: Op) -> list[Reshape]:
    """In program order."""
    chains = (chain for chain in map(_reshapes_of, consumer.operands) if chain and chain[-1].source.owner is loop)
    between = {reshape: None for chain in chains for reshape in chain if reshape.parent is consumer.parent}
    return sorted(between, key=lambda op: op.order)


def _fuse_past(reshapes: Sequence[Reshape], consumer: Op, loop: Op | None, rw: Rewriter, keep_results: bool) -> Op:
    """Fuse the reshapes and then the consumer, which so keeps its name and dims. Failing that, swap them first."""
    with suppress(Refused), rw.transaction():
        for reshape in reshapes:
            _fuse_into_nest(reshape, loop, rw, keep_results)
        return _fuse_into_nest(consumer, loop, rw, keep_results)
    with rw.transaction():
        return _fuse_into_nest(_before(reshapes, consumer, rw), loop, rw, keep_results)


def _before(reshapes: Sequence[Reshape], consumer: Op, rw: Rewriter) -> Op:
    """Make the consumer read what the reshapes read, and reshape its results instead."""
    for reshape in reversed(reshapes):
        if reshape.parent is not None and reshape.result in consumer.operands:
            new = (
                read_past(consumer, reshape, rw)
                if isinstance(consumer, Structured)
                else Declined("it is no structured op")
            )
            if isinstance(new, Declined):
                raise Refused(
                    f"{consumer.name} can work neither on tiles of the {reshape.type} that {reshape.name} gives, "
                    f"nor on the {reshape.source.type} before it, since {new.reason}",
                    consumer,
                    "choose tile sizes that fit the dims that are split or merged, or `fuse` from this op instead",
                )
            consumer = new
    return consumer


def _fuse_into_nest(consumer: Op, loop: Op | None, rw: Rewriter, keep_results: bool) -> Op:
    tiling = tiling_of(consumer)
    check_movable(consumer)
    feeds = [value for value in dict.fromkeys(consumer.operands) if value.owner is loop]
    if not feeds or not isinstance(loop, Loop):
        raise Refused(
            f"{consumer.name} does not take a result of the loop as an operand",
            consumer,
            "fuse the ops between them first, and fuse before peeling; for a producer, use `fuse_producer`",
        )
    carried, written = {}, {}
    for value in feeds:
        carried[value], written[value] = _finished_tiles(value, consumer)
    nests = {tuple(tiled.loops[: tiled.depth]) for tiled in carried.values()}
    needs = [value for value in consumer.operands if value not in carried] + consumer.captures()
    if len(nests) > 1:
        cause = f"the operands of {consumer.name} are finished in {len(nests)} different inner loops"
        raise Refused(cause, consumer, "fuse it before tiling the inner loops")
    if not can_hoist_above(loop, needs):
        late = next(value for value in needs if not can_hoist_above(loop, [value]))
        cause = f"{consumer.name} also needs a {late.type} that is ready only after the loop"
        raise Refused(cause, consumer, "fuse the op that computes that first, or `fuse` from this op instead")
    (loops,) = nests
    slicer = Slicer(rw.at_end(loops[-1].body))
    tile = _checked_tile(tiling, carried, loops[-1].is_parallel)
    rest = _checked_rest(tiling, written)

    for tiled in carried.values():
        tiled.narrow(rw)
    dests = [_carried_destination(tiling, index, loop, rw) for index in range(len(consumer.results))]
    hoist_above(loop, [*needs, *dests], rw)
    for outside in rest:
        dests = _emit_outside(tiling, outside, dests, carried, rw.before(loop))
    added = [AddedIterArg(loops, dest, rw) for dest in dests]
    windows = [tiling.result_window(index, tile) for index in range(len(added))]
    arguments = [iter_arg.argument for iter_arg in added]
    piece = tiling.emit(tile, _destination_tiles(consumer, arguments, windows, carried, slicer), slicer)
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
    if not keep_results:
        _stop_carrying_unused(feeds, rw)
    return piece.op


def _finished_tiles(value: Value, consumer: Op) -> tuple[TiledTensor, Window]:
    """How the loop writes the value, and the window of it that all its tiles make up."""
    tiled = TiledTensor.of(value)
    if tiled is None or (written := tiled.written(Coverage())) is None:
        raise Refused(
            f"the loop is not known to write each element of the {value.type} that {consumer.name} reads "
            "exactly once: in a reduction loop it would see partial sums",
            consumer,
            "tile the parallel dims, fuse the consumer into those loops, and then tile the reduction",
        )
    return tiled, written


def _tile_reading(tiling: Tiling[Op], windows: dict[Value, Window]) -> Window:
    consumer = tiling.op
    uses = [(index, windows[value]) for index, value in enumerate(consumer.operands) if value in windows]
    if (tile := tiling.joined([tiling.tile_for_operand(*use) for use in uses])) is None:
        cause = f"{consumer.name} reads the loop's results at different places in one iteration"
        raise Refused(cause, consumer, "`fuse` from this op instead")
    return tile


def _checked_tile(tiling: Tiling[Op], carried: dict[Value, TiledTensor], is_parallel: bool) -> Window:
    tile = _tile_reading(tiling, {value: tiled.window for value, tiled in carried.items()})
    cut = tiling.cut_dims(tile)
    tiling.check_tile(tile)
    if is_parallel:
        check_no_race(tiling, cut)
    tiling.check_order([*cut, *range(len(tiling.extents))])
    return tile


def _checked_rest(tiling: Tiling[Op], written: dict[Value, Window]) -> list[Window]:
    """The consumer's tiles that read nothing that the loop writes, such as the borders of a pad."""
    consumer, inside = tiling.op, _tile_reading(tiling, written)
    if reduced := sorted(set(tiling.cut_dims(inside)) & set(tiling.accumulating_dims())):
        cause = f"{consumer.name} reduces along dim {reduced[0]}, of which the loop writes only a part"
        raise Refused(cause, consumer, "`fuse` from this op instead")
    for index, value in enumerate(consumer.operands):
        for window in _around(written[value], extents(value)) if value in written else ():
            tiling.tile_for_operand(index, window)  # refuses if a tile would straddle the edge
    rest = list(_around(inside, tiling.extents))
    for tile in rest:
        tiling.check_tile(tile)
    return rest


def _around(window: Window, shape: Sequence[Expr]) -> Iterator[Window]:
    """Disjoint windows that hold the rest of a tensor of that shape."""
    for dim, (span, size) in enumerate(zip(window, shape)):
        for side in (Span(ZERO, span.offset), Span(span.end, size - span.end)):
            if not bounds.at_most(side.size, 0):
                yield Window([*window[:dim], side, *Window.spanning(shape[dim + 1 :])])


def _emit_outside(
    tiling: Tiling[Op], tile: Window, dests: Sequence[Value], carried: dict[Value, TiledTensor], rw: Rewriter
) -> list[Value]:
    """Compute a tile before the loop, from the inits, and give the destinations with it."""
    slicer, windows = Slicer(rw), [tiling.result_window(index, tile) for index in range(len(dests))]
    piece = tiling.emit(tile, _destination_tiles(tiling.op, dests, windows, carried, slicer), slicer)
    for op in slicer.slices:
        if op.source in carried:
            rw.set_operand(op, 0, carried[op.source].carry(0).init)
    if piece.op.name == tiling.op.name:
        rw.share(tiling.op, piece.op)
    updated = list(map(slicer.insert, piece.values, dests, windows))
    drop_whole_inputs(slicer.slices, rw)
    return updated


def _destination_tiles(
    consumer: Op, dests: Sequence[Value], windows: Sequence[Window], carried: dict[Value, TiledTensor], slicer: Slicer
) -> list[Value]:
    """The windows of `dests`; or where the consumer updates one of the loop's results, of that."""
    homes = map(consumer.tied_operand, consumer.results)
    return [slicer.slice(home if home in carried else dest, at) for home, dest, at in zip(homes, dests, windows)]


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
