"""Arithmetic is MLIR's, where NumPy's differs."""

import math

import numpy as np
import pytest
from support import needs_mlir, only_function, run_with_mlir

from transform_dsl.dialects.reading import parse_module
from transform_dsl.dialects.scalar_ops import SCALAR_OPS
from transform_dsl.execute import Fault, dtype_of, run_function
from transform_dsl.execute.domains.erf import erf, erfc
from transform_dsl.ir import BF16

NAN, INF = math.nan, math.inf


def one_op(op, type, count, result=None):
    operands = ", ".join(f"%x{i}" for i in range(count))
    types = f"{type} to {result}" if op.split()[0] in SCALAR_OPS and SCALAR_OPS[op.split()[0]].is_cast else type
    name, _, mode = op.partition(" ")
    operands = f"{mode}, {operands}" if "cmp" in name else f"{operands} {mode}"
    return f"""func.func @f({", ".join(f"%x{i}: {type}" for i in range(count))}) -> {result or type} {{
      %r = {name} {operands} : {types}
      return %r : {result or type}
    }}"""


@pytest.mark.parametrize(
    ("op", "type", "inputs", "result", "expected"),
    [
        ("arith.divsi", "i32", (-7, 2), None, -3),
        ("arith.remsi", "i32", (-7, 2), None, -1),
        ("arith.remf", "f32", (-7, 2), None, -1.0),
        ("arith.floordivsi", "i32", (-7, 2), None, -4),
        ("arith.ceildivsi", "i8", (-128, 3), None, -42),
        ("arith.ceildivui", "i8", (-1, 2), None, -128),
        ("arith.divui", "i8", (-2, 2), None, 127),
        ("arith.maxui", "i8", (-2, 2), None, -2),
        ("arith.addi", "i4", (7, 1), None, -8),
        ("arith.shrui", "i4", (-1, 1), None, 7),
        ("arith.addi", "i1", (True, True), None, False),
        ("arith.subi", "i1", (False, True), None, True),
        ("arith.maxsi", "i1", (False, True), None, False),
        ("arith.cmpi slt", "i1", (True, False), "i1", True),
        ("arith.cmpi ult", "i8", (-1, 1), "i1", False),
        ("arith.extsi", "i1", (True,), "i8", -1),
        ("arith.extui", "i8", (-1,), "i32", 255),
        ("arith.sitofp", "i1", (True,), "f32", -1.0),
        ("arith.uitofp", "i8", (-1,), "f32", 255.0),
        ("arith.trunci", "i8", (2,), "i1", False),
        ("arith.shli", "i8", (1, 8), None, None),
        ("arith.fptosi", "f32", (-2.75,), "i8", -2),
        ("arith.fptosi", "f32", (300,), "i8", None),
        ("arith.fptoui", "f32", (200,), "i8", -56),
        ("arith.fptoui", "f32", (NAN,), "i8", None),
        ("arith.maximumf", "f32", (0.0, -0.0), None, 0.0),
        ("arith.maximumf", "f16", (-0.0, 0.0), None, 0.0),
        ("arith.minimumf", "f32", (-0.0, 0.0), None, -0.0),
        ("arith.maximumf", "f32", (NAN, 1), None, NAN),
        ("arith.maxnumf", "f32", (NAN, 1), None, 1.0),
        ("arith.cmpf one", "f32", (NAN, 1), "i1", False),
        ("arith.cmpf une", "f32", (NAN, 1), "i1", True),
        ("arith.cmpf ueq", "f32", (NAN, 1), "i1", True),
        ("arith.cmpf ult", "f32", (2, 1), "i1", False),
        ("arith.addf", "f16", (2048, 1), None, 2048.0),
        ("arith.addf", "bf16", (256, 1), None, 256.0),
        ("arith.truncf", "f32", (2051,), "f16", 2052.0),
        ("arith.truncf toward_zero", "f32", (-2051,), "f16", -2050.0),
        ("arith.truncf downward", "f32", (1e5,), "f16", 65504.0),
        ("arith.truncf upward", "f32", (2048.5,), "f16", 2050.0),
        ("arith.truncf to_nearest_away", "f32", (2049,), "f16", 2050.0),
        ("arith.bitcast", "f32", (1.0,), "i32", 0x3F800000),
        ("math.round", "f32", (2.5,), None, 3.0),
        ("math.round", "f32", (0.49999997,), None, 0.0),
        ("math.roundeven", "f32", (2.5,), None, 2.0),
        ("math.fma", "f32", (1 + 2**-12, 1 + 2**-12, -1), None, 2**-11 + 2**-24),
        ("math.ipowi", "i32", (-1, -3), None, -1),
        ("math.ipowi", "i32", (2, -1), None, 0),
        ("math.ctlz", "i16", (5,), None, 13),
        ("math.cttz", "i4", (0,), None, 4),
        ("math.ctpop", "i8", (-1,), None, 8),
        ("math.isnormal", "f16", (2**-15,), "i1", False),
    ],
)
def test_scalar(run, op, type, inputs, result, expected):
    assert repr(run(one_op(op, type, len(inputs), result), *inputs)) == repr(expected)


@pytest.mark.parametrize(("op", "inputs"), [("divsi", (1, 0)), ("remui", (1, 0)), ("floordivsi", (-128, -1))])
def test_undefined_division_is_a_fault(run, op, inputs):
    with pytest.raises(Fault, match="divides") as caught:
        run(one_op(f"arith.{op}", "i8", 2), *inputs)
    assert (caught.value.kind, caught.value.op.name, caught.value.location.line) == ("undefined", f"arith.{op}", 2)


@pytest.mark.parametrize(
    ("op", "type", "inputs", "expected"),
    [
        ("addui_extended", "i8, i1", (-1, 2), [1, True]),
        ("mulsi_extended", "i8", (-128, 3), [-128, -2]),
        ("mului_extended", "i32", (-1, -1), [1, -2]),
        ("mului_extended", "i64", (-1, 4), [-4, 3]),
        ("mulsi_extended", "i64", (-1, 4), [-4, -1]),
    ],
)
def test_extended(run, op, type, inputs, expected):
    low, high = type.split(", ")[0], type.split(", ")[-1]
    text = f"""func.func @f(%a: {low}, %b: {low}) -> ({low}, {high}) {{
      %r:2 = arith.{op} %a, %b : {type}
      return %r#0, %r#1 : {low}, {high}
    }}"""
    assert run(text, *inputs) == expected


def plain_ops(takes, arity):
    return {name for name, op in SCALAR_OPS.items() if op.signature[:3] == (arity, takes, "same")}


@needs_mlir
@pytest.mark.parametrize("type", ["f32", "i8"])
def test_every_plain_op_agrees_with_mlir(type):
    if type == "f32":
        unary, binary = plain_ops("float", 1) - {"math.erfc"}, plain_ops("float", 2) - {"math.fpowi"}
        a, b = np.array([[-2.5, -0.75, 0.3, 0.5, 1.5, 7.25], [2, -3, 0.7, 0.5, -1.25, 3]], np.float32)
    else:
        unary, binary = plain_ops("integer", 1), plain_ops("integer", 2) - {"math.ipowi"}
        a, b = np.array([[-128, -7, 0, 6, 7, 127], [3, 2, 5, 3, 2, 7]], np.int8)
    names, tensor = sorted(unary | binary), f"tensor<6x{type}>"
    lines = [f"%r{i} = {name} %a{', %b' * (name in binary)} : {tensor}" for i, name in enumerate(names)]
    results, types = ", ".join(f"%r{i}" for i in range(len(names))), ", ".join([tensor] * len(names))
    module = parse_module(
        "\n".join(
            [f"func.func @f(%a: {tensor}, %b: {tensor}) -> ({types}) {{", *lines, f"return {results} : {types} }}"]
        )
    )
    for name, ours, theirs in zip(names, run_function(only_function(module), [a, b]), run_with_mlir(module, a, b)):
        np.testing.assert_allclose(ours.values, theirs, rtol=1e-6, err_msg=name)


def test_erf_is_as_precise_as_f64():
    x = np.append(np.random.default_rng(0).uniform(-7, 7, 500), [0, 1e-30, INF, -INF, NAN])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(erf(x), [math.erf(v) for v in x], rtol=1e-14)
        np.testing.assert_allclose(erfc(x), [math.erfc(v) for v in x], rtol=1e-11)


def matmul(element, result, depth):
    a, b, c = f"tensor<2x{depth}x{element}>", f"tensor<{depth}x2x{element}>", f"tensor<2x2x{result}>"
    return f"""func.func @f(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %r = linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""


@pytest.mark.parametrize(("element", "result", "top"), [(8, 8, 2**7), (8, 32, 2**7), (32, 32, 2**20), (64, 64, 2**62)])
def test_integer_contractions_wrap_exactly(run, element, result, top):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-top, top, shape, f"int{element}") for shape in [(2, 50), (50, 2)])
    exact = a.astype(object) @ b.astype(object)
    expected = (exact + 2 ** (result - 1)) % 2**result - 2 ** (result - 1)
    assert run(matmul(f"i{element}", f"i{result}", 50), a, b, np.zeros((2, 2), f"int{result}")) == expected.tolist()


@pytest.mark.parametrize(("depth", "expected"), [(200, 200), (300, 256)])
def test_half_precision_sums_round_at_each_step(run, depth, expected):
    ones = np.ones((2, depth), dtype_of(BF16))
    assert run(matmul("bf16", "bf16", depth), ones, ones.T, np.zeros((2, 2), ones.dtype)) == [[expected] * 2] * 2


def test_half_precision_vector_sums_go_in_order(run):
    text = """func.func @f(%v: vector<3xf16>, %acc: f16) -> f16 {
      %r = vector.reduction <add>, %v, %acc : vector<3xf16> into f16
      return %r : f16
    }"""
    assert run(text, [1, 1, 4], 2048) == 2052


def test_a_maximum_of_zeros_is_positive_if_any_is(run):
    text = """func.func @f(%v: vector<2x3xf32>, %acc: vector<2xf32>) -> vector<2xf32> {
      %r = vector.multi_reduction <maximumf>, %v, %acc [1] : vector<2x3xf32> to vector<2xf32>
      return %r : vector<2xf32>
    }"""
    assert repr(run(text, [[-0.0, 0.0, -0.0], [-0.0, -1, -0.0]], [-1, -1])) == "[0.0, -0.0]"


ROUND_TRIP = """func.func @f(%x: f32) -> (f32, f32, f16) {
  %tenth = arith.constant 0.1 : f32
  %sum = arith.addf %x, %tenth : f32
  %half = arith.truncf %x : f32 to f16
  %back = arith.extf %half : f16 to f32
  %third = arith.divf %half, %half : f16
  %inexact = math.exp %third : f16
  %wide = arith.extf %inexact : f16 to f32
  %same = arith.truncf %wide : f32 to f16
  return %sum, %back, %same : f32, f32, f16
}"""


def test_widening_keeps_the_rounding_of_constants_and_of_narrowing_casts_only(run):
    assert run(ROUND_TRIP, 2049.25, widen=True) == [
        2049.25 + float(np.float32(0.1)),
        2050,
        float(np.float16(math.e)),
    ]


def test_widened_casts_round_a_tie_alike_whatever_noise_reordering_adds(run):
    assert {run(ROUND_TRIP, 2049 * (1 + noise), widen=True)[1] for noise in (-1e-15, 0, 1e-15)} == {2048}
