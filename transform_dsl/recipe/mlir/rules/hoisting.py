"""What transform.structured.hoist_pad asks for and `hoist_layout` does not."""

from __future__ import annotations

from transform_dsl.dialects.tensor import Pad
from transform_dsl.ir import Op
from transform_dsl.recipe.mlir.rules.handles import AppliedOp, requires


@requires("structured.hoist_pad", silenceable=True)
def hoist_pad(op: AppliedOp, target: Op) -> str | None:
    return None if isinstance(target, Pad) else f"cannot be applied to {target.name}"
