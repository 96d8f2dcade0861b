"""The commands that need a recipe or a script, but no payload."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Exit

import transform_dsl as td
from transform_dsl.cli import options as shared
from transform_dsl.cli.outputs import check_output, emit, emit_json, emit_recipe
from transform_dsl.cli.terminal import progress, say
from transform_dsl.errors import counted


def check(
    recipes: Annotated[list[str], Argument(metavar="RECIPE...", help="The files to check.")],
    as_json: shared.Json = False,
) -> None:
    """Check recipes without a payload, and report every mistake."""
    faults = {}
    for path in recipes:
        progress(f"checking {path}")
        faults[path] = td.check_recipe(path)
    total = sum(map(len, faults.values()))
    if as_json:
        emit_json({"files": [{"file": path, "faults": [f.to_json() for f in found]} for path, found in faults.items()]})
    else:
        for found in faults.values():
            for fault in found:
                say(f"error: {fault}")
        say(f"{counted(len(faults), 'file')} checked: {counted(total, 'fault') if total else 'no faults'}")
    raise Exit(td.BadInput.exit_status if total else 0)


def import_script(
    script: Annotated[str, Argument(metavar="SCRIPT.mlir", help="A transform-dialect script, alone or in a payload.")],
    output: shared.Output = None,
) -> None:
    """Turn a transform-dialect script into a recipe."""
    check_output(output, "a recipe", keep=[script])
    progress(f"importing {script}")
    emit_recipe(td.import_script(script), output)


def export_script(
    recipe: shared.RecipePath, output: shared.Output = None, definitions: shared.Definitions = None
) -> None:
    """Turn a recipe into a script for mlir-opt --transform-interpreter."""
    loaded, params = shared.load_recipe(recipe, definitions)
    check_output(output, "MLIR text", keep=shared.files_of(loaded, recipe))
    progress("exporting")
    script = td.export_script(loaded, params)
    for line in script.splitlines():
        if line.startswith("// note: "):
            say(line.removeprefix("// "))
    emit(script, output)


def steps(name: Annotated[str | None, Argument(help="The step to describe.")] = None) -> None:
    """List the steps, or describe one."""
    from itertools import groupby

    from transform_dsl.recipe import step_list, step_reference

    if name:
        emit(step_reference(name))
        return
    for group, members in groupby(step_list(), key=lambda entry: entry[0]):
        emit("\n".join([group, *(f"  {step:<18}{summary}" for _, step, summary in members)]))


def shipped(name: Annotated[str | None, Argument(help="The recipe to print.")] = None) -> None:
    """List the recipes that come with the package, or print one to start from."""
    if name:
        emit(td.load_recipe(name).to_yaml(standalone=True))
    else:
        emit("\n".join(f"{stem:<14}{td.load_recipe(path).description}" for stem, path in td.shipped_recipes().items()))


def schema() -> None:
    """Print the JSON Schema of recipes."""
    from transform_dsl.recipe import recipe_schema

    emit_json(recipe_schema())
