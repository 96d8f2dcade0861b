"""What is proved, what is told apart, and that each witness reproduces."""

import re

import numpy as np
import pytest
from support import PAYLOADS, only_function, recipe

import transform_dsl as td
from transform_dsl.running import run_tracked


def lanewise(body, type="f32", result=None, size=64):
    """Maps %x, %y and %z to %r. In the body, a semicolon ends a line, and T stands for the type."""
    source, target = f"tensor<{size}x{type}>", f"tensor<{size}x{result or type}>"
    numbers = dict.fromkeys(re.findall(r"%c(-?[\d.]+(?:e-?\d+)?)", body))
    constants = "".join(f"%c{number} = arith.constant {number} : T\n" for number in numbers)
    lines = re.sub(r"= (?!\w+\.)", "= arith.", constants + body.replace(";", "\n"))
    lines = re.sub(r"(?m)^([^:\n]+)$", r"\1 : T", lines)
    lines = re.sub(r"%c(\S+?)(?=[, ])", lambda name: "%k" + name[1].replace("-", "m"), lines)
    return td.parse_module(f"""func.func @f(%a: {source}, %b: {source}, %c: {source}) -> {target} {{
      %e = tensor.empty() : {target}
      %out = linalg.map ins(%a, %b, %c : {source}, {source}, {source}) outs(%e : {target}) (%x: T, %y: T, %z: T, %o: {result or type}) {{
        {lines}
        linalg.yield %r : {result or type}
      }}
      return %out : {target}
    }}""".replace("T", type))  # fmt: skip


def reduction(combine, length=300, start="0.0", type="f32", step=1, first=0):
    """Combines `length` elements of 300 by a loop, which `step` makes skip some."""
    return td.parse_module(f"""func.func @f(%x: tensor<300x{type}>) -> {type} {{
      %start = arith.constant {start} : {type}
      %first = arith.constant {first} : index
      %length = arith.constant {length} : index
      %step = arith.constant {step} : index
      %r = scf.for %i = %first to %length step %step iter_args(%acc = %start) -> {type} {{
        %term = tensor.extract %x[%i] : tensor<300x{type}>
        %next = arith.{combine} : {type}
        scf.yield %next : {type}
      }}
      return %r : {type}
    }}""")


def outcome(module, inputs):
    try:
        results = run_tracked(only_function(module), inputs, heeds_flags=True)
    except td.Fault as fault:
        return fault.kind
    return [(np.where(each.values == 0, 0, each.values).astype(float).astype(str).tolist(), repr(each.undefined)) for each in results]  # fmt: skip


def assert_different(before, after):
    verdict = td.verify(before, after)
    assert (verdict.status, verdict.basis) == ("different", "tested"), str(verdict)
    assert outcome(before, verdict.failure.inputs) != outcome(after, verdict.failure.inputs)


@pytest.mark.parametrize(
    ("type", "before", "after"),
    [
        ("f32", "%p = mulf %x, %y; %r = addf %p, %z", "%r = math.fma %y, %x, %z"),
        ("f32", "%r = mulf %x, %c2.0", "%r = addf %x, %x"),
        ("f32", "%r = subf %x, %y", "%n = negf %y; %r = addf %n, %x"),
        ("f32", "%p = mulf %x, %c1.0; %r = math.exp %p", "%r = math.exp %x"),
        ("f32", "%n = negf %x; %m = negf %n; %r = divf %m, %y", "%r = divf %x, %y"),
        ("f32", "%r = maximumf %x, %c1.0 fastmath<nnan>", "%r = maxnumf %x, %c1.0 fastmath<nnan>"),
        ("f32", "%r = addf %x, %y fastmath<fast>", "%r = addf %y, %x fastmath<nnan>"),
        ("f32", "%i = bitcast %x : T to i32; %r = bitcast %i : i32 to T", "%t = cmpf olt, %y, %z; %r = select %t, %x, %x"),
        ("f16", "%w = extf %x : T to f32; %n = truncf %w : f32 to T; %r = math.sin %n", "%r = math.sin %x"),
        ("i32", "%r = muli %x, %c8", "%r = shli %x, %c3"),
        ("i32", "%s = addi %x, %y; %t = addi %s, %z; %r = subi %t, %x", "%r = addi %z, %y"),
        ("i32", "%r = addi %x, %y overflow<nsw>", "%r = addi %x, %y"),
        ("i8", "%t = cmpi slt, %x, %y; %r = select %t, %x, %y", "%r = minsi %y, %x"),
    ],
)  # fmt: skip
def test_scalar_identities_are_proved(type, before, after):
    verdict = td.verify(lanewise(before, type), lanewise(after, type))
    assert (verdict.status, verdict.basis) == ("equal", "proved"), str(verdict)


@pytest.mark.parametrize(
    ("type", "before", "after"),
    [
        ("f32", "%s = addf %x, %y; %r = addf %s, %z", "%s = addf %y, %z; %r = addf %x, %s"),
        ("f32", "%s = addf %x, %y; %r = subf %s, %y", "%r = addf %x, %c0.0"),
        ("f32", "%p = mulf %x, %c0.0; %r = addf %p, %y", "%r = addf %y, %c0.0"),
        ("f32", "%p = mulf %x, %c0.0; %r = divf %c1.0, %p", "%p = mulf %x, %c-0.0; %r = divf %c1.0, %p"),
        ("f32", "%r = math.copysign %x, %c0.0", "%r = math.copysign %x, %c-0.0"),
        ("f32", "%r = maxnumf %x, %y", "%r = maxnumf %x, %y fastmath<nnan>"),
        ("f32", "%r = addf %x, %c-0.0", "%r = addf %x, %c-0.0 fastmath<ninf>"),
        ("f32", "%p = mulf %x, %c0.37; %t = cmpf ogt, %p, %c77.7; %r = select %t, %y, %z",
         "%p = mulf %x, %c0.37; %t = cmpf oge, %p, %c77.7; %r = select %t, %y, %z"),
        ("i32", "%p = muli %x, %c7; %t = cmpi eq, %p, %c1234569; %r = select %t, %y, %z", "%r = addi %z, %c0"),
        ("i32", "%r = addi %x, %c0", "%s = addi %x, %y overflow<nsw>; %r = subi %s, %y"),
        ("i32", "%r = addi %x, %c0", "%q = divui %y, %z; %d = subi %q, %q; %r = addi %x, %d"),
        ("i32", "%r = addi %x, %c0", "%q = shli %y, %z; %d = subi %q, %q; %r = addi %x, %d"),
        ("i32", "%r = divsi %x, %c4", "%r = divsi %x, %c4 exact"),
    ],
)  # fmt: skip
def test_scalar_differences_have_a_witness(type, before, after):
    assert_different(lanewise(before, type), lanewise(after, type))


def test_zeros_of_either_sign_are_the_same_result():
    before = lanewise("%f = sitofp %x : T to f32; %zero = constant 0.0 : f32; %r = subf %zero, %f : f32", "i8", "f32")
    after = lanewise("%f = sitofp %x : T to f32; %r = negf %f : f32", "i8", "f32")
    assert td.verify(before, after).status == "equal"


def test_doubling_a_value_many_times_does_not_erase_it():
    def doubled(which):
        return td.parse_module(f"""func.func @f(%x: f64, %y: f64, %v: vector<2xf64>) -> (f64, f64) {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c70 = arith.constant 70 : index
          %r = scf.for %i = %c0 to %c70 step %c1 iter_args(%acc = {which}) -> f64 {{
            %next = arith.addf %acc, %acc : f64
            scf.yield %next : f64
          }}
          %sum = vector.reduction <add>, %v : vector<2xf64> into f64
          return %r, %sum : f64, f64
        }}""")

    assert_different(doubled("%x"), doubled("%y"))


def halves(word, neutral, gap=0, type="f32", size=200_000):
    """A reduction in two parts, with `gap` elements between them."""
    middle, part = size // 2 - 1234, f"tensor<{size // 2 - 1234}x{type}>"
    rest = f"tensor<{size - middle - gap}x{type}>"
    return td.parse_module(f"""func.func @f(%x: tensor<{size}x{type}>) -> tensor<{type}> {{
      %start = arith.constant dense<{neutral}> : tensor<{type}>
      %a = tensor.extract_slice %x[0] [{middle}] [1] : tensor<{size}x{type}> to {part}
      %b = tensor.extract_slice %x[{middle + gap}] [{size - middle - gap}] [1] : tensor<{size}x{type}> to {rest}
      %s = linalg.reduce {{ arith.{word} }} ins({"%a" if gap else "%b"} : {part if gap else rest}) outs(%start : tensor<{type}>) dimensions = [0]
      %r = linalg.reduce {{ arith.{word} }} ins({"%b" if gap else "%a"} : {rest if gap else part}) outs(%s : tensor<{type}>) dimensions = [0]
      return %r : tensor<{type}>
    }}""")


@pytest.mark.parametrize(
    ("word", "neutral", "type"),
    [("addf", "0.0", "f32"), ("maximumf", "0xFF800000", "f32"), ("minsi", "127", "i8"), ("ori", "false", "i1")],
)
def test_one_element_dropped_from_the_middle_of_a_long_reduction_is_found(word, neutral, type):
    assert_different(halves(word, neutral, type=type), halves(word, neutral, 1, type))


@pytest.mark.parametrize("word", ["addf", "mulf", "maxnumf", "minimumf"])
def test_a_reduction_may_run_in_any_order(word):
    steps = recipe("match: {op: linalg.reduce, as: r}", "tile_reduction: {target: r, sizes: [7]}", "vectorize: {}")
    assert td.apply(td.parse_recipe(steps), halves(word, "2.0", size=3000)).verdict.basis == "proved"


def test_a_sum_that_is_dropped_in_part_or_started_elsewhere_is_found():
    before = reduction("addf %acc, %term")
    for wrong in ({"length": 299}, {"first": 1}, {"start": "1.0e-3"}, {"step": 2}):
        assert_different(before, reduction("addf %acc, %term", **wrong))
    assert_different(before, reduction("subf %term, %acc"))


def test_a_compensated_sum_gets_no_licence():
    def summed(correction):
        return td.parse_module(f"""func.func @f(%x: tensor<64xf32>) -> f32 {{
          %zero = arith.constant 0.0 : f32
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c64 = arith.constant 64 : index
          %r:2 = scf.for %i = %c0 to %c64 step %c1 iter_args(%sum = %zero, %lost = %zero) -> (f32, f32) {{
            %term = tensor.extract %x[%i] : tensor<64xf32>
            %y = arith.subf %term, %lost : f32
            %t = arith.addf %sum, %y : f32
            {correction}
            scf.yield %t, %c : f32, f32
          }}
          return %r#0 : f32
        }}""")

    kahan = summed("%d = arith.subf %t, %sum : f32  %c = arith.subf %d, %y : f32")
    assert_different(kahan, summed("%d = arith.addf %sum, %y : f32  %c = arith.subf %t, %d : f32"))


def test_rounding_by_a_magic_number_counts_beside_a_sum():
    def total(body):
        return td.build(lambda x: td.einsum("ij->i", td.elementwise(body, x)), (4, 16))

    assert_different(total(lambda x: x + 12582912.0 - 12582912.0), total(lambda x: x))


def test_an_unproved_identity_beside_a_reordered_sum_raises_no_alarm():
    def layer(body):
        return td.build(lambda x, w: td.elementwise(np.tanh, td.elementwise(body, x) @ w), (8, 100), (100, 8))

    steps = recipe("match: {op: linalg.matmul, as: mm}", "tile_reduction: {target: mm, sizes: [0, 0, 3]}")
    after = td.apply(td.parse_recipe(steps), layer(lambda x: x * x), verify="none").module
    verdict = td.verify(layer(lambda x: x**2.0), after)
    assert (verdict.status, verdict.basis) == ("equal", "tested")
    assert "not proved, since result 0 is another expression" in str(verdict)


LOOK_UP = """func.func @f(%table: tensor<50x8xf32>, %ids: tensor<13xi32>, %out: tensor<13x8xf32>) -> tensor<13x8xf32> {
  %r = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<13xi32>) outs(%out : tensor<13x8xf32>) {
  ^bb0(%id: i32, %old: f32):
    %j = linalg.index 1 : index
    %c0 = arith.constant 0 : i32
    %c50 = arith.constant 50 : i32
    %is_small = arith.cmpi slt, %id, %c50 : i32
    cf.assert %is_small, "id out of range"
    %is_real = arith.cmpi sge, %id, %c0 : i32
    %value = scf.if %is_real -> f32 {
      %row = arith.index_cast %id : i32 to index
      %found = tensor.extract %table[%row, %j] : tensor<50x8xf32>
      scf.yield %found : f32
    } else {
      scf.yield %old : f32
    }
    linalg.yield %value : f32
  } -> tensor<13x8xf32>
  return %r : tensor<13x8xf32>
}"""


@pytest.mark.parametrize("last", ["canonicalize: {}", "vectorize: {}", "to_loops: {target: op}"])
def test_a_guarded_look_up_with_an_assert_is_proved(last):
    steps = recipe("match: {op: linalg.generic, as: op}", "tile: {target: op, sizes: [4, 3]}", last)
    assert td.apply(td.parse_recipe(steps), td.parse_module(LOOK_UP)).verdict.basis == "proved"


@pytest.mark.parametrize(
    ("old", "new"),
    [('cf.assert %is_small, "id out of range"', ""), ("constant 50 :", "constant 49 :"), ("sge, %id", "sgt, %id"), ("constant 0 :", "constant -1 :")],
)  # fmt: skip
def test_a_changed_guard_or_assert_is_found(old, new):
    before, after = td.parse_module(LOOK_UP), td.parse_module(LOOK_UP.replace(old, new))
    assert_different(before, after)


def test_the_verdict_names_a_sum_in_a_narrow_type():
    module = td.build(lambda a, b: a @ b, (4, 64), (64, 4), dtype="f16")
    steps = recipe("match: {op: linalg.matmul, as: mm}", "split_reduction: {target: mm, factor: 4}")
    verdict = td.apply(td.parse_recipe(steps), td.parse_module(str(module), "half.mlir")).verdict
    assert verdict.basis == "proved"
    assert re.search(r"up to the order of sums.*order matters most in the f16 sum at half.mlir:\d+", str(verdict))


@pytest.mark.parametrize(
    ("name", "payload"),
    [("dense", "dense"), ("softmax", "softmax"), ("layernorm", "layernorm"), ("conv2d", "conv"), ("elementwise", "chain"),
     ("mlp", "torch/mlp"), ("attention", "torch/attention")],
)  # fmt: skip
def test_the_shipped_recipes_are_proved(name, payload):
    module = td.load_module(PAYLOADS / f"{payload}.mlir")
    assert td.apply(td.load_recipe(name), module).verdict.basis == "proved"
