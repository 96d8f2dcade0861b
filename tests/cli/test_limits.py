"""Past a limit, a command says so. Each runs in a process that could not survive trying."""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

RECIPE = ROOT / "recipes/matmul.yaml"


def matmul(size):
    t = f"tensor<{size}x{size}xf32>"
    return f"""func.func @f(%a: {t}, %b: {t}, %c: {t}) -> {t} {{
      %r = linalg.matmul ins(%a, %b : {t}, {t}) outs(%c : {t}) -> {t}
      return %r : {t}
    }}"""


def capped(payload, *arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    command = [sys.executable, "-m", "transform_dsl", *arguments, "-"]
    return subprocess.run(command, input=payload, capture_output=True, text=True, preexec_fn=cap)


@pytest.mark.parametrize(
    ("size", "arguments"),
    [(2**62, ["run"]), (30_000, ["run"]), (30_000, ["apply", RECIPE]), (1000, ["run", "--memory", "0.01"])],
)
def test_inputs_over_the_budget_are_not_made(size, arguments):
    done = capped(matmul(size), *arguments)
    assert done.returncode == 3 and "its inputs need" in done.stderr


ENDLESS = """func.func @f(%x: f32) -> f32 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %stop = arith.constant 1000000000000 : index
  %r = scf.for %i = %zero to %stop step %one iter_args(%state = %x) -> f32 {
    %unused = math.cos %state : f32
    %next = math.sin %state : f32
    scf.yield %next : f32
  }
  return %r : f32
}"""


@pytest.mark.parametrize("line", ["apply r.yaml", "explain r.yaml", "bench r.yaml", "verify other.mlir", "run"])
def test_time_limit(command, line):
    Path("r.yaml").write_text("version: 1\nsteps:\n- dce: {}")
    Path("p.mlir").write_text(ENDLESS)
    Path("other.mlir").write_text(ENDLESS.replace("math.cos", "math.exp"))
    done = command(f"{line} p.mlir --time-limit 0.05 {'--seconds 3600' * line.startswith('bench')}")
    assert done.status == 3 and "time limit of 0.05 s" in done.err


def test_a_native_kernel_ends_at_the_time_limit(tmp_path):
    np.save(tmp_path / "x.npy", 1.0)
    done = capped(ENDLESS, "run", "--backend", "native", "--inputs", tmp_path / "x.npy", "--time-limit", "1")
    assert done.returncode == 3 and "time limit of 1 s" in done.stderr


@pytest.mark.parametrize("name", ["explain", "bench", "tune"])
def test_memory_budget(command, name):
    done = command(f"{name} matmul recipes/payloads/dense.mlir --memory 0.001")
    assert done.status == 3 and "memory budget of 0.001 GiB" in done.err
