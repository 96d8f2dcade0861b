"""Making vectors, and rearranging their lanes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

from transform_dsl.dialects.shapes import (
    indices_in_bounds,
    verify_elements,
    verify_permutation,
    verify_same_element,
    verify_same_size,
    verify_shape,
)
from transform_dsl.dialects.vector.rules import verify_part, verify_ranked
from transform_dsl.errors import BadInput
from transform_dsl.ir import INDEX, Op, ScalarType, Size, SizeOf, Type, Value, VectorType
from transform_dsl.ir.effects import CHECKED, SAFE
from transform_dsl.ir.fields import Role, mixed, operand, operands, prop, result_type
from transform_dsl.ir.requirements import Requirements
from transform_dsl.syntax import Draft, Printer, TextOp, spellings
from transform_dsl.syntax.limits import MAX_RESULTS

_OFFSETS, _STRIDES = spellings.Ints("offsets"), spellings.Ints("strides")


class Broadcast(TextOp, name="vector.broadcast"):
    effects = SAFE
    syntax = "{source}{attrs} : {source.type} to {result.type}"

    source: Value = operand(ScalarType | VectorType)
    type: Type = result_type(VectorType)

    def verify(self) -> None:
        source = self.source.type
        verify_same_element(self, source, self.type)
        stretches = all(size in (1, wide) for size, wide in zip(source.shape[::-1], self.type.shape[::-1]))
        if source.rank > self.type.rank or not stretches:
            raise self.invalid(
                f"cannot make a {self.type} of a {source}", "only add leading dims and stretch unit dims"
            )


class ShapeCast(TextOp, name="vector.shape_cast"):
    effects = SAFE
    syntax = "{source}{attrs} : {source.type} to {result.type}"

    source: Value = operand(VectorType)
    type: Type = result_type(VectorType)

    def verify(self) -> None:
        verify_same_element(self, self.source.type, self.type)
        verify_same_size(self, self.source.type, self.type)


class Transpose(TextOp, name="vector.transpose"):
    """Dim i of the result is dim `permutation[i]` of the source."""

    effects = SAFE
    syntax = "{source}, {permutation}{attrs} : {source.type} to {result.type}"

    source: Value = operand(VectorType)
    permutation: Sequence[int] = prop(spellings.Ints("permutation"))

    def infer_types(self) -> Sequence[Type]:
        shape = self.source.type.static_shape
        return [VectorType(tuple(shape[dim] for dim in self.permutation), self.source.type.element)]

    def verify(self) -> None:
        verify_permutation(self, "permutation", self.permutation, self.source.type.rank)


class Extract(TextOp, name="vector.extract"):
    effects = CHECKED
    syntax = "{source}[{position}]{attrs} : {result.type} from {source.type}"

    source: Value = operand(VectorType)
    position: Sequence[Size] = mixed("static_position")

    def infer_types(self) -> Sequence[Type]:
        rest, element = self.source.type.static_shape[len(self.position) :], self.source.type.element
        return [VectorType(rest, element) if rest else element]

    def requirements(self, size_of: SizeOf) -> Requirements:
        return _position_in_bounds(self.position, self.source, size_of)

    def verify(self) -> None:
        _verify_position(self, self.position, self.source.type)


class Insert(TextOp, name="vector.insert"):
    effects = CHECKED
    syntax = "{value}, {dest} [{position}]{attrs} : {value.type} into {dest.type}"

    value: Value = operand()
    dest: Value = operand(VectorType, role=Role.DEST)
    position: Sequence[Size] = mixed("static_position")

    def requirements(self, size_of: SizeOf) -> Requirements:
        return _position_in_bounds(self.position, self.dest, size_of)

    def verify(self) -> None:
        _verify_position(self, self.position, self.dest.type)
        verify_part(self, self.value.type, self.dest.type.shape[len(self.position) :], self.dest.type)


def _position_in_bounds(position: Sequence[Size], vector: Value, size_of: SizeOf) -> Requirements:
    """A position of -1 is valid too, and gives poison."""
    return (requirement.usually() for requirement in indices_in_bounds(position, vector, size_of))


def _verify_position(op: Op, position: Sequence[Size], vector: Type) -> None:
    """-1 is allowed: it stands for poison."""
    inside = all(isinstance(at, Value) or -1 <= at < size for at, size in zip(position, vector.static_shape))
    if len(position) > vector.rank or not inside:
        raise op.invalid(f"has a position outside {vector}", "give at most one index for each dim, below its size")


class _StridedSlice(TextOp):
    """Its strides are always 1, so it does not store them."""

    effects = SAFE

    @classmethod
    def build(cls, name: str, draft: Draft) -> Self:
        if any(stride != 1 for stride in _STRIDES.take(draft.attrs)):
            raise BadInput("a strided slice of a vector must have strides of 1", fix="use vector.shuffle")
        return super().build(name, draft)


def _verify_inside(op: Op, offsets: Sequence[int], sizes: Sequence[int], vector: Type) -> None:
    inside = all(0 <= at < at + size <= limit for at, size, limit in zip(offsets, sizes, vector.static_shape))
    if not (inside and len(offsets) == len(sizes) <= vector.rank):
        raise op.invalid(f"has a window of {list(sizes)} at {list(offsets)}, which is not inside {vector}")


class ExtractStridedSlice(_StridedSlice, name="vector.extract_strided_slice"):
    """Offsets and sizes address the leading dims."""

    syntax = "{source}{attrs} : {source.type} to {result.type}"

    source: Value = operand(VectorType)
    offsets: Sequence[int] = prop(_OFFSETS)
    sizes: Sequence[int] = prop(spellings.Ints("sizes"))

    def infer_types(self) -> Sequence[Type]:
        return [VectorType((*self.sizes, *self.source.type.static_shape[len(self.sizes) :]), self.source.type.element)]

    def derived_entries(self, printer: Printer) -> list[str]:
        return [_STRIDES.entry(printer, [1] * len(self.sizes))]

    def verify(self) -> None:
        verify_ranked(self, self.source.type)
        _verify_inside(self, self.offsets, self.sizes, self.source.type)


class InsertStridedSlice(_StridedSlice, name="vector.insert_strided_slice"):
    """There is an offset for each dim of the destination."""

    syntax = "{value}, {dest}{attrs} : {value.type} into {dest.type}"

    value: Value = operand(VectorType)
    dest: Value = operand(VectorType, role=Role.DEST)
    offsets: Sequence[int] = prop(_OFFSETS)

    def derived_entries(self, printer: Printer) -> list[str]:
        return [_STRIDES.entry(printer, [1] * self.value.type.rank)]

    def verify(self) -> None:
        value, dest = self.value.type, self.dest.type
        verify_ranked(self, value)
        verify_same_element(self, value, dest)
        _verify_inside(self, self.offsets, (1,) * (dest.rank - value.rank) + value.static_shape, dest)


class Shuffle(TextOp, name="vector.shuffle"):
    """Picks along the leading dim of the two operands, joined; -1 picks poison."""

    effects = SAFE
    syntax = "{first}, {second} {picks}{attrs} : {first.type}, {second.type}"

    first: Value = operand(VectorType)
    second: Value = operand(VectorType)
    picks: Sequence[int] = prop(spellings.Ints("mask"))

    def infer_types(self) -> Sequence[Type]:
        return [VectorType((len(self.picks), *self.first.type.static_shape[1:]), self.first.type.element)]

    def verify(self) -> None:
        first, second = self.first.type, self.second.type
        verify_same_element(self, first, second)
        verify_shape(self, second, [None, *first.shape[1:]][: first.rank], exact=False)
        count = sum(math.prod(type.static_shape[:1]) for type in (first, second))
        if not self.picks or not all(-1 <= pick < count for pick in self.picks):
            raise self.invalid(f"needs one or more picks from -1 to {count - 1}, not {list(self.picks)}")


class FromElements(TextOp, name="vector.from_elements"):
    effects = SAFE
    syntax = "{elements}{attrs} : {result.type}"

    elements: Sequence[Value] = operands()
    type: Type = result_type(VectorType)

    def verify(self) -> None:
        verify_elements(self)


class ToElements(TextOp, name="vector.to_elements"):
    effects = SAFE
    syntax = "{source}{attrs} : {source.type}"

    source: Value = operand(VectorType)

    def infer_types(self) -> Sequence[Type]:
        count = math.prod(self.source.type.static_shape)
        if count > MAX_RESULTS:
            raise self.invalid(f"has more results than the limit of {MAX_RESULTS:,}", "use vector.extract")
        return [self.source.type.element] * count


class Step(TextOp, name="vector.step"):
    effects = SAFE
    syntax = "{attrs} : {result.type}"

    type: Type = result_type(VectorType)

    def verify(self) -> None:
        if self.type.rank != 1 or self.type.element != INDEX:
            raise self.invalid(f"gives a 1-D vector of index, not a {self.type}")
