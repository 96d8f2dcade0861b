"""Programs on which LLVM's passes and code generator once went wrong."""

from pathlib import Path

import numpy as np
import pytest
from native.agreement import assert_agrees

import transform_dsl as td


def test_spare_lanes_do_not_make_a_library_call_undefined():
    module = td.parse_module("""func.func @f(%x: vector<2xf64>, %y: vector<3xf64>) -> vector<5xf64> {
      %zero = arith.constant dense<0.0> : vector<5xf64>
      %half = vector.insert_strided_slice %x, %zero {offsets = [0], strides = [1]} : vector<2xf64> into vector<5xf64>
      %both = vector.insert_strided_slice %y, %half {offsets = [2], strides = [1]} : vector<3xf64> into vector<5xf64>
      %cos = math.cos %both : vector<5xf64>
      return %cos : vector<5xf64>
    }""")
    values = np.arange(5.0)
    np.testing.assert_allclose(td.compile(module)(values[:2], values[2:]), np.cos(values))


def test_blends_of_16_bit_lanes_do_not_abort():
    assert_agrees(td.load_module(Path(__file__).with_name("short_blends.mlir")))


@pytest.mark.parametrize(("op", "want"), [("maxnumf", 3.0), ("minnumf", 1.0)])
def test_a_nan_loses_to_a_value_that_cannot_be_one(op, want):
    module = td.parse_module(f"""func.func @f(%x: f32, %y: f32) -> f32 {{
      %one = arith.constant 1.0 : f32
      %number = arith.{op} %x, %one : f32
      %r = arith.{op} %y, %number : f32
      return %r : f32
    }}""")
    assert td.compile(module)(np.float32(3), np.float32("nan")) == want
