"""What a step's declaration needs. Its schema, reference entry, builder method and MLIR mapping all derive from it."""

from transform_dsl.errors import counted
from transform_dsl.recipe.declare.context import StepContext
from transform_dsl.recipe.declare.step import (
    Dim,
    Done,
    Example,
    Field,
    HandleName,
    Name,
    NoEffect,
    OneOrMore,
    OpNames,
    Ops,
    PerDim,
    Scope,
    Step,
    Steps,
    fields_of,
    option,
    result,
    results,
)  # fmt: skip
from transform_dsl.recipe.declare.values import Fields, listed, shown

__all__ = [
    "Dim", "Done", "Example", "Field", "Fields", "HandleName", "Name", "NoEffect", "OneOrMore", "OpNames", "Ops",
    "PerDim", "Scope", "Step", "StepContext", "Steps", "counted", "fields_of", "listed", "option", "result", "results",
    "shown",
]  # fmt: skip
