"""A recipe as a transform-dialect script that does what the recipe does.

Most steps are written as they declare. The others have a function with `@exporter` in a file of this package.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from transform_dsl.errors import BadInput
from transform_dsl.recipe.mlir.exporting import control, queries, selecting, transforms  # noqa: F401  (they register)
from transform_dsl.recipe.mlir.exporting.exporter import Exporter
from transform_dsl.recipe.mlir.exporting.scopes import Scope
from transform_dsl.recipe.model.recipe import Recipe, require_recipe


def export_script(recipe: Recipe, params: Mapping[str, Any] | None = None) -> str:
    """A script for `mlir-opt --transform-interpreter`, with the parameters' values put in.

    Where MLIR can only come close to a step, a comment at the top that starts with "// note: " says how it differs.
    """
    require_recipe(recipe)
    if recipe.inputs:
        raise BadInput("a recipe with inputs can only be included", recipe.location, "export one that includes it")
    exporter = Exporter()
    exporter.steps(recipe.steps, Scope(recipe.bind(params), recipe))
    return exporter.out.script(recipe.description)
