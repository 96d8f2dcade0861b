"""Emitting the vector ops that only move lanes. A scalar counts as a vector of shape ()."""

from __future__ import annotations

from collections.abc import Sequence
from operator import add, sub

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import SizeLike, expression, watch
from transform_dsl.dialects import vector
from transform_dsl.dialects.arith import lanewise, uniform_constant
from transform_dsl.dialects.misc import Poison
from transform_dsl.ir import I1, Const, Expr, Scalar, ScalarType, Type, Value, VectorType
from transform_dsl.ir.affine import number
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.sizes import emit_value


def lanes_type(shape: Sequence[int], element: ScalarType) -> Type:
    return VectorType(tuple(shape), element) if shape else element


def is_poison(value: Value) -> bool:
    return isinstance(value.owner, Poison)


def splat_source(value: Value) -> Value | Scalar | None:
    """The one number in all lanes of a vector: a scalar value, or a constant."""
    if isinstance(value.type, ScalarType):
        return value
    if isinstance(op := value.owner, vector.Broadcast) and isinstance(op.source.type, ScalarType):
        return op.source
    return uniform_constant(value)


def emit_broadcast(rw: Rewriter, source: Value | Scalar, type: Type) -> Value:
    if isinstance(source, Scalar):
        return rw.constant(source, type)
    if source.type == type:
        return source
    known = uniform_constant(source)
    return rw.emit(vector.Broadcast(source, type)) if known is None else rw.constant(known, type)


def emit_reshape(rw: Rewriter, value: Value, shape: Sequence[int]) -> Value:
    """The same lanes in the same order."""
    if value.type.shape == tuple(shape) and (shape or value.type is value.type.element):
        return value
    type = lanes_type(shape, value.type.element)
    if (splat := splat_source(value)) is not None:
        return emit_broadcast(rw, splat, type)
    return rw.emit(vector.ShapeCast(value, type) if shape else vector.Extract(value, [0] * value.type.rank))


def emit_reordered(rw: Rewriter, value: Value, have: Sequence[int], want: Sequence[int]) -> Value:
    """The vector with its dims in another order. Both orders are lists of the same labels."""
    if tuple(have) == tuple(want) and have:
        return value
    permutation = [have.index(label) for label in want]
    shape = value.type.static_shape
    moved = [dim for dim in permutation if shape[dim] != 1]
    if moved == sorted(moved):
        return emit_reshape(rw, value, [shape[dim] for dim in permutation])
    return rw.emit(vector.Transpose(value, permutation))


def emit_part(rw: Rewriter, value: Value, offsets: Sequence[int], shape: Sequence[int]) -> Value:
    """A box of a vector. It looks through insert_strided_slice ops, since MLIR 22 folds an extract of one wrongly."""
    if tuple(shape) == value.type.shape:
        return value
    overlaps = []
    while isinstance(insert := value.owner, vector.InsertStridedSlice):
        inserted = (1,) * (value.type.rank - insert.value.type.rank) + insert.value.type.static_shape
        starts = list(map(max, offsets, insert.offsets))
        ends = map(min, map(add, offsets, shape), map(add, insert.offsets, inserted))
        common = list(map(sub, ends, starts))
        if min(common) > 0:
            piece = emit_reshape(rw, insert.value, inserted)
            piece = emit_part(rw, piece, list(map(sub, starts, insert.offsets)), common)
            if common == list(shape):
                part = piece
                break
            overlaps.append((piece, list(map(sub, starts, offsets))))
        value = insert.dest
    else:
        splat, type = splat_source(value), lanes_type(shape, value.type.element)
        part = emit_broadcast(rw, splat, type) if splat else rw.emit(vector.ExtractStridedSlice(value, offsets, shape))
    for piece, place in reversed(overlaps):
        part = rw.emit(vector.InsertStridedSlice(piece, part, place))
    return part


def mask_sizes(mask: Value) -> list[Expr] | None:
    """How many leading lanes of each dim the mask keeps. A size may lie outside the vector's."""
    watch(mask)
    if isinstance(mask.owner, vector.CreateMask | vector.ConstantMask):
        return [expression(size) for size in mask.owner.sizes] if mask.type.rank else None
    known = uniform_constant(mask)
    return None if known is None else [Const(lanes * known.bits) for lanes in mask.type.static_shape]


def fills(sizes: Sequence[SizeLike], shape: Sequence[int]) -> bool:
    return all(map(bounds.at_most, map(number, shape), sizes))


def emit_mask(rw: Rewriter, sizes: Sequence[SizeLike], shape: Sequence[int]) -> Value | None:
    """The mask that keeps the leading `sizes` lanes, or None if that is all of them."""
    if fills(sizes, shape):
        return None
    kept = [lanes if fills([size], [lanes]) else size for size, lanes in zip(sizes, shape)]
    return rw.emit(vector.CreateMask([emit_value(rw, size) for size in kept], VectorType(tuple(shape), I1)))


def emit_blend(rw: Rewriter, sizes: Sequence[SizeLike], inside: Value, outside: Value | Scalar) -> Value:
    """`inside` in the leading `sizes` lanes, and `outside`, which may be a scalar, in the others."""
    is_free = isinstance(outside, Value) and is_poison(outside)
    mask = None if is_free else emit_mask(rw, sizes, inside.type.static_shape)
    if mask is None:
        return inside
    return rw.emit(lanewise("arith.select", mask, inside, emit_broadcast(rw, outside, inside.type)))
