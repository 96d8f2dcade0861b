"""Recipes: loading, checking and running them, building them in Python, and converting them to and from MLIR.

Other layers import from here. Each name is imported on first use, so that `check` does not load the interpreter.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transform_dsl.recipe.builder.builder import Builder as Builder
    from transform_dsl.recipe.builder.results import Handle as Handle
    from transform_dsl.recipe.builder.session import Session as Session
    from transform_dsl.recipe.interpreter import run_recipe as run_recipe
    from transform_dsl.recipe.load.loader import check_recipe as check_recipe
    from transform_dsl.recipe.load.loader import import_script as import_script
    from transform_dsl.recipe.load.loader import load_recipe as load_recipe
    from transform_dsl.recipe.load.loader import parse_recipe as parse_recipe
    from transform_dsl.recipe.load.sources import read_text as read_text
    from transform_dsl.recipe.load.sources import shipped_recipes as shipped_recipes
    from transform_dsl.recipe.mlir.exporting import export_script as export_script
    from transform_dsl.recipe.model.recipe import Recipe as Recipe
    from transform_dsl.recipe.model.recipe import require_recipe as require_recipe
    from transform_dsl.recipe.model.schema import recipe_schema as recipe_schema
    from transform_dsl.recipe.reference import step_list as step_list
    from transform_dsl.recipe.reference import step_reference as step_reference
    from transform_dsl.recipe.report import Report as Report
    from transform_dsl.recipe.report import StepRecord as StepRecord
    from transform_dsl.recipe.run.handles import LiveHandles as LiveHandles
else:
    _HOMES = {
        "builder.builder": "Builder",
        "builder.results": "Handle",
        "builder.session": "Session",
        "interpreter": "run_recipe",
        "load.loader": "check_recipe import_script load_recipe parse_recipe",
        "load.sources": "read_text shipped_recipes",
        "mlir.exporting": "export_script",
        "model.recipe": "Recipe require_recipe",
        "model.schema": "recipe_schema",
        "reference": "step_list step_reference",
        "report": "Report StepRecord",
        "run.handles": "LiveHandles",
    }

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
