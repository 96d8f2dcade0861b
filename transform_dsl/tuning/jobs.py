"""The messages to and from a worker process. They are plain data, so that they can be sent to another machine."""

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
    """`identify` asks for the CPU's name, `apply` for a digest of one candidate's IR, and `time` for their times."""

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
