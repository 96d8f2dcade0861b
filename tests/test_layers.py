import ast
import subprocess
import sys
from collections import Counter, defaultdict
from functools import cache
from itertools import takewhile
from operator import eq

import pytest
from support import ROOT

PACKAGE = ROOT / "transform_dsl"

# Each imports only from those before it.
LAYERS = [
    "errors", "resources", "files", "archives", "ir", "syntax", "dialects", "analysis", "rewrite", "transforms",
    "execute", "verifier", "pipelines", "native", "recipe", "proposing", "building", "running", "application",
    "shipping", "pytorch", "tuning", "report",
    "__init__", "cli", "__main__",
]  # fmt: skip
# The executor judges the transforms, so it must share no arithmetic and no table with them.
EXECUTOR_MAY_IMPORT = {"errors", "resources", "ir", "dialects", "execute"}
MOST_FILES_IN_A_FOLDER = 16
MOST_FILES_IN_A_CIRCLE = 2


def file_of(dotted):
    """The file that a name under transform_dsl comes from, as the parts of its path."""
    parts = dotted.split(".")[1:]
    while not PACKAGE.joinpath(*parts, "__init__.py").exists():
        if PACKAGE.joinpath(*parts).with_suffix(".py").exists():
            return tuple(parts)
        parts.pop()
    return (*parts, "__init__")


@cache
def imports():
    """For each file, the files that it imports, inside functions and only for type checking too."""
    graph = {}
    for path in PACKAGE.rglob("*.py"):
        names = []
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                names += [f"{node.module}.{alias.name}" for alias in node.names]
            elif isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
        file = path.relative_to(PACKAGE).with_suffix("").parts
        graph[file] = {file_of(name) for name in names if name.partition(".")[0] == "transform_dsl"}
    return graph


def edges():
    return [(file, imported) for file, files in imports().items() for imported in files]


def circles(pairs):
    """The largest groups of nodes that all reach each other."""
    successors, reached = defaultdict(set), {}
    for source, target in pairs:
        successors[source].add(target)
    for start in list(successors):
        seen, pending = {start}, [start]
        while pending:
            pending += (new := successors[pending.pop()] - seen)
            seen |= new
        reached[start] = seen
    groups = {frozenset(other for other in seen if node in reached.get(other, ())) for node, seen in reached.items()}
    return [sorted(group) for group in groups if len(group) > 1]


def test_circles_are_found():
    assert circles(["ab", "bc", "ca", "cd", "de"]) == [["a", "b", "c"]]
    assert (("cli", "outputs"), ("recipe", "__init__")) in edges()  # only for type checking


def test_imports_run_one_way():
    assert [(file, imported) for file, imported in edges() if LAYERS.index(imported[0]) > LAYERS.index(file[0])] == []


def test_the_executor_shares_nothing_with_the_transforms():
    assert {imported[0] for file, imported in edges() if file[0] == "execute"} <= EXECUTOR_MAY_IMPORT


def test_code_generation_does_not_need_the_executor():
    assert [pair for pair in edges() if pair[0][:2] == ("native", "codegen") and pair[1][0] == "execute"] == []


def test_no_circle_has_more_than_two_files():
    assert [circle for circle in circles(edges()) if len(circle) > MOST_FILES_IN_A_CIRCLE] == []


def test_sub_packages_import_each_other_one_way():
    between_neighbours = set()
    for file, imported in edges():
        depth = 1 + len(list(takewhile(bool, map(eq, file, imported))))
        between_neighbours.add(("/".join(file[:depth]), "/".join(imported[:depth])))
    with_folders = [
        circle for circle in circles(between_neighbours) if any((PACKAGE / name).is_dir() for name in circle)
    ]
    assert with_folders == []


def test_no_folder_is_crowded():
    counts = Counter("/".join(file[:-1]) for file in imports())
    assert [folder for folder, count in counts.items() if count > MOST_FILES_IN_A_FOLDER] == []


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
