import re
from pathlib import Path

import numpy as np
import pytest
from algebra.chains import Chain, attention
from support import HAS_MLIR, PAYLOADS, mlir_opt, ops_named, recipe, refusal

import transform_dsl as td

TORCH = Path(__file__).with_name("torch")
LAST = "match: {kind: reduction, index: -1, as: last}"
FUSE = "fuse_reductions: {target: last, sizes: {reduced: 5}}"


def fused(text, *before, after=(), match=LAST):
    result = td.apply(td.parse_recipe(recipe(match, *before, FUSE, *after)), td.parse_module(text))
    if HAS_MLIR:
        mlir_opt(result.module)
    return result


def whole_rows(module, length=12):
    """The ops that compute a float tensor with rows of this length."""
    ops = (op for op in module.walk() if op.name.startswith("linalg.") and op.results)
    return [op for op in ops if op.results[0].type.shape[-1:] == (length,) and op.results[0].type.element.is_float]


def division_after(sum_first):
    chain = Chain("x_ij", "v_jk").exponentials()
    chain = chain.sum("sum_i", "e_ij").mix("e_ij") if sum_first else chain.mix("e_ij").sum("sum_i", "e_ij")
    return chain.op("r_ik", "out_ik sum_i", "arith.divf %x0, %x1").returning("r_ik")


def log_sum_exp():
    chain = Chain("x_ij").exponentials().sum("sum_i", "e_ij")
    return chain.op("r_i", "sum_i max_i", "math.log %x0", "arith.addf %t0, %x1").returning("r_i")


def scaled_norm():
    chain = Chain("x_ij").op("max_i", "x_ij", "math.absf %x0", "arith.maximumf %o0, %t0", start="zero")
    chain.op("sum_i", "x_ij max_i", "arith.divf %x0, %x1", "arith.mulf %t0, %t0", "arith.addf %o0, %t1", start="zero")
    return chain.op("r_i", "sum_i max_i", "math.sqrt %x0", "arith.mulf %t0, %x1").returning("r_i")


def norm_before_a_product():
    chain = Chain("x_ij", "v_jk").op("sum_i", "x_ij", "arith.mulf %x0, %x0", "arith.addf %o0, %t0", start="zero")
    chain.op("scale_i", "sum_i", "math.rsqrt %x0").op("y_ij", "x_ij scale_i", "arith.mulf %x0, %x1")
    return chain.mix("y_ij").returning("out_ik")


def broadcast_results():
    chain = Chain("x_ij", "v_jk").op("max_i", "x_ij", "arith.maximumf %o0, %x0", start="lowest").op("top_ij", "max_i")
    chain.op("e_ij", "x_ij top_ij", "arith.subf %x0, %x1", "math.exp %t0").sum("sum_i", "e_ij").op("all_ij", "sum_i")
    return chain.op("p_ij", "e_ij all_ij", "arith.divf %x0, %x1").mix("p_ij").returning("out_ik")


def temperature_after_the_shift():
    chain = Chain("x_ij", "v_jk", "t_i").op("max_i", "x_ij", "arith.maximumf %o0, %x0", start="lowest")
    chain.op("e_ij", "x_ij max_i t_i", "arith.subf %x0, %x1", "math.absf %x2", "arith.mulf %t0, %t1", "math.exp2 %t2")
    return chain.mix("e_ij").returning("out_ik")


def masked_again():
    chain = Chain("y_ij", "v_jk", "mask_ij").op("x_ij", "mask_ij y_ij", "arith.select %x0, %x1, %lowest").softmax()
    return chain.op("q_ij", "mask_ij p_ij", "arith.select %x0, %x1, %zero").mix("q_ij").returning("out_ik")


def softmax_op():
    chain, type = Chain("x_ij", "v_jk"), "tensor<3x12xf32>"
    chain.lines.append(f"%p_ij = linalg.softmax dimension(1) ins(%x_ij : {type}) outs(%x_ij : {type}) -> {type}")
    return chain.mix("p_ij").returning("out_ik")


def named_ops():
    chain, wide, row = Chain("x_ij", "v_jk"), "tensor<3x12xf32>", "tensor<3xf32>"
    chain.op("low_i", "", "arith.addf %lowest, %zero").op("nil_i", "", "arith.addf %zero, %zero")
    chain.lines.append(f"""%e = tensor.empty() : {wide}
      %max = linalg.reduce {{arith.maxnumf}} ins(%x_ij : {wide}) outs(%low_i : {row}) dimensions = [1]
      %top = linalg.broadcast ins(%max : {row}) outs(%e : {wide}) dimensions = [1]
      %d = linalg.sub ins(%x_ij, %top : {wide}, {wide}) outs(%top : {wide}) -> {wide}
      %exp = linalg.map {{math.exp}} ins(%d : {wide}) outs(%d : {wide})
      %sum = linalg.reduce {{arith.addf}} ins(%exp : {wide}) outs(%nil_i : {row}) dimensions = [1]
      %all = linalg.broadcast ins(%sum : {row}) outs(%e : {wide}) dimensions = [1]
      %inverse = linalg.reciprocal ins(%all : {wide}) outs(%e : {wide}) -> {wide}
      %p_ij = linalg.mul ins(%inverse, %exp : {wide}, {wide}) outs(%exp : {wide}) -> {wide}""")
    return chain.mix("p_ij").returning("out_ik")


def one_row():
    """Its maximum and its sum are scalars, which the bodies capture."""
    chain = Chain("x_j", "v_jk").op("max_", "x_j", "arith.maximumf %o0, %x0", start="lowest")
    chain.lines.append("%top = tensor.extract %max_[] : tensor<f32>")
    chain.op("e_j", "x_j", "arith.subf %x0, %top", "math.exp %t0").sum("sum_", "e_j")
    chain.lines.append("%all = tensor.extract %sum_[] : tensor<f32>")
    body = "arith.divf %x0, %all", "arith.mulf %t0, %x1", "arith.addf %o0, %t1"
    return chain.op("out_k", "e_j v_jk", *body, start="zero").returning("out_k")


CHAINS = {
    "attention": attention(),
    "f16": attention(element="f16"),
    "division after, sum first": division_after(True),
    "division after, sum last": division_after(False),
    "an init": Chain("x_ij", "v_jk", "init_ik").softmax().mix("p_ij", into="init_ik").returning("out_ik"),
    "statistics too": Chain("x_ij", "v_jk").softmax().mix("p_ij").returning("out_ik", "sum_i", "max_i"),
    **{
        make.__name__: make()
        for make in (
            log_sum_exp, scaled_norm, norm_before_a_product, broadcast_results, temperature_after_the_shift,
            masked_again, softmax_op, named_ops, one_row,
        )
    },
}  # fmt: skip


@pytest.mark.parametrize("name", CHAINS)
def test_one_loop_computes_the_chain(name):
    result = fused(CHAINS[name])
    assert len(ops_named(result.module, "scf.for")) == 1 and whole_rows(result.module) == []
    assert result.verdict.error < (1e-2 if name == "f16" else 2e-6)


@pytest.mark.parametrize("name", ["causal", "masked", "half", "lse"])
@pytest.mark.parametrize(
    "before",
    [(), ("fuse_elementwise: {}", "fuse: {target: last, sizes: [1, 2, 3], innermost: true}")],
    ids=["whole", "tiled"],
)
def test_what_torch_writes(name, before):
    module = fused((TORCH / f"{name}.mlir").read_text(), *before).module
    assert [op for op in whole_rows(module, 40) if op.results[0].type.shape[-2] != 8] == []  # but for the keys


def test_an_attention_block_is_fused_by_head_then_vectorized_and_compiled():
    text, data = (PAYLOADS / "torch/attention.mlir").read_text(), np.load(PAYLOADS / "torch/attention.npz")
    match = "match: {op: linalg.batch_matmul, kind: reduction, index: -1, as: last}"
    rows = "fuse: {target: last, sizes: [1, 4], loop: forall, loops: [heads]}"
    result = fused(text, "canonicalize: {}", rows, after=["vectorize: {target: heads}"], match=match)
    (heads,) = ops_named(result.module, "scf.forall")
    assert not [op for op in heads.walk() if op.name.startswith("linalg.")]
    assert [each.verdict.basis for each in result.verdict.functions[0].stretches] == ["proved", "tested", "proved"]
    np.testing.assert_allclose(td.compile(result.module)(data["input"]), data["output"], atol=1e-5)


@pytest.mark.parametrize("name", ["attention", "division after, sum last", "log_sum_exp", "softmax_op"])
def test_masked_and_huge_scores(name):
    before = td.parse_module(CHAINS[name])
    after = fused(CHAINS[name]).module
    rng = np.random.default_rng(0)
    for offset in (0, -3e4, 3e4, -3e38):
        scores = (rng.standard_normal((3, 12)) * 100 + offset).astype(np.float32)
        scores[0, :11] = scores[1, 5:10] = scores[2] = -np.inf
        inputs = [scores, rng.standard_normal((12, 2)).astype(np.float32)][: 1 if name == "log_sum_exp" else 2]
        expected = td.run(before, *inputs)
        assert np.isfinite(expected[:2]).all() and np.isnan(expected[2]).all()
        np.testing.assert_allclose(td.run(after, *inputs), expected, rtol=1e-5, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize("text", [masked_again(), (TORCH / "masked.mlir").read_text()], ids=["select", "torch"])
def test_a_row_that_is_all_masked_gives_zeros_where_the_original_does(text):
    module = fused(text).module
    *tensors, mask = ops_named(module, "func.func")[0].signature.inputs
    result = td.run(module, *(np.ones(each.shape, np.float32) for each in tensors), np.zeros(mask.shape, bool))
    assert not result.any()


def test_a_dynamic_dim_may_be_empty():
    sizes = {0: (3, 11), 1: (11, 2)}
    module = td.apply(td.parse_recipe(recipe(LAST, FUSE)), td.parse_module(attention(length="?")), sizes=sizes).module
    assert td.run(module, np.zeros((3, 0), np.float32), np.zeros((0, 2), np.float32)).tolist() == [[0, 0]] * 3


def test_a_sum_in_f16_does_not_overflow_before_its_division():
    module = fused(attention(element="f16")).module
    assert (td.run(module, np.zeros((3, 12), np.float16), np.full((12, 2), 3e4, np.float16)) == 3e4).all()


def test_weights_that_are_returned_too_are_computed_after_the_loop():
    module = fused(Chain("x_ij", "v_jk").softmax().mix("p_ij").returning("out_ik", "p_ij")).module
    (loop,) = ops_named(module, "scf.for")
    assert [op.order > loop.order for op in whole_rows(module)] == [True, True]


def test_handles_follow_the_ops_into_the_loop():
    before = "match: {op: linalg.batch_matmul, index: 0, as: scores}"
    module = fused((TORCH / "causal.mlir").read_text(), before, after=["annotate: {target: scores, name: mine}"]).module
    assert [op.parent_op.name for op in module.walk() if "mine" in op.attrs] == ["scf.for"]


def variance():
    chain = Chain("x_ij").sum("sum_i", "x_ij").op("d_ij", "x_ij sum_i", "arith.subf %x0, %x1", "arith.mulf %t0, %t0")
    return chain.sum("r_i", "d_ij").returning("r_i")


def maximum_of_other_scores():
    chain = Chain("x_ij", "mask_ij").op("y_ij", "mask_ij x_ij", "arith.select %x0, %x1, %lowest")
    chain.op("max_i", "y_ij", "arith.maximumf %o0, %x0", start="lowest")
    return chain.op("e_ij", "x_ij max_i", "arith.subf %x0, %x1", "math.exp %t0").sum("r_i", "e_ij").returning("r_i")


def test_a_sum_may_be_written_with_fma():
    chain = Chain("x_ij", "v_jk").softmax().op("out_ik", "p_ij v_jk", "math.fma %x0, %x1, %o0", start="zero")
    result = fused(chain.returning("out_ik"))
    assert whole_rows(result.module) == [] and result.verdict.error < 2e-6


def apart(compared, maximum, scores):
    """As `shifted`, with an op of its own for each step. Each argument is that op's inputs and its body."""
    chain = Chain("x_ij", "a_i", "b_i")
    chain.lines += ["%two = arith.constant 2.0 : f32", "%nearly = arith.constant 2.001 : f32"]
    chain.op("y_ij", *compared).op("max_i", "y_ij", "arith.maximumf %o0, %x0", start="lowest")
    chain.op("top_i", *maximum).op("z_ij", *scores).op("e_ij", "z_ij top_i", "arith.subf %x0, %x1", "math.exp %t0")
    return chain.sum("r_i", "e_ij").returning("r_i")


def of_another_row():
    text = Chain("x_ij").exponentials().sum("r_i", "e_ij").returning("r_i")
    head, shift = text.split("%e_ij = ")
    return f"{head}%e_ij = {shift.replace('-> (i)', '-> (2 - i)', 1)}"


TIMES, PLUS = "arith.mulf %x0, %x1", "arith.addf %x0, %x1"


def shifted(shift, compared="arith.mulf %x0, %one", update="arith.addf"):
    """A sum of exponentials, whose argument the `shift` lines compute from x and the maximum of `compared`."""
    chain = Chain("x_ij")
    chain.lines += ["%one = arith.constant 1.0 : f32", "%two = arith.constant 2.0 : f32"]
    chain.op("max_i", "x_ij", compared, "arith.maximumf %o0, %t0", start="lowest")
    last = len(shift)
    body = *shift, f"math.exp %t{last - 1}", f"{update} %o0, %t{last}"
    return chain.op("r_i", "x_ij max_i", *body, start="zero").returning("r_i")


@pytest.mark.parametrize(
    "text",
    [
        shifted(["arith.negf %x1", "arith.addf %x0, %t0"]),
        shifted(["arith.negf %x0", "arith.subf %t0, %x1"], compared="arith.negf %x0"),
        shifted(["arith.divf %x0, %two", "arith.divf %x1, %two", "arith.subf %t0, %t1"]),
        shifted(["arith.subf %x0, %x1"], update="arith.subf"),
        apart(["x_ij"], ["max_i a_i", TIMES], ["a_i x_ij", TIMES]),
        apart(["x_ij a_i", PLUS], ["max_i"], ["a_i x_ij", PLUS]),
    ],
    ids=["the negated maximum added", "of the negated scores", "both halved", "a sum that subtracts", "factor", "bias"],
)
def test_a_maximum_may_cancel_its_scores_in_any_way(text):
    assert "with 1 other reduction" in str(fused(text).report)


@pytest.mark.parametrize(
    "text",
    [
        shifted(["arith.subf %x0, %x1"], compared="arith.negf %x0"),
        shifted(["arith.addf %x0, %x1"]),
        shifted(["arith.mulf %x1, %two", "arith.subf %x0, %t0"]),
        shifted(["arith.subf %x0, %x1"], compared="arith.divf %one, %x0"),
        apart(["x_ij a_i", TIMES], ["max_i"], ["x_ij b_i", TIMES]),
        apart(["x_ij"], ["max_i a_i", TIMES], ["x_ij"]),
        apart(["x_ij"], ["max_i", "arith.mulf %x0, %two"], ["x_ij"]),
        apart(["x_ij"], ["max_i", "arith.mulf %x0, %two"], ["x_ij", "arith.mulf %x0, %nearly"]),
        apart(["x_ij a_i", PLUS], ["max_i"], ["x_ij b_i", PLUS]),
        apart(["x_ij"], ["max_i", "arith.mulf %x0, %x0"], ["x_ij", "arith.mulf %x0, %x0"]),
        apart(["x_ij"], ["max_i", "math.absf %x0"], ["x_ij", "math.absf %x0"]),
        of_another_row(),
        maximum_of_other_scores(),
    ],
    ids=[
        "of the negated scores", "added", "doubled", "of the reciprocals", "two factors", "a factor on one side",
        "doubled apart", "nearly one factor", "two biases", "squares", "sizes", "of another row", "of masked scores",
    ],
)  # fmt: skip
def test_a_maximum_that_does_not_cancel_its_scores_is_refused(text):
    """Part of the way through a row, the exponential could overflow or vanish where the original's does not."""
    assert "is not known to cancel" in refusal(recipe(LAST, FUSE), text)


@pytest.mark.parametrize(
    ("text", "step", "message"),
    [
        (variance(), FUSE, "no repair is known for arith.subf"),
        (
            Chain("x_ij").softmax().op("r_i", "p_ij", "arith.maximumf %o0, %x0", start="zero").returning("r_i"),
            FUSE,
            "not a sum",
        ),
        (Chain("x_ij").sum("r_i", "x_ij").returning("r_i"), FUSE, "needs no other reduction"),
        (attention(), "fuse_reductions: {target: last, sizes: [2, 4]}", r"not dims \[0, 1\]"),
    ],
    ids=["variance", "a maximum of weights", "alone", "two dims"],
)
def test_refusals(text, step, message):
    assert re.search(message, refusal(recipe(LAST, step), text))


def test_a_sibling_that_cannot_be_repaired_stays_outside():
    chain = Chain("x_ij", "v_jk").softmax().op("top_i", "p_ij", "arith.maximumf %o0, %x0", start="zero").mix("p_ij")
    result = fused(chain.returning("out_ik", "top_i"))
    assert "stays outside the loop" in str(result.report)
