"""The vector dialect. A combining `kind` is MLIR's word: add, mul, maximumf, minsi, and, ..."""

from __future__ import annotations

import math
from collections.abc import Sequence

from transform_dsl.dialects.linalg import IteratorKind
from transform_dsl.ir import AffineMap, Block, Op, Size, Type, Value, VectorType
from transform_dsl.ir.fields import mixed, operand, operands, optional_operand, prop, region, result_type


class TransferRead(Op, name="vector.transfer_read"):
    """`map` takes tensor dims to vector dims; a 0 result is a broadcast. The mask is in tensor dim order."""

    source: Value = operand()
    indices: Sequence[Value] = operands()
    padding: Value = operand()
    type: Type = result_type()
    map: AffineMap = prop()
    in_bounds: Sequence[bool] = prop()
    mask: Value | None = optional_operand(default=None)


class TransferWrite(Op, name="vector.transfer_write"):
    value: Value = operand()
    dest: Value = operand()
    indices: Sequence[Value] = operands()
    map: AffineMap = prop()
    in_bounds: Sequence[bool] = prop()
    mask: Value | None = optional_operand(default=None)

    def infer_types(self) -> Sequence[Type]:
        return [self.dest.type]

    def tied_operand(self, result: Value) -> Value:
        return self.dest


class Gather(Op, name="vector.gather"):
    source: Value = operand()
    indices: Sequence[Value] = operands()
    offsets: Value = operand()
    mask: Value = operand()
    passthru: Value = operand()

    def infer_types(self) -> Sequence[Type]:
        return [self.passthru.type]


class Contract(Op, name="vector.contract"):
    lhs: Value = operand()
    rhs: Value = operand()
    acc: Value = operand()
    maps: Sequence[AffineMap] = prop()
    iterators: Sequence[IteratorKind] = prop()
    kind: str = prop(default="add")

    def infer_types(self) -> Sequence[Type]:
        return [self.acc.type]


class OuterProduct(Op, name="vector.outerproduct"):
    lhs: Value = operand()
    rhs: Value = operand()
    acc: Value | None = optional_operand(default=None)
    kind: str = prop(default="add")

    def infer_types(self) -> Sequence[Type]:
        return [VectorType(self.lhs.type.static_shape + self.rhs.type.static_shape, self.lhs.type.element)]


class MultiReduction(Op, name="vector.multi_reduction"):
    kind: str = prop()
    source: Value = operand()
    acc: Value = operand()
    dims: Sequence[int] = prop()

    def infer_types(self) -> Sequence[Type]:
        return [self.acc.type]


class Reduction(Op, name="vector.reduction"):
    kind: str = prop()
    source: Value = operand()
    acc: Value | None = optional_operand(default=None)
    fastmath: str | None = prop(default=None)

    def infer_types(self) -> Sequence[Type]:
        return [self.source.type.element]


class Broadcast(Op, name="vector.broadcast"):
    source: Value = operand()
    type: Type = result_type()


class ShapeCast(Op, name="vector.shape_cast"):
    source: Value = operand()
    type: Type = result_type()


class Transpose(Op, name="vector.transpose"):
    """Dim i of the result is dim `permutation[i]` of the source."""

    source: Value = operand()
    permutation: Sequence[int] = prop()

    def infer_types(self) -> Sequence[Type]:
        shape = self.source.type.static_shape
        return [VectorType(tuple(shape[dim] for dim in self.permutation), self.source.type.element)]


class Extract(Op, name="vector.extract"):
    source: Value = operand()
    position: Sequence[Size] = mixed()

    def infer_types(self) -> Sequence[Type]:
        rest, element = self.source.type.static_shape[len(self.position) :], self.source.type.element
        return [VectorType(rest, element) if rest else element]


class Insert(Op, name="vector.insert"):
    value: Value = operand()
    dest: Value = operand()
    position: Sequence[Size] = mixed()

    def infer_types(self) -> Sequence[Type]:
        return [self.dest.type]


class ExtractStridedSlice(Op, name="vector.extract_strided_slice"):
    """Offsets and sizes address the leading dims. Strides are always 1."""

    source: Value = operand()
    offsets: Sequence[int] = prop()
    sizes: Sequence[int] = prop()

    def infer_types(self) -> Sequence[Type]:
        return [VectorType((*self.sizes, *self.source.type.static_shape[len(self.sizes) :]), self.source.type.element)]


class InsertStridedSlice(Op, name="vector.insert_strided_slice"):
    """There is an offset for each dim of the destination. Strides are always 1."""

    value: Value = operand()
    dest: Value = operand()
    offsets: Sequence[int] = prop()

    def infer_types(self) -> Sequence[Type]:
        return [self.dest.type]


class Shuffle(Op, name="vector.shuffle"):
    """Picks along the leading dim of the two operands, joined; -1 picks poison."""

    first: Value = operand()
    second: Value = operand()
    picks: Sequence[int] = prop()

    def infer_types(self) -> Sequence[Type]:
        return [VectorType((len(self.picks), *self.first.type.static_shape[1:]), self.first.type.element)]


class FromElements(Op, name="vector.from_elements"):
    elements: Sequence[Value] = operands()
    type: Type = result_type()


class ToElements(Op, name="vector.to_elements"):
    source: Value = operand()

    def infer_types(self) -> Sequence[Type]:
        return [self.source.type.element] * math.prod(self.source.type.static_shape)


class Step(Op, name="vector.step"):
    type: Type = result_type()


class CreateMask(Op, name="vector.create_mask"):
    sizes: Sequence[Value] = operands()
    type: Type = result_type()


class ConstantMask(Op, name="vector.constant_mask"):
    sizes: Sequence[int] = prop()
    type: Type = result_type()


class Mask(Op, name="vector.mask"):
    """Runs the one op in its body, if there is one, on the active lanes only."""

    mask: Value = operand()
    body: Block = region()
    passthru: Value | None = optional_operand(default=None)

    def infer_types(self) -> Sequence[Type]:
        return [value.type for value in self.body.yielded]

    def tied_operand(self, result: Value) -> Value | None:
        return self.masked.dest if isinstance(self.masked, TransferWrite) else None

    @property
    def masked(self) -> Op | None:
        return None if self.body.first is self.body.last else self.body.first
