"""The format strings from which a regular op's parser and printer derive.

    {field}         an operand, a list of them, a property or a region
    {field.type}    the types of an operand field; `result` stands for the results
    {signature}     `(operand types) -> result types`
    {attrs}         a dictionary of the attributes and of the properties that have no other place
    {? ... ?}       a part that is there only if its first field is not empty; it starts with a literal

Everything else is literal. Spaces matter only to the printer.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from transform_dsl.ir import Attribute, Type, Value, fields
from transform_dsl.syntax.printer import Printer
from transform_dsl.syntax.reader import Reader

if TYPE_CHECKING:
    from transform_dsl.syntax.op import TextOp


@dataclass(slots=True)
class Draft:
    """What has been read of an op. Without `types`, the op infers them."""

    values: dict[str, Any] = field(default_factory=dict)
    attrs: dict[str, Attribute] = field(default_factory=dict)
    types: list[Type] | None = None


Read = Callable[[Reader, Draft], object]
Write = Callable[[Printer, "TextOp"], str]


class Format(NamedTuple):
    reads: list[Read]
    writes: list[Write]

    def read(self, reader: Reader, draft: Draft) -> None:
        for step in self.reads:
            step(reader, draft)

    def write(self, printer: Printer, op: TextOp) -> str:
        return "".join([step(printer, op) for step in self.writes])


@cache
def compiled(declared: tuple[fields.Field, ...], syntax: str) -> Format:
    """The format of an op's text after its name."""
    return _Compiler(declared, syntax).sequence(syntax if syntax.startswith(("(", "{?", "{attrs}")) else f" {syntax}")


def usage(name: str, syntax: str) -> str:
    """The format as a hint for users."""
    shown = syntax.replace("{?", "[").replace("?}", "]").replace("{attrs}", "")
    return f"{name} " + re.sub(r"\{([\w.]+)\}", lambda match: match[1].upper().replace(".", "_"), shown).strip()


class _Compiler:
    def __init__(self, declared: tuple[fields.Field, ...], syntax: str) -> None:
        self.fields = {it.name: it for it in declared}
        self.unplaced = [
            it for it in declared if it.role == "property" and it.spelling and f"{{{it.name}}}" not in syntax
        ]

    def sequence(self, syntax: str) -> Format:
        format = Format([], [])
        for optional, name, literal in re.findall(r"\{\?(.*?)\?\}|\{([\w.]+)\}|([^{]+)", syntax):
            if literal:
                format.reads.extend([] if literal.isspace() else [_expecting(literal.strip())])
                format.writes.append(_constant(literal))
            else:
                read, write = self.optional(optional) if optional else self.directive(name)
                format.reads.append(read)
                format.writes.append(write)
        return format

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
        if name == "result.type":
            return _read_result_type, lambda printer, op: printer.types_of(op.results)
        if name.endswith(".type"):
            return _operand_types(name.removesuffix(".type"))
        read, write = _field_syntax(self.fields[name])

        def store(reader: Reader, draft: Draft) -> None:
            draft.values[name] = read(reader)

        return store, lambda printer, op: write(printer, getattr(op, name))

    def write_attrs(self, printer: Printer, op: TextOp) -> str:
        changed = [prop for prop in self.unplaced if op.props[prop.name] != prop.default]
        entries = [prop.spelling.entry(printer, op.props[prop.name]) for prop in changed]
        return printer.dictionary(op, [*entries, *op.derived_entries(printer)])

    def read_signature(self, reader: Reader, draft: Draft) -> None:
        groups = [draft.values[name] for name, it in self.fields.items() if isinstance(it, fields.OperandField)]
        draft.types = list(reader.signature([value for group in groups for value in _as_list(group)]))


def _tokens(literal: str) -> list[str]:
    return re.findall(r"\w+|->|\S", literal)


def _expecting(literal: str) -> Read:
    tokens, ends_in_word = _tokens(literal), literal[-1].isalpha()

    def read(reader: Reader, draft: Draft) -> None:
        if ends_in_word or not reader.accept(literal):  # nearly all text is spaced as it is printed
            for token in tokens:
                (reader.expect_word if token[0].isalpha() else reader.expect)(token)

    return read


def _constant(text: str) -> Write:
    return lambda printer, op: text


def _as_list(group: Any) -> Any:
    return [group] if isinstance(group, Value) else group or []


def _read_attrs(reader: Reader, draft: Draft) -> None:
    draft.attrs = reader.optional_dictionary()


def _read_result_type(reader: Reader, draft: Draft) -> None:
    draft.types = [reader.type()]


def _write_signature(printer: Printer, op: TextOp) -> str:
    return f"({printer.types_of(op.operands)}) -> {printer.result_types([result.type for result in op.results])}"


def _operand_types(name: str) -> tuple[Read, Write]:
    def read(reader: Reader, draft: Draft) -> None:
        group = draft.values[name]
        if isinstance(group, Value):
            reader.type_of(group)
        else:
            reader.types_of(group)

    return read, lambda printer, op: printer.types_of(_as_list(getattr(op, name)))


def _field_syntax(declared: fields.Field) -> tuple[Callable[[Reader], Any], Callable[[Printer, Any], str]]:
    if isinstance(declared, fields.RegionField):
        return Reader.region, lambda printer, block: printer.region(block, label=True)
    if not isinstance(declared, fields.OperandField):
        return declared.spelling.read, declared.spelling.text
    if declared.arity == "mixed":
        return Reader.sizes, Printer.sizes
    if declared.arity == "many":
        return Reader.values, Printer.values
    return Reader.value, Printer.value
