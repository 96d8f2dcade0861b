"""Folding pads, slices and transposes into packs and unpacks."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import extents
from transform_dsl.dialects import tensor
from transform_dsl.dialects.arith import constant_int, same_scalar
from transform_dsl.dialects.linalg import Pack, Structured, Unpack
from transform_dsl.ir import Op, Value, inverse_permutation
from transform_dsl.rewrite import EDITED, Outcome, Patterns, Rewriter, apply_patterns
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty_like, emit_padding_value
from transform_dsl.transforms.layout.canonical import relayout_of_splat, slice_of_unpack
from transform_dsl.transforms.layout.layouts import (
    Layout,
    emit_pack,
    emit_unpack,
    is_only_reader,
    padded_dims,
    transposition,
)


def fold_packs(scope: Op, rw: Rewriter) -> int:
    """Fold to a fixed point, and return the number of folds."""
    return apply_patterns(scope, FOLD_PACKS, rw).rewrites


def _is_private(source: Value, op: Op) -> bool:
    """Whether only the op reads the tensor, so that folding its producer into the op saves that work."""
    return source.block is op.parent and is_only_reader(op, source)


def _replace(op: Op, relayout: Op, new: Pack | Unpack, rw: Rewriter) -> Outcome:
    """Replace the op by `new`, which also takes the handles of the pack or unpack that it stands for."""
    rw.follow(relayout, new)
    rw.replace(op, [emit_cast(rw, new.result, op.result.type)], successor=new)
    return EDITED


def _transpose_before(op: Pack | Unpack) -> tuple[Value, tuple[int, ...]] | None:
    """The input and permutation of the transpose that only this op reads."""
    transpose = op.source.owner
    if not isinstance(transpose, Structured) or (permutation := transposition(transpose)) is None:
        return None
    return (transpose.inputs[0], permutation) if _is_private(op.source, op) else None


def pack_of_pad(op: Pack, rw: Rewriter) -> Outcome:
    """Fold a pad that only fills up the last tiles into the pack's own padding."""
    pad, layout = op.source.owner, Layout.of(op)
    if not isinstance(pad, tensor.Pad) or pad.nofold or (value := pad.uniform_value) is None:
        return None
    if any(constant_int(low) != 0 for low in pad.low) or not _is_private(op.source, op):
        return None
    if op.padding and padded_dims(op) and not same_scalar(op.padding, value):
        return None
    if not all(map(bounds.equal, layout.tile_counts(extents(pad.source)), layout.tile_counts(extents(op.source)))):
        return None
    return rw.add(op.copy_with(source=pad.source, padding=emit_padding_value(rw, pad)))


def _transposed(layout: Layout, permutation: Sequence[int]) -> Layout | None:
    """The layout after a transpose of the packed tensor, unless that mixes outer dims and tiles."""
    rank = len(layout.order)
    outer, inner = permutation[:rank], [axis - rank for axis in permutation[rank:]]
    return layout.transposed(outer, inner) if all(axis >= 0 for axis in inner) else None


def pack_of_transpose(op: Pack, rw: Rewriter) -> Outcome:
    if not (found := _transpose_before(op)):
        return None
    source, permutation = found
    return _replace(op, op, emit_pack(rw, source, Layout.of(op).renamed(permutation), op.padding), rw)


def unpack_of_transpose(op: Unpack, rw: Rewriter) -> Outcome:
    if not (found := _transpose_before(op)):
        return None
    source, permutation = found
    layout = _transposed(Layout.of(op), inverse_permutation(permutation))
    return emit_unpack(rw, source, op.dest, layout) if layout else None


def transpose_of_relayout(op: Structured, rw: Rewriter) -> Outcome:
    if (permutation := transposition(op)) is None or not _is_private(op.inputs[0], op):
        return None
    producer = op.inputs[0].owner
    if isinstance(producer, Unpack):
        renamed = Layout.of(producer).renamed(inverse_permutation(permutation))
        return _replace(op, producer, emit_unpack(rw, producer.source, op.outputs[0], renamed), rw)
    if isinstance(producer, Pack) and (layout := _transposed(Layout.of(producer), permutation)):
        return _replace(op, producer, emit_pack(rw, producer.source, layout, producer.padding), rw)
    return None


def relayout_of_empty(op: Pack | Unpack, rw: Rewriter) -> Outcome:
    if not isinstance(op.source.owner, tensor.Empty) or (isinstance(op, Pack) and op.padding):
        return None
    return op.dest if isinstance(op.dest.owner, tensor.Empty) else emit_empty_like(rw, op.dest)


FOLD_PACKS = Patterns(
    relayout_of_splat,
    pack_of_pad,
    slice_of_unpack,
    pack_of_transpose,
    unpack_of_transpose,
    transpose_of_relayout,
    relayout_of_empty,
)
