"""Allocating and freeing memory, and globals."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.dialects import twins
from transform_dsl.dialects.builtin import Module, Unread, Yield, definition
from transform_dsl.dialects.shapes import memref_type, verify_dynamic_sizes, verify_item
from transform_dsl.errors import Unsupported, did_you_mean
from transform_dsl.ir import INDEX, UNIT, AffineMap, Attribute, Block, Dense, MemRefType, Op, TensorType, Type, Value
from transform_dsl.ir.checker import check_block
from transform_dsl.ir.effects import MAY_TRAP, SAFE, Effects, Traps
from transform_dsl.ir.fields import (
    op_name,
    operand,
    operands,
    optional_operand,
    prop,
    region,
    result_type,
    result_types,
)
from transform_dsl.syntax import Draft, Printer, Reader, TextOp, quoted, spellings
from transform_dsl.syntax.attribute_text import name_text


class Alloc(twins.New, names=["memref.alloc", "memref.alloca"]):
    """New memory, with undefined contents. An alloca lasts until its function, alloca_scope or parallel body ends.

    `symbols` are those of a layout map, or the dynamic offset and then the dynamic strides of a strided layout.
    """

    effects = Effects(Traps.IF_UNMET, allocates=True)
    syntax = "({dynamic_sizes}){?[{symbols}]?}{attrs} : {result.type}"

    name: str = op_name()
    type: MemRefType = result_type(MemRefType)
    dynamic_sizes: Sequence[Value] = operands(INDEX, default=())
    symbols: Sequence[Value] = operands(INDEX, default=())

    def verify(self) -> None:
        verify_dynamic_sizes(self, self.dynamic_sizes)
        if isinstance(layout := self.type.layout, AffineMap):
            needed = layout.symbol_count
        else:
            needed = (layout.offset, *layout.strides).count(None) if layout else 0
        if len(self.symbols) != needed:
            raise self.invalid(f"has {len(self.symbols)} symbols for {self.type}", f"give {needed} in [...]")


class Realloc(twins.New, name="memref.realloc"):
    """New memory that starts with as many of the source's items as fit. The source is freed."""

    effects = Effects(reads=("source",), writes=("source",), allocates=True)
    syntax = "{source}{?({size})?}{attrs} : {source.type} to {result.type}"

    source: Value = operand(MemRefType)
    type: MemRefType = result_type(MemRefType)
    size: Value | None = optional_operand(INDEX, default=None)

    @property
    def dynamic_sizes(self) -> Sequence[Value]:
        return self.operands[1:]

    def verify(self) -> None:
        verify_dynamic_sizes(self, self.dynamic_sizes)
        verify_item(self, self.type.item, self.source)
        for type in (memref_type(self.source), self.type):
            if type.rank != 1 or type.layout or type.space != self.type.space:
                raise self.invalid(f"takes 1-D memrefs with no layout, in one memory space, not {type}")


class Dealloc(TextOp, name="memref.dealloc"):
    effects = Effects(writes=("memref",))
    syntax = "{memref}{attrs} : {memref.type}"

    memref: Value = operand(MemRefType)


class AllocaScope(TextOp, name="memref.alloca_scope"):
    """Runs its body once, and then frees the allocas made there."""

    effects = MAY_TRAP
    ends_with = "memref.alloca_scope.return"

    types: Sequence[Type] = result_types()
    body: Block = region()

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        types = reader.arrow_types()
        body = reader.end_block(reader.region(), lambda: Yield("memref.alloca_scope.return"))
        return cls.build(name, Draft({"body": body}, reader.optional_dictionary(), types))

    def print(self, printer: Printer) -> str:
        return f"{printer.arrow_types(self)} {printer.region(self.body, implicit_end=True)}{printer.dictionary(self)}"

    def verify(self) -> None:
        check_block(self, self.body, [], self.types)


class Global(TextOp, name="memref.global"):
    """`initial` is its elements, `UNIT` if it is uninitialized, or None if another module defines it."""

    verify_reads_context = True
    effects = SAFE
    is_pinned = True

    symbol: str = prop(spellings.string("sym_name"))
    type: MemRefType = prop(spellings.Spelling("type", MemRefType, "memref<4xf32>"))
    initial: Attribute | None = prop(spellings.Spelling("initial_value"), default=None)
    is_constant: bool = prop(spellings.Flag("constant"), default=False)
    visibility: str | None = prop(spellings.string("sym_visibility"), default=None)

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        visibility = reader.string() if reader.peek('"') else None
        is_constant, symbol = reader.accept_word("constant"), reader.symbol()
        reader.expect(":")
        type, initial = reader.type(), None
        if reader.accept("="):
            is_unset = reader.accept_word("uninitialized")
            initial = UNIT if is_unset else reader.elements_of(TensorType(type.shape, type.element))
        values = {"symbol": symbol, "initial": initial, "is_constant": is_constant, "visibility": visibility}
        return cls.build(name, Draft(values, reader.optional_dictionary() | {"type": type}))

    def print(self, printer: Printer) -> str:
        text = f" {quoted(self.visibility)}" if self.visibility else ""
        text += f"{' constant' * self.is_constant} @{name_text(self.symbol)} : {self.type}"
        if isinstance(self.initial, Dense):
            text += f" = {printer.attribute(self.initial).removesuffix(f' : {self.initial.type}')}"
        return text + " = uninitialized" * (self.initial == UNIT) + printer.dictionary(self)

    def verify(self) -> None:
        type, initial = self.type, self.initial
        if self.parent_op is not None and not isinstance(self.parent_op, Module):
            raise self.invalid("must be directly inside a module", "move it out of the function")
        if not type.is_static:
            raise self.invalid(f"needs a static shape, not {type}")
        if isinstance(initial, Dense):
            if initial.type != TensorType(type.shape, type.element) or type.lanes is not None:
                raise self.invalid(f"has elements of {initial.type} for a {type}")
        elif initial not in (None, UNIT):
            raise Unsupported(
                f"the initial value of @{self.symbol} is not supported", self.location, "write dense<...>"
            )


class GetGlobal(TextOp, name="memref.get_global"):
    verify_reads_context = True
    effects = SAFE
    syntax = "{global_name} : {result.type}{attrs}"

    global_name: str = prop(spellings.Callee("name"))
    type: MemRefType = result_type(MemRefType)

    def resolve(self) -> Global | None:
        found = definition(self, self.global_name)
        return found if isinstance(found, Global) else None

    def verify(self) -> None:
        module = self.enclosing(Module)
        if module is None or isinstance(module.lookup(self.global_name), Unread):
            return
        if (found := self.resolve()) is None:
            fix = did_you_mean(self.global_name, (op.symbol for op in module.body if isinstance(op, Global)))
            raise self.invalid(f"names @{self.global_name}, which this module lacks", fix or "add a memref.global")
        if found.type != self.type:
            raise self.invalid(f"gives a {self.type}, but @{self.global_name} is a {found.type}")
