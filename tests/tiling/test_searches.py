"""Partial results of searches, on every short row of ties, zeros, infinities and NaNs."""

from itertools import product

import numpy as np
import pytest
from support import applied, ops_named, recipe, refusal
from tiling.payloads import LAST

import transform_dsl as td

SELECTS = "%value = arith.select %wins, %x, %best : f32\n%place = arith.select %wins, %here, %at : i32"


def comparing(predicate, value="select %wins,"):
    return f"""%wins = arith.cmpf {predicate}, %x, %best : f32
        %value = arith.{value} %x, %best : f32
        %place = arith.select %wins, %here, %at : i32"""


TORCH = comparing("ogt", "maximumf")
FORMS = {
    "first greatest": comparing("ogt"),
    "last least": comparing("ole"),
    "torch": TORCH,
    "torch, last least": comparing("ole", "minimumf"),
    "keeps": """%keeps = arith.cmpf uge, %best, %x : f32
        %value = arith.select %keeps, %best, %x : f32
        %place = arith.select %keeps, %at, %here : i32""",
    "first NaN": """%more = arith.cmpf ugt, %x, %best : f32
        %open = arith.cmpf ord, %best, %best : f32
        %wins = arith.andi %more, %open : i1\n"""
    + SELECTS,
    "ties by index": """%more = arith.cmpf ogt, %best, %x : f32
        %nan = arith.cmpf une, %best, %best : f32
        %stays = arith.ori %more, %nan : i1
        %same = arith.cmpf oeq, %best, %x : f32
        %first = arith.cmpi slt, %at, %here : i32
        %tie = arith.andi %same, %first : i1
        %keeps = arith.ori %stays, %tie : i1
        %value = arith.select %stays, %best, %x : f32
        %place = arith.select %keeps, %at, %here : i32""",
    "label": comparing("ogt").replace("%place =", "%label = arith.bitcast %x : f32 to i32\n%place =")
    .replace("%here,", "%label,"),
}  # fmt: skip
STEPS = [
    "tile_reduction: {target: op, sizes: [0, 2]}",
    "tile_reduction: {target: op, threads: [0, 4]}",
    "split_reduction: {target: op, factor: 2, inner_parallel: true}",
]


def search(body, rows="?", length=5, start="0xFF800000", results="%r#0, %r#1"):
    """The inits are the arguments %v and %p, or with a `start` they are filled."""
    values, places, data = f"tensor<{rows}xf32>", f"tensor<{rows}xi32>", f"tensor<{rows}x{length}xf32>"
    fills = f"""%worst = arith.constant {start} : f32
      %three = arith.constant 3 : i32
      %fv = linalg.fill ins(%worst : f32) outs(%v : {values}) -> {values}
      %fp = linalg.fill ins(%three : i32) outs(%p : {places}) -> {places}"""
    return f"""func.func @f(%a: {data}, %v: {values}, %p: {places}) -> ({values}, {places}) {{
      {fills if start else ""}
      %r:2 = linalg.generic {{
          indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>],
          iterator_types = ["parallel", "reduction"]}}
          ins(%a : {data}) outs({"%fv, %fp" if start else "%v, %p"} : {values}, {places}) {{
      ^bb0(%x: f32, %best: f32, %at: i32):
        %j = linalg.index 1 : index
        %here = arith.index_cast %j : index to i32
        {body}
        linalg.yield %value, %place : f32, i32
      }} -> ({values}, {places})
      return {results} : {values}, {places}
    }}"""


ROWS = np.array(list(product([-np.inf, -0.0, 0.0, np.nan], repeat=6)), np.float32)


def assert_exact(step, text, rows=ROWS):
    """Each row starts with its init."""
    before = td.parse_module(text)
    after = td.apply(td.parse_recipe(recipe(LAST, step)), before, verify="none").module
    inputs = rows[:, 1:], rows[:, 0], np.full(len(rows), 3, np.int32)
    for expected, actual in zip(td.run(before, *inputs), td.run(after, *inputs)):
        assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("start", ["0xFF800000", None])
@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("form", FORMS)
def test_ties_nans_and_the_init_end_as_in_the_original(form, step, start):
    assert_exact(step, search(FORMS[form], len(ROWS), start=start))


def test_a_maximum_that_skips_nans_needs_an_init_that_is_a_number():
    body = comparing("ogt", "maxnumf")
    assert len(ops_named(applied(recipe(LAST, STEPS[0]), search(body, 3)), "scf.for")) == 1
    assert "forget the best" in refusal(recipe(LAST, STEPS[0]), search(body, start=None))


@pytest.mark.parametrize(("results", "passes"), [("%r#0, %r#1", 2), ("%r#0, %p", 1)])
def test_the_first_nan_is_sought_only_if_the_index_is_used(results, passes):
    steps = recipe(LAST, "tile_reduction: {target: op, sizes: [0, 4], loops: [along]}", "unroll: {target: along}")
    module = applied(steps, search(TORCH, 3, 8, results=results))
    assert not ops_named(module, "scf.for")
    assert len(ops_named(module, "linalg.generic")) == 2 * passes


@pytest.mark.parametrize("step", STEPS)
def test_a_search_of_unsigned_integers_along_a_dynamic_dim(step):
    text = search(comparing("ule"), "?", "?", start=None).replace("f32", "i8").replace("cmpf", "cmpi")
    for length in (0, 1, 5):
        assert_exact(step, text, np.array(list(product([0, 1, -1], repeat=length + 1)), np.int8))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (comparing("ugt"), "a NaN makes the select of result 0 forget"),
        (comparing("one"), "does not keep the greatest or least"),
        (comparing("ogt", "minimumf"), "does not keep the greatest or least"),
        ("%y = math.absf %best : f32\n%wins = arith.cmpf ogt, %x, %y : f32\n" + SELECTS, "more than the order"),
        ("%wins = arith.cmpf ogt, %x, %x : f32\n" + SELECTS, "does not compare a term with its accumulator"),
    ],
)
def test_searches_whose_parts_cannot_be_merged(body, message):
    assert message in refusal(recipe(LAST, STEPS[0]), search(body))


def test_nnan_lets_an_unordered_comparison_split():
    body = comparing("ugt").replace("%best : f32", "%best fastmath<nnan> : f32", 1)
    assert ops_named(applied(recipe(LAST, STEPS[0]), search(body, 3)), "linalg.reduce")
