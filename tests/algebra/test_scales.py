"""Folding batch norms and other scales into weights."""

import numpy as np
import pytest
from support import ROOT, ops_named, recipe, refusal

import transform_dsl as td

STEPS = "match: {kind: [contraction, convolution], as: layer}", "fold_scales: {target: layer}", "fold_constants: {}"
WEIGHTS = "arith.constant dense<[[1.0, 2.0], [3.0, -4.0]]> : !m"
ZEROS = "linalg.fill ins(%zero : f32) outs(%e : !m) -> !m"


def layer(*body, along="n", weights=WEIGHTS, init=ZEROS, returned="%r"):
    """x @ weights, and then the body: %v0 is the product, and %s is 2 or 4 by the dim `along`."""
    lines = "\n".join(f"%v{count} = arith.{line} : f32" for count, line in enumerate(body, 1))
    types = ", ".join("!m" for _ in returned.split(","))
    return f"""!m = tensor<2x2xf32>
    func.func @f(%x: !m) -> ({types}) {{
      %zero = arith.constant 0.0 : f32
      %scales = arith.constant dense<[2.0, 4.0]> : tensor<2xf32>
      %e = tensor.empty() : !m
      %w = {weights}
      %init = {init}
      %p = linalg.matmul ins(%x, %w : !m, !m) outs(%init : !m) -> !m
      %r = linalg.generic {{
          indexing_maps = [affine_map<(m, n) -> (m, n)>, affine_map<(m, n) -> ({along})>, affine_map<(m, n) -> (m, n)>],
          iterator_types = ["parallel", "parallel"]}} ins(%p, %scales : !m, tensor<2xf32>) outs(%e : !m) {{
        ^bb0(%v0: f32, %s: f32, %out: f32):
          {lines}
          linalg.yield %v{len(body)} : f32
      }} -> !m
      return {returned} : {types}
    }}"""


def folded(module):
    result = td.apply(td.parse_recipe(recipe(*STEPS, "canonicalize: {}")), module)
    assert result.verdict.basis == "tested" and result.verdict.error < 1e-5
    return result.module


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (["subf %v0, %s", "mulf %s, %v1"], [[-2, -8], [2, -32]]),
        (["subf %s, %v0"], [[1, 2], [-1, 8]]),
        (["mulf %s, %s", "divf %v0, %v1", "negf %v2"], [[-0.25, -0.125], [-0.75, 0.25]]),
    ],
)
def test_no_op_is_left_after_the_product(body, expected):
    module = folded(td.parse_module(layer(*body)))
    (returned,) = ops_named(module, "func.return")
    assert returned.operands[0].producer.name == "linalg.matmul"
    assert td.run(module, np.eye(2, dtype=np.float32)).tolist() == expected


def test_the_rest_of_a_body_stays():
    module = folded(td.parse_module(layer("mulf %v0, %s", "maximumf %v1, %zero", "addf %v2, %s")))
    assert str(module).count("arith.mulf") == 0
    assert td.run(module, np.eye(2, dtype=np.float32)).tolist() == [[4, 12], [8, 4]]


def test_pytorchs_batch_norm_joins_the_bias():
    text = str(folded(td.load_module(ROOT / "recipes/payloads/torch/conv_block.mlir")))
    assert "arith.mulf" not in text and "arith.subf" not in text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (layer("mulf %v0, %s", along="m"), "no input of linalg.matmul is a constant whose channels are scaled"),
        (layer("addf %v0, %s"), "no input"),
        (layer("divf %s, %v0"), "no input"),
        (layer("mulf %v0, %s", "addf %v1, %v0"), "no input"),
        (layer("mulf %v0, %s", returned="%r, %p"), "no input"),
        (layer("mulf %v0, %s", weights="arith.negf %x : !m"), "no input"),
        (layer("mulf %v0, %s", init="arith.negf %x : !m"), "the init of linalg.matmul is not a fill"),
        (layer("mulf %v0, %s").replace("f32", "f16"), "sums in f16"),
    ],
    ids=["by row", "no scale", "reciprocal", "used twice", "other user", "run-time weights", "init", "half"],
)
def test_refusals(text, cause):
    assert cause in str(refusal(recipe(*STEPS), text))
