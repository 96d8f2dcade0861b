"""The verify command: two files or a pipeline, whole or part by part."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import transform_dsl as td
from transform_dsl.cli import options as shared
from transform_dsl.cli.outputs import check_output, emit_json
from transform_dsl.cli.terminal import say
from transform_dsl.errors import BadInput, counted

if TYPE_CHECKING:
    from transform_dsl.pipelines.checking import Pipeline
    from transform_dsl.verifier import FunctionVerdict, VerifyOptions

_EXIT_STATUS = {"different": 1, "error": 2, "undecided": 3, "equal": 0}  # worst first

Report = dict[str, Any]  # what --json prints


def verify_options(
    module: td.Module,
    functions: list[str] | None,
    paths: list[str] | None,
    require: shared.Basis,
    tolerance: float | None,
    seed: int,
    common: shared.RunOptions,
) -> VerifyOptions:
    inputs = None
    if paths:
        from transform_dsl.cli.arrays import load_arrays
        from transform_dsl.dialects.func import entry_function

        inputs = load_arrays(paths, entry_function(module, functions[0] if functions else None))
    return {
        **common,
        "function": functions,
        "seed": seed,
        "inputs": inputs,
        "require": require.value,
        "tolerance": tolerance,
    }


def verify(
    before: Annotated[str, Argument(metavar="BEFORE", help="The original MLIR file.")],
    after: Annotated[str | None, Argument(metavar="[AFTER]", help="The transformed one.")] = None,
    passes: Annotated[
        str | None, Option(metavar="FLAGS", help="In place of AFTER: run mlir-opt's passes, and check each.")
    ] = None,
    mlir_opt: Annotated[
        str | None, Option(metavar="PATH", help="The tool for --passes. [default: mlir-opt or mlir-opt-22]")
    ] = None,
    save_dir: Annotated[
        str | None, Option(metavar="FOLDER", help="Where --passes makes the folder of a bug report. [default: .]")
    ] = None,
    split: shared.Split = False,
    functions: shared.Functions = None,
    sizes: shared.Sizes = None,
    inputs: shared.Inputs = None,
    require: shared.Require = shared.Basis.tested,
    tolerance: shared.Tolerance = None,
    seed: shared.Seed = 0,
    memory: shared.Memory = None,
    time_limit: shared.TimeLimit = None,
    save_inputs: Annotated[
        str | None, Option(metavar="FILE.npz", help="If the programs differ, save inputs on which they do.")
    ] = None,
    as_json: shared.Json = False,
) -> None:
    """Prove that two MLIR files compute the same values, or find the pass of a pipeline that changes them."""
    if (after is None) == (passes is None):
        raise BadInput(
            "verify takes either a second file or --passes", fix="give BEFORE AFTER, or PAYLOAD --passes FLAGS"
        )
    if passes is None and (mlir_opt or save_dir):
        raise BadInput(
            "--mlir-opt and --save-dir are for --passes", fix="remove them, or give --passes in place of AFTER"
        )
    paths = [before] if after is None else [before, after]
    shared.check_one_stdin(*paths, *inputs or ())
    check_output(save_inputs, "NumPy arrays", keep=paths, with_json=as_json)
    sources, common = [shared.read_payload(path) for path in paths], shared.run_options(sizes, memory, time_limit)
    job = _Job(
        lambda module, names: verify_options(module, names, inputs, require, tolerance, seed, common),
        save_inputs,
        save_dir or ".",
        (lambda text: None) if as_json else say,
    )
    if passes is not None:
        from transform_dsl.pipelines.checking import Pipeline

        job.pipeline = Pipeline(passes, mlir_opt, time_limit)
    report = _check_parts(job, sources, functions) if split else job.check(sources, _read(sources[0]), functions)
    if as_json:
        emit_json(report)
    raise Exit(_EXIT_STATUS[report["status"]])


def _read(source: td.Source) -> td.Module:
    return td.parse_module(source, keep_unread=True)


@dataclass
class _Job:
    options: Callable[[td.Module, list[str] | None], VerifyOptions]
    save_inputs: str | None
    save_dir: str
    show: Callable[[object], None]
    pipeline: Pipeline | None = None

    def check(self, sources: Sequence[td.Source], original: td.Module, functions: list[str] | None) -> Report:
        from transform_dsl.cli.arrays import check_array_count
        from transform_dsl.dialects.func import functions as functions_of

        if 1 not in (counts := [len(function.signature.inputs) for function in functions_of(original)]):
            check_array_count(self.save_inputs, max(counts, default=0))
        options = self.options(original, functions)
        if self.pipeline:
            return self._check_pipeline(self.pipeline, sources[0], original, options)
        verdict = td.verify(original, _read(sources[1]), **options)
        self.show(verdict)
        self._save_witness(verdict.failure)
        return verdict.to_json()

    def _check_pipeline(
        self, pipeline: Pipeline, source: td.Source, payload: td.Module, options: VerifyOptions
    ) -> Report:
        verdict, folder = pipeline.check(source, payload, options, self.show), None
        self.show(verdict)
        if reproducer := verdict.reproducer:
            self._save_witness(reproducer.finding)
            try:
                folder = str(reproducer.save(self.save_dir))
                self.show(f"saved a bug report in {folder}")
            except BadInput as error:  # the verdict stands
                say(f"the bug report is not saved: {error}")
        return verdict.to_json() | {"saved": folder}

    def _save_witness(self, failure: FunctionVerdict | None) -> None:
        from transform_dsl.cli.arrays import save_arrays

        if self.save_inputs and failure and failure.inputs is not None:
            save_arrays(self.save_inputs, failure.inputs)
            say(f"saved the inputs in {self.save_inputs}")
            self.save_inputs = None  # later parts must not replace them


def _check_parts(job: _Job, sources: Sequence[td.Source], functions: list[str] | None) -> Report:
    from transform_dsl.analysis.symbol_table import Symbols

    parts = [source.parts() for source in sources]
    if len(parts[0]) != len(parts[-1]):
        counts = " and ".join(f"{each[0].filename} has {counted(len(each), 'part')}" for each in parts)
        raise BadInput(counts, fix="make the second file with mlir-opt --split-input-file")
    reports, missing = [], set(functions or ())
    for pair in zip(*parts):
        if pair[0].is_blank:
            continue
        try:
            original = _read(pair[0])
            wanted = [name for name in functions or () if Symbols(original).named(name)]
            missing -= set(wanted)
            if functions and not wanted:
                continue
            job.show(f"{pair[0].location}:")
            if pair[-1].is_blank:
                raise BadInput("this part is empty", pair[-1].location, "see why the tool that wrote it failed on it")
            report = job.check(pair, original, wanted)
        except BadInput as error:
            job.show(f"error: {error}")
            report = {"status": "error", "error": error.to_json()}
        reports.append({"line": pair[0].first_line, **report})
    tally = Counter(report["status"] for report in reports)
    if missing and not tally["error"]:
        raise BadInput(f"no part has a function {min(missing)}", fix="check the name after --function")
    statuses = [status for status in _EXIT_STATUS if tally[status]] or ["equal"]
    job.show(f"{counted(len(reports), 'part')}: {', '.join(f'{tally[status]} {status}' for status in statuses)}")
    is_proved = all(report.get("basis") == "proved" for report in reports)
    return {"status": statuses[0], "basis": "proved" if is_proved else "tested", "parts": reports}
