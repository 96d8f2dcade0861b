"""From a recipe and a module to a library for C programs."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Unpack

from transform_dsl.application import Result, When, apply
from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import entry_function
from transform_dsl.errors import require_type
from transform_dsl.native.host import scheduling_for
from transform_dsl.recipe import Recipe, StepRecord

if TYPE_CHECKING:
    from transform_dsl.verifier import VerifyOptions


def compile_library(
    recipe: Recipe | Callable[[Module], Recipe],
    module: Module,
    path: str | os.PathLike[str],
    params: Mapping[str, Any] | None = None,
    verify: When = "final",
    *,
    threads: int = 1,
    cpu: str | None = None,
    on_step: Callable[[StepRecord], object] | None = None,
    around_writing: Callable[[], AbstractContextManager[object]] = nullcontext,
    **options: Unpack[VerifyOptions],
) -> Result:
    """Apply a recipe as `apply` does, and write the function as NAME.so or NAME.o, with NAME.h. It is named NAME.

    `cpu` is LLVM's name for the processor, by default this one. The recipe's sizes follow it, and so does `propose` if
    it is given in place of a recipe. `function=` chooses among several functions. On failure no file is changed.
    `around_writing` gives a context for the last stage, whose temporary files are removed only if it ends or raises.
    """
    from transform_dsl.native.library.processors import isa_of
    from transform_dsl.native.library.writing import LibraryWriter

    require_type(path, str | os.PathLike, "the library's path", "give it after the module, as in 'model.so'")
    require_type(cpu, str | None, "the name of a processor", "give one such as cpu='x86-64-v3'")
    writer, function = LibraryWriter(os.fspath(path), threads, cpu), options.get("function")
    name = entry_function(module, function).qualified_name  # type: ignore[arg-type]
    with scheduling_for(isa_of(writer.target)):
        chosen = recipe(module) if callable(recipe) else recipe
        result = apply(chosen, module, params, verify, on_step=on_step, **options)
    verdict = result.verdict
    record = {"Verdict": "not verified" if verdict is None else f"{verdict.basis}\n{verdict}"}
    if result.report.params:
        record["Parameters"] = json.dumps(result.report.params, default=str)
    record[f"Recipe {chosen.name}"] = chosen.to_yaml(standalone=True).rstrip()
    if progress := options.get("progress"):
        progress(f"compiling {name}")
    library = writer.compiled(entry_function(result.module, name), record)
    with around_writing():
        writer.write(library)
    return result
