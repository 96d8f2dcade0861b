import sys
import threading

import pytest

from transform_dsl.cli import options, programs, terminal


@pytest.mark.parametrize(
    ("line", "activities"),
    [
        (
            "apply tile.yaml small.mlir",
            ["reading tile.yaml", "reading small.mlir", "step 2", "verifying @f", "printing"],
        ),
        ("run small.mlir --backend native", ["reading small.mlir", "compiling @f", "running @f"]),
        ("explain tile.yaml small.mlir", ["step 2", "verifying @f"]),
        ("bench tile.yaml small.mlir --seconds 0", ["step 2", "verifying @f", "compiling @f", "timing @f"]),
    ],
)
def test_each_stage_is_named_as_it_starts(command, small_job, monkeypatch, line, activities):
    named = []
    for module in (options, programs):
        monkeypatch.setattr(module, "progress", named.append)
    assert command(line).status == 0
    rest = iter(named)
    assert [activity for activity in activities if not any(activity in text for text in rest)] == []


@pytest.mark.parametrize(
    ("is_terminal", "shown"), [(False, "s] compiling\ndone\n"), (True, "s] compiling\r\r\x1b[Kdone\n")]
)
def test_the_line_ticks_while_the_work_says_nothing(monkeypatch, is_terminal, shown):
    written, has_ticked = [], threading.Event()

    class Stream:
        write, flush = written.append, has_ticked.set

        def isatty(self):
            return is_terminal

    monkeypatch.setattr(sys, "stderr", Stream())
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0)
    terminal.progress("compiling")
    with terminal.progress_line():
        assert has_ticked.wait(60)
        terminal.say("done")
    assert shown in "".join(written)
