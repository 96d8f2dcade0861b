"""The vector dialect. A combining `kind` is MLIR's word: add, mul, maximumf, minsi, and, ..."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

from transform_dsl.dialects.arith import FASTMATH
from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.linalg import IteratorKind
from transform_dsl.dialects.shapes import (
    verify_count,
    verify_dims,
    verify_elements,
    verify_permutation,
    verify_same_element,
    verify_same_size,
    verify_shape,
)
from transform_dsl.errors import BadInput
from transform_dsl.ir import (
    I1,
    INDEX,
    AffineMap,
    Block,
    Const,
    Op,
    ScalarType,
    Size,
    TensorType,
    Type,
    Value,
    VectorType,
)
from transform_dsl.ir.checker import check_block
from transform_dsl.ir.fields import mixed, operand, operands, optional_operand, prop, region, result_type
from transform_dsl.syntax import Draft, Printer, Reader, TextOp, spellings
from transform_dsl.syntax.limits import MAX_RESULTS

_INTEGER_KINDS = ("minui", "minsi", "maxui", "maxsi", "and", "or", "xor")
_FLOAT_KINDS = ("minnumf", "maxnumf", "minimumf", "maximumf")
_KIND = spellings.Choice("kind", "#vector.kind", ("add", "mul", *_INTEGER_KINDS, *_FLOAT_KINDS))
_PERMUTATION_MAP = spellings.affine_map("permutation_map")
_IN_BOUNDS = spellings.ListOf("in_bounds", bool, "[true, false]")
_OFFSETS, _STRIDES = spellings.Ints("offsets"), spellings.Ints("strides")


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

    syntax = "{source}[{indices}], {padding}{?, {mask}?}{attrs} : {source.type}, {result.type}"

    source: Value = operand(TensorType)
    indices: Sequence[Value] = operands(INDEX)
    padding: Value = operand(ScalarType)
    type: Type = result_type(VectorType)
    map: AffineMap = prop()
    in_bounds: Sequence[bool] = prop()
    mask: Value | None = optional_operand(VectorType, default=None)

    @property
    def mask_shape(self) -> Sequence[int | None]:
        return _transfer_mask_shape(self.map, self.type)

    def verify(self) -> None:
        verify_same_element(self, self.padding.type, self.source.type)
        _verify_transfer(self, self.source.type, self.type)


class TransferWrite(Transfer, name="vector.transfer_write"):
    syntax = "{value}, {dest}[{indices}]{?, {mask}?}{attrs} : {value.type}, {dest.type}"

    value: Value = operand(VectorType)
    dest: Value = operand(TensorType)
    indices: Sequence[Value] = operands(INDEX)
    map: AffineMap = prop()
    in_bounds: Sequence[bool] = prop()
    mask: Value | None = optional_operand(VectorType, default=None)

    def infer_types(self) -> Sequence[Type]:
        return [self.dest.type]

    def tied_operand(self, result: Value) -> Value:
        return self.dest

    @property
    def mask_shape(self) -> Sequence[int | None]:
        return _transfer_mask_shape(self.map, self.value.type)

    def verify(self) -> None:
        _verify_transfer(self, self.dest.type, self.value.type)
        if self.map.projected_dims is None:
            raise self.invalid("cannot broadcast", "give a permutation_map whose results are all dims")


def _minor_identity(tensor: Type, vector: Type) -> AffineMap:
    if tensor.rank == 0 and vector.shape == (1,):
        return AffineMap(0, (Const(0),))
    return AffineMap.projection(tensor.rank, range(max(tensor.rank - vector.rank, 0), tensor.rank))


def _transfer_mask_shape(affine_map: AffineMap, vector: Type) -> Sequence[int | None]:
    sizes = {dim: size for dim, size in zip(affine_map.positions, vector.shape) if dim is not None}
    return [sizes[dim] for dim in sorted(sizes)] or [1]


def _verify_transfer(op: TransferRead | TransferWrite, tensor: Type, vector: Type) -> None:
    verify_same_element(op, tensor, vector)
    verify_count(op, "indices", op.indices, tensor)
    verify_count(op, "in_bounds entries", op.in_bounds, vector)
    verify_count(op, "permutation_map results", op.map.results, vector)
    dims = [dim for dim in op.map.positions if dim is not None]
    is_projection = len(set(dims)) == len(dims) and len(dims) + op.map.results.count(Const(0)) == vector.rank
    if op.map.dim_count != tensor.rank or op.map.symbol_count or not is_projection:
        raise op.invalid(f"needs a permutation_map from {tensor.rank} dims to distinct dims and zeros, not {op.map}")
    if op.mask is not None:
        _verify_mask(op, op.mask.type, op.mask_shape)


def _verify_mask(op: Op, mask: Type, shape: Sequence[int | None]) -> None:
    if mask.element != I1:
        raise op.invalid(f"needs a mask of i1, not {mask}")
    verify_shape(op, mask, shape)


def _verify_kind(op: Op, kind: str, element: ScalarType) -> None:
    if kind in (_INTEGER_KINDS if element.is_float else _FLOAT_KINDS):
        kinds = ", ".join(("add", "mul", *(_FLOAT_KINDS if element.is_float else _INTEGER_KINDS)))
        raise op.invalid(f"cannot combine {element} values by '{kind}'", f"use one of {kinds}")


def _verify_part(op: Op, part: Type, shape: Sequence[int | None], whole: Type) -> None:
    """`part` holds elements of `whole`: it is a vector of that shape, or a scalar if the shape is empty."""
    verify_same_element(op, part, whole)
    verify_shape(op, part, shape)
    if not isinstance(part, VectorType if shape else ScalarType):
        raise op.invalid(f"needs a {'vector' if shape else 'scalar'} in place of {part}")


def _verify_ranked(op: Op, *types: Type) -> None:
    if any(type.rank == 0 for type in types):
        raise op.invalid("needs vectors of rank 1 or more")


class Gather(TextOp, name="vector.gather"):
    syntax = (
        "{source}[{indices}] [{offsets}], {mask}, {passthru}{attrs}"
        " : {source.type}, {offsets.type}, {mask.type}, {passthru.type} into {result.type}"
    )

    source: Value = operand(TensorType)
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
        _verify_ranked(self, self.passthru.type)
        verify_same_element(self, self.source.type, self.passthru.type)
        verify_count(self, "indices", self.indices, self.source.type)
        verify_shape(self, self.offsets.type, self.mask_shape)
        _verify_mask(self, self.mask.type, self.mask_shape)
        if self.offsets.type.element.is_float:
            raise self.invalid(f"needs integer offsets, not {self.offsets.type}")


class Contract(TextOp, name="vector.contract"):
    lhs: Value = operand(VectorType)
    rhs: Value = operand(VectorType)
    acc: Value = operand()
    maps: Sequence[AffineMap] = prop(spellings.INDEXING_MAPS)
    iterators: Sequence[IteratorKind] = prop(spellings.Iterators("vector"))
    kind: str = prop(_KIND, default="add")

    def infer_types(self) -> Sequence[Type]:
        return [self.acc.type]

    @property
    def mask_shape(self) -> Sequence[int | None]:
        """The size of each loop."""
        inputs = zip(self.operands[:2], self.maps)
        sizes = {loop: size for value, its in inputs for loop, size in zip(its.positions, value.type.shape)}
        return [sizes.get(loop) for loop in range(len(self.iterators))]

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        traits = reader.trait()
        syntax = "{lhs}, {rhs}, {acc}{attrs} : {lhs.type}, {rhs.type}"
        draft = cls.read_format(reader, name, syntax)
        if reader.accept(","):  # MLIR lets further types pass
            reader.types()
        reader.expect_word("into")
        reader.type_of(draft.values["acc"])
        draft.attrs |= traits
        return cls.build(name, draft)

    def print(self, printer: Printer) -> str:
        traits = ", ".join(it.spelling.entry(printer, self.props[it.name]) for it in self.spelled)
        types = f"{printer.types_of(self.operands[:2])} into {self.acc.type}"
        return f" {{{traits}}} {printer.values(self.operands)}{printer.dictionary(self)} : {types}"

    def verify(self) -> None:
        loops, acc = len(self.iterators), self.acc.type
        _verify_ranked(self, self.lhs.type, self.rhs.type)
        verify_same_element(self, self.lhs.type, self.rhs.type)
        _verify_kind(self, self.kind, acc.element)
        if len(self.maps) != 3 or any(
            it.dim_count != loops or it.symbol_count or it.projected_dims is None for it in self.maps
        ):
            raise self.invalid(f"needs 3 indexing_maps, each of which picks distinct dims out of {loops}")
        sizes = self.mask_shape
        for value, indexing in zip(self.operands, self.maps):
            _verify_part(self, value.type, indexing.evaluate(sizes), value.type)
        lhs, rhs, kept = (indexing.dims for indexing in self.maps)
        reduced = {loop for loop, kind in enumerate(self.iterators) if kind == "reduction"}
        if None in sizes or not reduced & lhs & rhs or kept != set(range(loops)) - reduced:
            fix = "reduce a loop that both inputs have, and index the accumulator by just the parallel loops"
            raise self.invalid("has indexing_maps and iterator_types that are not a contraction", fix)


class OuterProduct(TextOp, name="vector.outerproduct"):
    syntax = "{lhs}, {rhs}{?, {acc}?}{attrs} : {lhs.type}, {rhs.type}"

    lhs: Value = operand(VectorType)
    rhs: Value = operand()
    acc: Value | None = optional_operand(VectorType, default=None)
    kind: str = prop(_KIND, default="add")

    def infer_types(self) -> Sequence[Type]:
        return [
            VectorType(
                self.lhs.type.static_shape + tuple(size or 1 for size in self.rhs.type.shape), self.lhs.type.element
            )
        ]

    @property
    def mask_shape(self) -> Sequence[int | None]:
        return self.result.type.shape

    def verify(self) -> None:
        lhs, rhs = self.lhs.type, self.rhs.type
        if lhs.rank != 1 or not (isinstance(rhs, ScalarType) or (isinstance(rhs, VectorType) and rhs.rank == 1)):
            raise self.invalid(f"takes a 1-D vector and a 1-D vector or a scalar, not {lhs} and {rhs}")
        verify_same_element(self, lhs, rhs)
        _verify_kind(self, self.kind, lhs.element)
        if self.acc is not None:
            _verify_part(self, self.acc.type, lhs.shape + rhs.shape, lhs)


class MultiReduction(TextOp, name="vector.multi_reduction"):
    syntax = "{kind}, {source}, {acc}{attrs} {dims} : {source.type} to {result.type}"

    kind: str = prop(_KIND)
    source: Value = operand(VectorType)
    acc: Value = operand()
    dims: Sequence[int] = prop(spellings.Ints("reduction_dims"))

    def infer_types(self) -> Sequence[Type]:
        return [self.acc.type]

    @property
    def mask_shape(self) -> Sequence[int | None]:
        return self.source.type.shape

    def verify(self) -> None:
        source = self.source.type
        _verify_ranked(self, source)
        verify_dims(self, "reduction dims", self.dims, source.rank)
        _verify_kind(self, self.kind, source.element)
        _verify_part(
            self, self.acc.type, [size for dim, size in enumerate(source.shape) if dim not in self.dims], source
        )


class Reduction(TextOp, name="vector.reduction"):
    syntax = "{kind}, {source}{?, {acc}?}{? fastmath{fastmath}?}{attrs} : {source.type} into {result.type}"

    kind: str = prop(_KIND)
    source: Value = operand(VectorType)
    acc: Value | None = optional_operand(default=None)
    fastmath: str | None = prop(FASTMATH, default=None)

    def infer_types(self) -> Sequence[Type]:
        return [self.source.type.element]

    @property
    def mask_shape(self) -> Sequence[int | None]:
        return self.source.type.shape

    def verify(self) -> None:
        if self.source.type.rank > 1:
            raise self.invalid(f"cannot reduce a {self.source.type}", "use vector.multi_reduction")
        _verify_kind(self, self.kind, self.source.type.element)
        if self.acc is not None:
            _verify_part(self, self.acc.type, (), self.source.type)


class Broadcast(TextOp, name="vector.broadcast"):
    syntax = "{source}{attrs} : {source.type} to {result.type}"

    source: Value = operand()
    type: Type = result_type(VectorType)

    def verify(self) -> None:
        source = self.source.type
        verify_same_element(self, source, self.type)
        stretches = all(size in (1, wide) for size, wide in zip(source.shape[::-1], self.type.shape[::-1]))
        if isinstance(source, TensorType) or source.rank > self.type.rank or not stretches:
            raise self.invalid(
                f"cannot make a {self.type} of a {source}", "only add leading dims and stretch unit dims"
            )


class ShapeCast(TextOp, name="vector.shape_cast"):
    syntax = "{source}{attrs} : {source.type} to {result.type}"

    source: Value = operand(VectorType)
    type: Type = result_type(VectorType)

    def verify(self) -> None:
        verify_same_element(self, self.source.type, self.type)
        verify_same_size(self, self.source.type, self.type)


class Transpose(TextOp, name="vector.transpose"):
    """Dim i of the result is dim `permutation[i]` of the source."""

    syntax = "{source}, {permutation}{attrs} : {source.type} to {result.type}"

    source: Value = operand(VectorType)
    permutation: Sequence[int] = prop(spellings.Ints("permutation"))

    def infer_types(self) -> Sequence[Type]:
        shape = self.source.type.static_shape
        return [VectorType(tuple(shape[dim] for dim in self.permutation), self.source.type.element)]

    def verify(self) -> None:
        verify_permutation(self, "permutation", self.permutation, self.source.type.rank)


class Extract(TextOp, name="vector.extract"):
    syntax = "{source}[{position}]{attrs} : {result.type} from {source.type}"

    source: Value = operand(VectorType)
    position: Sequence[Size] = mixed("static_position")

    def infer_types(self) -> Sequence[Type]:
        rest, element = self.source.type.static_shape[len(self.position) :], self.source.type.element
        return [VectorType(rest, element) if rest else element]

    def verify(self) -> None:
        _verify_position(self, self.position, self.source.type)


class Insert(TextOp, name="vector.insert"):
    syntax = "{value}, {dest} [{position}]{attrs} : {value.type} into {dest.type}"

    value: Value = operand()
    dest: Value = operand(VectorType)
    position: Sequence[Size] = mixed("static_position")

    def infer_types(self) -> Sequence[Type]:
        return [self.dest.type]

    def verify(self) -> None:
        _verify_position(self, self.position, self.dest.type)
        _verify_part(self, self.value.type, self.dest.type.shape[len(self.position) :], self.dest.type)


def _verify_position(op: Op, position: Sequence[Size], vector: Type) -> None:
    """-1 is allowed: it stands for poison."""
    inside = all(isinstance(at, Value) or -1 <= at < size for at, size in zip(position, vector.static_shape))
    if len(position) > vector.rank or not inside:
        raise op.invalid(f"has a position outside {vector}", "give at most one index for each dim, below its size")


def _take_unit_strides(draft: Draft) -> None:
    if any(stride != 1 for stride in _STRIDES.take(draft.attrs)):
        raise BadInput("a strided slice of a vector must have strides of 1", fix="use vector.shuffle")


def _verify_inside(op: Op, offsets: Sequence[int], sizes: Sequence[int], vector: Type) -> None:
    inside = all(0 <= at < at + size <= limit for at, size, limit in zip(offsets, sizes, vector.static_shape))
    if not (inside and len(offsets) == len(sizes) <= vector.rank):
        raise op.invalid(f"has a window of {list(sizes)} at {list(offsets)}, which is not inside {vector}")


class ExtractStridedSlice(TextOp, name="vector.extract_strided_slice"):
    """Offsets and sizes address the leading dims. Strides are always 1."""

    syntax = "{source}{attrs} : {source.type} to {result.type}"

    source: Value = operand(VectorType)
    offsets: Sequence[int] = prop(_OFFSETS)
    sizes: Sequence[int] = prop(spellings.Ints("sizes"))

    def infer_types(self) -> Sequence[Type]:
        return [VectorType((*self.sizes, *self.source.type.static_shape[len(self.sizes) :]), self.source.type.element)]

    @classmethod
    def build(cls, name: str, draft: Draft) -> Self:
        _take_unit_strides(draft)
        return super().build(name, draft)

    def derived_entries(self, printer: Printer) -> list[str]:
        return [_STRIDES.entry(printer, [1] * len(self.sizes))]

    def verify(self) -> None:
        _verify_ranked(self, self.source.type)
        _verify_inside(self, self.offsets, self.sizes, self.source.type)


class InsertStridedSlice(TextOp, name="vector.insert_strided_slice"):
    """There is an offset for each dim of the destination. Strides are always 1."""

    syntax = "{value}, {dest}{attrs} : {value.type} into {dest.type}"

    value: Value = operand(VectorType)
    dest: Value = operand(VectorType)
    offsets: Sequence[int] = prop(_OFFSETS)

    def infer_types(self) -> Sequence[Type]:
        return [self.dest.type]

    @classmethod
    def build(cls, name: str, draft: Draft) -> Self:
        _take_unit_strides(draft)
        return super().build(name, draft)

    def derived_entries(self, printer: Printer) -> list[str]:
        return [_STRIDES.entry(printer, [1] * self.value.type.rank)]

    def verify(self) -> None:
        value, dest = self.value.type, self.dest.type
        _verify_ranked(self, value)
        verify_same_element(self, value, dest)
        _verify_inside(self, self.offsets, (1,) * (dest.rank - value.rank) + value.static_shape, dest)


class Shuffle(TextOp, name="vector.shuffle"):
    """Picks along the leading dim of the two operands, joined; -1 picks poison."""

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
    syntax = "{elements}{attrs} : {result.type}"

    elements: Sequence[Value] = operands()
    type: Type = result_type(VectorType)

    def verify(self) -> None:
        verify_elements(self)


class ToElements(TextOp, name="vector.to_elements"):
    syntax = "{source}{attrs} : {source.type}"

    source: Value = operand(VectorType)

    def infer_types(self) -> Sequence[Type]:
        count = math.prod(self.source.type.static_shape)
        if count > MAX_RESULTS:
            raise self.invalid(f"has more results than the limit of {MAX_RESULTS:,}", "use vector.extract")
        return [self.source.type.element] * count


class Step(TextOp, name="vector.step"):
    syntax = "{attrs} : {result.type}"

    type: Type = result_type(VectorType)

    def verify(self) -> None:
        if self.type.rank != 1 or self.type.element != INDEX:
            raise self.invalid(f"gives a 1-D vector of index, not a {self.type}")


class CreateMask(TextOp, name="vector.create_mask"):
    syntax = "{sizes}{attrs} : {result.type}"

    sizes: Sequence[Value] = operands(INDEX)
    type: Type = result_type(VectorType)

    def verify(self) -> None:
        _verify_mask_sizes(self)


class ConstantMask(TextOp, name="vector.constant_mask"):
    syntax = "{sizes}{attrs} : {result.type}"

    sizes: Sequence[int] = prop(spellings.Ints("mask_dim_sizes"))
    type: Type = result_type(VectorType)

    def verify(self) -> None:
        _verify_mask_sizes(self)
        if not all(0 <= size <= limit for size, limit in zip(self.sizes, self.type.static_shape or (1,))):
            raise self.invalid(f"has the sizes {list(self.sizes)}, which are not inside {self.type}")
        if 0 in self.sizes and any(self.sizes):
            raise self.invalid("has a size of 0, so all its sizes must be 0", "make them all 0")


def _verify_mask_sizes(op: CreateMask | ConstantMask) -> None:
    if op.type.element != I1 or len(op.sizes) != max(op.type.rank, 1):
        raise op.invalid(f"gives a vector of i1 and takes a size for each dim, but has {len(op.sizes)} for {op.type}")


Maskable = TransferRead | TransferWrite | Gather | Contract | OuterProduct | MultiReduction | Reduction


class Mask(TextOp, name="vector.mask"):
    """Runs the one op in its body, if there is one, on the active lanes only."""

    ends_with = "vector.yield"

    mask: Value = operand(VectorType)
    body: Block = region()
    passthru: Value | None = optional_operand(default=None)

    def infer_types(self) -> Sequence[Type]:
        return [value.type for value in self.body.yielded]

    def tied_operand(self, result: Value) -> Value | None:
        return self.masked.dest if isinstance(self.masked, TransferWrite) else None

    @property
    def masked(self) -> Op | None:
        return None if self.body.first is self.body.last else self.body.first

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        draft = cls.read_format(reader, name, "{mask}{?, {passthru}?} {body}{attrs} : {mask.type}")
        body = draft.values["body"]
        reader.end_block(body, lambda: Yield("vector.yield", body.last.results if body.last else ()))
        draft.types = reader.result_types() if reader.accept("->") else []
        return cls.build(name, draft)

    def print(self, printer: Printer) -> str:
        inner = printer.unnamed_op(self.masked or self.body.terminator)
        types = f" -> {printer.result_types(self.infer_types())}" if self.results else ""
        return f" {printer.values(self.operands)} {{ {inner} }}{printer.dictionary(self)} : {self.mask.type}{types}"

    def verify(self) -> None:
        masked = self.masked
        check_block(self, self.body, [], None)
        _verify_ranked(self, self.mask.type)
        if self.passthru is not None and [self.passthru.type] != self.infer_types():
            raise self.invalid(f"needs a passthru of its result's type, not {self.passthru.type}")
        if masked is None:
            return _verify_mask(self, self.mask.type, self.mask.type.shape)
        if not isinstance(masked, Maskable):
            raise self.invalid(f"cannot mask {masked.name}", "mask a transfer, gather, contraction or reduction")
        if masked.next is not self.body.last or self.body.yielded != masked.results:
            raise self.invalid("must hold one op and yield its results", "give each op its own vector.mask")
        _verify_mask(self, self.mask.type, masked.mask_shape)
