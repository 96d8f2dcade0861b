import numpy as np
import pytest

import transform_dsl as td

SMALL, LARGE = 64, 200_000


def program(body, type, size):
    """Maps `%x` to `%y`. In the body, a semicolon ends a line."""
    tensor = f"tensor<{size}x{type}>"
    return td.parse_module(f"""func.func @f(%in: {tensor}) -> {tensor} {{
      %r = linalg.map ins(%in : {tensor}) outs(%in : {tensor}) (%x: {type}, %out: {type}) {{
        {body.replace(";", chr(10))}
        linalg.yield %y : {type}
      }}
      return %r : {tensor}
    }}""")


def with_constant(number, op, type):
    return f"%c = arith.constant {number} : {type}; %y = arith.{op} %x, %c : {type}"


def detour(there, back, wide, narrow):
    return f"%n = arith.{there} %x : {wide} to {narrow}; %y = arith.{back} %n : {narrow} to {wide}"


@pytest.mark.parametrize(
    ("type", "size", "before", "after"),
    [
        ("f64", SMALL, with_constant(1.0, "mulf", "f64"), detour("truncf", "extf", "f64", "f32")),
        ("i64", SMALL, with_constant(1, "muli", "i64"), detour("trunci", "extsi", "i64", "i32")),
        ("i32", LARGE, with_constant(1, "muli", "i32"), detour("trunci", "extsi", "i32", "i16")),
        ("f32", LARGE, with_constant(100.0, "minimumf", "f32"), with_constant(127.0, "minimumf", "f32")),
        ("f32", LARGE, with_constant(0.0, "maximumf", "f32"), with_constant(0.0, "maxnumf", "f32")),
        ("bf16", SMALL, with_constant(1.5, "mulf", "bf16"), with_constant(1.515625, "mulf", "bf16")),
    ],
    ids=["f64 through f32", "i64 through i32", "large, i32 through i16", "large, clamp", "large, NaN", "two ulps"],
)
def test_changed_arithmetic_is_found(type, size, before, after):
    assert td.verify(program(before, type, size), program(after, type, size)).status == "different"


@pytest.mark.parametrize("type", ["f16", "bf16"])
def test_a_narrow_op_may_be_done_in_f32(type):
    widened = f"%w = arith.extf %x : {type} to f32; %e = math.exp %w : f32; %y = arith.truncf %e : f32 to {type}"
    assert td.verify(program(f"%y = math.exp %x : {type}", type, SMALL), program(widened, type, SMALL))


SCALED_SOFTMAX = """!t = tensor<6x10xf32>
func.func @f(%q: tensor<6x48xf32>, %k: tensor<48x10xf32>, %init: !t) -> !t {
  %one = arith.constant 1.0 : f32
  %root = arith.constant 6.92820323 : f32
  %scale = arith.divf %one, %root : f32
  %scores = linalg.matmul ins(%q, %k : tensor<6x48xf32>, tensor<48x10xf32>) outs(%init : !t) -> !t
  %scales = linalg.fill ins(%scale : f32) outs(%init : !t) -> !t
  %scaled = linalg.mul ins(%scores, %scales : !t, !t) outs(%init : !t) -> !t
  %r = linalg.softmax dimension(1) ins(%scaled : !t) outs(%init : !t) -> !t
  return %r : !t
}"""


@pytest.mark.parametrize(
    "steps", ["", "{match: {op: linalg.matmul, as: mm}}, {tile_reduction: {target: mm, sizes: [0, 0, 7]}},"]
)
def test_a_folded_constant_is_proved_and_a_wrong_one_is_found(steps):
    module = td.parse_module(SCALED_SOFTMAX)
    result = td.apply(td.parse_recipe(f"{{version: 1, steps: [{steps} canonicalize]}}"), module)
    assert "arith.divf" not in str(result.module)
    assert result.verdict.basis == "proved"
    off = td.parse_module(SCALED_SOFTMAX.replace("6.92820323", "6.93"))
    assert td.verify(off, result.module).status == "different"


def test_a_size_of_zero_can_be_given():
    before, after = (
        td.build(lambda a, b, f=f: td.elementwise(f, a, b), (None,), (None,)) for f in (np.maximum, np.add)
    )
    assert td.verify(before, after).status == "different"
    assert td.verify(before, after, sizes={0: (0,)}).functions[0].tried[0].endswith("arg0=0, arg1=0")


def test_a_folded_multiplication_by_one_is_no_difference_in_a_reordered_sum():
    def adding(order, scaled):
        return td.parse_module(f"""func.func @f(%a: memref<3xf32>, %k: f32) -> f32 {{
          %one = arith.constant 1.0 : f32
          %zero = arith.constant 0.0 : f32
          %sum = affine.for %i = 0 to 3 iter_args(%s = %zero) -> f32 {{
            %x = affine.load %a[{order}] : memref<3xf32>
            %t = arith.addf %s, %x : f32
            affine.yield %t : f32
          }}
          %same = arith.mulf %sum, %one : f32
          %r = arith.subf {scaled}, %k : f32
          return %r : f32
        }}""")

    inputs = [np.float32([1, 0.75 * 2**-24, 0.75 * 2**-24]), np.float32(0.75)]
    assert td.verify(adding("%i", "%same"), adding("2 - %i", "%sum"), inputs=inputs).status == "equal"


def test_an_overflow_of_rounding_noise_is_no_witness():
    """The terms cancel in one order. In another, even f64 leaves a rest whose square is infinite."""

    def squared_sum(order):
        terms = "".join(f"%x{k} = tensor.extract %x[%c{k}] : tensor<4xf32> " for k in range(4))
        places = "".join(f"%c{k} = arith.constant {at} : index " for k, at in enumerate(order))
        return td.parse_module(f"""func.func @f(%x: tensor<4xf32>) -> f32 {{ {places} {terms}
          %v = vector.from_elements %x0, %x1, %x2, %x3 : vector<4xf32>
          %s = vector.reduction <add>, %v : vector<4xf32> into f32
          %r = arith.mulf %s, %s : f32
          return %r : f32 }}""")

    x = np.array([2.0**126, 3 * 2.0**72, -(2.0**126), -3 * 2.0**72], np.float32)
    first, second = squared_sum((0, 1, 2, 3)), squared_sum((0, 2, 1, 3))
    assert (td.run(first, x), td.run(second, x)) == (np.inf, 0)
    assert td.verify(first, second, inputs=[x]).status == "equal"
