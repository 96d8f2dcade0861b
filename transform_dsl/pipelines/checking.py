"""Runs the passes one by one, and finds the first that changes the meaning.

The IR after each pass is compared with the payload, not with the IR before that pass. So a pass is blamed only for
inputs on which the payload is valid and for elements that it defines, and small errors cannot add up past a tolerance.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Unpack

from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.reading import parse_module
from transform_dsl.errors import BadInput, require_type
from transform_dsl.execute import Clock
from transform_dsl.pipelines.flags import joined, split_flags
from transform_dsl.pipelines.tool import Tool, ToolFailed
from transform_dsl.pipelines.verdict import PipelineVerdict, Reproducer, Stage
from transform_dsl.syntax.source import Source
from transform_dsl.verifier import FunctionVerdict, Verdict, VerifyOptions, verify, verify_stages

OnStage = Callable[[Stage], object] | None  # told of each stage as it ends


def verify_passes(
    payload: Module | Source,
    passes: str | Sequence[str],
    mlir_opt: str | os.PathLike[str] | None = None,
    on_stage: OnStage = None,
    **options: Unpack[VerifyOptions],
) -> PipelineVerdict:
    """Whether each of mlir-opt's `passes` keeps the payload's meaning. The options are those of `verify`.

    A `Source` reaches mlir-opt as it is, with any transform script that it embeds.
    """
    require_type(payload, Module | Source, "a Module or a Source", "read a file with read_source(path)")
    require_type(passes, str | list | tuple, "mlir-opt's flags", 'give them as text, such as "--canonicalize --cse"')
    source = payload if isinstance(payload, Source) else Source(str(payload))
    module = payload if isinstance(payload, Module) else parse_module(source, keep_unread=True)
    return Pipeline(passes, mlir_opt, options.get("time_limit")).check(source, module, options, on_stage)


class Pipeline:
    """A tool and flags that it accepts."""

    def __init__(
        self, passes: str | Sequence[str], mlir_opt: str | os.PathLike[str] | None, time_limit: float | None
    ) -> None:
        self.tool = Tool(mlir_opt, Clock(time_limit).limit)
        self.flags = split_flags(passes, self.tool.pass_names(), self.tool.printing_flags())
        try:
            self.tool.run([*self.flags.whole, "--dump-pass-pipeline"])
        except ToolFailed as failure:
            if misplaced := re.search("unable to schedule pass .*", failure.output):
                fix = "give it an op to run on, as in --pass-pipeline='builtin.module(func.func(PASS))'"
                raise BadInput(f"{self.tool.name} is {misplaced[0]}", fix=fix) from None
            # Once it has printed the pipeline, it fails only for want of a payload.
            if failure.is_refusal and "Pass Manager with" not in failure.output:
                cause, fix = f"{self.tool.name} refuses the flags", f"see {self.tool.name} --help"
                raise BadInput(cause, fix=fix, notes=failure.excerpt()) from None

    def check(self, source: Source, payload: Module, options: VerifyOptions, on_stage: OnStage) -> PipelineVerdict:
        """`payload` is what `source` was read as."""
        return _Check(self, source, payload, options, on_stage).verdict()


class _Check:
    """`texts` and `stages` hold the IR and the verdict after each pass so far. The payload comes first in `texts`."""

    def __init__(
        self, pipeline: Pipeline, source: Source, payload: Module, options: VerifyOptions, on_stage: OnStage
    ) -> None:
        self.tool, self.flags, self.options, self.on_stage = pipeline.tool, pipeline.flags, options, on_stage
        self.payload = payload
        self.unchanged = verify(self.payload, self.payload, **options)  # this also checks the options
        try:
            printed = self.tool.run(self.flags.common, "\n" * (source.first_line - 1) + source.text)
        except ToolFailed as failure:
            notes = failure.excerpt(source.filename)
            cause = f"on this payload, and with no passes, {self.tool.name} {failure.how}"
            raise BadInput(cause, source.location, "mend the payload, or add the flags that it needs", notes) from None
        self.source, self.texts = source, [printed]
        self.stages: list[Stage] = []
        self.versions: list[Module] = []  # those that were equal; a proof may go through them

    def verdict(self) -> PipelineVerdict:
        passes = self.flags.passes
        for number, flag in enumerate(passes, 1):
            if (ending := self._advance(number, [flag], self.texts[-1])) is not None:
                return ending
        # The IR is printed and read between passes, which may change what they do.
        ending = self._advance(0, passes, self.source.text)
        return PipelineVerdict(tuple(passes), tuple(self.stages)) if ending is None else ending

    def _advance(self, number: int, passes: list[str], text: str) -> PipelineVerdict | None:
        """Run one pass, or with the number 0 all of them. Gives the verdict if the pipeline ends here."""
        flags = [*self.flags.common, *passes] if number else self.flags.whole
        flag = passes[0] if number else shlex.join(flags)
        if progress := self.options.get("progress"):
            progress(f"running {flag}")
        try:
            after = self.tool.run(flags, text)
        except ToolFailed as failure:
            finding = FunctionVerdict(
                "", "undecided", "\n  ".join([f"it {failure.how}", *failure.excerpt("before.mlir")])
            )
            self._record(Stage(number, flag, True, Verdict((finding,))))
            reproducer = Reproducer((self.tool.name, *flags), text, None, finding, failure.output)
            return PipelineVerdict(tuple(self.flags.passes), tuple(self.stages), (), reproducer)
        is_changed = after != self.texts[-1]
        if not (is_changed or number):
            return None
        known = self.stages[-1].verdict if self.stages else self.unchanged
        verdict = self._compare(after, f"<after pass {number}>" if number else "<output>") if is_changed else known
        self.texts.append(after)
        self._record(Stage(number, flag, is_changed, verdict))
        return self._blame(verdict.failure) if verdict.failure and verdict.status == "different" else None

    def _record(self, stage: Stage) -> None:
        self.stages.append(stage)
        if self.on_stage:
            self.on_stage(stage)

    def _compare(self, text: str, filename: str) -> Verdict:
        try:
            module = parse_module(text, filename, keep_unread=True)
        except BadInput as error:
            return Verdict((FunctionVerdict("", "undecided", f"its output cannot be read: {error}"),))
        verdict = verify_stages(self.payload, module, self.versions.copy, self.options)
        self.versions += [module] * bool(verdict)
        # Some passes are meant to drop a function or to change its type. That gives no witness, and is no miscompile.
        return Verdict(
            tuple(
                replace(each, status="undecided") if each.status == "different" and each.inputs is None else each
                for each in verdict.functions
            )
        )

    def _blame(self, finding: FunctionVerdict) -> PipelineVerdict:
        """The passes since the function was last equal. If they alone make no difference, all the passes so far."""
        passes, stages, last = tuple(self.flags.passes), tuple(self.stages), self.stages[-1]
        if not last.number:
            reproducer = Reproducer((self.tool.name, *self.flags.whole), self.source.text, self.texts[-1], finding)
            return PipelineVerdict(passes, stages, (last,), reproducer)
        good = max((stage.number for stage in stages if _is_equal(stage.verdict, finding.function)), default=0)
        nearer = self._difference(self.texts[good], finding.function)
        start = good if nearer else 0
        suspects = tuple(stage for stage in stages[start:] if stage.is_changed)
        command = (self.tool.name, *self.flags.common, *joined([stage.flag for stage in suspects]))
        reproducer = Reproducer(command, self.texts[start], self.texts[-1], nearer or finding)
        return PipelineVerdict(passes, stages, suspects, reproducer)

    def _difference(self, before: str, function: str) -> FunctionVerdict | None:
        """How the last IR differs from an earlier one, with a witness for that one's arguments."""
        with suppress(BadInput):  # the given inputs may no longer fit
            earlier = parse_module(before, "before.mlir", keep_unread=True)
            later = parse_module(self.texts[-1], "after.mlir", keep_unread=True)
            failure = verify(earlier, later, **self.options | VerifyOptions(function=function)).failure
            return failure if failure and failure.inputs is not None else None
        return None


def _is_equal(verdict: Verdict, function: str) -> bool:
    return any(each.function == function and each.status == "equal" for each in verdict.functions)
