"""The verdict on a recipe that uses algebra."""

import json
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from algebra.chains import Chain, attention
from algebra.test_convolutions import MATCH, convolution
from algebra.test_reductions import FUSE, LAST, masked_again
from support import only_function, recipe

import transform_dsl as td
from transform_dsl.transforms.algebra import repairs, winograd
from transform_dsl.transforms.tiling import structured
from transform_dsl.verifier.samples import sample_for

CONVOLUTION = convolution("conv_2d_nhwc_hwcf", "1x10x10x4", "3x3x4x4", "1x8x8x4")
WINOGRAD, TILE = "winograd: {target: conv}", "tile: {target: conv, sizes: {filters: 2}}"


def apply(*steps, text=CONVOLUTION, **options):
    return td.apply(td.parse_recipe(recipe(*steps)), td.parse_module(text), **options)


@pytest.mark.parametrize("when", ["final", "each"])
def test_the_steps_around_are_proved(when):
    verdict = apply(MATCH, TILE, WINOGRAD, "tile: {target: conv, sizes: {channels: 2}}", verify=when).verdict
    assert (verdict.status, verdict.basis) == ("equal", "tested") and 1e-7 < verdict.error < 1e-4
    head, before, step, after = map(str.strip, str(verdict).splitlines())
    assert head == "equal: @f: tested, not proved, since step 3 (winograd) uses algebra"
    assert before.startswith("the steps before step 3 (winograd): proved for all inputs")
    assert (
        step.startswith("step 3 (winograd): tested on 4 sets of finite inputs")
        and f"f32 was {verdict.error:.1e}" in step
    )
    assert after.startswith("the steps after step 3 (winograd): proved for all inputs")
    data = json.loads(json.dumps(verdict.to_json(), allow_nan=False))
    stretches = data["functions"][0]["stretches"]
    assert [(each["uses_algebra"], each["basis"]) for each in stretches] == [
        (0, "proved"),
        (1, "tested"),
        (0, "proved"),
    ]
    assert data["error"] == stretches[1]["error"] < stretches[1]["error_bound"] and "positive" in stretches[1]["tried"]


def test_explain_has_the_same_verdict():
    explanation = td.explain(td.parse_recipe(recipe(MATCH, WINOGRAD)), td.parse_module(CONVOLUTION))
    assert explanation.verdict == apply(MATCH, WINOGRAD).verdict


def test_each_of_two_steps_is_tested():
    half = "split: {target: conv, dim: rows, at: 4, first: top, second: bottom}"
    verdict = apply(MATCH, half, "winograd: {target: top}", "winograd: {target: bottom, tile: 2}").verdict
    _, large, small = (each.verdict for each in verdict.functions[0].stretches)
    assert small.error_bound < large.error_bound and verdict.error == large.error > small.error


@pytest.mark.parametrize("when", ["final", "each"])
def test_a_required_proof_is_undecided(when):
    with pytest.raises(td.Undecided, match=r"a proof is required, but step 2 \(winograd\) uses algebra"):
        apply(MATCH, WINOGRAD, require="proved", verify=when)


@pytest.mark.parametrize("when", ["final", "each"])
@pytest.mark.parametrize(
    "step",
    [
        "winograd: {target: conv, tile: 9, optional: true}",
        f"alternatives: {{options: [[{{{WINOGRAD}}}, {{expect: {{op: scf.if}}}}], []]}}",
    ],
    ids=["skipped", "undone"],
)
def test_algebra_that_left_no_change_leaves_a_proof(step, when):
    verdict = apply(MATCH, step, TILE, require="proved", verify=when).verdict
    assert verdict.basis == "proved" and verdict.error is None and "algebra" not in str(verdict)


def test_a_function_without_algebra_is_proved():
    text = CONVOLUTION + CONVOLUTION.replace("@f", "@g")
    verdict = apply(MATCH, TILE, "match: {target: conv, function: g, as: conv}", WINOGRAD, text=text).verdict
    assert [each.basis for each in verdict.functions] == ["proved", "tested"]


@pytest.mark.parametrize("role", ["image", "filter", "output"])
@pytest.mark.parametrize(("element", "factor"), [("f32", "1.002"), ("f64", "1.0000001"), ("f16", "1.25")])
def test_a_wrong_coefficient_is_different(monkeypatch, role, element, factor):
    def mutated(*arguments, right=winograd.matrices):
        *rows, (*row, last) = getattr(right(*arguments), role)
        place = max(index for index, entry in enumerate((*row, last)) if entry)
        changed = tuple(entry * (Fraction(factor) if index == place else 1) for index, entry in enumerate((*row, last)))
        return right(*arguments)._replace(**{role: (*rows, changed)})

    text = CONVOLUTION.replace("f32", element)
    assert apply(MATCH, WINOGRAD, text=text).verdict
    monkeypatch.setattr(winograd, "matrices", mutated)
    with pytest.raises(td.MeaningChanged, match=r"step 3 \(winograd\) changed the meaning"):
        apply(MATCH, TILE, WINOGRAD, text=text)


@pytest.mark.parametrize(
    ("name", "mutant", "text", "inputs"),
    [
        ("old", lambda formula: formula, attention(), "mixed signs"),  # no repair
        ("_finite", lambda value: value, attention(), "start with -inf"),  # -inf - -inf
        ("_finite", lambda value: value, masked_again(), "mixed signs|argument 2"),
        ("_finite", repairs._constant(0), attention(), "large|rising"),  # no maximum is subtracted
        (
            "_combined",
            lambda *parts, right=repairs._combined: replace(right(*parts), last=parts[1].last),
            attention(),
            "mixed",
        ),
    ],
)
def test_a_wrong_repair_is_different(monkeypatch, name, mutant, text, inputs):
    monkeypatch.setattr(repairs, name, mutant)
    with pytest.raises(td.MeaningChanged, match=rf"step 2 \(fuse_reductions\) changed.*inputs: .*({inputs})"):
        apply(LAST, FUSE, text=text)


def test_a_wrong_step_after_the_algebra_gets_no_share_of_its_tolerance(monkeypatch):
    monkeypatch.setattr(structured, "shift_indices", lambda *_: None)
    steps = "winograd: {target: conv, output: back}", "tile: {target: back, sizes: {window_cols: 2}}"
    with pytest.raises(td.MeaningChanged, match=r"step 3 \(tile\) changed the meaning"):
        apply(MATCH, *steps)


def test_a_later_op_may_blow_up_an_error_that_is_within_the_bound():
    type = "tensor<1x32x32x8xf32>"
    text = convolution("conv_2d_nhwc_hwcf", "1x34x34x8", "3x3x8x8", "1x32x32x8").replace(
        "return %r",
        f"""%k = arith.constant dense<4096.0> : {type}
        %scaled = arith.mulf %r, %k : {type}
        %whole = math.floor %scaled : {type}
        %rest = arith.subf %scaled, %whole : {type}
        return %rest""",
    )
    verdict = apply(MATCH, WINOGRAD, text=text).verdict
    assert verdict.error > 0.1 and "only where the original's own rounding can move a result as far" in str(verdict)


def test_the_callers_tolerance_and_inputs_hold():
    with pytest.raises(td.MeaningChanged, match="allow it with --tolerance"):
        apply(MATCH, WINOGRAD, tolerance=1e-9)
    inputs = [np.ones(shape, np.float32) for shape in ((1, 10, 10, 4), (3, 3, 4, 4), (1, 8, 8, 4))]
    assert "tested on the given inputs" in str(apply(MATCH, WINOGRAD, inputs=inputs).verdict)


def test_the_check_of_a_kernel_allows_for_its_algebra():
    result, sample = apply(MATCH, WINOGRAD), sample_for(only_function(td.parse_module(CONVOLUTION)))
    off = [(each.values * (1 + 3e-4)).astype(np.float32) for each in sample.expected]
    assert sample.departure(off) and not replace(sample, error_growth=result.error_growth).departure(off)
    assert apply(MATCH, TILE).error_growth == 0


def test_a_result_that_is_never_finite_is_undecided():
    chain = Chain("x_ij").exponentials().sum("sum_i", "e_ij").op("r_i", "sum_i", "arith.negf %x0", "math.sqrt %t0")
    with pytest.raises(td.Undecided, match="never finite"):
        apply(LAST, FUSE, text=chain.returning("r_i"))
