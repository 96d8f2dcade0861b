import itertools
import math

import numpy as np
import pytest
from native.agreement import assert_agrees, compiled, function, narrower_targets

from transform_dsl.dialects.scalar_ops import SCALAR_OPS
from transform_dsl.execute import dtype_of
from transform_dsl.ir import BF16, F16, F32, F64, I1, I8, I32, I64, integer
from transform_dsl.native.codegen.arithmetic import LOWERINGS

FLOATS = [0.0, -0.0, 0.5, -1.0, 2.5, -7.0, 3.0, 1e-3, 300.0, math.inf, -math.inf, math.nan]


def names(arity, takes, gives="same"):
    return sorted(name for name, op in SCALAR_OPS.items() if op.signature[:3] == (arity, takes, gives))


DIVISIONS = {name for name, op in SCALAR_OPS.items() if op.traps}


def samples(element):
    half = 1 << (element.width - 1)
    integers = [(n + half) % (2 * half) - half for n in (0, 1, -1, 2, 3, -7, 5, half - 1, -half)]
    return np.array(FLOATS if element.is_float else integers).astype(dtype_of(element))


def check_ops(element, lines, arity=2, rtol=0, values=None):
    """Each line is an op on %a, %b and %c, in which T is their type, and the element type of its result."""
    columns = [
        np.array(column)
        for column in zip(*itertools.product(samples(element) if values is None else values, repeat=arity))
    ]
    size = len(columns[0])
    for container in ("tensor", "vector") if size < 100 else ("tensor",):
        type = f"{container}<{size}x{element}>"
        results = [f"{container}<{size}x{to}>" for _, to in lines]
        body = [f"%r{i} = {line.replace('T', type).replace('R', results[i])}" for i, (line, _) in enumerate(lines)]
        text = f"""func.func @f({", ".join(f"%{name}: {type}" for name in "abc"[:arity])}) -> ({", ".join(results)}) {{
            {" ".join(body)}
            return {", ".join(f"%r{i}" for i in range(len(lines)))} : {", ".join(results)}
        }}"""
        assert_agrees(text, *columns, rtol=rtol)


@pytest.mark.parametrize("element", [I1, integer(5), I8, I64], ids=str)
def test_integer_ops(element):
    lines = [(f"{name} %a, %b : T", element) for name in names(2, "integer") if name not in DIVISIONS]
    lines += [(f"{name} %a : T", element) for name in names(1, "integer")]
    check_ops(element, lines + [(f"arith.cmpi {predicate}, %a, %b : T", I1) for predicate in ("slt", "uge", "ne")])


def test_every_scalar_op_has_a_lowering():
    assert set(LOWERINGS) == {op.word for op in SCALAR_OPS.values()}


def test_divisions():
    lines = [(f"{name} %a, %b : T", I8) for name in sorted(DIVISIONS)]
    check_ops(I8, lines, values=np.array([1, -1, 2, -7, 3, 127, -127], "i1"))


def test_division_by_zero_does_not_trap():
    kernel = compiled("func.func @f(%a: i32, %b: i32) -> i32 { %r = arith.divsi %a, %b : i32 return %r : i32 }")
    assert [kernel(a, b).shape for a, b in [(1, 0), (-(2**31), -1)]] == [(), ()]


@pytest.mark.parametrize("mode", ["upward", "downward", "toward_zero", "to_nearest_away"])
def test_rounding_modes(mode):
    lines = [(f"arith.truncf %a {mode} : T to R", to) for to in (F32, F16, BF16)]
    check_ops(F64, lines, arity=1, values=np.array([*FLOATS, 2049, -2049, 257, 0.1, -0.1, 1e-60, 1e60, -1e60]))


@pytest.mark.parametrize(("element", "rtol"), [(F16, 2e-3), (BF16, 2e-2), (F32, 1e-6), (F64, 1e-14)], ids=str)
def test_float_ops(element, rtol):
    lines = [(f"{name} %a, %b : T", element) for name in names(2, "float") if name != "math.fpowi"]
    check_ops(element, lines + [(f"arith.cmpf {p}, %a, %b : T", I1) for p in ("one", "une", "ugt", "ord")], rtol=rtol)


@pytest.mark.parametrize(("element", "rtol"), [(F32, 1e-6), (F64, 1e-14)], ids=str)
def test_unary_float_ops(element, rtol):
    lines = [(f"{name} %a : T", element) for name in names(1, "float")]
    check_ops(element, lines + [(f"{name} %a : T", I1) for name in names(1, "float", "bool")], arity=1, rtol=rtol)


def test_casts():
    check_ops(F64, [("arith.truncf %a : T to R", to) for to in (F32, F16, BF16)], arity=1)
    check_ops(F16, [("arith.extf %a : T to R", F64), ("arith.fptosi %a : T to R", I32)], arity=1)
    check_ops(
        I1, [(f"arith.{name} %a : T to R", to) for name, to in [("extsi", I8), ("extui", I8), ("sitofp", F32)]], arity=1
    )
    check_ops(
        I32,
        [(f"arith.{name} %a : T to R", to) for name, to in [("trunci", I1), ("uitofp", BF16), ("bitcast", F32)]],
        arity=1,
    )


def test_a_double_is_rounded_once_on_its_way_to_f16():
    kernel = compiled("func.func @f(%x: f64) -> f16 { %r = arith.truncf %x : f64 to f16 return %r : f16 }")
    assert kernel(2049 + 1e-9) == 2050  # through f32 it would be the tie 2049, and go to 2048


@pytest.mark.parametrize("target", narrower_targets(), ids=lambda target: target.cpu)
@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf"])
def test_polynomials_are_within_two_ulp_and_keep_special_values(name, target):
    kernel = compiled(
        f"""func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> {{
          %c0 = arith.constant 0 : index
          %c16 = arith.constant 16 : index
          %pad = arith.constant 1.0 : f32
          %n = tensor.dim %x, %c0 : tensor<?xf32>
          %r = scf.for %i = %c0 to %n step %c16 iter_args(%t = %x) -> tensor<?xf32> {{
            %v = vector.transfer_read %t[%i], %pad : tensor<?xf32>, vector<16xf32>
            %w = math.{name} %v : vector<16xf32>
            %u = vector.transfer_write %w, %t[%i] : vector<16xf32>, tensor<?xf32>
            scf.yield %u : tensor<?xf32>
          }}
          return %r : tensor<?xf32>
        }}""",
        target=target,
    )
    every_binade = np.arange(0, 1 << 32, 65521, dtype=np.uint64).astype(np.uint32).view("f4")
    x = np.concatenate([np.array(FLOATS, "f4"), every_binade, np.linspace(-105, 90, 30001, dtype="f4")])
    with np.errstate(all="ignore"):
        exact = (np.vectorize(math.erf) if name == "erf" else getattr(np, name))(x.astype("f8"))
        rounded, got = exact.astype("f4"), kernel(x)
    ordinary = np.isfinite(rounded) & (exact != 0)
    assert (np.abs(got[ordinary] - exact[ordinary]) <= 2 * np.spacing(np.abs(rounded[ordinary])).astype("f8")).all()
    np.testing.assert_array_equal(got[~ordinary], rounded[~ordinary])
    assert (np.signbit(got) == np.signbit(rounded))[exact == 0].all()
    if name in ("tanh", "erf"):  # a GELU multiplies the distance from 1 by its argument
        np.testing.assert_array_equal(got[np.abs(x) > 10], np.sign(x[np.abs(x) > 10]))


@pytest.mark.parametrize(("name", "sign"), [("maxnumf", 1), ("minnumf", -1)])
@pytest.mark.parametrize("size", [7, 37])
def test_a_reduction_that_skips_nans_sees_the_last_elements(name, sign, size):
    kernel = compiled(f"""func.func @f(%x: tensor<{size}xf32>, %init: tensor<f32>) -> tensor<f32> {{
      %r = linalg.reduce {{ arith.{name} }} ins(%x : tensor<{size}xf32>) outs(%init : tensor<f32>) dimensions = [0]
      return %r : tensor<f32>
    }}""")
    x = sign * np.arange(size, dtype="f4")
    assert kernel(x, 0.0) == x[-1]
    x[-1] = math.nan
    assert kernel(x, 0.0) == x[-2]


def with_constants(name, x, constants, element, target, exponent_type=None):
    """The op on a vector and each of the constants, and the kernel. None stands for the vector reversed."""
    type, other = f"vector<{len(x)}x{element}>", f"vector<{len(x)}x{exponent_type or element}>"
    lines = []
    for i, number in enumerate(constants):
        constant = "" if number is None else f"%k{i} = arith.constant dense<{number}> : {other}"
        types = f"{type}, {other}" if exponent_type else type
        lines.append(f"{constant} %r{i} = {name} %x, {f'%k{i}' if constant else '%y'} : {types}")
    kernel = compiled(function(f"%x: {type}, %y: {type}", " ".join(lines), *[type] * len(lines)), target=target)
    return kernel(x, x[::-1]), kernel


@pytest.mark.parametrize("target", narrower_targets(), ids=lambda target: target.cpu)
@pytest.mark.parametrize(("name", "sign"), [("maximumf", 1), ("minimumf", -1)])
def test_extremes_of_vectors_keep_nan_and_order_zeros(name, sign, target):
    numbers = np.array([0.0, -0.0, 6, -1, np.inf, -np.inf, np.nan], "f4")
    x = np.concatenate([np.repeat(numbers, 7), np.tile(numbers, 7)[::-1]])
    results, _ = with_constants(f"arith.{name}", x, ["0.0", "-0.0", "6.0", "0x7FC00000", None], "f32", target)
    for got, y in zip(results, [0.0, -0.0, 6, np.nan, x[::-1]]):
        y = np.broadcast_to(np.float32(y), x.shape)
        want = np.where(x == y, np.where(np.signbit(x) == (sign < 0), x, y), sign * np.maximum(sign * x, sign * y))
        np.testing.assert_array_equal(got, want)
        assert (np.signbit(got) == np.signbit(want))[want == 0].all()


@pytest.mark.parametrize(("name", "exponent_type"), [("fpowi", "i64"), ("powf", None)])
@pytest.mark.parametrize(("element", "exponents"), [("f32", [-7, -2, -1, 0, 1, 2, 3, 4, 37]), ("f64", [-1, 0, 2, 3])])
def test_whole_powers_are_multiplied_out_within_two_ulp(name, exponent_type, element, exponents):
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-15, -3e19, 1e-21]
    x = np.array([*special, *np.random.default_rng(0).normal(size=24)], f"f{int(element[1:]) // 8}")
    constants = exponents if exponent_type else map(float, exponents)
    results, kernel = with_constants(f"math.{name}", x, constants, element, None, exponent_type)
    assert "@pow" not in kernel.llvm_ir
    for got, exponent in zip(results, exponents):
        with np.errstate(all="ignore"):
            want = (x.astype(np.longdouble) ** exponent).astype(x.dtype)
        np.testing.assert_array_max_ulp(got, want, 1)
        assert (np.signbit(got) == np.signbit(want))[want == 0].all()
