"""Runs a recipe and keeps a view of the IR after each step."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack

from transform_dsl.application import Unverified, verify_outcome
from transform_dsl.dialects.builtin import Module, require_module
from transform_dsl.errors import Error
from transform_dsl.native.host import vector_register_bytes
from transform_dsl.recipe import LiveHandles, Recipe, StepRecord, require_recipe, run_recipe
from transform_dsl.report.advice import slowness_notes
from transform_dsl.report.nest import Line, loop_nest
from transform_dsl.report.pictures import Picture, pictures_of

if TYPE_CHECKING:
    from transform_dsl.verifier import Verdict, VerifyOptions

_INNER_STAGES = 100  # each stage costs a pass over the module, and `foreach` may run thousands
_LINE_WIDTH = 400  # a line of weights can be megabytes long


@dataclass(frozen=True)
class Stage:
    """The IR after a step, or at the start. `pictures` are those that the step brought."""

    step: StepRecord | None
    nest: list[Line]
    pictures: list[Picture]
    diff: list[str]

    @property
    def title(self) -> str:
        return self.step.label if self.step else "payload"

    @property
    def summary(self) -> str:
        step = self.step
        return f"{'skipped: ' * step.skipped}{'rolled back: ' * step.rolled_back}{step.summary}" if step else ""


@dataclass
class Explanation:
    recipe: Recipe
    stages: list[Stage] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on likely slowness
    verdict: Verdict | None = None
    error: Error | None = None  # what stopped the recipe, or failed its verification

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
        } | ({"error": self.error.to_json()} if self.error else {})

    def __str__(self) -> str:
        from transform_dsl.report.console import explanation_view

        return explanation_view(self).plain + (f"\nerror: {self.error}" if self.error else "")


class _Recorder:
    def __init__(self, module: Module, diffs: bool) -> None:
        self.module, self.diffs = module, diffs
        self.stages: list[Stage] = []
        self.text: list[str] = []
        self.shown: set[Picture] = set()

    def record(self, step: StepRecord | None, handles: LiveHandles | None) -> None:
        if step and step.depth and len(self.stages) > _INNER_STAGES:
            return
        may_differ = step is None or step.changed or len(self.stages) > _INNER_STAGES
        held = dict(handles or {})
        dims = {op: handles.dims(op) for ops in held.values() for op in ops} if handles else {}
        pictures = [picture for picture in pictures_of(self.module) if picture not in self.shown]
        self.shown.update(pictures)
        self.stages.append(Stage(step, loop_nest(self.module, held, dims), pictures, self.diff() if may_differ else []))

    def diff(self) -> list[str]:
        if not self.diffs:
            return []
        old, lines = self.text, str(self.module).splitlines()
        self.text = [line if len(line) <= _LINE_WIDTH else f"{line[:_LINE_WIDTH]}..." for line in lines]
        if not old:
            return [f" {line}" for line in self.text]
        return list(difflib.unified_diff(old, self.text, lineterm="", n=2))[2:]


def explain(
    recipe: Recipe,
    module: Module,
    params: Mapping[str, Any] | None = None,
    *,
    verify: bool = True,
    diffs: bool = True,
    **options: Unpack[VerifyOptions],
) -> Explanation:
    """What each step does to the module. A failing step ends it, with the failure in `error`.

    `options` go to `td.verify`.
    """
    require_recipe(recipe)
    require_module(module)
    recipe.bind(params)
    working, progress = module.clone(), options.get("progress") or (lambda _: None)
    recorder = _Recorder(working, diffs)
    explanation = Explanation(recipe, recorder.stages)
    recorder.record(None, None)
    try:
        run_recipe(recipe, working, params, recorder.record, lambda step: progress(step.label))
        explanation.notes = slowness_notes(working, vector_register_bytes())
        if verify:
            explanation.verdict = verify_outcome(recipe, module, params, working, **options)
    except Error as error:
        explanation.error = error
        explanation.verdict = error.verdict if isinstance(error, Unverified) else None
    return explanation
