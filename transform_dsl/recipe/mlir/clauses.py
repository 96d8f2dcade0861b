"""An op's clauses and attributes, read and written by the `syntax` of its `Upstream`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from transform_dsl.errors import BadInput
from transform_dsl.ir import Scalar
from transform_dsl.ir.types import F64
from transform_dsl.recipe.declare import Fields, listed, shown
from transform_dsl.recipe.declare.upstream import Upstream, Verbatim
from transform_dsl.recipe.mlir.script import Word
from transform_dsl.syntax import attribute_text, quoted

_FIELD = re.compile(r"\{(\w+)\}")


def clause_field(clause: str) -> str | None:
    return found[1] if (found := _FIELD.search(clause)) else None


def _words(clause: str) -> list[str]:
    return re.findall(r"\w+", _FIELD.sub("", clause))


def _keyword(clause: str) -> str | None:
    """The word just before its field."""
    return next(iter(_words(_FIELD.split(clause)[0])[-1:]), None)


def no_counterpart(what: str) -> BadInput:
    return BadInput(f"{what} has no counterpart in recipes", fix="remove it from the script")


def read_clauses(form: Upstream, items: list[Any], is_handle: Callable[[Any], bool]) -> Fields:
    """The fields that an op's items give. Several handles in one place make a list."""
    keyed = {_keyword(clause): field for clause in form.syntax if (field := clause_field(clause)) and _keyword(clause)}
    positional = [field for clause in form.syntax if (field := clause_field(clause)) and not _keyword(clause)]
    filler = {word for clause in form.syntax for word in _words(clause)}
    fields: Fields = {}
    key = previous = None
    for item in items:
        if isinstance(item, Word) and (item in keyed or key is None):
            if item not in filler:
                raise no_counterpart(f"'{item}' of {form.op}")
            key = keyed.get(item)
        elif isinstance(item, dict) and key is None:
            fields |= _read_attributes(form, item)
        elif key or positional:
            previous, key = key or positional.pop(0), None
            fields[previous] = item
        elif previous and is_handle(item):
            fields[previous] = [*listed(fields[previous]), item]
        else:
            raise BadInput(f"{form.op} has no place for {shown(item)}", fix=f"write: {' '.join(form.syntax)}")
    return {name: value for name, value in fields.items() if value != []}


def _read_attributes(form: Upstream, attributes: dict[str, Any]) -> Fields:
    for name, value in attributes.items():
        if name not in form.attributes and name not in form.ignores and value != []:
            raise no_counterpart(f"the attribute '{name}' of {form.op}")
    return {form.attributes[name]: value for name, value in attributes.items() if name in form.attributes}


def write_clauses(form: Upstream, fields: Fields, operand: Callable[[str], str]) -> str:
    """In a clause, a plain string is a handle, which `operand` turns into an SSA name."""
    parts = []
    for clause in form.syntax:
        if (field := clause_field(clause)) is None:
            parts.append(clause)
        elif field in fields:
            entries = listed(fields[field]) if f"({{{field}}})" in clause else [fields[field]]  # `(%a, %b)`
            parts.append(clause.replace(f"{{{field}}}", ", ".join(value_text(entry, operand) for entry in entries)))
    attributes = {
        name: fields[field] for name, field in form.attributes.items() if fields.get(field, False) is not False
    }
    return " ".join([form.op, *parts, *([value_text(attributes)] if attributes else [])])


def value_text(value: Any, string: Callable[[str], str] = quoted) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(value_text(entry, string) for entry in value)}]"
    if isinstance(value, dict):
        names = (name if re.fullmatch(r"[a-z_]\w*", name, re.ASCII) else quoted(name) for name in value)
        entries = (
            name if entry is True else f"{name} = {value_text(entry)}" for name, entry in zip(names, value.values())
        )
        return f"{{{', '.join(entries)}}}"
    if isinstance(value, str):
        return value if isinstance(value, Verbatim) else string(value)
    return attribute_text(Scalar.of(value, F64)) if isinstance(value, float) else str(value).lower()
