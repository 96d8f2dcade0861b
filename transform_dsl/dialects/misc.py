"""The few ops of the ub and cf dialects that structured IR holds."""

from __future__ import annotations

from typing import Self

from transform_dsl.dialects.arith import Arith
from transform_dsl.ir import I1, INDEX, Op, SizeOf, Type, Value
from transform_dsl.ir.effects import OPAQUE, SAFE
from transform_dsl.ir.fields import operand, prop, result_type
from transform_dsl.ir.requirements import Requirements, at_most, equal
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
