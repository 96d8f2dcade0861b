"""The commands that explain, time and tune a recipe."""

from __future__ import annotations

from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import transform_dsl as td
from transform_dsl.cli import options as shared
from transform_dsl.cli.failures import native_time_limit
from transform_dsl.cli.outputs import check_output, emit, emit_json, emit_recipe
from transform_dsl.cli.terminal import say, show, unwinding_on_signals
from transform_dsl.files import is_same_file

_Profile = Annotated[bool, Option("--profile", help="Time each loop nest of the compiled kernel too.")]


class Listing(StrEnum):
    llvm = "llvm"
    assembly = "assembly"


def explain(
    first: Annotated[str, Argument(metavar="[RECIPE]", help="A recipe; or, alone, the payload to outline.")],
    payload: Annotated[str | None, Argument(metavar="PAYLOAD", help="An MLIR file.")] = None,
    definitions: shared.Definitions = None,
    diff: Annotated[bool, Option("--diff", help="Show each step's change to the IR too.")] = False,
    html: Annotated[str | None, Option(metavar="FILE", help="Write an HTML page that shows each step.")] = None,
    verify: Annotated[bool, Option(help="Verify the result.")] = True,
    profile: _Profile = False,
    threads: shared.Threads = 1,
    function: shared.Function = None,
    sizes: shared.Sizes = None,
    memory: shared.Memory = None,
    time_limit: shared.TimeLimit = None,
    as_json: shared.Json = False,
) -> None:
    """List a payload's ops, or show what each step of a recipe does to them."""
    from transform_dsl.report import console
    from transform_dsl.report.outline import outline

    if payload is None:
        if html or diff or definitions or profile:
            raise td.BadInput("--html, --diff, --profile and -D need a recipe", fix="run: explain RECIPE PAYLOAD")
        entries = outline(shared.load_payload(first))
        if as_json:
            emit_json({"ops": [entry._asdict() for entry in entries]})
        else:
            emit(console.rendered(console.outline_view(entries)))
        return
    recipe, module, params = shared.load_job(first, payload, definitions)
    check_output(html, "an HTML page", keep=[*shared.files_of(recipe, first), payload], with_json=as_json)
    options = shared.run_options(sizes, memory, time_limit)
    with native_time_limit(time_limit, extra_seconds=1) if profile else nullcontext():
        explanation = td.explain(
            recipe,
            module,
            params,
            verify=verify,
            diffs=diff or bool(html),
            profile=profile,
            threads=threads,
            function=function,
            **options,
        )
    if html:
        emit(explanation.to_html(), html)
        say(f"wrote {html}")
    elif not as_json:
        emit(console.rendered(explanation.view()))
    if as_json:
        emit_json(explanation.to_json())
    if explanation.error:
        say(f"error: {explanation.error}")
        raise Exit(explanation.error.exit_status)


def bench(
    recipe: shared.RecipePath,
    payload: shared.PayloadPath,
    definitions: shared.Definitions = None,
    threads: shared.Threads = 1,
    function: shared.Function = None,
    sizes: shared.Sizes = None,
    memory: shared.Memory = None,
    time_limit: shared.TimeLimit = None,
    seconds: Annotated[float, Option(min=0, max=3600, help="How long to keep timing.")] = 1.0,
    show: Annotated[Listing | None, Option(help="Print the kernel's code too.")] = None,
    profile: _Profile = False,
    as_json: shared.Json = False,
) -> None:
    """Time a recipe's verified kernel against that of the untransformed payload."""
    job = shared.load_job(recipe, payload, definitions)
    options = shared.run_options(sizes, memory, time_limit)
    with native_time_limit(time_limit, extra_seconds=seconds * (1 + profile)):
        result = td.bench(*job, threads=threads, function=function, seconds=seconds, profile=profile, **options)
    code = {} if show is None else {"code": result.kernel.llvm_ir if show is Listing.llvm else result.kernel.assembly}
    if as_json:
        emit_json(result.to_json() | code)
    elif code:
        emit(code["code"])
        say(result)
    else:
        emit(str(result))


def tune(
    recipe: shared.RecipePath,
    payload: shared.PayloadPath,
    trials: Annotated[int, Option(min=1, help="Trials in all, counting stored ones.")] = 60,
    output: Annotated[str | None, Option("-o", "--output", metavar="TUNED.yaml", help="Save the best recipe.")] = None,
    definitions: shared.Definitions = None,
    study: Annotated[
        str | None, Option(metavar="FILE", help="Where trials are stored and resumed. [default: RECIPE-PAYLOAD.study]")
    ] = None,
    threads: shared.Threads = 1,
    function: shared.Function = None,
    sizes: shared.Sizes = None,
    memory: shared.Memory = None,
    workers: Annotated[int | None, Option(min=1, help="Trials at once. [default: as many as fit]")] = None,
    time_limit: Annotated[float, Option(min=0.001, max=86400, help="Seconds that one trial may take.")] = 30.0,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run the trials on this Dask cluster.")] = None,
    seed: shared.Seed = 0,
    as_json: shared.Json = False,
) -> None:
    """Search the choices of a recipe's parameters for the fastest kernel. -D holds a parameter fixed."""
    import logging

    from transform_dsl.report import console, search_views

    loaded, module, params = shared.load_job(recipe, payload, definitions)
    output = None if output == "-" else output
    if study is None:
        study = f"{'stdin' if recipe == '-' else loaded.name}-{'stdin' if payload == '-' else Path(payload).stem}.study"
    includes = [file for file in map(str, loaded.files) if not is_same_file(file, recipe)]
    check_output(output, "a recipe", keep=[payload, study, f"{study}-journal", *includes])
    logging.disable()  # Dask logs a traceback for each error that it also raises
    with unwinding_on_signals():
        try:
            result = td.tune(
                loaded,
                module,
                params,
                trials=trials,
                study=study,
                threads=threads,
                function=function,
                workers=workers,
                scheduler=scheduler,
                seed=seed,
                **shared.run_options(sizes, memory, time_limit),
            )
        except KeyboardInterrupt:
            say(f"stopped; the finished trials are in {study}, and the same command resumes")
            raise
    if not as_json:
        show(console.rendered(search_views.search_view(result), stderr=True))
    if output or not as_json:
        emit_recipe(result.recipe, output)
    if as_json:
        emit_json(result.to_json() | ({} if output else {"recipe": result.recipe.to_yaml(standalone=True)}))
    elif output:
        say(f"wrote {output}; the trials are in {study}")
