"""The vector ops that take memrefs only."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.dialects.interfaces import Access, Alias
from transform_dsl.dialects.memref.accesses import READS, WRITES, ItemAccess
from transform_dsl.dialects.shapes import memref_type, verify_item, verify_same_element, verify_scalar_items
from transform_dsl.dialects.vector.rules import verify_mask
from transform_dsl.ir import INDEX, MemRefType, Role, SizeOf, Strided, Type, Value, VectorType
from transform_dsl.ir.effects import SAFE
from transform_dsl.ir.fields import op_name, operand, operands, result_type
from transform_dsl.ir.requirements import Requirements
from transform_dsl.syntax import TextOp


class VectorAccess(Access):
    """Moves a vector along the memref's last dims, or one item of a memref of vectors."""

    @property
    def vector_type(self) -> Type:
        return (self.results or self.operands)[0].type

    @property
    def extent(self) -> Sequence[int]:
        memref, shape = memref_type(self.memref), self.vector_type.static_shape
        return shape[max(len(shape) - memref.rank, 0) :] if memref.lanes is None else ()

    def verify_vector(self) -> None:
        memref, vector = memref_type(self.memref), self.vector_type
        if memref.lanes is not None:
            return verify_item(self, vector, self.memref)
        verify_same_element(self, memref, vector)
        if self.name in ("vector.load", "vector.store") and vector.rank > memref.rank:
            raise self.invalid(f"moves a {vector}, which has more dims than {memref}")


class _Contiguous(ItemAccess, VectorAccess):
    def verify(self) -> None:
        super().verify()
        self.verify_vector()


class Load(_Contiguous, name="vector.load"):
    effects = READS
    syntax = "{memref}[{indices}]{attrs} : {memref.type}, {result.type}"

    memref: Value = operand(MemRefType)
    indices: Sequence[Value] = operands(INDEX)
    type: Type = result_type(VectorType)


class Store(_Contiguous, name="vector.store"):
    effects = WRITES
    syntax = "{value}, {memref}[{indices}]{attrs} : {memref.type}, {value.type}"

    value: Value = operand(VectorType)
    memref: Value = operand(MemRefType, role=Role.DEST)
    indices: Sequence[Value] = operands(INDEX)


class _Masked(_Contiguous):
    """Only the active lanes must be in bounds. Its last operands are the mask and a vector."""

    @property
    def vector_type(self) -> Type:
        return self.operands[-1].type

    def requirements(self, size_of: SizeOf) -> Requirements:
        return (requirement.usually() for requirement in super().requirements(size_of))

    def verify(self) -> None:
        verify_scalar_items(self, self.memref.type)
        super().verify()
        verify_mask(self, self.operands[-2].type, self.vector_type.shape)


class MaskedLoad(_Masked, names=["vector.maskedload", "vector.expandload"]):
    """In an expandload, the active lanes take consecutive items."""

    effects = READS
    syntax = (
        "{memref}[{indices}], {mask}, {passthru}{attrs}"
        " : {memref.type}, {mask.type}, {passthru.type} into {result.type}"
    )

    name: str = op_name()
    memref: Value = operand(MemRefType)
    indices: Sequence[Value] = operands(INDEX)
    mask: Value = operand(VectorType)
    passthru: Value = operand(VectorType)

    def infer_types(self) -> Sequence[Type]:
        return [self.passthru.type]


class MaskedStore(_Masked, names=["vector.maskedstore", "vector.compressstore"]):
    """In a compressstore, the active lanes go to consecutive items."""

    effects = WRITES
    syntax = "{memref}[{indices}], {mask}, {value}{attrs} : {memref.type}, {mask.type}, {value.type}"

    name: str = op_name()
    memref: Value = operand(MemRefType, role=Role.DEST)
    indices: Sequence[Value] = operands(INDEX)
    mask: Value = operand(VectorType)
    value: Value = operand(VectorType)


class TypeCast(TextOp, Alias, name="vector.type_cast"):
    """Moves dims between the memref and its vector items. The two shapes, joined, stay the same."""

    effects = SAFE
    syntax = "{source}{attrs} : {source.type} to {result.type}"

    source: Value = operand(MemRefType)
    type: MemRefType = result_type(MemRefType)

    def verify(self) -> None:
        old, new = memref_type(self.source), self.type
        verify_same_element(self, old, new)
        if old.shape + old.item.shape != new.shape + new.item.shape or old.space != new.space:
            raise self.invalid(f"cannot make a {new} of a {old}", "keep the sizes, in order, and the memory space")
        for type in (old, new):
            if not type.is_static or type.strided != Strided.row_major(type.shape):
                raise self.invalid(f"needs a static shape and no layout, not {type}")
