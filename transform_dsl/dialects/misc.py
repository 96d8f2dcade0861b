"""The few ops of the ub, cf and bufferization dialects that tensor-level IR holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.shapes import verify_compatible, verify_dynamic_sizes
from transform_dsl.dialects.tensor import NewTensor
from transform_dsl.ir import I1, INDEX, Op, Role, SizeOf, TensorType, Type, Value, shape_of
from transform_dsl.ir.effects import CHECKED, OPAQUE, SAFE, Effects
from transform_dsl.ir.fields import operand, operands, optional_operand, prop, result_type
from transform_dsl.ir.requirements import Requirements, at_most, equal, same_sizes
from transform_dsl.syntax import Draft, Reader, TextOp, spellings


class Poison(TextOp, name="ub.poison"):
    effects = SAFE
    syntax = "{attrs} : {result.type}"

    type: Type = result_type()

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        attrs = reader.optional_dictionary()
        if reader.peek("<"):
            reader.skip_group()
        reader.expect(":")
        return cls.build(name, Draft({}, attrs, [reader.type()]))

    @classmethod
    def build(cls, name: str, draft: Draft) -> Self:
        draft.attrs.pop("value", None)  # always #ub.poison
        return super().build(name, draft)


class Assert(TextOp, name="cf.assert"):
    effects = OPAQUE
    syntax = "{condition}, {message}{attrs}"

    condition: Value = operand(I1)
    message: str = prop(spellings.string("msg"))

    def requirements(self, size_of: SizeOf) -> Requirements:
        test = self.condition.owner
        if isinstance(test, Arith) and test.name == "arith.cmpi" and test.predicate not in (None, "ne"):
            relation = str(test.predicate)[-2:]
            left, right = map(size_of, test.inputs[:: -1 if relation[0] == "g" else 1])
            stated = (equal if relation == "eq" else at_most)(left + int(relation[1] == "t"), right, self.message)
            # Sizes are signed and never wrap, so they model only this kind of comparison exactly.
            yield stated if test.inputs[0].type == INDEX and test.predicate != f"u{relation}" else stated.usually()


class AllocTensor(NewTensor, name="bufferization.alloc_tensor"):
    """A copy of a tensor, or an undefined one."""

    effects = Effects(allocates=True)
    syntax = "({dynamic_sizes}){? copy({copy})?}{? size_hint={size_hint}?}{attrs} : {result.type}"

    type: Type = result_type(TensorType)
    dynamic_sizes: Sequence[Value] = operands(INDEX, default=())
    copy: Value | None = optional_operand(default=None)
    size_hint: Value | None = optional_operand(INDEX, default=None)

    def same_shape_as(self, result: Value) -> Value | None:
        return self.copy

    def verify(self) -> None:
        if self.copy is None:
            verify_dynamic_sizes(self, self.dynamic_sizes)
        elif self.dynamic_sizes or self.copy.type != self.type:
            raise self.invalid(f"copies a {self.copy.type}, so it has that type and takes no sizes")


class Materialize(TextOp, name="bufferization.materialize_in_destination"):
    effects = CHECKED
    syntax = "{source} in {dest}{attrs} : {signature}"

    source: Value = operand(TensorType)
    dest: Value = operand(TensorType, role=Role.DEST)

    def requirements(self, size_of: SizeOf) -> Requirements:
        return same_sizes(shape_of(self.source, size_of), shape_of(self.dest, size_of))

    def verify(self) -> None:
        verify_compatible(self, self.source.type, self.dest.type)
