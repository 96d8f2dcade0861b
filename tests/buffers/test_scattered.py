"""vector.gather and vector.scatter on a memref whose rows have gaps between them."""

import numpy as np
import pytest

import transform_dsl as td
from transform_dsl.execute import Fault


def natively(module, memory, *inputs):
    return td.compile(module)(memory, *inputs), memory


BACK_ENDS = pytest.mark.parametrize("run", [td.run, natively])
WHOLE, LEFT, PACKED = "memref<3x4xi32>", "memref<3x2xi32, strided<[4, 1]>>", "memref<3x2xi32>"
LANES = "vector<2xindex>, vector<2xi1>, vector<2xi32>"
NUMBERS = np.arange(12, dtype=np.int32).reshape(3, 4)


def function(op, type=LEFT, offsets="%given"):
    """On the first two columns: in place, or in a contiguous copy."""
    return td.parse_module(f"""func.func @f(%a: {WHOLE}, %row: index, %given: vector<2xindex>) -> vector<2xi32> {{
      %c0 = arith.constant 0 : index
      %fixed = arith.constant dense<[1, 2]> : vector<2xindex>
      %on = arith.constant dense<true> : vector<2xi1>
      %v = arith.constant dense<[70, 80]> : vector<2xi32>
      %left = memref.subview %a[0, 0] [3, 2] [1, 1] : {WHOLE} to {LEFT}
      %copy = memref.alloca() : {PACKED}
      memref.copy %left, %copy : {LEFT} to {PACKED}
      {op.format(f"{'%left' if type == LEFT else '%copy'}[%row, %c0] [{offsets}], %on, %v : {type}, {LANES}")}
    }}""")


GATHER = "%r = vector.gather {} into vector<2xi32> return %r : vector<2xi32>"
SCATTER = "vector.scatter {} return %v : vector<2xi32>"


@BACK_ENDS
def test_offsets_within_a_row(run):
    assert run(function(GATHER), NUMBERS.copy(), 1, np.int64([1, 0]))[0].tolist() == [5, 4]
    assert run(function(SCATTER), NUMBERS.copy(), 1, np.int64([1, 0]))[1][1].tolist() == [80, 70, 6, 7]


@BACK_ENDS
@pytest.mark.parametrize("op", [GATHER, SCATTER])
@pytest.mark.parametrize(("row", "offsets"), [(0, [0, 2]), (1, [-1, 0]), (3, [0, 1]), (-1, [2, 3])])
def test_a_lane_may_not_leave_its_row(run, op, row, offsets):
    with pytest.raises(Fault, match="out of bounds"):
        run(function(op), NUMBERS.copy(), row, np.int64(offsets))


@BACK_ENDS
def test_offsets_count_on_where_the_rows_are_contiguous(run):
    assert run(function(GATHER, PACKED), NUMBERS.copy(), 0, np.int64([2, 5]))[0].tolist() == [4, 9]


@pytest.mark.parametrize("offsets", ["%fixed", "%given"])
def test_a_gather_across_rows_needs_its_contiguous_copy(offsets):
    assert td.verify(function(GATHER, PACKED, offsets), function(GATHER, LEFT, offsets)).status == "different"
