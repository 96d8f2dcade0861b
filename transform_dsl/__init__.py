"""Tile, fuse, pack and unroll MLIR linalg code with short, verified recipes.

Each name is imported on first use, so that a command pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transform_dsl.application import MeaningChanged as MeaningChanged
    from transform_dsl.application import Result as Result
    from transform_dsl.application import Undecided as Undecided
    from transform_dsl.application import apply as apply
    from transform_dsl.building import build as build
    from transform_dsl.building import conv2d as conv2d
    from transform_dsl.building import einsum as einsum
    from transform_dsl.building import elementwise as elementwise
    from transform_dsl.dialects.builtin import Module as Module
    from transform_dsl.dialects.reading import load_module as load_module
    from transform_dsl.dialects.reading import parse_module as parse_module
    from transform_dsl.errors import BadInput as BadInput
    from transform_dsl.errors import Bug as Bug
    from transform_dsl.errors import Error as Error
    from transform_dsl.errors import Refused as Refused
    from transform_dsl.execute import CannotRun as CannotRun
    from transform_dsl.execute import Fault as Fault
    from transform_dsl.native.library.loading import load_kernel as load_kernel
    from transform_dsl.pipelines import PipelineVerdict as PipelineVerdict
    from transform_dsl.pipelines import verify_passes as verify_passes
    from transform_dsl.pipelines.lowering import lowering_pipeline as lowering_pipeline
    from transform_dsl.proposing import propose as propose
    from transform_dsl.pytorch.exporting import from_torch as from_torch
    from transform_dsl.recipe import Builder as Builder
    from transform_dsl.recipe import Handle as Handle
    from transform_dsl.recipe import Recipe as Recipe
    from transform_dsl.recipe import Session as Session
    from transform_dsl.recipe import check_recipe as check_recipe
    from transform_dsl.recipe import export_script as export_script
    from transform_dsl.recipe import import_script as import_script
    from transform_dsl.recipe import load_recipe as load_recipe
    from transform_dsl.recipe import parse_recipe as parse_recipe
    from transform_dsl.recipe import shipped_recipes as shipped_recipes
    from transform_dsl.report.explanation import explain as explain
    from transform_dsl.running import compile as compile
    from transform_dsl.running import run as run
    from transform_dsl.shipping import compile_library as compile_library
    from transform_dsl.syntax.source import Source as Source
    from transform_dsl.syntax.source import read_source as read_source
    from transform_dsl.tuning.benchmark import bench as bench
    from transform_dsl.tuning.profiling import profile as profile
    from transform_dsl.tuning.search import tune as tune
    from transform_dsl.verifier import Verdict as Verdict
    from transform_dsl.verifier import verify as verify

_HOMES = {
    "application": "MeaningChanged Result Undecided apply",
    "building": "build conv2d einsum elementwise",
    "dialects.builtin": "Module",
    "dialects.reading": "load_module parse_module",
    "errors": "BadInput Bug Error Refused",
    "execute": "CannotRun Fault",
    "native.library.loading": "load_kernel",
    "pipelines": "PipelineVerdict verify_passes",
    "pipelines.lowering": "lowering_pipeline",
    "proposing": "propose",
    "pytorch.exporting": "from_torch",
    "recipe": "Builder Handle Recipe Session check_recipe export_script import_script "
    "load_recipe parse_recipe shipped_recipes",
    "report.explanation": "explain",
    "running": "compile run",
    "shipping": "compile_library",
    "syntax.source": "Source read_source",
    "tuning.benchmark": "bench",
    "tuning.profiling": "profile",
    "tuning.search": "tune",
    "verifier": "Verdict verify",
}

if not TYPE_CHECKING:
    __all__ = sorted(" ".join(_HOMES.values()).split())

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                return globals().setdefault(name, getattr(import_module(f"{__name__}.{home}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
