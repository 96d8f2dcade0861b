"""`fuse_consumer` with `borders`: a forall fills the borders of a pad itself."""

import pytest
from support import applied, ops_named, recipe, refusal

PADDED = """func.func @f(%x: tensor<{rows}x6xf32>, %value: f32) -> tensor<{padded}x9xf32> {{
  %y = linalg.exp ins(%x : tensor<{rows}x6xf32>) outs(%x : tensor<{rows}x6xf32>) -> tensor<{rows}x6xf32>
  %p = tensor.pad %y low[2, 0] high[1, 3] {{
  ^bb0(%i: index, %j: index):
    tensor.yield %value : f32
  }} : tensor<{rows}x6xf32> to tensor<{padded}x9xf32>
  return %p : tensor<{padded}x9xf32>
}}"""


def fusing(sizes):
    return recipe(
        "match: {op: linalg.exp, as: map}",
        "match: {op: tensor.pad, as: pad}",
        f"tile: {{target: map, sizes: {sizes}, loop: forall}}",
        "fuse_consumer: {target: pad, borders: true}",
    )


@pytest.mark.parametrize("sizes", [[1, 1], [3, 0], [2, 4], [9, 5]])
def test_nothing_is_filled_before_the_loop(sizes):
    module = applied(fusing(sizes), PADDED.format(rows=7, padded=10))
    (loop,), (pad,) = ops_named(module, "scf.forall"), ops_named(module, "tensor.pad")
    assert loop.contains(pad)
    assert [init.owner.name for init in loop.inits] == ["tensor.empty"]


def test_a_dim_that_may_be_empty_is_refused():
    assert "may be empty" in str(refusal(fusing([3, 0]), PADDED.format(rows="?", padded="?")))
