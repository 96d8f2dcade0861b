"""Index arithmetic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Self

from transform_dsl.dialects.affine.maps import applied, inputs_text, read_inputs, verify_inputs
from transform_dsl.ir import INDEX, Binary, Op, Size, SizeOf, Type, Value
from transform_dsl.ir.affine import DIVISIONS, AffineMap, Const, Expr, Operator, calculate
from transform_dsl.ir.effects import CHECKED, MAY_TRAP
from transform_dsl.ir.fields import mixed, op_name, operand, operands, prop
from transform_dsl.ir.requirements import Requirements, at_most
from transform_dsl.syntax import Draft, Printer, Reader, TextOp, spellings


class Affine(TextOp, names=["affine.apply", "affine.min", "affine.max"]):
    """The one result of a map, or the least or greatest of its results. Inputs are the dims, then the symbols."""

    effects = CHECKED

    name: str = op_name()
    map: AffineMap = prop(spellings.affine_map("map"))
    inputs: Sequence[Value] = operands(INDEX)

    def infer_types(self) -> Sequence[Type]:
        return [INDEX]

    def map_results(self, size_of: SizeOf, exprs: tuple[Expr, ...] = ()) -> tuple[Expr, ...]:
        """The results of its map, or else `exprs` over the map's dims and symbols, in terms of its operands."""
        affine_map = AffineMap(self.map.dim_count, exprs, self.map.symbol_count) if exprs else self.map
        return applied(affine_map, self.operands, size_of)

    @property
    def extreme(self) -> Operator:
        """How it picks among several results."""
        return "min" if self.name == "affine.min" else "max"

    def index_value(self, size_of: SizeOf) -> Expr:
        return reduce(partial(calculate, self.extreme), self.map_results(size_of))

    def requirements(self, size_of: SizeOf) -> Requirements:
        divisors = tuple(divisor for result in self.map.results for divisor in _divisors(result))
        for divisor in self.map_results(size_of, divisors) if divisors else ():
            yield at_most(1, divisor, "a divisor must not be 0").usually()

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        affine_map = spellings.affine_map("map").read(reader)
        values = {"map": affine_map, "inputs": read_inputs(reader, affine_map)}
        return cls.build(name, Draft(values, reader.optional_dictionary(), [INDEX]))

    def print(self, printer: Printer) -> str:
        inputs = inputs_text(printer, self.map, self.operands)
        return f" {printer.attribute(self.map)}{inputs}{printer.dictionary(self)}"

    def verify(self) -> None:
        verify_inputs(self, self.map, self.operands)
        results = len(self.map.results)
        if results == 0 or (results > 1 and self.name == "affine.apply"):
            raise self.invalid(f"cannot use a map with {results} results", "use affine.apply once for each result")


def _divisors(expr: Expr) -> Iterator[Expr]:
    """The divisors in the expression, other than positive constants."""
    if isinstance(expr, Binary):
        if expr.operator in DIVISIONS and not (isinstance(expr.right, Const) and expr.right.value > 0):
            yield expr.right
        yield from (*_divisors(expr.left), *_divisors(expr.right))


class Linearize(TextOp, name="affine.linearize_index"):
    """The basis has an entry for each index, or for all but the first."""

    effects = MAY_TRAP
    syntax = "{? disjoint{disjoint}?} [{indices}] by ({basis}){attrs} : {result.type}"

    indices: Sequence[Value] = operands(INDEX)
    basis: Sequence[Size] = mixed("static_basis")
    disjoint: bool = prop(spellings.Flag("disjoint"), default=False)

    def infer_types(self) -> Sequence[Type]:
        return [INDEX]

    def verify(self) -> None:
        _verify_basis(self, self.basis, len(self.indices))


class Delinearize(TextOp, name="affine.delinearize_index"):
    """The basis has an entry for each result, or for all but the first."""

    effects = MAY_TRAP
    syntax = "{index} into ({basis}){attrs} : {result.type}"

    index: Value = operand(INDEX)
    basis: Sequence[Size] = mixed("static_basis")
    count: int = prop()

    def infer_types(self) -> Sequence[Type]:
        return [INDEX] * self.count

    @classmethod
    def build(cls, name: str, draft: Draft) -> Self:
        draft.values["count"] = len(draft.types or ())
        return super().build(name, draft)

    def verify(self) -> None:
        _verify_basis(self, self.basis, self.count)
        if any(isinstance(size, int) and size <= 0 for size in self.basis):
            raise self.invalid("has a basis entry that is not positive", "use sizes of 1 or more")


def _verify_basis(op: Op, basis: Sequence[Size], count: int) -> None:
    if len(basis) not in (count, count - 1):
        raise op.invalid(
            f"has {len(basis)} basis entries for {count} indices", "give one for each, or all but the first"
        )
