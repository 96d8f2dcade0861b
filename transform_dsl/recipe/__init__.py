"""Recipes: loading, checking and running them, building them in Python, and trading them with MLIR."""

import os
from collections.abc import Mapping
from typing import Any

from transform_dsl.recipe.builder import Builder
from transform_dsl.recipe.handles import LiveHandles
from transform_dsl.recipe.interpreter import run_recipe
from transform_dsl.recipe.loader import check_recipe, load_recipe, parse_recipe
from transform_dsl.recipe.model import Recipe, require_recipe
from transform_dsl.recipe.parameters import Parameter
from transform_dsl.recipe.reference import step_list, step_reference
from transform_dsl.recipe.report import Report, StepRecord
from transform_dsl.recipe.schema import recipe_schema
from transform_dsl.recipe.session import Session
from transform_dsl.recipe.sources import shipped_recipes
from transform_dsl.recipe.step_results import Handle


def import_script(path: str | os.PathLike[str]) -> Recipe:
    """The recipe that a transform-dialect script, alone or embedded in a payload, stands for."""
    return load_recipe(path, as_script=True)


def export_script(recipe: Recipe, params: Mapping[str, Any] | None = None) -> str:
    """A script for `mlir-opt --transform-interpreter`, with the parameters' values put in."""
    from transform_dsl.recipe.mlir.exporter import script_for

    require_recipe(recipe)
    return script_for(recipe, params)


__all__ = [
    "Builder",
    "Handle",
    "LiveHandles",
    "Parameter",
    "Recipe",
    "Report",
    "Session",
    "StepRecord",
    "check_recipe",
    "export_script",
    "import_script",
    "load_recipe",
    "parse_recipe",
    "recipe_schema",
    "require_recipe",
    "run_recipe",
    "shipped_recipes",
    "step_list",
    "step_reference",
]  # fmt: skip
