"""Steps that move ops into the loops of their neighbours, and out of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from transform_dsl.dialects.linalg import Pack, Softmax
from transform_dsl.dialects.scf import For, Forall
from transform_dsl.dialects.tensor import Pad
from transform_dsl.errors import BadInput, Refused, counted
from transform_dsl.ir import Op
from transform_dsl.recipe.declare import Done, Example, Fields, Step, listed, option, result, results
from transform_dsl.recipe.declare.kinds import OneOrMore, OpNames, Ops
from transform_dsl.recipe.steps.tile import MATCH_MATMUL, Tiling, count_loops, imported_sizes
from transform_dsl.recipe.upstream import REBUILT_BY_TILING, Upstream

if TYPE_CHECKING:
    from transform_dsl.rewrite import Rewriter

_VIEWS = ["tensor.extract_slice", "tensor.cast", "tensor.expand_shape", "tensor.collapse_shape"]
_MATCH_RELU = "- match: {contains: arith.maximumf, op: linalg.generic, as: relu}\n"


def _imported_fuse(fields: Fields) -> Fields:
    """MLIR fuses no softmax, and fuses across views only with apply_cleanup."""
    stops = {"stop_at": [Softmax.name] + ([] if fields.pop("cleanup", False) else _VIEWS)}
    loop = {"loop": "forall"} if fields.pop("forall", False) else {}
    if len(order := fields.get("order", ())) > len(fields.get("sizes", ())):
        raise BadInput(f"the interchange {order} is longer than the tile sizes", fix="give a size for each dim in it")
    return {"sizes": []} | imported_sizes(fields) | stops | loop


def _exported_fuse(fields: Fields) -> Fields:
    stops = set(listed(fields.pop("stop_at", None))) - {Softmax.name}
    if stops and stops != set(_VIEWS):
        raise BadInput("MLIR's fuse has no stop list", fix="use 'tile', and 'fuse_producer' for each op to pull in")
    return fields | {"cleanup": not stops, "forall": fields.pop("loop", "for") == "forall"}


class Fuse(Tiling, name="fuse", group="Fuse"):
    """Tile each target, and compute its producers, and theirs, tile by tile in the same loops.

    It goes on through slices, casts, reshapes, pads and concats. The producer of an init stays outside the loops that
    reduce into it. Handles follow each producer to its tile. The report names the producers that stay outside, with
    the reason, and those whose work is repeated, with the factor.
    """

    stop_at: OpNames = option("Ops of these names stay outside, and so do their producers.", default=())
    keep_out: Ops | None = option("These ops stay outside, and so do their producers.", default=None)
    shared: Literal["yield", "recompute"] = option(
        "For a producer with other users. `yield`: the loops also build its whole result, or else it stays outside. "
        "`recompute`: it is computed twice.",
        default="yield",
    )
    innermost: bool = option(
        "Put every producer in the innermost loop, even if its tile is the same in each iteration of that loop.",
        default=False,
    )
    gather: Literal["auto", "always", "never"] = option(
        "Whether to go on through a concat, or a reshape whose tiles are not aligned with the dims that it splits or "
        "merges. `auto`: for as long as no work is repeated.",
        default="auto",
    )
    avoid_recompute: bool = option("Leave a producer outside if the loops would repeat its work.", default=False)
    producers = result("The tiles of the fused producers, last first.")

    example = Example("dense", _MATCH_RELU + "- fuse: {target: relu, sizes: [32, 64]}")
    mlir = Upstream(
        "transform.structured.fuse",
        ["{target}", "tile_sizes {sizes}", "interchange {order}"],
        attributes={"apply_cleanup: unit": "cleanup", "use_forall: unit": "forall"},
        results=["as", "*loops"],
        any_order=True,
        implies={"shared": "recompute", "innermost": True, "gather": "never"},
        count=lambda fields: 1 if fields.get("forall") else count_loops(fields),
        moves_others=True,
        drops_attributes=REBUILT_BY_TILING,
        imported=_imported_fuse,
        exported=_exported_fuse,
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.fusion.tile_and_fuse import Policy, tile_and_fuse

        outside, recompute = set(self.keep_out or ()), self.shared == "recompute"
        policy = Policy(self.stop_at, outside, recompute, self.innermost, self.gather, self.avoid_recompute)
        fused = tile_and_fuse(self.target, self.schedule(self.target), rw, policy)
        summary = f"{self.summary(self.target)}, with {counted(len(fused.producers), 'producer')}"
        return self.finish(summary, fused.op, fused.loops, rw, producers=fused.producers)


class FuseProducer(Step, name="fuse_producer", group="Fuse"):
    """Compute each target inside a loop, on just the part that one iteration of that loop reads.

    Targets that feed each other may come in any order. An op that cannot be tiled, or that is read whole, is copied
    into the loop as it is.
    """

    target: Ops = option("The producers.")
    into: Ops = option("The loops. Each producer goes into those that read it.")
    shared: Literal["yield", "recompute", "mlir"] = option(
        "For a producer with other users. `yield`: the loop also builds its whole result, if it can. `recompute`: it "
        "is computed twice. `mlir`: as `yield` for a generic in a forall, and as `recompute` otherwise.",
        default="yield",
    )
    innermost: bool = option("Compute a tile at each slice that reads it, in whichever inner loop.", default=False)
    as_ = result("The tiles of the producers.")

    example = Example(
        "dense",
        MATCH_MATMUL + "- producer: {target: mm, operand: -1, as: zero}\n"
        "- tile: {target: mm, sizes: {m: 32, n: 64}, loops: [rows, columns]}\n"
        "- fuse_producer: {target: zero, into: columns}",
    )
    mlir = Upstream(
        "transform.structured.fuse_into_containing_op",
        ["{target}", "into {into}"],
        results=["as", "into"],
        single=["into"],
        drops_attributes=REBUILT_BY_TILING,
        implies={"shared": "mlir", "innermost": True},
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.fusion.producer import fuse_producers

        loops = {op for op in self.into if isinstance(op, For | Forall)}
        if other := next((op for op in self.into if op not in loops), None):
            fix = "tile that op, and name one of its 'loops'"
            raise Refused(f"'into' needs a loop, but holds {other.name}", other, fix)
        names = ", ".join(dict.fromkeys(op.name for op in self.target))
        return Done(names, as_=fuse_producers(self.target, loops, rw, self.shared, self.innermost))


class FuseConsumer(Step, name="fuse_consumer", group="Fuse"):
    """Apply each target, which uses a loop's result, to each finished tile inside that loop.

    The loop must write each element at most once. In a nest whose inner loops reduce, the target goes just after those.
    Reshapes between the loop and the target are crossed. What does not depend on the loop's tiles, such as the borders
    of a pad, is computed before the loop.
    """

    target: Op = option("The consumers: structured ops, pack, unpack, softmax, pad, concat or reshapes.")
    into: OneOrMore[For | Forall] = option(
        "The loop, or the loops of a nest, outermost first. By default, the loop that gives an operand.", default=()
    )
    keep_results: bool = option("Keep a result of the loop even if nothing uses it afterwards.", default=False)
    borders: bool = option(
        "For a pad after a forall: the tiles at the edges fill the borders beside them, in the loop.", default=False
    )
    as_ = result("The tiles of the consumers.")
    loops = results("The loops of `into`.")

    example = Example(
        "dense",
        MATCH_MATMUL + "- consumers: {target: mm, as: bias}\n"
        "- tile: {target: mm, sizes: {m: 32, n: 64}, loops: [rows, columns]}\n"
        "- fuse_consumer: {target: bias, into: [rows, columns]}",
    )
    mlir = Upstream(
        "transform.test.fuse_consumer",
        ["{target}", "into ({*into})"],
        results=["as", "*loops"],
        implies={"keep_results": True},
        consumes={"target": "as", "into": "loops"},
        single=["target", "into"],
        requires={"into": "name all loops of the nest in 'into'"},
        count=lambda fields: len(listed(fields.get("into"))),
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.fusion.consumer import fuse_consumer

        into = self.into[-1] if self.into else None
        piece = fuse_consumer(self.target, into, rw, self.keep_results, self.borders)
        return Done(self.target.name, as_=piece, loops=self.into)


class FuseSibling(Step, name="fuse_sibling", group="Fuse"):
    """Merge a loop into another of the same kind and range, if neither uses the other's results."""

    target: For | Forall = option("The loop that is merged away.")
    into: For | Forall = option("The loop that gains its body and its results.")
    as_ = result("The merged loop.")

    example = Example(
        "torch/attention",
        "- match: {op: linalg.transpose, index: 2, as: first}\n"
        "- match: {op: linalg.transpose, index: 3, as: second}\n"
        "- tile: {target: first, threads: [0, 2], loops: [a]}\n"
        "- tile: {target: second, threads: [0, 2], loops: [b]}\n"
        "- fuse_sibling: {target: a, into: b}",
    )
    mlir = Upstream(
        "transform.loop.fuse_sibling",
        ["{target}", "into {into}"],
        consumes={"target": "as", "into": "as"},
        single=["target", "into"],
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.fusion.sibling import fuse_sibling

        fuse_sibling(self.target, self.into, rw)
        return Done(f"two {self.into.name} loops", as_=self.into)


class HoistLayout(Step, name="hoist_layout", group="Layout"):
    """Move packs and pads out of loops, so that each tile is packed or padded once.

    The tiles go into a buffer that has one more dim for each of those loops that they depend on. The slices and other
    ops that compute a target's source move with it. A tensor that the loops update stays packed or padded through
    them, and gets its plain layout back afterwards.
    """

    target: Pack | Pad = option("The packs and pads.")
    loops_out: int = option("How many loops to leave, counted from the innermost; all, if there are fewer.", minimum=1)
    transpose: tuple[int, ...] = option(
        "Store each tile with its dims in this order. It is transposed back where it is read.", default=(), minimum=0
    )
    as_ = result("The packs and pads, before the loops.")
    loops = result("The new loops that fill the buffers.")
    undoings = result("For a tensor that the loops update, the unpack or slice after them.")

    example = Example(
        "matmul",
        MATCH_MATMUL + "- tile: {target: mm, sizes: {m: 8, n: 16}}\n"
        "- pack: {target: mm, sizes: {n: 16}}\n"
        "- producer: {target: mm, operand: 1, as: panel}\n"
        "- hoist_layout: {target: panel, loops_out: 2}",
    )
    mlir = Upstream(
        "transform.structured.hoist_pad",
        ["{target}", "by {loops_out} loops", ", transpose by {transpose}"],
        holds=[Pad.name],
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.fusion.hoist_layout import hoist_layout

        made = hoist_layout(self.target, self.loops_out, self.transpose, rw)
        stored = (made.loops[0] if made.loops else made.op).results[0].type
        return Done(f"{made.op.name} into a {stored}", as_=made.op, loops=made.loops, undoings=made.undoing)
