"""Moving elements between vectors and tensors or memrefs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from transform_dsl.dialects.shapes import verify_count, verify_same_element, verify_scalar_items, verify_shape
from transform_dsl.dialects.vector.rules import verify_mask, verify_ranked
from transform_dsl.ir import (
    INDEX,
    AffineMap,
    Const,
    MemRefType,
    ScalarType,
    SizeOf,
    TensorType,
    Type,
    Value,
    VectorType,
)
from transform_dsl.ir.effects import Effects
from transform_dsl.ir.fields import Role, operand, operands, optional_operand, prop, result_type
from transform_dsl.ir.requirements import Requirements, in_bounds
from transform_dsl.syntax import Draft, Printer, TextOp, spellings

_PERMUTATION_MAP = spellings.affine_map("permutation_map")
_IN_BOUNDS = spellings.ListOf("in_bounds", bool, "[true, false]")


class Transfer(TextOp):
    """What transfer_read and transfer_write share: their text leaves out a default `map` and `in_bounds`."""

    @classmethod
    def build(cls, name: str, draft: Draft) -> Self:
        values, attrs = draft.values, draft.attrs
        tensor = values["dest" if "dest" in values else "source"].type
        vector = values["value"].type if "value" in values else (draft.types or [tensor])[0]
        values["map"] = _PERMUTATION_MAP.take(attrs) if "permutation_map" in attrs else _minor_identity(tensor, vector)
        values["in_bounds"] = _IN_BOUNDS.take(attrs) if "in_bounds" in attrs else (False,) * vector.rank
        return super().build(name, draft)

    def derived_entries(self, printer: Printer) -> list[str]:
        affine_map, in_bounds = self.props["map"], self.props["in_bounds"]
        entries = [_IN_BOUNDS.entry(printer, in_bounds)] if any(in_bounds) else []
        is_default = affine_map.positions == tuple(range(affine_map.dim_count - len(in_bounds), affine_map.dim_count))
        return entries if is_default else [*entries, _PERMUTATION_MAP.entry(printer, affine_map)]


class TransferRead(Transfer, name="vector.transfer_read"):
    """`map` takes tensor dims to vector dims; a 0 result is a broadcast. The mask is in tensor dim order."""

    effects = Effects(reads=("source",))
    syntax = "{source}[{indices}], {padding}{?, {mask}?}{attrs} : {source.type}, {result.type}"

    source: Value = operand(TensorType | MemRefType)
    indices: Sequence[Value] = operands(INDEX)
    padding: Value = operand(ScalarType)
    type: Type = result_type(VectorType)
    map: AffineMap = prop()
    in_bounds: Sequence[bool] = prop()
    mask: Value | None = optional_operand(VectorType, default=None)

    @property
    def mask_shape(self) -> Sequence[int | None]:
        return _transfer_mask_shape(self.map, self.type)

    def requirements(self, size_of: SizeOf) -> Requirements:
        return _transfer_in_bounds(self, self.source, self.type, size_of)

    def verify(self) -> None:
        _verify_transfer(self, self.source.type, self.type)
        verify_same_element(self, self.padding.type, self.source.type)


class TransferWrite(Transfer, name="vector.transfer_write"):
    effects = Effects(writes=("dest",))
    syntax = "{value}, {dest}[{indices}]{?, {mask}?}{attrs} : {value.type}, {dest.type}"

    value: Value = operand(VectorType)
    dest: Value = operand(TensorType | MemRefType, role=Role.DEST)
    indices: Sequence[Value] = operands(INDEX)
    map: AffineMap = prop()
    in_bounds: Sequence[bool] = prop()
    mask: Value | None = optional_operand(VectorType, default=None)

    @property
    def mask_shape(self) -> Sequence[int | None]:
        return _transfer_mask_shape(self.map, self.value.type)

    def requirements(self, size_of: SizeOf) -> Requirements:
        return _transfer_in_bounds(self, self.dest, self.value.type, size_of)

    def verify(self) -> None:
        _verify_transfer(self, self.dest.type, self.value.type)
        if self.map.projected_dims is None:
            raise self.invalid("cannot broadcast", "give a permutation_map whose results are all dims")


def _transfer_in_bounds(op: TransferRead | TransferWrite, tensor: Value, vector: Type, size_of: SizeOf) -> Requirements:
    """A masked transfer, or a dim that is not `in_bounds`, may also start outside the tensor."""
    is_masked = op.mask is not None or (op.parent_op is not None and op.parent_op.name == "vector.mask")
    lanes = dict(zip(op.map.positions, zip(vector.static_shape, op.in_bounds)))
    for dim, index in enumerate(map(size_of, op.indices)):
        length, is_inside = lanes.get(dim, (1, True))
        if is_masked or not is_inside:
            yield from (requirement.usually() for requirement in in_bounds(index, size_of(tensor, dim)))
        else:
            yield from in_bounds(index, size_of(tensor, dim) - (length - 1))


def _minor_identity(tensor: Type, vector: Type) -> AffineMap:
    if tensor.rank == 0 and vector.shape == (1,):
        return AffineMap(0, (Const(0),))
    return AffineMap.projection(tensor.rank, range(max(tensor.rank - vector.rank, 0), tensor.rank))


def _transfer_mask_shape(affine_map: AffineMap, vector: Type) -> Sequence[int | None]:
    sizes = {dim: size for dim, size in zip(affine_map.positions, vector.shape) if dim is not None}
    return [sizes[dim] for dim in sorted(sizes)] or [1]


def _verify_transfer(op: TransferRead | TransferWrite, tensor: Type, vector: Type) -> None:
    verify_scalar_items(op, tensor)
    verify_same_element(op, tensor, vector)
    verify_count(op, "indices", op.indices, tensor)
    verify_count(op, "in_bounds entries", op.in_bounds, vector)
    verify_count(op, "permutation_map results", op.map.results, vector)
    dims = [dim for dim in op.map.positions if dim is not None]
    is_projection = len(set(dims)) == len(dims) and len(dims) + op.map.results.count(Const(0)) == vector.rank
    if op.map.dim_count != tensor.rank or op.map.symbol_count or not is_projection:
        raise op.invalid(f"needs a permutation_map from {tensor.rank} dims to distinct dims and zeros, not {op.map}")
    if op.mask is not None:
        verify_mask(op, op.mask.type, op.mask_shape)


class Gather(TextOp, name="vector.gather"):
    effects = Effects(reads=("source",))
    syntax = (
        "{source}[{indices}] [{offsets}], {mask}, {passthru}{attrs}"
        " : {source.type}, {offsets.type}, {mask.type}, {passthru.type} into {result.type}"
    )

    source: Value = operand(TensorType | MemRefType)
    indices: Sequence[Value] = operands(INDEX)
    offsets: Value = operand(VectorType)
    mask: Value = operand(VectorType)
    passthru: Value = operand(VectorType)

    def infer_types(self) -> Sequence[Type]:
        return [self.passthru.type]

    @property
    def mask_shape(self) -> Sequence[int | None]:
        return self.passthru.type.shape

    def verify(self) -> None:
        _verify_scattered(self, self.source.type, self.passthru.type)


class Scatter(TextOp, name="vector.scatter"):
    """The inverse of a gather. The offsets of the active lanes must all differ."""

    effects = Effects(writes=("dest",))
    syntax = (
        "{dest}[{indices}] [{offsets}], {mask}, {value}{attrs}"
        " : {dest.type}, {offsets.type}, {mask.type}, {value.type}{results}"
    )

    dest: Value = operand(TensorType | MemRefType, role=Role.DEST)
    indices: Sequence[Value] = operands(INDEX)
    offsets: Value = operand(VectorType)
    mask: Value = operand(VectorType)
    value: Value = operand(VectorType)

    def verify(self) -> None:
        _verify_scattered(self, self.dest.type, self.value.type)


def keeps_to_row(whole: Type) -> bool:
    """Whether the offsets of a gather or scatter must stay within the last dim, as MLIR defines them.

    MLIR's own passes also count on into the next rows. That reaches the same elements in each of its lowerings only if
    the rows follow one another in memory.
    """
    return isinstance(whole, MemRefType) and whole.rank > 1 and not whole.is_contiguous


def _verify_scattered(op: Gather | Scatter, whole: Type, vector: Type) -> None:
    verify_ranked(op, vector)
    verify_scalar_items(op, whole)
    verify_same_element(op, whole, vector)
    verify_count(op, "indices", op.indices, whole)
    verify_shape(op, op.offsets.type, vector.shape)
    verify_mask(op, op.mask.type, vector.shape)
    if op.offsets.type.element.is_float:
        raise op.invalid(f"needs integer offsets, not {op.offsets.type}")
