"""Recording the loop nest, the tilings and the change to the IR after each step of a recipe."""

from __future__ import annotations

import difflib
from dataclasses import dataclass

from transform_dsl.dialects.builtin import Module
from transform_dsl.recipe import LiveHandles, StepRecord
from transform_dsl.report.nest import Line, loop_nest
from transform_dsl.report.pictures import Picture, pictures_of

_INNER_STAGES = 100  # each stage costs a pass over the module, and `foreach` may run thousands
_LINE_WIDTH = 400  # a line of weights can be megabytes long


@dataclass(frozen=True)
class Stage:
    """The IR after a step, or at the start. `pictures` leaves out those that an earlier stage has."""

    step: StepRecord | None
    nest: list[Line]
    pictures: list[Picture]
    diff: list[str]

    @property
    def title(self) -> str:
        return self.step.label if self.step else "payload"

    @property
    def summary(self) -> str:
        step = self.step
        return f"{'skipped: ' * step.skipped}{'rolled back: ' * step.rolled_back}{step.summary}" if step else ""


class Recorder:
    def __init__(self, module: Module, diffs: bool) -> None:
        self.module, self.diffs = module, diffs
        self.stages: list[Stage] = []
        self.text: list[str] = []
        self.shown: set[Picture] = set()

    def record(self, step: StepRecord | None, handles: LiveHandles | None) -> None:
        if step and step.depth and (step.is_idle or len(self.stages) > _INNER_STAGES):
            return
        may_differ = step is None or step.changed or len(self.stages) > _INNER_STAGES
        held = dict(handles or {})
        dims = {op: handles.dims(op) for ops in held.values() for op in ops} if handles else {}
        pictures = [picture for picture in pictures_of(self.module) if picture not in self.shown]
        self.shown.update(pictures)
        self.stages.append(Stage(step, loop_nest(self.module, held, dims), pictures, self.diff() if may_differ else []))

    def diff(self) -> list[str]:
        if not self.diffs:
            return []
        old, lines = self.text, str(self.module).splitlines()
        self.text = [line if len(line) <= _LINE_WIDTH else f"{line[:_LINE_WIDTH]}..." for line in lines]
        if not old:
            return [f" {line}" for line in self.text]
        return list(difflib.unified_diff(old, self.text, lineterm="", n=2))[2:]
