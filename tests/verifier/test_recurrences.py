"""A long recurrence is proved without running its steps in turn, and only if they are the same steps."""

import pytest
from support import only_function, recipe

import transform_dsl as td
from transform_dsl.execute import Clock, Options
from transform_dsl.execute.clock import Abandoned
from transform_dsl.execute.domains.field import Field
from transform_dsl.execute.recurrences import _powers
from transform_dsl.verifier import proof, search
from transform_dsl.verifier.inventory import Inventory
from transform_dsl.verifier.proof import Prover, Unproved

ARGMAX = """%p = arith.cmpf ogt, %x, %m : f32
  %n = arith.select %p, %x, %m : f32
  %s = arith.select %p, %j, %k : index"""
AVERAGE = """%decay = arith.constant 0.98 : f32
  %old = arith.mulf %m, %decay : f32
  %n = arith.addf %old, %x : f32
  %s = arith.addi %k, %j : index"""
TYPES = "tensor<3xf32>, tensor<3xindex>"


def run(name, first, count, body=ARGMAX, starts="%v, %i", offset=None, column="j"):
    """`count` steps from column `first`. The results are %name#0 and %name#1."""
    return f"""%{name}_in = tensor.extract_slice %a[0, {first}] [3, {count}] [1, 1] : tensor<3x5000xf32> to tensor<3x{count}xf32>
    %{name}:2 = linalg.generic {{iterator_types = ["parallel", "reduction"], indexing_maps = [
        affine_map<(i, j) -> (i, {column})>, affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>]}}
        ins(%{name}_in, %{name}_in : tensor<3x{count}xf32>, tensor<3x{count}xf32>) outs({starts} : {TYPES}) {{
      ^bb0(%x: f32, %unused: f32, %m: f32, %k: index):
      %local = linalg.index 1 : index
      %j = affine.apply affine_map<(j) -> ({column} + {first if offset is None else offset})>(%local)
      {body}
      linalg.yield %n, %s : f32, index
    }} -> ({TYPES})
    """


def function(*runs):
    return td.parse_module(f"""func.func @f(%a: tensor<3x5000xf32>, %v: tensor<3xf32>, %i: tensor<3xindex>) -> ({TYPES}) {{
      {"".join(runs)}
      return %r#0, %r#1 : {TYPES}
    }}""")


def is_proved(before, after, **options):
    """Within too few ops to run the steps one at a time."""
    clock, sides = Clock(), [Inventory(only_function(module)) for module in (before, after)]
    try:
        with clock.allowing(ops=2000):
            Prover(sides[0], *sides, Options(clock=clock, **options), seed=0).prove({})
    except (Unproved, Abandoned):
        return False
    return True


@pytest.fixture(autouse=True)
def _no_further_ops(monkeypatch):
    monkeypatch.setattr(proof, "_CHAINED_OPS", 0)


HEAD, AFTER_HEAD = run("h", 0, 4000), "%h#0, %h#1"


@pytest.mark.parametrize("body", [ARGMAX, AVERAGE], ids=["argmax", "average"])
@pytest.mark.parametrize("sizes", [[1, 0], [2, 512], [0, 4999]])
def test_tiles_are_proved(body, sizes):
    before = function(run("r", 0, 5000, body))
    steps = recipe("match: {op: linalg.generic, as: m}", f"tile: {{target: m, sizes: {sizes}}}")
    after = td.apply(td.parse_recipe(steps), before, verify="none").module
    assert "scf.for" in str(after)
    assert is_proved(before, after)


def test_a_peeled_tail_is_proved():
    assert is_proved(function(run("r", 0, 5000)), function(HEAD, run("r", 4000, 1000, starts=AFTER_HEAD)))


def test_small_tiles_get_further_ops(monkeypatch):
    before = function(run("r", 0, 5000))
    steps = recipe("match: {op: linalg.generic, as: m}", "tile: {target: m, sizes: [0, 8]}")
    after = td.apply(td.parse_recipe(steps), before, verify="none").module
    assert not is_proved(before, after)
    monkeypatch.undo()
    assert is_proved(before, after)


def test_a_row_longer_than_a_chunk_is_hashed_in_pieces():
    before, budget = function(run("r", 0, 5000)), 64 * 4500
    assert is_proved(before, function(HEAD, run("r", 4000, 1000, starts=AFTER_HEAD)), memory_budget=budget)
    assert not is_proved(before, function(run("r", 0, 4999)), memory_budget=budget)


WRONG = {
    "dropped tail": [run("r", 0, 4999)],
    "dropped head": [run("r", 1, 4999)],
    "repeated step": [HEAD, run("r", 3999, 1001, starts=AFTER_HEAD)],
    "predicate": [run("r", 0, 5000, ARGMAX.replace("ogt", "oge"))],
    "flag": [run("r", 0, 5000, ARGMAX.replace("%x, %m : f32", "%x, %m fastmath<nnan> : f32", 1))],
    "swapped arms": [run("r", 0, 5000, ARGMAX.replace("%j, %k", "%k, %j"))],
    "lost offset": [HEAD, run("r", 4000, 1000, starts=AFTER_HEAD, offset=0)],
    "reversed steps": [run("r", 0, 5000, column="4999 - j")],
    "swapped runs": [run("h", 4000, 1000), run("r", 0, 4000, starts=AFTER_HEAD)],
    "first accumulator restarts": [HEAD, run("r", 4000, 1000, starts="%v, %h#1")],
    "second accumulator restarts": [HEAD, run("r", 4000, 1000, starts="%h#0, %i")],
    "undefined start": ["%e = tensor.empty() : tensor<3xindex>\n", run("r", 0, 5000, starts="%v, %e")],
}


@pytest.mark.parametrize("name", WRONG)
def test_other_steps_are_not_proved(name):
    assert not is_proved(function(run("r", 0, 5000)), function(*WRONG[name]))


def test_two_recurrences_of_the_original_are_told_apart():
    last = ARGMAX.replace("ogt", "oge")
    before = function(HEAD, run("r", 4000, 1000, last, AFTER_HEAD))
    assert is_proved(before, before)
    assert not is_proved(before, function(run("h", 0, 4000, last), run("r", 4000, 1000, starts=AFTER_HEAD)))


def test_powers_are_exact_modulo_the_prime():
    field = Field("0")
    powers = _powers(field, 1000)
    assert powers.tolist() == [pow(int(powers[1]), n, field.prime) for n in range(1001)]


def test_the_dropped_first_step_of_a_decaying_loop_is_found(monkeypatch):
    def average(first):
        return td.parse_module(f"""func.func @f(%x: tensor<100xf32>) -> f32 {{
          %decay = arith.constant 0.25 : f32
          %first = arith.constant {first} : index
          %end = arith.constant 100 : index
          %step = arith.constant 1 : index
          %r = scf.for %i = %first to %end step %step iter_args(%mean = %decay) -> f32 {{
            %old = arith.mulf %mean, %decay : f32
            %term = tensor.extract %x[%i] : tensor<100xf32>
            %next = arith.addf %old, %term : f32
            scf.yield %next : f32
          }}
          return %r : f32
        }}""")

    monkeypatch.setattr(search, "_LOCATING_OPS", 1500)  # enough to see that there is such an element, not to find it
    verdict = td.verify(average(0), average(1))
    assert verdict.status == "different" and "at element 0 of argument 0" in str(verdict)
