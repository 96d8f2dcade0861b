"""Emitting the simple vector ops that the lowerings end in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from transform_dsl.dialects import vector
from transform_dsl.dialects.arith import lanewise
from transform_dsl.dialects.linalg.formulas import Application, Parameter, converted
from transform_dsl.dialects.scalar_ops import combining_op
from transform_dsl.ir import Op, ScalarType, Type, Value, VectorType
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.unroll.vectors import emit_masked
from transform_dsl.transforms.vectorize.values import emit_broadcast, emit_reshape, lanes_type


class Emitter(NamedTuple):
    """`products.Vectors` on SSA values. What would change nothing emits nothing."""

    rw: Rewriter

    def transposed(self, value: Value, permutation: Sequence[int]) -> Value:
        return value if list(permutation) == sorted(permutation) else self.rw.emit(vector.Transpose(value, permutation))

    def reshaped(self, value: Value, shape: Sequence[int]) -> Value:
        return emit_reshape(self.rw, value, shape)

    def broadcast(self, value: Value, shape: Sequence[int]) -> Value:
        return emit_broadcast(self.rw, value, lanes_type(shape, value.type.element))

    def extracted(self, value: Value, position: Sequence[int]) -> Value:
        return self.rw.emit(vector.Extract(value, position)) if position else value

    def combined(self, kind: str, left: Value, right: Value) -> Value:
        return self.rw.emit(lanewise(combining_op(kind, left.type.element), left, right))

    def multiply_add(self, left: Value, right: Value, addend: Value) -> Value:
        if isinstance(addend.type, VectorType) and addend.type.element.is_float:
            return self.rw.emit(lanewise("vector.fma", left, right, addend))
        return self.combined("add", self.combined("mul", left, right), addend)

    def selected(self, mask: Value, chosen: Value, other: Value) -> Value:
        return self.rw.emit(lanewise("arith.select", mask, chosen, other))

    def reduced(self, kind: str, value: Value, dims: Sequence[int], acc: Value, mask: Value | None) -> Value:
        return self.masked(vector.MultiReduction(kind, value, acc, dims), mask)

    def masked(self, op: Op, mask: Value | None) -> Value:
        """Insert the op, inside a vector.mask if there is a mask."""
        self.rw.add(op)
        return (op if mask is None else emit_masked(self.rw, op, mask)).result

    def row(self, value: Value | None, index: int) -> Value | None:
        return value and self.extracted(value, [index])

    def assembled(self, type: Type, parts: Iterable[tuple[Sequence[int], Value]]) -> Value:
        """The vector that has each part at its position. The parts cover it."""
        whole = self.rw.constant(0, type)
        for position, part in parts:
            whole = self.rw.emit(vector.Insert(part, whole, position))
        return whole

    def stacked(self, type: Type, rows: Iterable[Value]) -> Value:
        return self.assembled(type, (([index], row) for index, row in enumerate(rows)))

    def cast(self, value: Value, element: ScalarType) -> Value:
        """The signed conversion that a contraction applies to its factors."""
        cast = converted(Parameter(0, value.type.element), element)
        return self.rw.emit(lanewise(cast.name, value, to=element)) if isinstance(cast, Application) else value
