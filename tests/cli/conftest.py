import shutil
import signal
import sys
from typing import NamedTuple

import pytest
from support import ROOT

from transform_dsl import cli


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs the command in this process, in a folder that holds a copy of recipes/."""
    shutil.copytree(ROOT / "recipes", tmp_path / "recipes")
    monkeypatch.chdir(tmp_path)
    on_interrupt = signal.getsignal(signal.SIGINT)  # the command changes it

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["transform-dsl", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as exited:
            cli.main()
        return Done(exited.value.code, *capfd.readouterr())

    yield run
    signal.signal(signal.SIGINT, on_interrupt)
