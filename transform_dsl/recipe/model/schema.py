"""The JSON Schema of recipes, made from the step declarations."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from typing import Any

from transform_dsl.recipe.declare import Field, Step, fields_of, kinds
from transform_dsl.recipe.declare.kinds import Plain, Schema
from transform_dsl.recipe.declare.step import REQUIRED, description_of
from transform_dsl.recipe.model import parameters
from transform_dsl.recipe.registry import all_steps

VERSION = 1
CPUS = ["avx512", "avx2", "sse", "neon"]

_NAMES = kinds.ListOf(kinds.NewName())
_SCALAR = ["boolean", "number", "string"]
_BARE_VALUE = {"type": [*_SCALAR, "array"], "items": {"type": _SCALAR}}
_VALUE = kinds.Rule(several=True).schema() | _BARE_VALUE | {"type": [*_SCALAR, "array", "object"]}
_BY_CPU = {"type": "object", "propertyNames": {"enum": CPUS}, "additionalProperties": _VALUE}


class _Declarations(kinds.Kind):
    """A mapping from new names to things that are validated on their own."""

    def __init__(self, words: str, definition: str) -> None:
        self.words, self.definition = words, definition

    def own_schema(self, parameters: bool) -> Schema:
        own = {"type": "object", "propertyNames": kinds.NewName().schema()}
        return own | ({"additionalProperties": {"$ref": f"#/$defs/{self.definition}"}} if parameters else {})


def _field(doc: str, kind: kinds.Kind, default: Any = None) -> Field:
    """A field outside the steps, where `$name` cannot stand."""
    (kind := copy(kind)).takes_parameter = False
    return Field(doc, default, kind=kind)


_DESCRIPTION = _field("What it is for.", kinds.TEXT)

PARAMETER_FIELDS = {
    "default": _field(
        "The value when none is given.",
        Plain(_VALUE, "a number, a boolean, a string, a list of them or a size rule"),
        REQUIRED,
    ),
    "choices": _field(
        "The values that it may take, and that `tune` tries.",
        Plain({"type": "array", "minItems": 1, "items": _VALUE}, "a list of values"),
    ),
    "by_cpu": _field(
        "Defaults for the processors whose widest vectors are these; `default` serves the others.",
        Plain(_BY_CPU, f"a mapping from {', '.join(CPUS)} to values"),
    ),
    "type": _field("Its type; by default that of `default`.", kinds.choice(*parameters.TYPES)),
    "description": _DESCRIPTION,
}
SEQUENCE_FIELDS = {
    "description": _DESCRIPTION,
    "params": _field(
        "Parameters, which steps use as `$name`.", _Declarations("a mapping of parameters", "declaration")
    ),
    "inputs": _field("Handles that the including recipe passes in.", _NAMES),
    "outputs": _field("Handles that the including recipe may take out.", _NAMES),
    "allow_noop": _field(
        "Go on when a step matches nothing or changes nothing, as MLIR does. A refused step still stops the recipe.",
        kinds.BOOLEAN,
    ),
    "mlir_rules": _field(
        "Run each step as MLIR runs its transform op: handles are consumed, and what MLIR rejects is refused.",
        kinds.BOOLEAN,
    ),
    "steps": _field("The steps, in order.", kinds.StepList(), REQUIRED),
}
RECIPE_FIELDS = {
    "$schema": _field("For editors; it has no effect.", kinds.TEXT),
    "version": _field("The recipe format.", Plain({"type": "integer", "const": VERSION}, str(VERSION)), REQUIRED),
    **SEQUENCE_FIELDS,
    "sequences": _field("Named lists of steps, for `include`.", _Declarations("a mapping of sequences", "sequence")),
}


def object_schema(fields: dict[str, Field]) -> Schema:
    properties = {}
    for key, field in fields.items():
        default = {} if field.is_required or field.default is None else {"default": parameters.plain(field.default)}
        properties[key] = {"description": field.doc, **field.kind.schema(parameters=True), **default}
    required = [key for key, field in fields.items() if field.is_required]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _step_schema(step: type[Step]) -> Schema:
    schema = {"description": description_of(step), **object_schema(fields_of(step))}
    schema["properties"]["mlir"] = {"$ref": "#/$defs/mlir"}
    return schema if schema["required"] else schema | {"type": ["object", "null"]}


def recipe_schema(steps: Iterable[type[Step]] | None = None) -> Schema:
    """The schema for editors, of the given steps or of all that are installed."""
    by_name = {step.name: _step_schema(step) for step in (all_steps() if steps is None else steps)}
    one_key = {"type": "object", "minProperties": 1, "maxProperties": 1}
    bare_names = [name for name, schema in by_name.items() if not schema["required"]]
    step = {
        "description": "A mapping with one key, the step's name. A step that needs no fields may be its name alone.",
        "anyOf": [one_key | {"properties": by_name, "additionalProperties": False}, {"enum": bare_names}],
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "transform-dsl recipe",
        **object_schema(RECIPE_FIELDS),
        "$defs": {
            "parameter": {"description": "A parameter: `$name`.", "type": "string", "pattern": kinds.PARAMETER_PATTERN},
            "declaration": {"anyOf": [_BARE_VALUE, object_schema(PARAMETER_FIELDS)]},
            "mlir": object_schema(fields_of(Step))["properties"]["mlir"],
            "sequence": object_schema(SEQUENCE_FIELDS),
            "steps": {"type": "array", "items": step},
        },
    }
