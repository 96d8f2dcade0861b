"""Proposed attention is proved, stays in vectors, and stores no whole matrix of scores."""

import re

import numpy as np
import pytest
from support import ROOT

import transform_dsl as td
from transform_dsl.native.host import scheduling_for


def attention(heads, queries, keys, depth):
    """With a mask that the heads share."""
    q, k, s = (f"tensor<{heads}x{a}x{b}xf32>" for a, b in ((queries, depth), (keys, depth), (queries, keys)))
    mask = f"tensor<{queries}x{keys}xf32>"
    sizes = [("%heads", heads), ("%queries", queries), ("%keys", keys)]
    maps = "affine_map<(h, q, k) -> (q, k)>, affine_map<(h, q, k) -> (h, q, k)>"
    roles = ", ".join(f"affine_map<(h, q, k, d) -> (h, {dims})>" for dims in ("q, d", "k, d", "q, k"))

    def empty(count):
        return f"tensor.empty({', '.join(name for name, size in sizes[:count] if size == '?')})"

    return td.parse_module(f"""func.func @f(%q: {q}, %k: {k}, %v: {k}, %mask: {mask}) -> {q} {{
      %zero = arith.constant 0.0 : f32
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %heads = tensor.dim %q, %c0 : {q}
      %queries = tensor.dim %q, %c1 : {q}
      %keys = tensor.dim %k, %c1 : {k}
      %room = {empty(3)} : {s}
      %zeros = linalg.fill ins(%zero : f32) outs(%room : {s}) -> {s}
      %scores = linalg.batch_matmul indexing_maps = [{roles}] ins(%q, %k : {q}, {k}) outs(%zeros : {s}) -> {s}
      %masked = linalg.generic {{indexing_maps = [{maps}, affine_map<(h, q, k) -> (h, q, k)>],
          iterator_types = ["parallel", "parallel", "parallel"]}} ins(%mask, %scores : {mask}, {s}) outs(%room : {s}) {{
        ^bb0(%a: f32, %b: f32, %old: f32):
          %sum = arith.addf %a, %b : f32
          linalg.yield %sum : f32
      }} -> {s}
      %weights = linalg.softmax dimension(2) ins(%masked : {s}) outs(%room : {s}) -> {s}
      %out = {empty(2)} : {q}
      %start = linalg.fill ins(%zero : f32) outs(%out : {q}) -> {q}
      %mixed = linalg.batch_matmul ins(%weights, %v : {s}, {k}) outs(%start : {q}) -> {q}
      return %mixed : {q}
    }}""")


def assert_computes_attention(module, heads, queries, keys, depth):
    rng = np.random.default_rng(0)
    q, k, v = (rng.normal(size=(heads, length, depth)).astype("f4") for length in (queries, keys, keys))
    mask = np.where(np.tri(queries, keys, dtype=bool), 0, -np.inf).astype("f4")
    weights = np.exp(q.astype("f8") @ k.swapaxes(1, 2) + mask)
    want = weights / weights.sum(axis=2, keepdims=True) @ v
    np.testing.assert_allclose(td.compile(module, threads=2)(q, k, v, mask), want, atol=2e-5)


@pytest.mark.parametrize(("isa", "depth"), [("sse", 3), ("avx2", 20), ("avx512", 20), ("neon", 8)])
def test_ragged_attention_is_proved_and_keeps_a_query_in_each_lane(isa, depth):
    module = attention(2, 37, 19, depth)
    with scheduling_for(isa):
        recipe = td.propose(module)
        result = td.apply(recipe, module)
    assert "parts/attention" in recipe.to_yaml()
    assert result.verdict.basis == "proved"
    assert not re.search(r"linalg\.|vector\.reduction|tensor<2x37x19x|tensor<2x\d+x19x\d+xf32>", str(result.module))


def test_lengths_may_be_dynamic():
    module = attention(2, "?", "?", 8)
    result = td.apply(recipe := td.propose(module), module, verify="none")
    assert "parts/attention" in recipe.to_yaml()
    assert "linalg." not in str(result.module)
    for queries, keys in ((1, 5), (900, 301)):
        assert_computes_attention(result.module, 2, queries, keys, 8)


def test_few_queries_are_not_spread_over_lanes():
    module = attention(3, 2, 40, 8)
    with scheduling_for("avx2"):
        recipe = td.propose(module)
    assert "parts/attention" not in recipe.to_yaml()
    assert_computes_attention(td.apply(recipe, module).module, 3, 2, 40, 8)


def test_the_nearest_contraction_is_found_through_a_softmax():
    s = td.Session(td.load_module(ROOT / "recipes/payloads/torch/attention.mlir"))
    mix = s.match("linalg.batch_matmul", index=-1)
    assert s.ops(s.producer(mix, nearest="contraction")) == s.ops(s.match("linalg.batch_matmul", index=-2))
    with pytest.raises(td.Error, match="computed from no op of the kind 'reduction'"):
        s.producer(mix, operand=-1, nearest="reduction")


@pytest.mark.parametrize("avoid", [False, True])
def test_fuse_can_leave_out_what_it_would_repeat(avoid):
    def scaled(x, row):
        return td.elementwise(np.multiply, x, td.elementwise(np.exp, row))

    s = td.Session(td.build(scaled, (8, 16), (16,)))
    s.fuse(s.match("linalg.generic", index=-1), sizes=[2, 4], avoid_recompute=avoid)
    assert s.ops(s.match(contains="math.exp", in_loop=not avoid))


@pytest.mark.parametrize(
    ("keys", "algebraic", "is_online"), [(3000, True, True), (3000, False, False), (99, True, False)]
)
def test_the_online_softmax_is_for_long_sequences_and_needs_algebra(keys, algebraic, is_online):
    module = attention(2, 16, keys, 4)
    with scheduling_for("avx2"):
        recipe = td.propose(module, algebraic)
    assert ("fuse_reductions" in recipe.to_yaml()) == is_online
    if is_online:
        result = td.apply(recipe, module)
        assert (result.verdict.status, result.verdict.basis) == ("equal", "tested")
        assert "linalg." not in str(result.module)
