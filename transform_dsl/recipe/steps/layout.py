"""Steps that pack tensors, and that move, fold and lower packs."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from transform_dsl.dialects import linalg
from transform_dsl.dialects.linalg import Structured
from transform_dsl.errors import BadInput, Refused, counted
from transform_dsl.ir import Size
from transform_dsl.recipe.declare import Done, Example, Fields, NoEffect, Step, StepContext, option, result
from transform_dsl.recipe.declare.kinds import Dim, OneOrMore, Ops, PerDim, Scope
from transform_dsl.recipe.steps.tile import MATCH_MATMUL
from transform_dsl.recipe.upstream import (
    ANY_LINALG,
    ISOLATED_OPS,
    PatternSets,
    RegisteredPass,
    Upstream,
    no_counterpart,
)

if TYPE_CHECKING:
    from transform_dsl.rewrite import Rewriter


class Padding(Step):
    """A step that may add iterations to a structured op."""

    target: Structured = option("The structured ops.")
    padding: float | tuple[float | Literal["auto"], ...] = option(
        "The padding value, for all operands or for each. One that would change the result is refused. "
        "By default it is worked out from the body; where no value will do, the body is masked. "
        "A zero takes the sign that keeps the result.",
        default=(),
    )

    @property
    def padding_values(self) -> list[float | None]:
        if not isinstance(self.padding, tuple):
            return [self.padding] * len(self.target.operands)
        return [None if isinstance(value, str) else value for value in self.padding]


def _imported_pack(fields: Fields) -> Fields:
    if not any(fields.get("sizes", ())):
        raise no_counterpart("a pack whose sizes are all 0", "use transform.structured.generalize, which does the same")
    return fields


class Pack(Padding, name="pack", group="Layout"):
    """Split loops into tiles, and lay the operands out tile by tile.

    The op becomes a linalg.generic between packs and unpacks. Its loops keep their names and now count tiles; the
    loop inside the tiles of `m` is `m_inner`. Sizes need not divide.
    """

    sizes: PerDim[Size] = option("Tile size per dim; 0 leaves it unpacked.", minimum=0)
    operand: OneOrMore[int] = option(
        "Pack only these operands, counted from 0; -1 is the last. The others are just reshaped.", default=()
    )
    outer_order: tuple[Dim, ...] = option(
        "The order of these dims among each operand's outer dims: `[n, k]` makes panels of a matmul's B.", default=()
    )
    inner_order: tuple[Dim, ...] = option("The order of the dims inside a tile, outermost first.", default=())
    as_ = result("The packed ops.")
    packs = result("The new packs, in the order of the operands.")
    unpacks = result("The new unpacks.")

    example = Example("matmul", MATCH_MATMUL + "- pack: {target: mm, sizes: {n: 16}, operand: 1, outer_order: [n, k]}")
    mlir = Upstream(
        "transform.structured.pack",
        ["{target}", "packed_sizes = {sizes}"],
        becomes=linalg.GENERIC,
        origins=lambda fields, count: [*range(count), *(i for i, size in enumerate(fields["sizes"]) if size != 0)],
        imported=_imported_pack,
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.layout.pack import pack

        op = self.target
        if not any(self.sizes) and not self.outer_order:
            raise NoEffect(f"every size is 0, so {op.name} is not packed", op, "give at least one dim a size")
        packed = pack(op, self.sizes, rw, self.operand, self.outer_order, self.inner_order, self.padding_values)
        packs = list(packed.packs.values())
        shapes = ", ".join(str(each.dest.type).removeprefix("tensor<").rpartition("x")[0] for each in packs)
        return Done(f"{op.name} on {shapes}" if packs else op.name, as_=packed.op, packs=packs, unpacks=packed.unpacks)


_MNK = ["m", "n", "k"]


def _imported_greedy_pack(fields: Fields) -> Fields:
    if sorted(places := fields.pop("places")) != [0, 1, 2]:
        raise BadInput(f"matmul_inner_dims_order {places} is not a permutation", fix="list 0, 1 and 2 once each")
    return fields | {"order": [_MNK[places.index(place)] for place in range(3)]}


def _exported_greedy_pack(fields: Fields) -> Fields:
    order = list(fields.pop("order", _MNK))
    return fields | {"places": [order.index(role) for role in _MNK]}


class PackGreedily(Step, name="pack_greedily", group="Layout", effect="may edit"):
    """Find a matrix product in an op's indexing maps, and pack its three loops. An op without one stays.

    Unlike the roles of `match`, this takes any body and any op: in a convolution it finds the batch, the filters and
    the channels. The three loops become the op's last, and the op a generic, as with `pack`.
    """

    target: Structured = option("The structured ops.")
    sizes: tuple[Size, ...] = option("The tile sizes of m, n and k; 0 leaves a loop unpacked.", minimum=0)
    multiple_of: tuple[int, ...] = option(
        "For m, n and k: a loop whose size is 0 becomes one tile, padded to this multiple.", default=(), minimum=0
    )
    order: tuple[Literal["m", "n", "k"], ...] = option("The order of the three loops.", default=("m", "n", "k"))
    as_ = result("The packed ops, and those that stayed.")

    example = Example("matmul_odd", MATCH_MATMUL + "- pack_greedily: {target: mm, sizes: [8, 16, 4], order: [k, m, n]}")
    mlir = Upstream(
        "transform.structured.pack_greedily",
        [
            "{target}",
            "matmul_packed_sizes = {sizes}",
            "matmul_padded_sizes_next_multiple_of = {multiple_of}",
            "matmul_inner_dims_order = {places}",
        ],
        any_order=True,
        becomes=linalg.GENERIC,
        imported=_imported_greedy_pack,
        exported=_exported_greedy_pack,
    )

    @classmethod
    def check(cls, fields: Fields) -> None:
        for key in ("sizes", "multiple_of", "order"):
            if isinstance(given := fields.get(key), list | tuple) and len(set(given) if key == "order" else given) != 3:
                raise BadInput(f"'{key}' needs one entry each for m, n and k, not {list(given)}", fix="give three")

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.analysis.matchers import contraction_dims
        from transform_dsl.transforms.layout.layouts import permuted
        from transform_dsl.transforms.simplify.relayouts import pack_matmul

        op, order, multiples = self.target, list(map(_MNK.index, self.order)), self.multiple_of or (0, 0, 0)
        self.check({"sizes": self.sizes, "multiple_of": multiples, "order": self.order})  # parameters are known now
        if both := [role for role, size, multiple in zip(_MNK, self.sizes, multiples) if size != 0 and multiple]:
            raise Refused(f"{both[0]} of {op.name} has both a size and a multiple", op, "make one of them 0")
        if len(loops := [dims[-1] for dims in (contraction_dims(op) or [])[1:] if dims]) < 3:
            return Done(f"{op.name} holds no matrix product, and stays", as_=op)
        packed = pack_matmul(op, permuted(loops, order), permuted(self.sizes, order), permuted(multiples, order), rw)
        return Done(f"{op.name} along loops {loops}", as_=packed.op)


def _imported_matmul_transpose(fields: Fields) -> Fields:
    fields.pop("lhs", None)
    return fields | {"operand": int(fields.pop("rhs", False))}


class TransposeOperand(Step, name="transpose_operand", group="Layout"):
    """Make an op read a transposed copy of one operand. For an init, the result is transposed back.

    A named op keeps its name, or takes that of the new layout, or becomes a generic. `fold_constants` then removes the
    transpose of a constant.
    """

    target: Structured = option("The structured ops.")
    operand: int = option("The operand, counted from 0; -1 is the last.")
    order: tuple[int, ...] = option(
        "Its present dims, in their new order. By default the last two swap.", default=(), minimum=0
    )
    as_ = result("The new ops.")
    transposes = result("The transposes of the operands.")

    example = Example("matmul", MATCH_MATMUL + "- transpose_operand: {target: mm, operand: 1}")
    mlir = (
        Upstream(
            "transform.structured.transpose_conv2d",
            when={"operand": 1, "order": [1, 2, 3, 0]},
            holds=["linalg.conv_2d_nhwc_fhwc", "linalg.conv_2d_nhwc_fhwc_q"],
            becomes="linalg.conv_2d_nhwc_hwcf*",
        ),
        Upstream(
            "transform.structured.transpose_matmul",
            ["{target}", "< lhs {lhs?} >", "< rhs {rhs?} >"],
            becomes="linalg.*matmul",
            imported=_imported_matmul_transpose,
            direction="import",
        ),
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.simplify.relayouts import transpose_operand

        new, transpose = transpose_operand(self.target, self.operand, self.order, rw)
        return Done(f"{new.name} on {transpose.result.type}", as_=new, transposes=transpose)


def _checked_transpose(fields: Fields) -> Fields:
    if not fields.get("packed_op") or not fields.keys() & {"outer_order", "inner_order"}:
        raise BadInput("MLIR's pack_transpose needs the packed op and a permutation", fix="give both")
    return fields


class PackTranspose(Step, name="pack_transpose", group="Layout"):
    """Reorder the dims of one packed operand.

    The packed op's indexing map changes to match. The pack of an init and the unpack of its result change together.
    """

    target: linalg.Pack | linalg.Unpack = option("The pack of an operand, or the unpack of a result.")
    packed_op: Structured | None = option("The op that it serves. By default, its only one.", default=None)
    outer_order: tuple[int, ...] = option("The present outer dims, in their new order.", default=(), minimum=0)
    inner_order: tuple[int, ...] = option("The present tile dims, in their new order.", default=(), minimum=0)
    as_ = result("The packed op.")
    packs = result("The new pack.")
    unpacks = result("The new unpack, if the operand is an init.")

    example = Example(
        "matmul",
        MATCH_MATMUL + "- pack: {target: mm, sizes: {n: 16}}\n- producer: {target: mm, operand: 1, as: b}\n"
        "- pack_transpose: {target: b, outer_order: [1, 0]}",
    )
    mlir = Upstream(
        "transform.structured.pack_transpose",
        ["{target}", "with_compute_op({packed_op})", "outer_perm = {outer_order}", "inner_perm = {inner_order}"],
        results=["as", "packs", "unpacks"],
        consumes={"target": "", "packed_op": "as"},
        single=["target", "packed_op"],
        drops_attributes=ANY_LINALG,
        imported=_checked_transpose,
        exported=_checked_transpose,
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.layout.transpose import pack_transpose

        new = pack_transpose(self.target, self.outer_order, self.inner_order, rw, self.packed_op)
        return Done(f"to {new.type}", as_=new.op, packs=new.pack, unpacks=new.unpack)


class PackPropagate(Step, name="pack_propagate", group="Layout"):
    """Move packs toward producers and unpacks toward consumers, until they cancel or are blocked.

    They cross generics, named elementwise ops, pads and reshapes; slices move below generics and elementwise ops.
    Packs also cross concats, and reach a tensor that a generic looks up in if it takes the packed dims as they are.
    The report says where each one stopped, and why.
    """

    target: Ops | None = option(
        "The packs, unpacks or slices to move. A structured op stands for those next to it, and a function or loop for "
        "all inside it. By default, every function.",
        default=None,
    )
    direction: Literal["both", "up", "down"] = option("`up` moves only packs, `down` the others.", default="both")

    example = Example("dense", MATCH_MATMUL + "- pack: {target: mm, sizes: {m: 6, n: 16}}\n- pack_propagate: {}")
    mlir = RegisteredPass(
        "test-linalg-data-layout-propagation", holds=ISOLATED_OPS, drops_attributes=["*pack", "tensor.*"]
    )

    def run(self, context: StepContext) -> Done:
        from transform_dsl.transforms.layout.propagate import movable_at, propagate

        module, rw = context.module, context.rw
        targets = [op for target in ([module] if self.target is None else self.target) for op in movable_at(target)]
        if not targets:
            raise NoEffect("there is no pack, unpack or slice to move", fix="`pack` an op first")
        moves, stops = propagate(module, rw, targets, self.direction)
        for op, reason in stops.items():
            rw.note(f"its result is {op.result.type}, and it {reason}", op)
        return Done(counted(moves, "move"))


class FoldPacks(Step, name="fold_packs", group="Layout"):
    """Fold pads, slices and transposes into packs and unpacks, and pack constants ahead of time."""

    target: Scope = option("The functions or loops to fold in. By default, every function.")

    example = Example("torch/mlp", MATCH_MATMUL + "- pack: {target: mm, sizes: {n: 4}}\n- fold_packs: {}")
    mlir = PatternSets(["tensor.fold_into_pack_and_unpack"])

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.constants.fold import fold_constants
        from transform_dsl.transforms.layout.fold import fold_packs
        from transform_dsl.transforms.layout.layouts import is_relayout

        return Done(counted(fold_packs(self.target, rw) + fold_constants(self.target, rw, is_relayout), "fold"))


# The results of MLIR's ops, in order, each with the name of its op.
_PACK_PARTS = {"pads": "tensor.pad", "reshapes": "tensor.expand_shape", "as": "linalg.transpose"}
_UNPACK_PARTS = {
    "empties": "tensor.empty",
    "as": "linalg.transpose",
    "reshapes": "tensor.collapse_shape",
    "slices": "tensor.extract_slice",
}


def _lowerings(kind: str, shortcut: str, results: dict[str, str]) -> tuple[Upstream, Upstream]:
    """MLIR has an op for each kind. Export picks it by `only`, or else by what the target was matched as."""
    form = Upstream(
        f"transform.structured.lower_{kind}",
        attributes={f"{shortcut}: negated": "always_transpose"},
        becomes="linalg.transpose",
        results=list(results),
        typed=[f"linalg.{kind}", *results.values()],
    )
    return replace(form, when={"only": kind}), replace(form, holds=[f"linalg.{kind}"], direction="export")


class LowerPack(Step, name="lower_pack", group="Layout"):
    """Turn packs and unpacks into pads, reshapes, transposes and slices.

    A pack into a single tile is just padded and inserted, and an unpack of one just sliced. The handle to a kind of
    op that was not needed is empty.
    """

    target: linalg.Pack | linalg.Unpack = option("The packs and unpacks.")
    only: Literal["pack", "unpack"] | None = option("Refuse a target of the other kind.", default=None)
    always_transpose: bool = option("Do not take the shortcut for a single tile.", default=False)
    single_tile: bool = option(
        "Lower only those that have one tile along each tiled dim, as after tiling by 1, and use slices, not reshapes.",
        default=False,
    )
    as_ = result("The transposes.")
    pads = result("The pads.")
    reshapes = result("The expand_shape and collapse_shape ops.")
    slices = result("The slices that crop unpacked results.")
    empties = result("The tensors that unpacks are transposed into.")

    example = Example(
        "matmul",
        MATCH_MATMUL + "- pack: {target: mm, sizes: {n: 16}, packs: moves}\n- lower_pack: {target: moves, only: pack}",
    )
    mlir = (
        *_lowerings("pack", "lowerPadLikeWithInsertSlice", _PACK_PARTS),
        *_lowerings("unpack", "lowerUnpadLikeWithExtractSlice", _UNPACK_PARTS),
        PatternSets(
            ["linalg.decompose_pack_unpack"],
            when={"single_tile": True},
            matching={"op": ["linalg.pack", "linalg.unpack"]},
            direction="import",
        ),
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.layout.lower import is_single_tile, lower_pack, lower_single_tile, lower_unpack

        op, shortcut = self.target, not self.always_transpose
        if self.only and op.name != f"linalg.{self.only}":
            cause = f"the target is a {op.name}, but `only` is {self.only}"
            raise Refused(cause, op, "remove `only`, or aim at the other op")
        if not self.single_tile:
            made = lower_pack(op, rw, shortcut) if isinstance(op, linalg.Pack) else lower_unpack(op, rw, shortcut)
        elif is_single_tile(op):
            made = lower_single_tile(op, rw)
        else:
            return Done(f"{op.name} has several tiles, and stays")
        return Done(
            op.name, as_=made.transpose, pads=made.pad, reshapes=made.reshape, slices=made.slice, empties=made.empty
        )
