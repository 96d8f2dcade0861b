"""Reading transform-dialect scripts. One grammar serves every op: words, values and handles, up to the types."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from transform_dsl.errors import BadInput, Location
from transform_dsl.ir import I64, Attribute, Scalar, SymbolRef
from transform_dsl.recipe import limits
from transform_dsl.recipe.mlir.clauses import Use, Word
from transform_dsl.recipe.model.recipe import located_at
from transform_dsl.recipe.upstream import PREFIX, Verbatim
from transform_dsl.syntax import Parser, attribute_text
from transform_dsl.syntax.scanner import BARE_NAME, VALUE_NAME, token

_NAME = token(VALUE_NAME)
_USE = token(rf"{VALUE_NAME}(?:#\d{{1,6}})?")
_INTEGER = token(r"-?\d{1,30}(?![\w.])")
_RESULTS = re.compile(rf"{VALUE_NAME}\s*(:\s*\d+\s*)?(,\s*{VALUE_NAME}\s*(:\s*\d+\s*)?)*=")
_KEYWORD = re.compile(rf"(?!(true|false|unit|array|dense|affine_map|tensor|vector|index|b?f\d+|i\d+)\b){BARE_NAME}")
_DICTIONARY = re.compile(r'\{\s*(\}|("[^"\n]*"|(?!transform\.)[\w$.]+)\s*[=,}])')
_LIST_IN_BRACES = re.compile(r"\{\s*\[")
HOLDS_REGIONS = {
    PREFIX + name for name in ("sequence", "foreach", "alternatives", "apply_patterns", "match.structured")
}
_YIELDS = (PREFIX + "yield", PREFIX + "match.structured.yield")
_RESULTS_PER_TYPE = {PREFIX + "structured.multitile_sizes": 3, PREFIX + "structured.continuous_tile_sizes": 2}
_MOST_RESULTS = 10_000


class Symbol(NamedTuple):
    name: str


class Argument(NamedTuple):
    name: str
    type: str
    marks: Collection[str]  # its attributes, such as transform.readonly


@dataclass
class Region:
    arguments: list[Argument] = field(default_factory=list)
    ops: list[ScriptOp] = field(default_factory=list)  # without the terminator
    terminator: ScriptOp | None = None

    @property
    def yielded(self) -> list[Use]:
        return self.terminator.uses if self.terminator else []


@dataclass
class ScriptOp:
    name: str
    location: Location
    results: list[str]  # as they are used: `%a#0`, `%loops#1`
    items: list[Any] = field(default_factory=list)  # its words, punctuation, values and attribute dictionaries
    regions: list[Region] = field(default_factory=list)
    operand_types: list[str] = field(default_factory=list)
    result_types: list[str] = field(default_factory=list)
    has_function_type: bool = False

    @property
    def uses(self) -> list[Use]:
        entries = (entry for item in self.items for entry in (item if isinstance(item, list) else [item]))
        return [entry for entry in entries if isinstance(entry, Use)]


class ScriptReader:
    """An op that the grammar fails on goes to `check_name` first, since "unknown op" is the more useful message."""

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
                with located_at(op.location):
                    self.check_name(op.name)
                raise
        parser.skip_location()
        return op

    def _named_sequence(self, parser: Parser, op: ScriptOp) -> None:
        parser.optional_word()  # its visibility
        op.items.append(Symbol(parser.symbol()))
        arguments = parser.list_of(lambda: _argument(parser), "(")
        if parser.accept("->"):
            op.result_types = _types(parser)
        if parser.accept_word("attributes"):
            parser.dictionary()
        if parser.peek("{"):
            op.regions.append(self.region(parser, arguments))
            if not op.regions[0].terminator:
                raise BadInput(f"@{op.items[0].name} does not end in {PREFIX}yield", op.location, "add it")

    def _parts(self, parser: Parser, op: ScriptOp, line: int) -> None:
        """Read the op's items, regions and types. Once it is complete, a token on a line after `line` ends it."""
        is_open = op.name not in (*_YIELDS, PREFIX + "print") and ".apply_patterns." not in op.name
        brackets = 0
        while not (parser.at_end or parser.peek(("}", "^", PREFIX, f'"{PREFIX}', "loc("))):
            is_complete = bool(op.operand_types or op.result_types or op.regions) or not is_open
            may_end = is_complete and not brackets and not parser.peek(("{", ":", "->", ",", "failures"))
            if may_end and (parser.location().line > line or _RESULTS.match(parser.text, parser.pos)):
                return
            if parser.peek((":", "->")):
                _read_types(parser, op)
            elif parser.peek("{") and _is_region(parser, op):
                op.regions.append(self.region(parser, []))
                if op.name == PREFIX + "alternatives":
                    parser.accept(",")
            elif op.name == PREFIX + "param.constant" and not op.items:
                op.items.append(parser.attribute())
            elif op.name == PREFIX + "foreach_match" and parser.peek("@"):
                op.items.append(_matchers_and_actions(parser))
            elif parser.peek(("(", ")", ",", "=", "*", "<", ">")):
                op.items.append(Word(parser.next_token()))
                brackets += {"(": 1, ")": -1}.get(op.items[-1], 0)
            else:
                line = parser.location().line
                op.items.append(_item(parser))

    def region(self, parser: Parser, arguments: list[Argument]) -> Region:
        region = Region(arguments)
        parser.expect("{")
        parser.descend()
        if parser.peek("^"):
            parser.next_token()
            region.arguments = parser.list_of(lambda: _argument(parser), "(") if parser.peek("(") else []
            parser.expect(":")
        while not parser.accept("}"):
            op = self.op(parser)
            if op.name in _YIELDS:
                region.terminator = op
                if len(op.uses) != len(op.operand_types):
                    raise BadInput(f"{op.name} needs a type for each value", op.location, "add them after a colon")
                parser.expect("}")
                break
            region.ops.append(op)
        parser.depth -= 1
        return region


def _matchers_and_actions(parser: Parser) -> list[tuple[Symbol, Symbol]]:
    pairs: list[tuple[Symbol, Symbol]] = []
    while not pairs or parser.accept(","):
        matcher = Symbol(parser.symbol())
        parser.expect("->")
        pairs.append((matcher, Symbol(parser.symbol())))
    return pairs


def _is_region(parser: Parser, op: ScriptOp) -> bool:
    if op.name in HOLDS_REGIONS and not op.regions:
        return op.items[-1:] != ["attributes"]
    is_value = _DICTIONARY.match(parser.text, parser.pos) or _LIST_IN_BRACES.match(parser.text, parser.pos)
    return not is_value or op.name == PREFIX + "alternatives"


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


def _argument(parser: Parser) -> Argument:
    name = parser.take(_NAME)  # a declaration gives types alone
    if name:
        parser.expect(":")
    argument = Argument(f"{name}#0", _type(parser), parser.optional_dictionary())
    parser.skip_location()
    return argument


def _type(parser: Parser) -> str:
    return attribute_text(parser.any_type()).replace(" ", "")


def _types(parser: Parser) -> list[str]:
    if parser.peek("("):
        return parser.list_of(lambda: _type(parser), "(")
    types = [_type(parser)]
    while parser.accept(","):
        types.append(_type(parser))
    return types


def _read_types(parser: Parser, op: ScriptOp) -> None:
    if parser.accept(":"):
        op.has_function_type, op.operand_types = parser.peek("("), _types(parser)
    if parser.accept("->") or parser.accept_word("to"):
        op.result_types = _types(parser)
    elif op.name in (PREFIX + "merge_handles", PREFIX + "structured.split"):
        op.result_types = op.operand_types[:1]
    elif op.name == PREFIX + "replicate":
        op.result_types = op.operand_types[1:]
    op.result_types = op.result_types * _RESULTS_PER_TYPE.get(op.name, 1)
    op.results = op.results or [f"%0#{index}" for index in range(1, len(op.result_types) + 1)]  # left unnamed
    if len(op.results) != len(op.result_types):
        cause = f"{op.name} has {len(op.results)} results, but {len(op.result_types)} result types"
        raise parser.error(cause, "make them agree")


def _item(parser: Parser, in_list: bool = False) -> Any:
    if name := parser.take(_USE):
        return Use(name if "#" in name else f"{name}#0")
    if parser.peek("["):
        return parser.list_of(lambda: _item(parser, in_list=True))
    if _LIST_IN_BRACES.match(parser.text, parser.pos):
        return parser.list_of(lambda: _item(parser), "{")[0]
    if parser.peek("{"):
        return parser.dictionary()
    if parser.peek('"'):
        return parser.string()
    if in_list and parser.accept_word("except"):
        return {"except": parser.list_of(lambda: _item(parser, in_list=True), "(")}
    if not in_list and (digits := parser.take(_INTEGER)):  # a colon after it starts the op's types
        return int(digits)
    return Word(parser.word()) if _KEYWORD.match(parser.text, parser.pos) else _plain(parser.attribute())


def _plain(attribute: Attribute) -> Any:
    if isinstance(attribute, Scalar) and attribute.type == I64:
        return attribute.value
    if isinstance(attribute, SymbolRef):
        return Symbol("::".join(attribute.path))
    return Verbatim(attribute_text(attribute))
