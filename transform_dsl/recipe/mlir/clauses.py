"""A transform op's clauses and attributes, read and written as its `Upstream` describes them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from transform_dsl.errors import BadInput
from transform_dsl.ir import I32, I64, UNIT, Attribute, Scalar
from transform_dsl.recipe.declare import Fields, listed
from transform_dsl.recipe.upstream import KEPT, PATTERN_OPTIONS, PREFIX, Upstream, Verbatim, no_counterpart
from transform_dsl.syntax import quoted

_FIELD = re.compile(r"\{([*]?)(\w+)([?]?)\}")
_TOKEN = re.compile(r"\{[*]?\w+[?]?\}|\w+|[=(),*<>]")
_ATTRIBUTE_OPTION = "fold_single_use_only"  # the one option of a pattern set that has no clause


class Word(str):
    """A keyword or a punctuation mark of an op's syntax."""


@dataclass(frozen=True)
class Use:
    """An SSA value, as in `%loops#0`."""

    name: str


def _is_int(attribute: Attribute) -> bool:
    return isinstance(attribute, Scalar) and attribute.type == I64


# For each kind of attribute: its words, its test, and its value as a field.
_KINDS: dict[str, tuple[str, Callable[[Any], bool], Callable[[Any], Any]]] = {
    "unit": ("no value", lambda a: a == UNIT, lambda a: True),
    "bool": ("true or false", lambda a: isinstance(a, bool), bool),
    "negated": ("true or false", lambda a: isinstance(a, bool), lambda a: not a),
    "int": ("an i64", _is_int, lambda a: a.value),
    "i32": ("an i32", lambda a: isinstance(a, Scalar) and a.type == I32, lambda a: a.value),
    "ints": ("a list of i64", lambda a: type(a) is tuple and all(map(_is_int, a)), lambda a: [x.value for x in a]),
    "str": ("a string", lambda a: isinstance(a, str), str),
    "array": ("a list", lambda a: type(a) is tuple, list),
}


def _attributes_of(form: Upstream) -> dict[str, tuple[str, str]]:
    """The kind and the field of each attribute."""
    return {key.partition(": ")[0]: (key.partition(": ")[2], field) for key, field in form.attributes.items()}


def clause_fields(form: Upstream) -> list[str]:
    return [found[2] for clause in form.syntax for found in _FIELD.finditer(clause)]


def read_clauses(form: Upstream, items: list[Any]) -> Fields:
    """The fields that an op's items give. An item that no clause or attribute takes is an error."""
    fields: Fields = {}
    clauses = [_TOKEN.findall(clause) for clause in form.syntax]
    keywords = {token for clause in clauses for token in clause}
    while read := next(((c, found) for c in clauses if (found := _read_clause(c, items, keywords))), None):
        clause, (values, items) = read
        if repeated := fields.keys() & values.keys():
            raise BadInput(f"{form.op} gives '{min(repeated)}' twice", fix="remove one")
        fields |= values
        clauses = [c for c in clauses if c is not clause] if form.any_order else clauses[clauses.index(clause) + 1 :]
    if items and isinstance(items[0], dict):
        fields, items = fields | _read_attributes(form, items[0]), items[1:]
    if items:
        what = f"'{items[0]}'" if isinstance(items[0], str) else items[0].name if type(items[0]) is Use else "a value"
        raise no_counterpart(f"{what} of {form.op}, at this place,", f"the syntax is: {' '.join(form.syntax)}")
    return {name: value for name, value in fields.items() if value != [] or name == "op"}


def _read_clause(tokens: list[str], items: list[Any], keywords: set[str]) -> tuple[Fields, list[Any]] | None:
    """The clause's fields and the items after it, if the items start with it."""
    values: Fields = {}
    for position, token in enumerate(tokens):
        head = items[0] if items else None
        is_keyword = isinstance(head, Word) and head in keywords
        if not (field := _FIELD.fullmatch(token)):
            if not is_keyword or head != token:
                return None
            items = items[1:]
        elif field[3]:
            values[field[2]] = True
        elif field[1]:
            row = values[field[2]] = [head] if isinstance(head, Use) else []
            while row and items[2 * len(row) - 1 :][:1] == [","] and items[2 * len(row) :]:
                row.append(items[2 * len(row)])
            items = items[max(2 * len(row) - 1, 0) :]
        elif head is None or is_keyword or (position == 0 and isinstance(head, dict)):
            return None
        else:
            values[field[2]], items = head, items[1:]
    return values, items


def _read_attributes(form: Upstream, attributes: dict[str, Attribute]) -> Fields:
    fields: Fields = {}
    declared = _attributes_of(form)
    for name, attribute in attributes.items():
        if name not in declared:
            raise no_counterpart(f"the attribute '{name}' of {form.op}")
        kind, field = declared[name]
        words, fits, value_of = _KINDS[kind]
        if not fits(attribute):
            raise BadInput(f"the attribute '{name}' of {form.op} takes {words}", fix="correct its value")
        if field == KEPT:
            fields.setdefault(KEPT, {})[name] = value_of(attribute)
        else:
            fields[field] = value_of(attribute)
    return fields


def read_pattern_options(name: str, items: list[Any]) -> Fields:
    """The options that a pattern set's op gives. An enum's value may stand without quotes."""
    options = PATTERN_OPTIONS.get(name, {})
    syntax = [f"{key} {{{key}?}}" if default is None else f"{key} = {{{key}}}" for key, default in options.items()]
    attributes = {f"{key}: bool": key for key in options if key == _ATTRIBUTE_OPTION}
    given = read_clauses(Upstream(f"{PREFIX}apply_patterns.{name}", syntax, attributes, any_order=True), items)
    return {key: {"true": True, "false": False}.get(str(value), value) for key, value in given.items()}


def write_pattern_set(name: str, options: Mapping[str, Any]) -> str:
    """The op of a pattern set, with those of the options that it has."""
    parts = [f"{PREFIX}apply_patterns.{name}"]
    for key, default in PATTERN_OPTIONS.get(name, {}).items():
        if options.get(key, default) != default:
            text = key if default is None else f"{key} = {value_text(options[key])}"
            parts.append(f"{{{text}}}" if key == _ATTRIBUTE_OPTION else text)
    return " ".join(parts)


def write_clauses(form: Upstream, fields: Fields, operand: Callable[[str], str]) -> str:
    """The op up to its types. In a clause, a plain string is a handle, which `operand` turns into an SSA name."""

    def text(field: re.Match[str]) -> str:
        entries = [] if field[3] else listed(fields[field[2]]) if field[1] else [fields[field[2]]]
        return ", ".join(value_text(entry, operand) for entry in entries)

    parts, unwritten = [form.op], set(fields)
    for clause in form.syntax:
        if (names := {field[2] for field in _FIELD.finditer(clause)}) <= unwritten:
            parts.append(_FIELD.sub(text, clause).rstrip())
            unwritten -= names
    entries = []
    for name, (kind, field) in _attributes_of(form).items():
        value = fields.get(KEPT, {}).get(name) if field == KEPT else fields.get(field)
        if value is not None and (kind != "unit" or value):
            value = not value if kind == "negated" else value
            entries.append(name if kind == "unit" else f"{name} = {value_text(value)}" + " : i32" * (kind == "i32"))
    return " ".join(parts + [f"{{{', '.join(entries)}}}"] * bool(entries))


def value_text(value: Any, string: Callable[[str], str] = quoted) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(value_text(entry, string) for entry in value)}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{quoted(name)} = {value_text(entry)}" for name, entry in value.items()) + "}"
    if isinstance(value, str):
        return value if isinstance(value, Verbatim) else string(value)
    return str(value).lower()
