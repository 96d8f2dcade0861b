"""The few ops of the ub, cf and bufferization dialects that tensor-level IR holds."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.ir import Op, Type, Value
from transform_dsl.ir.fields import operand, operands, optional_operand, prop, result_type


class Poison(Op, name="ub.poison"):
    type: Type = result_type()


class Assert(Op, name="cf.assert"):
    has_effects = True

    condition: Value = operand()
    message: str = prop()


class AllocTensor(Op, name="bufferization.alloc_tensor"):
    """A copy of a tensor, or an undefined one."""

    type: Type = result_type()
    dynamic_sizes: Sequence[Value] = operands(default=())
    copy: Value | None = optional_operand(default=None)
    size_hint: Value | None = optional_operand(default=None)


class Materialize(Op, name="bufferization.materialize_in_destination"):
    source: Value = operand()
    dest: Value = operand()

    def infer_types(self) -> Sequence[Type]:
        return [self.dest.type]

    def tied_operand(self, result: Value) -> Value:
        return self.dest
