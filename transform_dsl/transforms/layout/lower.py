"""Lowering packs and unpacks to pads, reshapes and transposes, and pads and their like to updates of a new tensor."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, product
from typing import NamedTuple, cast

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import SizeLike, expression, extent, extents
from transform_dsl.analysis.windows import Window
from transform_dsl.dialects import linalg, tensor
from transform_dsl.dialects.arith import constant_int
from transform_dsl.dialects.linalg import Pack, Unpack
from transform_dsl.ir import ONE, ZERO, AffineMap, Block, Const, Expr, Op, TensorType, Value, inverse_permutation
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.bodies import emit_structured
from transform_dsl.transforms.common.reshapes import consecutive_groups, emit_collapse, emit_expand, groups_keeping
from transform_dsl.transforms.common.slices import Slicer, emit_slice
from transform_dsl.transforms.common.tensors import (
    emit_cast,
    emit_empty,
    emit_empty_like,
    emit_insert,
    emit_pad,
    emit_padding_value,
    window_sizes,
)
from transform_dsl.transforms.layout.layouts import Layout, padded_dims, permuted

NewlyMade = tensor.Pad | tensor.Concat | tensor.Generate | tensor.FromElements


class Lowered(NamedTuple):
    """The ops that a lowering made. Those that it did not need are None."""

    pad: Op | None = None
    reshape: Op | None = None
    transpose: Op | None = None
    slice: Op | None = None
    empty: Op | None = None


def _split_groups(layout: Layout) -> tensor.Groups:
    return consecutive_groups(1 + (dim in layout.dims) for dim in range(len(layout.order)))


def emit_padded(rw: Rewriter, source: Value, sizes: Sequence[Expr], padding: Value) -> tensor.Pad:
    """The source, grown at the high end of each dim to `sizes`."""
    high = [size - old for size, old in zip(sizes, extents(source))]
    return emit_pad(rw, source, [0] * len(high), high, padding)


def emit_cropped(rw: Rewriter, source: Value, like: Value) -> Value:
    """The leading part of the source that has the shape of `like`. The caller casts it if the type matters."""
    sizes = extents(like)
    if bounds.all_equal(sizes, extents(source)):
        return source
    # MLIR allows no slice of a tensor without elements.
    return emit_empty_like(rw, like) if ZERO in sizes else emit_slice(rw, source, [0] * len(sizes), sizes)


def _emit_whole_tiles(
    rw: Rewriter, source: Value, layout: Layout, counts: Sequence[Expr], padding: Value | None
) -> Value:
    if padding is None:
        return source
    tiles, sizes = layout.tile_of, extents(source)
    grown = [counts[dim] * expression(tiles[dim]) if dim in tiles else size for dim, size in enumerate(sizes)]
    return emit_padded(rw, source, grown, padding).result


def _emit_expanded(rw: Rewriter, source: Value, layout: Layout, counts: Sequence[Expr]) -> Value:
    packed = [*permuted(counts, layout.order), *map(expression, layout.tiles)]
    return emit_expand(rw, source, _split_groups(layout), permuted(packed, layout.split_axes))


def emit_split(rw: Rewriter, source: Value, layout: Layout, padding: Value | None) -> Value:
    """The source with its tiled dims split where they are, which moves no data unless it pads."""
    counts = layout.tile_counts(extents(source))
    return _emit_expanded(rw, _emit_whole_tiles(rw, source, layout, counts, padding), layout, counts)


def emit_merged(rw: Rewriter, source: Value, layout: Layout, like: Value) -> Value:
    """The inverse of `emit_split`."""
    return emit_cast(rw, emit_cropped(rw, emit_collapse(rw, source, _split_groups(layout)), like), like.type)


def emit_transpose(rw: Rewriter, source: Value, dest: Value, permutation: Sequence[int]) -> Op:
    """The source is cast if need be, since it must be static exactly where the destination is."""
    type = TensorType(permuted(dest.type.shape, inverse_permutation(permutation)), source.type.element)
    return rw.add(linalg.transpose(emit_cast(rw, source, type), dest, permutation))


def emit_transposed(rw: Rewriter, source: Value, permutation: Sequence[int]) -> Op:
    """A transpose into a new tensor."""
    empty = emit_empty(rw, permuted(extents(source), permutation), source.type.element)
    return emit_transpose(rw, source, empty, permutation)


def _is_one_tile(layout: Layout, packed: Value) -> bool:
    """Whether the packed tensor is the plain one, padded, under leading unit dims."""
    rank = len(layout.order)
    return rank > 0 and layout.dims == tuple(range(rank)) and packed.type.shape[:rank] == (1,) * rank


def _made(value: Value, previous: Value, kind: type[Op]) -> Op | None:
    return value.owner if value is not previous and isinstance(value.owner, kind) else None


def lower_pack(op: Pack, rw: Rewriter, shortcut: bool = True) -> Lowered:
    """Pad, expand and transpose into the destination. With `shortcut`, one tile is padded and inserted."""
    rw, layout = rw.before(op), Layout.of(op)
    stated = permuted(extents(op.dest), inverse_permutation(layout.order))
    derived = layout.tile_counts(extents(op.source))
    # Padding fills all the tiles that the destination has, even if the source needs fewer.
    has_spares = op.padding is not None and not all(bounds.equal(stated[dim], derived[dim]) for dim in layout.dims)
    counts = [given if has_spares or isinstance(given, Const) else count for given, count in zip(stated, derived)]
    padded = _emit_whole_tiles(rw, op.source, layout, counts, op.padding if has_spares or padded_dims(op) else None)
    pad = _made(padded, op.source, tensor.Pad)
    if shortcut and _is_one_tile(layout, op.dest):
        ones = [1] * len(layout.order)
        sizes = ones + window_sizes(rw, padded)
        rw.replace(op, rw.add(tensor.InsertSlice(padded, op.dest, [0] * len(sizes), sizes, ones * 2)))
        return Lowered(pad)
    split = _emit_expanded(rw, padded, layout, counts)
    transpose = emit_transpose(rw, split, op.dest, inverse_permutation(layout.split_axes))
    rw.replace(op, transpose)
    return Lowered(pad, _made(split, padded, tensor.ExpandShape), transpose)


def lower_unpack(op: Unpack, rw: Rewriter, shortcut: bool = True, into_dest: bool = True) -> Lowered:
    """Transpose, collapse, crop and, if `into_dest`, copy. With `shortcut`, one tile is just sliced."""
    rw, layout = rw.before(op), Layout.of(op)
    if shortcut and _is_one_tile(layout, op.source):
        ones = [1] * len(layout.order)
        sizes = ones + window_sizes(rw, op.dest)
        window = rw.add(tensor.ExtractSlice(op.source, [0] * len(sizes), sizes, ones * 2, op.dest.type))
        rw.replace(op, window)
        return Lowered(slice=window)
    transpose = emit_transposed(rw, op.source, layout.split_axes)
    merged = emit_collapse(rw, transpose.result, _split_groups(layout))
    cropped = emit_cropped(rw, merged, op.dest)
    result = rw.emit(linalg.copy(cropped, op.dest)) if into_dest else emit_cast(rw, cropped, op.dest.type)
    rw.replace(op, [result], successor=transpose)
    reshape, window_op = (
        _made(merged, transpose.result, tensor.CollapseShape),
        _made(cropped, merged, tensor.ExtractSlice),
    )
    return Lowered(None, reshape, transpose, window_op, transpose.operands[1].producer)


def is_single_tile(op: Pack | Unpack) -> bool:
    """Whether there is one tile along each tiled dim."""
    return all(op.packed.type.shape[op.outer_order.index(dim)] == 1 for dim in op.tiled_dims)


def lower_single_tile(op: Pack | Unpack, rw: Rewriter) -> Lowered:
    """As `lower_pack` and `lower_unpack`, with slices in place of reshapes. The op must be of a single tile."""
    rw, layout, rank = rw.before(op), Layout.of(op), op.plain.type.rank
    sizes = permuted(extents(op.packed), range(rank)) + tuple(map(expression, layout.tiles))
    untiled = [dim for dim in layout.order if dim not in layout.dims]
    long = [dim for dim in untiled if op.packed.type.shape[layout.order.index(dim)] != 1]
    if isinstance(op, Pack):
        padded = _emit_whole_tiles(rw, op.source, layout, [ONE] * rank, op.padding)
        order = [*(sorted(untiled) if long == sorted(long) else untiled), *layout.dims]
        transpose = emit_transposed(rw, padded, order)
        tile, kept = transpose.result, [*map(layout.order.index, untiled), *range(rank, len(sizes))]
        if order[: len(untiled)] != untiled:  # only unit dims are out of order, so dropping them puts all in order
            staying = [axis for axis, dim in enumerate(order) if dim in long or dim in layout.dims]
            tile = emit_collapse(rw, tile, groups_keeping(staying, rank))
            kept = [*map(layout.order.index, long), *range(rank, len(sizes))]
        rw.replace(op, [Slicer(rw).insert(tile, op.dest, Window.spanning(sizes), kept)], successor=transpose)
        return Lowered(_made(padded, op.source, tensor.Pad), transpose=transpose)
    held, slicer = [*long, *layout.dims], Slicer(rw)
    tile = slicer.slice(op.source, Window.spanning(sizes), [*map(layout.order.index, long), *range(rank, len(sizes))])
    transpose = emit_transposed(rw, tile, [held.index(dim) for dim in sorted(held)])
    cropped = slicer.slice(transpose.result, Window.spanning(permuted(extents(op.dest), sorted(held))))
    rw.replace(op, [slicer.insert(cropped, op.dest, Window.whole(op.dest), sorted(held))], successor=transpose)
    return Lowered(transpose=transpose, slice=cropped.producer)


def _emit_generated(rw: Rewriter, body: Block, dest: Value) -> Op:
    """A generic that fills the destination with what the body gives for each index."""
    rank = dest.type.rank

    def compute(inside: Rewriter, _: Sequence[Value]) -> list[Value]:
        return inside.clone_body(body, [inside.emit(linalg.Index(dim)) for dim in range(rank)])

    return emit_structured(rw, [], [dest], [AffineMap.identity(rank)], ["parallel"] * rank, compute)


def lower_to_updates(op: NewlyMade, rw: Rewriter) -> tuple[Op, Op | None]:
    """Write the op as updates of a tensor.empty. Gives the last of them, and the one that writes a pad's padding."""
    rw, fill = rw.before(op), None
    if isinstance(op, tensor.Concat):
        ends = list(accumulate(extent(part, op.dim) for part in op.inputs))
        sizes = [*extents(op.inputs[0])[: op.dim], ends[-1], *extents(op.inputs[0])[op.dim + 1 :]]
        result = emit_cast(rw, emit_empty(rw, sizes, op.type.element), op.type)
        for part, start in zip(op.inputs, [ZERO, *ends]):
            result = _emit_inserted(rw, part, result, [start if dim == op.dim else 0 for dim in range(op.type.rank)])
    elif isinstance(op, tensor.FromElements):
        result = emit_empty_like(rw, op.result)
        for element, point in zip(op.elements, product(*map(range, op.type.static_shape))):
            result = rw.emit(tensor.Insert(element, result, [rw.constant(index) for index in point]))
    elif isinstance(op, tensor.Generate):
        result = _emit_generated(rw, op.body, emit_empty_like(rw, op.result)).result
    elif op.nofold and all(constant_int(amount) == 0 for amount in (*op.low, *op.high)):  # it asks for a copy
        result = rw.emit(linalg.copy(op.source, emit_empty_like(rw, op.result)))
    else:
        empty, padding = emit_empty_like(rw, op.result), emit_padding_value(rw, op)
        fill = rw.add(linalg.fill(padding, empty)) if padding else _emit_generated(rw, op.body, empty)
        result = _emit_inserted(rw, op.source, fill.result, op.low)
    rw.replace(op, last := cast(Op, result.owner))
    return last, fill


def _emit_inserted(rw: Rewriter, part: Value, dest: Value, offsets: Sequence[SizeLike]) -> Value:
    """MLIR allows no slice of a tensor without elements."""
    return dest if ZERO in extents(part) else emit_insert(rw, part, dest, offsets)


def insert_to_copy(op: tensor.SliceWrite, rw: Rewriter) -> Op:
    """Copy the source into the destination's window before inserting it, so that the move can be tiled."""
    if isinstance(op.source.owner, Op) and op.source.owner.name == linalg.COPY:
        return op.source.owner
    in_parallel = op.parent_op if isinstance(op, tensor.ParallelInsertSlice) else None
    rw = rw.before(in_parallel or op)
    window = rw.emit(tensor.ExtractSlice(op.dest, op.offsets, op.sizes, op.strides, op.source.type))
    copy = rw.add(linalg.copy(op.source, window))
    rw.update(op, source=copy.result)
    return copy
