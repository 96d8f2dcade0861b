"""Huge sizes, steps and amounts of work give the right value or a clear error."""

from itertools import count

import numpy as np
import pytest

import transform_dsl as td
from transform_dsl.execute import clock
from transform_dsl.execute.batching import loops

LARGEST = 2**63 - 1
RECURRENCE = """func.func @f(%x: f32) -> f32 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %stop = arith.constant 1000000000000 : index
  %r = scf.for %i = %zero to %stop step %one iter_args(%state = %x) -> f32 {
    %next = math.sin %state : f32
    scf.yield %next : f32
  }
  return %r : f32
}"""
CALL_TREE = "".join(
    f"""func.func {"private" * bool(n)} @f{n}(%x: f32) -> f32 {{
      %y = func.call @f{n + 1}(%x) : (f32) -> f32
      %z = func.call @f{n + 1}(%y) : (f32) -> f32
      return %z : f32
    }}\n"""
    for n in range(40)
) + "func.func private @f40(%x: f32) -> f32 { %y = math.sin %x : f32 return %y : f32 }"  # fmt: skip


@pytest.fixture
def quick_clock(monkeypatch):
    """Each look at the time takes a tenth of a second."""
    ticks = count(0, 0.1)
    for module in (clock, loops):
        monkeypatch.setattr(module, "monotonic", lambda: next(ticks))


def test_a_loop_that_cannot_end_in_time_is_refused_early(quick_clock):
    with pytest.raises(td.CannotRun, match="1,000,000,000,000 iterations, far past the time limit of 600 s"):
        td.run(td.parse_module(RECURRENCE), 1.0)


def test_verifying_ends_at_the_time_limit_and_tells_it(quick_clock):
    said = []
    modules = [td.parse_module(CALL_TREE.replace("sin", word)) for word in ("sin", "cos")]
    failure = td.verify(*modules, time_limit=30, progress=said.append).failure
    assert (failure.status, failure.fix) == ("undecided", "use smaller sizes, or raise --time-limit")
    assert "the time limit of 30 s" in failure.reason
    assert said[0].endswith("(time limit 30 s)")


@pytest.mark.parametrize(
    ("start", "stop", "step", "trips"),
    [(0, 10, LARGEST, 1), (-LARGEST - 1, LARGEST, LARGEST, 3), (LARGEST - 3, LARGEST, 2, 2), (LARGEST, -LARGEST, 1, 0)],
)
def test_loops_count_their_trips_at_the_ends_of_the_index_range(run, start, stop, step, trips):
    text = """func.func @f(%start: index, %stop: index, %step: index) -> (index, index) {
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %r:2 = scf.for %i = %start to %stop step %step iter_args(%count = %zero, %last = %zero) -> (index, index) {
        %next = arith.addi %count, %one : index
        scf.yield %next, %i : index, index
      }
      return %r#0, %r#1 : index, index
    }"""
    assert run(text, start, stop, step) == [trips, start + (trips - 1) * step if trips else 0]


PAD = """%seven = arith.constant 7.0 : f32
  %t = tensor.pad %a low[%n] high[%n] { ^bb0(%i: index): tensor.yield %seven : f32 } : tensor<4xf32> to tensor<?xf32>"""
CONCAT = """%e = tensor.empty(%n) : tensor<?xf32>
  %t = tensor.concat dim(0) %e, %e : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>"""
COLLAPSE = """%e = tensor.empty(%n, %n) : tensor<?x?xf32>
  %t = tensor.collapse_shape %e [[0, 1]] : tensor<?x?xf32> into tensor<?xf32>"""
STRIDE = """%s = tensor.extract_slice %a[1] [3] [%n] : tensor<4xf32> to tensor<3xf32>
  %t = tensor.cast %s : tensor<3xf32> to tensor<?xf32>"""


@pytest.mark.parametrize("body", [PAD, CONCAT, COLLAPSE, STRIDE])
def test_a_size_past_the_index_range_is_an_error(run, body):
    text = f"""func.func @f(%a: tensor<4xf32>, %n: index) -> index {{ {body}
      %zero = arith.constant 0 : index
      %r = tensor.dim %t, %zero : tensor<?xf32>
      return %r : index
    }}"""
    with pytest.raises((td.Fault, td.CannotRun), match=r"fit in an index|memory budget|out of bounds"):
        run(text, np.ones(4, np.float32), LARGEST)


def test_a_slice_that_repeats_one_element_is_within_the_budget_too():
    text = """func.func @f(%t: tensor<4xf32>, %n: index, %stride: index) -> tensor<?xf32> {
      %r = tensor.extract_slice %t[0] [%n] [%stride] : tensor<4xf32> to tensor<?xf32>
      return %r : tensor<?xf32>
    }"""
    with pytest.raises(td.CannotRun, match="memory budget"):
        td.run(td.parse_module(text), np.ones(4, np.float32), LARGEST, 0)
