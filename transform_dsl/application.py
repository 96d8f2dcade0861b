"""Applying a recipe to a copy of a module, and showing that the meaning was kept."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Unpack, get_args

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
        if step and step.uses_algebra:
            fix = f"if that error is acceptable, allow it with --tolerance; if it is gross, {fix}"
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

    @property
    def error_growth(self) -> float:
        """How many roundings' worth of error the steps that used algebra may add together."""
        return math.hypot(*(step.error_growth for step in self.report.steps if step.changed and not step.rolled_back))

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
    working, run = module.clone(), VerifiedRun(recipe, module, params, verify, options)
    report = run.on(working, lambda step, _: on_step and on_step(step))
    return Result(working, report, run.verdict(working))


class _Version(NamedTuple):
    """A copy of the module after a step that changed it."""

    step: StepRecord
    module: Module


class VerifiedRun:
    """A run of a recipe, and the verdict on it.

    The steps that use algebra cut the run into stretches. Each such step is tested, and each stretch is verified apart.
    """

    def __init__(
        self, recipe: Recipe, original: Module, params: Mapping[str, Any] | None, when: When, options: VerifyOptions
    ) -> None:
        self._recipe, self._original, self._params, self._when, self._options = recipe, original, params, when, options
        self._starts: dict[StepRecord, Module] = {}  # the module before each step that uses algebra
        self._versions: list[_Version] = []  # after each such step; after every step if each is verified
        self._verdicts: dict[tuple[Module, Module], Verdict] = {}

    def on(self, working: Module, after_step: Callable[[StepRecord, LiveHandles], object]) -> Report:
        """Run the recipe on a copy of the original, in place."""
        progress = self._options.get("progress") or (lambda _: None)

        def before(step: StepRecord) -> None:
            progress(step.label)
            if step.uses_algebra and self._when != "none":
                self._starts[step] = self._copy(working)

        def after(step: StepRecord, handles: LiveHandles) -> None:
            after_step(step, handles)
            if not step.changed:
                self._starts.pop(step, None)
            elif self._when == "each" or step in self._starts:
                self._versions.append(_Version(step, self._copy(working)))
                if self._when == "each":
                    self._verified(self._versions[-1].module, step, lambda: self._versions)

        report = run_recipe(self._recipe, working, self._params, after, before)
        _record_preconditions(self._original, working)
        return report

    def verdict(self, outcome: Module) -> Verdict | None:
        """The verdict on what the run made. If that is wrong, a replay finds the step to blame."""
        if self._when == "none":
            _check_structure(outcome, None)
            return None
        if self._when == "each":
            last = self._versions[-1].module if self._versions else outcome
            return self._verified(last, None, lambda: self._versions)
        try:
            return self._verified(outcome, None, cache(self._replayed))
        except (MeaningChanged, Bug):
            apply(self._recipe, self._original, self._params, "each", **self._options)  # raises at the first wrong step
            raise

    def _copy(self, working: Module) -> Module:
        _record_preconditions(self._original, copy := working.clone())
        return copy

    def _replayed(self) -> list[_Version]:
        working, versions = self._original.clone(), []

        def keep(step: StepRecord, _: LiveHandles) -> None:
            if step.changed:
                versions.append(_Version(step, self._copy(working)))

        run_recipe(self._recipe, working, self._params, keep)
        return versions

    def _verified(self, outcome: Module, step: StepRecord | None, versions: Callable[[], list[_Version]]) -> Verdict:
        """The verdict, if it is "equal". `step` is the one that made `outcome`, if the run is not over."""
        from transform_dsl.verifier.algebra import joined

        _check_structure(outcome, step)
        parts = list(self._parts(outcome, versions))
        # A later step may undo the algebra.
        must_prove = self._options.get("require") == "proved" and step is None
        verdict = joined(parts, must_prove) if len(parts) > 1 else parts[0][2]
        if verdict.status == "different":
            raise MeaningChanged(verdict, step)
        if verdict.status == "undecided":
            raise Undecided(verdict)
        return verdict

    def _parts(self, outcome: Module, versions: Callable[[], list[_Version]]) -> Iterator[tuple[str, bool, Verdict]]:
        """For each stretch in turn: its name, whether it uses algebra, and its verdict."""
        from transform_dsl.verifier import verify_stages
        from transform_dsl.verifier.algebra import AlgebraicPair, Method
        from transform_dsl.verifier.pairs import Pair

        def between(
            before: Module, after: Module, stages: Callable[[], list[Module]], pair: Callable[..., Pair] = Pair
        ) -> Verdict:
            if (before, after) not in self._verdicts:
                self._verdicts[before, after] = verify_stages(before, after, stages, self._options, pair)
            return self._verdicts[before, after]

        def inside(stretch: int) -> Callable[[], list[Module]]:
            return lambda: _stretches(versions())[stretch][:-1]

        cuts = [each for each in self._versions if each.step.uses_algebra and not each.step.rolled_back]
        previous = self._original
        for number, (step, result) in enumerate(cuts):
            _check_structure(self._starts[step], None)
            _check_structure(result, step)
            yield f"the steps before {step.label}", False, between(previous, self._starts[step], inside(number))
            pair = partial(AlgebraicPair, Method(step.error_growth, step.holds_for_infinities))
            yield step.label, True, between(self._starts[step], result, list, pair)
            previous = result
        name = f"the steps after {cuts[-1].step.label}" if cuts else "all steps"
        yield name, False, between(previous, outcome, inside(len(cuts)))


def _stretches(versions: Sequence[_Version]) -> list[list[Module]]:
    """The modules that the other steps made before, between and after those that use algebra."""
    found: list[list[Module]] = [[]]
    for step, module in (each for each in versions if not each.step.rolled_back):
        if step.uses_algebra:
            found.append([])
        else:
            found[-1].append(module)
    return found


def _record_preconditions(before: Module, after: Module) -> None:
    for original, transformed in zip(functions(before), functions(after)):
        if size_places(original) and not is_same_ir(original, transformed):
            record_preconditions(original, transformed)


def _check_structure(module: Module, step: StepRecord | None) -> None:
    try:
        check(module)
    except BadInput as fault:
        cause = f"{step.label if step else 'the recipe'} made invalid IR: {fault.cause}"
        raise Bug(cause, step.location if step else fault.location, _REPORT_IT) from None
