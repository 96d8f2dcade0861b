import pytest
from support import applied, ops_named, recipe, refusal
from tiling.payloads import MM, function, matmul, named, placed

import transform_dsl as td
from transform_dsl.dialects.arith import constant_int

COUNT = """func.func @f(%low: index, %high: index) -> index {
  %step = arith.constant 3 : index
  %r = scf.for %i = %low to %high step %step iter_args(%sum = %low) -> index {
    %term = arith.muli %i, %high : index
    %next = arith.addi %sum, %term : index
    scf.yield %next : index
  }
  return %r : index
}"""


@pytest.mark.parametrize("front", ["true", "false"])
def test_peeling_keeps_every_range_even_an_empty_one(front):
    module = applied(recipe("match: {op: scf.for, as: loop}", f"peel: {{target: loop, front: {front}}}"), COUNT)
    assert len(ops_named(module, "scf.for")) == 2
    for low, high in [(0, 0), (5, 1), (5, 4), (1, 2), (-2, 7), (2, 10)]:
        assert td.run(module, low, high) == low + sum(i * high for i in range(low, high, 3))


def test_peel_makes_both_parts_static():
    steps = recipe(MM, "tile: {target: mm, sizes: [4], loops: [rows]}", "peel: {target: rows}")
    assert placed(applied(steps, matmul()), "linalg.matmul") == [(1, (4, 12)), (1, (2, 12))]


def test_peeling_an_even_loop_is_pointless():
    steps = recipe(MM, "tile: {target: mm, sizes: [5], loops: [rows]}", "peel: {target: rows}")
    assert "only full steps" in refusal(steps, matmul())


@pytest.mark.parametrize(
    ("dim", "text", "shapes"),
    [("m", matmul(), [(3, 12), (7, 12)]), ("k", matmul(), [(10, 12)] * 2), ("m", matmul(m="?"), [(None, 12)] * 2)],
)
def test_a_handle_holds_both_parts_of_a_split(dim, text, shapes):
    steps = recipe(MM, f"split: {{target: mm, dim: {dim}, at: 3}}", "generalize: {target: mm}")
    assert [shape for _, shape in placed(applied(steps, text), "linalg.generic")] == shapes


def test_a_split_outside_the_dim_is_pointless():
    assert "does not lie inside" in refusal(recipe(MM, "split: {target: mm, dim: m, at: 10}"), matmul())


def test_dim_names_follow_an_interchange():
    steps = recipe(MM, "interchange: {target: mm, order: [k, m]}", "tile: {target: mm, sizes: {n: 3}}")
    (op,) = ops_named(applied(steps, matmul()), "linalg.generic")
    assert (op.iterators, op.loop_shape) == (("reduction", "parallel", "parallel"), (7, 10, 3))


@pytest.mark.parametrize("text", [matmul(3, 4, 2), matmul("?", 2, "?")])
def test_to_loops(text):
    module = applied(recipe(MM, "to_loops: {target: mm}"), text)
    assert placed(module, "arith.mulf") == [(3, ())]
    assert not ops_named(module, "linalg.matmul")


def test_forall_to_for_keeps_the_handles_inside():
    steps = recipe(
        MM,
        "tile: {target: mm, threads: [2, 5], loops: [grid]}",
        "forall_to_for: {target: grid}",
        "generalize: {target: mm}",
    )
    module = applied(steps, matmul())
    assert [constant_int(loop.upper) for loop in ops_named(module, "scf.for")] == [2, 5]
    assert placed(module, "linalg.generic") == [(2, (5, None))]


def windowed(op, image, kernel, out, strides):
    op += f" {{strides = dense<{strides}> : tensor<{len(strides)}xi64>}}" if strides else ""
    return function(
        {"a": image, "w": kernel, "d": out}, named("r", op, [("a", image), ("w", kernel)], ("d", out)), ("r", out)
    )


@pytest.mark.parametrize(
    ("op", "shapes", "strides", "lower"),
    [
        ("conv_2d_nhwc_hwcf", ("2x2x7x3", "1x3x3x4", "2x1x3x4"), [3, 2], "conv_1d_nwc_wcf"),
        ("conv_2d_nchw_fchw", ("2x3x7x1", "4x3x3x1", "2x4x3x1"), [2, 1], "conv_1d_ncw_fcw"),
        ("depthwise_conv_2d_nhwc_hwc", ("1x1x5x3", "1x2x3", "1x1x4x3"), [1, 1], "depthwise_conv_1d_nwc_wc"),
        ("pooling_nhwc_max", ("1x1x6x3", "1x2", "1x1x3x3"), [1, 2], "pooling_nwc_max"),
        ("conv_3d_ndhwc_dhwcf", ("1x4x1x5x2", "2x1x2x2x3", "1x2x1x4x3"), [2, 1, 1], "conv_2d_nhwc_hwcf"),
        ("conv_2d", ("1x5", "1x2", "1x4"), [], "conv_1d"),
        ("conv_2d_nhwc_fhwc", ("2x1x5x3", "4x1x3x3", "2x1x3x4"), [1, 1], "generic"),
    ],
)
def test_decompose_drops_a_unit_window_dim(op, shapes, strides, lower):
    steps = recipe(f"match: {{op: linalg.{op}, as: op}}", "decompose: {target: op}")
    ((_, shape),) = placed(applied(steps, windowed(op, *shapes, strides)), f"linalg.{lower}")
    assert len(shape) == shapes[2].count("x")


def test_decompose_says_what_it_needs():
    steps = recipe("match: {op: linalg.conv_2d, as: op}", "decompose: {target: op}")
    assert "by 1 first" in refusal(steps, windowed("conv_2d", "3x5", "2x2", "2x4", []))
