"""Outlines and explanations for a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType
from rich.text import Text

from transform_dsl.errors import printable
from transform_dsl.report.nest import Line
from transform_dsl.report.outline import Entry

if TYPE_CHECKING:
    from transform_dsl.report.stages import Stage

_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_WIDEST_COLUMN = 72


def rendered(view: RenderableType, stderr: bool = False) -> str:
    """The view as text, with the colours and the width that suit the stream."""
    console = Console(stderr=stderr, highlight=False)
    with console.capture() as captured:
        console.print(view, soft_wrap=isinstance(view, Text))
    return captured.get()


def _line(*parts: tuple[str, str]) -> Text:
    return Text.assemble(*((printable(text), style) for text, style in parts))


def outline_view(entries: Sequence[Entry]) -> Text:
    width = min(max((2 * entry.depth + len(entry.text) for entry in entries), default=0), _WIDEST_COLUMN)
    lines = []
    for function, members in groupby(entries, key=lambda entry: entry.function):
        lines.append(_line((f"@{function}", "bold")))
        for entry in members:
            text = f"{'  ' * entry.depth + entry.text:<{width}}"
            lines.append(_line((f"{entry.line:>6}  ", "dim"), (text, ""), (f"  match: {entry.match}", "cyan")))
    return Text("\n").join(lines) if lines else Text("The payload has no structured ops, packs or pads.")


def _nest_line(line: Line, is_new: bool) -> Text:
    handles = f"  <- {', '.join(line.handles)}" if line.handles else ""
    return _line(("  " * (line.depth + 2) + line.text, "" if is_new else "dim"), (handles, "cyan"))


def _stage_lines(stage: Stage, previous: Sequence[Line]) -> list[Text]:
    lines = [_line((stage.title, "bold"), (f": {stage.summary}" if stage.summary else "", ""))]
    lines += [_line((f"  note: {note}", "yellow")) for note in (stage.step.notes if stage.step else ())]
    if stage.nest != previous:
        old = set(previous)
        # A step that only names ops needs no more than their lines.
        is_same_ir = [line[:2] for line in stage.nest] == [line[:2] for line in previous]
        lines += [_nest_line(line, line not in old) for line in stage.nest if not (is_same_ir and line in old)]
    if stage.step:
        lines += [_line((f"    {line}", _DIFF_STYLES.get(line[0], ""))) for line in stage.diff]
    return lines


def explanation_view(stages: Sequence[Stage], notes: Sequence[str], profile: str, verdict: str) -> Text:
    lines: list[Text] = []
    previous: Sequence[Line] = ()
    for stage in stages:
        lines += _stage_lines(stage, previous)
        previous = stage.nest
    if notes:
        lines += [Text(), _line(("likely to be slow", "bold"))]
        lines += [_line((f"  - {note}", "yellow")) for note in notes]
    if profile:
        lines += [Text(), _line(("where the time goes", "bold")), Text(profile)]
    if verdict:
        lines += [Text(), _line((verdict, "bold green"))]
    return Text("\n").join(lines)
