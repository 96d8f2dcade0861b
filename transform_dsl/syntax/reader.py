"""Reading ops, values and regions. Each op's class supplies its own syntax."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from transform_dsl.errors import BadInput, Location, Unsupported, did_you_mean
from transform_dsl.ir import Attribute, Block, Op, Size, Type, Value
from transform_dsl.ir.checker import listed
from transform_dsl.syntax.limits import MAX_OPS, MAX_RESULTS
from transform_dsl.syntax.parser import Parser
from transform_dsl.syntax.scanner import BARE_NAME, TRIVIA, VALUE_NAME, token
from transform_dsl.syntax.scripts import at_script_op, skip_op
from transform_dsl.syntax.source import Source

_LISTED_VALUE = re.compile(rf"({VALUE_NAME}(?:#\d+)?){TRIVIA}(,{TRIVIA}(?=%))?", re.ASCII)
_NAME = token(VALUE_NAME)
_ARGUMENT = re.compile(rf"({VALUE_NAME}){TRIVIA}:{TRIVIA}", re.ASCII)
_SIMPLE_START = re.compile(rf"(?:({VALUE_NAME}) = )?({BARE_NAME}){TRIVIA}", re.ASCII)
_SMALL_INTEGERS = re.compile(r"(?:\d{1,9}, )*\d{1,9}(?=\])", re.ASCII)
_PLAIN_GROUP = re.compile(rf"(\w+)\(([^:()]+) : ([^()]+)\){TRIVIA}", re.ASCII)
_OP_LINE = re.compile(r'\n[ \t]*(?:%[\w$.:-]+ =|"?[a-z]+\.[a-z])')
# The rest of an op's text: one line, or several around one region with no braces in it. The next line must start
# another op or end the block. It holds no comment, and its strings are single words.
_LINE = r'(?:[^\n"/]++|"\w*")++'
_WHOLE_OP = re.compile(
    rf'({_LINE}(?:(?<=\{{)\n[^{{}}"/]{{1,2000}}+\}}[^\n"/{{]*+)?)\n\s*(?={VALUE_NAME} = |\}}|[a-z]+\.[a-z])', re.ASCII
)
_LONGEST_COPIED = 4000  # characters
_USED_NAME = re.compile(rf"({VALUE_NAME}(?:#\d+)?)", re.ASCII)
_LABEL = token(r"\^[\w$.-]+")
_LABEL_TEXT = token(r"\^\w+\([^()]{0,400}\):")

Argument = tuple[str, Type]  # a block argument's name, with its %, and its type


@dataclass(slots=True)
class GenericForm:
    """The parts of `"name"(operands) <{properties}> (regions) {attrs} : type`. The properties are in `attrs`."""

    name: str
    operands: list[Value]
    attrs: dict[str, Attribute]
    regions: list[Block | None]
    types: Sequence[Type]


@dataclass(frozen=True, slots=True)
class OpSyntax:
    """How to read an op's custom form and its generic form. `custom` gives None for text that makes no op."""

    custom: Callable[[Reader, str], Op | None]
    generic: Callable[[Reader, GenericForm], Op]


class Reader(Parser):
    """`vocabulary` has the syntax for each op name; `unknown_op` gives the error for any other name."""

    def __init__(
        self, source: Source, vocabulary: Mapping[str, OpSyntax], unknown_op: Callable[[str, Location], BadInput]
    ) -> None:
        super().__init__(*source)
        self.vocabulary = vocabulary
        self.unknown_op = unknown_op
        self.block = Block()  # the one being filled
        self.ops: list[Op] = []  # in post-order, without the implicit bodies of named linalg ops
        self.checked: set[Op] = set()  # those whose own rules hold, or that copy an earlier one but for its operands
        self.op_location = self.location()
        self.scripts: dict[Block, Location] = {}  # the blocks in which a transform script was skipped
        self._visible: dict[str, Value] = {}  # the values in scope, by name
        self._read: dict[tuple[object, ...], tuple[Op, list[Any]]] = {}  # the cache of `_custom_form`

    # Values

    def value(self) -> Value:
        match = _LISTED_VALUE.match(self.text, self.pos)
        if match is None:
            raise self.unexpected("a value, such as %x")
        value = self._visible.get(match[1]) or self._result_zero(match[1], self.pos)
        self.pos = match.start(2) if match[2] else match.end()
        return value

    def values(self) -> list[Value]:
        """Zero or more comma-separated values."""
        values: list[Value] = []
        while match := _LISTED_VALUE.match(self.text, self.pos):
            values.append(self._visible.get(match[1]) or self._result_zero(match[1], self.pos))
            self.pos = match.end()
            if not match[2]:
                break
        return values

    def sizes(self) -> list[Size]:
        """Zero or more comma-separated values and integers, up to a closing bracket."""
        if match := _SMALL_INTEGERS.match(self.text, self.pos):
            self.pos = match.end()
            return list(map(int, match[0].split(",")))
        sizes: list[Size] = []
        while self.accept(",") if sizes else not self.peek(("]", ")")):
            sizes.append(self.value() if self.text.startswith("%", self.pos) else self.integer())
        return sizes

    def _result_zero(self, name: str, start: int) -> Value:
        """A name that is not in scope: `%x#0` is `%x`, and any other is an error."""
        base, _, number = name.partition("#")
        if base not in self._visible:
            nearby = list(self._visible)[-200:]
            fix = did_you_mean(name, nearby) or "define it before this op, in this block or one around it"
            raise self.error(f"{name} is not defined here", fix, start)
        if number != "0":
            raise self.error(f"{base} has no result #{number}", "results count from #0", start)
        return self._visible[base]

    def type_of(self, value: Value) -> None:
        """Read a type, which must be the value's."""
        start, written = self.pos, self.type()
        if written is not value.type:
            self.agree(value, written, start)

    def types_of(self, values: Sequence[Value]) -> None:
        for index, value in enumerate(values):
            if index and not self.accept(","):
                raise self.unexpected(f"',' and a type for each of the {len(values)} values")
            self.type_of(value)

    def agree(self, value: Value, written: Type, pos: int | None = None) -> None:
        """Raise unless the type that the text gives for the value is its type."""
        if written != value.type:
            name = next((name for name, known in self._visible.items() if known is value), "the value")
            cause = f"{name} has the type {value.type}, but is used as {written}"
            fix = f"write {value.type} here, or convert the value first"
            raise BadInput(cause, self.op_location if pos is None else self.location(pos), fix)

    def typed_values(self) -> list[Value]:
        """`%a, %b : type, type`, or nothing."""
        values = self.values()
        if values:
            self.expect(":")
            self.types_of(values)
        return values

    def operand_group(self, keyword: str) -> list[Value]:
        """`keyword(%a, %b : type, type)`, or nothing."""
        match = _PLAIN_GROUP.match(self.text, self.pos)
        if match and match[1] == keyword:  # a fast path for known values and types, in the usual spacing
            known: list[Any] = list(map(self._visible.get, match[2].split(", ")))
            if all(known) and [value.type for value in known] == list(map(self._by_text.get, match[3].split(", "))):
                self.pos = match.end()
                return known
        if not self.accept_word(keyword):
            return []
        self.expect("(")
        values = self.typed_values()
        self.expect(")")
        return values

    def signature(self, operands: Sequence[Value]) -> Sequence[Type]:
        """Read `(operand types) -> result types`, and return the result types."""
        start, written = self.pos, self.function_type()
        if len(written.inputs) != len(operands):
            fix = f"write {listed(value.type for value in operands)}"
            raise self.error(f"{len(written.inputs)} types are given for {len(operands)} operands", fix, start)
        for value, type in zip(operands, written.inputs):
            self.agree(value, type, start)
        return written.results

    def new_name(self) -> str:
        return self.need(_NAME, "a name, such as %x")

    def argument(self) -> Argument:
        """`%name: type`"""
        match = _ARGUMENT.match(self.text, self.pos)
        if match is None:
            raise self.unexpected("an argument, such as %x: f32")
        self.pos = match.end()
        argument = match[1], self.type()
        self.skip_location()
        return argument

    def _define(self, name: str, value: Value) -> None:
        if self._visible.setdefault(name, value) is not value:
            raise BadInput(f"{name} is defined twice", self.op_location, "rename one of them")
        if not name[1].isdigit() and "#" not in name:
            value.hint = name[1:]

    # Regions

    def region(self, arguments: Sequence[Argument] = (), isolated: bool = False) -> Block:
        """`{ ops }`. Without `arguments`, it reads them from a `^bb0(...):`. An isolated region sees no outer value."""
        self.expect("{")
        self.descend()
        if not arguments and self.peek("^"):
            arguments = self.remembered(_LABEL_TEXT, self._label)
        outer = self.block, self._visible, self.op_location
        visible = self._visible = {} if isolated else self._visible
        outer_count = len(visible)
        block = self.block = Block([type for _, type in arguments])
        for (name, _), value in zip(arguments, block.arguments):
            self._define(name, value)
        while not self.text.startswith("}", self.pos):
            self.operation()
        self.accept("}")
        for _ in range(len(visible) - outer_count):
            visible.popitem()
        self.block, self._visible, self.op_location = outer
        self.depth -= 1
        return block

    def _label(self) -> list[Argument]:
        self.need(_LABEL, "a block's label")
        arguments = self.list_of(self.argument, "(") if self.peek("(") else []
        self.expect(":")
        return arguments

    def top_level(self) -> Block:
        """All the ops of the file."""
        if self.text.count("\n") > MAX_OPS:  # refuse at once, rather than after a minute of reading
            excess = next(islice(_OP_LINE.finditer(self.text), MAX_OPS, None), None)
            if excess:
                raise self._too_many_ops(excess.end())
        self.definitions()
        while not self.at_end:
            self.operation()
            self.definitions()
        return self.block

    # Ops

    def add(self, op: Op, block: Block | None = None) -> Op:
        """Put an op at the end of a block, by default the one being read."""
        op.location = self.op_location
        (block or self.block).insert(op)
        self.ops.append(op)
        if len(self.ops) > MAX_OPS:
            raise self._too_many_ops(self.pos)
        return op

    def _too_many_ops(self, pos: int) -> BadInput:
        return self.error(f"the file has more ops than the limit of {MAX_OPS:,}", "split it into several files", pos)

    def discard(self, block: Block) -> None:
        """Destroy the ops of the region that was read last."""
        for op in reversed(list(block)):
            del self.ops[-len(op.walk()) :]
            op.destroy()

    def end_block(self, block: Block, terminator: Callable[[], Op]) -> Block:
        """Add the terminator that custom syntax may leave out."""
        if block.last is None or not block.last.is_terminator:
            self.add(terminator(), block)
        return block

    def operation(self) -> None:
        """Read one op, with the names of its results, and add it to the block."""
        location = self.op_location = self.location()
        start = self.pos
        if match := _SIMPLE_START.match(self.text, start):  # a custom form, with at most one result
            self.pos, is_generic, (result, name) = match.end(), False, match.groups()
            names = [(result, 1)] if result else []
        else:
            result, names = None, self._result_names()
            is_generic, name = self.peek('"'), self.name("an op")
        syntax = self.vocabulary.get(name)
        if syntax is None:
            return self._skip_script(name, start)
        try:
            op = syntax.generic(self, self._generic_form(name)) if is_generic else self._custom_form(syntax, name)
        except BadInput as error:
            error.location = error.location or location
            error.fix = error.fix or f"compare this with how mlir-opt 22 prints {name}"
            raise
        if op is not None:
            self.add(op)
            if result and len(op.results) == 1:
                self._define(result, op.results[0])
            elif names:
                self._name_results(op, names)
        self.skip_location()

    def _custom_form(self, syntax: OpSyntax, name: str) -> Op | None:
        """Read an op, or copy an earlier one whose text differs only in the names of values."""
        text = _WHOLE_OP.match(self.text, self.pos, self.pos + _LONGEST_COPIED)
        if text is None:
            return syntax.custom(self, name)
        parts = _USED_NAME.split(text[1])
        names = parts[1::2]
        used: list[Any] = list(map(self._visible.get, names))  # None where the op itself defines the name
        key = name, *parts[::2], *map(names.index, names), *[value and value.type for value in used]
        inner = [*{own: None for own in names if own not in self._visible}] if None in used else []
        if (known := self._read.get(key)) and "#" not in "".join(inner):
            self.pos = text.end()
            return self._copy(known[0], dict(zip(known[1], used)), inner)
        count, op = len(self.ops), syntax.custom(self, name)
        if op and self.pos == text.end() and not op.is_isolated and {*op.needs(), None} == {*used, None}:
            written = self.ops[count:]  # unlike the implicit body of a named linalg op
            if len(inner) == (len(_defined_in(op)) if written else 0) and written in ([], op.walk()[1:]):
                self._read[key] = op, used
        return op

    def _copy(self, original: Op, mapping: dict[Value, Value], inner_names: list[str]) -> Op:
        copy, here, start = original.clone(mapping), self.op_location, original.location
        for op in copy.walk()[1:] if copy.regions else ():
            place, op.location = op.location, here
            if place is not start and place and start:
                op.location = Location(here.file, here.line + place.line - start.line, place.column)
                self.ops.append(op)
        for value, name in zip(_defined_in(copy), inner_names) if inner_names else ():
            value.hint = None if name[1].isdigit() else name[1:]
        for result in copy.results:
            result.hint = None
        self.checked.add(copy)
        return copy

    def _skip_script(self, name: str, start: int) -> None:
        self.pos = start
        if not at_script_op(self):
            raise self.unknown_op(name, self.op_location)
        skip_op(self)
        self.scripts[self.block] = self.op_location

    def _result_names(self) -> list[tuple[str, int]]:
        if self.peek("^"):
            cause = "a region with several blocks is not supported"
            raise Unsupported(cause, self.location(), "use scf.if and scf.for for control flow")
        names: list[tuple[str, int]] = []
        while self.accept(",") if names else self.peek("%"):
            names.append((self.new_name(), self.integer() if self.accept(":") else 1))
            if not 0 < names[-1][1] <= MAX_RESULTS:
                cause = f"an op can have from 1 to {MAX_RESULTS:,} named results, not {names[-1][1]}"
                raise self.error(cause, "correct the count")
        if names:
            self.expect("=")
        return names

    def _name_results(self, op: Op, names: list[tuple[str, int]]) -> None:
        named = sum(count for _, count in names)
        if named != len(op.results):
            raise op.invalid(f"has {len(op.results)} results, but {named} are named", "check the result types")
        position = 0
        for name, count in names:
            self._define(name, op.results[position])
            for number in range(1, count):
                self._define(f"{name}#{number}", op.results[position + number])
            position += count

    def _generic_form(self, name: str) -> GenericForm:
        self.expect("(")
        operands = self.values()
        self.expect(")")
        attrs: dict[str, Attribute] = {}
        if self.accept("<"):
            attrs = self.dictionary()
            self.expect(">")
        kind = Op.registry.get(name)
        isolated = kind is not None and kind.is_isolated
        regions = self.list_of(lambda: self._generic_region(isolated), "(") if self.peek("(") else []
        attrs |= self.optional_dictionary()
        self.expect(":")
        return GenericForm(name, operands, attrs, regions, self.signature(operands))

    def _generic_region(self, isolated: bool) -> Block | None:
        start = self.pos
        if self.accept("{") and self.accept("}"):
            return None
        self.pos = start
        self.depth -= 1  # the parentheses around regions are not a level of their own
        block = self.region(isolated=isolated)
        self.depth += 1
        return block


def _defined_in(op: Op) -> list[Value]:
    """The values defined in an op whose regions hold no regions, in the order of its text."""
    return [value for block in op.regions for value in chain(block.arguments, *[inner.results for inner in block])]
