"""Past a limit, a command says so. Each runs in a process that could not survive trying."""

import resource
import subprocess
import sys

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
