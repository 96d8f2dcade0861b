import json

import numpy as np
import pytest
from support import TRAPS

import transform_dsl as td
from transform_dsl.dialects.scalar_ops import SCALAR_OPS


def pointwise(body, type="f32", shape="16"):
    """A function that maps `%x` to `%y`."""
    tensor = f"tensor<{shape}x{type}>"
    return td.parse_module(f"""func.func @f(%in: {tensor}) -> {tensor} {{
      %r = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}} outs(%in : {tensor}) {{
      ^bb0(%x: {type}):
        {body}
        linalg.yield %y : {type}
      }} -> {tensor}
      return %r : {tensor}
    }}""")


def scaled(*factors):
    lines = [f"%c{i} = arith.constant {factor} : f32" for i, factor in enumerate(factors)]
    names = ["%x", *(f"%t{i}" for i in range(len(factors) - 1)), "%y"]
    return pointwise(
        "\n".join(lines + [f"{names[i + 1]} = arith.mulf {names[i]}, %c{i} : f32" for i in range(len(factors))])
    )


def tiled(module, sizes, op="linalg.matmul"):
    steps = [{"match": {"op": op, "as": "it"}}, {"tile": {"target": "it", "sizes": sizes}}]
    return td.apply(td.parse_recipe(json.dumps({"version": 1, "steps": steps})), module, verify="none").module


MATMUL = td.build(lambda a, b: td.einsum("mk,kn->mn", a, b), (None, None), (None, None))


@pytest.mark.parametrize("trap", sorted(path.name for path in TRAPS.iterdir() if path.is_dir()))
def test_each_known_miscompilation_is_caught(trap):
    before, wrong = (td.load_module(TRAPS / trap / name) for name in ("before.mlir", "wrong.mlir"))
    assert td.verify(before, wrong).status == "different"


def test_a_failure_names_the_element_and_keeps_inputs_that_show_it():
    before = pointwise("%y = math.absf %x : f32")
    after = pointwise("%y = arith.maximumf %x, %x : f32")
    failure = td.verify(before, after).failure
    (x,), mismatch = failure.inputs, failure.mismatch
    assert (failure.function, mismatch.result, mismatch.count, mismatch.total) == ("f", 0, (x < 0).sum(), 16)
    assert (mismatch.expected, mismatch.actual) == (-x[mismatch.element], x[mismatch.element])
    assert td.run(after, x)[mismatch.element] == mismatch.actual


def test_a_verdict_repeats_and_follows_the_seed():
    first, again, other = (td.verify(scaled(2.0), scaled(3.0), seed=seed).failure.mismatch for seed in (0, 0, 1))
    assert first == again != other


def test_algebra_needs_a_tolerance_and_must_stay_within_it():
    assert td.verify(scaled(0.1, 0.7), scaled(0.07)).status == "different"
    verdict = td.verify(scaled(0.1, 0.7), scaled(0.07007), tolerance=2e-3)
    assert (verdict.status, verdict.basis) == ("equal", "tested")
    assert "at most 1.0e-03" in str(verdict)
    assert td.verify(scaled(0.1, 0.7), scaled(0.07007), tolerance=5e-4).status == "different"


def test_tiny_results_get_no_absolute_leeway():
    assert td.verify(scaled("1.0e-30"), scaled("2.0e-30")).status == "different"


def test_a_result_made_of_rounding_alone_raises_no_false_alarm():
    def centred_sum(x):
        y = td.elementwise(np.exp, x)
        return td.einsum("i->", td.elementwise(lambda v, total: v - total / 50, y, td.einsum("i->", y)))

    module = td.build(centred_sum, (50,), dtype="f64")
    recipe = "{version: 1, steps: [{match: {kind: reduction, as: r}}, {tile_reduction: {target: r, sizes: [7]}}]}"
    assert td.apply(td.parse_recipe(recipe), module).verdict.status == "equal"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("%y = arith.maximumf %x, %zero : f32", "%y = arith.maxnumf %x, %zero : f32"),
        (
            "%b = arith.cmpf ogt, %x, %zero : f32\n%y = arith.uitofp %b : i1 to f32",
            "%b = arith.cmpf oge, %x, %zero : f32\n%y = arith.uitofp %b : i1 to f32",
        ),
        ("%h = arith.truncf %x : f32 to bf16\n%y = arith.extf %h : bf16 to f32", "%y = arith.addf %x, %zero : f32"),
    ],
    ids=["NaN", "tie", "dropped rounding"],
)
def test_differences_at_the_edges_are_found(before, after):
    programs = (pointwise(f"%zero = arith.constant 0.0 : f32\n{body}") for body in (before, after))
    assert td.verify(*programs).status == "different"


def test_a_maximum_that_skips_half_of_a_large_tensor_is_found():
    def maximum(length):
        return td.parse_module(f"""func.func @f(%in: tensor<200000xf32>, %init: tensor<f32>) -> tensor<f32> {{
          %part = tensor.extract_slice %in[0] [{length}] [1] : tensor<200000xf32> to tensor<{length}xf32>
          %r = linalg.reduce {{ arith.maximumf }} ins(%part : tensor<{length}xf32>) outs(%init : tensor<f32>) dimensions = [0]
          return %r : tensor<f32>
        }}""")

    assert td.verify(maximum(200000), maximum(100000)).status == "different"


def test_dynamic_sizes_are_consistent_and_span_several_tiles():
    (function,) = td.verify(MATMUL, tiled(MATMUL, [8, 8, 8])).functions
    shapes = [[tuple(map(int, word[5:].split("x"))) for word in label.split(", ")[1:]] for label in function.tried]
    assert function.status == "equal"
    assert all(a[1] == b[0] for a, b in shapes)
    assert any(min(*a, *b) > 16 and all(n % 8 for n in (*a, *b)) for a, b in shapes)
    assert any(len({*a, *b}) == 3 for a, b in shapes)
    for sizes in zip(*((*a, b[1]) for a, b in shapes)):
        assert {0, 1, 8} <= set(sizes) and any(size > 8 and size % 8 == 0 for size in sizes)


def test_sizes_are_solved_through_convolutions():
    module = td.build(lambda x, w: td.conv2d(x, w, stride=2), (None, None, None, None), (5, 3, None, 7))
    verdict = td.verify(module, tiled(module, [0, 2, 3], "linalg.conv_2d_nhwc_hwcf"))
    assert verdict.status == "equal"
    assert len({label.partition(", ")[2] for label in verdict.functions[0].tried}) >= 4


def test_given_sizes_and_inputs_are_used():
    after = tiled(MATMUL, [4, 4])
    tried = td.verify(MATMUL, after, sizes={0: (9, 301)}).functions[0].tried
    assert tried
    assert all("arg0=9x301, arg1=301x" in label for label in tried)
    inputs = [np.ones((2, 3), np.float32), np.ones((3, 5), np.float32)]
    assert td.verify(MATMUL, after, inputs=inputs).functions[0].tried == ("given",)
    with pytest.raises(td.BadInput, match="not a shape of argument 0"):
        td.verify(MATMUL, after, sizes={0: (9,)})


def test_integers_that_are_indices_are_brought_in_range():
    text = """func.func @f(%table: tensor<3xf32>, %at: i32) -> f32 {
      %i = arith.index_cast %at : i32 to index
      %x = tensor.extract %table[%i] : tensor<3xf32>
      %y = BODY : f32
      return %y : f32
    }"""
    doubled, squared = (td.parse_module(text.replace("BODY", f"arith.{op} %x, %x")) for op in ("addf", "mulf"))
    assert td.verify(doubled, squared).status == "different"


EXTERNAL = """func.func private @g(f32) -> f32
func.func @f(%x: f32) -> f32 {
  %y = call @g(%x) : (f32) -> f32
  %z = arith.OP %y, %y : f32
  return %z : f32
}"""
NEVER_VALID = """func.func @f(%x: f32) -> f32 {
  %no = arith.constant false
  cf.assert %no, "never"
  %z = arith.OP %x, %x : f32
  return %z : f32
}"""
UNDEFINED = """func.func @f() -> f32 {
  %x = ub.poison : f32
  %z = arith.OP %x, %x : f32
  return %z : f32
}"""
NAN = """func.func @f(%x: f32) -> f32 {
  %nan = arith.constant 0x7FC00000 : f32
  %z = arith.OP %x, %nan : f32
  return %z : f32
}"""
HUGE = """func.func @f(%x: tensor<1000000x1000000xf32>) -> tensor<1000000x1000000xf32> {
  %z = arith.OP %x, %x : tensor<1000000x1000000xf32>
  return %z : tensor<1000000x1000000xf32>
}"""


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (EXTERNAL, "@g"),
        (NEVER_VALID, "no valid inputs"),
        (NAN, "never finite"),
        (HUGE, "budget"),
    ],
)
def test_what_cannot_be_told_is_undecided(text, reason):
    failure = td.verify(*(td.parse_module(text.replace("OP", op)) for op in ("addf", "mulf"))).failure
    assert failure.status == "undecided"
    assert reason in failure.reason
    assert failure.fix


def test_poison_may_become_anything():
    verdict = td.verify(*(td.parse_module(UNDEFINED.replace("OP", op)) for op in ("addf", "mulf")))
    assert verdict.status == "equal"
    assert "leaves every result undefined" in str(verdict)


def test_untouched_functions_are_not_run_but_callers_of_changed_ones_are():
    external = EXTERNAL.replace("OP", "addf")
    assert td.verify(td.parse_module(external), td.parse_module(external)).functions[0].tried == ()
    defined = external.replace("(f32) -> f32\n", "(%x: f32) -> f32 { %y = math.FN %x : f32\nreturn %y : f32 }\n", 1)
    assert td.verify(*(td.parse_module(defined.replace("FN", fn)) for fn in ("sin", "cos"))).failure.function == "f"


def test_a_missing_function_or_another_signature_is_a_difference():
    assert "type changed" in td.verify(scaled(2.0), pointwise("%y = math.absf %x : f32", shape="8")).failure.reason
    assert td.verify(scaled(2.0), td.parse_module(str(scaled(2.0)).replace("@f", "@g"))).status == "different"
    with pytest.raises(td.BadInput, match="no function @ff"):
        td.verify(scaled(2.0), scaled(2.0), function="ff")


@pytest.mark.parametrize("name", ["f", "inner::f", "@inner::@f"])
def test_a_function_is_named_as_for_run(name):
    text = "module {{ module @inner {{ func.func @f(%x: f32) -> f32 {{ %y = {} %x : f32  return %y : f32 }} }} }}"
    before, after = (td.parse_module(text.format(op)) for op in ("math.absf", "arith.negf"))
    assert td.verify(before, after, function=name).failure.function == "inner::f"


def test_a_private_function_may_change_with_its_callers():
    text = """func.func private @g(%x: f32, %y: f32) -> f32 {{ %z = arith.subf {} : f32 return %z : f32 }}
    func.func @f(%a: f32, %b: f32) -> f32 {{ %r = call @g({}) : (f32, f32) -> f32 return %r : f32 }}"""
    before, after = td.parse_module(text.format("%x, %y", "%a, %b")), td.parse_module(text.format("%y, %x", "%b, %a"))
    assert td.verify(before, after).basis == "proved"


def test_a_required_proof_makes_a_tested_result_undecided():
    after = tiled(MATMUL, [4, 4])
    assert (td.verify(MATMUL, after).status, td.verify(MATMUL, after).basis) == ("equal", "tested")
    assert "a proof is required" in td.verify(MATMUL, after, require="proved").failure.reason
    assert td.verify(scaled(2.0), scaled(3.0), require="proved").status == "different"
    with pytest.raises(td.Undecided):
        td.apply(td.load_recipe("matmul"), MATMUL, require="proved")


def test_a_branch_that_no_input_enters_leaves_it_undecided():
    text = """func.func @f(%x: f32) -> f32 {
      %key = arith.constant 0.123456 : f32
      %sine = math.sin %x : f32
      %hash = math.tan %sine : f32
      %is_key = arith.cmpf oeq, %hash, %key : f32
      %r = scf.if %is_key -> f32 { %y = math.FN %x : f32  scf.yield %y : f32 } else { scf.yield %x : f32 }
      return %r : f32
    }"""
    failure = td.verify(*(td.parse_module(text.replace("FN", word)) for word in ("exp", "log"))).failure
    assert failure.status == "undecided" and "enters a region of scf.if" in failure.reason


def test_a_wrong_law_in_the_transforms_table_is_caught(monkeypatch):
    """The judge shares no table with the judged."""
    text = """func.func @f(%x: tensor<4x8xi32>, %init: tensor<4xi32>) -> tensor<4xi32> {
      %r = linalg.reduce { arith.maxsi } ins(%x : tensor<4x8xi32>) outs(%init : tensor<4xi32>) dimensions = [1]
      return %r : tensor<4xi32>
    }"""
    monkeypatch.setitem(SCALAR_OPS, "arith.maxsi", SCALAR_OPS["arith.maxsi"]._replace(kind="maxui"))
    with pytest.raises(td.MeaningChanged, match="vectorize"):
        td.apply(td.parse_recipe("{version: 1, steps: [vectorize: {}]}"), td.parse_module(text))
