"""Which ops are safe to run where the program would not have run them."""

from __future__ import annotations

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import SizeLike, expression, extent
from transform_dsl.dialects import tensor, vector
from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.arith import Arith, Constant, Extended, constant_int, uniform_constant
from transform_dsl.dialects.linalg import FILL, Index, Structured
from transform_dsl.dialects.misc import Poison
from transform_dsl.ir import Binary, Const, Expr, Op, Value

DIVISIONS = {f"arith.{word}" for word in ["divsi", "divui", "ceildivsi", "ceildivui", "floordivsi", "remsi", "remui"]}

_ALWAYS_SAFE = (
    Constant, Poison, Extended, Index, tensor.Rank, tensor.FromElements, tensor.CollapseShape, tensor.Bitcast,
    vector.Broadcast, vector.ShapeCast, vector.Transpose, vector.Shuffle, vector.FromElements, vector.ToElements,
    vector.ExtractStridedSlice, vector.InsertStridedSlice, vector.Step, vector.CreateMask, vector.ConstantMask,
    vector.Contract, vector.OuterProduct, vector.Reduction, vector.MultiReduction,
)  # fmt: skip


def can_speculate(op: Op) -> bool:
    """Whether the op provably cannot trap, go out of bounds, or have an effect, whatever its operands hold."""
    if isinstance(op, _ALWAYS_SAFE) or op.is_terminator:
        return True
    if isinstance(op, Arith):
        return op.type.is_static and (op.name not in DIVISIONS or _is_safe_divisor(op.inputs[1]))
    if isinstance(op, Affine):
        return all(map(_divides_by_constants, op.map.results))
    if isinstance(op, tensor.DimOf):
        return constant_int(op.index) in range(op.source.type.rank)
    if isinstance(op, tensor.Empty | tensor.Splat):
        return all(bounds.at_most(0, size) for size in op.dynamic_sizes)
    if isinstance(op, tensor.Extract):
        return all(_is_inside(index, op.source, dim) for dim, index in enumerate(op.indices))
    if isinstance(op, tensor.ExtractSlice):
        return _is_window_inside(op)
    if isinstance(op, vector.Extract | vector.Insert | tensor.ExpandShape):
        return all(value.type.is_static for value in op.operands) and not op.segments[-1]
    if isinstance(op, Structured):
        shapes_agree = op.name == FILL or all(value.type.is_static for value in op.operands)
        return shapes_agree and all(map(can_speculate, op.body))
    return False


def _is_safe_divisor(value: Value) -> bool:
    divisor = uniform_constant(value)
    return divisor is not None and divisor.value > 0 and divisor.type.width > 1


def _divides_by_constants(expr: Expr) -> bool:
    if not isinstance(expr, Binary):
        return True
    if expr.operator not in ("+", "*") and not (isinstance(expr.right, Const) and expr.right.value > 0):
        return False
    return _divides_by_constants(expr.left) and _divides_by_constants(expr.right)


def _is_inside(index: SizeLike, source: Value, dim: int) -> bool:
    return bounds.at_most(0, index) and bounds.at_most(expression(index) + 1, extent(source, dim))


def _is_window_inside(op: tensor.ExtractSlice) -> bool:
    return all(
        bounds.at_most(0, size)
        and _is_inside(offset, op.source, dim)
        and _is_inside(expression(offset) + (expression(size) - 1) * expression(stride), op.source, dim)
        for dim, (offset, size, stride) in enumerate(zip(op.offsets, op.sizes, op.strides))
    )
