"""Clean-ups of expand_shape and collapse_shape: two in a row become at most one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import extent, extents
from transform_dsl.dialects.arith import Constant
from transform_dsl.dialects.tensor import CollapseShape, ExpandShape, Groups
from transform_dsl.ir import Const, Dense, Expr
from transform_dsl.rewrite import Outcome, Patterns, Rewriter
from transform_dsl.transforms.common.reshapes import Reshape, consecutive_groups, emit_collapse, emit_expand
from transform_dsl.transforms.common.tensors import emit_cast


def trivial_reshape(op: Reshape, rw: Rewriter) -> Outcome:
    return emit_cast(rw, op.source, op.type) if op.source.type.rank == op.type.rank else None


def reshape_of_constant(op: Reshape, rw: Rewriter) -> Outcome:
    """Reshape the data of a constant that has no other user."""
    source = op.source.owner
    if not isinstance(source, Constant) or len(op.source.uses) != 1 or not op.type.is_static:
        return None
    held = source.value
    return rw.add(Constant(replace(held, type=op.type))) if isinstance(held, Dense) else None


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
    """The groups of one reshape that does the work of both, if their groups alone determine them."""
    if isinstance(first, CollapseShape) and isinstance(second, CollapseShape):
        return _nested(first.groups, second.groups)
    if isinstance(first, ExpandShape) and isinstance(second, ExpandShape):
        return _nested(second.groups, first.groups)
    if isinstance(first, ExpandShape):
        fine, coarse = sorted((first.groups, second.groups), key=len, reverse=True)
        return _regrouped(fine, coarse)
    return _resplit(first, second) if isinstance(second, ExpandShape) else None


def _nested(inner: Groups, outer: Groups) -> Groups:
    return tuple(tuple(dim for member in group for dim in inner[member]) for group in outer)


def _regrouped(fine: Groups, coarse: Groups) -> Groups | None:
    """Which of the `fine` groups make up each `coarse` one, if none straddles two."""
    starts = {group[0] for group in fine}
    if any(group[0] not in starts for group in coarse):
        return None
    return consecutive_groups(len(starts.intersection(group)) for group in coarse)


def _resplit(collapse: CollapseShape, expand: ExpandShape) -> Groups | None:
    """The groups between two splits of the same dims, if one split refines the other in each."""
    sides = [(collapse.source, collapse.groups), (expand.result, expand.groups)]
    (fine, fine_groups), (coarse, coarse_groups) = sorted(sides, key=lambda side: -side[0].type.rank)
    lengths: list[int] = []
    for many, few in zip(fine_groups, coarse_groups):
        shape = [fine.type.shape[dim] for dim in many]
        if len(few) == 1:
            lengths.append(len(many))
        elif shape == [coarse.type.shape[dim] for dim in few] and shape.count(None) <= 1 and 0 not in shape:
            lengths += [1] * len(many)  # the product leaves one unknown size no choice
        elif runs := _groups_by_size([extent(fine, dim) for dim in many], [extent(coarse, dim) for dim in few]):
            lengths += map(len, runs)
        else:
            return None
    return consecutive_groups(lengths) if lengths else None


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
