"""Typed parameters, and putting their values in place of `$name`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from transform_dsl.errors import BadInput, Location, did_you_mean
from transform_dsl.recipe.declare import shown
from transform_dsl.recipe.declare.kinds import PARAMETER_PATTERN
from transform_dsl.recipe.declare.values import json_type, leaves, map_leaves
from transform_dsl.recipe.model.document import plain_scalar, read_document

TYPES = {
    "boolean": "true or false", "integer": "an integer", "number": "a number", "string": "a string", "list": "a list",
    "size": "an integer or a size rule",
}  # fmt: skip
_REFERENCE = re.compile(PARAMETER_PATTERN)


def plain(value: Any) -> Any:
    """A Python caller's value as recipe data: tuples become lists, NumPy's integers ints, and keys strings."""
    return map_leaves(value, _plain_scalar)


def _plain_scalar(value: Any) -> Any:
    if isinstance(value, str | Parameter):
        return f"${value.name}" if isinstance(value, Parameter) else str(value)
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else value


def type_of(value: Any) -> str | None:
    return "list" if isinstance(value, list) else "size" if isinstance(value, dict) else json_type(value)


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str  # a key of TYPES
    default: Any
    choices: tuple[Any, ...] = ()  # none means any value of its type; a size may always be any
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
        if found != self.type and (found, self.type) not in (("integer", "number"), ("integer", "size")):
            cause = f"the parameter '{self.name}' takes {TYPES[self.type]}, not {shown(value)}"
            is_widened = (found, self.type) == ("number", "integer")
            fix = "give an integer, or declare it with 'type: number'" if is_widened else f"give {TYPES[self.type]}"
            raise BadInput(cause, self.location, fix)
        if self.choices and value not in self.choices and self.type != "size":
            cause = f"{shown(value)} is not among the choices of the parameter '{self.name}'"
            raise BadInput(cause, self.location, f"use one of {shown(self.choices)}, or add it to 'choices'")
        return value

    def parse(self, text: str) -> Any:
        """The value that `-D name=text` stands for. A list may go without its brackets."""
        if self.type == "size" and text.lstrip().startswith("{"):
            return self.checked(plain(read_document(text, f"-D {self.name}")))
        if self.type != "list":
            return self.checked(text if self.type == "string" else plain_scalar(text.strip()))
        listing = text if text.lstrip().startswith("[") else f"[{text}]"
        return self.checked(plain(read_document(listing, f"-D {self.name}")))


def unknown_parameter(name: str, known: Mapping[str, Parameter], location: Location | None) -> BadInput:
    fix = f"the parameters are: {', '.join(known)}" if known else "declare it under 'params'"
    return BadInput(f"there is no parameter '{name}'", location, did_you_mean(name, known) or fix)


def _is_reference(value: Any) -> bool:
    return isinstance(value, str) and _REFERENCE.match(value) is not None


def references(value: Any) -> list[str]:
    """The names of the parameters that a value uses."""
    return [leaf[1:] for leaf in leaves(value) if _is_reference(leaf)]


def substituted(value: Any, values: Mapping[str, Any]) -> Any:
    return map_leaves(value, lambda leaf: values[leaf[1:]] if _is_reference(leaf) else leaf)
