"""The commands that take scheduled code elsewhere: to a C program, and to MLIR's own lowering."""

from __future__ import annotations

from typing import Annotated

from typer import Option

import transform_dsl as td
from transform_dsl.cli import options as shared
from transform_dsl.cli.outputs import check_output, emit, emit_json
from transform_dsl.cli.programs import When, step_printer
from transform_dsl.cli.terminal import say, unwinding_on_signals
from transform_dsl.cli.verifying import verify_options


def compile_library(
    recipe: shared.RecipePath,
    payload: shared.PayloadPath,
    output: Annotated[str, Option("-o", "--output", metavar="NAME.so|NAME.o", help="The library; NAME.h goes beside.")],
    threads: shared.Threads = 1,
    cpu: Annotated[
        str | None, Option(metavar="NAME", help="The processor, as in x86-64-v3 or neoverse-n1. [default: this one]")
    ] = None,
    function: shared.Function = None,
    definitions: shared.Definitions = None,
    verify: Annotated[When, Option(help="Verify the result, verify after each step, or do not verify.")] = When.final,
    sizes: shared.Sizes = None,
    inputs: shared.Inputs = None,
    require: shared.Require = shared.Basis.tested,
    tolerance: shared.Tolerance = None,
    seed: shared.Seed = 0,
    memory: shared.Memory = None,
    time_limit: shared.TimeLimit = None,
    as_json: shared.Json = False,
) -> None:
    """Apply a recipe, verify the result, and write it as a library for C programs, with a header."""
    from transform_dsl.native.host import scheduling_for
    from transform_dsl.native.library.processors import isa_of, library_target

    shared.check_one_stdin(recipe, payload, *inputs or ())
    with scheduling_for(isa_of(library_target(cpu))):  # `auto` proposes here
        loaded, module, params = shared.load_job(recipe, payload, definitions)
    check_output(output, "a library", keep=[payload, *shared.files_of(loaded, recipe), *(inputs or ())])
    common = shared.run_options(sizes, memory, time_limit)
    options = verify_options(module, [function] if function else None, inputs, require, tolerance, seed, common)
    options["function"] = function
    result = td.compile_library(
        loaded,
        module,
        output,
        params,
        verify.value,
        threads=threads,
        cpu=cpu,
        on_step=None if as_json else step_printer(),
        around_writing=unwinding_on_signals,
        **options,
    )
    if as_json:
        return emit_json(result.to_json())
    say("not verified" if result.verdict is None else result.verdict)
    say(f"wrote {output} and {output.rpartition('.')[0]}.h")


def passes() -> None:
    """Print a pipeline for mlir-opt --pass-pipeline that lowers a recipe's output to LLVM."""
    emit(td.lowering_pipeline())
