"""The clean-ups of vector ops."""

from __future__ import annotations

from transform_dsl.dialects import vector
from transform_dsl.dialects.arith import Arith, uniform_constant
from transform_dsl.rewrite import EDITED, Outcome, Patterns, Rewriter
from transform_dsl.transforms.vectorize.transfers import TRANSFER_PATTERNS
from transform_dsl.transforms.vectorize.values import emit_broadcast, emit_part, fills, mask_sizes, splat_source

_Move = vector.Broadcast | vector.ShapeCast | vector.Transpose | vector.Extract | vector.ExtractStridedSlice


def moved_splat(op: _Move, rw: Rewriter) -> Outcome:
    """Fold a shuffle of a splat into a splat, and one that changes nothing into its source."""
    source = op.source
    if source.type == op.result.type and not isinstance(op, vector.Transpose):
        return source
    splat = uniform_constant(source) or splat_source(source)
    return None if splat is None or splat is source else emit_broadcast(rw, splat, op.result.type)


def two_in_a_row(op: vector.Broadcast | vector.ShapeCast, rw: Rewriter) -> Outcome:
    """Merge two broadcasts, or two shape casts."""
    inner, kind = op.source.owner, type(op)
    return rw.add(kind(inner.source, op.type)) if isinstance(inner, kind) else None


def transpose_of_transpose(op: vector.Transpose, rw: Rewriter) -> Outcome:
    if list(op.permutation) == sorted(op.permutation):
        return op.source
    if not isinstance(inner := op.source.owner, vector.Transpose):
        return None
    return rw.add(vector.Transpose(inner.source, [inner.permutation[dim] for dim in op.permutation]))


def part_of_insertion(op: vector.ExtractStridedSlice, rw: Rewriter) -> Outcome:
    if not isinstance(op.source.owner, vector.InsertStridedSlice):
        return None
    offsets = (*op.offsets, *[0] * (op.source.type.rank - len(op.offsets)))
    return emit_part(rw, op.source, offsets, op.result.type.static_shape)


def select_by_full_mask(op: Arith, rw: Rewriter) -> Outcome:
    if op.name != "arith.select" or not isinstance(op.inputs[0].owner, vector.CreateMask | vector.ConstantMask):
        return None
    sizes = mask_sizes(op.inputs[0])
    return op.inputs[1] if sizes is not None and fills(sizes, op.type.static_shape) else None


def full_mask(op: vector.Mask, rw: Rewriter) -> Outcome:
    sizes = mask_sizes(op.mask)
    if sizes is None or not fills(sizes, op.mask.type.static_shape):
        return None
    rw.replace(op, rw.inline(op.body, []))
    return EDITED


VECTOR_CANONICAL = Patterns(
    moved_splat,
    two_in_a_row,
    transpose_of_transpose,
    part_of_insertion,
    select_by_full_mask,
    full_mask,
    TRANSFER_PATTERNS,
)
