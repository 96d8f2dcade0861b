"""What a run of a recipe did."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from transform_dsl.errors import Location


@dataclass(eq=False)
class StepRecord:
    """One executed step. A step that holds steps comes after them."""

    number: str  # "3", or "3.2" for the second step inside the third
    name: str
    location: Location
    summary: str = ""
    notes: list[str] = field(default_factory=list)
    uses_algebra: bool = False  # what it changes is tested, not proved
    error_growth: float = 0.0  # if it uses algebra: how many roundings' worth of error it may add; 0 if it does not say
    holds_for_infinities: bool = False  # its algebra also holds for huge inputs, and for those masked with -inf
    skipped: bool = False  # optional, or allowed to do nothing; `summary` has the reason
    is_idle: bool = False  # a nested step that may do nothing, and did; only the JSON form lists it
    changed: bool = False  # it edited the IR itself, or it undid the edits of the steps inside it
    rolled_back: bool = False  # by a step around it, later
    functions: list[str] = field(default_factory=list)  # the qualified names of those that it edited
    seconds: float = 0.0

    @property
    def label(self) -> str:
        return f"step {self.number} ({self.name})"

    @property
    def depth(self) -> int:
        return self.number.count(".")

    @property
    def leaves_ops_scalar(self) -> bool:
        """Whether its notes name ops that could not be vectorized. A short report should keep these."""
        return any(": left scalar: " in note for note in self.notes)

    def __str__(self) -> str:
        mark = "skipped: " if self.skipped else "by algebra: " * self.uses_algebra
        return f"{self.number:<5} {self.name:<16} {mark}{self.summary}".rstrip()

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"location": self.location._asdict()}


@dataclass
class Report:
    steps: list[StepRecord] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)

    @property
    def functions(self) -> list[str]:
        """The qualified names of the functions that the recipe edited."""
        return list(dict.fromkeys(name for step in self.steps for name in step.functions))

    def __str__(self) -> str:
        return "\n".join("\n      note: ".join([str(step), *step.notes]) for step in self.steps if not step.is_idle)

    def to_json(self) -> dict[str, Any]:
        return {"params": self.params, "steps": [step.to_json() for step in self.steps]}
