"""Recipes: loading, checking and running them, building them in Python, and trading them with MLIR."""

from transform_dsl.recipe.handles import LiveHandles
from transform_dsl.recipe.interpreter import run_recipe
from transform_dsl.recipe.loader import check_recipe, load_recipe, parse_recipe
from transform_dsl.recipe.model import Recipe
from transform_dsl.recipe.parameters import Parameter
from transform_dsl.recipe.report import Report, StepRecord
from transform_dsl.recipe.schema import recipe_schema
from transform_dsl.recipe.sources import shipped_recipes

__all__ = [
    "LiveHandles", "Parameter", "Recipe", "Report", "StepRecord",
    "check_recipe", "load_recipe", "parse_recipe", "recipe_schema", "run_recipe", "shipped_recipes",
]  # fmt: skip
