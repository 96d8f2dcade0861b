"""The tensor dialect."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.ir import INDEX, Block, Op, Size, Type, Value
from transform_dsl.ir.fields import mixed, operand, operands, prop, region, result_type

Groups = tuple[tuple[int, ...], ...]  # a reassociation: for each collapsed dim, the expanded dims in it


def merged_sizes(type: Type, dynamic_sizes: Sequence[Value]) -> list[Size]:
    """The type's shape with the given values at its dynamic dims."""
    dynamic = iter(dynamic_sizes)
    return [next(dynamic) if size is None else size for size in type.shape]


class Empty(Op, name="tensor.empty"):
    type: Type = result_type()
    dynamic_sizes: Sequence[Value] = operands(default=())


class Splat(Op, name="tensor.splat"):
    value: Value = operand()
    type: Type = result_type()
    dynamic_sizes: Sequence[Value] = operands(default=())


class Generate(Op, name="tensor.generate"):
    type: Type = result_type()
    dynamic_sizes: Sequence[Value] = operands()
    body: Block = region()


class FromElements(Op, name="tensor.from_elements"):
    elements: Sequence[Value] = operands()
    type: Type = result_type()


class DimOf(Op, name="tensor.dim"):
    source: Value = operand()
    index: Value = operand()

    def infer_types(self) -> Sequence[Type]:
        return [INDEX]


class Rank(Op, name="tensor.rank"):
    source: Value = operand()

    def infer_types(self) -> Sequence[Type]:
        return [INDEX]


class Cast(Op, name="tensor.cast"):
    source: Value = operand()
    type: Type = result_type()


class Bitcast(Op, name="tensor.bitcast"):
    source: Value = operand()
    type: Type = result_type()


class Extract(Op, name="tensor.extract"):
    source: Value = operand()
    indices: Sequence[Value] = operands()

    def infer_types(self) -> Sequence[Type]:
        return [self.source.type.element]


class Insert(Op, name="tensor.insert"):
    value: Value = operand()
    dest: Value = operand()
    indices: Sequence[Value] = operands()

    def infer_types(self) -> Sequence[Type]:
        return [self.dest.type]

    def tied_operand(self, result: Value) -> Value:
        return self.dest


def kept_dims(sizes: Sequence[Size], small: Type) -> list[int]:
    """Which dims of a slice's window its possibly lower-rank type has. Of a run of unit dims, the last ones."""
    kept: list[int] = []
    for dim in reversed(range(len(sizes))):
        wanted = small.rank - len(kept)
        if wanted and (sizes[dim] != 1 or small.shape[wanted - 1] == 1 or wanted == dim + 1):
            kept.append(dim)
    return kept[::-1]


class ExtractSlice(Op, name="tensor.extract_slice"):
    """A strided window of a tensor. The result may lack unit dims."""

    source: Value = operand()
    offsets: Sequence[Size] = mixed()
    sizes: Sequence[Size] = mixed()
    strides: Sequence[Size] = mixed()
    type: Type = result_type()

    @property
    def kept_dims(self) -> list[int]:
        return kept_dims(self.sizes, self.type)


class SliceWrite(Op):
    """Writes a tensor, which may lack unit dims, into a strided window of another."""

    source: Value = operand()
    dest: Value = operand()
    offsets: Sequence[Size] = mixed()
    sizes: Sequence[Size] = mixed()
    strides: Sequence[Size] = mixed()

    @property
    def kept_dims(self) -> list[int]:
        return kept_dims(self.sizes, self.source.type)


class InsertSlice(SliceWrite, name="tensor.insert_slice"):
    def infer_types(self) -> Sequence[Type]:
        return [self.dest.type]

    def tied_operand(self, result: Value) -> Value:
        return self.dest


class ParallelInsertSlice(SliceWrite, name="tensor.parallel_insert_slice"):
    is_pinned = True


class CollapseShape(Op, name="tensor.collapse_shape"):
    source: Value = operand()
    groups: Groups = prop()
    type: Type = result_type()


class ExpandShape(Op, name="tensor.expand_shape"):
    source: Value = operand()
    groups: Groups = prop()
    sizes: Sequence[Size] = mixed()
    type: Type = result_type()


class Reshape(Op, name="tensor.reshape"):
    source: Value = operand()
    shape: Value = operand()
    type: Type = result_type()


class Concat(Op, name="tensor.concat"):
    inputs: Sequence[Value] = operands()
    dim: int = prop()
    type: Type = result_type()


class Pad(Op, name="tensor.pad"):
    """The body takes an index for each dim and yields the padding there."""

    source: Value = operand()
    low: Sequence[Size] = mixed()
    high: Sequence[Size] = mixed()
    type: Type = result_type()
    body: Block = region()
    nofold: bool = prop(default=False)

    @property
    def uniform_value(self) -> Value | None:
        """The padding, if it is the same everywhere. It is an outer value, or a constant inside the body."""
        (value,) = self.body.yielded
        is_constant = value.producer is not None and value.producer.name in ("arith.constant", "ub.poison")
        return value if is_constant or value.block is not self.body else None
