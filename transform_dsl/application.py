"""Applying a recipe to a copy of a module, and showing that the meaning was kept."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Unpack, get_args

from transform_dsl.analysis.identity import is_same_ir
from transform_dsl.dialects.builtin import Module, require_module
from transform_dsl.dialects.func import functions
from transform_dsl.dialects.preconditions import size_places
from transform_dsl.errors import BadInput, Bug, Error, counted
from transform_dsl.ir.checker import check
from transform_dsl.recipe import LiveHandles, Recipe, Report, StepRecord, require_recipe, run_recipe
from transform_dsl.transforms.preconditions import record_preconditions

if TYPE_CHECKING:
    from transform_dsl.verifier import Verdict, VerifyOptions

When = Literal["final", "each", "none"]

_REPORT_IT = "this is a bug in the step; please report it with the recipe and the payload"


class Unverified(Error):
    """The transformed module was not shown to equal the original."""

    def __init__(self, verdict: Verdict, step: StepRecord | None = None) -> None:
        failure = verdict.failure
        assert failure is not None
        culprit = f"{step.label} changed the meaning: " if step else f"{failure.status}: "
        fix = _REPORT_IT if failure.status == "different" else f"{failure.fix}; or go without by --verify none"
        super().__init__(f"{culprit}@{failure.function}: {failure.reason}", step.location if step else None, fix)
        self.verdict, self.step = verdict, step

    def to_json(self) -> dict[str, object]:
        return super().to_json() | {"verdict": self.verdict.to_json()}


class MeaningChanged(Unverified):
    """The result differs from the original. `step` is the first wrong step."""

    exit_status = 1


class Undecided(Unverified):
    """The verifier could not tell."""

    exit_status = 3


@dataclass(frozen=True)
class Result:
    module: Module
    report: Report
    verdict: Verdict | None  # None with verify="none"

    def __repr__(self) -> str:
        status = "not verified" if self.verdict is None else self.verdict.status
        return f"<Result of {counted(len(self.report.steps), 'step')}, {status}; its module has the IR>"

    def to_json(self) -> dict[str, Any]:
        return self.report.to_json() | {"verdict": None if self.verdict is None else self.verdict.to_json()}


def apply(
    recipe: Recipe,
    module: Module,
    params: Mapping[str, Any] | None = None,
    verify: When = "final",
    *,
    on_step: Callable[[StepRecord], object] | None = None,
    **options: Unpack[VerifyOptions],
) -> Result:
    """The module as the recipe transforms it; `module` itself is not changed. `options` go to `verify`.

    Raises `Refused` or `BadInput` if a step fails, and `MeaningChanged` or `Undecided` if verification does.
    """
    require_recipe(recipe)
    require_module(module)
    own = {"function", "sizes", "inputs", "seed", "tolerance", "require"}
    if misplaced := options.keys() & recipe.params.keys() - own:
        raise BadInput(f"{min(misplaced)} is a parameter of the recipe", fix=f"pass params={{'{min(misplaced)}': ...}}")
    if verify not in get_args(When):
        raise BadInput(f"verify={verify!r} is not a choice", fix=f"use one of {', '.join(get_args(When))}")
    if verify == "none" and options.get("require") == "proved":
        raise BadInput("a proof is required, but verification is off", fix="drop --verify none or --require proved")
    working, verdict = module.clone(), None
    stages: list[Module] = []

    def after_step(step: StepRecord, _: LiveHandles) -> None:
        nonlocal verdict
        if on_step:
            on_step(step)
        if verify == "each" and step.changed:
            verdict = _verified(module, working, step, lambda: stages, options)
            stages.append(working.clone())

    progress = options.get("progress") or (lambda _: None)
    report = run_recipe(recipe, working, params, after_step, before_step=lambda step: progress(step.label))
    for original, transformed in zip(functions(module), functions(working)):
        if size_places(original) and not is_same_ir(original, transformed):
            record_preconditions(original, transformed)
    if verify == "none":
        _check_structure(working, None)
    elif verdict is None:  # nothing was checked on the way
        verdict = (
            verify_outcome(recipe, module, params, working, **options)
            if verify == "final"
            else _verified(module, working, None, list, options)
        )
    return Result(working, report, verdict)


def verify_outcome(
    recipe: Recipe, before: Module, params: Mapping[str, Any] | None, after: Module, **options: Unpack[VerifyOptions]
) -> Verdict:
    """The verdict on what the recipe made. If it is wrong, a replay finds the step to blame."""

    def stages() -> list[Module]:
        working, versions = before.clone(), []
        run_recipe(recipe, working, params, lambda step, _: versions.append(working.clone()) if step.changed else None)
        return versions[:-1]

    try:
        return _verified(before, after, None, stages, options)
    except (MeaningChanged, Bug):
        apply(recipe, before, params, "each", **options)  # raises at the first wrong step
        raise


def _verified(
    before: Module, after: Module, step: StepRecord | None, stages: Callable[[], list[Module]], options: VerifyOptions
) -> Verdict:
    """The verdict, if it is "equal". `step` is the one that made `after`, if that is known."""
    from transform_dsl.verifier import verify_stages

    _check_structure(after, step)
    verdict = verify_stages(before, after, stages, options)
    if verdict.status == "different":
        raise MeaningChanged(verdict, step)
    if verdict.status == "undecided":
        raise Undecided(verdict)
    return verdict


def _check_structure(module: Module, step: StepRecord | None) -> None:
    try:
        check(module)
    except BadInput as fault:
        cause = f"{step.label if step else 'the recipe'} made invalid IR: {fault.cause}"
        raise Bug(cause, step.location if step else fault.location, _REPORT_IT) from None
