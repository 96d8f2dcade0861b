"""A search's table and plot."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from transform_dsl.errors import printable
from transform_dsl.tuning.timing import duration_text

if TYPE_CHECKING:
    from transform_dsl.tuning.search import Tuned
    from transform_dsl.tuning.study import Trial

_PLOT_ROWS, _PLOT_COLUMNS = 10, 60
_MARKS = {"·": "dim", "o": "blue", "*": "bold green"}  # the best so far, a trial, a new best; the later wins a cell


def search_view(tuned: Tuned) -> Group:
    counts = Counter(trial.status for trial in tuned.trials)
    distinct = len({trial.digest for trial in tuned.trials if trial.seconds})
    tally = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    lines = [f"{len(tuned.trials)} trials: {tally}; {distinct} distinct kernels"]
    failures = Counter(f"{trial.status}: {trial.reason}" for trial in tuned.trials if trial.status != "ok")
    lines += [f"  {count} x {reason}" for reason, count in failures.most_common(3)]
    return Group(_plot(tuned.trials), _table(tuned), Text(printable("\n".join([*lines, str(tuned.verdict)]))))


def _table(tuned: Tuned) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in ("", *tuned.best.params, "median", "speed-up"):
        table.add_column(Text(heading), justify="right" if heading else "left")
    for trial in tuned.finalists:
        roles = ["winner"] * (trial is tuned.best) + ["defaults"] * (trial is tuned.defaults)
        seconds, baseline = trial.seconds or math.inf, tuned.defaults.seconds
        cells = [", ".join(roles), *map(str, trial.params.values()), duration_text(seconds)]
        cells.append(f"{baseline / seconds:.2f}x" if baseline else "-")
        table.add_row(*(Text(printable(cell)) for cell in cells), style="bold green" if trial is tuned.best else None)
    return table


def _plot(trials: Sequence[Trial]) -> Text:
    """Each trial's time on a log scale, in order."""
    times = [trial.seconds for trial in trials if trial.seconds]
    fastest, span = min(times), max(math.log(max(times) / min(times)), 0.01)
    width, rows = min(len(trials), _PLOT_COLUMNS), _PLOT_ROWS - 1
    cells: dict[tuple[int, int], str] = {}
    best = math.inf
    for index, trial in enumerate(trials):
        seconds = trial.seconds or math.inf
        for mark, value in {"·": best, "*" if seconds < best else "o": seconds}.items():
            if value < math.inf:
                cell = round(math.log(value / fastest) / span * rows), index * width // len(trials)
                cells[cell] = max(mark, cells.get(cell, mark), key=list(_MARKS).index)
        best = min(best, seconds)
    plot = Text()
    for row in range(rows, -1, -1):
        label = duration_text(fastest * math.exp(span * row / rows)) if row % 3 == 0 else ""
        plot.append(f"{label:>10} │", "dim")
        for column in range(width):
            mark = cells.get((row, column), " ")
            plot.append(mark, _MARKS.get(mark))
        plot.append("\n")
    return plot.append(f"{'':>10} └{'─' * width}\n{'':>12}trials 1 to {len(trials)}; * is a new best", "dim")
