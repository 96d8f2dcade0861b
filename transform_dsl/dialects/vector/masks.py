"""Masks."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.vector.reductions import Contract, MultiReduction, OuterProduct, Reduction
from transform_dsl.dialects.vector.rules import verify_mask, verify_ranked
from transform_dsl.dialects.vector.transfers import Gather, TransferRead, TransferWrite
from transform_dsl.ir import I1, INDEX, Block, Op, Type, Value, VectorType
from transform_dsl.ir.checker import check_block
from transform_dsl.ir.effects import MAY_TRAP, SAFE
from transform_dsl.ir.fields import operand, operands, optional_operand, prop, region, result_type
from transform_dsl.syntax import Printer, Reader, TextOp, spellings


class CreateMask(TextOp, name="vector.create_mask"):
    effects = SAFE
    syntax = "{sizes}{attrs} : {result.type}"

    sizes: Sequence[Value] = operands(INDEX)
    type: Type = result_type(VectorType)

    def verify(self) -> None:
        _verify_mask_sizes(self)


class ConstantMask(TextOp, name="vector.constant_mask"):
    effects = SAFE
    syntax = "{sizes}{attrs} : {result.type}"

    sizes: Sequence[int] = prop(spellings.Ints("mask_dim_sizes"))
    type: Type = result_type(VectorType)

    def verify(self) -> None:
        _verify_mask_sizes(self)
        if not all(0 <= size <= limit for size, limit in zip(self.sizes, self.type.static_shape or (1,))):
            raise self.invalid(f"has the sizes {list(self.sizes)}, which are not inside {self.type}")
        if 0 in self.sizes and any(self.sizes):
            raise self.invalid("has a size of 0, so all its sizes must be 0", "make them all 0")


def _verify_mask_sizes(op: CreateMask | ConstantMask) -> None:
    if op.type.element != I1 or len(op.sizes) != max(op.type.rank, 1):
        raise op.invalid(f"gives a vector of i1 and takes a size for each dim, but has {len(op.sizes)} for {op.type}")


Maskable = TransferRead | TransferWrite | Gather | Contract | OuterProduct | MultiReduction | Reduction


class Mask(TextOp, name="vector.mask"):
    """Runs the one op in its body, if there is one, on the active lanes only."""

    effects = MAY_TRAP
    ends_with = "vector.yield"

    mask: Value = operand(VectorType)
    body: Block = region()
    passthru: Value | None = optional_operand(default=None)

    def infer_types(self) -> Sequence[Type]:
        return [value.type for value in self.body.yielded]

    def tied_operand(self, result: Value) -> Value | None:
        return self.masked.dest if isinstance(self.masked, TransferWrite) else None

    @property
    def masked(self) -> Op | None:
        return None if self.body.first is self.body.last else self.body.first

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        draft = cls.read_format(reader, name, "{mask}{?, {passthru}?} {body}{attrs} : {mask.type}")
        body = draft.values["body"]
        reader.end_block(body, lambda: Yield("vector.yield", body.last.results if body.last else ()))
        draft.types = reader.arrow_types()
        return cls.build(name, draft)

    def print(self, printer: Printer) -> str:
        inner = printer.unnamed_op(self.masked or self.body.terminator)
        types = printer.arrow_types(self)
        return f" {printer.values(self.operands)} {{ {inner} }}{printer.dictionary(self)} : {self.mask.type}{types}"

    def verify(self) -> None:
        masked = self.masked
        check_block(self, self.body, [], None)
        verify_ranked(self, self.mask.type)
        if self.passthru is not None and [self.passthru.type] != self.infer_types():
            raise self.invalid(f"needs a passthru of its result's type, not {self.passthru.type}")
        if masked is None:
            return verify_mask(self, self.mask.type, self.mask.type.shape)
        if not isinstance(masked, Maskable):
            raise self.invalid(f"cannot mask {masked.name}", "mask a transfer, gather, contraction or reduction")
        if masked.next is not self.body.last or self.body.yielded != masked.results:
            raise self.invalid("must hold one op and yield its results", "give each op its own vector.mask")
        verify_mask(self, self.mask.type, masked.mask_shape)
