"""Contractions and reductions. A combining `kind` is MLIR's word: add, mul, minsi, and, ..."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.dialects.arith import FASTMATH
from transform_dsl.dialects.linalg import IteratorKind
from transform_dsl.dialects.scalar_ops import COMBINERS, combining_kinds
from transform_dsl.dialects.shapes import verify_dims, verify_same_element
from transform_dsl.dialects.vector.rules import verify_part, verify_ranked
from transform_dsl.ir import AffineMap, Op, ScalarType, Type, Value, VectorType
from transform_dsl.ir.effects import SAFE
from transform_dsl.ir.fields import operand, optional_operand, prop
from transform_dsl.syntax import Printer, Reader, TextOp, spellings

KIND = spellings.Choice("kind", "#vector.kind", tuple(dict.fromkeys(kind for kind, _ in COMBINERS)))


class Contract(TextOp, name="vector.contract"):
    effects = SAFE

    lhs: Value = operand(VectorType)
    rhs: Value = operand(VectorType)
    acc: Value = operand()
    maps: Sequence[AffineMap] = prop(spellings.INDEXING_MAPS)
    iterators: Sequence[IteratorKind] = prop(spellings.Iterators("vector"))
    kind: str = prop(KIND, default="add")

    def infer_types(self) -> Sequence[Type]:
        return [self.acc.type]

    @property
    def mask_shape(self) -> Sequence[int | None]:
        """The size of each loop."""
        inputs = zip((self.lhs, self.rhs), self.maps)
        sizes = {loop: size for value, its in inputs for loop, size in zip(its.positions, value.type.shape)}
        return [sizes.get(loop) for loop in range(len(self.iterators))]

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        traits = reader.trait()
        syntax = "{lhs}, {rhs}, {acc}{attrs} : {lhs.type}, {rhs.type}"
        draft = cls.read_format(reader, name, syntax)
        if reader.accept(","):  # MLIR accepts further types, and ignores them
            reader.types()
        reader.expect_word("into")
        reader.type_of(draft.values["acc"])
        draft.attrs |= traits
        return cls.build(name, draft)

    def print(self, printer: Printer) -> str:
        traits = ", ".join(it.spelling.entry(printer, self.props[it.name]) for it in self.spelled)
        types = f"{printer.types_of([self.lhs, self.rhs])} into {self.acc.type}"
        return f" {{{traits}}} {printer.values(self.operands)}{printer.dictionary(self)} : {types}"

    def verify(self) -> None:
        loops, acc = len(self.iterators), self.acc.type
        verify_ranked(self, self.lhs.type, self.rhs.type)
        verify_same_element(self, self.lhs.type, self.rhs.type)
        verify_kind(self, self.kind, acc.element)
        if len(self.maps) != 3 or any(
            it.dim_count != loops or it.symbol_count or it.projected_dims is None for it in self.maps
        ):
            raise self.invalid(f"needs 3 indexing_maps, each of which picks distinct dims out of {loops}")
        sizes = self.mask_shape
        for value, indexing in zip(self.operands, self.maps):
            verify_part(self, value.type, indexing.evaluate(sizes), value.type)
        lhs, rhs, kept = (indexing.dims for indexing in self.maps)
        reduced = {loop for loop, kind in enumerate(self.iterators) if kind == "reduction"}
        if None in sizes or not reduced & lhs & rhs or kept != set(range(loops)) - reduced:
            fix = "reduce a loop that both inputs have, and index the accumulator by just the parallel loops"
            raise self.invalid("has indexing_maps and iterator_types that are not a contraction", fix)


class OuterProduct(TextOp, name="vector.outerproduct"):
    effects = SAFE
    syntax = "{lhs}, {rhs}{?, {acc}?}{attrs} : {lhs.type}, {rhs.type}"

    lhs: Value = operand(VectorType)
    rhs: Value = operand()
    acc: Value | None = optional_operand(VectorType, default=None)
    kind: str = prop(KIND, default="add")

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
        verify_kind(self, self.kind, lhs.element)
        if self.acc is not None:
            verify_part(self, self.acc.type, lhs.shape + rhs.shape, lhs)


class MultiReduction(TextOp, name="vector.multi_reduction"):
    effects = SAFE
    syntax = "{kind}, {source}, {acc}{attrs} {dims} : {source.type} to {result.type}"

    kind: str = prop(KIND)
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
        verify_ranked(self, source)
        verify_dims(self, "reduction dims", self.dims, source.rank)
        verify_kind(self, self.kind, source.element)
        verify_part(
            self, self.acc.type, [size for dim, size in enumerate(source.shape) if dim not in self.dims], source
        )


class Reduction(TextOp, name="vector.reduction"):
    effects = SAFE
    syntax = "{kind}, {source}{?, {acc}?}{? fastmath{fastmath}?}{attrs} : {source.type} into {result.type}"

    kind: str = prop(KIND)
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
        verify_kind(self, self.kind, self.source.type.element)
        if self.acc is not None:
            verify_part(self, self.acc.type, (), self.source.type)


def verify_kind(op: Op, kind: str, element: ScalarType) -> None:
    if (kind, element.is_float) not in COMBINERS:
        kinds = ", ".join(combining_kinds(element))
        raise op.invalid(f"cannot combine {element} values by '{kind}'", f"use one of {kinds}")
