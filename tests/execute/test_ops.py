"""What each op computes, which of its elements are undefined, and when it faults."""

import numpy as np
import pytest

from transform_dsl.execute import Fault

GRID = np.arange(12, dtype=np.int32).reshape(3, 4)
ROWS = "tensor<?x?xi32>"


def function(body, result):
    """A function of %t, a dynamic matrix, and the index %n, that returns %r."""
    constants = "\n".join(f"%c{i} = arith.constant {i} : index" for i in range(4))
    return f"""func.func @f(%t: {ROWS}, %n: index) -> {result} {{
      {constants}
      %nine = arith.constant 9 : i32
      %poison = ub.poison : i32
      %v = vector.transfer_read %t[%c0, %c0], %poison : {ROWS}, vector<2x3xi32>
      %row = vector.extract %v[1] : vector<3xi32> from vector<2x3xi32>
      %mask = vector.create_mask %c1, %n : vector<2x3xi1>
      {body}
      return %r : {result}
    }}"""


def generic(maps, iterators, init, body):
    maps = ", ".join(f"affine_map<(i, j) -> ({results})>" for results in maps)
    return f"""%init = arith.constant dense<0> : {init}
      %r = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel", "{iterators}"]}} ins(%t : {ROWS}) outs(%init : {init}) {{
      ^bb0(%x: i32, %acc: i32):
        {body}
        linalg.yield %y : i32
      }} -> {init}"""


SUM = "%y = arith.addi %acc, %x : i32"
PACKED = "%e = tensor.empty(%n) : tensor<3x?x3xi32>\n%r = linalg.pack %t {} inner_dims_pos = [1] inner_tiles = [3] into %e : tensor<?x?xi32> -> tensor<3x?x3xi32>"
GUARDED = """%r = tensor.generate {
  ^bb0(%i: index):
    %inside = arith.cmpi ult, %i, %c3 : index
    %y = scf.if %inside -> i32 {
      %x = tensor.extract %t[%i, %n] : tensor<?x?xi32>
      scf.yield %x : i32
    } else {
      scf.yield %nine : i32
    }
    tensor.yield %y : i32
  } : tensor<5xi32>"""

# With GRID for %t and 2 for %n.
VALUES = {
    "reversed slice": ("%r = tensor.extract_slice %t[1, 3] [1, 2] [1, -2] : tensor<?x?xi32> to tensor<2xi32>", "tensor<2xi32>", [7, 5]),
    "empty slice": ("%r = tensor.extract_slice %t[3, 0] [%c0, 1] [1, 1] : tensor<?x?xi32> to tensor<?xi32>", "tensor<?xi32>", []),
    "partly defined": ("%e = tensor.empty() : tensor<3xi32>\n%r = tensor.insert %nine into %e[%n] : tensor<3xi32>", "tensor<3xi32>", [None, None, 9]),
    "padding pack": (PACKED.format("padding_value(%nine : i32)"), "tensor<3x?x3xi32>", [[[0, 1, 2], [3, 9, 9]], [[4, 5, 6], [7, 9, 9]], [[8, 9, 10], [11, 9, 9]]]),
    "cropping unpack": ("%e = tensor.empty() : tensor<7xi32>\n%s = tensor.extract_slice %t[0, 0] [2, 4] [1, 1] : tensor<?x?xi32> to tensor<2x4xi32>\n%r = linalg.unpack %s inner_dims_pos = [0] inner_tiles = [4] into %e : tensor<2x4xi32> -> tensor<7xi32>", "tensor<7xi32>", [0, 1, 2, 3, 4, 5, 6]),
    "pad by index": ("%s = tensor.extract_slice %t[1, 0] [1, 2] [1, 1] : tensor<?x?xi32> to tensor<2xi32>\n%r = tensor.pad %s low[1] high[%n] { ^bb0(%i: index):\n%y = arith.index_cast %i : index to i32\ntensor.yield %y : i32 } : tensor<2xi32> to tensor<?xi32>", "tensor<?xi32>", [0, 4, 5, 3, 4]),
    "guarded extract": (GUARDED, "tensor<5xi32>", [2, 6, 10, 9, 9]),
    "concat": ("%a = tensor.from_elements %nine, %poison : tensor<2xi32>\n%b = tensor.splat %nine[%c1] : tensor<?xi32>\n%r = tensor.concat dim(0) %a, %b : (tensor<2xi32>, tensor<?xi32>) -> tensor<?xi32>", "tensor<?xi32>", [9, None, 9]),
    "reshape": ("%s = arith.constant dense<[2, 6]> : tensor<2xindex>\n%r = tensor.reshape %t(%s) : (tensor<?x?xi32>, tensor<2xindex>) -> tensor<?x?xi32>", ROWS, [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11]]),
    "tensor gather": ("%s = tensor.cast %t : tensor<?x?xi32> to tensor<3x4xi32>\n%i = arith.constant dense<[[3], [0]]> : tensor<2x1xindex>\n%r = tensor.gather %s[%i] gather_dims([1]) : (tensor<3x4xi32>, tensor<2x1xindex>) -> tensor<2x3xi32>", "tensor<2x3xi32>", [[3, 7, 11], [0, 4, 8]]),
    "tensor scatter": ("%s = arith.constant dense<[7, 8]> : tensor<2xi32>\n%e = tensor.empty() : tensor<3xi32>\n%i = arith.constant dense<[[2], [0]]> : tensor<2x1xi32>\n%r = tensor.scatter %s into %e[%i] scatter_dims([0]) unique : (tensor<2xi32>, tensor<3xi32>, tensor<2x1xi32>) -> tensor<3xi32>", "tensor<3xi32>", [8, None, 7]),
    "overlapping output": (generic(["i, j", "i, j floordiv 2"], "reduction", "tensor<3x3xi32>", SUM), "tensor<3x3xi32>", [[1, 5, 0], [9, 13, 0], [17, 21, 0]]),
    "ordered reduction": (generic(["i, j", "i"], "reduction", "tensor<3xi32>", "%y = arith.subi %x, %acc : i32"), "tensor<3xi32>", [2, 2, 2]),
    "last element wins": (generic(["i, j", "i"], "reduction", "tensor<3xi32>", "%y = arith.addi %x, %x : i32"), "tensor<3xi32>", [6, 14, 22]),
    "floor and mod": ("%r = affine.apply affine_map<(d0) -> (((d0 - 9) floordiv 4) * 10 + (d0 - 9) mod 4)>(%n)", "index", -19),
    "mod by zero": ("%r = affine.apply affine_map<(d0)[s0] -> (d0 mod s0)>(%n)[%c0]", "index", None),
    "delinearize": ("%i = affine.linearize_index [%c3, %n] by (4, 5) : index\n%d:2 = affine.delinearize_index %i into (3) : index, index\n%r = vector.from_elements %d#0, %d#1 : vector<2xindex>", "vector<2xindex>", [5, 2]),
    "read past the end": ("%r = vector.transfer_read %t[%n, %n], %nine : tensor<?x?xi32>, vector<2x3xi32>", "vector<2x3xi32>", [[10, 11, 9], [9, 9, 9]]),
    "masked read": ("%r = vector.transfer_read %t[%n, %n], %poison, %mask {in_bounds = [true, true]} : tensor<?x?xi32>, vector<2x3xi32>", "vector<2x3xi32>", [[10, 11, None], [None] * 3]),
    "transposing read": ("%r = vector.transfer_read %t[%c0, %c0], %nine, %mask {permutation_map = affine_map<(i, j) -> (j, i)>} : tensor<?x?xi32>, vector<3x2xi32>", "vector<3x2xi32>", [[0, 9], [1, 9], [9, 9]]),
    "broadcasting read": ("%r = vector.transfer_read %t[%c1, %c1], %nine {in_bounds = [false, true], permutation_map = affine_map<(i, j) -> (i, 0)>} : tensor<?x?xi32>, vector<3x2xi32>", "vector<3x2xi32>", [[5, 5], [9, 9], [9, 9]]),
    "write with holes": ("%m = arith.constant dense<[true, false, true]> : vector<3xi1>\n%r = vector.transfer_write %row, %t[%c0, %c1], %m : vector<3xi32>, tensor<?x?xi32>", ROWS, [[0, 4, 2, 6], [4, 5, 6, 7], [8, 9, 10, 11]]),
    "select hides poison": ("%p = ub.poison : vector<2x3xi32>\n%r = arith.select %mask, %v, %p : vector<2x3xi1>, vector<2x3xi32>", "vector<2x3xi32>", [[0, 1, None], [None] * 3]),
    "poison spreads along a reduction": ("%p = vector.insert %poison, %v[0, 1] : i32 into vector<2x3xi32>\n%r = vector.multi_reduction <add>, %p, %row [0] : vector<2x3xi32> to vector<3xi32>", "vector<3xi32>", [8, None, 14]),
    "a mask hides poison": ("%p = vector.insert %poison, %v[1, 1] : i32 into vector<2x3xi32>\n%r = vector.mask %mask { vector.multi_reduction <mul>, %p, %row [0] : vector<2x3xi32> to vector<3xi32> } : vector<2x3xi1> -> vector<3xi32>", "vector<3xi32>", [0, 5, 6]),
    "masked contraction": ('%p = vector.insert %poison, %v[0, 2] : i32 into vector<2x3xi32>\n%acc = arith.constant dense<100> : vector<2xi32>\n%r = vector.mask %mask { vector.contract {indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>], iterator_types = ["parallel", "reduction"]} %p, %row, %acc : vector<2x3xi32>, vector<3xi32> into vector<2xi32> } : vector<2x3xi1> -> vector<2xi32>', "vector<2xi32>", [105, 100]),
    "outer product": ("%a = arith.constant dense<[1, -1]> : vector<2xi32>\n%r = vector.outerproduct %a, %row, %v {kind = #vector.kind<maxsi>} : vector<2xi32>, vector<3xi32>", "vector<2x3xi32>", [[4, 5, 6], [4, 5, 6]]),
    "shuffle": ("%r = vector.shuffle %row, %row [5, -1, 0] : vector<3xi32>, vector<3xi32>", "vector<3xi32>", [6, None, 4]),
    "vector gather": ("%m = vector.constant_mask [2] : vector<3xi1>\n%i = arith.constant dense<[2, 0, 99]> : vector<3xi32>\n%r = vector.gather %t[%n, %c1] [%i], %m, %row : tensor<?x?xi32>, vector<3xi32>, vector<3xi1>, vector<3xi32> into vector<3xi32>", "vector<3xi32>", [11, 9, 6]),
    "elements": ("%e:3 = vector.to_elements %row : vector<3xi32>\n%r = vector.from_elements %e#2, %e#0 : vector<2xi32>", "vector<2xi32>", [6, 4]),
    "any lane of a broadcast": ("%b = vector.broadcast %row : vector<3xi32> to vector<2x3xi32>\n%r = vector.extract %b[%c3, %n] : i32 from vector<2x3xi32>", "i32", 6),
    "a dead op is not run": ("%dead = tensor.extract %t[%c3, %c3] : tensor<?x?xi32>\n%r = tensor.rank %t : tensor<?x?xi32>", "index", 2),
}  # fmt: skip

FAULTS = {
    "slice": ("%r = tensor.extract_slice %t[%n, 0] [2, 1] [1, 1] : tensor<?x?xi32> to tensor<2xi32>", "tensor<2xi32>", "bounds", "index 3 of dim 0, whose size is 3"),
    "negative index": ("%i = arith.subi %c1, %n : index\n%r = tensor.extract %t[%c0, %i] : tensor<?x?xi32>", "i32", "bounds", "index -1 of dim 1"),
    "vector position": ("%r = vector.extract %v[%n, 0] : i32 from vector<2x3xi32>", "i32", "bounds", "index 2 of dim 0"),
    "false in_bounds": ("%r = vector.transfer_read %t[%c0, %n], %nine {in_bounds = [true]} : tensor<?x?xi32>, vector<3xi32>", "vector<3xi32>", "bounds", "index 4 of dim 1"),
    "active lane": ("%r = vector.transfer_write %v, %t[%c0, %c3], %mask {in_bounds = [true, true]} : vector<2x3xi32>, tensor<?x?xi32>", ROWS, "bounds", "index 4 of dim 1"),
    "guard too weak": (GUARDED.replace("ult", "ule"), "tensor<5xi32>", "bounds", "index 3 of dim 0"),
    "window of a structured op": (generic(["i, j", "i + j"], "reduction", "tensor<5xi32>", SUM).replace("parallel", "reduction"), "tensor<5xi32>", "bounds", "index 5 of dim 0"),
    "loop extents": (generic(["i, j", "i"], "reduction", "tensor<2xi32>", SUM), "tensor<2xi32>", "shape", "size 2 in dim 0 of operand 1"),
    "inserted shape": ("%r = tensor.insert_slice %t into %t[0, 0] [%n, %n] [1, 1] : tensor<?x?xi32> into tensor<?x?xi32>", ROWS, "shape", r"\[3, 4\], but needs \[2, 2\]"),
    "cast": ("%r = tensor.cast %t : tensor<?x?xi32> to tensor<4x?xi32>", "tensor<4x?xi32>", "shape", r"needs \[4, \?\]"),
    "pack remainder": (PACKED.format(""), "tensor<3x?x3xi32>", "undefined", "no padding value"),
    "undefined index": ("%i = ub.poison : index\n%r = tensor.extract %t[%i, %i] : tensor<?x?xi32>", "i32", "undefined", "undefined index"),
    "parallel reduction": (generic(["i, j", "i"], "parallel", "tensor<3xi32>", SUM), "tensor<3xi32>", "race", "d1 is parallel"),
    "parallel overlap": (generic(["i, j", "i, j floordiv 2"], "parallel", "tensor<3x2xi32>", SUM), "tensor<3x2xi32>", "race", "d1 is parallel"),
    "assertion": (generic(["i, j", "i"], "reduction", "tensor<3xi32>", SUM + '\n%ok = arith.cmpi ne, %x, %nine : i32\ncf.assert %ok, "no nines"'), "tensor<3xi32>", "assertion", "no nines"),
}  # fmt: skip


@pytest.mark.parametrize("batching", [True, False])
@pytest.mark.parametrize("case", VALUES)
def test_value(run, case, batching):
    body, type, expected = VALUES[case]
    assert run(function(body, type), GRID, 2, batching=batching) == expected


@pytest.mark.parametrize("batching", [True, False])
@pytest.mark.parametrize("case", FAULTS)
def test_fault(run, case, batching):
    body, type, kind, message = FAULTS[case]
    with pytest.raises(Fault, match=message) as caught:
        run(function(body, type), GRID, 2, batching=batching)
    assert caught.value.kind == kind


def test_an_unchecked_parallel_loop_reduces_in_order(run):
    body, type, *_ = FAULTS["parallel reduction"]
    assert run(function(body, type), GRID, 2, check_iterators=False) == [6, 22, 38]


def test_softmax(run):
    text = """func.func @f(%x: tensor<2x3xf64>) -> tensor<2x3xf64> {
      %r = linalg.softmax dimension(0) ins(%x : tensor<2x3xf64>) outs(%x : tensor<2x3xf64>) -> tensor<2x3xf64>
      return %r : tensor<2x3xf64>
    }"""
    x = np.array([[1000, 0, -5], [1000, np.log(3), -np.inf]])
    np.testing.assert_allclose(run(text, x), [[0.5, 0.25, 1], [0.5, 0.75, 0]])


@pytest.mark.parametrize("memory_budget", [1 << 30, 64 * 100])
def test_strided_dilated_convolution(run, memory_budget):
    x, w, y = "tensor<1x9x8x3xi32>", "tensor<2x3x3x4xi32>", "tensor<1x4x4x4xi32>"
    text = f"""func.func @f(%x: {x}, %w: {w}, %y: {y}) -> {y} {{
      %r = linalg.conv_2d_nhwc_hwcf {{strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 2]> : tensor<2xi64>}}
        ins(%x, %w : {x}, {w}) outs(%y : {y}) -> {y}
      return %r : {y}
    }}"""
    rng = np.random.default_rng(0)
    x, w, y = (rng.integers(-9, 9, shape, np.int32) for shape in [(1, 9, 8, 3), (2, 3, 3, 4), (1, 4, 4, 4)])
    expected = y + sum(x[:, i : i + 8 : 2, 2 * j : 2 * j + 4] @ w[i, j] for i in range(2) for j in range(3))
    assert run(text, x, w, y, memory_budget=memory_budget) == expected.tolist()


def test_an_infinite_factor_is_not_taken_out_of_a_sum(run):
    text = """func.func @f(%x: tensor<f64>, %w: tensor<2xf64>, %y: tensor<f64>) -> tensor<f64> {
      %row = linalg.broadcast ins(%x : tensor<f64>) outs(%w : tensor<2xf64>) dimensions = [0]
      %r = linalg.dot ins(%row, %w : tensor<2xf64>, tensor<2xf64>) outs(%y : tensor<f64>) -> tensor<f64>
      return %r : tensor<f64>
    }"""
    assert np.isnan(run(text, np.array(np.inf), np.array([2.0, -1.0]), np.array(0.0)))
