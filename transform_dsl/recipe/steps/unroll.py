"""Steps that vectorize, unroll and hoist."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Literal, get_args

from transform_dsl.dialects.scf import For, Forall
from transform_dsl.errors import BadInput, Refused, counted
from transform_dsl.ir import Op
from transform_dsl.recipe.declare import (
    Done,
    Example,
    Fields,
    NoEffect,
    SizeRule,
    Step,
    StepContext,
    option,
    result,
    size_for,
)
from transform_dsl.recipe.declare.kinds import OneOrMore, Ops, PerDim, Scope
from transform_dsl.recipe.upstream import ISOLATED_OPS, KEPT, PatternSets, RegisteredPass, Upstream, without_results

if TYPE_CHECKING:
    from transform_dsl.rewrite import Rewriter

_TILED_MATMUL = """\
- match: {op: linalg.matmul, as: mm}
- tile: {target: mm, sizes: [4, 16, 1], loops: [rows, cols, depth]}
"""


def _imported_vectorize(fields: Fields) -> Fields:
    if 0 in fields.get("sizes", ()):
        raise BadInput("MLIR cannot make a vector of size 0", fix="give a size for each dim")
    return fields


class Vectorize(Step, name="vectorize", group="Unroll"):
    """Turn small ops into vector ops, and keep their values in registers.

    It takes structured ops with any scalar body, convolutions and pools, pack, unpack and pad. It forms contractions,
    masks ragged tiles, folds slices into transfers, forwards writes to reads and hoists accumulators out of loops.
    Handles to loops survive. No vector has more than 4,096 lanes, so tile first.
    """

    target: Ops | None = option(
        "The ops, which must all vectorize. A function or a loop, and by default each function, stands for the ops "
        "in it; the report then names those that stay scalar.",
        default=None,
    )
    sizes: PerDim[int] = option(
        "Lanes for each dim of the op, no fewer than its extent; 0 takes its extent or upper bound.",
        default=(),
        minimum=0,
    )

    example = Example("matmul", _TILED_MATMUL + "- vectorize: {}")
    mlir = (
        Upstream(
            "transform.structured.vectorize_children_and_apply_patterns",
            results=["target"],
            attributes={"vectorize_nd_extract: unit": KEPT, "vectorize_padding: unit": KEPT},
            holds=ISOLATED_OPS,
        ),
        without_results(
            "transform.structured.vectorize",
            "{target}",
            "vector_sizes {sizes}",
            attributes={"vectorize_nd_extract: unit": KEPT, "create_named_contraction: unit": KEPT},
            consumes={"target": ""},
            imported=_imported_vectorize,
        ),
    )

    @classmethod
    def erases_target(cls, fields: Fields, may_hold_containers: bool) -> bool:
        return not may_hold_containers

    def run(self, context: StepContext) -> Done:
        from transform_dsl.transforms.vectorize.vectorize import vectorize

        done, left = vectorize(self.target or [context.module], context.rw, self.sizes)
        for op, refusal in left.items():
            context.rw.note(f"left scalar: {refusal.cause}" + (f"; {refusal.fix}" if refusal.fix else ""), op)
        if not done:
            raise NoEffect("no op can be vectorized", fix="tile the ops first" if left else None)
        return Done(", ".join(name if n == 1 else f"{n} {name}" for name, n in Counter(done).items()))


class Unrolling(Step):
    target: Ops = option("The `scf.for` loops. Inner ones are unrolled before those around them.")
    factor: int | SizeRule | None = option(
        "Copies of the body; by default, one for each iteration.", default=None, minimum=1
    )
    remainder = result("The loops that run the iterations left over.")

    @classmethod
    def erases_target(cls, fields: Fields, may_hold_containers: bool) -> bool:
        return fields.get("factor") is None

    def factors(self) -> dict[For, int | None]:
        """The factor of each loop, inner loops first."""
        from transform_dsl.analysis.work import trip_count
        from transform_dsl.transforms.unroll.unroll import innermost_first

        loops = [op for op in self.target if isinstance(op, For)]
        if other := next((op for op in self.target if not isinstance(op, For)), None):
            fix = "use `forall_to_for` first" if isinstance(other, Forall) else "name the loops with `tile`'s `loops`"
            raise Refused(f"only an scf.for can be unrolled, not {other.name}", other, fix)
        if self.factor == 1:
            raise NoEffect("a factor of 1 leaves the loop as it is", fix="use a larger factor, or 'optional: true'")
        factors = {
            loop: size_for(self.factor, loop, trip_count(*loop.ranges[0])) if self.factor else None for loop in loops
        }
        return {loop: factors[loop] for loop in innermost_first(factors)}

    def done(self, outcomes: list[tuple[For | None, For | None]]) -> Done:
        remainders = [remainder for _, remainder in outcomes if remainder is not None and remainder.parent is not None]
        factor = self.factor if isinstance(self.factor, int) else "its rule"
        extent = f"by {factor}" if any(main for main, _ in outcomes) else "in full"
        rest = f", with {counted(len(remainders), 'remainder loop')}" if remainders else ""
        return Done(f"{counted(len(outcomes), 'loop')} {extent}{rest}", remainder=remainders)


class Unroll(Unrolling, name="unroll", group="Unroll"):
    """Repeat a loop's body, so that the loop runs fewer times or not at all.

    A remainder loop runs what is left over, and the bounds may be dynamic. A loop with no more iterations than the
    factor is unrolled in full. Handles to the ops in the body die. No loop may grow past 50,000 ops.
    """

    example = Example("matmul", _TILED_MATMUL + "- vectorize: {}\n- unroll: {target: depth, factor: 4}")
    mlir = without_results(
        "transform.loop.unroll",
        attributes={"factor: int": "factor"},
        consumes={"target": ""},
        requires={"factor": "give the loop's trip count as 'factor'"},
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.unroll.unroll import unroll

        return self.done([unroll(loop, factor, rw) for loop, factor in self.factors().items()])


class UnrollAndJam(Unrolling, name="unroll_and_jam", group="Unroll"):
    """Unroll a loop, and merge the copies of the loops inside it.

    This interleaves the iterations. So they may touch the same elements of a carried tensor only at the same point of
    the inner loops, whose bounds must be the same in all of them.
    """

    example = Example("matmul", _TILED_MATMUL + "- vectorize: {}\n- unroll_and_jam: {target: cols, factor: 2}")
    # Import only: MLIR cannot jam a loop with results, and every loop on tensors has some.
    mlir = replace(Unroll.mlir, op="transform.loop.unroll_and_jam", direction="import")

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.unroll.jam import check_jam, unroll_and_jam

        factors = self.factors()
        for loop in factors:
            check_jam(loop)
        return self.done([unroll_and_jam(loop, factor, rw) for loop, factor in factors.items()])


class Coalesce(Step, name="coalesce", group="Unroll"):
    """Merge a loop and those nested directly in it into one loop, which runs the iterations in the same order.

    The bounds may be dynamic, but the same in every iteration. Handles to the inner loops die.
    """

    target: For = option("The outermost loops.")
    depth: int | None = option("How many loops to merge; by default, as many as can be.", default=None, minimum=2)
    as_ = result("The merged loops.")

    example = Example("matmul", _TILED_MATMUL + "- coalesce: {target: rows, depth: 2}")
    mlir = Upstream("transform.loop.coalesce")

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.unroll.coalesce import coalesce

        return Done(f"{coalesce(self.target, self.depth, rw)} loops", as_=self.target)


class UnrollVector(Step, name="unroll_vector", group="Unroll"):
    """Split vector ops into pieces of a native shape.

    It takes transfers, contractions, reductions, elementwise ops, outer products, transposes, broadcasts, gathers and
    masks, and keeps accumulators and masks. Where the shape does not divide, the last piece is smaller. An op that
    is no larger than the shape, or has fewer dims, stays as it is.
    """

    target: Ops = option("The vector ops.")
    shape: tuple[int | SizeRule, ...] = option(
        "The size of a piece, aligned on the last dims: of the result, of a reduction's source, or of a contraction's "
        "loops.",
        minimum=1,
    )
    order: tuple[int, ...] = option("The dims in which pieces are visited, slowest first.", default=(), minimum=0)
    as_ = result("The pieces.")

    example = Example(
        "matmul",
        _TILED_MATMUL + "- vectorize: {}\n- match: {op: vector.contract, as: product}\n"
        "- unroll_vector: {target: product, shape: [1, 8, 1]}",
    )

    @classmethod
    def check(cls, fields: Fields) -> None:
        if fields.get("shape") in ([], ()):
            raise BadInput("'shape' is empty", fix="give a size for at least the last dim, such as [8]")

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.unroll.vectors import unroll_vectors

        pieces: list[Op] = unroll_vectors(self.target, [partial(size_for, size) for size in self.shape], self.order, rw)
        shape = "x".join(str(size) if isinstance(size, int) else "?" for size in self.shape)
        if all(op.parent is not None for op in self.target):
            raise NoEffect(f"no op is larger than {shape} and has as many dims", self.target[0], "use a smaller shape")
        return Done(f"{counted(len(pieces), 'piece')} of at most {shape}", as_=pieces)


_Lowered = Literal[
    "contract", "outerproduct", "multi_reduction", "transpose", "broadcast", "shape_cast", "mask", "transfer"
]


def _strategies(name: str, op: str, key: str, strategies: dict[str, str]) -> list[PatternSets]:
    """A pattern set for each value of MLIR's `lowering_strategy`, which the field `key` stands for."""
    return [
        PatternSets([f"vector.{name}"], options={"lowering_strategy": theirs}, when={"ops": [op], key: ours})
        for theirs, ours in strategies.items()
    ]


class LowerVector(Step, name="lower_vector", group="Unroll", effect="may edit"):
    """Write vector ops as simpler ones, down to arithmetic on rows, and extractions and insertions.

    It is for IR that goes on to another compiler. Native code needs no such step, and lowers contractions as `auto`
    does. Masks are kept. Handles to the lowered ops die.
    """

    target: Scope = option("The vector ops, or the functions or loops that hold them.")
    ops: OneOrMore[_Lowered] = option(
        "The kinds of op to lower, also where another lowering makes them; by default, all. A `transfer` loses its "
        "permutation, and a `mask` is a create_mask or constant_mask.",
        default=(),
    )
    contraction: Literal["auto", "outer_products", "dot_products", "elementwise"] = option(
        "What a contraction becomes. `auto` gives multiply-adds, or dot products if the result's rows are short. "
        "`elementwise` is for reduced dims of size 1. Where a strategy does not fit, a loop is unrolled first.",
        default="auto",
    )
    reduction: Literal["elementwise", "reductions"] = option(
        "Whether a multi_reduction combines whole rows, or becomes a vector.reduction for each result.",
        default="elementwise",
    )
    transpose: Literal["elements", "shuffle"] = option(
        "Whether a transpose moves its elements one by one, or by one shuffle.", default="elements"
    )

    example = Example("matmul", _TILED_MATMUL + "- vectorize: {}\n- lower_vector: {contraction: outer_products}")
    mlir = (
        *_strategies(
            "lower_contraction",
            "contract",
            "contraction",
            {"outerproduct": "outer_products", "dot": "dot_products", "parallelarith": "elementwise"},
        ),
        *_strategies(
            "lower_multi_reduction",
            "multi_reduction",
            "reduction",
            {"innerparallel": "elementwise", "innerreduction": "reductions"},
        ),
        *_strategies(
            "lower_transpose",
            "transpose",
            "transpose",
            {"eltwise": "elements", "shuffle_1d": "shuffle", "shuffle_16x16": "shuffle"},
        ),
        *(
            PatternSets([f"vector.lower_{op}"], when={"ops": [op]})
            for op in ("outerproduct", "broadcast", "shape_cast")
        ),
        PatternSets(
            ["vector.lower_masks", "vector.materialize_masks"], ["vector.lower_create_mask"], when={"ops": ["mask"]}
        ),
        PatternSets(["vector.transfer_permutation_patterns"], when={"ops": ["transfer"]}),
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.lowering.lower import Strategies, lower_vectors

        strategies = Strategies(self.contraction, self.reduction, self.transpose)
        counts = lower_vectors(self.target, self.ops or get_args(_Lowered), strategies, rw)
        return Done(", ".join(f"{count} {kind}" for kind, count in counts.items()) or "nothing to lower")


class Hoist(Step, name="hoist", group="Unroll"):
    """Move loop-invariant slices and vector transfers out of their loops.

    A slice that each iteration reads and writes is read before the loop, carried by it, and written after it.
    Handles to loops survive. `vectorize` does this for its own accumulators.
    """

    target: Scope = option("The loops, or the functions whose loops, to hoist from.")

    example = Example("matmul", _TILED_MATMUL + "- hoist: {}")
    mlir = (
        RegisteredPass("loop-invariant-subset-hoisting", direction="import"),
        without_results("transform.loop.hoist_loop_invariant_subsets"),
    )

    def apply(self, rw: Rewriter) -> None:
        from transform_dsl.transforms.vectorize.hoist import hoist

        hoist(self.target, rw)


class Prefetch(Step, name="prefetch", group="Unroll"):
    """Fetch the weights that a loop's next iteration reads, a little in each innermost step of the present one.

    It serves vector reads of constants whose parts are read one after another, as packed panels are. It adds
    `memref.prefetch` ops, which change no value. They pin the loops, so make it the last step.
    """

    target: Scope = option("The loops, or the functions whose outermost loops, to fetch for.")
    least_bytes: int = option("Pass over a constant of which one iteration reads less.", default=2048, minimum=1)

    example = Example(
        "torch/mlp",
        "- match: {kind: contraction, as: mm}\n"
        "- include: {file: parts/products, inputs: {products: mm}, params: {cols: 4}}\n"
        "- prefetch: {least_bytes: 64}",
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.unroll.prefetch import prefetch

        return Done(counted(prefetch(self.target, self.least_bytes, rw), "stream"))
