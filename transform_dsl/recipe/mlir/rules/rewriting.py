"""The rules of the transform ops that give one op another form: MLIR's take fewer ops than our steps do."""

from __future__ import annotations

from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.linalg.named import loop_nest
from transform_dsl.ir import Op
from transform_dsl.recipe.mlir.counterparts import is_among
from transform_dsl.recipe.mlir.rules.handles import AppliedOp, requires, rule

_NAMED_BY_MLIR = [
    f"linalg.{name}"
    for name in ["copy", "fill", "broadcast", "transpose", "exp", "matmul", "batch_matmul", "*conv*", "pool*"]
]
_MATMULS = ("linalg.matmul", "linalg.batch_matmul")
_NAMED_ON_FLOATS = ("linalg.add", "linalg.sub", "linalg.mul", "linalg.div")


def _unusual_maps(op: Op) -> int:
    """For a matmul: 1 for each operand that it transposes, and 2 for each that it broadcasts."""
    if not isinstance(op, Structured) or op.name not in _MATMULS:
        return 0
    pairs = zip(op.maps, loop_nest(op.name, (0,), ()).maps)
    return sum((own != usual) + (own.dims != usual.dims) for own, usual in pairs)


@rule("structured.specialize")
def specialize(op: AppliedOp) -> None:
    already_named = {target for target in op.ops() if target.name != "linalg.generic"}
    op.run()
    for named in (made.op for made in op.application.made["as", 0] if made.op not in already_named):
        is_float_op = named.name in _NAMED_ON_FLOATS and named.result.type.element.is_float
        if not (is_float_op or is_among(named.name, _NAMED_BY_MLIR)) or _unusual_maps(named) > 1:
            raise op.refusal(f"does not recognize this {named.name} of {named.results[0].type.element}", named)


@requires("structured.transpose_matmul", silenceable=True)
def plain_matmul(op: AppliedOp, target: Op) -> str | None:
    if target.name not in _MATMULS:
        return f"needs a linalg.matmul or linalg.batch_matmul, not {target.name}"
    return f"needs a {target.name} without indexing_maps of its own" if _unusual_maps(target) else None


@requires("structured.transpose_conv2d", silenceable=True)
def filters_first(op: AppliedOp, target: Op) -> str | None:
    return None if target.name in op.form.holds else f"needs a {op.form.holds[0]}, not {target.name}"


@requires("structured.rewrite_in_destination_passing_style")
def no_concat(op: AppliedOp, target: Op) -> str | None:
    return f"cannot be applied to {target.name}" if target.name == "tensor.concat" else None
