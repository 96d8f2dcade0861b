"""Printing ops, values and regions. Each op's class supplies its own syntax."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Protocol

from transform_dsl.ir import Block, Op, Size, Type, Value
from transform_dsl.syntax.attribute_text import AttributeWriter, name_text

_NOT_IN_NAMES = re.compile(r"[^\w$.-]|^(?=\d)", re.ASCII)
_NAME = re.compile(r"%[\w$.#-]+", re.ASCII)
_type_text = attrgetter("type.text")


class Printable(Protocol):
    """What the printer needs of an op. `TextOp` provides it."""

    short_names: Mapping[str, str]

    def print(self, printer: Printer) -> str: ...

    def respelled(self, printer: Printer) -> str: ...

    def derived_entries(self, printer: Printer) -> list[str]: ...


class _Names(dict[Size, str]):
    """The SSA name of each value, chosen at the first look-up: its hint made unique, or else the next number."""

    def __init__(self) -> None:
        self.number = 0
        self.taken: dict[str, None] = {}  # the names in scope that are not numbers, innermost last
        self.suffixes: dict[str, int] = {}  # by stem, the next one to try

    def __missing__(self, value: Size) -> str:
        if isinstance(value, int):
            name = str(value)
        elif value.hint:
            stem = _NOT_IN_NAMES.sub("_", value.hint)
            name = self.unique(stem, f"{stem}_")
        elif isinstance(value.owner, Block):
            name = self.unique("", "arg")
        else:
            name = f"%{self.number}"
            self.number += 1
        self[value] = name
        return name

    def unique(self, name: str, stem: str) -> str:
        """The name if it is free, or else the stem and a number."""
        while not name or name in self.taken:
            count = self.suffixes.get(stem, 0)
            self.suffixes[stem], name = count + 1, f"{stem}{count}"
        self.taken[name] = None
        return f"%{name}"


class Printer(AttributeWriter):
    """Every method returns text."""

    def __init__(self, use_aliases: bool = False) -> None:
        super().__init__(use_aliases)
        self.indent = ""
        self.list_entries: dict[object, str] = {}  # a cache: a few lists of maps and iterators recur in most ops
        self._templates: dict[object, str] = {}  # by `Op.form`
        self._nesting: set[str] = set()  # the ops whose text was seen to hold a region
        self._names = _Names()
        self.value = self._names.__getitem__

    # Values

    def values(self, values: Iterable[Size]) -> str:
        return ", ".join(map(self.value, values))

    def types_of(self, values: Sequence[Value]) -> str:
        return values[0].type.text if len(values) == 1 else ", ".join(map(_type_text, values))

    def typed_values(self, values: Sequence[Value]) -> str:
        return f"{self.values(values)} : {self.types_of(values)}"

    def arguments(self, values: Iterable[Value]) -> str:
        return ", ".join([f"{self.value(value)}: {value.type.text}" for value in values])

    def result_types(self, types: Sequence[Type]) -> str:
        """What follows `->`."""
        return types[0].text if len(types) == 1 else f"({', '.join(map(str, types))})"

    def arrow_types(self, op: Op) -> str:
        """` -> result types`, or nothing."""
        return f" -> {self.result_types([result.type for result in op.results])}" if op.results else ""

    # Ops and regions

    def dictionary(self, op: Op, inherent: Sequence[str] = (), keyword: str = "") -> str:
        """` {inherent entries, discardable attributes}`, or nothing if there are none."""
        entries = [*inherent, *self.entries(op.attrs.items())] if op.attrs else inherent
        return f" {keyword}{{{', '.join(entries)}}}" if entries else ""

    def op(self, op: Op) -> str:
        results = op.results
        if len(results) <= 1:
            return f"{self._names[results[0]]} = {self.unnamed_op(op)}" if results else self.unnamed_op(op)
        if not all(result.hint for result in results):
            group = self.value(results[0])
            self._names.update({result: f"{group}#{result.index}" for result in results})
            return f"{group}:{len(results)} = {self.unnamed_op(op)}"
        return f"{', '.join(map(self.value, results))} = {self.unnamed_op(op)}"

    def unnamed_op(self, op: Op) -> str:
        """The op's text without the names of its results. Most differ from an earlier one only in their operands."""
        form = op.form() if op.operands and not (op.attrs or op.is_terminator or op.name in self._nesting) else None
        if template := self._templates.get(form):
            return template.format(*map(self.value, op.operands))
        printable: Printable = op  # type: ignore[assignment]
        if op.attrs and (text := printable.respelled(self)):
            return text
        text = printable.short_names.get(op.name, op.name) + printable.print(self)
        if op.regions and " {" in text:
            self._nesting.add(op.name)
        elif form:
            places = {self.value(value): f"{{{index}}}" for index, value in enumerate(op.operands)}
            if sorted(_NAME.findall(text)) == sorted(places) and len(places) == len(op.operands):
                escaped = text.replace("{", "{{").replace("}", "}}")
                self._templates[form] = _NAME.sub(lambda name: places[name[0]], escaped)
        return text

    def region(self, block: Block, label: bool = False, implicit_end: bool = False) -> str:
        """`{ ops }`. The block's arguments get their names here, so call this before printing them elsewhere.

        `label` prints the arguments as `^bb0(...)`. `implicit_end` omits a terminator that has no operands.
        """
        names, outer_indent = self._names, self.indent
        outer_count, outer_number, outer_suffixes = len(names.taken), names.number, names.suffixes
        is_isolated = block.parent is not None and block.parent.is_isolated
        if is_isolated:
            names.suffixes = {}
        for argument in block.arguments:
            self.value(argument)
        lines = ["{"]
        if label and block.arguments:
            lines.append(f"{outer_indent}^bb0({self.arguments(block.arguments)}):")
        indent = self.indent = outer_indent + "  "
        op = block.first
        while op is not None:
            if not (implicit_end and op.is_terminator and not op.operands and not op.attrs):
                lines.append(indent + self.op(op))
            op = op.next
        lines.append(outer_indent + "}")
        while len(names.taken) > outer_count:
            names.taken.popitem()
        if is_isolated:  # each function is numbered afresh
            names.number, names.suffixes = outer_number, outer_suffixes
        self.indent = outer_indent
        return "\n".join(lines)


def print_op(op: Op) -> str:
    """One op with its regions. Affine maps are inline, and resource data is left out."""
    printer = Printer()
    printer.values(op.needs())
    return printer.op(op)


def print_file(op: Op) -> str:
    """The op as a whole file: aliases, the op, and its resources."""
    printer = Printer(use_aliases=True)
    body = printer.op(op)
    lines = [f"{alias} = {affine_map}" for affine_map, alias in printer.aliases.items()]
    lines.append(body)
    if printer.resources:
        blobs = [
            # A blob starts with its alignment, which MLIR wants no smaller than an element.
            f'      {name_text(key)}: "0x{max(dense.type.element.byte_size, 4):02X}000000{dense.data.hex().upper()}"'
            for key, dense in printer.resources.items()
        ]
        lines += ["", "{-#", "  dialect_resources: {", "    builtin: {", ",\n".join(blobs), "    }", "  }", "#-}"]
    return "\n".join([*lines, ""])
