"""The memory budget holds for all values together."""

import gc

import numpy as np
import pytest
from support import only_function

import transform_dsl as td
from transform_dsl.execute import CannotRun, Options, run_function
from transform_dsl.execute.batching.arrays import Array

T = "tensor<131072xf64>"  # 1 MiB
ONES = np.ones(131072)
BUDGET = Options(memory_budget=32 << 20)


def multiples(count):
    return "\n".join(f"%v{n + 1} = arith.addf %v{n}, %v0 : {T}" for n in range(count))


def total(count):
    """Adds the multiples up from the last, so that all are held at once."""
    sums = (f"%s{n - 1} = arith.addf %s{n}, %v{n - 1} : {T}" for n in range(count, 0, -1))
    return "\n".join([multiples(count), f"%s{count} = arith.mulf %v{count}, %v0 : {T}", *sums])


def run(body, result, others=""):
    text = f"func.func @f(%v0: {T}) -> {T} {{ {body}\n return {result} : {T} }} {others}"
    return run_function(td.parse_module(text).body.first, [ONES], BUDGET)[0].values


def test_values_that_are_no_longer_needed_do_not_count():
    assert (run(multiples(100), "%v100") == 101).all()


def test_values_that_are_held_together_count_together():
    assert (run(total(20), "%s0") == sum(range(22))).all()
    with pytest.raises(CannotRun, match=r"still needed take 3\d MiB, over the memory budget of 32 MiB"):
        run(total(100), "%s0")


def test_the_values_of_callers_count():
    body = f"{multiples(1)}\n%inner = func.call @f(%v0) : ({T}) -> {T}\n%r = arith.addf %inner, %v1 : {T}"
    with pytest.raises(CannotRun, match="memory budget"):
        run(body, "%r")


def test_results_count_together():
    types = ", ".join([T] * 40)
    module = td.parse_module(f"func.func @f(%x: {T}) -> ({types}) {{ return {', '.join(['%x'] * 40)} : {types} }}")
    with pytest.raises(CannotRun, match="results of 5,242,880 elements"):
        run_function(only_function(module), [ONES], BUDGET)


def tiled(layer, sizes):
    recipe = td.parse_recipe(
        f"version: 1\nsteps: [match: {{kind: structured, as: x}}, tile: {{target: x, sizes: {sizes}}}]"
    )
    return td.apply(recipe, td.parse_module(layer), verify="none").module


def test_a_loop_whose_iterations_do_not_fit_together_runs_in_parts():
    body = total(60).replace(T, "f64")
    module = tiled(
        f"""func.func @f(%x: {T}) -> {T} {{
          %r = linalg.map ins(%x : {T}) outs(%x : {T}) (%v0: f64, %out: f64) {{ {body}\n linalg.yield %s0 : f64 }}
          return %r : {T}
        }}""",
        [1024],
    )
    assert (run_function(only_function(module), [ONES], BUDGET)[0].values == sum(range(62))).all()


def test_a_run_leaves_no_arrays_to_the_cycle_collector():
    text = f"func.func @f(%x: {T}) -> {T} {{ %r = linalg.negf ins(%x : {T}) outs(%x : {T}) -> {T}\n return %r : {T} }}"
    function = only_function(tiled(text, [1000]))  # the last tile is short, so the first attempt fails
    gc.collect()
    gc.disable()
    try:
        run_function(function, [ONES])
        assert not [each for each in gc.get_objects() if type(each) is Array and each.shape]
    finally:
        gc.enable()
