"""The tensor dialect."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat

from transform_dsl.dialects import twins
from transform_dsl.dialects.shapes import (
    indices_in_bounds,
    verify_compatible,
    verify_count,
    verify_dims,
    verify_dynamic_sizes,
    verify_elements,
    verify_same_element,
    verify_shape,
    verify_window,
)
from transform_dsl.dialects.twins import Groups as Groups
from transform_dsl.dialects.twins import kept_dims as kept_dims
from transform_dsl.dialects.twins import merged_sizes as merged_sizes
from transform_dsl.dialects.twins import window_in_bounds
from transform_dsl.ir import INDEX, Block, Const, Expr, ScalarType, Size, SizeOf, TensorType, Type, Value, shape_of
from transform_dsl.ir.checker import check_block
from transform_dsl.ir.effects import CHECKED, MAY_TRAP, SAFE
from transform_dsl.ir.fields import Role, mixed, operand, operands, prop, region, result_type
from transform_dsl.ir.requirements import Requirements, equal, not_negative, same_sizes
from transform_dsl.syntax import TextOp, spellings

_MOST_SUMMED = 48  # the size of a longer concat stays opaque: its expression would be too deep


class NewTensor(twins.New):
    """Makes a tensor."""


class Empty(NewTensor, name="tensor.empty"):
    syntax = "({dynamic_sizes}){attrs} : {result.type}"

    type: Type = result_type(TensorType)
    dynamic_sizes: Sequence[Value] = operands(INDEX, default=())

    def verify(self) -> None:
        verify_dynamic_sizes(self, self.operands)


class Splat(NewTensor, name="tensor.splat"):
    syntax = "{value}{?[{dynamic_sizes}]?}{attrs} : {result.type}"

    value: Value = operand(ScalarType)
    type: Type = result_type(TensorType)
    dynamic_sizes: Sequence[Value] = operands(INDEX, default=())

    def verify(self) -> None:
        verify_same_element(self, self.value.type, self.type)
        verify_dynamic_sizes(self, self.dynamic_sizes)


class Generate(NewTensor, name="tensor.generate"):
    syntax = "{dynamic_sizes} {body}{attrs} : {result.type}"
    ends_with = "tensor.yield"

    type: Type = result_type(TensorType)
    dynamic_sizes: Sequence[Value] = operands(INDEX)
    body: Block = region()

    def verify(self) -> None:
        verify_dynamic_sizes(self, self.operands)
        check_block(self, self.body, [INDEX] * self.type.rank, [self.type.element])


class FromElements(TextOp, name="tensor.from_elements"):
    effects = SAFE
    syntax = "{elements}{attrs} : {result.type}"

    elements: Sequence[Value] = operands()
    type: Type = result_type(TensorType)

    def verify(self) -> None:
        verify_elements(self)


class DimOf(twins.DimOf, name="tensor.dim"):
    source: Value = operand(TensorType, role=Role.SHAPE)


class Rank(twins.Rank, name="tensor.rank"):
    source: Value = operand(TensorType, role=Role.SHAPE)


class Retype(twins.Retype):
    source: Value = operand(TensorType)
    type: Type = result_type(TensorType)


class Cast(Retype, name="tensor.cast"):
    def verify(self) -> None:
        verify_compatible(self, self.source.type, self.type)


class Bitcast(Retype, name="tensor.bitcast"):
    def verify(self) -> None:
        old, new = self.source.type.element, self.type.element
        if old.width != new.width or INDEX in (old, new):
            raise self.invalid(f"cannot take the bits of {old} as {new}", "use integers or floats of one width")
        verify_shape(self, self.type, self.source.type.shape, exact=False)


class Extract(TextOp, name="tensor.extract"):
    effects = CHECKED
    syntax = "{source}[{indices}]{attrs} : {source.type}"

    source: Value = operand(TensorType)
    indices: Sequence[Value] = operands(INDEX)

    def infer_types(self) -> Sequence[Type]:
        return [self.source.type.element]

    def requirements(self, size_of: SizeOf) -> Requirements:
        return indices_in_bounds(self.indices, self.source, size_of)

    def verify(self) -> None:
        verify_count(self, "indices", self.indices, self.source.type)


class Insert(TextOp, name="tensor.insert"):
    effects = CHECKED
    syntax = "{value} into {dest}[{indices}]{attrs} : {dest.type}"

    value: Value = operand(ScalarType)
    dest: Value = operand(TensorType, role=Role.DEST)
    indices: Sequence[Value] = operands(INDEX)

    def requirements(self, size_of: SizeOf) -> Requirements:
        return indices_in_bounds(self.indices, self.dest, size_of)

    def verify(self) -> None:
        verify_same_element(self, self.value.type, self.dest.type)
        verify_count(self, "indices", self.indices, self.dest.type)


class ExtractSlice(twins.Slice, name="tensor.extract_slice"):
    source: Value = operand(TensorType)
    type: Type = result_type(TensorType)


class SliceWrite(TextOp):
    """Writes a tensor, which may lack unit dims, into a strided window of another."""

    effects = CHECKED
    syntax = "{source} into {dest}[{offsets}] [{sizes}] [{strides}]{attrs} : {source.type} into {dest.type}"

    source: Value = operand(TensorType)
    dest: Value = operand(TensorType, role=Role.DEST)
    offsets: Sequence[Size] = mixed("static_offsets")
    sizes: Sequence[Size] = mixed("static_sizes")
    strides: Sequence[Size] = mixed("static_strides")

    @property
    def kept_dims(self) -> list[int]:
        return kept_dims(self.sizes, self.source.type)

    def requirements(self, size_of: SizeOf) -> Requirements:
        yield from window_in_bounds(self.dest, self.offsets, self.sizes, self.strides, size_of)
        yield from same_sizes(shape_of(self.source, size_of), (size_of(self.sizes[dim]) for dim in self.kept_dims))

    def verify(self) -> None:
        verify_window(self, self.dest.type, self.source.type)


class InsertSlice(SliceWrite, name="tensor.insert_slice"):
    """Gives the destination with the window replaced."""


class ParallelInsertSlice(SliceWrite, name="tensor.parallel_insert_slice"):
    verify_reads_context = True
    is_pinned = True

    def infer_types(self) -> Sequence[Type]:
        return ()

    def verify(self) -> None:
        super().verify()
        if self.parent_op is not None and self.parent_op.name != "scf.forall.in_parallel":
            raise self.invalid("must be directly inside scf.forall.in_parallel", "use tensor.insert_slice here")


class CollapseShape(twins.CollapseShape, name="tensor.collapse_shape"):
    source: Value = operand(TensorType)
    type: Type = result_type(TensorType)


class ExpandShape(twins.ExpandShape, name="tensor.expand_shape"):
    source: Value = operand(TensorType)
    type: Type = result_type(TensorType)


class Reshape(twins.Reshape, name="tensor.reshape"):
    effects = MAY_TRAP

    source: Value = operand(TensorType)
    shape: Value = operand(TensorType)
    type: Type = result_type(TensorType)


class Concat(TextOp, name="tensor.concat"):
    effects = CHECKED
    syntax = "dim({dim}) {inputs}{attrs} : {signature}"

    inputs: Sequence[Value] = operands(TensorType)
    dim: int = prop(spellings.Int("dim"))
    type: Type = result_type(TensorType)

    def result_size(self, result: Value, dim: int, size_of: SizeOf) -> Expr | None:
        if dim != self.dim:
            return size_of(self.inputs[0], dim)
        return self._length(size_of) if len(self.inputs) <= _MOST_SUMMED else None

    def _length(self, size_of: SizeOf) -> Expr:
        return sum((size_of(part, self.dim) for part in self.inputs), start=Const(0))

    def requirements(self, size_of: SizeOf) -> Requirements:
        for dim, size in enumerate(shape_of(self.result, size_of)):
            if dim != self.dim:
                yield from same_sizes(repeat(size), (size_of(part, dim) for part in self.inputs))
            elif self.type.shape[dim] is not None:
                yield equal(size, self._length(size_of), "its inputs must add up to its result")

    def verify(self) -> None:
        if not self.inputs:
            raise self.invalid("needs at least one input")
        verify_dims(self, "dim", [self.dim], self.type.rank)
        shape = [None if dim == self.dim else size for dim, size in enumerate(self.type.shape)]
        for value in self.inputs:
            verify_same_element(self, value.type, self.type)
            verify_shape(self, value.type, shape, exact=False)
            shape = [
                None if dim == self.dim else known or size
                for dim, (known, size) in enumerate(zip(shape, value.type.shape))
            ]
        lengths = [value.type.shape[self.dim] for value in self.inputs]
        shape[self.dim] = None if None in lengths else sum(length or 0 for length in lengths)
        verify_shape(self, self.type, shape, exact=False)


class Pad(TextOp, name="tensor.pad"):
    """The body takes an index for each dim and yields the padding there."""

    effects = CHECKED
    syntax = "{source}{? nofold{nofold}?} low[{low}] high[{high}] {body}{attrs} : {source.type} to {result.type}"
    ends_with = "tensor.yield"

    source: Value = operand(TensorType)
    low: Sequence[Size] = mixed("static_low")
    high: Sequence[Size] = mixed("static_high")
    type: Type = result_type(TensorType)
    body: Block = region()
    nofold: bool = prop(spellings.Flag("nofold"), default=False)

    @property
    def uniform_value(self) -> Value | None:
        """The padding, if it is the same everywhere. It is an outer value, or a constant inside the body."""
        (value,) = self.body.yielded
        is_constant = value.producer is not None and value.producer.name in ("arith.constant", "ub.poison")
        return value if is_constant or value.block is not self.body else None

    def result_size(self, result: Value, dim: int, size_of: SizeOf) -> Expr:
        return size_of(self.source, dim) + size_of(self.low[dim]) + size_of(self.high[dim])

    def requirements(self, size_of: SizeOf) -> Requirements:
        yield from not_negative(map(size_of, (*self.low, *self.high)))
        padded = (self.result_size(self.result, dim, size_of) for dim in range(self.type.rank))
        yield from same_sizes(padded, shape_of(self.result, size_of))

    def verify(self) -> None:
        source = self.source.type
        verify_count(self, "low sizes", self.low, source)
        verify_count(self, "high sizes", self.high, source)
        verify_same_element(self, source, self.type)
        verify_count(self, "result dims", self.type.shape, source)
        sums = zip(source.shape, self.props["low"], self.props["high"], self.type.shape)
        verify_shape(
            self,
            self.type,
            [given if size is None or None in pads else size + sum(pads) for size, *pads, given in sums],
        )
        check_block(self, self.body, [INDEX] * source.rank, [source.element])


class Gather(TextOp, name="tensor.gather"):
    """For each coordinate tuple along the last dim of `indices`, the slice of the source at it in `dims`.

    The result has the other dims of `indices`, then the source's, with those in `dims` of size 1 or all left out.
    """

    effects = MAY_TRAP
    syntax = "{source}[{indices}] gather_dims({dims}){? unique{unique}?}{attrs} : {signature}"

    source: Value = operand(TensorType)
    indices: Value = operand(TensorType)
    dims: Sequence[int] = prop(spellings.Ints("gather_dims"))
    type: Type = result_type(TensorType)
    unique: bool = prop(spellings.Flag("unique"), default=False)

    def verify(self) -> None:
        _verify_gathered(self, self.source.type, self.type)


class Scatter(TextOp, name="tensor.scatter"):
    """The inverse of a gather: it writes the source's slices into the destination, at coordinates that all differ."""

    effects = MAY_TRAP
    syntax = "{source} into {dest}[{indices}] scatter_dims({dims}){? unique{unique}?}{attrs} : {signature}"

    source: Value = operand(TensorType)
    dest: Value = operand(TensorType, role=Role.DEST)
    indices: Value = operand(TensorType)
    dims: Sequence[int] = prop(spellings.Ints("scatter_dims"))
    unique: bool = prop(spellings.Flag("unique"), default=False)

    def verify(self) -> None:
        _verify_gathered(self, self.dest.type, self.source.type)
        if not self.unique:
            raise self.invalid("needs the keyword 'unique'", "add it, if no coordinates repeat")


def _verify_gathered(op: Gather | Scatter, whole: Type, slices: Type) -> None:
    indices = op.indices.type
    verify_same_element(op, whole, slices)
    verify_dims(op, "dims", op.dims, whole.rank, increasing=True)
    if not op.dims or indices.element.is_float or indices.shape[-1:] != (len(op.dims),):
        raise op.invalid(f"needs integer indices whose last dim has a coordinate for each of the dims {list(op.dims)}")
    keeps_units = slices.rank == indices.rank - 1 + whole.rank
    window = [
        1 if dim in op.dims else size for dim, size in enumerate(whole.shape) if keeps_units or dim not in op.dims
    ]
    verify_shape(op, slices, [*indices.shape[:-1], *window])
