"""Packing a structured op: its loops are split into tiles, and its operands are laid out to match.

The op keeps its loops, with their numbers and kinds, as the outer ones, and gains an inner loop for each tile.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.analysis.combiners import match_combiner
from transform_dsl.analysis.padding import Padding, find_padding
from transform_dsl.analysis.symbolic import expression, loop_extents
from transform_dsl.dialects import tensor
from transform_dsl.dialects.arith import constant
from transform_dsl.dialects.linalg import Pack, Structured, Unpack
from transform_dsl.errors import Refused
from transform_dsl.ir import AffineMap, Const, Dim, Size, TensorType, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.syntax.limits import MAX_RANK
from transform_dsl.transforms.common.bodies import remap_indices
from transform_dsl.transforms.common.sizes import emit_size
from transform_dsl.transforms.layout.canonical import shape_donor
from transform_dsl.transforms.layout.layouts import (
    LARGEST_TILE,
    Layout,
    divides,
    emit_pack,
    emit_packed_empty,
    emit_unpack,
    generic_with,
    permuted,
)
from transform_dsl.transforms.layout.lower import emit_merged, emit_split
from transform_dsl.transforms.layout.masks import lengthened_kinds, mask_body


@dataclass
class Plan:
    """A legal way to pack an op. Operands are named by their position."""

    tiles: Mapping[int, Size]  # by loop, in the order of the inner loops
    layouts: list[Layout]
    padded_loops: list[int]
    padding: Padding
    fresh: set[int]  # inits whose contents do not matter
    split: set[int] = field(default_factory=set)  # operands that are only reshaped


class Packed(NamedTuple):
    op: Structured
    packs: dict[int, Pack]  # by operand
    unpacks: list[Unpack]


def pack(
    op: Structured,
    sizes: Sequence[Size],
    rw: Rewriter,
    operands: Collection[int] = (),
    outer_order: Sequence[int] = (),
    inner_order: Sequence[int] = (),
    padding: Sequence[float | None] = (),
) -> Packed:
    """Pack the op by a tile size for each loop, 0 for none. With `operands`, the others are only reshaped."""
    _check_request(op, sizes, operands, outer_order, inner_order)
    tiled = [loop for loop, size in enumerate(sizes) if size != 0]
    tiles = {loop: sizes[loop] for loop in dict.fromkeys([*inner_order, *tiled]) if loop in tiled}
    plan = plan_packing(op, tiles, outer_order, padding)
    for index in operands:
        if plan.layouts[index].is_plain:
            raise Refused(f"operand {index} has none of the packed dims", op, "give a size to a dim that indexes it")
    plan.split = set(range(len(op.operands))) - set(operands) if operands else set()
    # A size from the payload may be 0, as that of an empty tile is, and the count of tiles divides by it.
    plan.tiles = {loop: _at_least_one(rw.before(op), tile) for loop, tile in tiles.items()}
    plan.layouts = [_operand_layout(indexing, plan.tiles, outer_order) for indexing in op.maps]
    return apply_packing(op, plan, rw)


def _at_least_one(rw: Rewriter, size: Size) -> Size:
    return size if bounds.at_most(1, size) else emit_size(rw, bounds.maximum(size, 1))


def _check_request(op: Structured, sizes: Sequence[Size], operands: Collection[int], *orders: Sequence[int]) -> None:
    if len(sizes) > op.loop_count:
        raise Refused(f"{len(sizes)} sizes for {op.loop_count} loops", op, "give at most one size for each loop")
    for size in sizes:
        if isinstance(size, Value) and not size.dominates(op):
            raise Refused("a tile size is computed after the op", op, "use a size that is available before it")
        if size != 0 and isinstance(known := expression(size), Const) and not 0 < known.value <= LARGEST_TILE:
            fix = f"give sizes from 1 to {LARGEST_TILE:,}, or 0 to leave a loop whole"
            raise Refused(f"a tile size is {known.value}", op, fix)
    if not all(0 <= index < len(op.operands) for index in operands):
        raise Refused(f"{op.name} has operands 0 to {len(op.operands) - 1} only", op)
    for order in orders:
        if len(set(order)) < len(order) or not set(order) <= set(range(op.loop_count)):
            raise Refused(f"the order {list(order)} is not of distinct loops", op, "name each loop at most once")


def plan_packing(
    op: Structured,
    tiles: Mapping[int, Size],
    order: Sequence[int] = (),
    padding: Sequence[float | None] = (),
    divisible: bool = False,
) -> Plan:
    """Check that the op can be packed. `order` ranks loops as outer dims; `divisible` vouches for dynamic sizes."""
    _check_loops(op, tiles)
    ends = loop_extents(op)
    ragged = [loop for loop, tile in tiles.items() if not divides(tile, ends[loop])]
    padded = [n for n in ragged if not divisible or (isinstance(ends[n], Const) and isinstance(tiles[n], int))]
    layouts = [_operand_layout(indexing, tiles, order) for indexing in op.maps]
    inits = range(len(op.inputs), len(op.operands))
    fresh = {index for index in inits if isinstance(op.operands[index].owner, tensor.Empty)}
    return Plan(tiles, layouts, padded, find_padding(op, padded, padding), fresh)


def _check_loops(op: Structured, loops: Collection[int]) -> None:
    if not op.is_pure:
        raise Refused("the body has side effects, which packing would reorder", op)
    if op.loop_count + len(loops) > MAX_RANK or any(
        len(m.results) + len(m.dims & set(loops)) > MAX_RANK for m in op.maps
    ):
        raise Refused(f"the packed op would have over {MAX_RANK} dims", op, "pack fewer dims, or collapse some first")
    for index, (operand, indexing) in enumerate(zip(op.operands, op.maps)):
        for loop in loops:
            indices = [result for result in indexing.results if loop in result.dims]
            if not indexing.is_plain_in(loop):
                cause = f"loop {loop} indexes operand {index} as ({', '.join(map(str, indices))})"
                raise Refused(cause, op, "pack only loops that index each operand at most once, and alone")
            if indices and (not isinstance(operand.type, TensorType) or operand.type.encoding):
                raise Refused(f"operand {index} is a {operand.type}, which cannot be packed", op)
    revisiting = [n for n in range(op.loop_count) if any(n not in m.positions for m in op.output_maps)]
    reordered = [loop for loop in revisiting[:-1] if loop in loops]
    if reordered and not all(match_combiner(op, output) for output in range(len(op.outputs))):
        cause = f"packing loop {reordered[0]} reorders updates that are not associative"
        raise Refused(cause, op, f"of the reduced loops, pack only loop {revisiting[-1]}")


def _operand_layout(indexing: AffineMap, tiles: Mapping[int, Size], order: Sequence[int]) -> Layout:
    """The dims that `order` ranks trade places among themselves; the others stay."""
    loops = indexing.positions
    ranked = [dim for loop in order for dim, own in enumerate(loops) if own == loop]
    places = dict(zip(sorted(ranked), ranked))
    own = {loops.index(loop): tile for loop, tile in tiles.items() if loop in loops}
    return Layout(tuple(places.get(dim, dim) for dim in range(len(loops))), tuple(own), tuple(own.values()))


def _packed_map(indexing: AffineMap, layout: Layout, inner_loops: Mapping[int | None, int], split: bool) -> AffineMap:
    results = [
        *permuted(indexing.results, layout.order),
        *(Dim(inner_loops[indexing.positions[d]]) for d in layout.dims),
    ]
    axes = layout.split_axes if split else range(len(results))
    return AffineMap(indexing.dim_count + len(inner_loops), permuted(results, axes))


def apply_packing(op: Structured, plan: Plan, rw: Rewriter) -> Packed:
    rw = rw.before(op)
    mask_body(op, plan.padding, plan.padded_loops, loop_extents(op), rw)
    operands, packs = _emit_operands(op, plan, rw)
    inner_loops: dict[int | None, int] = {loop: op.loop_count + i for i, loop in enumerate(plan.tiles)}
    packed = generic_with(
        op,
        operands,
        maps=[_packed_map(m, plan.layouts[i], inner_loops, i in plan.split) for i, m in enumerate(op.maps)],
        iterators=[*op.iterators, *permuted(lengthened_kinds(op, plan.tiles), list(plan.tiles))],
    )
    rw.add(packed)
    indices = [
        Dim(loop) * expression(plan.tiles[loop]) + Dim(inner_loops[loop]) if loop in plan.tiles else Dim(loop)
        for loop in range(op.loop_count)
    ]
    remap_indices(packed, indices, rw)
    results, unpacks = [], []
    for index, result in enumerate(packed.results, len(op.inputs)):
        layout, init = plan.layouts[index], op.operands[index]
        if index in plan.split and layout.dims:
            result = emit_merged(rw, result, layout, init)
        elif index not in plan.split and not layout.is_plain:
            unpacks.append(emit_unpack(rw, result, shape_donor(init), layout))
            result = unpacks[-1].result
        results.append(result)
    rw.map_loops(op, packed, [*range(op.loop_count), *plan.tiles])
    rw.replace(op, results, successor=packed)
    return Packed(packed, packs, unpacks)


def _emit_operands(op: Structured, plan: Plan, rw: Rewriter) -> tuple[list[Value], dict[int, Pack]]:
    operands, packs = [], {}
    for index, (value, layout) in enumerate(zip(op.operands, plan.layouts)):
        if layout.is_plain or (index in plan.split and not layout.dims):
            operands.append(value)
        elif index in plan.fresh and index not in plan.split:
            operands.append(emit_packed_empty(rw, value, layout))
        else:
            is_padded = set(plan.padded_loops) & set(op.maps[index].positions)
            padding = rw.emit(constant(plan.padding.values[index], value.type.element)) if is_padded else None
            if index in plan.split:
                operands.append(emit_split(rw, value, layout, padding))
            else:
                packs[index] = emit_pack(rw, value, layout, padding)
                operands.append(packs[index].result)
    return operands, packs
