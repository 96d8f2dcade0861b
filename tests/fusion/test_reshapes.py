import pytest
from kit.writer import generic
from support import TRAPS, applied, ops_named, recipe, refusal

FLAT, GRID, CUBE = "tensor<24xf32>", "tensor<6x4xf32>", "tensor<2x3x4xf32>"
PLUS_INDEX = """%i = linalg.index 0 : index
    %c = arith.index_cast %i : index to i32
    %f = arith.sitofp %c : i32 to f32
    %n = arith.addf %x0, %f : f32
    linalg.yield %n : f32"""
SUM = "%n = arith.addf %x0, %o0 : f32\n linalg.yield %n : f32"


def by(how):
    return recipe(f"fuse_reshapes: {{by: {how}}}")


def collapse(dims=()):
    return recipe("match: {kind: structured, as: op}", f"collapse: {{target: op, dims: {list(dims)}}}")


def reshapes(module):
    return [op.name for op in module.walk() if op.name.endswith("_shape")]


def loop_shapes(module):
    return [op.loop_shape for op in ops_named(module, "linalg.generic")]


def between_reshapes(outer, inner, there, back, indices):
    return f"""func.func @f(%x: {outer}) -> {outer} {{
      %a = {there.format("%x")} : {outer} into {inner}
      %e = tensor.empty() : {inner}
      {generic("%b", [("%a", inner, ", ".join(indices))], [("%e", inner, ", ".join(indices))], PLUS_INDEX, indices)}
      %c = {back.format("%b")} : {inner} into {outer}
      return %c : {outer}
    }}"""


MERGE = "tensor.collapse_shape {} [[0, 1], [2]]"
SPLIT = "tensor.expand_shape {} [[0, 1], [2]] output_shape [2, 3, 4]"


def test_expansion_cancels_the_reshapes_round_an_op():
    module = applied(by("expansion"), between_reshapes(CUBE, GRID, MERGE, SPLIT, "ij"))
    assert (reshapes(module), loop_shapes(module)) == ([], [(2, 3, 4)])


def test_collapsing_cancels_the_reshapes_round_an_op():
    module = applied(by("collapsing"), between_reshapes(GRID, CUBE, SPLIT, MERGE, "ijk"))
    assert (reshapes(module), loop_shapes(module)) == ([], [(6, 4)])


def test_an_expanded_transpose_keeps_its_name_and_direction():
    module = applied(by("expansion"), (TRAPS / "reshape_fusion_transpose" / "before.mlir").read_text())
    (transpose,) = ops_named(module, "linalg.transpose")
    assert transpose.maps[0].projected_dims == (1, 2, 0)


def test_an_op_waits_for_sizes_that_are_computed_after_it():
    rows, cube = "tensor<?x4xf32>", "tensor<?x2x4xf32>"
    text = f"""func.func @f(%x: {rows}) -> {cube} {{
      {generic("%a", [("%x", rows, "i, j")], [("%x", rows, "i, j")], PLUS_INDEX)}
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : index
      %rows = tensor.dim %x, %c0 : {rows}
      %half = arith.divsi %rows, %c2 : index
      %b = tensor.expand_shape %a [[0, 1], [2]] output_shape [%half, 2, 4] : {rows} into {cube}
      return %b : {cube}
    }}"""
    assert loop_shapes(applied(by("expansion"), text)) == [(None, 2, 4)]


def test_a_target_keeps_other_ops_as_they_are():
    ops = [
        generic(new, [(old, GRID, "i, j")], [(old, GRID, "i, j")], PLUS_INDEX)
        for old, new in (("%a", "%b"), ("%b", "%c"))
    ]
    text = f"""func.func @f(%x: {CUBE}) -> {GRID} {{
      %a = {MERGE.format("%x")} : {CUBE} into {GRID}
      {"".join(ops)}
      return %c : {GRID}
    }}"""
    steps = recipe("match: {op: linalg.generic, index: 0, as: first}", "fuse_reshapes: {target: first}")
    assert loop_shapes(applied(steps, text)) == [(2, 3, 4), (6, 4)]
    assert loop_shapes(applied(by("expansion"), text)) == [(2, 3, 4), (2, 3, 4)]


def padded_after_collapse(low, padded):
    return f"""func.func @f(%x: {CUBE}, %v: f32) -> {padded} {{
      %a = {MERGE.format("%x")} : {CUBE} into {GRID}
      %b = tensor.pad %a nofold low{low} high[0, 0] {{ ^bb0(%i: index, %j: index): tensor.yield %v : f32 }} : {GRID} to {padded}
      return %b : {padded}
    }}"""


def test_a_pad_swaps_with_a_reshape_of_other_dims():
    (pad,) = ops_named(applied(by("expansion"), padded_after_collapse([0, 1], "tensor<6x5xf32>")), "tensor.pad")
    assert (pad.type.shape, pad.nofold) == ((2, 3, 5), True)
    assert "pads a dim" in refusal(by("expansion"), padded_after_collapse([1, 0], "tensor<7x4xf32>"))


def summed(source, indices, result, kept, reduced):
    op = generic("%r", [("%x", source, indices)], [("%init", result, kept)], SUM, "ijk", reduced)
    return f"func.func @f(%x: {source}, %init: {result}) -> {result} {{ {op} return %r : {result} }}"


def test_collapse_merges_reduction_loops():
    module = applied(collapse([1, 2]), summed(CUBE, "i, j, k", "tensor<2xf32>", "i", "jk"))
    assert loop_shapes(module) == [(2, 12)]


def test_collapse_recovers_indices_from_dynamic_sizes():
    cube = "tensor<?x?x3xf32>"
    op = generic("%r", [("%x", cube, "k, i, j")], [("%x", cube, "k, i, j")], PLUS_INDEX, "ijk")
    assert loop_shapes(applied(collapse(), f"func.func @f(%x: {cube}) -> {cube} {{ {op} return %r : {cube} }}")) == [
        (None,)
    ]


def test_collapse_keeps_the_name_of_an_elementwise_op():
    text = f"""func.func @f(%x: {CUBE}) -> {CUBE} {{
      %r = linalg.abs ins(%x : {CUBE}) outs(%x : {CUBE}) -> {CUBE}
      return %r : {CUBE}
    }}"""
    assert str(ops_named(applied(collapse(), text), "linalg.abs")[0].result.type) == FLAT


@pytest.mark.parametrize(
    ("dims", "reason"),
    [
        ([0, 1], "not all parallel or all reductions"),
        ([2, 1], "order of accumulation"),
        ([1, 1], "not distinct loops"),
    ],
)
def test_collapse_refuses(dims, reason):
    assert reason in refusal(collapse(dims), summed(CUBE, "i, j, k", "tensor<2xf32>", "i", "jk"))


def test_collapse_refuses_loops_that_an_operand_stores_apart():
    assert "side by side" in refusal(collapse([0, 1]), summed(CUBE, "i, k, j", "tensor<2x4xf32>", "i, j", "k"))


def test_a_tensor_read_with_and_without_a_unit_dim_gains_it_once():
    batch = "tensor<1x6x4xf32>"
    difference = "%n = arith.subf %x0, %x1 : f32\n linalg.yield %n : f32"
    text = f"""func.func @f(%x: {GRID}, %init: {batch}) -> {batch} {{
      {generic("%a", [("%x", GRID, "i, j")], [("%x", GRID, "i, j")], PLUS_INDEX)}
      %b = tensor.expand_shape %a [[0, 1], [2]] output_shape [1, 6, 4] : {GRID} into {batch}
      {generic("%c", [("%b", batch, "b, i, j"), ("%a", GRID, "i, j")], [("%init", batch, "b, i, j")], difference, "bij")}
      return %c : {batch}
    }}"""
    assert loop_shapes(applied(by("expansion"), text)) == [(1, 6, 4), (1, 6, 4)]
