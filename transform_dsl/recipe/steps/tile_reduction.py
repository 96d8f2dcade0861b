"""Steps that split a reduction into partial results."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from transform_dsl.dialects.linalg import GENERIC, Structured
from transform_dsl.recipe.declare import Done, Example, Fields, SizeRule, Step, option, result, results, size_for
from transform_dsl.recipe.declare.kinds import Dim
from transform_dsl.recipe.steps.tile import MATCH_MATMUL, Scheduled, exported_mapping
from transform_dsl.recipe.upstream import Upstream, no_counterpart

if TYPE_CHECKING:
    from transform_dsl.rewrite import Rewriter


def _imported_partials(fields: Fields) -> Fields:
    if fields.get("threads") and any(fields.pop("sizes", ())):
        raise no_counterpart("a partial reduction with both num_threads and tile_sizes")
    return fields


def _row(count: int, ops: list[Structured], others: list[Structured]) -> list[list[Structured]]:
    """A handle for each of `count` results. The last also holds the ops that only a search's bookkeeping needs."""
    return [*([op] for op in ops[: count - 1]), list(dict.fromkeys([*ops[count - 1 :], *others]))]


_TARGET_AND_DIMS = ("{target}", "reduction_dims = {dims}", "by")
_USING_FORALL = Upstream(
    "transform.structured.tile_reduction_using_forall",
    [*_TARGET_AND_DIMS, "num_threads = {threads}", "tile_sizes = {sizes}", "mapping = {mapping}"],
    results=["*fills", "as", "*merges", "loops"],  # of the loops, just the outermost
    consumes={"target": ""},
    when={"loop": "forall"},
    imported=_imported_partials,
    exported=exported_mapping,
)
_USING_FOR = replace(
    _USING_FORALL,
    op="transform.structured.tile_reduction_using_for",
    syntax=[*_TARGET_AND_DIMS, "tile_sizes = {sizes}"],
    when={"loop": "for"},
    becomes=GENERIC,
)


class TileReduction(Scheduled, name="tile_reduction", group="Tile"):
    """Tile a reduction into independent partial results, and merge them afterwards.

    In `for` loops there is a partial result for each position in a tile, which suits vectors; in a forall there is one
    for each tile. The original init counts once. Each result must be updated by an associative and commutative op or a
    subtraction, or be part of a search such as an argmax, whose ties and NaNs stay exact. Float sums round differently.
    """

    target: Structured = option("The reductions.")
    dims: tuple[Dim, ...] = option("The reduced dims that get partial results; by default all tiled ones.", default=())
    as_ = result("The ops that update the partial results.")
    fills = results("For each result, the op that gives its partial results their first values.")
    merges = results("For each result, the `linalg.reduce` that merges them.")
    loops = results("The loops, outermost first.")

    example = Example(
        "softmax",
        "- match: {kind: reduction, contains: arith.addf, as: sum}\n- tile_reduction: {target: sum, sizes: [0, 32]}",
    )
    mlir = (_USING_FOR, _USING_FORALL, replace(_USING_FORALL, when={"loop": "for"}, direction="export"))

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.reduction.partials import tile_reduction

        count = len(self.target.results)
        made = tile_reduction(self.target, self.schedule(self.target), rw, self.dims)
        passes = [made, *made.first_passes]
        return Done(
            self.summary(self.target),
            as_=[each.op for each in passes],
            fills=_row(count, made.fills, [each.fills[0] for each in made.first_passes]),
            merges=_row(count, made.merges, [each.merges[0] for each in made.first_passes]),
            loops=[list(loops) for loops in zip(*(each.loops for each in passes))],
        )


class SplitReduction(Step, name="split_reduction", group="Tile"):
    """Split a reduced dim into a parallel dim and a shorter reduced one, and merge the partial results afterwards.

    It makes no loops. If `factor` may not divide the dim, the last iterations become an op of their own, which
    handles to the target then hold too.
    """

    target: Structured = option("The reductions.")
    factor: int | SizeRule = option("The number of partial results.", minimum=1)
    dim: Dim | None = option("The dim to split; by default the first reduced one.", default=None)
    position: int = option("Where the new dim goes in the shape of the partial results.", default=0, minimum=0)
    inner_parallel: bool = option("Neighbouring elements go to different partial results.", default=False)
    as_ = result("The ops that compute the partial results.")
    empties = result("The `tensor.empty` ops that hold them.")
    fills = result("The ops that give them their first values.")
    merges = result("The ops that merge them.")

    example = Example("matmul", MATCH_MATMUL + "- split_reduction: {target: mm, factor: 4}")
    mlir = Upstream(
        "transform.structured.split_reduction",
        attributes={
            "split_factor: int": "factor",
            "insert_split_dimension: int": "position",
            "inner_parallel: unit": "inner_parallel",
        },
        results=["empties", "fills", "as", "merges"],
        becomes=GENERIC,
        origins=lambda fields, count: [],
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.analysis.symbolic import loop_extents
        from transform_dsl.transforms.reduction.partials import reduced_dim, split_reduction

        dim = reduced_dim(self.target, self.dim)
        factor = size_for(self.factor, self.target, loop_extents(self.target)[dim])
        made = split_reduction(self.target, factor, rw, dim, self.position, self.inner_parallel)
        passes = [made, *made.first_passes]
        fills = [fill for each in passes for fill in each.fills]
        return Done(
            f"{self.target.name} into {factor} parts",
            as_=[each.op for each in passes],
            empties=[op for fill in fills if (op := fill.outputs[0].producer)],
            fills=fills,
            merges=list(dict.fromkeys(merge for each in passes for merge in each.merges)),
        )
