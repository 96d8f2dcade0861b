import pytest
from support import applied, ops_named, refusal

MATMUL = """{indexing_maps = [affine_map<(i, j, k) -> (k, i)>, affine_map<(i, j, k) -> (j, k)>, affine_map<(i, j, k) -> (i, j)>],
    iterator_types = ["parallel", "parallel", "reduction"]}"""
DOT = """{indexing_maps = [affine_map<(k) -> (k)>, affine_map<(k) -> (k)>, affine_map<(k) -> ()>], iterator_types = ["reduction"]}"""
SWAP = "permutation_map = affine_map<(d0, d1) -> (d1, d0)>"


def function(body, result):
    return f"""func.func @f(%a: vector<5x3xf32>, %b: vector<4x5xf32>, %c: vector<3x4xf32>, %v: vector<5xf32>, %s: f32,
        %t: tensor<6x4xf32>) -> {result} {{
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : index
      %c3 = arith.constant 3 : index
      {body}
      return %r : {result} }}"""


def split(op, shape, order=()):
    return f"version: 1\nsteps:\n- match: {{op: {op}, as: ops}}\n- unroll_vector: {{target: ops, shape: {shape}, order: {list(order)}}}"


CONTRACT = f"vector.contract {MATMUL} %a, %b, %c : vector<5x3xf32>, vector<4x5xf32> into vector<3x4xf32>"

CASES = {
    "a reduction keeps its accumulator": ("reduction", [2], 3, "f32", "%r = vector.reduction <add>, %v, %s : vector<5xf32> into f32"),
    "a reduction needs no accumulator": ("reduction", [2], 3, "f32", "%r = vector.reduction <maximumf>, %v : vector<5xf32> into f32"),
    "a contraction to a scalar": ("contract", [2], 3, "f32", f"%r = vector.contract {DOT} %v, %v, %s : vector<5xf32>, vector<5xf32> into f32"),
    "a ragged contraction": ("contract", [2, 2, 2], 12, "vector<3x4xf32>", f"%r = {CONTRACT}"),
    "a masked contraction": (
        "contract", [2, 4, 2], 6, "vector<3x4xf32>",
        f"%c4 = arith.constant 4 : index\n%m = vector.create_mask %c3, %c4, %c3 : vector<3x4x5xi1>\n%r = vector.mask %m {{ {CONTRACT} }} : vector<3x4x5xi1> -> vector<3x4xf32>",
    ),
    "a masked reduction": (
        "reduction", [2], 3, "f32",
        "%m = vector.constant_mask [3] : vector<5xi1>\n%r = vector.mask %m { vector.reduction <mul>, %v, %s : vector<5xf32> into f32 } : vector<5xi1> -> f32",
    ),
    "a reduction of all dims": ("multi_reduction", [2, 2], 6, "f32", "%r = vector.multi_reduction <add>, %a, %s [0, 1] : vector<5x3xf32> to f32"),
    "a shape of lower rank": ("fma", [2], 6, "vector<3x4xf32>", "%r = vector.fma %c, %c, %c : vector<3x4xf32>"),
    "a transpose": ("transpose", [2, 4], 4, "vector<3x5xf32>", "%r = vector.transpose %a, [1, 0] : vector<5x3xf32> to vector<3x5xf32>"),
    "a stretching broadcast": (
        "broadcast", [1, 2, 2], 12, "vector<2x5x3xf32>",
        "%u = vector.shape_cast %v : vector<5xf32> to vector<5x1xf32>\n%r = vector.broadcast %u : vector<5x1xf32> to vector<2x5x3xf32>",
    ),
    "an outer product": ("outerproduct", [3, 3], 4, "vector<5x5xf32>", "%r = vector.outerproduct %v, %v : vector<5xf32>, vector<5xf32>"),
    "a masked, transposing read past the end": (
        "transfer_read", [2, 2], 6, "vector<3x5xf32>",
        f"%m = vector.create_mask %c3, %c2 : vector<5x3xi1>\n%r = vector.transfer_read %t[%c2, %c3], %s, %m {{{SWAP}}} : tensor<6x4xf32>, vector<3x5xf32>",
    ),
    "a write inside a mask": (
        "transfer_write", [2, 2], 6, "tensor<6x4xf32>",
        "%m = vector.create_mask %c3, %c2 : vector<5x3xi1>\n"
        "%r = vector.mask %m { vector.transfer_write %a, %t[%c2, %c0] : vector<5x3xf32>, tensor<6x4xf32> } : vector<5x3xi1> -> tensor<6x4xf32>",
    ),
    "a gather": (
        "gather", [2], 3, "vector<5xf32>",
        "%i = vector.step : vector<5xindex>\n%m = vector.create_mask %c3 : vector<5xi1>\n"
        "%r = vector.gather %t[%c2, %c0] [%i], %m, %v : tensor<6x4xf32>, vector<5xindex>, vector<5xi1>, vector<5xf32> into vector<5xf32>",
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_unroll_vector(case):
    op, shape, pieces, result, body = CASES[case]
    assert len(ops_named(applied(split(f"vector.{op}", shape), function(body, result)), f"vector.{op}")) == pieces


def test_a_float_sum_is_not_regrouped_across_pieces():
    module = applied(split("vector.reduction", [2]), function(CASES["a reduction keeps its accumulator"][-1], "f32"))
    first, second, third = ops_named(module, "vector.reduction")
    assert (first.acc.producer, second.acc.producer, third.acc.producer) == (None, first, second)


@pytest.mark.parametrize(("order", "is_chained"), [([0, 1, 2], True), ([2, 0, 1], False)])
def test_the_order_says_which_dim_is_fastest(order, is_chained):
    module = applied(split("vector.contract", [2, 2, 2], order), function(f"%r = {CONTRACT}", "vector<3x4xf32>"))
    first, second, *_ = ops_named(module, "vector.contract")
    assert (second.acc is first.result) == is_chained


def test_pieces_pass_from_op_to_op():
    body = """%x = vector.transfer_read %t[%c0, %c0], %s : tensor<6x4xf32>, vector<6x4xf32>
      %y = arith.mulf %x, %x : vector<6x4xf32>
      %r = vector.transfer_write %y, %t[%c0, %c0] : vector<6x4xf32>, tensor<6x4xf32>"""
    module = applied(
        split("[vector.transfer_read, arith.mulf, vector.transfer_write]", [4]), function(body, "tensor<6x4xf32>")
    )
    assert len(ops_named(module, "arith.mulf")) == 6
    assert not ops_named(module, "vector.insert_strided_slice")


@pytest.mark.parametrize(
    ("op", "shape", "order", "cause"),
    [
        ("vector.contract", [8, 8, 8], [], "no op is larger"),
        ("vector.contract", [2, 2, 2], [0, 0, 1], "each of the 3 dims"),
        ("func.return", [2], [], "cannot be split"),
    ],
)
def test_refusals(op, shape, order, cause):
    assert cause in refusal(split(op, shape, order), function(f"%r = {CONTRACT}", "vector<3x4xf32>"))
