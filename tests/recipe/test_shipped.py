"""The shipped recipes on layouts and ranks other than those of their examples."""

import re

import pytest
from support import PAYLOADS, layers

import transform_dsl as td
from transform_dsl.dialects.linalg import Relayout, Structured
from transform_dsl.dialects.scf import For, Forall

DYNAMIC = None


@pytest.fixture(autouse=True)
def _avx2(monkeypatch):
    """The expected tiles are those for 8 lanes of f32."""
    monkeypatch.setattr("transform_dsl.native.host.vector_isa", lambda: "avx2")


def scheduled(recipe, text, **params):
    """The module after the recipe, with every op in vectors; proved equal if it is static, and else tested."""
    result = td.apply(td.load_recipe(recipe), td.parse_module(text), params=params)
    assert result.verdict.status == "equal"
    assert result.verdict.basis == "proved" or "?" in text
    assert not result.module.find(Structured) + result.module.find(Relayout)
    return result.module


def accumulators(module):
    """The shapes of the vectors that loops carry."""
    return {shape for loop in module.find(For) for shape in re.findall(r"vector<(\w+)xf\d+>", str(loop.inits[0].type))}


def nests(module):
    return [op for op in module.walk() if isinstance(op, For | Forall) and op.parent_op.name == "func.func"]


@pytest.mark.parametrize(
    ("recipe", "einsum", "loops", "given", "tile"),
    [
        ("matmul", "km,nk->nm", "knm", {}, "6x16"),
        ("matmul", "bmk,bnk->bmn", None, {}, "6x16"),
        ("matmul", "bmk,kn->bmn", None, dict.fromkeys("bmnk", DYNAMIC), "6x16"),
        ("matmul", "km,k->m", None, {"m": 40}, "32"),
        ("dense", "abmk,abkn->ambn", None, {"m": 13}, "5x16"),
        ("dense", "k,kn->n", None, {}, "16"),
        ("dense", "mk,k->m", None, {"k": 70}, "32"),
        ("mlp", "mk,kjn->mjn", None, {}, "6x16"),
        ("mlp", "bkm,bkn->bmn", "kbnm", {"m": DYNAMIC}, "6x16"),
    ],
)
def test_products_run_in_register_tiles_with_their_activation(recipe, einsum, loops, given, tile):
    extents = {"a": 2, "b": 3, "j": 2, "m": 12, "n": 35, "k": 5} | given
    module = scheduled(recipe, layers.product(einsum, loops, **{dim: extents[dim] for dim in einsum if dim.isalpha()}))
    assert accumulators(module) == {tile}
    assert len(nests(module)) == 1 or "n" not in einsum


def test_a_tile_is_as_many_vectors_wide_in_any_type():
    text = layers.product("mk,kn->mn", element="f64", m=12, n=19, k=5)
    assert accumulators(scheduled("matmul", text)) == {"6x8"}
    assert accumulators(scheduled("matmul", text, rows=4, cols=12)) == {"4x12"}


@pytest.mark.parametrize(
    ("name", "options", "tile"),
    [
        ("conv_2d_nchw_fchw", {"stride": 2}, "4x16"),
        ("conv_2d_nchw_fchw", {"H": 1, "W": 1, "c": 3}, "4x16"),
        ("conv_2d_nhwc_fhwc", {"dilation": 2, "n": DYNAMIC, "w": DYNAMIC}, "6x16"),
        ("conv_1d_ncw_fcw", {}, "4x16"),
        ("conv_3d_ndhwc_dhwcf", {"c": 2}, "4x16"),
        ("conv_2d_ngchw_gfchw", {"c": 2}, "4x16"),
        ("depthwise_conv_2d_nchw_chw", {"stride": 2}, "4x16"),
        ("depthwise_conv_1d_nwc_wcm", {}, "4x16"),
        ("pooling_nchw_max", {"stride": 2}, "4x16"),
        ("conv_2d", {"w": 40}, "32"),
    ],
)
def test_convolutions_run_in_register_tiles(name, options, tile):
    assert accumulators(scheduled("conv2d", layers.windowed(name, **options))) == {tile}


def test_the_layout_stays_blocked_from_a_convolution_to_the_next_layer():
    module = scheduled("conv2d", (PAYLOADS / "torch" / "conv_block.mlir").read_text())
    convolution, pool = (nest.result.type.shape for nest in nests(module))
    assert (convolution, pool) == ((1, 1, 8, 8, 16), (1, 8, 4, 4))


@pytest.mark.parametrize(
    ("recipe", "shape", "axes"),
    [
        ("softmax", (2, 7, 40), [1]),
        ("softmax", (2, 1, 3, 70), [3]),
        ("softmax", (DYNAMIC, DYNAMIC, DYNAMIC), [1]),
        ("layernorm", (2, 3, 4, 40), [2, 3]),
        ("layernorm", (3, 2, 40), [0, 2]),
        ("layernorm", (DYNAMIC, 3, DYNAMIC), [2]),
    ],
)
def test_a_normalization_is_one_pass_over_memory(recipe, shape, axes):
    module = scheduled(recipe, layers.normalization(recipe, shape, axes))
    assert len(nests(module)) == 1
    assert accumulators(module) == {"32"}


@pytest.mark.parametrize("shapes", [[(3, 5, 7, 9)] * 2, [(4, 1, 70), (9, 70)], [(DYNAMIC,) * 3] * 2, [(70,), ()]])
def test_elementwise_chains_are_one_pass_at_any_rank(shapes):
    def chain(a, b):
        return td.elementwise(lambda x, y: x * y, td.elementwise(lambda x, y: x + y, a, b), a)

    module = scheduled("elementwise", str(td.build(chain, *shapes)))
    assert len(nests(module)) == 1
    assert "vector<32xf32>" in str(module)


def _attention(batch, keys):
    """Scores, a softmax and the product with the values, for one or two dims of heads."""
    size = {"a": 2, "b": 3, "q": 7, "s": 40, "d": 5}
    q, k, v, scores = (batch + dims for dims in ("qd", keys, "sd", "qs"))
    types = {dims: layers.tensor([size[dim] for dim in dims]) for dims in (q, k, v, scores)}
    body = "%p = arith.mulf %x0, %x1 : f32 %y = arith.addf %x2, %p : f32"

    def product(name, *operands):
        return layers.generic(name, batch + "qsd", [(value, types[dims], dims) for value, dims in operands], body)

    return f"""func.func @f(%q: {types[q]}, %k: {types[k]}, %v: {types[v]}, %bias: {types[scores]}) -> {types[q]} {{
      {product("%scores", ("%q", q), ("%k", k), ("%bias", scores))}
      %e = tensor.empty() : {types[scores]}
      %w = linalg.softmax dimension({len(scores) - 1}) ins(%scores : {types[scores]}) outs(%e : {types[scores]}) -> {types[scores]}
      {product("%r", ("%w", scores), ("%v", v), ("%q", q))}
      return %r : {types[q]}
    }}"""


@pytest.mark.parametrize(("batch", "keys", "heads"), [("b", "ds", (3,)), ("ab", "sd", (2, 3))])
def test_attention_runs_head_by_head(batch, keys, heads):
    module = scheduled("attention", _attention(batch, keys))
    (nest,) = nests(module)
    assert f"in ({', '.join(map(str, heads))})" in str(module)
    assert len([op for op in nest.walk() if op.name == "vector.contract"]) == 2


def test_the_report_names_a_large_op_that_stays_scalar():
    type = layers.tensor((100, 100))
    operands = [("%a", type, "ij"), ("%a", type, "ij")]
    text = f"""func.func private @g(f32) -> f32
    func.func @f(%a: {type}) -> {type} {{
      {layers.generic("%r", "ij", operands, "%y = func.call @g(%x0) : (f32) -> f32")} return %r : {type}
    }}"""
    report = td.apply(td.load_recipe("model"), td.parse_module(text), verify="none").report
    assert "left scalar: the body of linalg.generic holds func.call" in str(report)
    assert len(str(report).splitlines()) < len(report.steps) / 3  # the steps that found nothing to do are left out


def test_broadcast_weights_are_not_copied_for_each_entry_of_the_batch():
    x, w, wide, y = (layers.tensor(shape) for shape in ((None, 12, 5), (5, 35), (None, 5, 35), (None, 12, 35)))
    text = f"""func.func @f(%x: {x}, %w: {w}, %e: {wide}, %y: {y}) -> {y} {{
      %b = linalg.broadcast ins(%w : {w}) outs(%e : {wide}) dimensions = [0]
      %r = linalg.batch_matmul ins(%x, %b : {x}, {wide}) outs(%y : {y}) -> {y}
      return %r : {y}
    }}"""
    assert len(nests(scheduled("mlp", text))) == 1
