"""Fusing given producers into a loop that reads their results."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import Literal

from transform_dsl.analysis.windows import Window
from transform_dsl.analysis.work import enclosing_loops
from transform_dsl.dialects.interfaces import Counted
from transform_dsl.dialects.linalg import GENERIC, is_fill
from transform_dsl.dialects.tensor import Concat, ExtractSlice
from transform_dsl.errors import Refused
from transform_dsl.ir import Op, Role, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.reshapes import Reshape, View
from transform_dsl.transforms.common.slices import drop_whole_inputs
from transform_dsl.transforms.fusion.coverage import Coverage, is_invariant
from transform_dsl.transforms.fusion.motion import is_size_query, place_in_program
from transform_dsl.transforms.fusion.placement import Placement, loops_around
from transform_dsl.transforms.fusion.reads import Read, trace_read
from transform_dsl.transforms.tiling.tileable import Gathering, Tileable

# What becomes of a producer with other users. MLIR yields only a linalg.generic, and only from a forall.
Sharing = Literal["yield", "recompute", "mlir"]


def fuse_producers(
    producers: Iterable[Op],
    loops: Collection[Counted],
    rw: Rewriter,
    shared: Sharing = "yield",
    innermost: bool = False,
) -> list[Op]:
    """Compute each producer inside those of the loops that read it, and return the tiles.

    A tile holds all that one iteration of its loop reads. With `innermost`, there is a tile for each slice instead.
    """
    coverage, pieces = Coverage(), []
    for producer in sorted(dict.fromkeys(producers), key=place_in_program, reverse=True):
        # MLIR copies a concat whole, and stops at a reshape whose tile is not one window of its source.
        is_tiled = isinstance(producer, Tileable) or (isinstance(producer, Concat) and shared != "mlir")
        while is_tiled and shared != "mlir" and (reshape := _reshape_in_the_way(producer, loops)):
            _fuse(reshape, loops, coverage, rw, shared, innermost)
        tiles = _fuse(producer, loops, coverage, rw, shared, innermost) if is_tiled else []
        pieces += tiles or _copy_into(producer, loops, rw)
    return pieces


def _fuse(
    producer: Op, loops: Collection[Counted], coverage: Coverage, rw: Rewriter, shared: Sharing, innermost: bool
) -> list[Op]:
    """The producer's tiles; none if the loops read no window of it."""
    reads = [(read, loop) for read, loop in _reads_in(producer, loops) if read.source.owner is producer]
    inits = list(_inits_of(producer, loops))
    if not reads and not inits:
        return []
    placement = Placement(producer, coverage, rw)
    for read, loop in reads:
        placement.add_read(read, *((read.window, read.slice) if innermost else _widened(read, loop, coverage)))
    for result in inits:
        placement.add_init(result)
    mlir_yields = producer.name == GENERIC and bool(reads) and reads[0][1].is_parallel
    if (mlir_yields if shared == "mlir" else shared == "yield") and not is_fill(producer) and placement.is_shared:
        placement.try_yield()
    tiles = placement.emit()
    # Whole slices stay only where the producer behind them may be fused next.
    drop_whole_inputs([op for op in placement.slices if not isinstance(op.source.owner, Tileable | Gathering)], rw)
    return tiles


def _reshape_in_the_way(producer: Op, loops: Collection[Counted]) -> Op | None:
    """The last reshape of the producer's result, before the loops, of which they read no single window."""
    stops = ((read.source.owner, loop) for read, loop in _reads_in(producer, loops))
    reshapes = (op for op, loop in stops if isinstance(op, Reshape) and not loop.contains(op))
    return max(reshapes, key=place_in_program, default=None)


def _loop_between(producer: Op, user: Op, loops: Collection[Counted]) -> Counted | None:
    return next((loop for loop in reversed(loops_around(user, producer)) if loop in loops), None)


def _reads_in(producer: Op, loops: Collection[Counted]) -> Iterator[tuple[Read, Counted]]:
    """The slices, in the loops, of the producer's results and of views of them."""
    pending = list(producer.results)
    while pending:
        for user in pending.pop().users:
            if isinstance(user, ExtractSlice) and (loop := _loop_between(producer, user, loops)):
                if read := trace_read(user):
                    yield read, loop
            elif isinstance(user, View):
                pending.append(user.result)


def _inits_of(producer: Op, loops: Collection[Counted]) -> Iterator[Value]:
    """The results, of the loops or of others around them, that start from a result of the producer."""
    for result in producer.results:
        for use in result.each_use():
            if use.role is Role.INIT and any(op in loops for op in use.user.walk()):
                yield use.user.results[use.position]


def _widened(read: Read, loop: Counted, coverage: Coverage) -> tuple[Window, Op]:
    """Widen the read over the loops inside `loop` for as long as it stays one window. Returns the outermost too."""
    window, reader = read.window, read.slice
    anchor: Op = reader
    for inner in enclosing_loops(reader):
        if inner is loop or anchor.parent is not inner.body:
            break
        if not is_invariant(window, inner):
            wider = coverage.sweep(window, [inner])[0]
            if not is_invariant(wider, inner):
                break
            window = wider
        anchor = inner
    return window, anchor


def _copy_into(producer: Op, loops: Collection[Counted], rw: Rewriter) -> list[Op]:
    """Clone the whole producer into each loop that uses it."""
    users: dict[Counted, set[Op]] = {}
    for user in (user for result in producer.results for user in result.users):
        if (loop := _loop_between(producer, user, loops)) and not (is_size_query(user) and producer.regions):
            users.setdefault(loop, set()).add(user)
    if not users:
        raise Refused(
            f"{producer.name} is not computed before the loop and used inside it",
            producer,
            "fuse the ops between them first; for an op that uses the loop's result, use `fuse_consumer`",
        )
    if not producer.is_pure:
        cause = f"{producer.name} has effects, so it cannot run in each iteration"
        raise Refused(cause, producer, "leave it outside the loop")
    copies = []
    for loop, inside in users.items():
        first = min((op for user in inside if (op := user.ancestor_in(loop.body))), key=lambda op: op.order)
        copies.append(copy := rw.before(first).clone(producer))
        rw.share(producer, copy)
        for old, new in zip(producer.results, copy.results):
            rw.replace_uses(old, new, where=inside.__contains__)
        if isinstance(producer, Tileable):
            rw.note("is recomputed: each iteration does all of its work", copy)
    rw.erase_dead([producer])
    return copies
