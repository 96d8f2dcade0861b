"""Emitting tensor.expand_shape and tensor.collapse_shape, and working with their groups of dims."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import count, islice

from transform_dsl.analysis.symbolic import SizeLike
from transform_dsl.dialects.shapes import collapsed_shape
from transform_dsl.dialects.tensor import Cast, CollapseShape, ExpandShape, ExtractSlice, Groups
from transform_dsl.ir import TensorType, Value, tensor_type
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.tensors import emit_cast, emit_sizes

Reshape = CollapseShape | ExpandShape
View = Reshape | ExtractSlice | Cast  # elements of its source, under other indices


def consecutive_groups(lengths: Iterable[int]) -> Groups:
    """Lengths 2, 1 give ((0, 1), (2,))."""
    dims = count()
    return tuple(tuple(islice(dims, length)) for length in lengths)


def groups_keeping(kept: Sequence[int], rank: int) -> Groups:
    """The groups that drop all of `rank` dims but the `kept` ones. The dropped dims must have size 1."""
    ends = [*kept[1:], rank]
    return tuple(tuple(range(start, end)) for start, end in zip([0, *ends], ends)) if kept else ()


def emit_collapse(rw: Rewriter, source: Value, groups: Groups) -> Value:
    """The source with each group of dims merged into one. A merged size is static if all its parts are."""
    if len(groups) == source.type.rank:
        return source
    type = TensorType(collapsed_shape(source.type.shape, groups), source.type.element)
    return rw.emit(CollapseShape(source, groups, type))


def emit_expand(rw: Rewriter, source: Value, groups: Groups, sizes: Sequence[SizeLike]) -> Value:
    """The source with dim i split into the dims `groups[i]`. `sizes` is the shape of the result.

    MLIR wants a dim static exactly where its whole group is, so the source is cast to match if need be.
    """
    emitted = emit_sizes(rw, sizes)
    for group, size in zip(groups, source.type.shape):
        if len(group) == 1 and size is not None:
            emitted[group[0]] = size
    type = tensor_type(emitted, source.type.element)
    source = emit_cast(rw, source, TensorType(collapsed_shape(type.shape, groups), type.element))
    return source if len(groups) == len(sizes) else rw.emit(ExpandShape(source, groups, emitted, type))
