"""Which ops MLIR's Winograd transforms take. It goes on from the others, with a silenceable failure."""

from __future__ import annotations

from transform_dsl.dialects.linalg import Structured, WinogradTransform
from transform_dsl.errors import Refused
from transform_dsl.ir import Op
from transform_dsl.recipe.mlir.rules.handles import AppliedOp, requires
from transform_dsl.transforms.algebra.winograd_ops import check_fits


@requires("structured.winograd_conv2d", silenceable=True)
def fitting_convolution(op: AppliedOp, target: Op) -> str | None:
    if not isinstance(target, Structured):
        return f"cannot be applied to {target.name}"
    try:
        check_fits(target, op.fields["fmr"])
    except Refused as refusal:
        return f"cannot be applied: {refusal.cause}"
    return None


@requires("structured.decompose_winograd_op", silenceable=True)
def winograd_op(op: AppliedOp, target: Op) -> str | None:
    return None if isinstance(target, WinogradTransform) else f"cannot be applied to {target.name}"
