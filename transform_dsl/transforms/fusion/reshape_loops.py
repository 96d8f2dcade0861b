"""Splitting and merging the loops of a structured op. Operands are reshaped to match, and results back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from transform_dsl.analysis.symbolic import extent, extents, linearized, loop_extents
from transform_dsl.dialects.linalg import COPY, FILL, TRANSPOSE, Structured
from transform_dsl.errors import Refused
from transform_dsl.ir import ONE, ZERO, AffineMap, Dim, Expr
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.rebuild import emit_rebuilt
from transform_dsl.transforms.common.reshapes import consecutive_groups, emit_collapse, emit_expand, groups_keeping
from transform_dsl.transforms.common.tensors import emit_cast

LoopGroup = Sequence[int]


def why_not_plain(op: Structured, loops: Sequence[int]) -> str | None:
    """A loop can be split or merged only if each map has it at most once, and not inside an expression."""
    for position, indexing in enumerate(op.maps):
        for loop in loops:
            if not indexing.is_plain_in(loop):
                return f"operand {position} uses loop {loop} in an expression or twice: {indexing}"
    return None


def why_not_mergeable(op: Structured, group: LoopGroup) -> str | None:
    listed = ", ".join(map(str, group))
    if len({op.iterators[loop] for loop in group}) > 1:
        return f"loops {listed} are not all parallel or all reductions"
    if op.iterators[group[0]] == "reduction" and not _holds_run(op.reduction_dims, group):
        return f"merging the reduction loops {listed} would change the order of accumulation"
    for position, indexing in enumerate(op.maps):
        if indexing.dims.intersection(group) and not _holds_run(indexing.positions, group):
            return f"operand {position} does not have loops {listed} side by side and in that order: {indexing}"
    return why_not_plain(op, group)


def _holds_run(items: Sequence[int | None], run: LoopGroup) -> bool:
    return run[0] in items and list(items[(start := items.index(run[0])) : start + len(run)]) == list(run)


def collapse(op: Structured, dims: LoopGroup, rw: Rewriter) -> Structured:
    """Merge the loops `dims`, outermost first, into one; or with none given, all the loops."""
    stored = op.output_maps[0].projected_dims if op.outputs and op.output_maps[0].is_permutation else None
    group = dims or stored or range(op.loop_count)
    if len(set(group)) < len(group) or not set(group) <= set(range(op.loop_count)):
        raise Refused(f"{list(group)} are not distinct loops of {op.name}", op, f"it has {op.loop_count} loops")
    if len(group) < 2:
        return op
    if reason := why_not_mergeable(op, group):
        fix = "give 'dims' of one kind, which every operand has side by side or not at all"
        raise Refused(f"cannot collapse {op.name}: {reason}", op, fix)
    return merge_loops(op, [group], rw.before(op))


def merge_loops(op: Structured, groups: Sequence[LoopGroup], rw: Rewriter) -> Structured:
    """Replace the op by one with a loop for each of the mergeable groups, and for each loop in none."""
    grouped = {loop for group in groups for loop in group}
    groups = sorted([*map(tuple, groups), *((loop,) for loop in range(op.loop_count) if loop not in grouped)])
    leaders = {group[0]: new for new, group in enumerate(groups)}
    followers = grouped - leaders.keys()
    renamed = [Dim(leaders.get(loop, 0)) for loop in range(op.loop_count)]
    maps, dim_groups = [], []
    for indexing in op.maps:
        kept = [dim for dim, loop in enumerate(indexing.positions) if loop not in followers]
        maps.append(AffineMap(len(groups), tuple(indexing.apply(renamed)[dim] for dim in kept)))
        dim_groups.append(groups_keeping(kept, len(indexing.results)))
    operands = [emit_collapse(rw, value, dims) for value, dims in zip(op.operands, dim_groups)]
    origins = [group[0] for group in groups]
    is_plain = all(indexing.is_identity or not indexing.results for indexing in op.maps) and not op.reduction_dims
    indices = delinearized(groups, loop_extents(op))
    merged = emit_rebuilt(rw, op, operands, maps, origins, indices, keeps_name=is_plain or op.name == TRANSPOSE)
    results = [
        emit_cast(rw, emit_expand(rw, result, dims, extents(init)), init.type)
        for result, init, dims in zip(merged.results, op.outputs, dim_groups[len(op.inputs) :])
    ]
    rw.replace(op, results, successor=merged)
    return merged


def delinearized(groups: Sequence[LoopGroup], sizes: Sequence[Expr]) -> list[Expr]:
    """Each old loop in terms of a new one for each group; 0 if it is in none."""
    indices = [ZERO] * len(sizes)
    for new, group in enumerate(groups):
        rest: Expr = Dim(new)
        for loop in reversed(group[1:]):
            size = ONE if sizes[loop] == ZERO else sizes[loop]  # then the body never runs
            indices[loop], rest = rest % size, rest // size
        indices[group[0]] = rest
    return indices


def split_loops(op: Structured, splits: Mapping[int, Sequence[Expr]], rw: Rewriter) -> Structured:
    """Replace the op by one in which each plain loop of `splits` is a nest of loops with those extents."""
    nests = consecutive_groups(len(splits[loop]) if loop in splits else 1 for loop in range(op.loop_count))
    origins = [loop for loop, nest in enumerate(nests) for _ in nest]
    renamed = [Dim(nest[0]) for nest in nests]
    maps, operands, dim_groups = [], [], []
    for value, indexing in zip(op.operands, op.maps):
        results: list[Expr] = []
        sizes: list[Sequence[Expr]] = []
        for dim, (loop, expr) in enumerate(zip(indexing.positions, indexing.apply(renamed))):
            results += [expr] if loop is None else map(Dim, nests[loop])
            sizes.append(splits[loop] if loop is not None and loop in splits else [extent(value, dim)])
        maps.append(AffineMap(len(origins), tuple(results)))
        dim_groups.append(consecutive_groups(map(len, sizes)))
        flat = [size for part in sizes for size in part]
        operands.append(value if len(flat) == len(sizes) else emit_expand(rw, value, dim_groups[-1], flat))
    indices = [linearized(list(map(Dim, nest)), splits.get(loop, ())) for loop, nest in enumerate(nests)]
    split = emit_rebuilt(rw, op, operands, maps, origins, indices, keeps_name=op.name in (FILL, COPY, TRANSPOSE))
    collapsed = [
        emit_cast(rw, emit_collapse(rw, result, dims), init.type)
        for result, init, dims in zip(split.results, op.outputs, dim_groups[len(op.inputs) :])
    ]
    rw.replace(op, collapsed, successor=split)
    return split
