"""Steps that pad ops, and that lower pads."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Literal

from transform_dsl.dialects import tensor
from transform_dsl.errors import BadInput
from transform_dsl.ir import Attribute, Opaque, Scalar
from transform_dsl.recipe.declare import Done, Example, Fields, Step, listed, option, result
from transform_dsl.recipe.declare.kinds import OneOrMore, PerDim
from transform_dsl.recipe.steps.layout import Padding
from transform_dsl.recipe.steps.tile import MATCH_MATMUL
from transform_dsl.recipe.upstream import KEPT, PatternSets, Upstream, Verbatim, no_counterpart
from transform_dsl.syntax import Parser, attribute_text

if TYPE_CHECKING:
    from transform_dsl.rewrite import Rewriter


_ANY_TYPE_VALUES: dict[Attribute, float | str] = {"0x0": 0, Opaque("#ub.poison"): "auto"}
_COPY_BACK_OPS = {"none": "none", "copy": "linalg.copy", "materialize": "bufferization.materialize_in_destination"}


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
    if (multiples := fields.pop("multiple_of", None)) is None:
        raise BadInput("MLIR's pad has to be told which dims to pad", fix="add `multiple_of`")
    nofold, copy_op = listed(fields.pop("nofold", None)), _COPY_BACK_OPS[fields.pop("copy_back", "none")]
    fields |= {"multiples": list(filter(None, multiples))} if any(multiples) else {}
    return _padding_exported(fields) | {
        "dims": [dim for dim, multiple in enumerate(multiples) if multiple],
        "flags": [int(index in nofold) for index in range(min(max(nofold, default=-1) + 1, 1000))],
        "copy_op": copy_op,
    }


def _pad_loops_imported(fields: Fields) -> Fields:
    sizes, key = fields.pop("counts", []), "multiple_of" if fields.pop("rounds", False) else "sizes"
    return _padding_imported(fields) | ({key: sizes} if sizes else {"multiple_of": []})


def _pad_loops_exported(fields: Fields) -> Fields:
    key = "multiple_of" if "multiple_of" in fields else "sizes"
    sizes = {"counts": fields.pop(key)} | ({"rounds": True} if key == "multiple_of" else {})
    return _padding_exported(fields) | sizes


class Pad(Padding, name="pad", group="Layout"):
    """Extend an op's loops by padding its operands, and slice the results back to their sizes.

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
    """Turn pads, and the other ops that make a new tensor, into updates of a tensor.empty.

    A pad becomes a fill and an insertion of its source, a concat an insertion of each part, a tensor.generate a
    generic, and a tensor.from_elements an insertion of each element.
    """

    target: tensor.Pad | tensor.Concat | tensor.Generate | tensor.FromElements = option("The ops.")
    as_ = result("The last update of each.")
    fills = result("The fills of the pads; a generic, if the padding varies with the position.")

    example = Example("conv", "- match: {op: tensor.pad, as: border}\n- lower_pad: {target: border, fills: zeros}")
    mlir = (
        Upstream(
            "transform.structured.rewrite_in_destination_passing_style",
            holds=["tensor.pad", "tensor.generate", "tensor.from_elements"],
            becomes="*",
            drops_attributes=["*"],
        ),
        *(
            PatternSets([name], matching={"op": op}, implies={KEPT: {"op": "apply_patterns"}}, direction="import")
            for name, op in [("linalg.decompose_pad", "tensor.pad"), ("tensor.decompose_concat", "tensor.concat")]
        ),
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.layout.lower import lower_to_updates

        last, fill = lower_to_updates(self.target, rw)
        return Done(str(last.result.type), as_=last, fills=fill)


class InsertToCopy(Step, name="insert_to_copy", group="Layout"):
    """Make the data movement of an insert_slice a linalg.copy, which can be tiled and vectorized."""

    target: tensor.InsertSlice | tensor.ParallelInsertSlice = option("The insertions.")
    as_ = result("The copies.")

    example = Example(
        "conv",
        "- match: {op: tensor.pad, as: border}\n- lower_pad: {target: border, as: inner}\n"
        "- insert_to_copy: {target: inner, as: copy}\n- tile: {target: copy, sizes: [0, 1]}",
    )
    mlir = Upstream("transform.structured.insert_slice_to_copy", consumes={"target": ""})

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.layout.lower import insert_to_copy

        return Done(str(self.target.source.type), as_=insert_to_copy(self.target, rw))
