"""Reading and writing memory at affine positions."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.dialects.affine.maps import InlineReader, applied, inline_text, verify_inputs
from transform_dsl.dialects.interfaces import Access
from transform_dsl.dialects.memref.accesses import READS, WRITES, prefetch_hints_text, read_prefetch_hints
from transform_dsl.dialects.shapes import memref_type, verify_count, verify_item
from transform_dsl.dialects.vector.memory import VectorAccess
from transform_dsl.ir import INDEX, AffineMap, Expr, MemRefType, Op, Role, SizeOf, Type, Value, VectorType
from transform_dsl.ir.effects import SAFE
from transform_dsl.ir.fields import operand, operands, prop, result_type
from transform_dsl.ir.requirements import Requirements
from transform_dsl.syntax import Draft, Printer, Reader, TextOp, spellings

_MAP = spellings.affine_map("map")


class AffineAccess(TextOp, Access):
    """Its position is its `map` of its `indices`. In its `syntax`, `[]` stands for that position."""

    @property
    def map(self) -> AffineMap:
        raise NotImplementedError

    def position(self, size_of: SizeOf) -> Sequence[Expr]:
        return applied(self.map, self.indices, size_of)

    @classmethod
    def read_position(cls, reader: Reader, name: str) -> Draft:
        """Up to the closing bracket."""
        draft, inline = cls.read_format(reader, name, cls.syntax.partition("[]")[0]), InlineReader(reader)
        draft.values["map"] = inline.map(reader.list_of(inline.expression))
        draft.values["indices"] = inline.inputs
        return draft

    def position_text(self, printer: Printer) -> str:
        head = self.write_format(printer, self.syntax.partition("[]")[0])
        return f"{head}[{inline_text(printer, self.map, self.indices)}]"

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        draft = cls.read_position(reader, name)
        draft.attrs = reader.optional_dictionary()
        return cls.build(name, cls.read_format(reader, name, cls.syntax.partition("[] ")[2], draft))

    def print(self, printer: Printer) -> str:
        types = self.write_format(printer, self.syntax.partition("[] ")[2])
        return self.position_text(printer) + printer.dictionary(self) + types

    def verify(self) -> None:
        verify_inputs(self, self.map, self.indices)
        verify_count(self, "indices", self.map.results, self.memref.type)


class Load(AffineAccess, name="affine.load"):
    effects = READS
    syntax = "{memref}[] : {memref.type}"

    memref: Value = operand(MemRefType)
    indices: Sequence[Value] = operands(INDEX)
    map: AffineMap = prop(_MAP)

    def infer_types(self) -> Sequence[Type]:
        return [memref_type(self.memref).item]


class Store(AffineAccess, name="affine.store"):
    effects = WRITES
    syntax = "{value}, {memref}[] : {memref.type}"

    value: Value = operand()
    memref: Value = operand(MemRefType, role=Role.DEST)
    indices: Sequence[Value] = operands(INDEX)
    map: AffineMap = prop(_MAP)

    def verify(self) -> None:
        super().verify()
        verify_item(self, self.value.type, self.memref)


class _AffineVectorAccess(AffineAccess, VectorAccess):
    def verify(self) -> None:
        super().verify()
        self.verify_vector()


class VectorLoad(_AffineVectorAccess, name="affine.vector_load"):
    effects = READS
    syntax = "{memref}[] : {memref.type}, {result.type}"

    memref: Value = operand(MemRefType)
    indices: Sequence[Value] = operands(INDEX)
    map: AffineMap = prop(_MAP)
    type: Type = result_type(VectorType)


class VectorStore(_AffineVectorAccess, name="affine.vector_store"):
    effects = WRITES
    syntax = "{value}, {memref}[] : {memref.type}, {value.type}"

    value: Value = operand(VectorType)
    memref: Value = operand(MemRefType, role=Role.DEST)
    indices: Sequence[Value] = operands(INDEX)
    map: AffineMap = prop(_MAP)


class Prefetch(AffineAccess, name="affine.prefetch"):
    """As memref.prefetch."""

    effects = SAFE
    is_pinned = True
    syntax = "{memref}[]"

    memref: Value = operand(MemRefType, role=Role.SHAPE)
    indices: Sequence[Value] = operands(INDEX)
    map: AffineMap = prop(_MAP)

    def requirements(self, size_of: SizeOf) -> Requirements:
        return ()

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        draft = cls.read_position(reader, name)
        draft.attrs = read_prefetch_hints(reader, draft.values["memref"])
        return cls.build(name, draft)

    def print(self, printer: Printer) -> str:
        return self.position_text(printer) + prefetch_hints_text(printer, self)
