"""Validating one mapping against its fields by their JSON Schemas, and wording each fault for the recipe's author."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from transform_dsl.errors import BadInput, Location, did_you_mean
from transform_dsl.recipe.declare import Field, Step, fields_of, shown
from transform_dsl.recipe.declare.kinds import Schema
from transform_dsl.recipe.declare.values import has_type, json_type
from transform_dsl.recipe.model.document import locate

if TYPE_CHECKING:
    from jsonschema import ValidationError


def is_plainly_valid(schema: Schema, value: Any) -> bool:
    """Whether the value meets the schema, by the few keywords that fields use. False leaves it to jsonschema.

    Importing jsonschema would take a third of the time of `check`, so only a recipe with a fault pays for it.
    """
    found = json_type(value)
    is_number = found in ("integer", "number")
    entries, keyed = value if found == "array" else (), value if found == "object" else {}
    others = [entry for key, entry in keyed.items() if key not in schema.get("properties", ())]
    tests: dict[str, Callable[[Any], object]] = {
        "type": lambda names: has_type(value, names),
        "enum": lambda words: found == "string" and value in words,
        "const": lambda number: found == "integer" and value == number,
        "minimum": lambda least: not is_number or value >= least,
        "maximum": lambda most: not is_number or value <= most,
        "pattern": lambda pattern: found != "string" or re.search(pattern, value),
        "minItems": lambda count: found != "array" or len(value) >= count,
        "items": lambda item: found != "array" or all(is_plainly_valid(item, entry) for entry in entries),
        "minProperties": lambda count: found != "object" or len(value) >= count,
        "properties": lambda known: all(is_plainly_valid(known[key], keyed[key]) for key in keyed if key in known),
        "additionalProperties": lambda item: all(item and is_plainly_valid(item, entry) for entry in others),
        "propertyNames": lambda key: found != "object" or all(is_plainly_valid(key, name) for name in value),
        "if": lambda condition: condition == {"type": "string"},
        "then": lambda rest: found != "string" or is_plainly_valid(rest, value),
    }
    return all(keyword in tests and tests[keyword](argument) for keyword, argument in schema.items())


@cache
def _validator_class() -> Any:
    from jsonschema import Draft202012Validator, validators

    checker = Draft202012Validator.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int)  # not 32.0
    return validators.extend(Draft202012Validator, type_checker=checker)  # type: ignore[no-untyped-call]


class Form:
    """The fields of one kind of mapping."""

    def __init__(self, title: str, fields: dict[str, Field]) -> None:
        self.title, self.fields = title, fields
        self._required = {key for key, field in fields.items() if field.is_required}
        self._schemas = {key: field.kind.schema() for key, field in fields.items()}

    def faults(self, data: Any, place: Location, written: Any = None) -> list[BadInput]:
        """`written` is the data as the file has it, if `data` has had parameters put in."""
        written = data if written is None else written
        if not isinstance(data, dict):
            first = "op" if "op" in self.fields else next(iter(self.fields))
            cause = f"{self.title} takes a mapping of fields, not {shown(data)}"
            return [BadInput(cause, place, f"write its fields as {{{first}: ...}}")]
        found = [] if self._required <= data.keys() <= self.fields.keys() else list(self._key_faults(written, place))
        errors = {key: self._first_error(key, value) for key, value in data.items() if key in self.fields}
        return found + [self._value_fault(key, error, written, place) for key, error in errors.items() if error]

    def _first_error(self, key: str, value: Any) -> ValidationError | None:
        if is_plainly_valid(self._schemas[key], value):
            return None
        errors = _validator_class()(self._schemas[key]).iter_errors(value)  # for a mapping, in the order of a set
        return min(errors, key=lambda error: list(error.path), default=None)

    def _key_faults(self, data: dict[str, Any], place: Location) -> Iterator[BadInput]:
        shown_keys = [key for key in self.fields if key != "mlir"]  # only import writes that one
        unused = [key for key in shown_keys if key not in data]
        fixes = {key: _key_fix(key, data[key], unused) for key in data if key not in self.fields}
        for key, fix in fixes.items():
            listing = f"its fields are: {', '.join(shown_keys)}"
            yield BadInput(f"{self.title} has no field {shown(key)}", locate(data, [key], place), fix or listing)
        for key in unused:
            field = self.fields[key]
            if field.is_required and not any(f"'{key}" in fix for fix in fixes.values() if fix):
                fix = "add 'version: 1'" if key == "version" else f"add '{key}:' with {field.kind.words}. {field.doc}"
                yield BadInput(f"{self.title} needs the field '{key}'", place, fix)

    def _value_fault(self, key: str, error: ValidationError, written: dict[str, Any], place: Location) -> BadInput:
        field, value, place = self.fields[key], error.instance, locate(written, [key, *error.path], place)
        ending = f"but holds {shown(value)}" if error.path else f"not {shown(value)}"
        if error.validator == "maximum":
            return BadInput(f"{shown(value)} is too large for '{key}'", place, f"stay within {error.validator_value}")
        cause = f"'{key}' of {self.title} takes {field.kind.words}, {ending}"
        return BadInput(cause, place, _value_fix(error) or f"'{key}' means: {field.doc}")


@cache
def form_of(name: str) -> Form:
    """The form of the step of that name."""
    return Form(f"'{name}'", fields_of(Step.declared[name]))


def _key_fix(key: str, value: Any, unused: list[str]) -> str | None:
    if value is None and (glued := re.match(r"(\w+) ?[:=] ?(.*)", key)):
        return f"write '{glued[1]}: {glued[2]}', with a colon and a space"
    if value is None and re.fullmatch(r"[-\d.]+|\$\w+", key):
        return "put the values of a list in square brackets"
    return did_you_mean(key, unused) or next((f"did you mean '{k}'?" for k in unused if k in key.split("_")), None)


_STRING_FIXES = [
    (r"\$\{.*", "write a parameter as $name, without braces"),
    (r"\$\w+", "a parameter cannot stand here; a handle is written without '$'"),
    (r".*\$.*", "a parameter is a whole value: there are no expressions"),
    (r"[-+]?\d+(\.\d+)?|true|false", "remove the quotes"),
    (r"\d+(\s*[x:,\s]\s*\d+)+", "write a list with commas, such as [4, 16]"),
    (r"\(.*|.*\)", "write a list in square brackets"),
    (r"(?i)yes|no|on|off", "write true or false"),
    (r"[a-z]+\.\w+", "to aim at an op by its name, first give it a handle: '- match: {op: ..., as: NAME}'"),
    (r"[%@].*", "leave out the first character"),
]


def _value_fix(error: ValidationError) -> str | None:
    value, schema = error.instance, error.schema if isinstance(error.schema, dict) else {}
    if isinstance(value, str):
        if "enum" in schema:
            return did_you_mean(value, schema["enum"])
        fix = next((fix for pattern, fix in _STRING_FIXES if re.fullmatch(pattern, value[:200])), None)
        if fix or error.validator == "pattern":
            return fix or "a name has letters, digits and underscores, and does not start with a digit"
    if isinstance(value, dict) and error.validator in ("additionalProperties", "minProperties"):
        known = list(schema.get("properties", ()))
        close = next((did_you_mean(key, known) for key in value if key not in known), None)
        return close or f"the keys that can stand here are: {', '.join(known)}"
    if value is None:
        return "give it a value, or remove it"
    if error.validator == "minimum" and len(error.path) > 1:  # the field's own words do not go that deep
        return f"give at least {error.validator_value}"
    if error.validator == "const":
        return f"write {error.validator_value}; a later format needs a later transform-dsl"
    if error.validator != "type":
        return None
    wanted = schema.get("type", ())
    if isinstance(value, float) and value.is_integer() and "integer" in wanted:
        return f"write {value:.0f}"
    if "array" in wanted and isinstance(value, int | float | str):
        return f"write it as a list: [{value}]"
    if "array" in wanted and isinstance(value, dict):
        return "write a list: start each entry with '- ', or use square brackets"
    return "put it in quotes" if wanted == "string" and isinstance(value, int | float) else None
