"""Arguments of the wrong type get a message that says how to make the right one."""

from pathlib import Path

import numpy as np
import pytest

import transform_dsl as td

MODULE = td.build(lambda a, b: a @ b, (None, 5), (5, 7))
TEXT = (
    "version: 1\nparams: {rows: 4}\nsteps:\n- match: {op: linalg.matmul, as: mm}\n- tile: {target: mm, sizes: [$rows]}"
)
RECIPE = td.parse_recipe(TEXT)
RESULT = td.apply(RECIPE, MODULE, verify="none")


@pytest.mark.parametrize(
    ("call", "fix"),
    [
        (lambda: td.apply("r.yaml", MODULE), "load_recipe"),
        (lambda: td.apply(MODULE, RECIPE), "before the module"),
        (lambda: td.apply(td.Builder(), MODULE), "build()"),
        (lambda: td.apply(RECIPE, "m.mlir"), "load_module"),
        (lambda: td.apply(RECIPE, MODULE, [("rows", 6)]), "dict"),
        (lambda: td.apply(RECIPE, MODULE, verify="none", rows=6), "params={'rows'"),
        (lambda: td.verify(MODULE, RESULT), ".module"),
        (lambda: td.verify(MODULE, RESULT.module, sizes=[3, 5]), "position"),
        (lambda: td.verify(MODULE, RESULT.module, sizes={"a": (3, 5)}), "position"),
        (lambda: td.verify(MODULE, RESULT.module, sizes={0: (3.0, 5)}), "position"),
        (lambda: td.verify(MODULE, RESULT.module, seed=-1), "0 or more"),
        (lambda: td.run("m.mlir"), "load_module"),
        (lambda: td.run(MODULE, function=2), "keyword"),
        (lambda: td.explain("r.yaml", MODULE), "load_recipe"),
        (lambda: td.explain(RECIPE, "m.mlir"), "load_module"),
        (lambda: td.export_script("r.yaml"), "load_recipe"),
        (lambda: td.Session("m.mlir"), "load_module"),
        (lambda: td.load_module(str(MODULE)), "parse_module"),
        (lambda: td.load_module(None), "MLIR file"),
        (lambda: td.parse_module("m.mlir"), "load_module"),
        (lambda: td.parse_module(Path("m.mlir")), "load_module"),
        (lambda: td.load_recipe(TEXT), "parse_recipe"),
        (lambda: td.parse_recipe({"version": 1}), "json.dumps"),
        (lambda: td.build(lambda a: a, 3), "tuple"),
        (lambda: td.build(lambda a: a, (2.5,)), "whole number"),
        (lambda: td.build(lambda a: a, ("n",)), "None"),
        (lambda: td.build(lambda a: a, (2**63,)), "whole number"),
        (lambda: td.build(lambda a: a, (1,) * 33), "at most 32"),
        (lambda: td.build(lambda a: td.elementwise(lambda x: np.minimum(x, 300), a), (2,), dtype="i8"), "that fits"),
        (lambda: td.build(lambda a: td.elementwise(lambda x: x * np.inf, a), (2,), dtype="i8"), "that fits"),
        (lambda: td.build(lambda a: td.elementwise(lambda x: x + a, a), (2,)), "as an operand"),
        (lambda: td.build(lambda a: td.elementwise(lambda x: x + np.ones(2), a), (2,)), "as an operand"),
        (lambda: td.build(lambda a: td.elementwise(lambda x: None, a), (2,)), "return one element"),
        (lambda: td.build(lambda a: td.elementwise(lambda x: np.add(x, x, dtype="f8"), a), (2,)), "remove it"),
        (lambda: td.build(lambda x, w: td.conv2d(x, w, stride=(2, 2)), (1, 8, 8, 1), (3, 3, 1, 1)), "one integer"),
        (lambda: td.build(td.conv2d, (1, 2, 2, 1), (5, 5, 1, 1)), "pad"),
        (lambda: td.einsum("i->", np.ones(3)), "build"),
    ],
)
def test_the_fix_names_the_right_call(call, fix):
    with pytest.raises(td.BadInput) as raised:
        call()
    assert fix in raised.value.fix


@pytest.mark.parametrize(
    ("step", "fix"),
    [
        ("tile_using_forall: {}", "the step 'tile'"),
        ("linalg-fuse-elementwise-ops: {}", "the step 'fuse_elementwise'"),
        ("tile: {target: linalg.matmul, sizes: [4]}", "match"),
        ("tile: {target: mm, sizes: {M: 4}}", "did you mean 'm'"),
        ("tile: {target: mm, sizes: {i: 4}}", "k, m, n"),
        ("match: linalg.fill", "{op: ...}"),
    ],
)
def test_guessed_steps_lead_to_the_real_ones(step, fix):
    with pytest.raises(td.BadInput) as raised:
        td.parse_recipe(f"version: 1\nsteps:\n- match: {{op: linalg.matmul, as: mm, dims: [m, n, k]}}\n- {step}")
    assert fix in raised.value.fix


def test_a_result_and_its_report_print_briefly():
    assert repr(RESULT).startswith("<Result of 2 steps, not verified")
    assert str(RESULT.report).splitlines()[1].split() == ["2", "tile", "linalg.matmul", "by", "4"]
