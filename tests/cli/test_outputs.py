"""An output destroys nothing else, means what its name says, and is refused before the work."""

import errno
import json
import os
import re
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

import transform_dsl as td
from transform_dsl import files

WRITERS = [
    "apply tile.yaml small.mlir -o",
    "print small.mlir -o",
    "run small.mlir -o",
    "verify small.mlir small.mlir --save-inputs",
    "import script.mlir -o",
    "export tile.yaml -o",
    "explain tile.yaml small.mlir --html",
    "tune matmul small.mlir -o",
]
NOBODY = 65534


@pytest.fixture(autouse=True)
def workspace(command, small_job):
    shutil.rmtree("recipes")
    Path("script.mlir").write_text(td.export_script(td.load_recipe("tile.yaml")))
    Path("whole.yaml").write_text(
        "version: 1\nparams: {n: {default: 1, choices: [1, 2]}}\nsteps:\n- include: {file: tile.yaml}"
    )
    np.savez("in.npz", np.ones((9, 5)), np.ones((5, 7)))
    shutil.copy(ROOT / "tests/tuning/format_1.study", "study")
    Path("read-only").write_text("precious")
    Path("read-only").chmod(0o444)
    os.link("study", "study-twin")
    for link, target in [
        ("loop", "loop"),
        ("study-link", "study"),
        ("recipe-link", "tile.yaml"),
        ("to-folder", "new/"),
    ]:
        os.symlink(target, link)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}


def refuses(command, line, *more):
    before = contents()
    done = command(line, *more)
    assert (done.status, done.out) == (2, ""), more
    assert done.err.startswith("error:") and "fix:" in done.err  # no step has run
    assert contents() == before
    return done.err


@pytest.mark.parametrize("line", [*WRITERS, "tune matmul small.mlir --study"])
def test_names_that_cannot_be_written(command, line):
    for name in [
        "read-only",
        "new/",
        "new/.",
        "to-folder",
        ".",
        "",
        "loop",
        "x" * 300,
        "new/../tile.yaml",
        "/dev/fd/999",
    ]:
        assert "cannot write it" in refuses(command, line, name)


@pytest.mark.parametrize("line", WRITERS)
def test_a_study_is_never_an_output(command, line):
    for name in ["study", "study-link", "study-twin"]:
        assert "it is a study" in refuses(command, line, name)


@pytest.mark.parametrize(
    "line",
    [
        "apply tile.yaml small.mlir -o recipe-link",
        "apply whole.yaml small.mlir -o tile.yaml",
        "apply script.mlir small.mlir -o script.mlir",
        "apply tile.yaml small.mlir --inputs in.npz -o ./in.npz",
        "run small.mlir -o small.mlir",
        "verify small.mlir script.mlir --save-inputs script.mlir",
        "import script.mlir -o script.mlir",
        "export tile.yaml -o tile.yaml",
        "explain tile.yaml small.mlir --html small.mlir",
        "tune whole.yaml small.mlir -o tile.yaml",
        "tune whole.yaml small.mlir --study new -o ./new",
        "tune whole.yaml small.mlir -o whole-small.study",
    ],
)
def test_an_output_does_not_replace_an_input_of_another_kind(command, line):
    assert "would destroy" in refuses(command, line)


@pytest.mark.parametrize(
    "line",
    [
        "print small.mlir -o new.yaml",
        "run small.mlir -o new.csv",
        "import script.mlir -o new.mlir",
        "verify small.mlir small.mlir --save-inputs two.npy",
        "tune matmul small.mlir --study /dev/null",
    ],
)
def test_a_name_that_promises_another_format_is_refused(command, line):
    refuses(command, line)


def test_names_choose_the_format(command):
    assert command("run small.mlir --inputs in.npz -o out.npy").status == 0
    assert np.array_equal(np.load("out.npy"), np.full((9, 7), 5))
    assert command("import script.mlir -o r.json").status == 0
    assert json.loads(Path("r.json").read_text())["version"] == 1
    assert td.load_recipe("r.json") == td.import_script("script.mlir")


def test_the_longest_name_is_written(command):
    name = "x" * os.pathconf(".", "PC_NAME_MAX")
    assert command("print small.mlir -o", name).status == 0
    assert Path(name).read_text() == Path("small.mlir").read_text()


@pytest.mark.parametrize("spelling", ["/dev/fd/{}", "/proc/self/fd/{}", "link"])
@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_a_log_behind_a_descriptor_keeps_its_other_lines(command, spelling, mode):
    with open("log", mode, buffering=0) as log:
        os.symlink(f"/dev/fd/{log.fileno()}", "link")
        log.write(b"before\n")
        assert command("print small.mlir -o", spelling.format(log.fileno())).status == 0
        log.write(b"after\n")
    assert Path("log").read_text() == f"before\n{Path('small.mlir').read_text()}after\n"


def test_standard_error_as_the_output_keeps_the_steps(command, small_job):
    assert re.match(r"1 +match.*equal.*scf\.for", command(f"{small_job} -o /dev/stderr").err, re.S)


@pytest.mark.parametrize("obstacle", [None, "hard link", "chown", "replace"])
def test_a_file_keeps_its_owner_mode_and_links(monkeypatch, obstacle):
    def denied(*_):
        raise OSError(errno.EPERM, "")

    Path("out").write_text("a longer old text")
    os.chmod("out", 0o640)
    os.symlink("out", "link")
    if os.geteuid() == 0:
        os.chown("out", NOBODY, NOBODY)
    if obstacle == "hard link":
        os.link("out", "twin")
    elif obstacle:
        monkeypatch.setattr(os, obstacle, denied)
    before, expected = os.stat("out"), contents()
    files.write_file("link", b"new")
    after = os.stat("out")
    assert (after.st_uid, after.st_gid, stat.S_IMODE(after.st_mode)) == (before.st_uid, before.st_gid, 0o640)
    assert contents() == {
        path: b"new" if path.name in ("out", "link", "twin") else old for path, old in expected.items()
    }


def test_an_interrupted_write_in_place_puts_the_old_text_back(monkeypatch):
    class Interrupted(files.FileIO):
        def write(self, data):
            count = super().write(data[:2])
            if data[:2] == b"EW":
                raise KeyboardInterrupt
            return count

    Path("out").write_text("old")
    os.link("out", "twin")
    monkeypatch.setattr(files, "FileIO", Interrupted)
    with pytest.raises(KeyboardInterrupt):
        files.write_file("out", b"A EW TEXT")
    assert Path("twin").read_text() == "old"


def test_file_names_that_are_not_utf_8_show_as_escapes(command):
    name = os.fsdecode(b"caf\xe9")
    shutil.copy("small.mlir", f"{name}.mlir")
    shutil.copy("whole.yaml", f"{name}.yaml")
    job = f"{name}.yaml {name}.mlir"
    assert r"caf\xe9.mlir" in command(f"apply {job}").err
    assert r"caf\xe9.mlir" in command(f"explain {job}").out
    assert r"caf\xe9.mlir" in command(f"explain {job} --html -").out
    assert json.loads(command(f"check {name}.yaml --json").out)["files"][0]["file"] == r"caf\xe9.yaml"
    assert command(f"export {name}.yaml").status == 0
    assert command(f"tune {job} --trials 1 -o {name}.json").status == 0
    assert Path(f"{name}-{name}.study").exists() and td.load_recipe(f"{name}.json").steps


def test_the_hook_takes_recipes_and_not_the_schema():
    patterns = dict(re.findall(r"(files|exclude): (.*)", (ROOT / ".pre-commit-hooks.yaml").read_text()))
    names = ["recipes/a.yaml", "b.recipe.json", "recipes/recipe.schema.json", "recipes/.vscode/settings.json", "c.yaml"]
    assert [n for n in names if re.search(patterns["files"], n) and not re.search(patterns["exclude"], n)] == names[:2]
