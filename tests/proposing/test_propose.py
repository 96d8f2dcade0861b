"""A proposed recipe applies, is proved, and is an ordinary, short and repeatable recipe."""

import re
from itertools import pairwise

import kit
import numpy as np
import pytest
from support import ROOT, ops_named

import transform_dsl as td
from transform_dsl.native.host import scheduling_for
from transform_dsl.proposing.draft import Draft
from transform_dsl.proposing.layers import kinds_of_layer, layer_of
from transform_dsl.proposing.processor import target_processor

PAYLOADS = ROOT / "recipes/payloads"
ISAS = ["sse", "avx2", "avx512", "neon"]


def network(*widths, rows=40):
    def layers(x, *weights):
        for each in weights:
            x = td.elementwise(np.tanh, td.einsum("mk,kn->mn", x, each))
        return x

    return td.build(layers, (rows, widths[0]), *pairwise(widths))


@pytest.mark.parametrize("name", ["matmul_memrefs", "torch/mlp", "torch/attention", "torch/conv_block"])
def test_it_is_proved_and_leaves_no_product_scalar(name):
    module = td.load_module(PAYLOADS / f"{name}.mlir")
    before = str(module)
    result = td.apply(td.propose(module), module)
    assert result.verdict.basis == "proved"
    assert ops_named(result.module, "scf.forall")
    assert not re.search(r"linalg\.(batch_matmul|matmul|conv)", str(result.module))
    assert str(module) == before


def test_its_text_is_commented_repeatable_and_runs_from_any_folder(tmp_path):
    module = network(32, 48, 16)
    recipe = td.propose(module)
    text = recipe.to_yaml()
    assert text == td.propose(module).to_yaml()
    assert "# 2 products with m x n x k = 40x48x32, 40x16x48" in text
    (tmp_path / "mine.yaml").write_text(text)
    assert td.load_recipe(tmp_path / "mine.yaml") == recipe
    tuned = recipe.with_defaults({"layers_rows": 3})
    assert td.parse_recipe(tuned.to_yaml()).bind()["layers_rows"] == 3


def test_its_length_does_not_grow_with_the_layers():
    few, many = (td.propose(network(*[32] * count)) for count in (2, 12))
    assert len(few.steps) == len(many.steps)


def test_a_payload_with_nothing_to_schedule():
    module = td.parse_module("func.func @f(%x: f32) -> f32 { return %x : f32 }")
    assert td.apply(td.propose(module), module).verdict


@pytest.mark.parametrize("isa", ISAS)
def test_register_tiles_fit_and_hide_the_latency(isa):
    with scheduling_for(isa):
        processor, module = target_processor(), network(24, 70)
        assert td.apply(td.propose(module), module).verdict.basis == "proved"
    for height, width in [(1, 64), (49, 32), (128, 24), (1000, 1)]:
        rows, vectors = processor.best_tile(height, width)
        assert rows * vectors + vectors + 1 <= processor.registers
        assert min(rows, height) * min(vectors, width) >= 4


def test_the_conditions_of_a_kind_select_its_layers_alone():
    draft = Draft(network(8, 16, 24, 32, 40, 48, 16, 8), algebraic=False)
    kinds = kinds_of_layer(draft, {"kind": "contraction"}, lambda layer: layer["n"] % 16 or (layer["k"] > 8) or None)
    assert sum(len(kind.layers) for kind in kinds) == 6
    for kind in kinds:
        assert [layer_of(op, ["contraction"]) for op in draft.find(**kind.conditions)] == kind.layers


@pytest.mark.parametrize("theme", ["anything", "models"])
def test_random_payloads(theme):
    changed = 0
    for seed in range(8):
        text, inputs = kit.program(kit.THEMES[theme], seed)
        module = td.parse_module(text)
        result = td.apply(td.propose(module), module, inputs=inputs)
        assert result.verdict.status == "equal"
        changed += bool(result.report.functions)
    assert changed > 4


def test_a_block_that_is_refused_leaves_a_comment():
    draft = Draft(network(8, 8), algebraic=False)
    steps = "- match: {kind: contraction, as: mm}\n- tile: {target: mm, sizes: {k: 2}, loop: forall}"
    assert not draft.add("Split the sums.", steps)
    assert "# Left out: Split the sums. It was refused at step 2 (tile)" in draft.recipe().to_yaml()


def test_a_norm_is_not_fused_through_the_concat_of_a_class_token():
    module = td.parse_module("""func.func @f(%x: tensor<4x32xf32>) -> tensor<5x32xf32> {
      %token = arith.constant dense<0.5> : tensor<1x32xf32>
      %all = tensor.concat dim(0) %token, %x : (tensor<1x32xf32>, tensor<4x32xf32>) -> tensor<5x32xf32>
      %r = linalg.softmax dimension(1) ins(%all : tensor<5x32xf32>) outs(%all : tensor<5x32xf32>) -> tensor<5x32xf32>
      return %r : tensor<5x32xf32>
    }""")
    result = td.apply(td.propose(module), module)
    assert result.verdict.basis == "proved"
    assert [op.parent_op.name for op in ops_named(result.module, "tensor.concat")] == ["func.func"]
