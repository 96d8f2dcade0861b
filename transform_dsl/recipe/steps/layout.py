"""Steps that change how tensors are laid out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from transform_dsl.dialects import linalg, tensor
from transform_dsl.dialects.linalg import Structured
from transform_dsl.errors import BadInput, Refused
from transform_dsl.ir import Attribute, Opaque, Scalar, Size
from transform_dsl.recipe.declare import (
    Dim,
    Done,
    Example,
    Fields,
    NoEffect,
    OneOrMore,
    Ops,
    PerDim,
    Scope,
    Step,
    StepContext,
    counted,
    listed,
    option,
    result,
)
from transform_dsl.recipe.declare.upstream import (
    ANY_LINALG,
    ISOLATED_OPS,
    KEPT,
    PatternSets,
    RegisteredPass,
    Upstream,
    Verbatim,
    no_counterpart,
)
from transform_dsl.recipe.steps.tile import MATCH_MATMUL
from transform_dsl.syntax import Parser, attribute_text

if TYPE_CHECKING:
    from transform_dsl.rewrite import Rewriter

_ANY_TYPE_VALUES: dict[Attribute, float | str] = {"0x0": 0, Opaque("#ub.poison"): "auto"}
_COPY_BACK_OPS = {"none": "none", "copy": "linalg.copy", "materialize": "bufferization.materialize_in_destination"}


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


def _packed_origins(fields: Fields, count: int) -> Sequence[int]:
    return [*range(count), *(loop for loop, size in enumerate(fields["sizes"]) if size != 0)]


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
        "Pack only these operands, counted from 0. The others are just reshaped.", default=(), minimum=0
    )
    outer_order: tuple[Dim, ...] = option(
        "The order of these dims among each operand's outer dims: `[n, k]` makes panels of a matmul's B.", default=()
    )
    inner_order: tuple[Dim, ...] = option("The order of the dims inside a tile, outermost first.", default=())
    as_ = result("The packed ops.")
    packs = result("The new packs, in the order of the operands.")
    unpacks = result("The new unpacks.")

    example = Example("matmul", MATCH_MATMUL + "- pack: {target: mm, sizes: {n: 16}, operand: 1, outer_order: [n, k]}")
    mlir = (
        Upstream(
            "transform.structured.pack",
            ["{target}", "packed_sizes = {sizes}"],
            results=["as"],
            becomes=linalg.GENERIC,
            drops_attributes=ANY_LINALG,
            origins=_packed_origins,
            imported=_imported_pack,
        ),
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.layout.pack import pack

        if not any(self.sizes) and not self.outer_order:
            raise NoEffect("every size is 0", self.target, "give at least one dim a size")
        name = self.target.name
        packed = pack(
            self.target, self.sizes, rw, self.operand, self.outer_order, self.inner_order, self.padding_values
        )
        packs = list(packed.packs.values())
        shapes = ", ".join(str(each.dest.type).removeprefix("tensor<").rpartition("x")[0] for each in packs)
        return Done(f"{name} on {shapes}" if packs else name, as_=packed.op, packs=packs, unpacks=packed.unpacks)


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
    mlir = (
        Upstream(
            "transform.structured.pack_transpose",
            ["{target}", "with_compute_op({packed_op})", "outer_perm = {outer_order}", "inner_perm = {inner_order}"],
            results=["as", "packs", "unpacks"],
            consumes=["target", "packed_op"],
            follows={"packed_op": "as"},
            single=["target", "packed_op"],
            drops_attributes=ANY_LINALG,
            imported=_checked_transpose,
            exported=_checked_transpose,
        ),
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.layout.transpose import pack_transpose

        new = pack_transpose(self.target, self.outer_order, self.inner_order, rw, self.packed_op)
        return Done(f"to {new.type}", as_=new.op, packs=new.pack, unpacks=new.unpack)


class PackPropagate(Step, name="pack_propagate", group="Layout"):
    """Move packs up and unpacks down until they cancel or cannot go on.

    They cross generics, named elementwise ops, pads and reshapes; slices move below generics and elementwise ops.
    The report says where each one stopped, and why.
    """

    target: Ops | None = option(
        "Packs, unpacks or slices; structured ops, for those next to them; or functions and loops, for all inside. "
        "By default, every function.",
        default=None,
    )
    direction: Literal["both", "up", "down"] = option("`up` moves only packs, `down` the others.", default="both")

    example = Example("dense", MATCH_MATMUL + "- pack: {target: mm, sizes: {m: 6, n: 16}}\n- pack_propagate: {}")
    mlir = (
        RegisteredPass(
            "test-linalg-data-layout-propagation", holds=ISOLATED_OPS, drops_attributes=["*pack", "tensor.*"]
        ),
    )

    def run(self, context: StepContext) -> Done:
        from transform_dsl.transforms.layout.propagate import movable_at, propagate

        module, rw = context.module, context.rw
        targets = [op for target in ([module] if self.target is None else self.target) for op in movable_at(target)]
        if not targets:
            raise NoEffect("there is no pack, unpack or slice to move", fix="`pack` an op first")
        moves, stops = propagate(module, rw, targets, self.direction)
        for op, reason in stops.items():
            rw.note(f"the one to {op.result.type} {reason}", op)
        return Done(counted(moves, "move"))


class FoldPacks(Step, name="fold_packs", group="Layout"):
    """Fold pads, slices and transposes into packs and unpacks, and do those of constants ahead of time."""

    target: Scope = option("The functions or loops to fold in. By default, every function.")

    example = Example("torch/mlp", MATCH_MATMUL + "- pack: {target: mm, sizes: {n: 4}}\n- fold_packs: {}")
    mlir = (PatternSets(["tensor.fold_into_pack_and_unpack"], also=["linalg.fold_pack_unpack_into_empty"]),)

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.layout.fold import fold_packs

        return Done(counted(fold_packs(self.target, rw), "fold"))


def _lowering_imported(fields: Fields) -> Fields:
    return fields if fields.pop("shortcut", True) else fields | {"always_transpose": True}


def _lowering_exported(fields: Fields) -> Fields:
    return fields | {"shortcut": False} if fields.pop("always_transpose", False) else fields


def _lowerings(kind: str, shortcut: str, **results: str) -> tuple[Upstream, Upstream]:
    """MLIR has an op for each kind. Export picks it by `only`, or else by what the target was matched as."""
    form = Upstream(
        f"transform.structured.lower_{kind}",
        attributes={f"{shortcut}: bool": "shortcut"},
        becomes="linalg.transpose",
        drops_attributes=ANY_LINALG,
        results=[name.rstrip("_") for name in results],
        typed=[f"linalg.{kind}", *results.values()],
        imported=_lowering_imported,
        exported=_lowering_exported,
    )
    return replace(form, when={"only": kind}), replace(form, holds=[f"linalg.{kind}"], direction="export")


class LowerPack(Step, name="lower_pack", group="Layout"):
    """Turn packs and unpacks into pads, reshapes, transposes and slices.

    A pack into a single tile is just padded and inserted, and an unpack of one just sliced. The handle to a kind of
    op that was not needed is empty.
    """

    target: linalg.Pack | linalg.Unpack = option("The packs and unpacks.")
    only: Literal["pack", "unpack"] | None = option("Refuse the other kind.", default=None)
    always_transpose: bool = option("Do not take the shortcut for a single tile.", default=False)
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
        *_lowerings(
            "pack",
            "lowerPadLikeWithInsertSlice",
            pads="tensor.pad",
            reshapes="tensor.expand_shape",
            as_="linalg.transpose",
        ),
        *_lowerings(
            "unpack",
            "lowerUnpadLikeWithExtractSlice",
            empties="tensor.empty",
            as_="linalg.transpose",
            reshapes="tensor.collapse_shape",
            slices="tensor.extract_slice",
        ),
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.layout.lower import lower_pack, lower_unpack

        op, shortcut = self.target, not self.always_transpose
        if self.only and op.name != f"linalg.{self.only}":
            raise Refused(f"the target is a {op.name}, but `only` is {self.only}", op)
        made = lower_pack(op, rw, shortcut) if isinstance(op, linalg.Pack) else lower_unpack(op, rw, shortcut)
        return Done(
            op.name, as_=made.transpose, pads=made.pad, reshapes=made.reshape, slices=made.slice, empties=made.empty
        )


def _padding_value(attribute: Attribute) -> tuple[float | str, str]:
    """A padding value and its type. MLIR also takes a number in a string, and poison, for which any value will do."""
    if isinstance(attribute, bool):
        return int(attribute), "i1"
    if isinstance(attribute, Scalar):
        return attribute.value, attribute.type.name
    if attribute in _ANY_TYPE_VALUES:
        return _ANY_TYPE_VALUES[attribute], "any"
    if not isinstance(attribute, str) or not re.fullmatch(r"-?\d+(\.\d*([eE][-+]?\d+)?)?", attribute):
        raise no_counterpart(f"the padding value {attribute_text(attribute)}")
    return (float(attribute), "float") if "." in attribute else (int(attribute), "integer")


def _padding_imported(fields: Fields) -> Fields:
    pairs = [_padding_value(attribute) for attribute in fields.pop("values", [])]
    types = {KEPT: {"padding_types": [type for _, type in pairs]}} if pairs else {}
    return fields | {"padding": [value for value, _ in pairs]} | types


def _padding_text(value: float | str, type: str) -> str:
    if value == "auto":
        return Verbatim("#ub.poison")
    if type in ("any", "float", "integer"):
        return "0x0" if type == "any" else f"{value:.17e}" if type == "float" else str(value)
    return Verbatim(attribute_text(Scalar.of(float(value) if "f" in type else int(value), Parser(type).type().element)))


def _padding_exported(fields: Fields) -> Fields:
    values, types = listed(fields.pop("padding", None)), listed(fields.get(KEPT, {}).get("padding_types"))
    if len(values) != len(types):
        raise BadInput("MLIR needs the type of each padding value", fix="list them in `mlir: {padding_types: ...}`")
    return fields | {"values": list(map(_padding_text, values, types))}


def _pad_imported(fields: Fields) -> Fields:
    fields.pop("prescribed", None)  # it asks MLIR to share size computations, as `pad` always does
    dims, multiples = fields.pop("dims", []), fields.pop("multiples", None)
    if fields.pop("transposes", None) or Opaque("#ub.poison") in fields.get("values", ()):
        raise no_counterpart("a pad with transpose_paddings, or with poison,")
    if multiples is not None and len(multiples) != len(dims):
        raise BadInput("pad_to_multiple_of needs one entry for each of padding_dimensions", fix="make them agree")
    if not all(0 <= dim < 100 for dim in dims) or len(set(dims)) < len(dims) or 0 in (multiples or ()):
        raise BadInput(f"padding_dimensions {dims} must be distinct loops, with multiples above 0", fix="correct them")
    if not set(flags := fields.pop("flags", [])) <= {0, 1}:
        raise BadInput(f"nofold_flags {flags} must be 0 or 1", fix="correct them")
    by_dim = dict(zip(dims, multiples or [1] * len(dims)))
    copy_op = fields.pop("copy_op", _COPY_BACK_OPS["materialize"])
    return _padding_imported(fields) | {
        "multiple_of": [by_dim.get(dim, 0) for dim in range(max(dims, default=-1) + 1)],
        "nofold": [index for index, flag in enumerate(flags) if flag],
        "copy_back": {name: word for word, name in _COPY_BACK_OPS.items()}[copy_op],
    }


def _pad_exported(fields: Fields) -> Fields:
    multiples, nofold = fields.pop("multiple_of", None), listed(fields.pop("nofold", None))
    if multiples is None:
        raise BadInput("MLIR's pad has to be told which dims to pad", fix="add `multiple_of`")
    copy_op = _COPY_BACK_OPS[fields.pop("copy_back", "none")]
    return (
        _padding_exported(fields)
        | ({"multiples": list(filter(None, multiples))} if any(multiples) else {})
        | {
            "dims": [dim for dim, multiple in enumerate(multiples) if multiple],
            "flags": [int(index in nofold) for index in range(min(max(nofold, default=-1) + 1, 1000))],
            "copy_op": copy_op,
        }
    )


def _pad_loops_imported(fields: Fields) -> Fields:
    sizes, key = fields.pop("counts", []), "multiple_of" if fields.pop("rounds", False) else "sizes"
    return _padding_imported(fields) | ({key: sizes} if sizes else {"multiple_of": []})


def _pad_loops_exported(fields: Fields) -> Fields:
    sizes = (
        {"rounds": True, "counts": fields.pop("multiple_of")}
        if "multiple_of" in fields
        else {"counts": fields.pop("sizes")}
    )
    return _padding_exported(fields) | sizes


class Pad(Padding, name="pad", group="Layout"):
    """Lengthen loops by padding the operands, and crop the results.

    A dynamic loop with a known bound, such as that of a ragged tile, gets a static length. With neither `multiple_of`
    nor `sizes`, every such loop is padded to its bound.
    """

    multiple_of: PerDim[int] | None = option("Per dim, what to round it up to; 0 leaves it.", default=None, minimum=0)
    sizes: PerDim[int] = option("Per dim, the length to pad it to; 0 leaves it.", default=(), minimum=0)
    nofold: OneOrMore[int] = option("Operands that get a pad, and so a copy, in any case.", default=(), minimum=0)
    copy_back: Literal["none", "copy", "materialize"] = option(
        "Write each result into its init by a linalg.copy or a materialize_in_destination.", default="none"
    )
    as_ = result("The padded ops.")
    pads = result("The new pads.")
    copies = result("The ops that copy the results back.")

    example = Example("matmul_odd", MATCH_MATMUL + "- pad: {target: mm, multiple_of: {m: 4, n: 16}}")
    mlir = (
        Upstream(
            "transform.structured.pad",
            ["{target}", "pad_to_multiple_of {multiples}", "use_prescribed_tensor_shapes {prescribed?}"],
            attributes={
                "padding_values: array": "values",
                "padding_dimensions: ints": "dims",
                "nofold_flags: ints": "flags",
                "transpose_paddings: array": "transposes",
                "copy_back_op: str": "copy_op",
            },
            results=["as", "pads", "copies"],
            imported=_pad_imported,
            exported=_pad_exported,
        ),
        Upstream(
            "transform.structured.pad_tiling_interface",
            ["{target} to", "padding_sizes {counts}", "pad_to_multiple_of {rounds?}"],
            attributes={"padding_values: array": "values"},
            results=["as", "pads"],
            imported=_pad_loops_imported,
            exported=_pad_loops_exported,
            direction="import",
        ),
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.layout.pad import pad, padded_extents

        op = self.target
        every_loop = [] if self.sizes else [1] * op.loop_count
        grown = padded_extents(op, every_loop if self.multiple_of is None else self.multiple_of, self.sizes)
        if not grown and not self.nofold:
            return Done(f"{op.name} needs no padding", as_=op)
        padded = pad(op, grown, rw, self.padding_values, self.nofold, self.copy_back)
        shape = "x".join("?" if size is None else str(size) for size in padded.op.loop_shape)
        return Done(f"{op.name} to {shape}", as_=padded.op, pads=padded.pads, copies=padded.copies)


class LowerPad(Step, name="lower_pad", group="Layout"):
    """Turn pads into a fill and an insertion of the source."""

    target: tensor.Pad = option("The pads.")
    as_ = result("The insertions.")
    fills = result("The fills; a generic, if the padding varies with the position.")

    example = Example("conv", "- match: {op: tensor.pad, as: border}\n- lower_pad: {target: border, fills: zeros}")
    mlir = (
        Upstream(
            "transform.structured.rewrite_in_destination_passing_style",
            results=["as"],
            becomes="*",
            drops_attributes=["*"],
        ),
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.layout.lower import lower_pad

        insertion = lower_pad(self.target, rw)
        fill = insertion.dest.producer if isinstance(insertion, tensor.InsertSlice) else insertion
        return Done(str(insertion.result.type), as_=insertion, fills=fill)


class InsertToCopy(Step, name="insert_to_copy", group="Layout"):
    """Make the data movement of an insert_slice a linalg.copy, which can be tiled and vectorized."""

    target: tensor.InsertSlice | tensor.ParallelInsertSlice = option("The insertions.")
    as_ = result("The copies.")

    example = Example(
        "conv",
        "- match: {op: tensor.pad, as: border}\n- lower_pad: {target: border, as: inner}\n"
        "- insert_to_copy: {target: inner, as: copy}\n- tile: {target: copy, sizes: [0, 1]}",
    )
    mlir = (Upstream("transform.structured.insert_slice_to_copy", results=["as"], follows={}),)

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.layout.lower import insert_to_copy

        return Done(str(self.target.source.type), as_=insert_to_copy(self.target, rw))
