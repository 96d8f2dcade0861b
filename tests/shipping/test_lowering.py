"""What recipes write, lowered by `mlir-opt` with `transform-dsl passes`, computes the payload's values."""

import ctypes
import re
import shutil

import numpy as np
import pytest
from kit.isolation import isolated_map
from support import HAS_MLIR, PAYLOADS, only_function, real_mlir

import transform_dsl as td
from transform_dsl.pipelines import lowering

pytestmark = pytest.mark.skipif(not HAS_MLIR, reason="needs mlir-opt")

SOFTMAX = """func.func @f(%x: tensor<5x37xf32>) -> tensor<5x37xf32> {
  %r = linalg.softmax dimension(1) ins(%x : tensor<5x37xf32>) outs(%x : tensor<5x37xf32>) -> tensor<5x37xf32>
  return %r : tensor<5x37xf32>
}"""
PRODUCT, ODD = lambda a, b: a @ b, [(13, 7), (7, 35)]
MATCH = "match: {kind: contraction, as: mm}"


def blend(a, b):
    return td.elementwise(lambda x, y: np.tanh(x) * y, a, b)


def lowered(module):
    return real_mlir.tool("mlir-translate", real_mlir.opt(str(module), f"--pass-pipeline={td.lowering_pipeline()}"), "--mlir-to-llvmir")  # fmt: skip


def assert_right_through_mlir(recipe, module, shapes):
    recipe = td.parse_recipe(f"version: 1\nallow_noop: true\nsteps: [{recipe}]") if ":" in recipe else td.load_recipe(recipe)  # fmt: skip
    inputs = [np.random.default_rng(i).standard_normal(shape, "f4") for i, shape in enumerate(shapes)]
    want, text = td.run(module, *inputs), lowered(td.apply(recipe, module, verify="none").module)

    def call(result):
        engine = real_mlir.jit(text)
        function = ctypes.CFUNCTYPE(None)(engine.get_function_address(f"_mlir_ciface_{only_function(module).symbol}"))
        function(*(ctypes.byref(real_mlir.describe(array)) for array in (*inputs, result)))
        return result

    np.testing.assert_allclose(isolated_map(call, [np.zeros_like(want)])[0], want, rtol=1e-4, atol=1e-4)
    assert "@memrefCopy" not in text  # it is slow, and needs MLIR's runtime library


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    ("recipe", "function", "shapes"),
    [("matmul", PRODUCT, ODD), (f"{MATCH}, pack: {{target: mm, sizes: [4, 8, 2]}}", PRODUCT, ODD),
     (f"{MATCH}, tile: {{target: mm, sizes: [4, 8, 2], loop: for}}, pad: {{target: mm}}", PRODUCT, ODD),
     ("elementwise", blend, [(3, 5, 37)] * 2)],
    ids=["matmul", "pack", "pad", "elementwise"],
)  # fmt: skip
def test_ragged_and_dynamic_sizes(recipe, function, shapes, dynamic):
    module = td.build(function, *([None] * len(shape) if dynamic else shape for shape in shapes))
    assert_right_through_mlir(recipe, module, shapes)


@pytest.mark.parametrize("stated", [(None, None, 7), (None, 7)], ids=str)
def test_short_rows_of_dynamic_count(stated):
    assert_right_through_mlir("elementwise", td.build(blend, stated, stated), [[size or 3 for size in stated]] * 2)


@pytest.mark.parametrize("recipe", ["softmax", "cse: {}"])
def test_softmax(recipe):
    assert_right_through_mlir(recipe, td.parse_module(SOFTMAX), [(5, 37)])


@pytest.mark.parametrize("name", ["conv_block", "attention", "mlp_dynamic_batch"])
def test_models(name):
    payload = PAYLOADS / "torch" / f"{name}.mlir"
    assert_right_through_mlir("model", td.load_module(payload), [np.load(payload.with_suffix(".npz"))["input"].shape])


def test_whole_tiles_have_no_masks():
    module = td.apply(td.load_recipe("matmul"), td.build(PRODUCT, (23, 8), (8, 192)), {"rows": 6}, verify="none").module
    assert "create_mask" in str(module)
    masks = re.findall(r"call .*@llvm.masked.(?:load|store).*<\d+ x i1> (\S+)", lowered(module))
    assert not [mask for mask in masks if mask.startswith("%")]


def test_the_package_may_lie_in_an_odd_folder(tmp_path, monkeypatch):
    (folder := tmp_path / "my files, (old)").mkdir()
    shutil.copy(lowering.__file__.replace(".py", ".mlir"), folder)
    monkeypatch.setattr(lowering, "__file__", str(folder / "lowering.py"))
    assert "_mlir_ciface_f" in lowered(SOFTMAX)
