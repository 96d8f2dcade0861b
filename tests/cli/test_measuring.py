import json
from pathlib import Path

import pytest

import transform_dsl as td


@pytest.fixture
def payload(command):
    Path("mm.mlir").write_text(str(td.build(lambda a, b: td.einsum("mk,kn->mn", a, b), (None, 40), (40, 50))))
    return "mm.mlir"


def test_bench_reports_rates_that_follow_from_its_times(command, payload):
    report = json.loads(command(f"bench matmul {payload} --size 0=30x40 --seconds 0.01 --json --show llvm").out)
    original, transformed = report["original"], report["transformed"]
    assert report["speedup"] == pytest.approx(original["median"] / transformed["median"])
    assert transformed["gflops"] * 1e9 * transformed["median"] == pytest.approx(2 * 30 * 40 * 50)
    assert original["gbytes_per_second"] * 1e9 * original["median"] == pytest.approx(4 * (1200 + 2000 + 1500))
    assert "define" in report["code"]


def test_bench_wants_a_size_for_a_dynamic_argument(command, payload):
    done = command(f"bench matmul {payload}")
    assert done.status == 2
    assert "--size 0=128x40" in done.err


def test_bench_times_no_kernel_that_is_wrong(command, payload, monkeypatch):
    from transform_dsl.native.kernel import Kernel

    real = Kernel.outputs
    monkeypatch.setattr(Kernel, "outputs", lambda *call: [each * 1.01 for each in real(*call)])
    done = command(f"bench matmul {payload} --size 0=30x40")
    assert done.status == 1
    assert "disagrees with the executor" in done.err


def test_explain_of_a_failing_recipe_exits_2_after_showing_the_steps_before(command, payload):
    Path("r.yaml").write_text(
        "version: 1\nsteps:\n  - match: {op: linalg.matmul, as: mm}\n  - unroll: {target: mm, factor: 2}\n"
    )
    done = command(f"explain r.yaml {payload}")
    assert done.status == 2
    assert "<- mm" in done.out
    assert "step 2 (unroll)" in done.err


def test_shipped_recipes_are_listed_and_printed_whole(command):
    assert {"matmul", "dense", "conv2d"} <= {line.split()[0] for line in command("recipes").out.splitlines()}
    Path("mine.yaml").write_text(command("recipes dense").out)
    assert command("check mine.yaml").status == 0


def test_explain_gives_the_stages_before_a_failure_as_json(command, payload):
    Path("r.yaml").write_text("version: 1\nsteps:\n- match: {op: linalg.matmul, as: mm}\n- unroll: {target: mm}")
    done = command(f"explain r.yaml {payload} --json")
    report = json.loads(done.out)
    assert (done.status, len(report["stages"]), report["error"]["line"]) == (2, 2, 4)


def test_explain_verifies_at_the_sizes_given(command, payload):
    (function,) = json.loads(command(f"explain matmul {payload} --size 0=9x40 --json").out)["verdict"]["functions"]
    assert all("arg0=9x40" in label for label in function["tried"])
