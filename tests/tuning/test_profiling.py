"""The profile names each loop nest, counts its work, and leaves other kernels alone."""

import json

import numpy as np
import pytest
from support import recipe

import transform_dsl as td

MATCH = "match: {op: linalg.matmul, as: mm}"


def two_layers(rows):
    return td.parse_module(str(td.build(lambda x, w: x @ w @ w, (rows, 40), (40, 40), dtype="f32")))


def lines_of(module, text):
    return [number for number, line in enumerate(str(module).split("\n"), 1) if text in line]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("loop", ["for", "forall"])
def test_equal_nests_are_summed_with_their_lines_their_step_and_their_ragged_work(threads, loop):
    module = two_layers(30)
    steps = recipe(MATCH, f"tile: {{target: mm, sizes: [8, 16, 0], loop: {loop}}}")
    profile = td.profile(td.parse_recipe(steps), module, threads=threads, seconds=0)
    (nest,) = (nest for nest in profile.nests if nest.operations)
    assert (nest.op, nest.lines) == ("linalg.matmul 30x40x40", lines_of(module, "linalg.matmul"))
    assert nest.step.startswith("step 2 (tile) at ")
    assert nest.operations == pytest.approx(2 * 2 * 30 * 40 * 40)
    assert nest.bytes == 2 * 4 * (2 * 30 * 40 + 40 * 40)
    assert (nest.is_vectorized, nest.is_parallel) == (False, threads > 1 and loop == "forall")
    assert 0 < nest.seconds <= sum(each.seconds for each in profile.nests) <= profile.seconds
    assert sum(each.share for each in profile.nests) == pytest.approx(1)
    assert "linalg.matmul 30x40x40, scalar" in str(profile)


def test_work_is_counted_at_the_sizes_of_the_arguments():
    arguments = np.ones((7, 40), "f4"), np.ones((40, 40), "f4")
    profile = td.profile(td.parse_recipe(recipe(MATCH)), two_layers(None), arguments=arguments, seconds=0)
    assert sum(nest.operations for nest in profile.nests) == 2 * 2 * 7 * 40 * 40
    assert {nest.step for nest in profile.nests} == {None}


def test_the_large_loops_inside_a_nest_are_timed_too():
    steps = recipe("match: {op: linalg.matmul, index: 1, as: mm}", "fuse: {target: mm, sizes: [15, 0, 0]}")
    (nest,) = (n for n in td.profile(td.parse_recipe(steps), two_layers(30), seconds=0).nests if n.operations)
    assert [part.operations for part in nest.parts] == [2 * 30 * 40 * 40] * 2
    assert sum(part.seconds for part in nest.parts) <= nest.seconds


def test_bench_and_explain_show_it_only_when_asked():
    job = td.load_recipe("matmul"), two_layers(30)
    for run, options in ((td.bench, {"seconds": 0}), (td.explain, {})):
        plain, profiled = run(*job, **options), run(*job, profile=True, **options)
        assert "profile" not in plain.to_json()
        assert json.loads(json.dumps(profiled.to_json(), allow_nan=False))["profile"]["nests"][0]["is_vectorized"]
        assert "of peak" in str(profiled) and "of peak" not in str(plain)
    assert "of peak" in profiled.to_html()
    assert "clock" not in td.compile(job[1]).llvm_ir
