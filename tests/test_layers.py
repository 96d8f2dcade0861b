import ast
import subprocess
import sys

import pytest
from support import ROOT

PACKAGE = ROOT / "transform_dsl"

# Each imports only from those before it.
LAYERS = [
    "errors", "resources", "files", "ir", "syntax", "dialects", "analysis", "rewrite", "transforms", "execute",
    "verifier", "native", "recipe", "building", "running", "application", "tuning", "report", "__init__", "cli",
    "__main__",
]  # fmt: skip
# The executor judges the transforms, so it must not share their arithmetic.
FORBIDDEN = {"execute": ("transforms", "rewrite", "analysis.bounds", "analysis.symbolic")}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_run_one_way():
    wrong = []
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports_of(path):
            package, _, inner = name.partition(".")
            if package == "transform_dsl":
                is_upward = LAYERS.index(inner.split(".")[0] or "__init__") > LAYERS.index(layer)
                if is_upward or inner.startswith(FORBIDDEN.get(layer, ())):
                    wrong.append(f"{path.relative_to(ROOT)} imports {name}")
    assert wrong == []


@pytest.mark.parametrize(
    "arguments", [["--help"], ["check", "recipes/dense.yaml"], ["print", "recipes/payloads/torch/mlp.mlir"]]
)
def test_light_commands_start_without_numpy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "transform_dsl", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "llvmlite", "optuna"}


def test_every_public_name_resolves():
    import transform_dsl as td

    assert [name for name in td.__all__ if getattr(td, name).__name__ != name] == []
