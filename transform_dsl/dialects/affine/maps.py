"""Affine maps applied to values, which are the map's dims and then its symbols."""

from __future__ import annotations

import re
from collections.abc import Sequence

from transform_dsl.errors import BadInput
from transform_dsl.ir import AffineMap, Dim, Expr, Op, SizeOf, Symbol, Value
from transform_dsl.syntax import Printer, Reader
from transform_dsl.syntax.affine_maps import ExpressionReader

_VARIABLE = re.compile(r"\b([ds])(\d+)")


def applied(affine_map: AffineMap, inputs: Sequence[Value], size_of: SizeOf) -> tuple[Expr, ...]:
    sizes = [size_of(value) for value in inputs]
    return affine_map.apply(sizes[: affine_map.dim_count], sizes[affine_map.dim_count :])


def verify_inputs(op: Op, affine_map: AffineMap, inputs: Sequence[Value]) -> None:
    if len(inputs) != (needed := affine_map.dim_count + affine_map.symbol_count):
        raise op.invalid(f"has {len(inputs)} operands, but its map takes {needed}")


def read_inputs(reader: Reader, affine_map: AffineMap) -> list[Value]:
    """`(dims)[symbols]`"""
    dims = reader.list_of(reader.value, "(")
    symbols = reader.list_of(reader.value) if reader.peek("[") else []
    if (len(dims), len(symbols)) != (affine_map.dim_count, affine_map.symbol_count):
        cause = f"the map takes {affine_map.dim_count} dims and {affine_map.symbol_count} symbols"
        raise BadInput(cause, fix="pass its dims in (...) and then its symbols in [...]")
    return dims + symbols


def inputs_text(printer: Printer, affine_map: AffineMap, inputs: Sequence[Value]) -> str:
    dims, symbols = inputs[: affine_map.dim_count], inputs[affine_map.dim_count :]
    return f"({printer.values(dims)})" + (f"[{printer.values(symbols)}]" if symbols else "")


class InlineReader:
    """Reads expressions over values, such as `%i + symbol(%n)`, and collects those values."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._dims: dict[Value, int] = {}
        self._symbols: dict[Value, int] = {}
        self.expression = ExpressionReader(reader, self._leaf).expression

    def _leaf(self) -> Expr | None:
        reader, is_symbol = self._reader, self._reader.accept_word("symbol")
        if not (is_symbol or reader.peek("%")):
            return None
        if is_symbol:
            reader.expect("(")
        value = reader.value()
        if is_symbol:
            reader.expect(")")
        # As in MLIR, a value stays what it was when first seen.
        if value in self._symbols or (is_symbol and value not in self._dims):
            return Symbol(self._symbols.setdefault(value, len(self._symbols)))
        return Dim(self._dims.setdefault(value, len(self._dims)))

    @property
    def inputs(self) -> list[Value]:
        return [*self._dims, *self._symbols]

    def map(self, results: Sequence[Expr]) -> AffineMap:
        """Call it once all the expressions are read."""
        return AffineMap(len(self._dims), tuple(results), len(self._symbols))


def inline_text(printer: Printer, affine_map: AffineMap, inputs: Sequence[Value]) -> str:
    """The map's results, with the values in place of its dims and symbols."""

    def named(variable: re.Match[str]) -> str:
        if variable[1] == "d":
            return printer.value(inputs[int(variable[2])])
        return f"symbol({printer.value(inputs[affine_map.dim_count + int(variable[2])])})"

    return _VARIABLE.sub(named, ", ".join(map(str, affine_map.results)))
