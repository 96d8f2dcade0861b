"""MLIR's ops for the three transforms of Winograd's method, on NHWC images and FHWC filters."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from transform_dsl.dialects.linalg.interpolation import Matrices, Matrix, matrices
from transform_dsl.dialects.shapes import verify_same_element, verify_shape
from transform_dsl.ir import Dense, Scalar, ScalarType, Shape, TensorType, Value
from transform_dsl.ir.effects import MAY_TRAP
from transform_dsl.ir.fields import Role, operand, prop
from transform_dsl.syntax import TextOp, spellings


class Variant(NamedTuple):
    """MLIR's choice of points, and of factors that it moves from one matrix to another."""

    window: int
    points: tuple[float, ...]
    image_divisors: Sequence[int]  # for each product
    output_divisors: Sequence[float]
    scale: int  # multiplies the results, once for each transformed dim

    @property
    def products(self) -> int:
        return len(self.points) + 1

    @property
    def tile(self) -> int:
        return self.products + 1 - self.window

    @property
    def matrices(self) -> Matrices:
        image, filter, output = matrices(self.window, self.points)
        left, right = ([1 / Fraction(each) for each in own] for own in (self.image_divisors, self.output_divisors))
        rest = [1 / (a * b * self.scale) for a, b in zip(left, right)]
        return Matrices(_scaled(image, left), _scaled(filter, rest), transposed(_scaled(transposed(output), right)))


VARIANTS = {
    "F_2_3": Variant(3, (0, -1, 1), (1, 1, 1, 1), (1, 1, 1, 1), 1),
    "F_4_3": Variant(3, (0, -1, 1, -2, 2), (16, 16, 16, 8, 8, 16), (8, 4, 4, 8, 8, 2), 32),
    "F_2_5": Variant(5, (0, -1, 1, -0.5, 2), (8, 8, 8, 8, 4, 8), (2, 1, 1, 0.5, 1, 2), 16),
}


def transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix))


def _scaled(matrix: Matrix, factors: Sequence[Fraction]) -> Matrix:
    return tuple(tuple(entry * factor for entry in row) for row, factor in zip(matrix, factors))


def as_dense(matrix: Matrix, element: ScalarType) -> Dense:
    numbers = (Scalar.of(float(entry), element) for row in matrix for entry in row)
    data = b"".join(number.bits.to_bytes(element.byte_size, "little") for number in numbers)
    return Dense(TensorType((len(matrix), len(matrix[0])), element), data)


class WinogradTransform(TextOp):
    """It multiplies each tile by `matrix` along its rows and then its columns, but not along a side of length 1."""

    effects = MAY_TRAP
    syntax = "{attrs} fmr({fmr}) ins({source} : {source.type}) outs({dest} : {dest.type}) -> {result.type}"
    ranks = (4, 4)

    source: Value = operand(TensorType)
    dest: Value = operand(TensorType, role=Role.DEST)
    fmr: str = prop(spellings.Numbered("fmr", " ".join(VARIANTS)))

    @property
    def variant(self) -> Variant:
        return VARIANTS[self.fmr]

    @property
    def matrix(self) -> Matrix:
        raise NotImplementedError

    @property
    def sides(self) -> Shape:
        """The height and the width of a transformed tile."""
        return self.dest.type.shape[:2]

    def dest_shape(self, source: Shape) -> Shape:
        raise NotImplementedError

    def verify(self) -> None:
        source, dest, products = self.source.type, self.dest.type, self.variant.products
        if (source.rank, dest.rank) != self.ranks or not source.element.is_float:
            raise self.invalid(f"takes float tensors of ranks {self.ranks}, not {source} and {dest}")
        if not {products} <= set(self.sides) <= {1, products}:
            cause = f"has transformed tiles of {list(self.sides)}, which {self.fmr} does not make"
            raise self.invalid(cause, f"make both sides {products}, or one of them 1")
        verify_same_element(self, source, dest)
        verify_shape(self, dest, self.dest_shape(source.shape), exact=False)


class WinogradFilter(WinogradTransform, name="linalg.winograd_filter_transform"):
    @property
    def matrix(self) -> Matrix:
        return self.variant.matrices.filter

    def dest_shape(self, source: Shape) -> Shape:
        filters, *window, channels = source
        sides = {1: 1, self.variant.window: self.variant.products}
        return (*(None if size is None else sides.get(size, 0) for size in window), channels, filters)


class WinogradInput(WinogradTransform, name="linalg.winograd_input_transform"):
    ranks = (4, 6)

    @property
    def matrix(self) -> Matrix:
        return self.variant.matrices.image

    def dest_shape(self, source: Shape) -> Shape:
        (batch, *sizes, channels), variant = source, self.variant
        counts = (
            size if size is None or side == 1 else (size - variant.window + 1) // variant.tile
            for size, side in zip(sizes, self.sides)
        )
        return (*self.sides, *counts, batch, channels)


class WinogradOutput(WinogradTransform, name="linalg.winograd_output_transform"):
    """It adds to its destination."""

    ranks = (6, 4)

    @property
    def matrix(self) -> Matrix:
        return self.variant.matrices.output

    @property
    def sides(self) -> Shape:
        return self.source.type.shape[:2]

    @property
    def scale(self) -> int:
        return int(self.variant.scale ** sum(side != 1 for side in self.sides))

    def dest_shape(self, source: Shape) -> Shape:
        *counts, batch, filters = source[2:]
        sizes = (count and count * (1 if side == 1 else self.variant.tile) for count, side in zip(counts, self.sides))
        return (batch, *sizes, filters)
