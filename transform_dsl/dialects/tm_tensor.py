"""The ops that torch-mlir writes for cumulative sums, indexed updates and sorts. Each has a body on scalars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from transform_dsl.dialects import builtin
from transform_dsl.dialects.shapes import verify_compatible, verify_dims, verify_same_element, verify_shape
from transform_dsl.ir import I1, Attribute, Block, DenseArray, Role, SizeOf, TensorType, Value, shape_of
from transform_dsl.ir.checker import check_block
from transform_dsl.ir.effects import CHECKED, MAY_TRAP
from transform_dsl.ir.fields import operands, prop, region
from transform_dsl.ir.requirements import Requirements, equal, same_sizes
from transform_dsl.syntax import Draft, Printer, TextOp, spellings

_INS, _OUTS = "ins({inputs} : {inputs.type}) ", "outs({outputs} : {outputs.type}) {body} -> {result.type}"


class Yield(builtin.Yield, names=["tm_tensor.yield"]):
    pass


class _DimensionMap(spellings.Ints):
    example = "array<i64: 0, 1>"

    def decode(self, attribute: Attribute) -> tuple[int, ...]:
        return super().decode(attribute) if isinstance(attribute, DenseArray) else self.reject(attribute)

    def text(self, printer: Printer, value: Sequence[int]) -> str:
        return f"array<i64: {', '.join(map(str, value))}>"


class TmTensorOp(TextOp):
    """Its results depend only on its operands, and on the function of scalars that its body computes."""

    ends_with = "tm_tensor.yield"

    inputs: Sequence[Value] = operands(TensorType)
    outputs: Sequence[Value] = operands(TensorType, role=Role.DEST)
    body: Block = region()

    @classmethod
    def build(cls, name: str, draft: Draft) -> Self:
        draft.values.setdefault("inputs", ())
        return super().build(name, draft)

    def verify_counts(self, inputs: int, outputs: int) -> None:
        if (len(self.inputs), len(self.outputs)) != (inputs, outputs):
            found = f"{len(self.inputs)} and {len(self.outputs)}"
            raise self.invalid(f"takes {inputs} `ins` and {outputs} `outs`, not {found}")


class Scan(TmTensorOp, name="tm_tensor.scan"):
    """Along `dim`, each element of the first result is the body of the one before it and of an element of the input.

    An inclusive scan starts from the input's first element. Any other starts from the second output, and lags one
    element behind. The second result is the first one's last element, if `dim` has at least two.
    """

    effects = CHECKED
    syntax = "dimension({dim}) inclusive({inclusive}){attrs} " + _INS + _OUTS

    dim: int = prop(spellings.Int("dimension"))
    inclusive: bool = prop(spellings.Spelling("inclusive", bool, "true"))

    def requirements(self, size_of: SizeOf) -> Requirements:
        source, dest, totals = (shape_of(value, size_of) for value in self.operands)
        return same_sizes([*source, *source[: self.dim], *source[self.dim + 1 :]], [*dest, *totals])

    def verify(self) -> None:
        self.verify_counts(1, 2)
        source, dest, totals = (value.type for value in self.operands)
        verify_dims(self, "dimension", [self.dim], source.rank)
        verify_compatible(self, source, dest)
        verify_same_element(self, source, totals)
        verify_shape(self, totals, source.shape[: self.dim] + source.shape[self.dim + 1 :], exact=False)
        check_block(self, self.body, [source.element] * 2, [source.element])


class Scatter(TmTensorOp, name="tm_tensor.scatter"):
    """Combines slices into the output, in order. The body takes a new element, and then the one that is there.

    The inputs are the slices, along their first dim, and a row of coordinates for each: its offsets in `dims`.
    A slice's own dims are the output's last ones.
    """

    effects = MAY_TRAP
    syntax = "{attrs} unique_indices({unique}) " + _INS + _OUTS

    dims: Sequence[int] = prop(_DimensionMap("dimension_map"))
    unique: bool = prop(spellings.Spelling("unique_indices", bool, "true"))

    def requirements(self, size_of: SizeOf) -> Requirements:
        slices, rows = (size_of(value, 0) for value in self.inputs)
        yield equal(slices, rows, "it needs a row of coordinates for each slice")

    def verify(self) -> None:
        self.verify_counts(2, 1)
        slices, coordinates, dest = (value.type for value in self.operands)
        verify_same_element(self, slices, dest)
        verify_dims(self, "dimension_map", self.dims, dest.rank)
        if not 1 <= slices.rank <= dest.rank + 1:
            raise self.invalid(f"has the updates {slices}, which are not a list of slices of {dest}")
        if coordinates.element.is_float or coordinates.shape[1:] != (len(self.dims),):
            raise self.invalid(f"has the indices {coordinates}, but needs rows of {len(self.dims)} integers")
        verify_shape(self, coordinates, [slices.shape[0], len(self.dims)], exact=False)
        check_block(self, self.body, [dest.element] * 2, [dest.element])


class Sort(TmTensorOp, name="tm_tensor.sort"):
    """Reorders all its outputs alike along `dim`.

    The body takes an earlier and a later element of each output, and gives whether they stay in that order.
    """

    effects = CHECKED
    syntax = "dimension({dim}){attrs} " + _OUTS

    dim: int = prop(spellings.Int("dimension"))

    def requirements(self, size_of: SizeOf) -> Requirements:
        for other in self.outputs[1:]:
            yield from same_sizes(shape_of(self.outputs[0], size_of), shape_of(other, size_of))

    def verify(self) -> None:
        self.verify_counts(0, len(self.outputs) or 1)
        first = self.outputs[0].type
        verify_dims(self, "dimension", [self.dim], first.rank)
        for other in self.outputs:
            verify_shape(self, other.type, first.shape, exact=False)
        check_block(self, self.body, [value.type.element for value in self.outputs for _ in range(2)], [I1])
