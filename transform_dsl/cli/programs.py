"""The commands that transform, run and print payloads."""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import transform_dsl as td
from transform_dsl.cli import options as shared
from transform_dsl.cli.failures import native_time_limit
from transform_dsl.cli.outputs import check_output, emit, emit_json
from transform_dsl.cli.terminal import progress, say
from transform_dsl.cli.verifying import verify_options

if TYPE_CHECKING:
    from transform_dsl.recipe import StepRecord

_INNER_STEPS_SHOWN = 60
_NOTES_SHOWN = 12


class When(StrEnum):
    final = "final"
    each = "each"
    none = "none"


class Backend(StrEnum):
    numpy = "numpy"
    native = "native"


def step_printer() -> Callable[[StepRecord], None]:
    """A shipped part is one line, its `include`. Steps that use algebra or leave ops scalar are always shown."""
    from transform_dsl.recipe.load.sources import shipped_folder

    inner_steps, parts = count(), shipped_folder() / "parts"

    def show(step: StepRecord) -> None:
        if step.is_idle:
            return
        if step.depth and not (step.leaves_ops_scalar or step.uses_algebra):
            if Path(step.location.file).parent == parts:
                return
            if (shown := next(inner_steps)) >= _INNER_STEPS_SHOWN:
                if shown == _INNER_STEPS_SHOWN:
                    say("      (further inner steps are not shown; --json lists them)")
                return
        say(step)
        hidden = len(step.notes) - _NOTES_SHOWN
        for note in step.notes[:_NOTES_SHOWN] + [f"and {hidden} more; --json lists them"] * (hidden > 0):
            say(f"{'':<5} note: {note}")

    return show


def apply(
    recipe: shared.RecipePath,
    payload: shared.PayloadPath,
    output: shared.Output = None,
    definitions: shared.Definitions = None,
    verify: Annotated[When, Option(help="Verify the result, verify after each step, or do not verify.")] = When.final,
    functions: shared.Functions = None,
    sizes: shared.Sizes = None,
    inputs: shared.Inputs = None,
    require: shared.Require = shared.Basis.tested,
    tolerance: shared.Tolerance = None,
    seed: shared.Seed = 0,
    memory: shared.Memory = None,
    time_limit: shared.TimeLimit = None,
    as_json: shared.Json = False,
) -> None:
    """Transform a payload with a recipe, and verify that it computes the same values."""
    output = None if output == "-" else output
    shared.check_one_stdin(recipe, payload, *inputs or ())
    loaded, module, params = shared.load_job(recipe, payload, definitions)
    check_output(output, "MLIR text", keep=[*shared.files_of(loaded, recipe), *(inputs or ())])
    options = verify_options(
        module, functions, inputs, require, tolerance, seed, shared.run_options(sizes, memory, time_limit)
    )
    result = td.apply(loaded, module, params, verify.value, on_step=None if as_json else step_printer(), **options)
    if not as_json:
        say("not verified" if result.verdict is None else result.verdict)
    progress("printing")
    if output or not as_json:
        emit(str(result.module), output)
    if as_json:
        emit_json(result.to_json() | ({} if output else {"ir": str(result.module)}))


def run(
    payload: shared.PayloadPath,
    function: shared.Function = None,
    inputs: shared.Inputs = None,
    output: Annotated[str | None, Option("-o", "--output", metavar="FILE", help="Save as .npz or .npy.")] = None,
    backend: Annotated[Backend, Option(help="Interpret with NumPy, or compile for this machine.")] = Backend.numpy,
    threads: shared.Threads = 1,
    sizes: shared.Sizes = None,
    seed: shared.Seed = 0,
    memory: shared.Memory = None,
    time_limit: shared.TimeLimit = None,
    as_json: shared.Json = False,
) -> None:
    """Run a function on the arrays in a file, or on generated ones. Gives its results, then its memref arguments."""
    from transform_dsl.cli.arrays import check_array_count, load_arrays, save_arrays
    from transform_dsl.dialects.func import entry_function
    from transform_dsl.execute import Clock, checked_arguments
    from transform_dsl.execute.convention import own_convention
    from transform_dsl.running import run_tracked
    from transform_dsl.verifier.samples import sample_for

    shared.check_one_stdin(payload, *inputs or ())
    check_output(output, "NumPy arrays", keep=[payload], with_json=as_json)
    module = shared.load_payload(payload)
    entry = entry_function(module, function)
    outputs = own_convention(entry).outputs
    check_array_count(output, len(outputs))
    options = shared.run_options(sizes, memory, time_limit)
    budget = options["memory_budget"]
    if inputs:
        arguments = checked_arguments(entry, load_arrays(inputs, entry))
    else:
        Clock(time_limit, progress).announce(f"finding valid inputs for @{entry.symbol}")
        arguments = sample_for(entry, options["sizes"], seed, budget, time_limit).inputs
    if backend is Backend.native:
        with native_time_limit(time_limit):
            progress(f"compiling @{entry.symbol}")
            kernel = td.compile(module, function, threads)
            progress(f"running @{entry.symbol}")
            results = kernel.outputs(arguments)
        undefined: list[int | None] = [None] * len(results)
    else:
        tracked = run_tracked(entry, arguments, budget, time_limit, progress, heeds_flags=True)
        results = [result.values for result in tracked]
        undefined = [0 if result.undefined is None else int(result.undefined.sum()) for result in tracked]
    if output:
        save_arrays(output, results)
    if as_json:
        described = [
            {"name": str(name), "shape": result.shape, "dtype": result.dtype.name, "undefined": missing}
            for name, result, missing in zip(outputs, results, undefined)
        ]
        return emit_json({"results": described})
    for name, result, missing in zip(outputs, results, undefined):
        note = f"; {missing:,} undefined elements hold no meaningful value" if missing else ""
        say(f"{name}: {result.dtype.name}{list(result.shape)}{note}")
        if not output:
            say(result)


def print_payload(payload: shared.PayloadPath, output: shared.Output = None, split: shared.Split = False) -> None:
    """Read and check a payload, and print it in the syntax of MLIR 22."""
    check_output(output, "MLIR text")
    source = shared.read_payload(payload)
    if not split:
        module = td.parse_module(source)
        progress("printing")
        return emit(str(module), output)
    texts = []
    for part in source.parts():
        try:
            texts.append(str(td.parse_module(part)))
        except td.BadInput as error:
            say(f"error: {error}")
            texts.append("")
    if all(texts) or output in (None, "-"):  # a file, which may be the payload itself, must lose no part
        emit("// -----\n".join(texts), output)
    raise Exit(0 if all(texts) else td.BadInput.exit_status)
