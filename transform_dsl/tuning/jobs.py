"""What is asked of a trial's process, and what it answers. Plain data, so that it can cross machines."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

Status = Literal["ok", "refused", "wrong", "crashed", "timed out"]


class Problem(NamedTuple):
    recipe: str  # standalone YAML
    payload: str  # MLIR
    function: str
    sizes: tuple[tuple[int, Any], ...]
    threads: int
    memory_budget: int | None


class Job(NamedTuple):
    """`identify` names the CPU; `apply` gives a digest of the one candidate's IR; `time` times each candidate."""

    task: Literal["identify", "apply", "time"]
    problem: Problem
    time_limit: float
    candidates: tuple[dict[str, Any], ...] = ()
    seconds: float = 0.0


class Answer(NamedTuple):
    status: Status
    text: str = ""  # the digest, or why it failed
    times: tuple[float, ...] = ()
    cpu: str = ""
