"""Steps that pad a reduction, or start a partial one, keep every result bit for bit: the sign of a zero too."""

import importlib.util
import math

import numpy as np
import pytest
from support import ops_named, recipe

import transform_dsl as td
from transform_dsl.dialects.arith import uniform_constant

STEPS = [
    "pad: {target: op, multiple_of: [2, 4]}",
    "pack: {target: op, sizes: [2, 4]}",
    "split_reduction: {target: op, factor: 2}",
    "tile_reduction: {target: op, sizes: [0, 4]}",
    "vectorize: {target: op, sizes: [4, 8]}",
]
BACK_ENDS = [td.run] + [lambda module, *arrays: td.compile(module)(*arrays)] * bool(
    importlib.util.find_spec("llvmlite")
)
step_ids = pytest.mark.parametrize("step", STEPS, ids=lambda step: step.partition(":")[0])


def dtype_of(type):
    if type == "bf16":
        return pytest.importorskip("ml_dtypes").bfloat16
    return {"f16": np.float16, "f32": np.float32, "f64": np.float64, "i1": np.bool_, "i8": np.int8}[type]


def reductions(cases, prelude="", init="%c"):
    """For each (type, body), a reduction of the rows of two 3x6 tensors. The body gives %r from %x, %y and %acc."""
    arguments, ops, types = [], [], []
    for i, (type, body) in enumerate(cases):
        big, small = f"tensor<3x6x{type}>", f"tensor<3x{type}>"
        arguments.append(f"%a{i}: {big}, %b{i}: {big}, %c{i}: {small}")
        types.append(small)
        ops.append(f"""%out{i} = linalg.generic {{iterator_types = ["parallel", "reduction"], indexing_maps = [
            affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (i)>]}}
            ins(%a{i}, %b{i} : {big}, {big}) outs({init}{i} : {small}) {{
          ^bb0(%x: {type}, %y: {type}, %acc: {type}):
            {f" : {type} ".join(body.split(";"))} : {type}
            linalg.yield %r : {type}
          }} -> {small}""")
    results, types = ", ".join(f"%out{i}" for i in range(len(cases))), ", ".join(types)
    return (
        f"func.func @f({', '.join(arguments)}) -> ({types}) {{ {prelude} {' '.join(ops)} return {results} : {types} }}"
    )


def scheduled(text, step):
    steps = recipe("match: {op: linalg.generic, as: op}", step)
    return td.apply(td.parse_recipe(steps), td.parse_module(text), verify="none").module


def assert_keeps_init(step, cases):
    """Each case is (type, body, x, y, init), with values that leave the init as it is."""
    module = scheduled(reductions([case[:2] for case in cases]), step)
    shapes = (3, 6), (3, 6), 3
    arrays = [np.full(shape, x, dtype_of(type)) for type, _, *numbers in cases for shape, x in zip(shapes, numbers)]
    for run in BACK_ENDS:
        for case, found, init in zip(cases, run(module, *arrays), arrays[2::3], strict=True):
            assert str(found.astype(float)) == str(init.astype(float)), case


SUM = "%r = arith.addf %acc, %x"
DOT = "%p = arith.mulf %x, %y; %r = arith.addf %acc, %p"
SQUARES = "%p = arith.mulf %x, %x; %n = arith.negf %p; %r = arith.addf %acc, %n"


@step_ids
def test_a_sum_of_zeros_keeps_its_sign(step):
    cases = [(type, SUM, zero, 1, zero) for type in ("f16", "f32", "f64") for zero in (-0.0, 0.0)]
    assert_keeps_init(step, cases)


@step_ids
def test_a_sum_of_products_keeps_its_sign(step):
    assert_keeps_init(step, [("f32", DOT, 0, -1, -0.0), ("f32", DOT, 0, 1, 0.0), ("f32", SQUARES, 0, 1, -0.0)])


@step_ids
def test_bf16_keeps_its_sign(step):
    assert_keeps_init(step, [("bf16", SUM, -0.0, 1, -0.0), ("bf16", DOT, 0, -1, -0.0)])


@step_ids
def test_every_other_combiner_keeps_its_extreme(step):
    extremes = {
        "f16": {"maximumf": -math.inf, "minimumf": math.inf, "maxnumf": math.nan, "minnumf": math.nan, "mulf": 1},
        "i8": {"maxsi": -128, "minsi": 127, "maxui": 0, "minui": -1, "andi": -1, "ori": 0, "xori": 0, "muli": 1},
        "i1": {"maxsi": 1, "minsi": 0, "maxui": 0, "minui": 1, "andi": 1, "addi": 0},
    }
    cases = [(type, f"%r = arith.{op} %acc, %x", x, 0, x) for type, ops in extremes.items() for op, x in ops.items()]
    assert_keeps_init(step, cases)


@pytest.mark.parametrize("given", ["", ", padding: [0, 0, 0]", ", padding: [-0.0, -0.0, 0]"])
def test_a_padded_zero_takes_the_sign_that_the_body_needs(given):
    bodies = [
        (DOT, 0, -1),
        ("%r = math.fma %x, %y, %acc", 0, -1),
        ("%p = arith.mulf %x, %y; %r = arith.subf %acc, %p", 0, 1),
    ]
    step = f"pad: {{target: op, multiple_of: [1, 4]{given}}}"
    assert_keeps_init(step, [("f32", body, x, y, -0.0) for body, x, y in bodies])
    assert not ops_named(scheduled(reductions([("f32", body) for body, *_ in bodies]), step), "arith.select")


@pytest.mark.parametrize("given", ["", ", padding: [0, 0, 0]"])
def test_squares_are_masked_unless_the_sum_cannot_be_negative_zero(given):
    cases = [("f32", "%p = arith.mulf %x, %x; %r = arith.addf %acc, %p")]
    step = f"pad: {{target: op, multiple_of: [1, 4]{given}}}"
    fill = "%z = arith.constant {} : f32  %f0 = linalg.fill ins(%z : f32) outs(%c0 : tensor<3xf32>) -> tensor<3xf32>"
    assert ops_named(scheduled(reductions(cases), step), "arith.select")
    assert ops_named(scheduled(reductions(cases, fill.format("-0.0"), "%f"), step), "arith.select")
    module = scheduled(reductions(cases, fill.format("0.0"), "%f"), step)
    assert not ops_named(module, "arith.select")
    assert {uniform_constant(pad.uniform_value).bits for pad in ops_named(module, "tensor.pad")} == {0}


@pytest.mark.parametrize(
    ("operation", "stays"),
    [("addf %x, %pos", True), ("addf %neg, %x", False), ("subf %x, %neg", True), ("subf %x, %pos", False)],
)
def test_only_the_neutral_zero_folds_away(operation, stays):
    text = f"""func.func @f(%x: f32) -> f32 {{ %pos = arith.constant 0.0 : f32  %neg = arith.constant -0.0 : f32
        %r = arith.{operation} : f32  return %r : f32 }}"""
    module = td.apply(td.parse_recipe(recipe("canonicalize: {}")), td.parse_module(text)).module
    assert bool(ops_named(module, f"arith.{operation[:4]}")) == stays
    assert np.signbit(td.run(module, -0.0)) != stays
