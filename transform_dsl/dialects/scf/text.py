"""The syntax that the loops and branches of scf and affine share."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.interfaces import Carrying
from transform_dsl.ir import Block, Value
from transform_dsl.ir.checker import listed
from transform_dsl.syntax import Printer, Reader
from transform_dsl.syntax.reader import Argument


def read_body(reader: Reader, terminator: str, arguments: Sequence[Argument] = ()) -> Block:
    """A region that may leave out its terminator."""
    return reader.end_block(reader.region(arguments), lambda: Yield(terminator))


def read_assignments(reader: Reader) -> tuple[list[Argument], list[Value]]:
    """`(%argument = %init, ...)`"""
    arguments: list[Argument] = []
    inits: list[Value] = []
    for _ in reader.entries("("):
        name = reader.new_name()
        reader.expect("=")
        inits.append(reader.value())
        arguments.append((name, inits[-1].type))
    return arguments, inits


def assignments_text(printer: Printer, arguments: Sequence[Value], inits: Sequence[Value]) -> str:
    pairs = [f"{printer.value(argument)} = {printer.value(init)}" for argument, init in zip(arguments, inits)]
    return f"({', '.join(pairs)})"


def read_carried(reader: Reader, keyword: str) -> tuple[list[Argument], list[Value]]:
    """`keyword(%argument = %init, ...) -> (types)`, if it is there."""
    if not reader.accept_word(keyword):
        return [], []
    arguments, inits = read_assignments(reader)
    types = reader.arrow_types()
    if len(types) != len(inits):
        fix = f"write -> {listed(init.type for init in inits)}"
        raise reader.error(f"{len(types)} result types are given for {len(inits)} {keyword}", fix)
    for init, type in zip(inits, types):
        reader.agree(init, type)
    return arguments, inits


def carried_text(printer: Printer, keyword: str, loop: Carrying) -> str:
    if not (inits := loop.inits):
        return ""
    return f" {keyword}{assignments_text(printer, loop.carried, inits)} -> ({printer.types_of(inits)})"
