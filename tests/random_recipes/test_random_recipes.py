"""A quick share of the random cases. `python tests/random_recipes/run.py` runs any number of them."""

from collections import Counter

import pytest
from random_recipes import mlir_judge
from random_recipes.cases import run_case
from random_recipes.isolation import isolated_map
from random_recipes.run import judged
from random_recipes.steps import WEIGHTS
from support import needs_mlir

from transform_dsl.recipe.registry import all_steps

SEEDS = range(100)


@pytest.fixture(scope="module")
def cases():
    return judged(SEEDS, with_mlir=False)


def assert_agreed(cases, *judges):
    assert {case.seed: case.failure for case in cases if case.failure} == {}
    counts = sum((case.counts for case in cases), Counter())
    assert all(counts[f"{judge}: agreed"] > 0.8 * len(SEEDS) for judge in judges)


def test_every_editing_step_is_drawn():
    assert set(WEIGHTS) == {step.name for step in all_steps() if step.group not in ("Select", "Control")}


def test_the_verifier_and_native_code_agree_with_the_original(cases):
    assert_agreed(cases, "verifier", "native")


@needs_mlir
def test_mlir_agrees_with_the_original(cases):
    mlir_judge.judge([case for case in cases if case.result])
    assert_agreed(cases, "mlir")


@needs_mlir
def test_mlir_catches_a_wrong_result_and_invalid_ir(cases):
    wrong, invalid = isolated_map(run_case, [next(c.seed for c in cases if c.result.count("arith.addi") == 1)] * 2)
    wrong.result = wrong.result.replace("arith.addi", "arith.muli")
    invalid.result = invalid.result.replace("arith.addi", "arith.addf")
    mlir_judge.judge([wrong, invalid])
    assert (wrong.failure[0], invalid.failure[0]) == ("mlir: different", "mlir: rejected")
