"""The process in which candidates are applied, compiled, checked and timed. It may crash or hang."""

from __future__ import annotations

import faulthandler
import hashlib
import json
import math
import os
import pickle
import sys
from dataclasses import replace
from functools import lru_cache
from typing import IO

from transform_dsl.application import Result, apply
from transform_dsl.dialects.func import entry_function
from transform_dsl.dialects.reading import parse_module
from transform_dsl.errors import Bug, Error
from transform_dsl.native import compile_module
from transform_dsl.native.host import cpu_name
from transform_dsl.recipe import parse_recipe
from transform_dsl.resources import physical_cores
from transform_dsl.tuning.jobs import Answer, Job, Problem
from transform_dsl.tuning.locks import own_cores
from transform_dsl.tuning.timing import WrongKernel, checked_call, time_calls, timing_sample


class _Bench:
    """The parsed recipe and payload, and the inputs, which all trials of one problem share."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.recipe = parse_recipe(problem.recipe, "recipe")
        self.module = parse_module(problem.payload, "payload")
        self.transformed = lru_cache(maxsize=4)(self._transformed)
        entry = entry_function(self.module, problem.function)  # the search has already run it within its time limit
        self.sample = timing_sample(entry, dict(problem.sizes), problem.memory_budget, math.inf)

    def _transformed(self, params: str) -> Result:
        return apply(self.recipe, self.module, json.loads(params), verify="none")

    def answer(self, job: Job) -> Answer:
        results = [self.transformed(json.dumps(params)) for params in job.candidates]
        if job.task == "apply":
            return Answer("ok", hashlib.sha256(str(results[0].module).encode()).hexdigest())
        kernels = [compile_module(each.module, self.problem.function, self.problem.threads) for each in results]
        growth = max(each.error_growth for each in results)
        sample = replace(self.sample, error_growth=growth) if growth else self.sample
        timings = time_calls([checked_call(kernel, sample) for kernel in kernels], job.seconds)
        return Answer("ok", times=tuple(timing.median for timing in timings))


_bench_for = lru_cache(maxsize=1)(_Bench)


def _answer(job: Job, answers: IO[bytes]) -> Answer:
    try:
        if job.task == "identify":
            return Answer("ok")
        bench = _bench_for(job.problem)  # shared work, which does not count against one candidate's time
        # This watchdog ends the process even inside native code, and writes "Timeout" in place of the answer.
        faulthandler.dump_traceback_later(job.time_limit, exit=True, file=answers)
        return bench.answer(job)
    except Error as error:
        return Answer("wrong" if isinstance(error, WrongKernel | Bug) else "refused", error.cause)
    except Exception as error:  # a bug in this package fails only this trial, like any crash
        return Answer("crashed", repr(error))
    finally:
        faulthandler.cancel_dump_traceback_later()


def _greeting() -> Answer:
    """Whether this machine can compile at all. If it cannot, no candidate is to blame."""
    try:
        compile_module(parse_module("func.func @f() { return }"))
    except Error as error:
        return Answer("refused", error.cause)
    return Answer("ok")


def serve() -> None:
    """Greet, and then answer pickled jobs from standard input until it closes."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a step that prints must not garble the answers
    jobs = os.fdopen(sys.stdin.fileno(), "rb")
    cores = physical_cores()  # before pinning narrows them
    pickle.dump(_greeting(), answers)
    answers.flush()
    while jobs.peek(1):
        job: Job = pickle.load(jobs)
        with own_cores(cores, job.problem.threads):
            answer = _answer(job, answers)
        pickle.dump(answer._replace(cpu=cpu_name()), answers)
        answers.flush()


if __name__ == "__main__":
    serve()
