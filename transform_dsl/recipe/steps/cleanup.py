"""Clean-ups: steps that simplify the IR and keep the schedule. It is no error if they change nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING

from transform_dsl.ir import Op
from transform_dsl.recipe.declare import Done, Example, Step, option
from transform_dsl.recipe.declare.kinds import Scope
from transform_dsl.recipe.upstream import PatternSets, RegisteredPass, without_results

if TYPE_CHECKING:
    from transform_dsl.rewrite import Rewriter

_TILED = "- match: {op: linalg.matmul, as: mm}\n- tile: {target: mm, sizes: [4, 16]}\n"


class CleanUp(Step):
    """A step that works inside its target, and reports the count of ops before and after."""

    target: Scope = option("The functions or loops to work inside.")

    def clean(self, scope: Op, rw: Rewriter) -> None:
        raise NotImplementedError

    def apply(self, rw: Rewriter) -> Done:
        before = len(self.target.walk()) - 1
        self.clean(self.target, rw)
        return Done(f"{before} ops to {len(self.target.walk()) - 1}")


class Canonicalize(CleanUp, name="canonicalize", group="Clean up", effect="may edit"):
    """Fold constants, simplify index arithmetic, make sizes static, and remove what does nothing.

    It includes `cse` and `dce`, and changes no result by a single bit. A loop that runs once or never is
    removed, and its handle dies with it.
    """

    example = Example("matmul_odd", _TILED + "- canonicalize: {}")
    mlir = (
        PatternSets(
            ["canonicalization", "tensor.fold_tensor_empty"],
            also=[
                "linalg.tiling_canonicalization",
                "scf.for_loop_canonicalization",
                "tensor.fold_tensor_subset_ops",
                "tensor.fold_tensor_subset_ops_into_vector_transfers",
                # `vectorize` writes contractions and plain transfers itself, which leaves these only tidying to do.
                "vector.cast_away_vector_leading_one_dim",
                "vector.drop_unit_dims_with_shape_cast",
                "vector.lower_masked_transfers",
                "vector.reduction_to_contract",
            ],
        ),
        PatternSets(["tensor.fold_tensor_empty"], options={"fold_single_use_only": True}, direction="import"),
        RegisteredPass("canonicalize", direction="import"),
        RegisteredPass("resolve-shaped-type-result-dims", direction="import"),
        RegisteredPass("resolve-ranked-shaped-type-result-dims", direction="import"),
    )

    def clean(self, scope: Op, rw: Rewriter) -> None:
        from transform_dsl.transforms.canonicalize import canonicalize

        canonicalize(scope, rw)


class Cse(CleanUp, name="cse", group="Clean up", effect="may edit"):
    """Replace each op by an equal earlier one. Handles move to the op that stays."""

    example = Example("dense", "- cse: {}")
    mlir = (without_results("transform.apply_cse", "to {target}"), RegisteredPass("cse", direction="import"))

    def clean(self, scope: Op, rw: Rewriter) -> None:
        from transform_dsl.transforms.cleanup.cse import cse

        cse(scope, rw)


class Dce(CleanUp, name="dce", group="Clean up", effect="may edit"):
    """Remove ops, and results of loops and branches, that nothing uses. Calls and assertions stay."""

    example = Example("dense", "- dce: {}")
    mlir = without_results("transform.apply_dce", "to {target}")

    def clean(self, scope: Op, rw: Rewriter) -> None:
        from transform_dsl.transforms.cleanup.dce import dce

        dce(scope, rw)


class Licm(Step, name="licm", group="Clean up", effect="may edit"):
    """Move loop-invariant ops out of their loops.

    An op that can trap or go out of bounds moves only out of a loop that provably runs.
    """

    target: Scope = option("The loops, or the ops that hold them.")

    example = Example("matmul", _TILED + "- licm: {}")
    mlir = (
        RegisteredPass("loop-invariant-code-motion", direction="import"),
        without_results("transform.apply_licm", "to {target}"),
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.cleanup.licm import licm

        return Done(f"ops moved: {licm(self.target, rw)}")
