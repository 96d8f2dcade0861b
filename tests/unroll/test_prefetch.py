import numpy as np
import pytest
from support import applied, ops_named, recipe, refusal

import transform_dsl as td
from transform_dsl.analysis.bounds import known_value
from transform_dsl.analysis.symbolic import Term, expression
from transform_dsl.analysis.work import enclosing_loops

WEIGHTS = np.random.default_rng(0).standard_normal((64, 48), np.float32)
LAYER = f"""func.func @f(%a: tensor<24x64xf32>, %c: tensor<24x48xf32>) -> tensor<24x48xf32> {{
  %w = arith.constant dense<"0x{WEIGHTS.tobytes().hex()}"> : tensor<64x48xf32>
  %r = linalg.matmul ins(%a, %w : tensor<24x64xf32>, tensor<64x48xf32>) outs(%c : tensor<24x48xf32>) -> tensor<24x48xf32>
  return %r : tensor<24x48xf32>
}}"""
PANELS = (
    "match: {kind: contraction, as: mm}",
    "include: {file: parts/products, inputs: {products: mm}, params: {rows: 6, cols: 16, panels: 1}}",
)


def test_the_steps_of_a_task_cover_the_next_panel():
    (hint,) = ops_named(applied(recipe(*PANELS, "prefetch: {}"), LAYER), "memref.prefetch")
    depth, panel, rows, task = (Term(loop.inductions[-1]) for loop in enclosing_loops(hint))
    position = expression(hint.indices[0])

    def at(*values):
        known = dict(zip((task, rows, depth, panel), map(expression, (*values, 0))))
        return known_value(position.substitute(lambda leaf: known.get(leaf, leaf)))

    assert [at(1, row, k) for row in range(0, 24, 6) for k in range(64)] == list(range(2 * 64 * 16, 3 * 64 * 16, 4))


def test_the_kernel_prefetches_past_the_last_panel_unharmed():
    pytest.importorskip("llvmlite")
    kernel = td.compile(applied(recipe(*PANELS, "prefetch: {}"), LAYER))
    a, c = np.ones((24, 64), np.float32), np.zeros((24, 48), np.float32)
    np.testing.assert_allclose(kernel(a, c), a @ WEIGHTS, atol=1e-4)
    assert "llvm.prefetch" in kernel.llvm_ir


def test_a_loop_that_has_prefetches_gets_no_more():
    assert "prefetch" in str(refusal(recipe(*PANELS, "prefetch: {}", "prefetch: {}"), LAYER))


def test_weights_that_are_read_once_are_left_to_the_processor():
    assert "prefetch" in str(refusal(recipe(*PANELS, "prefetch: {}"), LAYER.replace("<24x", "<6x")))


def test_an_unrolled_step_fetches_several_lines():
    unrolled = PANELS[1].replace("panels: 1", "panels: 1, unroll: 16")
    assert len(ops_named(applied(recipe(PANELS[0], unrolled, "prefetch: {}"), LAYER), "memref.prefetch")) == 4
