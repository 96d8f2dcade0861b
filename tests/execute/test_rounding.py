"""Results that are rounded once, and zeros that keep their sign."""

import math
from fractions import Fraction

import numpy as np
import pytest

from transform_dsl.execute import dtype_of
from transform_dsl.ir import BF16, F16, F32, F64

FORMATS = {F64: (53, -1074, 1024), F32: (24, -149, 128), F16: (11, -24, 16), BF16: (8, -133, 128)}


def nearest(exact, element):
    digits, least, limit = FORMATS[element]
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent += abs(exact) >= Fraction(2) ** exponent
    unit = Fraction(2) ** max(exponent - digits, least)
    rounded = round(exact / unit) * unit
    return float(rounded) if abs(rounded) < 2**limit else math.inf if exact > 0 else -math.inf


def fma_text(element, count):
    type = f"vector<{count}x{element}>"
    return f"func.func @f(%a: {type}, %b: {type}, %c: {type}) -> {type} {{ %r = math.fma %a, %b, %c : {type} return %r : {type} }}"


@pytest.mark.parametrize("element", FORMATS, ids=str)
def test_fma_rounds_once(run, element):
    digits, least, limit = FORMATS[element]
    rng, dtype, count = np.random.default_rng(0), dtype_of(element), 600
    with np.errstate(all="ignore"):
        a, b, c = np.ldexp(rng.uniform(-1, 1, (3, count)), rng.integers(least, limit - 1, (3, count))).astype(dtype)
        # Products that lie on a tie, with an addend far too small to see, and products that cancel.
        a[:200], b[:200] = 1 + rng.integers(0, 2 ** (digits - 2), 200) * 2.0 ** (1 - digits), 1.5
        c[:100], c[100:200] = rng.choice([-1, 1], 100) * 2.0 ** (least + 4), -a[100:200] * b[100:200]
    exact = [Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z)) for x, y, z in zip(a, b, c)]
    assert [float(x) for x in run(fma_text(element, count), a, b, c)] == [nearest(x, element) for x in exact]


def test_an_outer_product_with_an_accumulator_rounds_once(run):
    text = """func.func @f(%a: vector<1xf64>, %b: vector<1xf64>, %c: vector<1x1xf64>) -> vector<1x1xf64> {
      %r = vector.outerproduct %a, %b, %c : vector<1xf64>, vector<1xf64>
      return %r : vector<1x1xf64>
    }"""
    assert run(text, [1 + 2.0**-30], [1 - 2.0**-30], [[-1.0]]) == [[-(2.0**-60)]]


def test_fma_on_infinities_and_zeros(run):
    found = run(fma_text(F64, 4), [1e300, 1e308, 0.0, 0.0], [1e300, 2.0, -1.0, math.inf], [-math.inf, -1e308, -0.0, 1])
    assert repr(found) == "[-inf, 1e+308, -0.0, nan]"


@pytest.mark.parametrize(
    ("cast", "source", "value", "expected"),
    [("truncf", "f64", 257 + 2.0**-30, 258), ("sitofp", "i32", 2**30 + 2**22 + 1, 2**30 + 2**23),
     ("sitofp", "i64", -(2**62) - 2**54 - 1, -(2**62) - 2**55)],
)  # fmt: skip
def test_a_cast_to_bf16_rounds_once(run, cast, source, value, expected):
    text = f"func.func @f(%x: {source}) -> bf16 {{ %r = arith.{cast} %x : {source} to bf16 return %r : bf16 }}"
    assert float(run(text, value)) == expected


def test_a_contraction_of_negative_zeros_is_a_negative_zero(run):
    text = """func.func @f(%a: tensor<2x2xf32>, %b: tensor<2x2xf32>, %c: tensor<2x2xf32>) -> tensor<2x2xf32> {
      %r = linalg.matmul ins(%a, %b : tensor<2x2xf32>, tensor<2x2xf32>) outs(%c : tensor<2x2xf32>) -> tensor<2x2xf32>
      return %r : tensor<2x2xf32>
    }"""
    found = run(text, [[-0.0, -0.0], [1, -1]], [[1, 1], [1, -1]], [[-0.0, -0.0], [-0.0, -0.0]])
    assert repr(found) == "[[-0.0, 0.0], [0.0, 2.0]]"


def test_a_half_sum_rounds_after_each_term_in_order(run):
    text = """func.func @f(%a: tensor<2x3x900xf16>, %init: tensor<3xf16>) -> tensor<3xf16> {
      %r = linalg.reduce { arith.addf } ins(%a : tensor<2x3x900xf16>) outs(%init : tensor<3xf16>) dimensions = [0, 2]
      return %r : tensor<3xf16>
    }"""
    terms, start = np.random.default_rng(0).uniform(0, 4, (2, 3, 900)).astype(np.float16), np.float16([1, 2, 3])
    assert run(text, terms, start) == sum(terms.transpose(0, 2, 1).reshape(-1, 3), start).tolist()
