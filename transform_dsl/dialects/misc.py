"""The few ops of the ub, cf and bufferization dialects that tensor-level IR holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from transform_dsl.dialects.shapes import verify_compatible, verify_dynamic_sizes
from transform_dsl.ir import I1, INDEX, Op, TensorType, Type, Value
from transform_dsl.ir.fields import operand, operands, optional_operand, prop, result_type
from transform_dsl.syntax import Draft, Printer, Reader, TextOp, spellings


class Poison(TextOp, name="ub.poison"):
    type: Type = result_type()

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        attrs = reader.optional_dictionary()
        if reader.peek("<"):
            reader.skip_group()
        reader.expect(":")
        return cls.build(name, Draft({}, attrs, [reader.type()]))

    def print(self, printer: Printer) -> str:
        return f"{printer.dictionary(self)} : {self.type}"

    @classmethod
    def build(cls, name: str, draft: Draft) -> Self:
        draft.attrs.pop("value", None)  # always #ub.poison
        return super().build(name, draft)


class Assert(TextOp, name="cf.assert"):
    syntax = "{condition}, {message}{attrs}"

    has_effects = True

    condition: Value = operand(I1)
    message: str = prop(spellings.string("msg"))


class AllocTensor(TextOp, name="bufferization.alloc_tensor"):
    """A copy of a tensor, or an undefined one."""

    syntax = "({dynamic_sizes}){? copy({copy})?}{? size_hint={size_hint}?}{attrs} : {result.type}"

    type: Type = result_type(TensorType)
    dynamic_sizes: Sequence[Value] = operands(INDEX, default=())
    copy: Value | None = optional_operand(default=None)
    size_hint: Value | None = optional_operand(INDEX, default=None)

    def verify(self) -> None:
        if self.copy is None:
            verify_dynamic_sizes(self, self.dynamic_sizes)
        elif self.dynamic_sizes or self.copy.type != self.type:
            raise self.invalid(f"copies a {self.copy.type}, so it has that type and takes no sizes")


class Materialize(TextOp, name="bufferization.materialize_in_destination"):
    syntax = "{source} in {dest}{attrs} : {signature}"

    source: Value = operand(TensorType)
    dest: Value = operand(TensorType)

    def infer_types(self) -> Sequence[Type]:
        return [self.dest.type]

    def tied_operand(self, result: Value) -> Value:
        return self.dest

    def verify(self) -> None:
        verify_compatible(self, self.source.type, self.dest.type)
