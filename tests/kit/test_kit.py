"""The kit notices a step that does nothing, and each judge notices a wrong result."""

import json
from dataclasses import replace

import pytest
from support import needs_mlir

import kit
import transform_dsl as td
from kit import bufferized_judge, mlir_judge
from kit.cases import judge_case
from kit.makers.structured import apply
from transform_dsl.recipe import run_recipe
from transform_dsl.recipe.registry import all_steps


def _sum(w, _):
    a, b = (w.argument([4, 6], "i32", [4, 6]) for _ in range(2))
    return [apply(w, "add", [a, b], w.empty(*a.like()))]


SUMS = kit.Theme([kit.some([_sum])], [kit.some("generalize")])


def test_a_step_that_does_nothing_misses_its_floor(monkeypatch):
    kit.judged(SUMS, range(3), ["executor"]).assert_sound(generalize=3)
    (step,) = [step for step in all_steps() if step.name == "generalize"]
    monkeypatch.setattr(step, "apply", lambda self, rw: None)
    with pytest.raises(AssertionError, match="changed too few programs"):
        kit.judged(SUMS, range(3), ["executor"]).assert_sound(generalize=1)


@pytest.mark.parametrize("judge", ["executor", "verifier", "native"])
def test_our_judges_catch_a_wrong_result(judge):
    case = kit.run_case(SUMS, 0)
    case.result = case.result.replace("arith.addi", "arith.muli")
    judge_case(case, [judge])
    assert case.failure[0] == f"{judge}: different"


@needs_mlir
def test_mlir_catches_a_wrong_result_and_invalid_ir():
    case = kit.run_case(SUMS, 0)
    wrong, invalid, unread = (
        replace(case, result=case.result.replace("arith.addi", op)) for op in ("arith.muli", "arith.addf", "arith.addf")
    )
    mlir_judge.judge([wrong, invalid])
    mlir_judge.accept([unread])
    assert [each.failure[0] for each in (wrong, invalid, unread)] == ["mlir: different", *["mlir: rejected"] * 2]


@needs_mlir
def test_the_verifier_judges_what_mlir_bufferizes():
    right, wrong = kit.run_case(SUMS, 1), kit.run_case(SUMS, 1)
    wrong.result = wrong.result.replace("arith.addi", "arith.muli")
    bufferized_judge.judge([right, wrong])
    assert right.counts["bufferized: proved"] == 1 and not right.failure
    assert wrong.failure[0] == "bufferized: different"


def test_the_recorded_recipe_makes_the_result():
    cases = kit.judged(kit.THEMES["loop_fusion"], range(6), judges=()).scheduled
    assert cases
    for case in cases:
        recipe = td.parse_recipe(json.dumps({"version": 1, "steps": case.steps}))
        module = td.parse_module(case.payload)
        run_recipe(recipe, module)
        assert str(module) == case.result
