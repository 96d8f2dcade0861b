"""Running the steps of a recipe with `mlir_rules` as MLIR runs the ops that they came from.

`handles` has what holds for every op. What an op asks of the payload beyond its step is a `@check` or
`@requires` function. An op that runs otherwise than its step has a `@rule` function.
"""

from transform_dsl.recipe.mlir.rules import selecting, transforms, vectorizing  # noqa: F401  (they register rules)
from transform_dsl.recipe.mlir.rules.handles import MlirRules

__all__ = ["MlirRules"]
