"""Each step's work grows in proportion to the program. Work is counted in function calls, which are not noisy."""

import gc
import runpy
import sys
from itertools import count

import pytest
from support import ROOT

from transform_dsl.recipe.registry import all_steps

SCALING = runpy.run_path(str(ROOT / "benchmarks" / "scaling.py"))
JOBS = {name: (stage, job) for stage in SCALING["STAGES"] for name, job in stage.jobs.items()}


def calls(job, module):
    counter, outer = count(), sys.getprofile()
    gc.disable()  # a collection may call back into Python
    try:
        job(module, lambda: sys.setprofile(lambda *_: next(counter)))
    finally:
        sys.setprofile(outer)
        gc.enable()
    return next(counter)


def grows_evenly(stage, job, slack=1):
    """Whether the last four layers cost no more than the four before them."""
    job(SCALING["payload"](stage, 12), lambda: None)  # fills the caches
    first, second, third = (calls(job, SCALING["payload"](stage, layers)) for layers in (4, 8, 12))
    assert first < second < third
    return third - second <= slack * (second - first)


def test_every_step_has_a_job():
    assert {step.name for step in all_steps() if step.__module__.startswith("transform_dsl.")} <= JOBS.keys()


@pytest.mark.parametrize("name", [name for name in JOBS if name not in ("verify", "compile")])
def test_calls_grow_in_proportion(name):
    # Many ops put in one place of a block need renumbering, at O(log n) each.
    assert grows_evenly(*JOBS[name], slack=1.02 if name == "fuse (all in one loop)" else 1)


def test_quadratic_work_is_noticed():
    walk_for_each_op = SCALING["calling"](lambda module: [module.walk() for _ in module.walk()])
    assert not grows_evenly(JOBS["tile"][0], walk_for_each_op)
