"""Searching a recipe's parameters for the fastest kernel."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transform_dsl.application import apply
from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import entry_function
from transform_dsl.errors import BadInput, Refused
from transform_dsl.execute.clock import DEFAULT_TIME_LIMIT, Clock
from transform_dsl.files import check_writable
from transform_dsl.recipe import Recipe, require_recipe
from transform_dsl.resources import usable_cores, usable_memory
from transform_dsl.tuning.jobs import Answer, Job, Problem
from transform_dsl.tuning.pools import Pool, dask_pool, local_pool
from transform_dsl.tuning.study import Study, Trial, magnitudes, open_study
from transform_dsl.tuning.timing import duration_text, timing_sample
from transform_dsl.verifier import Verdict
from transform_dsl.verifier.samples import Sample
from transform_dsl.verifier.sizes import GivenSizes

_TRIAL_LIMIT = 30.0  # seconds
_TRIAL_SECONDS = 0.06  # of timing
_FINALISTS = 5
_FINAL_SECONDS = 0.25  # for each finalist
_WORKER_BYTES = 256 << 20  # Python, NumPy and LLVM
_SAMPLE_COPIES = 6  # a worker also holds the arrays widened to f64, aligned, and as the kernel returns them


@dataclass(frozen=True)
class Tuned:
    recipe: Recipe  # with the winner's values as its defaults
    verdict: Verdict
    trials: list[Trial]  # of the whole study, in the order in which they ended
    finalists: list[Trial]  # timed again side by side, the winner first
    defaults: Trial  # the recipe's own defaults, timed with the finalists unless they failed

    @property
    def best(self) -> Trial:
        return self.finalists[0]

    def to_json(self) -> dict[str, Any]:
        lists = {name: [trial._asdict() for trial in getattr(self, name)] for name in ("finalists", "trials")}
        return {
            "best": self.best._asdict(),
            "defaults": self.defaults._asdict(),
            **lists,
            "verdict": self.verdict.to_json(),
        }


def tune(
    recipe: Recipe,
    module: Module,
    params: Mapping[str, Any] | None = None,
    *,
    trials: int = 60,
    study: str | Path | None = None,
    threads: int = 1,
    function: str | None = None,
    sizes: GivenSizes | None = None,
    workers: int | None = None,
    time_limit: float | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    memory_budget: int | None = None,
    on_trial: Callable[[Sequence[Trial]], object] | None = None,
    progress: Callable[[str], None] | None = None,
) -> Tuned:
    """Search the `choices` of the parameters that `params` does not fix, until the study holds `trials` trials.

    `study` is a file that keeps the trials, so that a search can resume. `scheduler` is a Dask cluster's address.
    `time_limit` is the seconds that one trial may take, 30 by default.
    """
    require_recipe(recipe)
    if study is not None:
        check_writable(os.fspath(study), is_study=True)
    tell = progress or (lambda _: None)
    fixed, entry = dict(params or {}), entry_function(module, function)
    start = recipe.with_defaults(recipe.bind(fixed))  # this machine's defaults, wherever the trials run
    free = [p for name, p in start.params.items() if len(p.choices) > 1 and name not in fixed]
    # A size's default need not be one of its choices.
    space = {p.name: _ordered(p.choices if p.default in p.choices else [*p.choices, p.default]) for p in free}
    if not space:
        fix = "give a parameter choices, as in 'rows: {default: 4, choices: [2, 4, 6, 8]}'"
        raise BadInput("there is nothing to tune: no free parameter has choices", recipe.location, fix)
    time_limit = Clock(_TRIAL_LIMIT if time_limit is None else time_limit).limit
    executor_limit = max(time_limit, DEFAULT_TIME_LIMIT)
    Clock(executor_limit, progress).announce(f"running @{entry.symbol}")
    # A payload that cannot run fails here, and not in every trial.
    affordable = _affordable_workers(timing_sample(entry, sizes, memory_budget, executor_limit), threads)
    given = tuple(sorted((at, (size,) if isinstance(size, int) else tuple(size)) for at, size in (sizes or {}).items()))
    problem = Problem(start.to_yaml(standalone=True), str(module), entry.qualified_name, given, threads, memory_budget)
    with local_pool(workers or affordable) if scheduler is None else dask_pool(scheduler, workers, tell) as pool:
        search = _Search(pool, problem, time_limit, {name: start.params[name].default for name in space}, tell)
        identity = {
            "recipe": problem.recipe,
            "payload": problem.payload,
            "function": problem.function,
            "set of sizes": json.dumps(given),
            "set of free parameters": json.dumps(list(space)),
            "thread count": str(threads),
            "CPU": search.cpu,
        }
        with open_study(None if study is None else Path(study), identity, space, seed) as stored:
            search.run(stored, trials, on_trial or (lambda _: None))
        finalists, defaults = search.final(stored.trials)
    winner = start.with_defaults(finalists[0].params)
    verdict = apply(winner, module, memory_budget=memory_budget, time_limit=executor_limit, progress=progress).verdict
    assert verdict is not None
    return Tuned(winner, verdict, stored.trials, finalists, defaults)


def _affordable_workers(sample: Sample, threads: int) -> int:
    array_bytes = sum(array.nbytes for array in sample.inputs) + sum(result.values.nbytes for result in sample.expected)
    return max(1, min(usable_cores() // threads, usable_memory() // (_WORKER_BYTES + _SAMPLE_COPIES * array_bytes) - 1))


def _ordered(choices: Sequence[Any]) -> list[Any]:
    """The distinct choices as JSON would store them, sorted if they have an order."""
    distinct = list({json.dumps(choice): json.loads(json.dumps(choice)) for choice in choices}.values())
    ranks = magnitudes(distinct)
    return distinct if ranks is None else [distinct[at] for at in sorted(range(len(ranks)), key=ranks.__getitem__)]


class _Search:
    def __init__(
        self, pool: Pool, problem: Problem, time_limit: float, defaults: dict[str, Any], progress: Callable[[str], None]
    ) -> None:
        self.pool, self.problem, self.time_limit, self.defaults = pool, problem, time_limit, defaults
        self.progress, self.cpu = progress, ""
        progress("starting a trial's process")
        answer = self._ask(Job("identify", problem, max(time_limit, 60)))
        if answer.status != "ok":
            raise BadInput(f"a worker process failed: {answer.text}", fix="check that its temporary folder is writable")
        self.cpu = answer.cpu

    def _ask(self, job: Job) -> Answer:
        (future,) = self.pool.wait([self.pool.submit(job)])
        return self._answer(future)

    def _answer(self, future: Future[Answer]) -> Answer:
        answer = future.result()
        if self.cpu and answer.cpu not in ("", self.cpu):
            cause = f"the workers have different CPUs, {self.cpu} and {answer.cpu}, so their times cannot be compared"
            raise BadInput(cause, fix="use workers of one kind")
        return answer

    def run(self, study: Study, wanted: int, on_trial: Callable[[Sequence[Trial]], object]) -> None:
        """Apply each candidate, and then time it unless another gave the same IR."""
        applying: dict[Future[Answer], dict[str, Any]] = {}
        timing: dict[Future[Answer], str] = {}
        sharing: dict[str, list[dict[str, Any]]] = {}  # for each digest being timed, the candidates that gave it
        by_digest = {trial.digest: trial for trial in study.trials if trial.digest}
        started = len(study.trials)
        while True:
            on_trial(study.trials)
            times = [trial.seconds for trial in study.trials if trial.seconds]
            best = f", best {duration_text(min(times))}" if times else ""
            self.progress(f"tuning: {len(study.trials)} of {wanted} trials{best}")
            while started < wanted and len(applying) + len(timing) < self.pool.slots:
                if (candidate := study.propose(self.defaults)) is None:
                    break
                applying[self.pool.submit(Job("apply", self.problem, self.time_limit, (candidate,)))] = candidate
                started += 1
            if not applying and not timing:
                return
            for future in self.pool.wait([*applying, *timing]):
                answer = self._answer(future)
                if future in timing:
                    digest, seconds = timing.pop(future), next(iter(answer.times), None)
                    for params in sharing.pop(digest):
                        by_digest[digest] = Trial(params, answer.status, seconds, digest, answer.text)
                        study.record(by_digest[digest])
                    continue
                params, digest = applying.pop(future), answer.text
                if answer.status != "ok":
                    study.record(Trial(params, answer.status, reason=answer.text))
                elif digest in by_digest:
                    study.record(by_digest[digest]._replace(params=params))
                else:
                    if digest not in sharing:
                        job = Job("time", self.problem, self.time_limit, (params,), _TRIAL_SECONDS)
                        timing[self.pool.submit(job)] = digest
                    sharing.setdefault(digest, []).append(params)

    def final(self, trials: list[Trial]) -> tuple[list[Trial], Trial]:
        """Time the best few and the defaults again, side by side, since one quick timing can be lucky."""
        ranked = sorted((trial for trial in trials if trial.seconds), key=lambda trial: trial.seconds or 0)
        if not ranked:
            reason, _ = Counter(f"{trial.status}: {trial.reason}" for trial in trials).most_common(1)[0]
            raise Refused(f"no candidate worked; most were {reason}", fix="see that 'bench' works on this recipe")
        defaults = next((t for t in trials if t.params == self.defaults), Trial(self.defaults, "crashed"))
        entrants = dict(list({trial.digest: trial for trial in ranked}.items())[:_FINALISTS])
        entrants |= {defaults.digest: defaults} if defaults.seconds else {}
        candidates, count = tuple(trial.params for trial in entrants.values()), len(entrants)
        job = Job("time", self.problem, count * (self.time_limit + _FINAL_SECONDS), candidates, count * _FINAL_SECONDS)
        self.progress("timing the finalists")
        if (answer := self._ask(job)).status != "ok":
            raise Refused(
                f"the finalists could not be timed again ({answer.status}: {answer.text})",
                fix="run the search again to resume",
            )
        timed = [trial._replace(seconds=seconds) for trial, seconds in zip(entrants.values(), answer.times)]
        finalists = sorted(timed, key=lambda trial: trial.seconds or 0)
        return finalists, next((trial for trial in timed if trial.params == self.defaults), defaults)
