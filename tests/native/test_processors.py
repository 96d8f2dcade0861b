"""Arithmetic is the same on processors that lack F16C, FMA or SSE4.1, and needs only the C library on any."""

import re
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from native.agreement import compiled, function, narrower_targets

import transform_dsl as td
from transform_dsl.dialects.func import entry_function
from transform_dsl.execute import dtype_of
from transform_dsl.ir import BF16, F16, F32, F64
from transform_dsl.native.abi import Target
from transform_dsl.native.codegen.entry import generate
from transform_dsl.native.link.jit import LoadedObject
from transform_dsl.native.link.objects import assembly_of, host_target, object_code

TARGETS = pytest.mark.parametrize("target", narrower_targets(), ids=lambda target: target.cpu)


def lanewise(line, arity, source, result, target):
    arguments = ", ".join(f"%{name}: tensor<?x{source}>" for name in "abc"[:arity])
    line = line.replace("T", f"tensor<?x{source}>").replace("R", f"tensor<?x{result}>")
    return compiled(function(arguments, f"%r0 = {line}", f"tensor<?x{result}>"), target=target)


def assert_same_bits(got, want):
    is_nan = want != want
    assert ((got != got) == is_nan).all()
    assert got[~is_nan].tobytes() == want[~is_nan].tobytes()


@TARGETS
def test_every_f16_converts_both_ways(target):
    halves = np.arange(1 << 16, dtype="u2").view("f2")
    assert_same_bits(lanewise("arith.extf %a : T to R", 1, F16, F32, target)(halves), halves.astype("f4"))
    offsets = np.array([0, 1, 0xFFF, 0x1000, 0x1001, 0x1FFF], "u4")  # around each tie
    singles = (np.arange(0, 1 << 32, 0x2000, dtype="u4")[:, None] + offsets).ravel().view("f4")
    with np.errstate(all="ignore"):
        assert_same_bits(lanewise("arith.truncf %a : T to R", 1, F32, F16, target)(singles), singles.astype("f2"))


@TARGETS
@pytest.mark.parametrize(("element", "digits"), [(F16, 11), (BF16, 8), (F32, 24), (F64, 53)], ids=str)
def test_an_fma_rounds_once(element, digits, target):
    """The product is halfway between two floats, so an addend decides the rounding however small it is."""
    dtype, scale = dtype_of(element), 2**14
    x, y = 1 + Fraction(1, 2 ** (digits // 2)), (1 + Fraction(1, 2 ** (digits - digits // 2))) * scale
    tiny, half_ulp = 2.0**-24 if element == F16 else 2.0**-100, Fraction(scale, 2**digits)
    kernel = lanewise("math.fma %a, %b, %c : T", 3, element, element, target)
    got = kernel(*(np.array(row, "f8").astype(dtype) for row in ([x, x, -x], [y] * 3, [tiny, -tiny, -tiny])))
    assert got.astype("f8").tolist() == [x * y + half_ulp, x * y - half_ulp, -x * y - half_ulp]


def test_a_long_integer_rounds_once_to_bf16():
    tie = 2**60 + 2**52
    got = lanewise("arith.sitofp %a : T to R", 1, "i64", BF16, None)([tie, tie + 1, -tie - 1, -tie + 1, 3])
    assert got.astype("f8").tolist() == [2**60, 2**60 + 2**53, -(2**60) - 2**53, -(2**60), 3]


def test_a_subnormal_f16_is_not_normal():
    kernel = lanewise("math.isnormal %a : T", 1, F16, "i1", None)
    assert kernel(np.array([2.0**-15, 2.0**-14, np.inf], "f2")).tolist() == [False, True, False]


@TARGETS
def test_roundings(target):
    x = np.array([-2.5, -0.25, 0.5, 1.5, 2.0**23 + 1], "f4")
    for name, want in [("roundeven", np.rint(x)), ("floor", np.floor(x)), ("trunc", np.trunc(x))]:
        assert_same_bits(lanewise(f"math.{name} %a : T", 1, F32, F32, target)(x), want)


@pytest.mark.parametrize("element", [F16, F32])
def test_a_sum_of_negative_zeros_is_negative_zero(element):
    contract = """vector.contract {indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>],
        iterator_types = ["parallel", "reduction"]} %z, %one, %acc : vector<Nx5xE>, vector<5xE> into vector<NxE>"""
    for rows in (1, 6):  # as dot products, and as outer products
        sums = [contract, "vector.multi_reduction <add>, %z, %acc [1] : vector<Nx5xE> to vector<NxE>"]
        sums += [f"vector.mask %m {{ {line} }} : vector<Nx5xi1> -> vector<NxE>" for line in sums]
        body = """%z = arith.constant dense<-0.0> : vector<Nx5xE> %one = arith.constant dense<1.0> : vector<5xE>
        %m = vector.create_mask %n, %c3 : vector<Nx5xi1> %row = vector.extract %z[0] : vector<5xE> from vector<Nx5xE>
        %part = vector.create_mask %c3 : vector<5xi1>
        %r4 = vector.mask %part { vector.reduction <add>, %row : vector<5xE> into E } : vector<5xi1> -> E"""
        body += " ".join(f" %r{i} = {line}" for i, line in enumerate(sums))
        text = function("%acc: vector<NxE>, %n: index", body, *["vector<NxE>"] * 4, "E")
        results = compiled(text.replace("N", str(rows)).replace("E", str(element)))([-0.0] * rows, 4)
        assert all(np.signbit(result).all() and not result.any() for result in results)


@pytest.mark.parametrize(
    "target",
    [Target("x86_64-unknown-linux-gnu", "x86-64", ""), Target("x86_64-unknown-linux-gnu", "ivybridge", "+avx,+f16c"),
     Target("aarch64-unknown-linux-gnu", "generic", "+neon")],
    ids=lambda target: target.cpu,
)  # fmt: skip
def test_no_kernel_calls_a_compiler_library(target):
    lines = [
        (f"{name} %{x}, %{x} : {x}", x)
        for name in ("arith.remf", "math.powf", "arith.maximumf")
        for x in ("f16", "bf16")
    ]
    lines += [(f"math.fma %{x}, %{x}, %{x} : {x}", x) for x in ("f16", "bf16", "f64")]
    lines += [(f"math.{name} %f16 : f16", "f16") for name in ("roundeven", "round", "sqrt", "sin")]
    for x in ("f16", "bf16"):
        lines += [(f"arith.truncf %f64 : f64 to {x}", x), (f"arith.extf %{x} : {x} to f64", "f64")]
        lines += [(f"arith.uitofp %i64 : i64 to {x}", x), (f"arith.fptoui %{x} : {x} to i64", "i64")]
    lines += [("math.fpowi %f64, %i64 : f64, i64", "f64"), ("math.ctpop %i64 : i64", "i64")]
    lines += [("affine.apply affine_map<(a)[b] -> ((a * b * b) ceildiv b)>(%index)[%index]", "index")]
    arguments = ", ".join(f"%{x}: {x}" for x in ("f16", "bf16", "f64", "i64", "index"))
    text = function(arguments, " ".join(f"%r{i} = {line}" for i, (line, _) in enumerate(lines)), *(x for _, x in lines))
    assembly = assembly_of(generate(entry_function(td.parse_module(text)), target, 1, "f").text, target)
    called = set(re.findall(r"\b(?:callq|bl)\s+(\w+)", assembly))
    assert "powf" in called
    assert not [name for name in called if name.startswith("__")]


def test_a_missing_symbol_is_an_error():
    with pytest.raises(td.BadInput, match="cannot be loaded"):
        LoadedObject(object_code("declare void @g() define void @f() { call void @g() ret void }", host_target()), "f")


def test_without_posix_the_modules_import_and_compiling_says_why_not():
    program = """import importlib, os, pkgutil, sys
import llvmlite.binding, numpy
sys.modules["resource"] = sys.modules["fcntl"] = None
import transform_dsl as td, transform_dsl.native as native
for found in pkgutil.walk_packages(native.__path__, "transform_dsl.native."):
    importlib.import_module(found.name)
module, compile = td.parse_module("func.func @f() { return }"), td.compile
os.name = "nt"
compile(module)"""
    assert (
        "needs a POSIX system" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    )
