"""`td.explain`: what each step of a recipe does to a payload."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack

from transform_dsl.application import Unverified, VerifiedRun
from transform_dsl.dialects.builtin import Module, require_module
from transform_dsl.errors import Error
from transform_dsl.native.host import vector_register_bytes
from transform_dsl.recipe import LiveHandles, Recipe, StepRecord, require_recipe
from transform_dsl.report.advice import slowness_notes
from transform_dsl.report.stages import Recorder, Stage

if TYPE_CHECKING:
    from rich.text import Text

    from transform_dsl.tuning.profiling import Profile
    from transform_dsl.verifier import Verdict, VerifyOptions


@dataclass
class Explanation:
    recipe: Recipe
    stages: list[Stage] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on what is likely to be slow
    verdict: Verdict | None = None
    error: Error | None = None  # what stopped the recipe, or failed its verification
    profile: Profile | None = None

    def to_html(self) -> str:
        from transform_dsl.report.page import render_page

        return render_page(self)

    def to_json(self) -> dict[str, Any]:
        stages = [
            {"step": stage.step and stage.step.to_json(), "nest": list(map(str, stage.nest)), "diff": stage.diff}
            for stage in self.stages
        ]
        return {
            "stages": stages,
            "notes": self.notes,
            "verdict": None if self.verdict is None else self.verdict.to_json(),
        } | {name: part.to_json() for name, part in (("error", self.error), ("profile", self.profile)) if part}

    def view(self) -> Text:
        from transform_dsl.report.console import explanation_view

        verdict = "" if self.verdict is None or self.error else str(self.verdict)
        return explanation_view(self.stages, self.notes, str(self.profile or ""), verdict)

    def __str__(self) -> str:
        return self.view().plain + (f"\nerror: {self.error}" if self.error else "")


def explain(
    recipe: Recipe,
    module: Module,
    params: Mapping[str, Any] | None = None,
    *,
    verify: bool = True,
    diffs: bool = True,
    profile: bool = False,
    threads: int = 1,
    **options: Unpack[VerifyOptions],
) -> Explanation:
    """What each step does to the module. A failure is not raised: it ends the stages, and is kept in `error`.

    With `profile`, the result is compiled for `threads` threads and its loop nests are timed.
    `options` go to `td.verify`.
    """
    require_recipe(recipe)
    require_module(module)
    recipe.bind(params)
    working, run = module.clone(), VerifiedRun(recipe, module, params, "final" if verify else "none", options)
    recorder = Recorder(working, diffs)
    explanation = Explanation(recipe, recorder.stages)
    recorder.record(None, None)
    profiler = None
    if profile:
        from transform_dsl.tuning.profiling import Profiler

        profiler = Profiler(module, working, threads, options)

    def after_step(step: StepRecord, handles: LiveHandles) -> None:
        recorder.record(step, handles)
        if profiler:
            profiler.after_step(step)

    try:
        run.on(working, after_step)
        explanation.notes = slowness_notes(working, vector_register_bytes())
        explanation.verdict = run.verdict(working)
        explanation.profile = profiler.measure() if profiler else None
    except Error as error:
        explanation.error = error
        explanation.verdict = error.verdict if isinstance(error, Unverified) else None
    return explanation
