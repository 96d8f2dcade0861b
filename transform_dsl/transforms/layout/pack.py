"""Packing a structured op: its loops are split into tiles, and its operands are laid out to match.

The op keeps its loops, with their numbers and kinds, as the outer ones, and gains an inner loop for each tile.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.analysis.combiners import match_combiner
from transform_dsl.analysis.padding import Padding, find_padding
from transform_dsl.analysis.symbolic import expression, loop_extents
from transform_dsl.dialects import tensor
from transform_dsl.dialects.linalg import Pack, Structured, Unpack
from transform_dsl.errors import Refused
from transform_dsl.ir import AffineMap, Const, Dim, Expr, Size, TensorType, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.syntax.limits import MAX_RANK
from transform_dsl.transforms.common.rebuild import emit_rebuilt
from transform_dsl.transforms.common.sizes import emit_size
from transform_dsl.transforms.layout.canonical import shape_donor
from transform_dsl.transforms.layout.layouts import Layout, divides, emit_pack, emit_packed_empty, emit_unpack, permuted
from transform_dsl.transforms.layout.lower import emit_merged, emit_split
from transform_dsl.transforms.layout.masks import lengthened_kinds, mask_body

_LARGEST_TILE = 1 << 24

Dims = tuple[int, ...]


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
    check_sizes(op, sizes)
    operands = check_operands(op, operands)
    for order in (outer_order, inner_order):
        if len(set(order)) < len(order) or not set(order) <= set(range(op.loop_count)):
            raise Refused(f"{list(order)} are not distinct loops of {op.name}", op, "name each loop at most once")
    tiled = [loop for loop, size in enumerate(sizes) if size != 0]
    tiles = {loop: sizes[loop] for loop in dict.fromkeys([*inner_order, *tiled]) if loop in tiled}
    plan = plan_packing(op, tiles, outer_order, padding)
    for index in operands:
        if plan.layouts[index].is_plain:
            cause = f"operand {index} of {op.name} has none of the packed dims"
            raise Refused(cause, op, "give a size to a dim that indexes it")
    plan.split = set(range(len(op.operands))) - set(operands) if operands else set()
    # A size from the payload may be 0, and the number of tiles divides by it.
    if unproved := [loop for loop, tile in tiles.items() if isinstance(tile, Value) and not bounds.at_most(1, tile)]:
        plan.tiles = tiles | {loop: emit_size(rw.before(op), bounds.maximum(tiles[loop], 1)) for loop in unproved}
        plan.layouts = [_operand_layout(indexing, plan.tiles, outer_order) for indexing in op.maps]
    return apply_packing(op, plan, rw)


def check_sizes(op: Structured, sizes: Sequence[Size], largest: int | None = _LARGEST_TILE) -> None:
    """Refuse unless there is at most one size for each loop, each of them usable. 0 leaves a loop as it is."""
    if len(sizes) > op.loop_count:
        cause = f"{op.name} has {op.loop_count} loops, but there are {len(sizes)} sizes"
        raise Refused(cause, op, "give at most one size for each loop")
    for loop, size in enumerate(sizes):
        if isinstance(size, Value) and not size.dominates(op):
            raise Refused(f"the size for loop {loop} is computed after {op.name}", op, "use one from before it")
        if largest and size != 0 and isinstance(known := expression(size), Const) and not 0 < known.value <= largest:
            fix = f"give sizes from 1 to {largest:,}, or 0 to leave a loop whole"
            raise Refused(f"the size for loop {loop} of {op.name} is {known.value}", op, fix)


def check_operands(op: Structured, indices: Collection[int]) -> list[int]:
    """The positions counted from the start, where -1 was the last. Refuses one that the op lacks."""
    count = len(op.operands)
    if wrong := set(indices) - set(range(-count, count)):
        raise Refused(f"{op.name} has no operand {min(wrong)}", op, f"it has operands 0 to {count - 1} only")
    return [index % count for index in indices]


def plan_packing(
    op: Structured,
    tiles: Mapping[int, Size],
    order: Sequence[int] = (),
    padding: Sequence[float | None] = (),
    divisible: bool = False,
) -> Plan:
    """Plan to pack the op, or refuse.

    `order` lists loops in the order of their outer dims. With `divisible`, tiles are taken to divide dynamic sizes.
    """
    _check_loops(op, tiles)
    ends = loop_extents(op)
    ragged = [loop for loop, tile in tiles.items() if not divides(tile, ends[loop])]
    padded = [n for n in ragged if not divisible or (isinstance(ends[n], Const) and isinstance(tiles[n], int))]
    layouts = [_operand_layout(indexing, tiles, order) for indexing in op.maps]
    fresh = {index for index, init in enumerate(op.outputs, op.input_count) if isinstance(init.owner, tensor.Empty)}
    return Plan(tiles, layouts, padded, find_padding(op, padded, padding), fresh)


def _check_loops(op: Structured, loops: Collection[int]) -> None:
    if not op.is_pure:
        cause = f"the body of {op.name} has side effects, which packing would reorder"
        raise Refused(cause, op, "leave this op unpacked")
    if fault := _map_fault(tuple(op.maps), tuple(loops)):
        raise Refused(f"{op.name} {fault[0]}", op, fault[1])
    for index, (operand, indexing) in enumerate(zip(op.operands, op.maps)):
        if not (isinstance(operand.type, TensorType) and not operand.type.encoding) and indexing.dims & set(loops):
            cause = f"operand {index} of {op.name} is a {operand.type}, which cannot be packed"
            raise Refused(cause, op, "pack only dims that do not index it")
    always_written = set(range(op.loop_count)).intersection(*[indexing.positions for indexing in op.output_maps])
    revisiting = [loop for loop in range(op.loop_count) if loop not in always_written]
    reordered = [loop for loop in revisiting[:-1] if loop in loops]
    if reordered and not all(match_combiner(op, output) for output in range(len(op.outputs))):
        cause = f"packing loop {reordered[0]} of {op.name} reorders updates that are not associative"
        raise Refused(cause, op, f"of the reduced loops, pack only loop {revisiting[-1]}")


@lru_cache(maxsize=256)
def _map_fault(maps: tuple[AffineMap, ...], loops: Dims) -> tuple[str, str] | None:
    """A cause and a fix, unless an op with these maps can be packed along the loops."""
    for index, indexing in enumerate(maps):
        if max(indexing.dim_count + len(loops), len(indexing.results) + len(indexing.dims & set(loops))) > MAX_RANK:
            return f"would have over {MAX_RANK} dims once packed", "pack fewer dims, or collapse some first"
        for loop in loops:
            if not indexing.is_plain_in(loop):
                indices = ", ".join(str(result) for result in indexing.results if loop in result.dims)
                fix = "pack only loops that index each operand at most once, and alone"
                return f"cannot be packed: loop {loop} indexes operand {index} as ({indices})", fix
    return None


def _operand_layout(indexing: AffineMap, tiles: Mapping[int, Size], order: Sequence[int]) -> Layout:
    """The outer dims of the loops in `order` are permuted into that order. The others keep their places."""
    loops = indexing.positions
    own = {loops.index(loop): tile for loop, tile in tiles.items() if loop in loops}
    ranked = [dim for loop in order for dim, indexed_by in enumerate(loops) if indexed_by == loop]
    outer = list(range(len(loops)))
    for place, dim in zip(sorted(ranked), ranked):
        outer[place] = dim
    return Layout(tuple(outer), tuple(own), tuple(own.values()))


@lru_cache(maxsize=256)
def _packed_map(indexing: AffineMap, order: Dims, dims: Dims, tiled: tuple[int | None, ...], split: bool) -> AffineMap:
    """The map of a packed operand. The loop inside the tiles of `tiled[i]` is the i-th after the op's own."""
    layout = Layout(order, dims, ())  # the tiles may be values, which a cache must not keep alive
    inner = (Dim(indexing.dim_count + tiled.index(indexing.positions[dim])) for dim in layout.dims)
    results = (*permuted(indexing.results, layout.order), *inner)
    return AffineMap(indexing.dim_count + len(tiled), permuted(results, layout.split_axes) if split else results)


def apply_packing(op: Structured, plan: Plan, rw: Rewriter) -> Packed:
    rw, tiled = rw.before(op), tuple(plan.tiles)
    mask_body(op, plan.padding, plan.padded_loops, rw)
    operands, packs = _emit_operands(op, plan, rw)
    maps = [_packed_map(m, *plan.layouts[i][:2], tiled, i in plan.split) for i, m in enumerate(op.maps)]
    indices: list[Expr] = [Dim(loop) for loop in range(op.loop_count)] if op.index_ops else []
    for inner, loop in enumerate(tiled if indices else (), op.loop_count):
        indices[loop] = Dim(loop) * expression(plan.tiles[loop]) + Dim(inner)
    kinds = [*op.iterators, *permuted(lengthened_kinds(op, tiled), tiled)]
    packed = emit_rebuilt(rw, op, operands, maps, [*range(op.loop_count), *tiled], indices, iterators=kinds)
    results, unpacks = [], []
    for index, (result, init) in enumerate(zip(packed.results, op.outputs), op.input_count):
        layout = plan.layouts[index]
        if index in plan.split and layout.dims:
            result = emit_merged(rw, result, layout, init)
        elif index not in plan.split and not layout.is_plain:
            unpacks.append(emit_unpack(rw, result, shape_donor(init), layout))
            result = unpacks[-1].result
        results.append(result)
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
            padding = rw.constant(plan.padding.values[index], value.type.element) if is_padded else None
            if index in plan.split:
                operands.append(emit_split(rw, value, layout, padding))
            else:
                packs[index] = emit_pack(rw, value, layout, padding)
                operands.append(packs[index].result)
    return operands, packs
