"""Structured control flow."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.ir import Attribute, Block, Op, Size, Type, Value
from transform_dsl.ir.fields import mixed, operand, operands, prop, region, result_types


class For(Op, name="scf.for"):
    """A counted loop. Its body takes the induction variable and then one value for each init."""

    lower: Value = operand()
    upper: Value = operand()
    step: Value = operand()
    inits: Sequence[Value] = operands()
    body: Block = region()
    unsigned: bool = prop(default=False)

    def infer_types(self) -> Sequence[Type]:
        return [init.type for init in self.inits]

    @property
    def induction(self) -> Value:
        return self.body.arguments[0]

    @property
    def inductions(self) -> list[Value]:
        return self.body.arguments[:1]

    @property
    def carried(self) -> list[Value]:
        return self.body.arguments[1:]

    @property
    def ranges(self) -> list[tuple[Size, Size, Size]]:
        """Lower bound, upper bound and step of each induction variable."""
        return [(self.lower, self.upper, self.step)]


class Forall(Op, name="scf.forall"):
    """Independent iterations, each writing its own windows of the inits (MLIR's `shared_outs`)."""

    lowers: Sequence[Size] = mixed()
    uppers: Sequence[Size] = mixed()
    steps: Sequence[Size] = mixed()
    inits: Sequence[Value] = operands()
    body: Block = region()
    mapping: Sequence[Attribute] | None = prop(default=None)

    def infer_types(self) -> Sequence[Type]:
        return [init.type for init in self.inits]

    def tied_operand(self, result: Value) -> Value:
        return self.inits[result.index]

    @property
    def inductions(self) -> list[Value]:
        return self.body.arguments[: len(self.lowers)]

    @property
    def carried(self) -> list[Value]:
        return self.body.arguments[len(self.lowers) :]

    @property
    def ranges(self) -> list[tuple[Size, Size, Size]]:
        return list(zip(self.lowers, self.uppers, self.steps))

    @property
    def writes(self) -> Block:
        """The block of its `tensor.parallel_insert_slice` ops."""
        return self.body.terminator.regions[0]


Loop = For | Forall


class InParallel(Op, name="scf.forall.in_parallel"):
    is_terminator = True

    body: Block = region()


class If(Op, name="scf.if"):
    condition: Value = operand()
    types: Sequence[Type] = result_types()
    then: Block = region()
    otherwise: Block | None = region(default=None)
