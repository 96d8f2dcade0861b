"""Views of memory, and what a memref tells of itself."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from transform_dsl.dialects import twins
from transform_dsl.dialects.interfaces import Alias
from transform_dsl.dialects.shapes import (
    memref_type,
    verify_count,
    verify_dynamic_sizes,
    verify_item,
    verify_shape,
)
from transform_dsl.ir import (
    I8,
    INDEX,
    AffineMap,
    Attribute,
    Const,
    Expr,
    MemRefType,
    Op,
    Size,
    SizeOf,
    Strided,
    Type,
    Value,
    shape_of,
)
from transform_dsl.ir.effects import CHECKED, MAY_TRAP, SAFE, Effects
from transform_dsl.ir.fields import Role, mixed, op_name, operand, operands, prop, result_type
from transform_dsl.ir.requirements import Requirements, at_most, not_negative
from transform_dsl.ir.types import static_product
from transform_dsl.syntax import Printer, Reader, TextOp, spellings
from transform_dsl.syntax.affine_maps import read_bare_map


class DimOf(twins.DimOf, name="memref.dim"):
    source: Value = operand(MemRefType, role=Role.SHAPE)


class Rank(twins.Rank, name="memref.rank"):
    source: Value = operand(MemRefType, role=Role.SHAPE)


def _strides_of(op: Op, value: Value) -> Strided:
    if (strided := memref_type(value).strided) is None:
        raise op.invalid(f"needs a layout that has strides, not that of {value.type}", "run --normalize-memrefs first")
    return strided


def _verify_view(op: Alias, layout: Strided | None = None, may_refine: bool = False) -> None:
    """The result has the items and memory space of the source, and a type that fits the layout.

    With `may_refine`, the type may state what the layout leaves dynamic.
    """
    type = memref_type(op.results[0])
    verify_item(op, type.item, op.source)
    if type.space != memref_type(op.source).space:
        raise op.invalid(f"changes the memory space from {op.source.type} to {type}", "use memref.memory_space_cast")
    if layout:
        written = _strides_of(op, op.results[0])
        # The stride of a unit dim is never used, and MLIR picks it in several ways.
        used = [pair for size, *pair in zip(type.shape, written.strides, layout.strides) if size != 1]
        pairs = [] if 0 in type.shape else [[written.offset, layout.offset], *used]
        if any(stated not in (None, known) and not (may_refine and known is None) for stated, known in pairs):
            raise op.invalid(f"gives a view with the layout {layout}, not a {type}", "write that layout in the type")


class Cast(twins.Retype, Alias, names=["memref.cast", "memref.memory_space_cast"]):
    """The sizes, strides and offset that the new type states must be those of the source."""

    name: str = op_name()
    source: Value = operand(MemRefType)
    type: MemRefType = result_type(MemRefType)

    effects = MAY_TRAP

    def verify(self) -> None:
        source = memref_type(self.source)
        verify_shape(self, self.type, source.shape, exact=self.name != "memref.cast")
        if self.name == "memref.cast":
            layout = None if source.layout == self.type.layout else _strides_of(self, self.source)
            return _verify_view(self, layout, may_refine=True)
        verify_item(self, self.type.item, self.source)
        if source.layout != self.type.layout:
            raise self.invalid(f"changes the layout from {source} to {self.type}", "use memref.cast for that")


class AssumeAlignment(TextOp, Alias, name="memref.assume_alignment"):
    effects = SAFE
    syntax = "{source}, {alignment}{attrs} : {source.type}"

    source: Value = operand(MemRefType)
    alignment: int = prop(spellings.Int("alignment"))

    def infer_types(self) -> Sequence[Type]:
        return [self.source.type]

    def same_shape_as(self, result: Value) -> Value | None:
        return self.source

    def verify(self) -> None:
        if self.alignment <= 0 or self.alignment.bit_count() != 1:
            raise self.invalid(f"has the alignment {self.alignment}", "use a power of two")


class SubView(twins.Slice, Alias, name="memref.subview"):
    source: Value = operand(MemRefType)
    type: MemRefType = result_type(MemRefType)

    def verify(self) -> None:
        super().verify()
        whole = _strides_of(self, self.source)
        steps = zip(self.props["offsets"], whole.strides)
        terms = [whole.offset, *(static_product(offset, stride) for offset, stride in steps)]
        strides = [static_product(self.props["strides"][dim], whole.strides[dim]) for dim in self.kept_dims]
        _verify_view(self, Strided(tuple(strides), None if None in terms else sum(term or 0 for term in terms)))


class CollapseShape(twins.CollapseShape, Alias, name="memref.collapse_shape"):
    """The dims of each group must follow one another in memory."""

    effects = MAY_TRAP

    source: Value = operand(MemRefType)
    type: MemRefType = result_type(MemRefType)

    def verify(self) -> None:
        super().verify()
        whole, shape = _strides_of(self, self.source), self.source.type.shape
        strides = []
        for group in self.groups:
            moving = [dim for dim in group if shape[dim] != 1]
            for outer, inner in pairwise(moving):
                span = static_product(whole.strides[inner], shape[inner])
                if None not in (shape[outer], span) and whole.strides[outer] not in (None, span):
                    cause = f"collapses the dims {outer} and {inner} of {self.source.type}, which are not contiguous"
                    raise self.invalid(cause, "copy it to a memref with no layout first")
            strides.append(whole.strides[moving[-1]] if moving and shape[moving[-1]] else None)
        _verify_view(self, Strided(tuple(strides), whole.offset), may_refine=True)


class ExpandShape(twins.ExpandShape, Alias, name="memref.expand_shape"):
    source: Value = operand(MemRefType)
    type: MemRefType = result_type(MemRefType)

    def verify(self) -> None:
        super().verify()
        whole = _strides_of(self, self.source)
        strides = [
            static_product(stride, inner)
            for group, stride in zip(self.groups, whole.strides)
            for inner in Strided.row_major([self.type.shape[dim] for dim in group]).strides
        ]
        _verify_view(self, Strided(tuple(strides) or (1,) * self.type.rank, whole.offset))


class Reshape(twins.Reshape, Alias, name="memref.reshape"):
    effects = Effects(reads=("shape",))

    source: Value = operand(MemRefType)
    shape: Value = operand(MemRefType)
    type: MemRefType = result_type(MemRefType)

    def verify(self) -> None:
        super().verify()
        _verify_view(self)
        _verify_no_layout(self)


def _verify_no_layout(op: Alias) -> None:
    for value in (op.source, op.results[0]):
        if memref_type(value).layout:
            raise op.invalid(f"takes memrefs with no layout, not {value.type}", "use memref.reinterpret_cast")


class _Permutation(spellings.Spelling):
    """A permutation map, as the dims that it picks. In custom syntax it has no `affine_map<...>` around it."""

    example = "affine_map<(d0, d1) -> (d1, d0)>"

    def decode(self, attribute: Attribute) -> tuple[int | None, ...]:
        return (
            attribute.positions
            if isinstance(attribute, AffineMap) and attribute.is_permutation
            else self.reject(attribute)
        )

    def read(self, reader: Reader) -> tuple[int | None, ...]:
        return self.decode(read_bare_map(reader))

    def text(self, printer: Printer, value: Sequence[int]) -> str:
        return str(AffineMap.projection(len(value), value)).removeprefix("affine_map<")[:-1]


class Transpose(TextOp, Alias, name="memref.transpose"):
    """Dim i of the result is dim `permutation[i]` of the source."""

    effects = SAFE
    syntax = "{source} {permutation}{attrs} : {source.type} to {result.type}"

    source: Value = operand(MemRefType)
    permutation: Sequence[int] = prop(_Permutation("permutation"))
    type: MemRefType = result_type(MemRefType)

    def result_size(self, result: Value, dim: int, size_of: SizeOf) -> Expr | None:
        return size_of(self.source, self.permutation[dim])

    def verify(self) -> None:
        whole, shape = _strides_of(self, self.source), self.source.type.shape
        verify_count(self, "permutation entries", self.permutation, self.source.type)
        verify_shape(self, self.type, [shape[dim] for dim in self.permutation])
        _verify_view(self, Strided(tuple(whole.strides[dim] for dim in self.permutation), whole.offset))


class ReinterpretCast(TextOp, Alias, name="memref.reinterpret_cast"):
    """A view with a layout of its own. The offset counts from the start of the allocation, not of the source."""

    effects = CHECKED
    syntax = (
        "{source} to offset: [{offsets}], sizes: [{sizes}], strides: [{strides}]{attrs}"
        " : {source.type} to {result.type}"
    )

    source: Value = operand(MemRefType)
    offsets: Sequence[Size] = mixed("static_offsets")  # just one
    sizes: Sequence[Size] = mixed("static_sizes")
    strides: Sequence[Size] = mixed("static_strides")
    type: MemRefType = result_type(MemRefType)

    def result_size(self, result: Value, dim: int, size_of: SizeOf) -> Expr | None:
        return size_of(self.sizes[dim])

    def requirements(self, size_of: SizeOf) -> Requirements:
        return not_negative(map(size_of, self.sizes))

    def verify(self) -> None:
        if len(self.offsets) != 1:
            raise self.invalid(f"has {len(self.offsets)} offsets", "give one")
        verify_count(self, "strides", self.strides, self.type)
        verify_shape(self, self.type, self.props["sizes"], exact=False)
        _verify_view(self, Strided(self.props["strides"], self.props["offsets"][0]))


class View(twins.New, Alias, name="memref.view"):
    """The bytes of the source from `byte_shift` on, as items of another type."""

    syntax = "{source}[{byte_shift}][{dynamic_sizes}]{attrs} : {source.type} to {result.type}"

    source: Value = operand(MemRefType)
    byte_shift: Value = operand(INDEX)
    dynamic_sizes: Sequence[Value] = operands(INDEX)
    type: MemRefType = result_type(MemRefType)

    def requirements(self, size_of: SizeOf) -> Requirements:
        yield from not_negative(map(size_of, (self.byte_shift, *self.dynamic_sizes)))
        item_bytes = math.prod(self.type.item.static_shape) * self.type.element.byte_size
        end = size_of(self.byte_shift) + math.prod(shape_of(self.result, size_of), start=Const(item_bytes))
        yield at_most(end, size_of(self.source, 0), "it must stay in bounds").usually()

    def verify(self) -> None:
        source = memref_type(self.source)
        if source.rank != 1 or source.item != I8 or source.space != self.type.space:
            raise self.invalid(f"takes a 1-D memref of i8 in the memory space of its result, not {source}")
        verify_dynamic_sizes(self, self.dynamic_sizes)
        _verify_no_layout(self)


class ExtractStridedMetadata(TextOp, Alias, name="memref.extract_strided_metadata"):
    """Gives the start of the allocation as a memref of rank 0, then the offset, the sizes and the strides."""

    effects = SAFE
    syntax = "{source} : {source.type} -> {result.type}{attrs}"

    source: Value = operand(MemRefType)

    def infer_types(self) -> Sequence[Type]:
        type = memref_type(self.source)
        return [MemRefType((), type.element, None, type.space, type.lanes), *[INDEX] * (1 + 2 * type.rank)]

    def verify(self) -> None:
        _strides_of(self, self.source)


class AlignedPointer(TextOp, name="memref.extract_aligned_pointer_as_index"):
    """The address of the allocation. It is the same for all views of it."""

    effects = SAFE
    syntax = "{source} : {source.type} -> {result.type}{attrs}"

    source: Value = operand(MemRefType)

    def infer_types(self) -> Sequence[Type]:
        return [INDEX]
