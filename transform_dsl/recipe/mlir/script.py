"""Reading transform-dialect scripts. One grammar serves every op: words, values and handles, up to the types."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from transform_dsl.errors import BadInput, Location
from transform_dsl.ir import UNIT, Attribute, DenseArray, Scalar, SymbolRef
from transform_dsl.recipe import limits
from transform_dsl.recipe.declare.upstream import Verbatim
from transform_dsl.syntax import Parser, attribute_text, script_ops
from transform_dsl.syntax.scanner import BARE_NAME, VALUE_NAME, token

PREFIX = "transform."
ENTRY = "__transform_main"
FOLLOW_TAG = "transform_dsl.handle_"  # export marks ops with it where MLIR would lose a handle that a recipe keeps

_NAME = token(VALUE_NAME)
_USE = token(rf"{VALUE_NAME}(?:#\d{{1,6}})?")
_INTEGER = token(r"-?\d{1,30}(?![\w.])")
_RESULTS = re.compile(rf"{VALUE_NAME}\s*(:\s*\d+\s*)?(,\s*{VALUE_NAME}\s*(:\s*\d+\s*)?)*=")
_KEYWORD = re.compile(rf"(?!(true|false|unit|array|dense|affine_map|tensor|vector|index|b?f\d+|i\d+)\b){BARE_NAME}")
_DICTIONARY = re.compile(r'\{\s*(\}|("[^"\n]*"|(?!transform\.)[\w$.]+)\s*[=,}])')
_LIST_IN_BRACES = re.compile(r"\{\s*\[")
_HOLDS_REGIONS = {PREFIX + name for name in ("sequence", "foreach", "alternatives", "apply_patterns")}
_MOST_RESULTS = 10_000


class Word(str):
    """A keyword of an op's syntax."""


class Use(NamedTuple):
    """An SSA value, as in `%loops#0`."""

    name: str


class Symbol(NamedTuple):
    name: str


@dataclass
class Region:
    arguments: list[str] = field(default_factory=list)
    ops: list[ScriptOp] = field(default_factory=list)  # without the terminator
    yielded: list[Use] = field(default_factory=list)


@dataclass
class ScriptOp:
    name: str
    location: Location
    results: list[str]  # as they are used: `%a#0`, `%loops#1`
    items: list[Any] = field(default_factory=list)  # all before the types, without punctuation
    regions: list[Region] = field(default_factory=list)
    types: str = ""

    @property
    def uses(self) -> list[Use]:
        return [item for item in self.items if isinstance(item, Use)]

    def error(self, cause: str, fix: str) -> BadInput:
        return BadInput(cause, self.location, fix)


@contextmanager
def located_at(op: ScriptOp) -> Iterator[None]:
    try:
        yield
    except BadInput as fault:
        fault.location = fault.location or op.location
        raise


def read_script(text: str, file: str, check_name: Callable[[str], None]) -> list[ScriptOp]:
    """The transform ops that sit directly in the file's modules.

    An op that the grammar fails on goes to `check_name` first: that it is unknown is the better thing to say.
    """
    reader = _Reader(check_name)
    return [reader.op(parser) for parser in script_ops(text, file)]


def used_values(part: Any) -> Iterator[str]:
    """The SSA values that an op, with all that it holds, uses."""
    if isinstance(part, Use):
        yield part.name
    elif isinstance(part, ScriptOp | Region | list | dict):
        inner = part if isinstance(part, list) else (part if isinstance(part, dict) else vars(part)).values()
        for entry in inner:
            yield from used_values(entry)


class _Reader:
    def __init__(self, check_name: Callable[[str], None]) -> None:
        self.check_name, self.count = check_name, 0

    def op(self, parser: Parser) -> ScriptOp:
        location, results = parser.location(), _results(parser)
        self.count += 1 + len(results)
        if self.count > limits.VALUES:
            raise parser.error(f"the script has more than {limits.VALUES:,} ops and results", "split it up")
        if parser.peek('"'):
            fix = "pass the file through mlir-opt, which prints the custom form"
            raise parser.error(f"{parser.peek_token()[:80]} is in generic form, which scripts may not use", fix)
        line, name = parser.location().line, parser.word("a transform op")
        op = ScriptOp(name if name.startswith((PREFIX, "pdl.")) else PREFIX + name, location, results)
        if op.name == PREFIX + "named_sequence":
            self._named_sequence(parser, op)
        else:
            try:
                self._parts(parser, op, line)
            except BadInput:
                with located_at(op):
                    self.check_name(op.name)
                raise
        parser.skip_location()
        return op

    def _named_sequence(self, parser: Parser, op: ScriptOp) -> None:
        parser.optional_word()  # its visibility
        op.items.append(Symbol(parser.symbol()))
        arguments = parser.list_of(lambda: _argument(parser), "(")
        if parser.accept("->"):
            _types(parser)
        if parser.accept_word("attributes"):
            parser.dictionary()
        if parser.peek("{"):
            op.regions.append(self.region(parser, arguments))

    def _parts(self, parser: Parser, op: ScriptOp, line: int) -> None:
        """`line` is the last that the op is known to reach; an op with no types ends there."""
        is_open = op.name not in (PREFIX + "yield", PREFIX + "print") and ".apply_patterns." not in op.name
        brackets = 0
        while not (parser.at_end or parser.peek(("}", "^", PREFIX, f'"{PREFIX}', "loc("))):
            is_complete = bool(op.types or op.regions) or not is_open
            may_end = is_complete and not brackets and not parser.peek(("{", ":", "->", ",", "failures"))
            if may_end and (parser.location().line > line or _RESULTS.match(parser.text, parser.pos)):
                return
            if parser.peek((":", "->")):
                start = parser.pos
                parser.next_token()
                _types(parser)
                op.types += parser.text[start : parser.pos]
            elif parser.peek("{") and _is_region(parser, op):
                op.regions.append(self.region(parser, []))
            elif parser.peek(("(", ")", ",", "=", "*")):
                brackets += {"(": 1, ")": -1}.get(parser.next_token(), 0)
            else:
                line = parser.location().line
                op.items.append(_item(parser, typed=op.name == PREFIX + "param.constant"))

    def region(self, parser: Parser, arguments: list[str]) -> Region:
        region = Region(arguments)
        parser.expect("{")
        parser.descend()
        if parser.peek("^"):
            parser.next_token()
            region.arguments = parser.list_of(lambda: _argument(parser), "(") if parser.peek("(") else []
            parser.expect(":")
        while not parser.accept("}"):
            op = self.op(parser)
            if op.name == PREFIX + "yield":
                region.yielded = op.uses
                parser.expect("}")
                break
            region.ops.append(op)
        parser.depth -= 1
        return region


def _is_region(parser: Parser, op: ScriptOp) -> bool:
    if op.name in _HOLDS_REGIONS and not op.regions:
        return op.items[-1:] != ["attributes"]
    return not (_DICTIONARY.match(parser.text, parser.pos) or _LIST_IN_BRACES.match(parser.text, parser.pos)) or (
        op.name == PREFIX + "alternatives"
    )


def _results(parser: Parser) -> list[str]:
    results: list[str] = []
    while parser.peek("%"):
        name = parser.need(_NAME, "a name")
        count = parser.integer() if parser.accept(":") else 1
        if not 0 < count <= _MOST_RESULTS - len(results):
            raise parser.error(f"an op cannot have {count} results here", "give the number that it has")
        results += [f"{name}#{index}" for index in range(count)]
        if not parser.accept(","):
            parser.expect("=")
            break
    return results


def _argument(parser: Parser) -> str:
    name = parser.take(_NAME)  # a declaration gives types alone
    if name:
        parser.expect(":")
    parser.any_type()
    parser.optional_dictionary()
    parser.skip_location()
    return f"{name}#0"


def _types(parser: Parser) -> None:
    while True:
        if parser.peek("("):
            parser.skip_group()
        else:
            parser.any_type()
        if not (parser.accept(",") or parser.accept("->") or parser.accept_word("to")):
            return


def _item(parser: Parser, typed: bool) -> Any:
    """`typed` says that a colon after a number or string belongs to it, and does not start the op's types."""
    if name := parser.take(_USE):
        return Use(name if "#" in name else f"{name}#0")
    if parser.peek("["):
        return parser.list_of(lambda: _item(parser, typed=True))
    if _LIST_IN_BRACES.match(parser.text, parser.pos):
        return parser.list_of(lambda: _item(parser, typed=True), "{")[0]
    if parser.peek("{"):
        return dict(_entries(parser))
    if parser.peek('"'):
        return parser.string()
    if not typed and (digits := parser.take(_INTEGER)):
        return int(digits)
    return Word(parser.word()) if _KEYWORD.match(parser.text, parser.pos) else _plain(parser.attribute())


def _entries(parser: Parser) -> Iterator[tuple[str, Any]]:
    for _ in parser.entries("{"):
        yield parser.name("an attribute's name"), _item(parser, typed=True) if parser.accept("=") else True


def _plain(attribute: Attribute) -> Any:
    if isinstance(attribute, Scalar):
        return attribute.value
    if isinstance(attribute, DenseArray):
        return list(attribute.values)
    if isinstance(attribute, SymbolRef):
        return Symbol("::".join(attribute.path))
    if isinstance(attribute, bool) or attribute == UNIT:
        return attribute is not False
    return Verbatim(attribute_text(attribute))
