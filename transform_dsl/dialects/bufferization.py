"""The bufferization dialect: the ops between tensors and memrefs."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.dialects import twins
from transform_dsl.dialects.shapes import (
    verify_compatible,
    verify_dynamic_sizes,
    verify_same_element,
    verify_scalar_items,
    verify_shape,
)
from transform_dsl.dialects.tensor import NewTensor
from transform_dsl.ir import I1, INDEX, MemRefType, Role, SizeOf, TensorType, Type, Value, shape_of
from transform_dsl.ir.effects import SAFE, Effects, Traps
from transform_dsl.ir.fields import operand, operands, optional_operand, prop, result_type
from transform_dsl.ir.requirements import Requirements, same_sizes
from transform_dsl.syntax import TextOp, spellings

_PROMISES = "{? restrict{restrict}?}{? writable{writable}?}"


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


class DeallocTensor(TextOp, name="bufferization.dealloc_tensor"):
    """Says where the tensor's memory will be freed. It changes no value."""

    effects = SAFE
    is_pinned = True
    syntax = "{source}{attrs} : {source.type}"

    source: Value = operand(TensorType)


class Materialize(TextOp, name="bufferization.materialize_in_destination"):
    effects = Effects(Traps.IF_UNMET, writes=("dest",))
    syntax = "{source} in" + _PROMISES + " {dest}{attrs} : {signature}"

    source: Value = operand(TensorType)
    dest: Value = operand(TensorType | MemRefType, role=Role.DEST)
    restrict: bool = prop(spellings.Flag("restrict"), default=False)
    writable: bool = prop(spellings.Flag("writable"), default=False)

    def requirements(self, size_of: SizeOf) -> Requirements:
        return same_sizes(shape_of(self.source, size_of), shape_of(self.dest, size_of))

    def verify(self) -> None:
        verify_compatible(self, self.source.type, self.dest.type)
        verify_scalar_items(self, self.dest.type)
        if self.writable != self.has_effects or self.restrict > self.has_effects:
            raise self.invalid(
                f"has the wrong keywords for a {self.dest.type}", "a memref needs 'writable'; a tensor takes none"
            )


class _Conversion(twins.Retype):
    def verify(self) -> None:
        verify_same_element(self, self.source.type, self.type)
        verify_scalar_items(self, self.source.type, self.type)
        verify_shape(self, self.type, self.source.type.shape)


class ToTensor(_Conversion, name="bufferization.to_tensor"):
    """The memref's present contents. With `writable`, bufferization may go on to overwrite that memory."""

    effects = Effects(reads=("source",))
    syntax = "{source}" + _PROMISES + "{attrs} : {source.type} to {result.type}"

    source: Value = operand(MemRefType)
    type: Type = result_type(TensorType)
    restrict: bool = prop(spellings.Flag("restrict"), default=False)
    writable: bool = prop(spellings.Flag("writable"), default=False)


class ToBuffer(_Conversion, name="bufferization.to_buffer"):
    """Memory that holds the tensor."""

    effects = Effects(Traps.NEVER, allocates=True)
    syntax = "{source}{? read_only{read_only}?}{attrs} : {source.type} to {result.type}"

    source: Value = operand(TensorType)
    type: MemRefType = result_type(MemRefType)
    read_only: bool = prop(spellings.Flag("read_only"), default=False)


class Clone(twins.Retype, name="bufferization.clone"):
    """New memory with the source's contents."""

    effects = Effects(reads=("source",), allocates=True)

    source: Value = operand(MemRefType)
    type: MemRefType = result_type(MemRefType)

    def verify(self) -> None:
        verify_compatible(self, self.source.type, self.type)


class Dealloc(TextOp, name="bufferization.dealloc"):
    """Frees, once each, the allocations of the memrefs whose conditions hold, but for those that a retained one views.

    There is a result for each retained memref: whether it views the allocation of a memref whose condition holds.
    """

    effects = Effects(writes=("memrefs",))
    syntax = "{? ({memrefs} : {memrefs.type}) if ({conditions})?}{? retain ({retained} : {retained.type})?}{attrs}"

    memrefs: Sequence[Value] = operands(MemRefType, default=())
    conditions: Sequence[Value] = operands(I1, default=())
    retained: Sequence[Value] = operands(MemRefType, default=())

    def infer_types(self) -> Sequence[Type]:
        return [I1] * len(self.retained)

    def verify(self) -> None:
        if len(self.memrefs) != len(self.conditions):
            raise self.invalid(
                f"has {len(self.conditions)} conditions for {len(self.memrefs)} memrefs", "give one each"
            )
