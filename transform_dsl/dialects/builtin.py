"""Modules, and the terminators that hand values to the enclosing op."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

from transform_dsl.errors import Unsupported, require_type
from transform_dsl.ir import Block, Op, Value
from transform_dsl.ir.checker import check_block
from transform_dsl.ir.effects import MAY_TRAP, OPAQUE, SAFE
from transform_dsl.ir.fields import op_name, operands, prop, region
from transform_dsl.syntax import Draft, Printer, Reader, TextOp, print_file, spellings
from transform_dsl.syntax.attribute_text import name_text


class Module(TextOp, name="builtin.module"):
    """Functions and nested modules. `str(module)` is its MLIR text."""

    effects = MAY_TRAP
    is_pinned = is_isolated = True
    short_names: ClassVar = {"builtin.module": "module"}

    body: Block = region()
    symbol: str | None = prop(spellings.string("sym_name"), default=None)

    def __str__(self) -> str:
        return print_file(self)

    def lookup(self, symbol: str) -> Op | None:
        """The function or module of that name directly in this one."""
        found = self._symbols.get(symbol)
        if found is None or found.parent is not self.body or found.props["symbol"] != symbol:
            self._symbols.clear()
            self._symbols.update({op.props["symbol"]: op for op in self.body if op.props.get("symbol")})
        return self._symbols.get(symbol)

    @cached_property
    def _symbols(self) -> dict[str, Op]:
        return {}

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        symbol = reader.symbol() if reader.peek("@") else None
        attrs = reader.dictionary() if reader.accept_word("attributes") else {}
        return cls.build(name, Draft({"symbol": symbol, "body": reader.region(isolated=True)}, attrs))

    def print(self, printer: Printer) -> str:
        symbol = f" @{name_text(self.symbol)}" if self.symbol else ""
        return f"{symbol}{printer.dictionary(self, keyword='attributes ')} {printer.region(self.body)}"

    def verify(self) -> None:
        check_block(self, self.body, [], None)
        for op in self.body:
            symbol = op.props.get("symbol")
            if symbol and self.lookup(symbol) is not op:
                raise op.invalid(f"@{symbol} is defined again further down", "rename one of them")


class Unread(TextOp):
    """Stands for a function, or another op with a symbol, that is not supported. Only `keep_unread` gives these."""

    name = "unread"
    effects = OPAQUE
    has_effects = is_pinned = True
    short_names: ClassVar = {name: ""}

    symbol: str = prop()
    text: str = prop()  # on one line, with aliases expanded
    is_private: bool = prop()
    references: Sequence[str] = prop()  # the symbols that its text names
    cause: Unsupported = prop()

    def print(self, printer: Printer) -> str:
        return self.text


_ATTRS_LAST = ("linalg.yield", "tensor.yield", "scf.reduce.return", "memref.atomic_yield")
_ATTRS_FIRST = ("func.return", "scf.yield", "vector.yield", "affine.yield", "memref.alloca_scope.return")


class Yield(TextOp, names=_ATTRS_FIRST + _ATTRS_LAST):
    effects = SAFE
    is_terminator = True
    short_names: ClassVar = {"func.return": "return"}

    name: str = op_name()
    values: Sequence[Value] = operands(default=())

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        attrs, values = reader.optional_dictionary(), reader.values()
        if values:
            if not reader.accept(":"):
                attrs |= reader.optional_dictionary()
                reader.expect(":")
            reader.types_of(values)
        return cls.from_parts(name, values, [len(values)], {}, (), [], attrs)

    def print(self, printer: Printer) -> str:
        attrs = printer.dictionary(self)
        if not self.operands:
            return attrs
        values = f" {printer.values(self.operands)}"
        return f"{values + attrs if self.name in _ATTRS_LAST else attrs + values} : {printer.types_of(self.operands)}"


def definition(user: Op, symbol: str) -> Op | None:
    """The op that a symbol means where `user` is. If that op was not read, this raises the cause."""
    module = user.enclosing(Module)
    found = module.lookup(symbol) if module else None
    if isinstance(found, Unread):
        raise found.cause
    return found


def qualified_name(op: Op) -> str:
    """The op's symbol, after those of the named nested modules around it: `inner::f`."""
    modules = [outer.symbol for outer in op.ancestors() if isinstance(outer, Module) and outer.parent and outer.symbol]
    return "::".join([*reversed(modules), op.props["symbol"]])


def require_module(given: object) -> None:
    fix = "get one from load_module(path) or parse_module(text), or take the .module of a result"
    require_type(given, Module, "a Module", fix)
