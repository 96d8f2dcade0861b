"""Writing a convolution as a gather of its windows and a contraction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from transform_dsl.analysis.contraction import is_convolution
from transform_dsl.analysis.roles import image_position, slides
from transform_dsl.analysis.symbolic import loop_extents
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.tensor import Extract
from transform_dsl.errors import Refused
from transform_dsl.ir import ONE, AffineMap, Expr, Op, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.bodies import emit_index, emit_structured
from transform_dsl.transforms.common.rebuild import emit_rebuilt
from transform_dsl.transforms.common.reshapes import consecutive_groups, emit_collapse, emit_expand
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty
from transform_dsl.transforms.fusion.reshape_loops import delinearized

Run = tuple[int, ...]  # loops that become one


class Unfolded(NamedTuple):
    gather: Structured
    product: Structured
    last: Op  # gives the convolution's result


def require_convolution(op: Structured) -> None:
    if not is_convolution(op):
        fix = "aim at an op that `match: {kind: convolution}` finds"
        raise Refused(f"{op.name} is not a convolution: it must sum an image times a filter over a window", op, fix)
    for position, indexing in enumerate(op.maps):
        if position != image_position(op) and indexing.projected_dims is None:
            cause = f"operand {position} of {op.name} is indexed by {indexing}, not by distinct loops"
            raise Refused(cause, op, "only the image may have sums or constants as indices")


def emit_gather(rw: Rewriter, source: Value, indices: Sequence[Expr], sizes: Sequence[Expr]) -> Structured:
    """An op that fills a tensor of these sizes with the elements of `source` at `indices`, which are over its dims."""
    rank = len(sizes)
    maps = [AffineMap(rank, tuple(indices)), AffineMap.identity(rank)]
    dest = emit_empty(rw, sizes, source.type.element)
    return emit_structured(rw, [source], [dest], maps, ["parallel"] * rank, lambda _, elements: elements[:1])


def im2col(op: Structured, rw: Rewriter, is_flat: bool = False) -> Unfolded:
    """The output's spatial loops become one, and so do the reduced loops, as far as the layouts have them in a row."""
    require_convolution(op)
    rw, position, sizes = rw.before(op), image_position(op), loop_extents(op)
    runs = _runs(op)
    gathered = sorted((run for run in runs if run[0] in op.maps[position].dims), key=lambda run: _place(op, run))
    gather = (_emit_flat_gather if is_flat else _emit_window_gather)(rw, op, gathered)
    operands, maps = [], []
    for index, (value, indexing) in enumerate(zip(op.operands, op.maps)):
        own = gathered if index == position else [run for loop in indexing.positions for run in runs if run[0] == loop]
        source = gather.result if index == position else value
        operands.append(emit_collapse(rw, source, consecutive_groups(map(len, own))))
        maps.append(AffineMap.projection(len(runs), map(runs.index, own)))
    indices = delinearized(runs, sizes)
    product = emit_rebuilt(rw, op, operands, maps, [run[-1] for run in runs], indices)
    kept = [run for run in runs if op.iterators[run[0]] == "parallel"]
    shape = [sizes[loop] for run in kept for loop in run]
    result = emit_cast(rw, emit_expand(rw, product.result, consecutive_groups(map(len, kept)), shape), op.result.type)
    rw.replace(op, [result], successor=product)
    return Unfolded(gather, product, result.producer or product)


def _runs(op: Structured) -> list[Run]:
    """The new loops: the parallel ones in the order of the output, then the reduced ones in that of the filter."""
    position = image_position(op)
    others = [m.projected_dims or () for index, m in enumerate(op.maps) if index != position]
    order = dict.fromkeys([*others[-1], *(loop for dims in others for loop in dims)])
    spatial, image = {slide.loop for slide in slides(op)}, op.maps[position].dims

    def merges(left: int, right: int) -> bool:
        is_alike = {left, right} <= spatial or {left, right} <= image.intersection(op.reduction_dims)
        users = (dims for dims in others if left in dims or right in dims)
        return is_alike and all((left, right) in pairwise(dims) for dims in users)

    runs: list[Run] = []
    for loop in [*order, *(loop for loop in range(op.loop_count) if loop not in order)]:
        runs.append((*runs.pop(), loop) if runs and merges(runs[-1][-1], loop) else (loop,))
    return runs


def _place(op: Structured, run: Run) -> tuple[int, bool]:
    """Sorts the dims of the gathered tensor so that the image's last dim stays last, and copies are contiguous."""
    indices = op.maps[image_position(op)].results
    last = max(axis for axis, index in enumerate(indices) if index.dims.intersection(run))
    return last, op.iterators[run[0]] == "parallel"


def _emit_window_gather(rw: Rewriter, op: Structured, runs: Sequence[Run]) -> Structured:
    position, sizes, loops = image_position(op), loop_extents(op), [loop for run in runs for loop in run]
    indices = op.maps[position].apply(delinearized([(loop,) for loop in loops], sizes))
    gather = emit_gather(rw, op.inputs[position], indices, [sizes[loop] for loop in loops])
    rw.map_loops(op, gather, loops)
    return gather


def _emit_flat_gather(rw: Rewriter, op: Structured, runs: Sequence[Run]) -> Structured:
    """It looks each element up, since an indexing map that divides could not be tiled."""
    position, sizes, rank = image_position(op), loop_extents(op), len(runs)
    image, indices = op.inputs[position], op.maps[position].apply(delinearized(runs, sizes))
    dest = emit_empty(rw, [math.prod((sizes[loop] for loop in run), start=ONE) for run in runs], image.type.element)

    def look_up(inside: Rewriter, _: Sequence[Value]) -> list[Value]:
        return [inside.emit(Extract(image, [emit_index(inside, index) for index in indices]))]

    gather = emit_structured(rw, [], [dest], [AffineMap.identity(rank)], ["parallel"] * rank, look_up)
    rw.map_loops(op, gather, [run[-1] for run in runs])
    return gather
