"""What the ops on tensors share with their twins on memrefs. Each twin redeclares the fields that hold its type."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import repeat

from transform_dsl.dialects.shapes import (
    shape_text,
    verify_count,
    verify_groups,
    verify_same_element,
    verify_same_size,
    verify_window,
)
from transform_dsl.ir import INDEX, Const, Expr, Size, SizeOf, Type, Value, shape_of
from transform_dsl.ir.effects import CHECKED, SAFE
from transform_dsl.ir.fields import Role, mixed, operand, prop, result_type
from transform_dsl.ir.requirements import Requirements, at_most, in_bounds, not_negative, same_sizes
from transform_dsl.syntax import TextOp, spellings

Groups = tuple[tuple[int, ...], ...]  # a reassociation: for each collapsed dim, the expanded dims in it


def merged_sizes(type: Type, dynamic_sizes: Sequence[Value]) -> list[Size]:
    """The type's shape with the given values at its dynamic dims."""
    dynamic = iter(dynamic_sizes)
    return [next(dynamic) if size is None else size for size in type.shape]


class New(TextOp):
    """Makes a tensor or memref, and takes an index operand for each dynamic dim of it."""

    effects = CHECKED

    @property
    def dynamic_sizes(self) -> Sequence[Value]:
        raise NotImplementedError

    def result_size(self, result: Value, dim: int, size_of: SizeOf) -> Expr | None:
        if twin := self.same_shape_as(result):
            return size_of(twin, dim)
        return size_of(merged_sizes(result.type, self.dynamic_sizes)[dim])

    def requirements(self, size_of: SizeOf) -> Requirements:
        return not_negative(map(size_of, self.dynamic_sizes))


class DimOf(TextOp):
    effects = CHECKED
    syntax = "{attrs} {source}, {index} : {source.type}"

    source: Value = operand(role=Role.SHAPE)
    index: Value = operand(INDEX)

    def infer_types(self) -> Sequence[Type]:
        return [INDEX]

    def index_value(self, size_of: SizeOf) -> Expr | None:
        dim = size_of(self.index)
        if isinstance(dim, Const) and 0 <= dim.value < self.source.type.rank:
            return size_of(self.source, dim.value)
        return None

    def requirements(self, size_of: SizeOf) -> Requirements:
        return in_bounds(size_of(self.index), self.source.type.rank)

    def verify(self) -> None:
        if self.source.type.rank == 0:
            raise self.invalid(f"needs a value that has dims, not a {self.source.type}")


class Rank(TextOp):
    effects = SAFE
    syntax = "{source}{attrs} : {source.type}"

    source: Value = operand(role=Role.SHAPE)

    def infer_types(self) -> Sequence[Type]:
        return [INDEX]


class Retype(TextOp):
    """Gives its source another type of the same shape."""

    effects = CHECKED
    syntax = "{source}{attrs} : {source.type} to {result.type}"

    source: Value = operand()
    type: Type = result_type()

    def same_shape_as(self, result: Value) -> Value | None:
        return self.source

    def requirements(self, size_of: SizeOf) -> Requirements:
        return same_sizes(shape_of(self.source, size_of), shape_of(self.result, size_of))


def kept_dims(sizes: Sequence[Size], small: Type) -> list[int]:
    """The dims of a slice that its rank-reduced type keeps. Of adjacent unit dims, the last are kept."""
    kept: list[int] = []
    for dim in reversed(range(len(sizes))):
        wanted = small.rank - len(kept)
        if wanted and (sizes[dim] != 1 or small.shape[wanted - 1] == 1 or wanted == dim + 1):
            kept.append(dim)
    return kept[::-1]


class Slice(TextOp):
    """A strided window of its source. The result may lack unit dims."""

    effects = CHECKED
    syntax = "{source}[{offsets}] [{sizes}] [{strides}]{attrs} : {source.type} to {result.type}"

    source: Value = operand()
    offsets: Sequence[Size] = mixed("static_offsets")
    sizes: Sequence[Size] = mixed("static_sizes")
    strides: Sequence[Size] = mixed("static_strides")
    type: Type = result_type()

    @property
    def kept_dims(self) -> list[int]:
        return kept_dims(self.sizes, self.type)

    def result_size(self, result: Value, dim: int, size_of: SizeOf) -> Expr | None:
        return size_of(self.sizes[self.kept_dims[dim]])

    def requirements(self, size_of: SizeOf) -> Requirements:
        return window_in_bounds(self.source, self.offsets, self.sizes, self.strides, size_of)

    def verify(self) -> None:
        verify_window(self, self.source.type, self.type)


def window_in_bounds(
    whole: Value, offsets: Sequence[Size], sizes: Sequence[Size], strides: Sequence[Size], size_of: SizeOf
) -> Requirements:
    lengths = tuple(map(size_of, sizes))
    yield from not_negative(lengths)
    windows = zip(map(size_of, offsets), lengths, map(size_of, strides), shape_of(whole, size_of))
    for offset, length, stride, room in windows:
        yield at_most(1, stride, "a stride must not be 0").usually()
        yield from in_bounds(offset, room, unless_zero=lengths)
        yield from in_bounds(offset + (length - 1) * stride, room, unless_zero=lengths)


def _volume(value: Value, dims: Sequence[int], size_of: SizeOf) -> Expr:
    return math.prod((size_of(value, dim) for dim in dims), start=Const(1))


class CollapseShape(TextOp):
    effects = CHECKED
    syntax = "{source} {groups}{attrs} : {source.type} into {result.type}"

    source: Value = operand()
    groups: Groups = prop(spellings.IntLists("reassociation"))
    type: Type = result_type()

    def result_size(self, result: Value, dim: int, size_of: SizeOf) -> Expr | None:
        return _volume(self.source, self.groups[dim], size_of)

    def requirements(self, size_of: SizeOf) -> Requirements:
        # Only a collapse to rank 0 can fail: a static result dim has static factors.
        return () if self.groups else same_sizes(shape_of(self.source, size_of), repeat(Const(1)))

    def verify(self) -> None:
        verify_groups(self, self.groups, self.source.type, self.type)


class ExpandShape(TextOp):
    effects = CHECKED
    syntax = "{source} {groups} output_shape [{sizes}]{attrs} : {source.type} into {result.type}"

    source: Value = operand()
    groups: Groups = prop(spellings.IntLists("reassociation"))
    sizes: Sequence[Size] = mixed("static_output_shape")
    type: Type = result_type()

    def result_size(self, result: Value, dim: int, size_of: SizeOf) -> Expr | None:
        return size_of(self.sizes[dim])

    def requirements(self, size_of: SizeOf) -> Requirements:
        yield from not_negative(map(size_of, self.sizes))
        yield from same_sizes(map(size_of, self.sizes), shape_of(self.result, size_of))
        volumes = (_volume(self.result, group, size_of) for group in self.groups)
        yield from same_sizes(shape_of(self.source, size_of), volumes)

    def verify(self) -> None:
        verify_groups(self, self.groups, self.type, self.source.type)
        verify_count(self, "output_shape entries", self.sizes, self.type)
        if any(size is not None and size != given for size, given in zip(self.type.shape, self.props["sizes"])):
            raise self.invalid(f"has the output_shape {shape_text(self.props['sizes'])}, but gives a {self.type}")


class Reshape(TextOp):
    syntax = "{source}({shape}){attrs} : {signature}"

    source: Value = operand()
    shape: Value = operand()
    type: Type = result_type()

    def verify(self) -> None:
        source, shape = self.source.type, self.shape.type
        verify_same_element(self, source, self.type)
        if shape.element.is_float or shape.shape != (self.type.rank,):
            raise self.invalid(f"needs its shape as {self.type.rank} indices or integers in one dim, not a {shape}")
        if source.is_static and self.type.is_static:
            verify_same_size(self, source, self.type)
