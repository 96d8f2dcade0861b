"""torch-mlir's scan, scatter and sort: in both back ends against NumPy, and under the proof."""

import numpy as np
import pytest

import transform_dsl as td
from transform_dsl.execute import Fault

BACK_ENDS = pytest.mark.parametrize("run", [td.run, lambda module, *inputs: td.compile(module)(*inputs)])


def scan(dim=1, inclusive="true", op="arith.subi", shape="?x?"):
    return f"""func.func @f(%x: tensor<{shape}xi32>, %t: tensor<?xi32>) -> (tensor<{shape}xi32>, tensor<?xi32>) {{
      %r:2 = tm_tensor.scan dimension({dim}) inclusive({inclusive}) ins(%x : tensor<{shape}xi32>)
          outs(%x, %t : tensor<{shape}xi32>, tensor<?xi32>) {{
        ^bb0(%before: i32, %next: i32):
          %y = {op} %before, %next : i32
          tm_tensor.yield %y : i32
      }} -> tensor<{shape}xi32>, tensor<?xi32>
      return %r#0, %r#1 : tensor<{shape}xi32>, tensor<?xi32>
    }}"""


def scatter(dims="0", updates="?x1x3", op="arith.subi"):
    indices = f"tensor<?x{dims.count(',') + 1}xi64>"
    return f"""func.func @f(%u: tensor<{updates}xi32>, %i: {indices}, %x: tensor<4x3xi32>) -> tensor<4x3xi32> {{
      %r = tm_tensor.scatter {{dimension_map = array<i64: {dims}>}} unique_indices(false)
          ins(%u, %i : tensor<{updates}xi32>, {indices}) outs(%x : tensor<4x3xi32>) {{
        ^bb0(%new: i32, %old: i32):
          %y = {op} %new, %old : i32
          tm_tensor.yield %y : i32
      }} -> tensor<4x3xi32>
      return %r : tensor<4x3xi32>
    }}"""


def sort(dim=1, predicate="ole", shape="?x?"):
    types = f"tensor<{shape}xf32>, tensor<{shape}xi64>"
    return f"""func.func @f(%x: tensor<{shape}xf32>, %i: tensor<{shape}xi64>) -> ({types}) {{
      %r:2 = tm_tensor.sort dimension({dim}) outs(%x, %i : {types}) {{
        ^bb0(%a: f32, %b: f32, %c: i64, %d: i64):
          %y = arith.cmpf {predicate}, %a, %b : f32
          tm_tensor.yield %y : i1
      }} -> {types}
      return %r#0, %r#1 : {types}
    }}"""


def numbers(*shape, most=9):
    return np.random.default_rng(0).integers(0, most, shape, np.int32)


@BACK_ENDS
@pytest.mark.parametrize("dim", [0, 1])
def test_a_scan_combines_each_element_with_the_result_before_it(run, dim):
    x = numbers(3, 5)
    start = numbers(x.shape[1 - dim]) + 20
    for inclusive, terms in ("true", x), ("false", np.insert(x, 0, start, dim).take(range(x.shape[dim]), dim)):
        scanned, last = run(td.parse_module(scan(dim, inclusive)), x, start)
        np.testing.assert_array_equal(scanned, np.subtract.accumulate(terms, dim))
        np.testing.assert_array_equal(last, scanned.take(-1, dim))


@BACK_ENDS
@pytest.mark.parametrize(
    ("dims", "updates", "window", "corners"),
    [
        ("0", "?x1x3", (1, 3), [[2], [0], [2], [2], [3]]),
        ("1, 0", "?", (), [[2, 3], [0, 1], [2, 3]]),
        ("0", "?x2x3", (2, 3), [[1], [1], [0], [2]]),  # slices that overlap in part
    ],
)
def test_a_scatter_applies_its_updates_in_order(run, dims, updates, window, corners):
    slices, x = numbers(len(corners), *window), numbers(4, 3) + 50
    want, (rows, columns) = x.copy(), window or (1, 1)
    for piece, (*column, row) in zip(slices, corners):
        place = np.s_[row : row + rows, sum(column) : sum(column) + columns]
        want[place] = piece - want[place]
    np.testing.assert_array_equal(run(td.parse_module(scatter(dims, updates)), slices, np.int64(corners), x), want)


@BACK_ENDS
@pytest.mark.parametrize("row", [-1, 4])
def test_a_scatter_out_of_bounds_is_a_fault(run, row):
    with pytest.raises(Fault, match="out of bounds"):
        run(td.parse_module(scatter()), numbers(1, 1, 3), np.int64([[row]]), numbers(4, 3))


@BACK_ENDS
@pytest.mark.parametrize(("dim", "predicate", "sign"), [(1, "ole", 1), (0, "oge", -1)])
def test_a_sort_is_stable(run, dim, predicate, sign):
    module = td.parse_module(sort(dim, predicate))
    for shape in (13, 21), (1, 8), (0, 2):
        x = np.float32(numbers(*shape, most=5))
        values, order = run(module, x, np.indices(shape)[dim])
        np.testing.assert_array_equal(order, np.argsort(sign * x, dim, kind="stable"))
        np.testing.assert_array_equal(values, np.take_along_axis(x, order, dim))


def test_the_back_ends_give_nan_one_place():
    module, x = td.parse_module(sort()), np.float32([[3, np.nan, 1, 2, np.nan, 0, 7]])
    np.testing.assert_equal(td.compile(module)(x, np.indices(x.shape)[1]), td.run(module, x, np.indices(x.shape)[1]))


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (scan(shape="3x5").replace("?", "3"), "%before, %next :", "%next, %before :"),
        (scan(shape="3x5").replace("?", "3"), "inclusive(true)", "inclusive(false)"),
        (scatter().replace("?", "2"), "arith.subi", "arith.addi"),
        (sort(shape="4x4"), "ole", "oge"),
        (sort(shape="4x4"), "dimension(1)", "dimension(0)"),
    ],
)
def test_the_proof_covers_the_body_and_the_properties(text, old, new):
    module = td.parse_module(text)
    assert str(td.parse_module(str(module))) == str(module)
    with_dead_op = td.parse_module(text.replace("%y =", "%unused = arith.constant 1 : i8\n%y ="))
    assert td.verify(module, with_dead_op).basis == "proved"
    assert td.verify(module, td.parse_module(text.replace(old, new))).status == "different"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (scan(dim=2), r"has the dimension \[2\], but there are 2 dims"),
        (scatter(updates="?x1x1x3"), "not a list of slices"),
        (scatter().replace("i64: 0", "i64: 0, 1"), "needs rows of 2 integers"),
        (sort().replace(", %c: i64, %d: i64", ""), "has a block with the arguments"),
    ],
)
def test_a_malformed_op_is_bad_input(text, cause):
    with pytest.raises(td.BadInput, match=cause):
        td.parse_module(text)
