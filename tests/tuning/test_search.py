import fcntl
import gc
import json
import logging
import os
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import transform_dsl as td
from transform_dsl.dialects.func import entry_function
from transform_dsl.tuning import pools, search
from transform_dsl.tuning.jobs import Job, Problem
from transform_dsl.tuning.study import Trial, open_study
from transform_dsl.tuning.timing import timing_sample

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
SPACE = {"rows": [1, 2]}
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
    command = tune_command("-Drows=4", "-Dcols=8", "--time-limit", 4, "--json")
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


def test_a_second_search_is_shut_out_under_any_name_while_readers_are_not(folder):
    os.symlink("s.study", "link")
    with open_study(Path("s.study"), {}, SPACE, 0) as study:
        study.record(Trial({"rows": 1}, "ok", 1.0))
        with pytest.raises(td.BadInput, match="another search"), open_study(Path("link"), {}, SPACE, 0):
            pass
        assert stored_trials() == 1
        with open("s.study") as stream:  # on macOS and NFS, a lock held on the study would block SQLite
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert sorted(os.listdir()) == ["link", "p.mlir", "r.yaml", "s.study"]


def test_a_study_opens_after_a_kill_at_any_size(folder):
    counts = set()
    for size in [1, 2048, 5000, 50_000, 150_000]:
        path = Path(f"{size}.study")
        if not (child := os.fork()):
            try:
                signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
                with open_study(path, {}, SPACE, 0) as study:
                    while True:
                        study.record(Trial({"rows": 1}, "refused", reason="x" * 9000))
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGXFSZ
        with open_study(path, {}, SPACE, 0) as study:
            counts.add(len(study.trials))
            study.record(Trial({"rows": 2}, "ok", 1.0))
    assert 0 in counts and len(counts) > 1


def test_workers_fit_the_container(monkeypatch):
    sample = timing_sample(entry_function(MODULE, None), None)
    monkeypatch.setattr(search, "usable_cores", lambda: 16)
    for gibibytes, threads, workers in [(64, 1, 16), (64, 4, 4), (64, 32, 1), (1.1, 1, 3)]:
        monkeypatch.setattr(search, "usable_memory", lambda size=gibibytes: int(size * 2**30))
        assert search._affordable_workers(sample, threads) == workers


def test_a_worker_killed_from_outside_blames_no_candidate():
    workers, problem = pools.Workers(), Problem(RECIPE, str(MODULE), "f", (), 1, None)
    job = Job("apply", problem, 60, ({},))
    try:
        first = workers.run(job)
        workers._started[0].kill()
        assert workers.run(job) == first and first.status == "ok"
    finally:
        workers.close()


def test_the_host_process_keeps_its_settings(folder, capfd, caplog):
    def settings():
        loggers = map(logging.getLogger, ["", "optuna", "optuna.storages._in_memory", "alembic"])
        return (
            [(logger.level, list(logger.filters)) for logger in loggers],
            [signal.getsignal(number) for number in signal.valid_signals()],
            (dict(os.environ), os.sched_getaffinity(0), list(warnings.filters), gc.get_threshold()),
            (random.getstate(), np.random.get_state()[1].tolist(), np.geterr()),
        )

    recipe, before, during = td.parse_recipe(RECIPE), settings(), []
    td.explain(recipe, MODULE)
    td.bench(recipe, MODULE, seconds=0)
    td.tune(recipe, MODULE, trials=1, study="s.study", on_trial=lambda _: during.append(settings()))
    assert during[0] == settings() == before
    assert "study" not in capfd.readouterr().err + caplog.text


@pytest.fixture
def cluster(folder):
    """The address, and the processes of the scheduler and two workers, all on loopback."""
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
            address = client.scheduler.address
        yield address, *processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.parametrize("lost", ["workers", "scheduler"])
def test_a_search_outlives_one_dask_worker_and_blames_no_trial_for_a_lost_cluster(cluster, monkeypatch, lost):
    address, scheduler, first, second = cluster

    def kill_midway(trials):
        if len(trials) >= 2:
            first.kill()
        if len(trials) >= 6:
            monkeypatch.setattr(pools, "_PATIENCE_SECONDS", 2)
            (second if lost == "workers" else scheduler).kill()

    with pytest.raises(td.BadInput, match="Dask cluster"):
        td.tune(td.parse_recipe(RECIPE), MODULE, study="s.study", scheduler=address, on_trial=kill_midway)
    with open_study(Path("s.study"), {}, {"rows": [1, 2, 3, 4, 6, 8], "cols": [2, 4, 8, 16]}, 0) as study:
        assert len(study.trials) >= 6 and {trial.status for trial in study.trials} == {"ok"}
