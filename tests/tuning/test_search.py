import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

import transform_dsl as td
from transform_dsl.tuning import search
from transform_dsl.tuning.study import open_study

MODULE = td.build(lambda a, b: td.einsum("mk,kn->mn", a, b), (24, 16), (16, 32))
RECIPE = """version: 1
params:
  rows: {default: 1, choices: [1, 2, 3, 4, 6, 8]}
  cols: {default: 2, choices: [2, 4, 8, 16]}
steps:
  - match: {op: linalg.matmul, as: mm}
  - tile: {target: mm, sizes: [$rows, $cols, 1]}
  - vectorize: {}
"""
MISBEHAVING_STEP = '''
import os, time
from transform_dsl.errors import Refused
from transform_dsl.recipe.declare import Step, option

class Misbehave(Step, name="misbehave", group="Test", effect="reads"):
    """Fail in a chosen way."""

    how: str = option("The way.")

    def apply(self, rw):
        if self.how == "refuse":
            raise Refused("no")
        {"crash": os.abort, "hang": lambda: time.sleep(1000)}.get(self.how, int)()
'''


def tune_command(*arguments):
    return [
        sys.executable,
        "-m",
        "transform_dsl",
        "tune",
        "r.yaml",
        "p.mlir",
        "--study",
        "s.study",
        *map(str, arguments),
    ]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("r.yaml").write_text(RECIPE)
    Path("p.mlir").write_text(str(MODULE))
    return tmp_path


def stored_trials():
    try:
        with closing(sqlite3.connect("file:s.study?mode=ro", uri=True)) as database:
            return database.execute("SELECT count(*) FROM trials").fetchone()[0]
    except sqlite3.OperationalError:  # it is not there yet
        return 0


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_winner_is_verified_and_runs_from_another_folder(folder, monkeypatch):
    Path("part.yaml").write_text(RECIPE)
    Path("r.yaml").write_text(
        RECIPE.partition("steps:")[0] + "steps:\n  - include: {file: part.yaml, params: {rows: $rows, cols: $cols}}\n"
    )
    tuned = td.tune(td.load_recipe("r.yaml"), MODULE, {"rows": 4})
    assert sorted(trial.params["cols"] for trial in tuned.trials) == [2, 4, 8, 16]
    assert tuned.defaults in tuned.finalists
    assert tuned.verdict.status == "equal"
    monkeypatch.chdir(folder.parent)
    saved = td.parse_recipe(tuned.recipe.to_yaml(standalone=True))
    assert td.apply(saved, MODULE).report.params == {"rows": 4, **tuned.best.params}


def test_a_refusal_a_crash_and_a_hang_cost_one_trial_each_and_equal_ir_is_timed_once(folder):
    Path("misbehaving.py").write_text(MISBEHAVING_STEP)
    Path("misbehaving-1.dist-info").mkdir()
    Path("misbehaving-1.dist-info/METADATA").write_text("Name: misbehaving\nVersion: 1\n")
    Path("misbehaving-1.dist-info/entry_points.txt").write_text("[transform_dsl.steps]\nall = misbehaving\n")
    ways = "  how: {default: fine, choices: [fine, refuse, crash, hang, good, well]}\n"
    Path("r.yaml").write_text(RECIPE.replace("steps:\n", f"{ways}steps:\n  - misbehave: {{how: $how}}\n"))
    command = tune_command("-Drows=4", "-Dcols=8", "--time-limit", 6, "--json")
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(folder)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    trials = {trial["params"]["how"]: trial for trial in json.loads(done.stdout)["trials"]}
    assert [trials[how]["status"] for how in ("fine", "refuse", "crash", "hang")] == [
        "ok",
        "refused",
        "crashed",
        "timed out",
    ]
    assert trials["fine"]["seconds"] == trials["good"]["seconds"] == trials["well"]["seconds"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_search_resumes_with_every_finished_trial(folder, stop):
    running = subprocess.Popen(
        tune_command("-o", "tuned.yaml"),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(lambda: stored_trials() >= 3)
    finished = stored_trials()
    running.send_signal(stop)
    assert "Traceback" not in running.communicate()[1]
    assert not Path("tuned.yaml").exists()
    counts = []
    tuned = td.tune(
        td.load_recipe("r.yaml"),
        MODULE,
        study="s.study",
        trials=finished + 4,
        on_trial=lambda trials: counts.append(len(trials)),
    )
    assert counts[0] >= finished
    assert {trial.status for trial in tuned.trials} == {"ok"}
    assert len({str(trial.params) for trial in tuned.trials}) == len(tuned.trials) >= finished + 4


def test_a_study_refuses_to_mix(folder, monkeypatch):
    recipe = td.parse_recipe(RECIPE)
    td.tune(recipe, MODULE, study="s.study", trials=1)
    with pytest.raises(td.BadInput, match="another payload"):
        td.tune(recipe, td.parse_module(str(MODULE).replace("24", "48")), study="s.study")
    with pytest.raises(td.BadInput, match="another recipe"):
        td.tune(td.parse_recipe(RECIPE + "  - cse: {}\n"), MODULE, study="s.study")
    real = search.open_study
    monkeypatch.setattr(
        search, "open_study", lambda path, identity, *rest: real(path, identity | {"CPU": "abacus"}, *rest)
    )
    with pytest.raises(td.BadInput, match="another CPU"):
        td.tune(recipe, MODULE, study="s.study")
    assert stored_trials() == 1


def test_a_file_that_is_no_study_is_left_as_it_is(folder):
    with (
        pytest.raises(td.BadInput, match="cannot use it as a study"),
        open_study(Path("r.yaml"), {}, {"rows": [1, 2]}, 0),
    ):
        pass
    assert Path("r.yaml").read_text() == RECIPE


def test_a_study_of_format_1_opens_whole(folder):
    shutil.copy(Path(__file__).with_name("format_1.study"), "s.study")
    identity = {"recipe": RECIPE, "payload": str(MODULE)}
    with open_study(Path("s.study"), identity, {"rows": [1, 2, 3, 4, 6, 8], "cols": [2, 4, 8, 16]}, 0) as study:
        assert [trial.status for trial in study.trials] == ["ok"] * 3
        assert study.trials[0].params == {"rows": 1, "cols": 2}
        assert study.propose({"rows": 1, "cols": 2}) not in [trial.params for trial in study.trials]


def test_a_recipe_with_no_choices_has_nothing_to_tune():
    with pytest.raises(td.BadInput, match="nothing to tune"):
        td.tune(td.parse_recipe(RECIPE), MODULE, {"rows": 4, "cols": 8})


def test_a_dask_cluster_finishes_the_search_although_a_worker_is_killed(folder):
    distributed = pytest.importorskip("distributed")

    def dask(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", "cluster.json", "--host", "127.0.0.1"]
        return subprocess.Popen(
            [*command, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"], stderr=subprocess.DEVNULL
        )

    processes = [dask("scheduler", "--port", "0"), *(dask("worker", "--nthreads", "1", "--no-nanny") for _ in range(2))]
    try:
        with distributed.Client(scheduler_file="cluster.json", timeout=120) as client:
            client.wait_for_workers(2, timeout=120)

            def kill_midway(trials):
                if len(trials) >= 4:
                    processes[1].kill()

            tuned = td.tune(
                td.parse_recipe(RECIPE), MODULE, trials=12, scheduler=client.scheduler.address, on_trial=kill_midway
            )
            assert len(client.nthreads()) == 1
        assert [trial.status for trial in tuned.trials] == ["ok"] * 12
    finally:
        for process in processes:
            process.kill()
            process.wait()
