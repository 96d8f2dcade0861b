"""Vectorizing the ops that move or make elements: pack, unpack, pad and generate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from transform_dsl.analysis import bounds
from transform_dsl.analysis.speculation import can_speculate
from transform_dsl.analysis.symbolic import expression, extents
from transform_dsl.analysis.windows import Window
from transform_dsl.dialects import tensor
from transform_dsl.dialects.linalg import Pack, Unpack
from transform_dsl.errors import Refused
from transform_dsl.ir import Const, Expr, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.tensors import emit_empty_like
from transform_dsl.transforms.layout.layouts import Layout
from transform_dsl.transforms.vectorize.access import Access, emit_write
from transform_dsl.transforms.vectorize.body import Body, check_body
from transform_dsl.transforms.vectorize.cost import body_cost, registers, transfer_cost
from transform_dsl.transforms.vectorize.lanes import (
    Grid,
    Run,
    check_lane_limit,
    given_sizes,
    lane_count,
)
from transform_dsl.transforms.vectorize.values import emit_reordered, emit_reshape
from transform_dsl.transforms.vectorize.views import emit_direct_read


def _whole_access(value: Value, lanes: Sequence[int]) -> Access:
    """All of a tensor in a vector of these lanes, without the dims that are sure to hold one element."""
    window = Window.whole(value)
    dims = tuple(dim for dim, size in enumerate(window.sizes) if lanes[dim] > 1 or not bounds.equal(size, 1))
    return Access(value, window, dims, tuple(lanes[dim] for dim in dims))


@dataclass(frozen=True)
class RelayoutPlan:
    op: Pack | Unpack
    packed_lanes: Sequence[int]

    @property
    def cost(self) -> int:
        lanes = self.packed_lanes
        return transfer_cost(lanes) + transfer_cost(Layout.of(self.op).whole_tiles(lanes)) + 3 * registers(lanes)

    def emit(self, rw: Rewriter) -> Sequence[Value]:
        op, lanes = self.op, self.packed_lanes
        if 0 in op.dest.type.shape:
            return [op.dest]
        layout = Layout.of(op)
        plain_lanes = layout.whole_tiles(lanes)
        split = [dim for dim in layout.split_axes if lanes[dim] > 1]
        if isinstance(op, Pack):
            source, dest = _whole_access(op.source, plain_lanes), _whole_access(op.dest, lanes)
            have, want = split, sorted(split)
        else:
            source, dest = _whole_access(op.source, lanes), _whole_access(op.dest, plain_lanes)
            have, want = sorted(split), split
        value = emit_direct_read(rw, source, op.padding if isinstance(op, Pack) else None)
        if have != want:
            value = emit_reordered(rw, emit_reshape(rw, value, [lanes[dim] for dim in have]), have, want)
        return emit_write(rw, value, dest).results


def plan_relayout(op: Pack | Unpack, sizes: Sequence[int]) -> RelayoutPlan:
    """`sizes` are for the outer dims of the packed tensor. As in MLIR, the inner tiles may follow them."""
    known = [bounds.known_value(tile) for tile in op.tiles]
    tiles = [tile for tile in known if tile is not None]
    if len(tiles) != len(known):
        raise Refused(
            f"the inner tile of dim {op.tiled_dims[known.index(None)]} of {op.name} is dynamic",
            op,
            "use constant tile sizes",
        )
    rank = len(op.outer_order)
    outer = given_sizes(op, sizes[:rank] if list(sizes[rank:]) == tiles else sizes, rank)
    tile_of = dict(zip(op.tiled_dims, tiles))
    counts = [extents(op.plain)[dim].ceildiv(tile_of.get(dim, 1)) for dim in op.outer_order]
    counts = [own if bounds.upper_bound(own) is not None else count for own, count in zip(extents(op.packed), counts)]
    lanes = [lane_count(op, dim, count, size) for dim, (count, size) in enumerate(zip(counts, outer))] + tiles
    check_lane_limit(op, lanes)
    return RelayoutPlan(op, lanes)


@dataclass(frozen=True)
class PaddingPlan:
    """Writes the body's value to every element, and then a pad's source over its part of them."""

    op: tensor.Pad | tensor.Generate
    grid: Grid
    source_lanes: Sequence[int]

    @property
    def cost(self) -> int:
        shape = self.grid.shape(self.grid.lanes)
        return registers(shape) * body_cost(self.op.body) + transfer_cost(shape) + 2 * transfer_cost(self.source_lanes)

    def emit(self, rw: Rewriter) -> Sequence[Value]:
        op, grid = self.op, self.grid
        result = emit_empty_like(rw, op.result)
        if 0 in op.type.shape:
            return [result]
        loops = range(op.type.rank)
        body = Body(rw, grid, {loop: Const(0) for loop in loops if loop not in grid.lanes})
        body.loop_values.update(zip(op.body.arguments, loops))
        body.run(op.body.inner_ops)
        runs = [Run(Const(0), loop if loop in grid.lanes else None) for loop in loops]
        result = emit_write(rw, *grid.to_write(rw, body[op.body.yielded[0]], result, runs)).result
        if isinstance(op, tensor.Generate) or 0 in op.source.type.shape:
            return [result]
        source = _whole_access(op.source, self.source_lanes)
        target = source._replace(tensor=result, window=Window.at(_source_offsets(op), source.window.sizes))
        return emit_write(rw, emit_direct_read(rw, source), target).results


def _source_offsets(op: tensor.Pad) -> list[Expr]:
    """In a dim of one element, the source is either at 0 or empty."""
    return [Const(0) if bounds.at_most(size, 1) else expression(low) for size, low in zip(extents(op.result), op.low)]


def plan_padding(op: tensor.Pad | tensor.Generate, sizes: Sequence[int]) -> PaddingPlan:
    check_body(op)
    shape: list[Expr] = extents(op.result)
    given = given_sizes(op, sizes, len(shape))
    lanes = [lane_count(op, dim, size, count) for dim, (size, count) in enumerate(zip(shape, given))]
    check_lane_limit(op, lanes)
    whole = _whole_access(op.result, lanes)
    grid = Grid(shape, dict(zip(whole.dims, whole.shape)))
    if isinstance(op, tensor.Generate):
        return PaddingPlan(op, grid, ())
    if unsafe := next((inner for inner in op.body if not can_speculate(inner)), None):
        cause = f"the body of {op.name} holds {unsafe.name}, which may trap outside the padding"
        raise Refused(cause, op, "leave this pad out of the target")
    # Where nothing comes before the source, it takes the result's lanes, so the two writes merge with no shuffle.
    source_lanes = [
        count if low == Const(0) else max(1, min(count, bounds.upper_bound(size) or count))
        for count, low, size in zip(lanes, _source_offsets(op), extents(op.source))
    ]
    return PaddingPlan(op, grid, source_lanes)
