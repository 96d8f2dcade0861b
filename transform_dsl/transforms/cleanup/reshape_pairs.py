"""Clean-ups of expand_shape and collapse_shape: two in a row become at most one."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis import bounds
from transform_dsl.dialects.arith import Constant
from transform_dsl.dialects.tensor import CollapseShape, ExpandShape, Groups
from transform_dsl.ir import Const, Dense, Expr, Value
from transform_dsl.rewrite import Outcome, Patterns, Rewriter
from transform_dsl.transforms.cleanup.roots import pattern_of_any
from transform_dsl.transforms.reshapes import consecutive_groups, emit_collapse, emit_expand
from transform_dsl.transforms.sizes import extents
from transform_dsl.transforms.tensors import emit_cast

Reshape = CollapseShape | ExpandShape


@pattern_of_any(CollapseShape, ExpandShape)
def trivial_reshape(op: Reshape, rw: Rewriter) -> Outcome:
    return emit_cast(rw, op.source, op.type) if op.source.type.rank == op.type.rank else None


@pattern_of_any(CollapseShape, ExpandShape)
def reshape_of_constant(op: Reshape, rw: Rewriter) -> Outcome:
    """Only where that leaves one copy of the data."""
    source = op.source.owner
    if not isinstance(source, Constant) or len(op.source.uses) != 1 or not op.type.is_static:
        return None
    held = source.value
    return rw.add(Constant(Dense(op.type, held.data))) if isinstance(held, Dense) and not held.resource else None


@pattern_of_any(CollapseShape, ExpandShape)
def reshape_of_reshape(op: Reshape, rw: Rewriter) -> Outcome:
    first = op.source.owner
    if not isinstance(first, CollapseShape | ExpandShape):
        return None
    source = first.source
    groups = _composed_groups(first, op)
    if groups is None:
        fine, coarse = sorted((source, op.result), key=lambda value: -value.type.rank)
        groups = _groups_by_size(extents(fine), extents(coarse))
    if groups is None:
        return None
    if source.type.rank >= op.type.rank:
        return emit_cast(rw, emit_collapse(rw, source, groups), op.type)
    sizes = op.sizes if isinstance(op, ExpandShape) else extents(op.result)
    return emit_cast(rw, emit_expand(rw, source, groups, sizes), op.type)


def _composed_groups(first: Reshape, second: Reshape) -> Groups | None:
    """The groups of one reshape that does the work of both, if their own groups tell."""
    if isinstance(first, CollapseShape) and isinstance(second, CollapseShape):
        return _nested(first.groups, second.groups)
    if isinstance(first, ExpandShape) and isinstance(second, ExpandShape):
        return _nested(second.groups, first.groups)
    if isinstance(first, ExpandShape):
        fine, coarse = sorted((first.groups, second.groups), key=len, reverse=True)
        return _regrouped(fine, coarse)
    if first.groups == second.groups and _has_one_split(first.source, second.result, first.groups):
        return consecutive_groups([1] * second.type.rank)
    return None


def _nested(inner: Groups, outer: Groups) -> Groups:
    return tuple(tuple(dim for member in group for dim in inner[member]) for group in outer)


def _regrouped(fine: Groups, coarse: Groups) -> Groups | None:
    """Which of the `fine` groups make up each `coarse` one, if none straddles two."""
    starts = {group[0] for group in fine}
    if any(group[0] not in starts for group in coarse):
        return None
    return consecutive_groups(len(starts.intersection(group)) for group in coarse)


def _has_one_split(first: Value, second: Value, groups: Groups) -> bool:
    """Whether each group's product leaves its sizes no choice but to be the same in both tensors."""
    shape = first.type.shape
    is_determined = all(sum(shape[dim] is None for dim in group) <= 1 for group in groups)
    return shape == second.type.shape and is_determined and 0 not in shape


def _groups_by_size(fine: Sequence[Expr], coarse: Sequence[Expr]) -> Groups | None:
    """Runs of `fine` sizes whose products are provably the `coarse` ones. Unit dims at the end join the last run."""
    lengths, remaining = [], list(fine)
    for size in coarse:
        length = 0
        product: Expr = Const(1)
        while not (length and bounds.equal(product, size)):
            if not remaining:
                return None
            product, length = product * remaining.pop(0), length + 1
        lengths.append(length)
    if any(size != Const(1) for size in remaining):
        return None
    return consecutive_groups([*lengths[:-1], lengths[-1] + len(remaining)] if lengths else [])


RESHAPE_PAIRS = Patterns(trivial_reshape, reshape_of_constant, reshape_of_reshape)
