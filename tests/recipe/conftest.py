from textwrap import dedent, indent

import pytest

import transform_dsl as td
from transform_dsl.recipe import run_recipe

LAYER = """
#id = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
func.func @layer(%a: tensor<8x12xf32>, %b: tensor<12x16xf32>) -> tensor<8xf32> {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<8x16xf32>
  %init = linalg.fill ins(%zero : f32) outs(%e : tensor<8x16xf32>) -> tensor<8x16xf32>
  %mm = linalg.matmul ins(%a, %b : tensor<8x12xf32>, tensor<12x16xf32>) outs(%init : tensor<8x16xf32>) -> tensor<8x16xf32>
  %relu = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]} ins(%mm : tensor<8x16xf32>) outs(%e : tensor<8x16xf32>) attrs = {stage = 1, hot} {
  ^bb0(%x: f32, %o: f32):
    %m = arith.maximumf %x, %zero : f32
    linalg.yield %m : f32
  } -> tensor<8x16xf32>
  %r = tensor.empty() : tensor<8xf32>
  %rows = linalg.fill ins(%zero : f32) outs(%r : tensor<8xf32>) -> tensor<8xf32>
  %sum = linalg.generic {indexing_maps = [#id, #row], iterator_types = ["parallel", "reduction"]} ins(%relu : tensor<8x16xf32>) outs(%rows : tensor<8xf32>) attrs = {stage = 2} {
  ^bb0(%x: f32, %o: f32):
    %s = arith.addf %x, %o : f32
    linalg.yield %s : f32
  } -> tensor<8xf32>
  return %sum : tensor<8xf32>
}
func.func @scale(%v: tensor<?xi32>) -> tensor<?xi32> {
  %square = linalg.mul ins(%v, %v : tensor<?xi32>, tensor<?xi32>) outs(%v : tensor<?xi32>) -> tensor<?xi32>
  return %square : tensor<?xi32>
}
"""


@pytest.fixture
def layer():
    """Two functions: fill, matmul, ReLU, fill and row sum on lines 7, 8, 9, 15 and 16; and a dynamic multiply."""
    return td.parse_module(LAYER, "layer.mlir")


@pytest.fixture
def recipe_of():
    """A recipe from its steps, the first of which is on line 3."""

    def parse(steps, head=""):
        return td.parse_recipe(
            "version: 1\nsteps:\n" + indent(dedent(steps).strip("\n"), "  ") + "\n" + dedent(head), "r.yaml"
        )

    return parse


class Run:
    def __init__(self, recipe, module, params):
        self.module = module.clone()
        self.report = run_recipe(recipe, self.module, params, lambda _, handles: setattr(self, "handles", handles))

    def names(self, handle):
        return [op.name for op in self.handles[handle]]

    def lines(self, handle):
        return [op.location.line for op in self.handles[handle]]

    def dims(self, handle):
        return self.handles.dims(self.handles[handle][0])


@pytest.fixture
def run(layer, recipe_of):
    """Run steps on the layer, and look at the handles that are left."""
    return lambda steps, head="", **params: Run(recipe_of(steps, head), layer, params)


@pytest.fixture
def failure(run):
    def message(steps, head="", **params):
        with pytest.raises((td.BadInput, td.Refused)) as caught:
            run(steps, head, **params)
        return str(caught.value)

    return message
