"""Lowering packs and unpacks to pads, reshapes and transposes, and pads to fills and copies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import expression, extents
from transform_dsl.dialects import linalg, tensor
from transform_dsl.dialects.linalg import Pack, Unpack
from transform_dsl.ir import ZERO, AffineMap, Const, Expr, Op, TensorType, Value, inverse_permutation
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.bodies import emit_structured
from transform_dsl.transforms.common.reshapes import consecutive_groups, emit_collapse, emit_expand
from transform_dsl.transforms.common.slices import emit_slice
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
    axes = layout.split_axes
    empty = emit_empty(rw, permuted(extents(op.source), axes), op.source.type.element)
    transpose = emit_transpose(rw, op.source, empty, axes)
    merged = emit_collapse(rw, transpose.result, _split_groups(layout))
    cropped = emit_cropped(rw, merged, op.dest)
    result = rw.emit(linalg.copy(cropped, op.dest)) if into_dest else emit_cast(rw, cropped, op.dest.type)
    rw.replace(op, [result], successor=transpose)
    reshape, window_op = (
        _made(merged, transpose.result, tensor.CollapseShape),
        _made(cropped, merged, tensor.ExtractSlice),
    )
    return Lowered(None, reshape, transpose, window_op, empty.producer)


def lower_pad(op: tensor.Pad, rw: Rewriter) -> Op:
    """Fill a new tensor with the padding and insert the source. Returns the insertion."""
    rw = rw.before(op)
    empty = emit_empty_like(rw, op.result)
    if padding := emit_padding_value(rw, op):
        background = rw.emit(linalg.fill(padding, empty))
    else:
        rank = op.type.rank

        def compute(inside: Rewriter, _: Sequence[Value]) -> list[Value]:
            return inside.clone_body(op.body, [inside.emit(linalg.Index(dim)) for dim in range(rank)])

        background = emit_structured(rw, [], [empty], [AffineMap.identity(rank)], ["parallel"] * rank, compute).result
    has_elements = ZERO not in extents(op.source)
    insertion = cast(Op, (emit_insert(rw, op.source, background, op.low) if has_elements else background).owner)
    rw.replace(op, insertion)
    return insertion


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
