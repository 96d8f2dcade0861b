"""Runs the manual's examples, page by page, in a scratch folder that holds a copy of recipes/.

A fence with `title="name"` is saved under that name, or added to that file in a copy of the package.
Python blocks share one namespace. In a console block, each line after a `$` command must appear in its output, where
`...` stands for any text.
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support import HAS_MLIR, ROOT

import transform_dsl as td

FENCE = re.compile(r"^ *```(\w+)(?: title=\"([^\"]+)\")?\n(.*?)^ *```$", re.M | re.S)
USES_MLIR = re.compile(r"mlir-opt|--passes|verify_passes")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_session(text):
    for entry in re.split(r"^\$ ", text, flags=re.M)[1:]:
        command, *expected = entry.replace("\\\n", "").splitlines()
        if USES_MLIR.search(command) and not HAS_MLIR:
            return
        done = subprocess.run(command, shell=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        shows_failure = any(line.startswith(("error:", "different:", "undecided:")) for line in expected)
        assert (done.returncode in (1, 2, 3)) if shows_failure else done.returncode == 0, f"{command}\n{done.stdout}"
        output = " ".join(done.stdout.split())
        for line in expected:
            pattern = ".*".join(re.escape(" ".join(part.split())) for part in line.split("..."))
            assert re.search(pattern, output), f"{command} does not print {line!r}:\n{done.stdout}"


def add_to_package(name, text, monkeypatch):
    if not Path("transform_dsl").exists():
        for folder in ("transform_dsl", "schemas", "docs"):
            shutil.copytree(ROOT / folder, folder)
        monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    with open(name, "a", encoding="utf-8") as file:
        file.write(text)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if FENCE.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    if "$ cc " in page.read_text("utf-8") and not (sys.platform == "linux" and shutil.which("cc")):
        pytest.skip("needs Linux and cc")
    shutil.copytree(ROOT / "recipes", tmp_path / "recipes")
    monkeypatch.setenv("TRANSFORM_DSL_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    folders = Path(sys.executable).parent, Path(os.environ.get("MLIR_PREFIX", "/usr/lib/llvm-22"), "bin")
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)), prepend=os.pathsep)
    namespace = {"__name__": "example"}
    for language, title, text in FENCE.findall(page.read_text("utf-8")):
        text = textwrap.dedent(text)
        if re.search("^import torch$", text, re.M):
            pytest.importorskip("torch_mlir")
        if title.startswith("transform_dsl/"):
            add_to_package(title, text, monkeypatch)
        elif title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(text, "utf-8")
        elif language == "python" and (HAS_MLIR or not USES_MLIR.search(text)):
            exec(compile(text, str(page), "exec"), namespace)
        elif language == "console":
            run_session(text)
        elif language == "yaml" and re.search("^steps:", text, re.M):
            assert td.parse_recipe(text, str(tmp_path / "example.yaml")).steps


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", FENCE.sub("", page.read_text("utf-8"))):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text("utf-8")] == []
