import gc
import logging
import shutil
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from support import ROOT

import transform_dsl as td
from transform_dsl import cli

TILE = """version: 1
steps:
  - match: {op: linalg.matmul, as: mm}
  - tile: {target: mm, sizes: [4, 4]}
  - cse: {}
"""


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs the command in this process, in a folder that holds a copy of recipes/."""
    shutil.copytree(ROOT / "recipes", tmp_path / "recipes")
    monkeypatch.chdir(tmp_path)
    on_interrupt, thresholds = signal.getsignal(signal.SIGINT), gc.get_threshold()  # the command changes these

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["transform-dsl", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as exited:
            cli.main()
        return Done(exited.value.code, *capfd.readouterr())

    yield run
    signal.signal(signal.SIGINT, on_interrupt)
    gc.set_threshold(*thresholds)
    logging.disable(logging.NOTSET)


@pytest.fixture
def small_job(command):
    Path("tile.yaml").write_text(TILE)
    Path("small.mlir").write_text(str(td.build(lambda a, b: td.einsum("mk,kn->mn", a, b), (9, 5), (5, 7))))
    return "apply tile.yaml small.mlir"
