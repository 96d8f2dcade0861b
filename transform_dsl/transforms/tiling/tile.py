"""Tiling one op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.scf import Loop
from transform_dsl.dialects.tensor import ExtractSlice
from transform_dsl.ir import Const, Op, Size
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.tiling.nest import Nest, Plan, Schedule
from transform_dsl.transforms.tiling.tileable import tiling_of


class Tiled(NamedTuple):
    op: Op
    loops: list[Loop]  # outermost first


def tile(op: Op, schedule: Schedule | Sequence[Size], rw: Rewriter) -> Tiled:
    """Replace the op with loops over its tiles. Plain sizes mean `for` loops. If all are 0, nothing changes."""
    return tile_with_slices(op, schedule if isinstance(schedule, Schedule) else Schedule(schedule), rw, folds=True)[0]


def tile_with_slices(op: Op, schedule: Schedule, rw: Rewriter, folds: bool = False) -> tuple[Tiled, list[ExtractSlice]]:
    """As `tile`, but unless it `folds`, every operand is read through a slice, where fusion can put its producer."""
    tiling = tiling_of(op)
    plan = Plan(tiling, schedule)
    plan.check()
    if not plan.cuts:
        return Tiled(op, []), []
    rw, indices = rw.before(op), range(len(op.results))
    nest = Nest(plan, [tiling.destination(index, rw) for index in indices], rw, folds)
    slicer = nest.slicer
    windows = [tiling.result_window(i, nest.tile) if _is_cut(plan, i) else None for i in indices]
    dests = [dest if window is None else slicer.slice(dest, window) for dest, window in zip(nest.carried, windows)]
    piece = tiling.emit(nest.tile, dests, slicer)
    for index, (value, window) in enumerate(zip(piece.values, windows)):
        nest.write(index, value, window)
    rw.replace(op, nest.close(), successor=piece.op)
    rw.erase_dead(dests)
    return Tiled(piece.op, nest.loops), slicer.slices


def _is_cut(plan: Plan, result: int) -> bool:
    """Whether a tile writes only part of the result. If not, the loops carry the result whole, with no slices."""
    op = plan.tiling.op
    if plan.schedule.parallel or not isinstance(op, Structured):
        return True
    indexing, extents = op.output_maps[result], plan.tiling.extents
    sizes = zip(indexing.positions, op.outputs[result].type.shape)
    if any(size is None and loop is not None and isinstance(extents[loop], Const) for loop, size in sizes):
        return True  # a slice makes the size static, as it is in the inputs' slices
    return any(cut.dim in indexing.dims for cut in plan.cuts)
