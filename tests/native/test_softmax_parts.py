"""The short cuts for exp and for the maximum of rows give what the plain code gives."""

import itertools

import numpy as np
import pytest
from native.agreement import compiled, function, narrower_targets

TARGETS = pytest.mark.parametrize("target", narrower_targets(), ids=lambda target: target.cpu)
NANS = np.array([0x7FC00000, 0xFFC00000, 0x7F800001, 0xFF800001], "u4").view("f4")


@TARGETS
@pytest.mark.parametrize("usual", [-1.5, -86.0, 86.0, -90.0, -200.0, -np.inf])
def test_the_exp_of_a_lane_does_not_depend_on_the_others(target, usual):
    kernel = compiled(function("%x: vector<56xf32>", "%r0 = math.exp %x : vector<56xf32>", "vector<56xf32>"), 1, target)
    alone = compiled(function("%x: f32", "%r0 = math.exp %x : f32", "f32"), 1, target)
    for lane, odd in itertools.product((0, 29, 55), [0.3, -86, -87.5, -103, -177, 88.5, 90, np.inf, -np.inf, *NANS]):
        x = np.full(56, usual, "f4")
        x[lane] = odd
        want = np.full(56, alone(np.float32(usual)))
        want[lane] = alone(x[lane])
        np.testing.assert_array_equal(kernel(x), want)


@TARGETS
def test_the_maximum_of_rows_keeps_nans_and_the_sign_of_zero(target):
    body = "%r0 = vector.multi_reduction <maximumf>, %x, %first [0] : vector<2x12xf32> to vector<12xf32>"
    kernel = compiled(function("%x: vector<2x12xf32>, %first: vector<12xf32>", body, "vector<12xf32>"), 1, target)
    values = np.concatenate([np.array([0.0, -0.0, 1e-42, -1e-42, 2, -3, np.inf, -np.inf], "f4"), NANS])
    for first, second in itertools.product(range(12), repeat=2):
        rows = np.stack([values[[first] * 12], values[[second] * 12], values])
        with np.errstate(invalid="ignore"):
            got, want = kernel(rows[1:], rows[0]), rows.max(axis=0)
        np.testing.assert_array_equal(got, want)
        assert (np.signbit(got) == np.signbit(rows).all(axis=0))[want == 0].all()


@TARGETS
@pytest.mark.parametrize("count", [2, 3])
def test_columns_that_are_all_minus_infinity(target, count):
    body = f"""%wide = arith.extf %x : vector<3x12xf32> to vector<3x12xf64>
      %bound = arith.constant dense<0xFFF0000000000000> : vector<3x12xf64>
      %flags = arith.cmpf oeq, %wide, %bound : vector<3x12xf64>
      %mask = vector.constant_mask [{count}, 12] : vector<3x12xi1>
      %true = arith.constant dense<true> : vector<3x12xi1>
      %kept = arith.select %mask, %flags, %true : vector<3x12xi1>, vector<3x12xi1>
      %r0 = vector.multi_reduction <and>, %kept, %first [0] : vector<3x12xi1> to vector<12xi1>"""
    kernel = compiled(function("%x: vector<3x12xf32>, %first: vector<12xi1>", body, "vector<12xi1>"), 1, target)
    first = np.arange(12) > 0
    for row in range(3):
        x = np.full((3, 12), -np.inf, "f4")
        x[row, 3:] = [0.0, -0.0, 1, -3e38, np.inf, *NANS]
        np.testing.assert_array_equal(kernel(x, first), first & (x[:count] == -np.inf).all(axis=0))
