"""Steps that give ops a simpler or more usual form."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.linalg.named import DEFINITIONS
from transform_dsl.errors import counted
from transform_dsl.ir import Op
from transform_dsl.recipe.declare import Done, Example, Step, option, result
from transform_dsl.recipe.declare.kinds import OneOrMore, OpNames, Scope
from transform_dsl.recipe.steps.tile import MATCH_MATMUL
from transform_dsl.recipe.upstream import PatternSets, Upstream

if TYPE_CHECKING:
    from transform_dsl.rewrite import Rewriter


class Folding(Step):
    """A step that works on the ops inside its target, or on some kinds of them."""

    target: Scope = option("The functions or loops to work inside.")
    only: OpNames = option("Leave all ops alone but those of these names.", default=())

    def is_wanted(self, op: Op) -> bool:
        return not self.only or op.name in self.only


class FoldUnitDims(Folding, name="fold_unit_dims", group="Clean up", effect="may edit"):
    """Drop the dims of size 1 from structured ops, softmaxes, pads and concats.

    Each loop of one iteration goes, with its name. A named op keeps its name, takes that of the op which it has become
    (a batch_matmul of one batch is a matmul), or becomes a generic. Reshapes between two such ops cancel.
    """

    target: Scope = option("The ops, or the functions or loops that hold them.")
    via: Literal["reshapes", "slices"] = option(
        "How the operands lose their dims: by collapse_shape, or by rank-reducing slices, which keep an update of a "
        "tile in place.",
        default="reshapes",
    )

    example = Example("torch/conv_block", "- fold_unit_dims: {}")
    mlir = tuple(
        PatternSets(
            [f"linalg.fold_unit_extent_dims_via_{via}"], when={"via": via, "only": ["linalg.generic", "tensor.pad"]}
        )
        for via in ("reshapes", "slices")
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.simplify.unit_dims import fold_unit_dims

        return Done(counted(fold_unit_dims(self.target, rw, self.is_wanted, self.via), "op"))


class FoldConstants(Folding, name="fold_constants", group="Clean up", effect="may edit"):
    """Compute ahead of time each op whose operands are all constant, `dense_resource` weights included.

    It takes structured ops, packs, pads, reshapes, slices, concats and arithmetic. Sums keep the order of their loops.
    An op stays if its result is undefined or a NaN, or if it is a fill.
    """

    growth: int = option(
        "How many elements a new constant may have, beyond twice those of a broadcast's source or eight times those of "
        "another op's operands.",
        default=4096,
        minimum=0,
    )
    shared: bool = option("Also fold an op whose constant has other users, which keeps both copies.", default=True)

    example = Example("torch/mlp", "- fold_constants: {}")
    mlir = tuple(
        PatternSets(
            ["tensor.rewrite_as_constant"],
            options={"aggressive": True} if shared else {},
            when={"only": ["tensor.generate", "tensor.pad"], "shared": shared},
            direction="import",
        )
        for shared in (False, True)
    )

    def is_wanted(self, op: Op) -> bool:
        return super().is_wanted(op) and (self.shared or all(len(v.uses) == 1 for v in op.operands[:1] if v.type.rank))

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.constants.fold import fold_constants

        return Done(counted(fold_constants(self.target, rw, self.is_wanted, self.growth), "op"))


_Rule = Literal["inputs", "adds", "empties", "slices", "reshapes", "pads"]
_PRODUCTS = " ".join(name for name, row in DEFINITIONS.items() if row.formula == "product" and row.loops.islower())
_SLICES = "tensor.extract_slice tensor.insert_slice tensor.parallel_insert_slice"


def _rule(name: str, rule: _Rule, only: str, **details: Any) -> PatternSets:
    """A pattern set as one rule of `simplify`, kept to the ops that MLIR's patterns start from."""
    return PatternSets([name], when={"rules": [rule], "only": only.split()}, direction="import", **details)


class Simplify(Folding, name="simplify", group="Clean up", effect="may edit"):
    """Apply rewrites that `canonicalize` leaves out, because they change which ops there are to schedule.

    | Rule | Does |
    |---|---|
    | `inputs` | Drops the inputs of a generic that it ignores, or reads twice |
    | `adds` | Starts a sum, such as a matmul, from the tensor that is added to it afterwards, not from zero |
    | `empties` | Makes a slice, reshape, concat, pack or unpack of tensor.empty an empty tensor |
    | `slices` | Merges slices with each other, and with reshapes of unit dims |
    | `reshapes` | Moves a slice above the reshape that it reads |
    | `pads` | Lets vector transfers run out of bounds, in place of a pad at the end of its dims |
    """

    rules: OneOrMore[_Rule] = option("The rules; by default, all.", default=())

    example = Example("torch/attention", "- simplify: {rules: [inputs, slices]}")
    mlir = (
        _rule("linalg.erase_unnecessary_inputs", "inputs", "linalg.generic"),
        _rule("linalg.fold_add_into_dest", "adds", f"linalg.add linalg.contract {_PRODUCTS}"),
        *(
            _rule("linalg.fold_pack_unpack_into_empty", "empties", "linalg.pack linalg.unpack", options=options)
            for options in ({}, {"fold_single_use_only": True})
        ),
        _rule("linalg.pad_vectorization", "pads", "vector.transfer_read tensor.extract_slice tensor.insert_slice"),
        _rule("tensor.fold_tensor_subset_ops", "slices", _SLICES),  # `canonicalize` does the rest of its work
        _rule("tensor.merge_consecutive_insert_extract_slice", "slices", _SLICES),
        _rule("tensor.bubble_up_extract_slice", "reshapes", "tensor.extract_slice"),
        _rule("tensor.drop_redundant_insert_slice_rank_expansion", "slices", _SLICES),
        _rule("tensor.reassociative_reshape_folding", "slices", f"{_SLICES} tensor.collapse_shape tensor.expand_shape"),
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.simplify.rules import simplify

        return Done(counted(simplify(self.target, self.rules, self.is_wanted, rw), "rewrite"))


class Specialize(Step, name="specialize", group="Tile", effect="may edit"):
    """Turn generics into the named linalg ops that they amount to. It is the inverse of `generalize`.

    The loops and the inputs may be in any order, and dim names follow. A named op stays as it is.
    """

    target: Structured = option("The structured ops.")
    as_ = result("The named ops.")

    example = Example("matmul", MATCH_MATMUL + "- generalize: {target: mm}\n- specialize: {target: mm}")
    # Import only: MLIR knows fewer names, and drops the transposition of a matmul's operand.
    mlir = Upstream("transform.structured.specialize", becomes="linalg.*", direction="import")

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.simplify.specialize import specialize

        named = specialize(self.target, rw)
        return Done(named.name, as_=named)
