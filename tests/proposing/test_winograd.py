"""What `propose` does with algebra on convolutional networks."""

import numpy as np
import pytest
from support import ROOT, ops_named

import transform_dsl as td
from transform_dsl.native.host import scheduling_for


def block(side, channels=32, window=3, stride=1):
    """An NHWC convolution with constant weights, whose result is squared."""
    weights = np.random.default_rng(0).standard_normal(window**2 * channels**2, np.float32)
    reach = (side - 1) * stride + window
    return td.parse_module(f"""!x = tensor<1x{reach}x{reach}x{channels}xf32>
    !w = tensor<{window}x{window}x{channels}x{channels}xf32>
    !y = tensor<1x{side}x{side}x{channels}xf32>
    func.func @f(%x: !x) -> !y {{
      %w = arith.constant dense<"0x{weights.tobytes().hex()}"> : !w
      %zero = arith.constant 0.0 : f32
      %e = tensor.empty() : !y
      %init = linalg.fill ins(%zero : f32) outs(%e : !y) -> !y
      %c = linalg.conv_2d_nhwc_hwcf {{strides = dense<{stride}> : tensor<2xi64>}} ins(%x, %w : !x, !w) outs(%init : !y) -> !y
      %r = linalg.square ins(%c : !y) outs(%e : !y) -> !y
      return %r : !y
    }}""")


@pytest.mark.parametrize(("isa", "side"), [("avx2", 24), ("avx2", 17), ("avx512", 23), ("neon", 23)])
def test_every_stage_is_vectorized(isa, side):
    module = block(side)
    with scheduling_for(isa):
        recipe = td.propose(module, algebraic=True)
        result = td.apply(recipe, module)
    assert "file: parts/winograd" in recipe.to_yaml()
    assert result.verdict.basis == "tested" and result.verdict.error < 3e-4
    assert ops_named(result.module, "vector.contract") and not ops_named(result.module, "linalg.generic")


@pytest.mark.parametrize(
    ("module", "algebraic"),
    [(block(24), False), (block(24, stride=2), True), (block(24, window=1), True), (block(1, channels=128), True)],
    ids=["not allowed", "strided", "no window", "bound by its weights"],
)
def test_other_layers_stay_direct(module, algebraic):
    with scheduling_for("avx2"):
        assert "winograd" not in td.propose(module, algebraic).to_yaml()


def test_batch_norms_are_folded_only_with_algebra():
    module = td.load_module(ROOT / "recipes/payloads/torch/conv_block.mlir")
    assert ["fold_scales" in td.propose(module, algebraic).to_yaml() for algebraic in (False, True)] == [False, True]
