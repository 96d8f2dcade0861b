"""Tile, fuse, pack and unroll MLIR linalg code with short, verified recipes.

Each name is imported on first use, so that a command pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transform_dsl.application import MeaningChanged, Result, Undecided, apply
    from transform_dsl.building import build, conv2d, einsum, elementwise
    from transform_dsl.dialects.builtin import Module
    from transform_dsl.dialects.reading import load_module, parse_module
    from transform_dsl.errors import BadInput, Bug, Error, Refused
    from transform_dsl.execute import CannotRun, Fault
    from transform_dsl.recipe import (
        Builder,
        Handle,
        Recipe,
        Session,
        check_recipe,
        export_script,
        import_script,
        load_recipe,
        parse_recipe,
        shipped_recipes,
    )
    from transform_dsl.report.explanation import explain
    from transform_dsl.running import compile, run
    from transform_dsl.tuning.benchmark import bench
    from transform_dsl.tuning.search import tune
    from transform_dsl.verifier import Verdict, verify

_HOMES = {
    "application": "MeaningChanged Result Undecided apply",
    "building": "build conv2d einsum elementwise",
    "dialects.builtin": "Module",
    "dialects.reading": "load_module parse_module",
    "errors": "BadInput Bug Error Refused",
    "execute": "CannotRun Fault",
    "recipe": "Builder Handle Recipe Session check_recipe export_script import_script "
    "load_recipe parse_recipe shipped_recipes",
    "report.explanation": "explain",
    "running": "compile run",
    "tuning.benchmark": "bench",
    "tuning.search": "tune",
    "verifier": "Verdict verify",
}

__all__ = [
    "BadInput",
    "Bug",
    "Builder",
    "CannotRun",
    "Error",
    "Fault",
    "Handle",
    "MeaningChanged",
    "Module",
    "Recipe",
    "Refused",
    "Result",
    "Session",
    "Undecided",
    "Verdict",
    "apply",
    "bench",
    "build",
    "check_recipe",
    "compile",
    "conv2d",
    "einsum",
    "elementwise",
    "explain",
    "export_script",
    "import_script",
    "load_module",
    "load_recipe",
    "parse_module",
    "parse_recipe",
    "run",
    "shipped_recipes",
    "tune",
    "verify",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                return globals().setdefault(name, getattr(import_module(f"{__name__}.{home}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
