"""Which convolutions MLIR's im2col takes, and the form that it gives a depthwise one."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis.roles import slides
from transform_dsl.dialects.linalg import Structured, named_op
from transform_dsl.ir import Const, Dim, Op, Value, inverse_permutation
from transform_dsl.recipe.declare import Done
from transform_dsl.recipe.mlir.rules.handles import AppliedOp, requires, rule
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.algebra.im2col import emit_gather
from transform_dsl.transforms.common.reshapes import emit_collapse, emit_expand

_IM2COL = "structured.convert_conv2d_to_img2col"
_DEPTHWISE = "linalg.depthwise_conv_2d_nhwc_hwc"
_CONVOLUTIONS = (_DEPTHWISE, *(f"linalg.conv_2d_{layout}" for layout in ("nhwc_hwcf", "nhwc_fhwc", "nchw_fchw")))
_CHANNELS_FIRST = (0, 3, 1, 2)


@requires(_IM2COL, silenceable=True)
def plain_convolution(op: AppliedOp, target: Op) -> str | None:
    if not isinstance(target, Structured) or target.name not in _CONVOLUTIONS:
        return f"cannot be applied to {target.name}"
    if any(slide.dilation != 1 for slide in slides(target)):
        return f"needs dilations of 1, which this {target.name} lacks"
    return None if target.is_static else f"needs static shapes, which this {target.name} lacks"


@rule(_IM2COL)
def im2col(op: AppliedOp) -> None:
    for target in op.targets():
        if not isinstance(target, Structured) or target.name != _DEPTHWISE:
            op.application.apply(target=target)
        elif target.result.type.shape[0] != 1:
            raise op.refusal(f"gives invalid IR for a depthwise {target.result.type}, whose batch is not 1", target)
        else:
            op.application.record(_as_matrix_vector_products(target, op.state.rw.before(target)))


def _transposed(rw: Rewriter, source: Value, permutation: Sequence[int]) -> Structured:
    sizes = [Const(source.type.static_shape[dim]) for dim in permutation]
    return emit_gather(rw, source, list(map(Dim, inverse_permutation(permutation))), sizes)


def _as_matrix_vector_products(conv: Structured, rw: Rewriter) -> Done:
    """With the channels first, each channel's windows are a matrix, and its filter is a vector."""
    orders = _CHANNELS_FIRST, (2, 0, 1), _CHANNELS_FIRST
    image, filter, init = (_transposed(rw, value, order).result for value, order in zip(conv.operands, orders))
    spatial = [Dim(2 + axis) * slide.stride + Dim(4 + axis) for axis, slide in enumerate(slides(conv))]
    sizes = [*init.type.static_shape, *filter.type.static_shape[1:]]
    gather = emit_gather(rw, image, [Dim(0), Dim(1), *spatial], list(map(Const, sizes)))
    pairs = (0, 1), (2, 3), (4, 5)
    inputs = [emit_collapse(rw, gather.result, pairs), emit_collapse(rw, filter, ((0,), (1, 2)))]
    product = rw.add(named_op("linalg.batch_matvec", inputs, [emit_collapse(rw, init, pairs[:2])]))
    last = _transposed(rw, emit_expand(rw, product.result, pairs[:2], sizes[:4]), inverse_permutation(_CHANNELS_FIRST))
    rw.replace(conv, [last.result], successor=product)
    return Done(f"{conv.name} by a {gather.result.type}", as_=product, gather=gather, last=last)
