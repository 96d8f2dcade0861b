"""linalg.pack and linalg.unpack."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.ir import Op, Size, Type, Value
from transform_dsl.ir.fields import mixed, operand, optional_operand, prop


class Relayout(Op):
    """A move between a plain layout and a tiled one. The destination gives the shape only."""

    source: Value = operand()
    dest: Value = operand()

    def infer_types(self) -> Sequence[Type]:
        return [self.dest.type]

    def tied_operand(self, result: Value) -> Value:
        return self.dest


class Pack(Relayout, name="linalg.pack"):
    padding: Value | None = optional_operand()
    tiles: Sequence[Size] = mixed()
    tiled_dims: Sequence[int] = prop()  # MLIR's inner_dims_pos
    outer_perm: Sequence[int] = prop(default=())  # empty is the identity

    @property
    def outer_order(self) -> tuple[int, ...]:
        """For each outer dim of the packed tensor, the plain dim that it counts."""
        return tuple(self.outer_perm or range(self.source.type.rank))


class Unpack(Relayout, name="linalg.unpack"):
    tiles: Sequence[Size] = mixed()
    tiled_dims: Sequence[int] = prop()
    outer_perm: Sequence[int] = prop(default=())

    @property
    def outer_order(self) -> tuple[int, ...]:
        return tuple(self.outer_perm or range(self.dest.type.rank))
