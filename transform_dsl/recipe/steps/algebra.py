"""Steps that compute a layer, or a chain of reductions, by another algorithm."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, get_args

from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.linalg.winograd import WinogradTransform
from transform_dsl.errors import BadInput, counted
from transform_dsl.ir import Size
from transform_dsl.recipe.declare import Done, Example, Fields, PerDim, Step, StepContext, option, result, results
from transform_dsl.recipe.upstream import ANY_LINALG, Upstream

_MATCH_CONVOLUTION = "- match: {kind: convolution, as: conv}\n"

Variant = Literal["F_2_3", "F_4_3", "F_2_5"]
_VARIANTS = get_args(Variant)  # in the order of MLIR's numbers for them


def _imported_variant(fields: Fields) -> Fields:
    if fields.get("fmr") not in range(len(_VARIANTS)):
        raise BadInput(f"fmr is {fields.get('fmr', 'missing')}", fix=f"give 0, 1 or 2, for {', '.join(_VARIANTS)}")
    return fields | {"fmr": _VARIANTS[fields["fmr"]]}


class _ToContraction(Step):
    """A step that puts a contraction in the place of a convolution."""

    target: Structured = option("The convolutions.")
    as_ = result("The contractions, with the dims `batch`, `m`, `n` and `k`. Handles to the targets move to them.")
    last = result("The ops that give the convolutions' results.")

    @classmethod
    def role_kinds(cls, fields: Fields) -> Sequence[str]:
        return ["contraction"]


class Im2col(_ToContraction, name="im2col", group="Algebra"):
    """Write each convolution as a gather of its windows and a contraction. The sums keep their terms, so it is proved.

    It takes any layout, rank, stride and dilation, and groups. The spatial dims of the output become one dim, and so do
    the window and the channels.
    """

    flat: bool = option(
        "Gather single elements straight into the merged dims, as MLIR does. Any tile of the contraction can then fuse "
        "the gather, but it is slower than a copy of whole windows.",
        default=False,
    )
    gather = result("The ops that gather the windows.")

    example = Example(
        "conv", _MATCH_CONVOLUTION + "- im2col: {target: conv, as: mm}\n- tile: {target: mm, sizes: {m: 56}}"
    )
    mlir = Upstream(
        "transform.structured.convert_conv2d_to_img2col",
        results=["gather", "last"],
        consumes={"target": ""},
        when={"flat": True},
    )

    def run(self, context: StepContext) -> Done:
        from transform_dsl.transforms.algebra.im2col import im2col

        made = im2col(self.target, context.rw, self.flat)
        context.name_roles(made.product, ["contraction"])
        summary = f"{self.target.name} by a {made.gather.result.type}"
        return Done(summary, as_=made.product, gather=made.gather, last=made.last)


class Winograd(_ToContraction, name="winograd", group="Algebra", uses_algebra=True):
    """Compute each convolution by Winograd's method, with fewer multiplications. It holds for finite inputs only.

    The filter and overlapping tiles of the image are transformed, multiplied in one contraction, and transformed back.
    The strides and dilations must be 1. The new ops keep the convolution's dim names: `rows` and `cols` count tiles,
    and `window_rows` and `window_cols` the places in a tile.
    """

    tile: int = option(
        "The results in a tile, along each dim whose window is longer than 1. Tile and window may add up to 9.",
        default=4,
        minimum=2,
    )
    fmr: Variant | None = option(
        "In place of `tile`: write MLIR's `linalg.winograd_*` ops, for this tile and window. They take only a static "
        "`linalg.conv_2d_nhwc_fhwc` in f32 or f64, and they cannot be tiled.",
        default=None,
    )
    filter = result("The ops that transform the filters. `fold_constants` folds them for constant weights.")
    image = result("The ops that gather and transform the tiles of the images.")
    output = result("The ops that transform the products back.")

    example = Example("conv", _MATCH_CONVOLUTION + "- winograd: {target: conv, tile: 4}")
    mlir = Upstream(
        "transform.structured.winograd_conv2d",
        attributes={"fmr: i32": "fmr"},
        results=["last"],
        consumes={"target": ""},
        requires={"fmr": "add 'fmr: F_4_3', for MLIR's own ops"},
        imported=_imported_variant,
        exported=lambda fields: fields | {"fmr": _VARIANTS.index(fields["fmr"])},
    )

    @classmethod
    def check(cls, fields: Fields) -> None:
        if "tile" in fields and "fmr" in fields:
            raise BadInput("'fmr' sets the tile too", fix="give just one of 'tile' and 'fmr'")

    def run(self, context: StepContext) -> Done:
        from transform_dsl.transforms.algebra.winograd import winograd
        from transform_dsl.transforms.algebra.winograd_ops import winograd_by_ops

        op, rw = self.target, context.rw
        made = winograd_by_ops(op, self.fmr, rw) if self.fmr else winograd(op, self.tile, rw)
        context.name_roles(made.product, ["contraction"])
        context.record.error_growth = math.hypot(context.record.error_growth, made.error_growth)
        summary = f"{op.name} by {self.fmr}" if self.fmr else f"{op.name} in tiles of {self.tile}"
        return Done(summary, as_=made.product, filter=made.filter, image=made.image, output=made.output, last=made.last)


class DecomposeWinograd(Step, name="decompose_winograd", group="Algebra"):
    """Write each of MLIR's `linalg.winograd_*` ops as loops over its tiles, with two small matmuls for each tile."""

    target: WinogradTransform = option("The ops.")
    as_ = result("The outermost loops.")

    example = Example(
        "conv",
        _MATCH_CONVOLUTION + "- transpose_operand: {target: conv, operand: 1, order: [3, 0, 1, 2]}\n"
        "- winograd: {target: conv, fmr: F_4_3, filter: weights}\n- decompose_winograd: {target: weights}",
    )
    mlir = Upstream("transform.structured.decompose_winograd_op", drops_attributes=ANY_LINALG)

    def run(self, context: StepContext) -> Done:
        from transform_dsl.transforms.algebra.winograd_ops import decompose_winograd

        return Done(self.target.name, as_=decompose_winograd(self.target, context.rw))


class FoldScales(Step, name="fold_scales", group="Algebra", uses_algebra=True):
    """Fold a constant scale and shift for each channel, such as a batch norm, into the weights and bias before it.

    It takes the additions, subtractions, multiplications and divisions that follow a contraction or convolution with
    constant weights. The bias becomes its init. `fold_constants` then computes the new weights.
    """

    target: Structured = option("The contractions and convolutions.")

    example = Example("torch/conv_block", _MATCH_CONVOLUTION + "- fold_scales: {target: conv}\n- fold_constants: {}")

    def run(self, context: StepContext) -> Done:
        from transform_dsl.transforms.algebra.scales import ERROR_GROWTH, fold_scales

        count = fold_scales(self.target, context.rw)
        context.record.error_growth = math.hypot(context.record.error_growth, ERROR_GROWTH)
        return Done(f"{counted(count, 'op')} into {self.target.name}")


class FuseReductions(Step, name="fuse_reductions", group="Algebra", uses_algebra=True):
    """Tile a reduced dim of each target, and compute the reductions that it depends on in the same loop.

    The loop repairs its partial sums whenever a running maximum changes, and divisions by other sums come after it.
    This gives online softmax (flash attention) and log-sum-exp in one pass. Other reductions of the same tensors join
    too, and so do the producers that nothing else needs, up to the nearest matmul. To tile rows too, `fuse` them first.
    """

    target: Structured = option("The reductions.")
    sizes: PerDim[Size] = option("The tile size for one reduced dim.", minimum=0)
    as_ = result("The tiles of the targets.")
    reductions = result("The tiles of all the reductions in the loops.")
    finals = result("The ops after the loops that finish the sums.")
    loops = results("The loop.")

    example = Example(
        "softmax",
        "- match: {kind: reduction, contains: arith.addf, as: sum}\n"
        "- fuse_reductions: {target: sum, sizes: {reduced: 256}}",
    )

    def run(self, context: StepContext) -> Done:
        from transform_dsl.transforms.algebra.reductions import ERROR_GROWTH, fuse_reductions

        made = fuse_reductions(self.target, self.sizes, context.rw)
        context.record.error_growth = math.hypot(context.record.error_growth, ERROR_GROWTH)
        context.record.holds_for_infinities = True
        summary = f"{self.target.name}, with {counted(len(made.reductions) - 1, 'other reduction')}"
        return Done(summary, as_=made.op, reductions=made.reductions, finals=made.finals, loops=[made.loop])
