"""Turning a reduction into independent partial ones, and a last op that merges them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.analysis.combiners import Combiner, match_combiner
from transform_dsl.analysis.symbolic import SizeLike, Term, extents
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.dialects.arith import lanewise
from transform_dsl.dialects.linalg import GENERIC, IteratorKind, Structured, fill
from transform_dsl.dialects.scalar_ops import neutral_element
from transform_dsl.dialects.scf import Loop
from transform_dsl.errors import Refused
from transform_dsl.ir import ONE, ZERO, AffineMap, Const, Dim, Expr, Value, tensor_type
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.bodies import emit_structured
from transform_dsl.transforms.common.rebuild import emit_rebuilt
from transform_dsl.transforms.common.reshapes import consecutive_groups, emit_expand
from transform_dsl.transforms.common.sizes import emit_size
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty
from transform_dsl.transforms.tiling.nest import Nest, Plan, Schedule, check_no_race
from transform_dsl.transforms.tiling.split import split
from transform_dsl.transforms.tiling.structured import StructuredTiling, shift_indices


class Partial(NamedTuple):
    fills: list[Structured]  # one for each result, as are the merges
    op: Structured
    merges: list[Structured]
    loops: list[Loop]


def tile_reduction(op: Structured, schedule: Schedule, rw: Rewriter, dims: Sequence[int] = ()) -> Partial:
    """Tile the op so that each of the tiled `dims` (by default, all that it reduces) has partial results.

    In `for` loops there is one for each place in a tile; in a forall, one for each tile.
    """
    tiling = StructuredTiling(op)
    plan = Plan(tiling, schedule)
    tiled = [cut.dim for cut in plan.cuts]
    spread = [dim for dim in dict.fromkeys(dims or sorted(tiling.accumulating_dims())) if dim in tiled]
    combiners = _checked_combiners(op, spread)
    tiling.check_tile(plan.any_tile())
    if schedule.parallel:
        check_no_race(tiling, [dim for dim in plan.split_dims if dim not in spread])

    rw = rw.before(op)
    plan.make_sizes_positive(rw)
    cuts = dict(zip(tiled, plan.cuts))
    if schedule.parallel:
        lengths = [plan.tile_count(cuts[dim]) for dim in spread]
    else:
        lengths = [plan.tile_size(cuts[dim]) if dim in plan.split_dims else tiling.extents[dim] for dim in spread]
    fills = [_emit_neutral(rw, [*extents(out), *lengths], combiner) for out, combiner in zip(op.outputs, combiners)]
    nest = Nest(plan, [neutral.result for neutral in fills], rw)
    piece = _emit_partial_tile(tiling, nest, dict(zip(cuts, nest.loops[0].inductions)), spread, schedule.parallel)
    partials = nest.close()
    merges = [
        _emit_merge(rw, "linalg.reduce", partial, out, range(out.type.rank, partial.type.rank), combiner)
        for partial, out, combiner in zip(partials, op.outputs, combiners)
    ]
    rw.map_loops(op, piece, range(op.loop_count))
    rw.replace(op, [merge.result for merge in merges], successor=piece)
    return Partial(fills, piece, merges, nest.loops)


def _emit_partial_tile(
    tiling: StructuredTiling, nest: Nest, threads: dict[int, Value], spread: Sequence[int], is_parallel: bool
) -> Structured:
    op, slicer, tile = tiling.op, nest.slicer, nest.tile
    places = tuple(Span(Term(threads[dim]), ONE) if is_parallel else Span(ZERO, tile[dim].size) for dim in spread)
    windows = [Window(tiling.result_window(index, tile) + places) for index in range(len(op.outputs))]
    kept = [range(out.type.rank) if is_parallel else None for out in op.outputs]
    dests = [slicer.slice(*parts) for parts in zip(nest.carried, windows, kept)]
    piece = slicer.rw.add(op.copy_with(inputs=tiling.input_tiles(tile, slicer), outputs=dests))
    if not is_parallel:
        maps = [AffineMap(op.loop_count, (*m.results, *map(Dim, spread))) for m in op.output_maps]
        iterators = ["parallel" if dim in spread else kind for dim, kind in enumerate(op.iterators)]
        slicer.rw.update(piece, name=GENERIC, options=(), maps=[*op.input_maps, *maps], iterators=iterators)
    shift_indices(piece, tile, slicer)
    _drop_flags(piece, slicer.rw)
    for index, result in enumerate(piece.results):
        nest.write(index, result, windows[index], kept[index])
    return piece


def split_reduction(
    op: Structured, factor: int, rw: Rewriter, dim: int | None = None, position: int = 0, inner: bool = False
) -> Partial:
    """Split a reduced dim into a parallel one of length `factor` and a shorter reduced one, with no loops.

    The parallel one is the slower of the two, or with `inner` the faster. It is dim `position` of the partial results.
    Iterations that `factor` does not divide go to an op of their own, after the merge.
    """
    dim = _checked_split(op, factor, dim, position)
    _checked_combiners(op, [dim])
    if not bounds.is_multiple(length := StructuredTiling(op).extents[dim], factor):
        head, *tails = split(op, dim, emit_size(rw.before(op), length // factor * factor), rw)
        assert isinstance(head, Structured)
        op = head
        for tail in tails:
            rw.note(f"{factor} may not divide dim {dim}, so the last iterations are an op of their own", tail)
    combiners = _checked_combiners(op, [dim])
    rest = StructuredTiling(op).extents[dim] // factor
    new = dim + 1 if inner else min(position, op.loop_count)
    origins = [*range(new), None, *range(new, op.loop_count)]
    loops: list[Expr] = [Dim(origins.index(old)) for old in range(op.loop_count)]
    pair = [(loops[dim], rest), (Dim(new), Const(factor))][:: 1 if inner else -1]

    rw = rw.before(op)
    inputs, maps = [], []
    for value, indexing in zip(op.inputs, op.input_maps):
        parts = [
            pair if old == Dim(dim) else [(index, size)]
            for old, index, size in zip(indexing.results, indexing.apply(loops), extents(value))
        ]
        sizes = [size for part in parts for _, size in part]
        inputs.append(
            emit_expand(rw, value, consecutive_groups(map(len, parts)), sizes) if dim in indexing.dims else value
        )
        maps.append(AffineMap(len(origins), tuple(index for part in parts for index, _ in part)))
    fills = []
    for out, indexing, combiner in zip(op.outputs, op.output_maps, combiners):
        indices, shape = indexing.apply(loops), extents(out)
        fills.append(_emit_neutral(rw, [*shape[:position], factor, *shape[position:]], combiner))
        maps.append(AffineMap(len(origins), (*indices[:position], Dim(new), *indices[position:])))
    outputs = [neutral.result for neutral in fills]
    loops[dim] = pair[0][0] * pair[1][1] + pair[1][0]
    piece = emit_rebuilt(rw, op, [*inputs, *outputs], maps, origins, loops)
    _drop_flags(piece, rw)
    merges = [
        _emit_merge(rw, GENERIC, partial, out, [position], combiner)
        for partial, out, combiner in zip(piece.results, op.outputs, combiners)
    ]
    rw.replace(op, [merge.result for merge in merges], successor=piece)
    return Partial(fills, piece, merges, [])


def _checked_split(op: Structured, factor: int, dim: int | None, position: int) -> int:
    if dim is None and not op.reduction_dims:
        raise Refused(f"{op.name} has no reduction", op)
    dim = op.reduction_dims[0] if dim is None else dim
    if dim not in op.reduction_dims:
        raise Refused(f"dim {dim} of {op.name} is not a reduction", op, f"name one of {op.reduction_dims}")
    if 0 < (size := bounds.upper_bound(StructuredTiling(op).extents[dim]) or 0) < factor:
        raise Refused(
            f"dim {dim} of {op.name} has at most {size} elements, too few for {factor} parts",
            op,
            "choose a smaller factor",
        )
    if any(dim in index.dims and index != Dim(dim) for indexing in op.maps for index in indexing.results):
        raise Refused(f"{op.name} indexes an operand by an expression of dim {dim}", op, "use `tile_reduction`")
    if position > (rank := min(out.type.rank for out in op.outputs)):
        raise Refused(f"a result of {op.name} has {rank} dims, so no new one can go at {position}", op)
    return dim


def _checked_combiners(op: Structured, dims: Sequence[int]) -> list[Combiner]:
    if not dims:
        raise Refused(f"no dim that {op.name} reduces is tiled", op, f"give a size to one of {op.reduction_dims}")
    combiners = []
    for output, indexing in enumerate(op.output_maps):
        if kept := sorted(indexing.dims.intersection(dims)):
            raise Refused(f"result {output} of {op.name} is not reduced along dim {kept[0]}", op)
        if (combiner := match_combiner(op, output)) is None:
            raise Refused(
                f"result {output} of {op.name} is not updated by one associative and commutative op, "
                "so partial results cannot be merged",
                op,
                "`tile` that dim with `for` loops, which keeps the order",
            )
        combiners.append(combiner)
    return combiners


def _drop_flags(piece: Structured, rw: Rewriter) -> None:
    """Drop flags such as `nsw` and `ninf` from the combiners: they may not hold for partial results."""
    for update in piece.body.yielded:
        assert update.producer is not None
        rw.update(update.producer, fastmath=None, overflow=None)


def _emit_neutral(rw: Rewriter, shape: Sequence[SizeLike], combiner: Combiner) -> Structured:
    element = combiner.op.type.element
    dest = emit_empty(rw, shape, element)
    return rw.add(fill(rw.constant(neutral_element(combiner.kind, element), element), dest))


def _emit_merge(
    rw: Rewriter, name: str, partial: Value, init: Value, dims: Sequence[int], combiner: Combiner
) -> Structured:
    """Reduce the partial results into the original init, which thus counts once."""

    def combine(inside: Rewriter, pair: Sequence[Value]) -> list[Value]:
        return [inside.emit(lanewise(combiner.op.name, *pair))]

    rank = partial.type.rank
    kept = iter(init.type.shape)  # linalg.reduce wants a size static on both sides or on neither
    shape = [size if dim in dims else next(kept) for dim, size in enumerate(partial.type.shape)]
    partial = emit_cast(rw, partial, tensor_type(shape, init.type.element))
    maps = [AffineMap.identity(rank), AffineMap.projection(rank, (dim for dim in range(rank) if dim not in dims))]
    iterators: list[IteratorKind] = ["reduction" if dim in dims else "parallel" for dim in range(rank)]
    return emit_structured(rw, [partial], [init], maps, iterators, combine, name)
