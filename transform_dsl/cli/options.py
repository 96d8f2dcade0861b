"""The arguments and options that several commands share."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import transform_dsl as td
from transform_dsl.errors import BadInput

if TYPE_CHECKING:
    from transform_dsl.verifier.sizes import GivenSizes

RecipePath = Annotated[
    str,
    Argument(metavar="RECIPE", help="A YAML or JSON recipe, a transform-dialect script, or a shipped recipe's name."),
]
PayloadPath = Annotated[str, Argument(metavar="PAYLOAD", help="An MLIR file, or - for standard input.")]
Output = Annotated[Path | None, Option("-o", "--output", metavar="FILE", help="Write here, not to standard output.")]
Definitions = Annotated[list[str] | None, Option("-D", "--define", metavar="NAME=VALUE", help="Set a parameter.")]
Json = Annotated[bool, Option("--json", help="Report as JSON on standard output.")]
Function = Annotated[str | None, Option("--function", metavar="NAME", help="The function, if there are several.")]
Functions = Annotated[list[str] | None, Option("--function", metavar="NAME", help="Verify only these.")]
Sizes = Annotated[
    list[str] | None,
    Option("--size", metavar="ARG=SIZE", help="A dynamic argument's shape or an index's value: 0=12x7, 2=5."),
]
Inputs = Annotated[Path | None, Option("--inputs", metavar="IN.npz", help="The arguments, as arr_0, arr_1, ...")]
Seed = Annotated[int, Option("--seed", min=0, help="The seed of the generated inputs.")]
Memory = Annotated[float | None, Option("--memory", metavar="GIB", min=0.001, max=1e6, help="The memory budget.")]
Threads = Annotated[int, Option("--threads", min=1, max=1024, help="Threads for scf.forall in native code.")]


def parse_sizes(texts: list[str] | None) -> GivenSizes:
    sizes = {}
    for text in texts or ():
        if not (match := re.fullmatch(r"%?(?:arg)?([0-9]{1,9})=(-?[0-9]{1,18}(?:[x,][0-9]{1,18})*)", text)):
            fix = "write the argument's position and its shape, as in --size 0=12x7"
            raise BadInput(f"cannot read --size {text}", fix=fix)
        sizes[int(match[1])] = [int(number) for number in re.split("[x,]", match[2])]
    return sizes


def budget_bytes(gibibytes: float | None) -> int | None:
    return None if gibibytes is None else int(gibibytes * 2**30)


def check_one_stdin(first: str, second: str) -> None:
    if first == second == "-":
        raise BadInput("the two files cannot both be standard input", fix="give one as a file")


def check_is_payload(path: str) -> None:
    if path.endswith((".yaml", ".yml", ".json")):
        raise BadInput(f"{path} is a recipe, where a payload should be", fix="give the recipe, and then the MLIR file")


def load_job(recipe: str, payload: str, definitions: list[str] | None) -> tuple[td.Recipe, td.Module, dict[str, Any]]:
    check_one_stdin(recipe, payload)
    check_is_payload(payload)
    loaded = td.load_recipe(recipe)
    return loaded, td.load_module(payload), loaded.parse_definitions(definitions or ())
