"""Writing ops, values and regions. Each op's class supplies its own syntax."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, cast

from transform_dsl.ir import Block, Op, Size, Type, Value
from transform_dsl.syntax.attribute_text import AttributeWriter, name_text

if TYPE_CHECKING:
    from transform_dsl.syntax.op import TextOp

_NOT_IN_NAMES = re.compile(r"[^\w$.-]|^(?=\d)", re.ASCII)


class Printer(AttributeWriter):
    """Every method returns text. A value is named after its hint, or numbered, when it is defined."""

    def __init__(self, use_aliases: bool = False) -> None:
        super().__init__(use_aliases)
        self.indent = ""
        self._names: dict[Value, str] = {}
        self._taken: dict[str, None] = {}  # the names in scope, innermost last
        self._suffixes: dict[str, int] = {}

    # Values

    def value(self, value: Value) -> str:
        return self._names.get(value) or self._define(value)

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join([self.value(value) for value in values])

    def sizes(self, sizes: Iterable[Size]) -> str:
        return ", ".join([self.value(size) if isinstance(size, Value) else str(size) for size in sizes])

    def types_of(self, values: Iterable[Value]) -> str:
        return ", ".join([str(value.type) for value in values])

    def typed_values(self, values: Sequence[Value]) -> str:
        return f"{self.values(values)} : {self.types_of(values)}"

    def arguments(self, values: Iterable[Value]) -> str:
        return ", ".join([f"{self.value(value)}: {value.type}" for value in values])

    def result_types(self, types: Sequence[Type]) -> str:
        """What follows `->`."""
        return str(types[0]) if len(types) == 1 else f"({', '.join(map(str, types))})"

    def _define(self, value: Value, default: str = "") -> str:
        stem = _NOT_IN_NAMES.sub("_", value.hint) if value.hint else default
        name = stem if value.hint else ""
        while not name or name in self._taken:
            count = self._suffixes.get(stem, 0)
            self._suffixes[stem] = count + 1
            name = f"{stem}_{count}" if value.hint else f"{stem}{count}"
        self._taken[name] = None
        self._names[value] = f"%{name}"
        return f"%{name}"

    # Ops and regions

    def dictionary(self, op: Op, inherent: Iterable[str] = (), keyword: str = "") -> str:
        """` {inherent entries, discardable attributes}`, or nothing if there are none."""
        entries = [*inherent, *self.entries(op.attrs.items())] if op.attrs else list(inherent)
        return f" {keyword}{{{', '.join(entries)}}}" if entries else ""

    def op(self, op: Op) -> str:
        results = op.results
        if len(results) > 1 and not all(result.hint for result in results):
            group = self._define(results[0])
            self._names.update({result: f"{group}#{result.index}" for result in results})
            defined = f"{group}:{len(results)} = "
        else:
            defined = f"{', '.join([self._define(result) for result in results])} = " if results else ""
        return defined + self.unnamed_op(op)

    def unnamed_op(self, op: Op) -> str:
        """The op from its name on."""
        printable = cast("TextOp", op)
        return printable.short_names.get(op.name, op.name) + printable.print(self)

    def region(self, block: Block, label: bool = False, implicit_end: bool = False) -> str:
        """`{ ops }`. It names the block's arguments, so an op that shows them itself calls this first.

        `label` shows the arguments; `implicit_end` leaves out a terminator that says nothing.
        """
        outer_indent, outer_count, outer_suffixes = self.indent, len(self._taken), self._suffixes
        if block.parent is not None and block.parent.is_isolated:
            self._suffixes = {}
        for argument in block.arguments:
            self._define(argument, "arg")
        lines = ["{"]
        if label and block.arguments:
            lines.append(f"{outer_indent}^bb0({self.arguments(block.arguments)}):")
        indent = self.indent = outer_indent + "  "
        for op in block:
            if not (implicit_end and op.is_terminator and not op.operands and not op.attrs):
                lines.append(indent + self.op(op))
        lines.append(outer_indent + "}")
        for _ in range(len(self._taken) - outer_count):
            self._taken.popitem()
        self.indent, self._suffixes = outer_indent, outer_suffixes
        return "\n".join(lines)


def print_op(op: Op) -> str:
    """One op and all that it holds, with affine maps in place and without resource data."""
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
