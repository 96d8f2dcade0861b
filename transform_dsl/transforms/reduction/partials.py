"""Turning a reduction into independent partial ones, and a last op that merges them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.analysis.combiners import merging_kind, updates_of
from transform_dsl.analysis.searches import NoSearch, Search, match_search
from transform_dsl.analysis.symbolic import SizeLike, Term, extents
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.dialects.arith import lanewise
from transform_dsl.dialects.linalg import GENERIC, IteratorKind, Structured, fill, is_fill
from transform_dsl.dialects.scalar_ops import combining_op, neutral_element
from transform_dsl.dialects.scf import Loop
from transform_dsl.errors import Refused
from transform_dsl.ir import ONE, ZERO, AffineMap, Const, Dim, Expr, Value, tensor_type
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.bodies import emit_structured
from transform_dsl.transforms.common.rebuild import emit_rebuilt
from transform_dsl.transforms.common.reshapes import consecutive_groups, emit_expand
from transform_dsl.transforms.common.sizes import emit_size
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty
from transform_dsl.transforms.reduction.searches import add_positions, cut_off_at_nan, merge_winners
from transform_dsl.transforms.tiling.nest import Nest, Plan, Schedule, check_no_race
from transform_dsl.transforms.tiling.split import split
from transform_dsl.transforms.tiling.structured import StructuredTiling, shift_indices


class Partial(NamedTuple):
    fills: list[Structured]  # one for each result, as are the merges
    op: Structured
    merges: list[Structured]
    loops: list[Loop]
    first_passes: list[Partial]  # they find the first NaN for a search


def tile_reduction(op: Structured, schedule: Schedule, rw: Rewriter, dims: Sequence[int] = ()) -> Partial:
    """Tile the op so that each of the tiled `dims` (by default, all that it reduces) has partial results.

    In `for` loops there is one for each place in a tile; in a forall, one for each tile.
    """
    tiling = StructuredTiling(op)
    plan = Plan(tiling, schedule)
    tiled = [cut.dim for cut in plan.cuts]
    spread = [dim for dim in dict.fromkeys(dims or sorted(tiling.accumulating_dims())) if dim in tiled]
    merging = _Merging(op, spread)
    tiling.check_tile(plan.any_tile())
    if schedule.parallel:
        check_no_race(tiling, [dim for dim in plan.split_dims if dim not in spread])
    else:
        serial = {*spread, *(cut.dim for cut in plan.cuts if plan.tile_size(cut) == ONE)}
        tiling.check_order([*plan.split_dims, *(dim for dim in range(op.loop_count) if dim not in serial)])

    first_passes = [tile_reduction(finder, schedule, rw, spread) for finder in merging.prepare(rw)]
    rw, tiling = rw.before(op), StructuredTiling(op)
    plan = Plan(tiling, schedule)
    plan.make_sizes_positive(rw)
    cuts = dict(zip(tiled, plan.cuts))
    if schedule.parallel:
        lengths = [plan.tile_count(cuts[dim]) for dim in spread]
    else:
        lengths = [plan.tile_size(cuts[dim]) if dim in plan.split_dims else tiling.extents[dim] for dim in spread]
    fills = [merging.emit_start(rw, index, out.type.rank, lengths) for index, out in enumerate(op.outputs)]
    nest = Nest(plan, [start.result for start in fills], rw)
    piece = _emit_partial_tile(tiling, nest, dict(zip(cuts, nest.loops[0].inductions)), spread, schedule.parallel)
    rw.map_loops(op, piece, range(op.loop_count))
    merges = merging.finish(rw, "linalg.reduce", piece, nest.close())
    return Partial(fills, piece, merges, nest.loops, first_passes)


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
    for index, result in enumerate(piece.results):
        nest.write(index, result, windows[index], kept[index])
    return piece


def split_reduction(
    op: Structured, factor: int, rw: Rewriter, dim: int, position: int = 0, inner: bool = False
) -> Partial:
    """Split a reduced dim into a parallel one of length `factor` and a shorter reduced one, with no loops.

    The parallel one is the slower of the two, or with `inner` the faster. It is dim `position` of the partial results.
    Iterations that `factor` does not divide go to an op of their own, after the merge.
    """
    _check_split(op, factor, dim, position)
    _Merging(op, [dim])
    if not bounds.is_multiple(length := StructuredTiling(op).extents[dim], factor):
        StructuredTiling(op).check_order([dim, *range(op.loop_count)])
        head, *tails = split(op, dim, emit_size(rw.before(op), length // factor * factor), rw)
        assert isinstance(head, Structured)
        op = head
        for tail in tails:
            rw.note(f"{factor} may not divide dim {dim}, so the last iterations are an op of their own", tail)
    merging = _Merging(op, [dim])
    first_passes = [split_reduction(finder, factor, rw, dim, position, inner) for finder in merging.prepare(rw)]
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
    fills = [merging.emit_start(rw, index, position, [factor]) for index in range(len(op.outputs))]
    for indices in (indexing.apply(loops) for indexing in op.output_maps):
        maps.append(AffineMap(len(origins), (*indices[:position], Dim(new), *indices[position:])))
    outputs = [start.result for start in fills]
    loops[dim] = pair[0][0] * pair[1][1] + pair[1][0]
    piece = emit_rebuilt(rw, op, [*inputs, *outputs], maps, origins, loops)
    return Partial(fills, piece, merging.finish(rw, GENERIC, piece, piece.results), [], first_passes)


def reduced_dim(op: Structured, dim: int | None) -> int:
    """The dim, which the op must reduce; by default the first that it does."""
    if dim is None and not op.reduction_dims:
        raise Refused(f"{op.name} has no reduction", op, "use `tile`, or aim at an op that `kind: reduction` finds")
    dim = op.reduction_dims[0] if dim is None else dim
    if dim not in op.reduction_dims:
        raise Refused(f"dim {dim} of {op.name} is not a reduction", op, f"name one of {op.reduction_dims}")
    return dim


def _check_split(op: Structured, factor: int, dim: int, position: int) -> None:
    if 0 < (size := bounds.upper_bound(StructuredTiling(op).extents[dim]) or 0) < factor:
        raise Refused(
            f"dim {dim} of {op.name} has at most {size} elements, too few for {factor} parts",
            op,
            "choose a smaller factor",
        )
    if any(dim in index.dims and index != Dim(dim) for indexing in op.maps for index in indexing.results):
        raise Refused(f"{op.name} indexes an operand by an expression of dim {dim}", op, "use `tile_reduction`")
    if position > (rank := min(out.type.rank for out in op.outputs)):
        cause = f"a result of {op.name} has {rank} dims, so no new one can go at {position}"
        raise Refused(cause, op, f"give a position from 0 to {rank}")


class _Merging:
    """How the partial results of each output start and merge. Making one edits nothing, and refuses if they cannot."""

    def __init__(self, op: Structured, dims: Sequence[int]) -> None:
        if not dims:
            raise Refused(f"no dim that {op.name} reduces is tiled", op, f"give a size to one of {op.reduction_dims}")
        for output, indexing in enumerate(op.output_maps):
            if kept := sorted(indexing.dims.intersection(dims)):
                raise Refused(f"result {output} of {op.name} is not reduced along dim {kept[0]}", op, "`tile` that dim")
        self._op = op
        self._spread: dict[int, range] = {}  # by output, the dims that its partial results add to it
        self._positions: list[int] = []
        self._match()

    def _match(self) -> None:
        op = self._op
        self._kinds = {output: kind for output in range(len(op.outputs)) if (kind := merging_kind(op, output))}
        others = [output for output in range(len(op.outputs)) if output not in self._kinds]
        try:
            self._search = match_search(op, others) if others else Search({}, [])
            if len({(op.output_maps[output], op.outputs[output].type.shape) for output in others}) > 1:
                raise NoSearch(f"results {others} depend on each other, but differ in their maps or shapes")
        except NoSearch as obstacle:
            raise Refused(
                f"partial results of {op.name} cannot be merged: {obstacle}",
                op,
                "`tile` that dim with `for` loops, which keeps the order",
            ) from None

    def prepare(self, rw: Rewriter) -> list[Structured]:
        """Edit the op so that its partial results hold all that the merge needs. Gives new ops to be split alike."""
        op, finders = self._op, []
        used = {result.index for result in op.results if result.uses}
        for choice in self._search.choices:
            if choice.ends_at_nan and used.intersection(choice.outputs):
                finders.append(cut_off_at_nan(op, self._search, choice, rw))
                rw.note(
                    f"result {choice.outputs[0]} stays as it is from the first NaN on, so a first pass finds that", op
                )
        if finders:
            self._match()
        self._positions = add_positions(op, self._search, rw)
        for output in self._kinds:  # flags such as `nsw` and `ninf` may not hold for partial results
            for update, _ in updates_of(op, output) or ():
                rw.update(update, fastmath=None, overflow=None)
        return finders

    def emit_start(self, rw: Rewriter, output: int, position: int, lengths: Sequence[SizeLike]) -> Structured:
        """The first values of an output's partial results, which have dims of these lengths at `position`."""
        init, self._spread[output] = self._op.outputs[output], range(position, position + len(lengths))
        shape, element = extents(init), init.type.element
        dest = emit_empty(rw, [*shape[:position], *lengths, *shape[position:]], element)
        if output in self._kinds:
            return rw.add(fill(rw.constant(neutral_element(self._kinds[output], element), element), dest))
        if is_fill(init.owner):
            return rw.add(fill(init.owner.inputs[0], dest))
        maps = _maps(dest, self._spread[output])[::-1]
        return emit_structured(rw, [init], [dest], maps, ["parallel"] * dest.type.rank, lambda _, pair: pair[:1])

    def finish(self, rw: Rewriter, name: str, piece: Structured, partials: Sequence[Value]) -> list[Structured]:
        """Replace the op by merges of the partial results into its inits. Gives the merge of each output."""
        op, merges, values = self._op, dict[int, Structured](), dict[int, Value]()
        bodies: dict[tuple[int, ...], Callable[[Rewriter, Sequence[Value]], Sequence[Value]]]
        bodies = {(output,): partial(_combine, kind) for output, kind in self._kinds.items()}
        if self._search.terms:
            bodies[tuple(self._search.terms)] = partial(merge_winners, op, self._search, self._positions)
        for outputs, body in bodies.items():
            dims, inits = self._spread[outputs[0]], [op.outputs[output] for output in outputs]
            inputs = [_emit_as_static(rw, partials[output], init, dims) for output, init in zip(outputs, inits)]
            maps = [indexing for indexing in _maps(inputs[0], dims) for _ in outputs]
            kinds: list[IteratorKind] = ["reduction" if dim in dims else "parallel" for dim in range(maps[0].dim_count)]
            merge = emit_structured(rw, inputs, inits, maps, kinds, body, name)
            merges |= dict.fromkeys(outputs, merge)
            values |= dict(zip(outputs, merge.results))
        rw.replace(op, [values[output] for output in sorted(values)], successor=piece)
        return [merges[output] for output in sorted(merges)]


def _combine(kind: str, inside: Rewriter, pair: Sequence[Value]) -> list[Value]:
    return [inside.emit(lanewise(combining_op(kind, pair[0].type.element), *pair))]


def _maps(partials: Value, dims: Sequence[int]) -> list[AffineMap]:
    """The maps of partial results and of their merged result, which lacks `dims`."""
    rank = partials.type.rank
    return [AffineMap.identity(rank), AffineMap.projection(rank, (dim for dim in range(rank) if dim not in dims))]


def _emit_as_static(rw: Rewriter, partials: Value, init: Value, dims: Sequence[int]) -> Value:
    """The partial results, static where the init is: linalg.reduce wants a size static on both sides or on neither."""
    kept = iter(init.type.shape)
    shape = [size if dim in dims else next(kept) for dim, size in enumerate(partials.type.shape)]
    return emit_cast(rw, partials, tensor_type(shape, init.type.element))
