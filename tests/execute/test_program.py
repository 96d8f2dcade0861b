"""The executor's interface."""

import numpy as np
import pytest
from support import PAYLOADS, only_function

from transform_dsl.dialects import builtin, func
from transform_dsl.dialects.reading import load_module, parse_module
from transform_dsl.errors import BadInput
from transform_dsl.execute import CannotRun, Options, checked_arguments, run_function
from transform_dsl.execute.machine import RULES
from transform_dsl.ir import Op

IDENTITY = only_function(
    parse_module("func.func @f(%x: tensor<?x2xi8>) -> tensor<?x2xi8> { return %x : tensor<?x2xi8> }")
)


def test_every_op_has_a_rule():
    own = {kind for kind in Op.registry.values() if kind.__module__.startswith("transform_dsl.dialects")}
    assert {kind for kind in own if not kind.is_terminator} == {*RULES, builtin.Module, func.Func}


@pytest.mark.parametrize("widen", [False, True])
@pytest.mark.parametrize("path", sorted(PAYLOADS.glob("torch/*.mlir")), ids=lambda path: path.stem)
def test_torch_models_give_what_pytorch_gave(path, widen):
    with np.load(path.with_suffix(".npz")) as recorded:
        (result,) = run_function(only_function(load_module(path)), [recorded["input"]], Options(widen=widen))
        np.testing.assert_allclose(result.values, recorded["output"], rtol=1e-4, atol=1e-5)
    assert result.undefined is None and result.values.dtype == (np.float64 if widen else np.float32)


def test_results_are_not_views_of_inputs():
    x = np.ones((3, 2), np.int8)
    (result,) = run_function(IDENTITY, [x])
    result.values[...] = 0
    assert x.all()


def test_results_are_not_views_of_each_other():
    module = parse_module("""func.func @f(%x: tensor<4xi8>) -> (tensor<4xi8>, tensor<4xi8>, tensor<2xi8>) {
      %y = arith.addi %x, %x : tensor<4xi8>
      %s = tensor.extract_slice %y[1] [2] [1] : tensor<4xi8> to tensor<2xi8>
      return %y, %y, %s : tensor<4xi8>, tensor<4xi8>, tensor<2xi8>
    }""")
    first, second, third = (result.values for result in run_function(only_function(module), [np.ones(4, np.int8)]))
    first[...] = 0
    assert (second.tolist(), third.tolist()) == ([2, 2, 2, 2], [2, 2])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([], "takes 1 argument, but got 0"),
        ([np.ones((3, 2))], "holds float64"),
        ([[[1, 300]]], "holds int64"),
        ([np.ones((2, 3), np.int8)], r"has shape \(2, 3\)"),
        ([[[1, 2], [3]]], "not an array"),
    ],
)
def test_arguments_are_checked(arrays, message):
    with pytest.raises(BadInput, match=message):
        checked_arguments(IDENTITY, arrays)


def test_calls_run_for_a_whole_batch(run):
    text = """func.func private @square(%x: i32) -> i32 {
      %y = arith.muli %x, %x : i32
      return %y : i32
    }
    func.func @f(%t: tensor<3xi32>) -> tensor<3xi32> {
      %r = linalg.map ins(%t : tensor<3xi32>) outs(%t : tensor<3xi32>) (%x: i32, %old: i32) {
        %y = func.call @square(%x) : (i32) -> i32
        linalg.yield %y : i32
      }
      return %r : tensor<3xi32>
    }"""
    assert run(text, [1, 2, 3]) == [1, 4, 9]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%r = func.call @outside() : () -> tensor<?xf32>", "@outside, which is external"),
        ("%r = func.call @f(%n) : (index) -> tensor<?xf32>", "nest too deeply"),
        ("%r = tensor.empty(%n) : tensor<?xf32>", "memory budget"),
        (
            "%w = arith.constant dense_resource<__elided__> : tensor<2xf32>\n%r = tensor.cast %w : tensor<2xf32> to tensor<?xf32>",
            "has no data",
        ),
    ],
)
def test_what_cannot_be_run_says_why(run, body, message):
    text = f"""func.func private @outside() -> tensor<?xf32>
    func.func @f(%n: index) -> tensor<?xf32> {{
      {body}
      return %r : tensor<?xf32>
    }}"""
    with pytest.raises(CannotRun, match=message):
        run(text, 10**12)
