"""Format strings, like MLIR's `assemblyFormat`, from which an op's parser and printer are generated.

    {field}         an operand, a list of them, a property or a region
    {field.type}    the types of an operand field; `result` stands for the results
    {signature}     `(operand types) -> result types`
    {results}       ` -> result types`, or nothing if it has none
    {attrs}         the attribute dictionary, with the properties that the format does not name
    {? ... ?}       an optional group, present if its first field is not empty; it must start with a literal

Everything else is literal. Spaces matter only to the printer.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple, cast

from transform_dsl.ir import Attribute, Op, Type, Value, fields
from transform_dsl.syntax.printer import Printable, Printer
from transform_dsl.syntax.reader import Reader


@dataclass(slots=True)
class Draft:
    """The parts of an op that have been parsed so far. If `types` is None, the op infers its result types."""

    values: dict[str, Any] = field(default_factory=dict)
    attrs: dict[str, Attribute] = field(default_factory=dict)
    types: list[Type] | None = None


Read = Callable[[Reader, Draft], object]
Write = Callable[[Printer, Op], str]


class Format(NamedTuple):
    reads: list[Read]
    template: str  # the literal text, with %s for each of the writes
    writes: list[Write]

    def read(self, reader: Reader, draft: Draft) -> None:
        for step in self.reads:
            step(reader, draft)

    def write(self, printer: Printer, op: Op) -> str:
        return self.template % tuple([step(printer, op) for step in self.writes])


@cache
def compiled(declared: tuple[fields.Field, ...], syntax: str) -> Format:
    """The format of an op's text after its name."""
    return _Compiler(declared, syntax).sequence(
        syntax if syntax.startswith(("(", "{?", "{attrs}", "{results}")) else f" {syntax}"
    )


def usage(name: str, syntax: str) -> str:
    """The format as a hint for users."""
    shown = syntax.replace("{?", "[").replace("?}", "]").replace("{attrs}", "")
    return f"{name} " + re.sub(r"\{([\w.]+)\}", lambda match: match[1].upper().replace(".", "_"), shown).strip()


class _Compiler:
    def __init__(self, declared: tuple[fields.Field, ...], syntax: str) -> None:
        self.fields = {it.name: it for it in declared}
        spelled = (it for it in declared if isinstance(it, fields.PropertyField) and it.spelling)
        self.unplaced = [it for it in spelled if f"{{{it.name}}}" not in syntax]

    def sequence(self, syntax: str) -> Format:
        reads, template, writes = [], "", []
        for optional, name, literal in re.findall(r"\{\?(.*?)\?\}|\{([\w.]+)\}|([^{]+)", syntax):
            if literal:
                reads += [] if literal.isspace() else [_expecting(literal.strip())]
                template += literal.replace("%", "%%")
            else:
                read, write = self.optional(optional) if optional else self.directive(name)
                reads.append(read)
                writes.append(write)
                template += "%s"
        return Format(reads, template, writes)

    def optional(self, syntax: str) -> tuple[Read, Write]:
        inner = self.sequence(syntax)
        first = _tokens(syntax)[0]
        anchor = self.fields[re.findall(r"\{(\w+)", syntax)[0]]
        absent = None if isinstance(anchor, fields.OperandField) and anchor.arity == "optional" else anchor.default

        def read(reader: Reader, draft: Draft) -> None:
            if reader.peek(first):
                inner.read(reader, draft)
            elif isinstance(anchor, fields.OperandField):
                draft.values[anchor.name] = absent

        return read, lambda printer, op: inner.write(printer, op) if getattr(op, anchor.name) else ""

    def directive(self, name: str) -> tuple[Read, Write]:
        if name == "attrs":
            return _read_attrs, self.write_attrs
        if name == "signature":
            return self.read_signature, _write_signature
        if name == "results":
            return _read_arrow_types, lambda printer, op: printer.arrow_types(op)
        if name == "result.type":
            return _read_result_types, lambda printer, op: printer.types_of(op.results)
        if name.endswith(".type"):
            return _operand_types(name.removesuffix(".type"))
        read, write = _field_syntax(self.fields[name])

        def store(reader: Reader, draft: Draft) -> None:
            draft.values[name] = read(reader)

        get = attrgetter(name)
        return store, lambda printer, op: write(printer, get(op))

    def write_attrs(self, printer: Printer, op: Op) -> str:
        entries = cast("Printable", op).derived_entries(printer)
        if self.unplaced:
            changed = [prop for prop in self.unplaced if op.props[prop.name] != prop.default]
            entries = [prop.spelling.entry(printer, op.props[prop.name]) for prop in changed] + entries
        return printer.dictionary(op, entries)

    def read_signature(self, reader: Reader, draft: Draft) -> None:
        groups = [draft.values[name] for name, it in self.fields.items() if isinstance(it, fields.OperandField)]
        draft.types = list(reader.signature([value for group in groups for value in _as_list(group)]))


def _tokens(literal: str) -> list[str]:
    return re.findall(r"\w+|->|\S", literal)


def _expecting(literal: str) -> Read:
    tokens, ends_in_word = _tokens(literal), literal[-1].isalpha()

    def read(reader: Reader, draft: Draft) -> None:
        if ends_in_word or not reader.accept(literal):  # try the usual spacing first, in one call
            for token in tokens:
                (reader.expect_word if token[0].isalpha() else reader.expect)(token)

    return read


def _as_list(group: Any) -> Any:
    return [group] if isinstance(group, Value) else group or []


def _read_attrs(reader: Reader, draft: Draft) -> None:
    draft.attrs = reader.optional_dictionary()


def _read_result_types(reader: Reader, draft: Draft) -> None:
    draft.types = reader.types()


def _read_arrow_types(reader: Reader, draft: Draft) -> None:
    draft.types = reader.arrow_types()


def _write_signature(printer: Printer, op: Op) -> str:
    return f"({printer.types_of(op.operands)}) -> {printer.result_types([result.type for result in op.results])}"


def _operand_types(name: str) -> tuple[Read, Write]:
    def read(reader: Reader, draft: Draft) -> None:
        group = draft.values[name]
        if isinstance(group, Value):
            reader.type_of(group)
        else:
            reader.types_of(group)

    def write(printer: Printer, op: Op) -> str:
        group = getattr(op, name)
        return group.type.text if isinstance(group, Value) else printer.types_of(group or ())

    return read, write


def _field_syntax(declared: fields.Field) -> tuple[Callable[[Reader], Any], Callable[[Printer, Any], str]]:
    if isinstance(declared, fields.RegionField):
        return Reader.region, lambda printer, block: printer.region(block, label=True)
    if not isinstance(declared, fields.OperandField):
        return declared.spelling.read, declared.spelling.text
    if declared.arity == "mixed":
        return Reader.sizes, Printer.values
    if declared.arity == "many":
        return Reader.values, Printer.values
    return Reader.value, lambda printer, value: printer.value(value)
