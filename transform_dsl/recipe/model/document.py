"""YAML and JSON text as plain data that remembers its lines.

The data is built from PyYAML's events, with the scalars of YAML 1.2: `on` and `no` are strings, `1e-5` is a number,
and every key is a string.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from transform_dsl.errors import BadInput, Location
from transform_dsl.recipe import limits


class Table(dict[str, Any]):
    """A mapping with the location of each key."""

    def __init__(self) -> None:
        self.at: dict[str, Location] = {}


class Row(list[Any]):
    """A list with the location of each entry."""

    def __init__(self) -> None:
        self.at: dict[int, Location] = {}

    def add(self, entry: Any, place: Location) -> None:
        self.at[len(self)] = place
        self.append(entry)


def locate(data: Any, path: Any, start: Location) -> Location:
    """The place of the innermost part of `path` that has one."""
    for key in path:
        start = getattr(data, "at", {}).get(key, start)
        is_indexed = isinstance(data, list) and isinstance(key, int)
        data = data[key] if is_indexed else data.get(key) if isinstance(data, dict) else None
    return start


_WORDS: dict[str, Any] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
    **{sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")},
    **dict.fromkeys([".nan", ".NaN", ".NAN"], float("nan")),
}
_INTEGER = re.compile(r"[-+]?[0-9](_?[0-9]){0,99}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


def plain_scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    return int(text) if _INTEGER.fullmatch(text) else float(text) if _FLOAT.fullmatch(text) else text


class _Reader:
    def __init__(self, events: Iterator[Any], file: str) -> None:
        self.events, self.file = events, file
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # the value, its size and its height
        self.size = self.deepest = 0

    def place(self, event: Any) -> Location:
        return Location(self.file, event.start_mark.line + 1, event.start_mark.column + 1)

    def stream(self) -> Any:
        found = None
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent) and (data := self.value(next(self.events), 0)) is not None:
                if found is not None:
                    raise BadInput("the file holds a second YAML document", self.place(event), "remove this '---'")
                found = data
        return found

    def grow(self, size: int, depth: int, event: Any) -> None:
        self.size, self.deepest = self.size + size, max(self.deepest, depth)
        if depth > limits.NESTING:
            cause = f"lists and mappings nest more than {limits.NESTING} deep"
            raise BadInput(cause, self.place(event), "move nested steps into a named sequence")
        if self.size > limits.VALUES:
            cause = f"the file holds more than {limits.VALUES:,} values, with its aliases expanded"
            raise BadInput(cause, self.place(event), "share steps with 'include' or 'foreach'")

    def value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                cause = f"the alias *{event.anchor} has no anchor that ends before it"
                raise BadInput(cause, self.place(event), f"mark an earlier value with &{event.anchor}")
            data, size, height = self.anchors[str(event.anchor)]
            self.grow(size, depth + height, event)
            return data
        if event.tag:
            cause = f"recipes have no YAML tags, but '{event.tag}' is one"
            raise BadInput(cause, self.place(event), "remove it, or quote a string that starts with '!'")
        size_before, deepest_before, self.deepest = self.size, self.deepest, depth
        self.grow(1, depth, event)
        if isinstance(event, yaml.ScalarEvent):
            data = event.value if event.style else plain_scalar(event.value)
        else:
            data = self.row(depth + 1) if isinstance(event, yaml.SequenceStartEvent) else self.table(depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = data, self.size - size_before, self.deepest - depth
        self.deepest = max(self.deepest, deepest_before)
        return data

    def row(self, depth: int) -> Row:
        row = Row()
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            row.add(self.value(event, depth), self.place(event))
        return row

    def table(self, depth: int) -> Table:
        table, seen = Table(), dict[str, Location]()
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            place = self.place(event)
            if not isinstance(event, yaml.ScalarEvent):
                raise BadInput("a key must be a plain word", place, "check the braces; a parameter is written $name")
            key = event.value
            if key in seen:
                cause = f"the key '{key}' appears twice; the first is on line {seen[key].line}"
                raise BadInput(cause, place, "remove one of them; if they are two steps, start each with '- '")
            seen[key], value = place, self.value(next(self.events), depth)
            if key == "<<" and not event.style:
                _merge(table, value, place)
            else:
                table[key], table.at[key] = value, place
        return table


def _merge(table: Table, sources: Any, place: Location) -> None:
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, Table):
            raise BadInput("'<<' merges mappings only", place, "give it an alias of a mapping")
        for key in source:
            if key not in table:
                table[key], table.at[key] = source[key], source.at[key]


_SYNTAX_FIXES = [
    (r"^\s*```", "remove the lines with ```, which belong to Markdown"),
    (r"\xa0", "replace the no-break spaces with plain ones"),
    (r"^\s*\{?\s*(//|/\*)", "remove the comment, or start it with '#'"),
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"\$\{", "write a parameter as $name, without braces"),
    (r"[\s\[,{]%\w", "write a handle without '%'"),
    (r"[\s\[,{]@\w", "write a function's name without '@'"),
    (r"\w\[\d+\]", "a handle takes no index: name each loop in 'loops', or use 'split_handle'"),
    (r"\w:[\[{]", "put a space after the ':'"),
    (r"^\s*-\w", "put a space after the '-'"),
    (r"[“”‘’–—]", "replace the typographic quotes or dashes with plain ones"),  # noqa: RUF001
    (r"^[^\[{]*: [^\[{\"']*: ", "quote a string that holds ': ', or put the fields in braces"),
]


def _syntax_error(error: yaml.MarkedYAMLError, text: str, file: str) -> BadInput:
    mark, opened = error.problem_mark, error.context_mark
    place = Location(file, mark.line + 1, mark.column + 1) if mark else Location(file, 1)
    lines = [line[:1000] for line in source_lines(text)[: place.line]]
    suspects = [*reversed(lines[-2:]), *lines[:1]]  # the cause may be a line earlier, or a stray first line
    fixes = (fix for line in suspects for sign, fix in _SYNTAX_FIXES if re.search(sign, line))
    context = f" ({error.context} that starts on line {opened.line + 1})" if error.context and opened else ""
    fix = next(fixes, "check the indentation, commas and brackets")
    return BadInput(f"invalid YAML: {error.problem}{context}", place, fix)


_ESCAPE = re.compile(r"(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\.", re.IGNORECASE)
_LINE_BREAK = re.compile("\r\n|[\n\r\x85\u2028\u2029]")  # as YAML counts lines


def source_lines(text: str) -> list[str]:
    return _LINE_BREAK.split(text)


class _PythonLoader(yaml.SafeLoader):
    """PyYAML's parser in Python, made to accept what libyaml does: tabs between tokens, and `?` inside a word."""

    _in_word = False

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.peek() == "\t" and (self.flow_level or not self.allow_simple_key):
            self.forward()
            super().scan_to_next_token()

    def scan_plain(self) -> Any:
        self._in_word = True
        try:
            return super().scan_plain()
        finally:
            self._in_word = False

    def peek(self, index: int = 0) -> str:
        character: str = super().peek(index)
        return {"\t": " ", "?": "x"}.get(character, character) if self._in_word else character


def read_document(text: str, file: str) -> Any:
    if bad := yaml.reader.Reader.NON_PRINTABLE.search(text):
        place = Location(file, len(source_lines(text[: bad.start()])))
        raise BadInput(f"the character {bad[0]!r} is not allowed in YAML", place, "remove it; save the file as UTF-8")
    if text.lstrip().startswith("{"):  # JSON spells a character past U+FFFF as two escapes, which YAML refuses
        text = _ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"') if found[1] else found[0], text)
    try:
        return _Reader(yaml.parse(text, getattr(yaml, "CSafeLoader", _PythonLoader)), file).stream()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, file) from None


class _Dumper(yaml.SafeDumper):
    """Indents a list under its key."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _node(data: Any, flow: bool = True, is_step: bool = False) -> yaml.Node:
    if isinstance(data, dict):
        flow = flow and not is_step and not _holds_steps(data)
        pairs = [(_node(k), _node(v, k not in ("params", "sequences") or flow or is_step)) for k, v in data.items()]
        return yaml.MappingNode("tag:yaml.org,2002:map", pairs, flow_style=flow)
    if isinstance(data, list):
        entries = [_node(entry, is_step=True) for entry in data]
        return yaml.SequenceNode("tag:yaml.org,2002:seq", entries, flow_style=not _holds_steps(data))
    if isinstance(data, str):  # quoted if our reader would not take it for a string
        return yaml.ScalarNode("tag:yaml.org,2002:str", str(data), style=None if plain_scalar(data) is data else "'")
    return yaml.representer.SafeRepresenter().represent_data(data)


def _holds_steps(data: Any) -> bool:
    if isinstance(data, list):
        return any(isinstance(entry, dict) or _holds_steps(entry) for entry in data)
    return isinstance(data, dict) and any(map(_holds_steps, data.values()))


def write_document(data: dict[str, Any]) -> str:
    """YAML with each step on one line, unless it holds steps."""
    return str(yaml.serialize(_node(data, flow=False), Dumper=_Dumper, width=10_000, allow_unicode=True))
