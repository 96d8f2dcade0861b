"""Steps that split a reduction into partial results."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from transform_dsl.dialects.linalg import GENERIC, Structured
from transform_dsl.recipe.declare import Done, Example, Fields, Step, option, result, results
from transform_dsl.recipe.declare.kinds import Dim
from transform_dsl.recipe.steps.tile import MATCH_MATMUL, Scheduled, exported_mapping
from transform_dsl.recipe.upstream import Upstream, no_counterpart

if TYPE_CHECKING:
    from transform_dsl.rewrite import Rewriter


def _imported_partials(fields: Fields) -> Fields:
    if fields.get("threads") and any(fields.pop("sizes", ())):
        raise no_counterpart("a partial reduction with both num_threads and tile_sizes")
    return fields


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
    for each tile. They start from the neutral element, and the original init counts once, in the merge. Each result
    must be updated by one associative and commutative op. Float sums round differently.
    """

    target: Structured = option("The reductions.")
    dims: tuple[Dim, ...] = option("The reduced dims that get partial results; by default all tiled ones.", default=())
    as_ = result("The ops that update the partial results.")
    fills = results("For each result, the op that sets its partial results to the neutral element.")
    merges = results("For each result, the `linalg.reduce` that merges them.")
    loops = results("The loops, outermost first.")

    example = Example(
        "softmax",
        "- match: {kind: reduction, contains: arith.addf, as: sum}\n- tile_reduction: {target: sum, sizes: [0, 32]}",
    )
    mlir = (_USING_FOR, _USING_FORALL, replace(_USING_FORALL, when={"loop": "for"}, direction="export"))

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.tiling.reduction import tile_reduction

        made = tile_reduction(self.target, self.schedule(self.target), rw, self.dims)
        return Done(self.summary(self.target), as_=made.op, fills=made.fills, merges=made.merges, loops=made.loops)


class SplitReduction(Step, name="split_reduction", group="Tile"):
    """Split a reduced dim into a parallel dim and a shorter reduced one, and merge the partial results afterwards.

    It makes no loops. If `factor` may not divide the dim, the last iterations become an op of their own, which
    handles to the target then hold too.
    """

    target: Structured = option("The reductions.")
    factor: int = option("The number of partial results.", minimum=1)
    dim: Dim | None = option("The dim to split; by default the first reduced one.", default=None)
    position: int = option("Where the new dim goes in the shape of the partial results.", default=0, minimum=0)
    inner_parallel: bool = option("Neighbouring elements go to different partial results.", default=False)
    as_ = result("The ops that compute the partial results.")
    empties = result("The `tensor.empty` ops that hold them.")
    fills = result("The ops that set them to the neutral element.")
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
        from transform_dsl.transforms.tiling.reduction import split_reduction

        made = split_reduction(self.target, self.factor, rw, self.dim, self.position, self.inner_parallel)
        empties = [op for fill in made.fills if (op := fill.outputs[0].producer)]
        summary = f"{self.target.name} into {self.factor} parts"
        return Done(summary, as_=made.op, empties=empties, fills=made.fills, merges=made.merges)
