"""Index arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.ir import INDEX, AffineMap, Op, Size, Type, Value
from transform_dsl.ir.fields import mixed, op_name, operand, operands, prop


class Affine(Op, names=["affine.apply", "affine.min", "affine.max"]):
    """The one result of a map, or the least or greatest of its results. Inputs are the dims, then the symbols."""

    name: str = op_name()
    map: AffineMap = prop()
    inputs: Sequence[Value] = operands()

    def infer_types(self) -> Sequence[Type]:
        return [INDEX]


class Linearize(Op, name="affine.linearize_index"):
    """The basis has an entry for each index, or for all but the first."""

    indices: Sequence[Value] = operands()
    basis: Sequence[Size] = mixed()
    disjoint: bool = prop(default=False)

    def infer_types(self) -> Sequence[Type]:
        return [INDEX]


class Delinearize(Op, name="affine.delinearize_index"):
    """The basis has an entry for each result, or for all but the first."""

    index: Value = operand()
    basis: Sequence[Size] = mixed()
    count: int = prop()

    def infer_types(self) -> Sequence[Type]:
        return [INDEX] * self.count
