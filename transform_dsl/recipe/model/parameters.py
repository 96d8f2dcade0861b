"""Typed parameters, and putting their values in place of `$name`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from transform_dsl.errors import BadInput, Location, did_you_mean
from transform_dsl.recipe.declare import shown
from transform_dsl.recipe.declare.kinds import PARAMETER_PATTERN
from transform_dsl.recipe.model.document import plain_scalar, read_document

TYPES: dict[str, tuple[type, ...]] = {
    "boolean": (bool,), "integer": (int,), "number": (float, int), "string": (str,), "list": (list,),
}  # fmt: skip
_WORDS = {
    "boolean": "true or false", "integer": "an integer", "number": "a number", "string": "a string", "list": "a list",
}  # fmt: skip
_REFERENCE = re.compile(PARAMETER_PATTERN)


def plain(value: Any) -> Any:
    """A Python caller's value as recipe data: tuples become lists, NumPy's integers ints, and keys strings."""
    if isinstance(value, Parameter):
        return f"${value.name}"
    if isinstance(value, Mapping):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(entry) for entry in value]
    if isinstance(value, str):
        return str(value)
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else value


def type_of(value: Any) -> str | None:
    return next((name for name, classes in TYPES.items() if isinstance(value, classes)), None)


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str  # a key of TYPES
    default: Any
    choices: tuple[Any, ...] = ()  # none means any value of its type
    description: str = ""
    location: Location | None = None
    by_cpu: Mapping[str, Any] = field(default_factory=dict)  # defaults that replace `default` on some processors

    @property
    def default_here(self) -> Any:
        if not self.by_cpu:
            return self.default
        from transform_dsl.native.host import vector_isa

        return self.by_cpu.get(vector_isa(), self.default)

    @property
    def declared_values(self) -> list[Any]:
        return [self.default, *self.by_cpu.values(), *self.choices]

    def checked(self, value: Any) -> Any:
        found = type_of(value)
        if found != self.type and (found, self.type) != ("integer", "number"):
            cause = f"the parameter '{self.name}' takes {_WORDS[self.type]}, not {shown(value)}"
            is_widened = (found, self.type) == ("number", "integer")
            fix = "give an integer, or declare it with 'type: number'" if is_widened else f"give {_WORDS[self.type]}"
            raise BadInput(cause, self.location, fix)
        if self.choices and value not in self.choices:
            cause = f"{shown(value)} is not among the choices of the parameter '{self.name}'"
            raise BadInput(cause, self.location, f"use one of {shown(self.choices)}, or add it to 'choices'")
        return value

    def parse(self, text: str) -> Any:
        """The value that `-D name=text` stands for. A list may go without its brackets."""
        if self.type != "list":
            return self.checked(text if self.type == "string" else plain_scalar(text.strip()))
        listing = text if text.lstrip().startswith("[") else f"[{text}]"
        return self.checked(plain(read_document(listing, f"-D {self.name}")))


def unknown_parameter(name: str, known: Mapping[str, Parameter], location: Location | None) -> BadInput:
    fix = f"the parameters are: {', '.join(known)}" if known else "declare it under 'params'"
    return BadInput(f"there is no parameter '{name}'", location, did_you_mean(name, known) or fix)


def check_values(
    params: Mapping[str, Parameter], given: Mapping[str, Any], location: Location | None
) -> dict[str, Any]:
    for name in [name for name in given if name not in params]:
        raise unknown_parameter(name, params, location)
    return {name: params[name].checked(plain(value)) for name, value in given.items()}


def bind(params: Mapping[str, Parameter], given: Mapping[str, Any], location: Location | None) -> dict[str, Any]:
    """The value of every parameter."""
    values = check_values(params, given, location)
    defaults = {name: parameter.default_here for name, parameter in params.items() if name not in values}
    return dict.fromkeys(params) | defaults | values


def parse_definitions(params: Mapping[str, Parameter], texts: Iterable[str], location: Location) -> dict[str, Any]:
    values = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise BadInput(f"'-D {text}' gives no value", fix="write -D name=value")
        if (name := name.strip()) not in params:
            raise unknown_parameter(name, params, location)
        values[name] = params[name].parse(value)
    return values


def references(value: Any) -> Iterator[str]:
    """The names of the parameters that a value uses."""
    if isinstance(value, str):
        if _REFERENCE.match(value):
            yield value[1:]
    elif isinstance(value, list | dict):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from references(entry)


def substituted(value: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(value, str):
        return values[value[1:]] if _REFERENCE.match(value) else value
    if isinstance(value, list):
        return [substituted(entry, values) for entry in value]
    return {key: substituted(entry, values) for key, entry in value.items()} if isinstance(value, dict) else value
