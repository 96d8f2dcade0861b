"""The arguments and options that several commands share."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

from typer import Argument, Option

import transform_dsl as td
from transform_dsl.cli.terminal import progress
from transform_dsl.errors import BadInput

if TYPE_CHECKING:
    from transform_dsl.verifier.sizes import GivenSizes


class Basis(StrEnum):
    tested = "tested"
    proved = "proved"


AUTO = "auto"  # in place of a recipe: propose one

RecipePath = Annotated[
    str,
    Argument(
        metavar="RECIPE", help="A YAML or JSON recipe, a transform-dialect script, a shipped recipe's name, or auto."
    ),
]
PayloadPath = Annotated[str, Argument(metavar="PAYLOAD", help="An MLIR file, or - for standard input.")]
# Names of outputs stay strings, since Path would drop a trailing slash.
Output = Annotated[str | None, Option("-o", "--output", metavar="FILE", help="Write here, not to standard output.")]
Definitions = Annotated[list[str] | None, Option("-D", "--define", metavar="NAME=VALUE", help="Set a parameter.")]
Json = Annotated[bool, Option("--json", help="Report as JSON on standard output.")]
Function = Annotated[str | None, Option("--function", metavar="NAME", help="The function, if there are several.")]
Functions = Annotated[list[str] | None, Option("--function", metavar="NAME", help="Verify only these functions.")]
Sizes = Annotated[
    list[str] | None,
    Option("--size", metavar="ARG=SIZE", help="A dynamic argument's shape or an index's value: 0=12x7, 2=5."),
]
Inputs = Annotated[
    list[str] | None, Option("--inputs", metavar="FILE", help="The arguments: an .npz file, or one .npy file for each.")
]
Seed = Annotated[int, Option("--seed", min=0, help="The seed of the generated inputs.")]
Tolerance = Annotated[
    float | None,
    Option("--tolerance", metavar="X", help="Allow this relative error, and test on finite inputs of ordinary size."),
]
Require = Annotated[Basis, Option("--require", help="With proved, a result that is only tested exits with 3.")]
Memory = Annotated[
    float | None, Option("--memory", metavar="GIB", min=0.001, max=1e6, help="The memory budget of NumPy runs.")
]
TimeLimit = Annotated[
    float | None,
    Option(
        "--time-limit", metavar="SECONDS", min=0.001, max=1e6, help="When to stop verifying or running. [default: 600]"
    ),
]
Split = Annotated[bool, Option("--split-input-file", help="Take each part between // ----- lines by itself.")]
Threads = Annotated[int, Option("--threads", min=1, max=1024, help="Threads for scf.forall in native code.")]


class RunOptions(TypedDict):
    sizes: GivenSizes
    memory_budget: int | None
    time_limit: float | None
    progress: Callable[[str], None]


def run_options(sizes: list[str] | None, gibibytes: float | None, time_limit: float | None) -> RunOptions:
    """--size, --memory and --time-limit, as the library takes them."""
    if gibibytes and math.isnan(gibibytes):
        raise BadInput("--memory is not a number", fix="give a size in GiB, as in --memory 0.5")
    budget, shapes = None if gibibytes is None else int(gibibytes * 2**30), dict(map(_parse_size, sizes or ()))
    return RunOptions(sizes=shapes, memory_budget=budget, time_limit=time_limit, progress=progress)


def _parse_size(text: str) -> tuple[int, list[int]]:
    if not (match := re.fullmatch(r"%?(?:arg)?([0-9]{1,9})=(-?[0-9]{1,18}(?:[x,][0-9]{1,18})*)", text)):
        raise BadInput(f"cannot read --size {text}", fix="write the argument's position and shape, as in --size 0=12x7")
    return int(match[1]), [int(number) for number in re.split("[x,]", match[2])]


def check_one_stdin(*paths: str) -> None:
    if paths.count("-") > 1:
        raise BadInput("two files cannot both be standard input", fix="give one as a file")


def load_recipe(path: str, definitions: list[str] | None) -> tuple[td.Recipe, dict[str, Any]]:
    if path == AUTO and not Path(path).is_file():
        raise BadInput("'auto' needs a payload", fix="write the recipe with 'transform-dsl propose PAYLOAD -o FILE'")
    _announce_reading(path)
    recipe = td.load_recipe(path)
    return recipe, recipe.parse_definitions(definitions or ())


def files_of(recipe: td.Recipe, argument: str) -> list[str]:
    """The files that a recipe was read from, given the argument that named it."""
    return [*map(str, recipe.files), *["-"] * (argument == "-")]


def load_job(recipe: str, payload: str, definitions: list[str] | None) -> tuple[td.Recipe, td.Module, dict[str, Any]]:
    check_one_stdin(recipe, payload)
    _check_is_payload(payload)
    if recipe == AUTO and not Path(recipe).is_file():
        module = load_payload(payload)
        progress("proposing a recipe")
        proposed = td.propose(module)
        return proposed, module, proposed.parse_definitions(definitions or ())
    loaded, params = load_recipe(recipe, definitions)
    return loaded, load_payload(payload), params


def load_payload(path: str) -> td.Module:
    return td.parse_module(read_payload(path))


def read_payload(path: str) -> td.Source:
    _check_is_payload(path)
    _announce_reading(path)
    return td.read_source(path)


def _check_is_payload(path: str) -> None:
    if path.endswith((".yaml", ".yml", ".json")):
        raise BadInput(f"{path} is a recipe, where a payload should be", fix="give the recipe, and then the MLIR file")


def _announce_reading(path: str) -> None:
    is_typed_in = path == "-" and sys.stdin.isatty()
    progress("" if is_typed_in else f"reading {'standard input' if path == '-' else path}")
