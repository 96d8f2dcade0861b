import pytest
from support import transformed

from transform_dsl.transforms.canonicalize import canonicalize

READ = "vector.transfer_read %t[%c1], %s {in_bounds = [true]} : tensor<8xf32>, vector<4xf32>"

CASES = {
    "two broadcasts": (
        "%a = vector.broadcast %v : vector<4xf32> to vector<2x4xf32>\n%r = vector.broadcast %a : vector<2x4xf32> to vector<3x2x4xf32>",
        "vector<3x2x4xf32>", ["vector.broadcast"],
    ),
    "a part of an insertion": (
        "%z = arith.constant dense<0.0> : vector<8xf32>\n"
        "%a = vector.insert_strided_slice %v, %z {offsets = [2], strides = [1]} : vector<4xf32> into vector<8xf32>\n"
        "%r = vector.extract_strided_slice %a {offsets = [2], sizes = [4], strides = [1]} : vector<8xf32> to vector<4xf32>",
        "vector<4xf32>", [],
    ),
    "a select by a full mask": (
        "%m = vector.constant_mask [4] : vector<4xi1>\n%b = vector.broadcast %s : f32 to vector<4xf32>\n"
        "%r = arith.select %m, %v, %b : vector<4xi1>, vector<4xf32>",
        "vector<4xf32>", [],
    ),
    "a reduction under a full mask": (
        "%m = vector.constant_mask [4] : vector<4xi1>\n%r = vector.mask %m { vector.reduction <add>, %v : vector<4xf32> into f32 } : vector<4xi1> -> f32",
        "f32", ["vector.reduction"],
    ),
    "a read under a mask": (
        f"%m = vector.constant_mask [3] : vector<4xi1>\n%r = vector.mask %m {{ {READ} }} : vector<4xi1> -> vector<4xf32>",
        "vector<4xf32>", ["vector.constant_mask", "vector.transfer_read"],
    ),
    "a write of what was read": (
        f"%a = {READ}\n%r = vector.transfer_write %a, %t[%c1] : vector<4xf32>, tensor<8xf32>", "tensor<8xf32>", [],
    ),
    "a read past the end of a slice": (
        "%a = tensor.extract_slice %t[2] [3] [1] : tensor<8xf32> to tensor<3xf32>\n%r = vector.transfer_read %a[%c1], %s : tensor<3xf32>, vector<4xf32>",
        "vector<4xf32>", ["tensor.extract_slice", "vector.transfer_read"],
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_what_remains(case):
    body, result, remaining = CASES[case]
    text = f"""func.func @f(%v: vector<4xf32>, %s: f32, %t: tensor<8xf32>) -> {result} {{
      %c1 = arith.constant 1 : index
      {body}
      return %r : {result} }}"""
    names = [op.name for op in transformed(text, canonicalize).walk()]
    assert [name for name in names if name.startswith(("vector.", "tensor.", "arith.select"))] == remaining
