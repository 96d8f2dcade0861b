"""What a step's declaration needs. Its schema, reference entry, builder method and MLIR mapping all derive from it."""

from typing import Annotated, Any

from transform_dsl.recipe.declare import kinds
from transform_dsl.recipe.declare.context import StepContext
from transform_dsl.recipe.declare.kinds import Dim, OneOrMore, OpNames, Ops, PerDim, Scope
from transform_dsl.recipe.declare.sizes import SizeRule, size_for
from transform_dsl.recipe.declare.step import Done, Example, Field, NoEffect, Step, fields_of, option, result, results
from transform_dsl.recipe.declare.values import listed, shown
from transform_dsl.recipe.upstream import Fields

Name = Annotated[str, kinds.NewName()]
HandleName = Annotated[str, kinds.HandleName()]  # a handle that the step looks up itself
Steps = Annotated[list[Any], kinds.StepList()]

__all__ = [
    "Dim", "Done", "Example", "Field", "Fields", "HandleName", "Name", "NoEffect", "OneOrMore", "OpNames", "Ops",
    "PerDim", "Scope", "SizeRule", "Step", "StepContext", "Steps", "fields_of", "listed", "option", "result", "results",
    "shown", "size_for",
]  # fmt: skip
