"""What a step's declaration needs. Its schema, reference entry, builder method and MLIR mapping all derive from it."""

from transform_dsl.errors import counted
from transform_dsl.recipe.declare.context import StepContext
from transform_dsl.recipe.declare.step import Done, Example, Field, NoEffect, Step, fields_of, option, result, results
from transform_dsl.recipe.declare.values import Fields, listed, shown

__all__ = [
    "Done", "Example", "Field", "Fields", "NoEffect", "Step", "StepContext", "counted", "fields_of", "listed", "option",
    "result", "results", "shown",
]  # fmt: skip
