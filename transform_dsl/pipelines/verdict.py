"""What checking a pipeline found."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from transform_dsl.archives import archive_of
from transform_dsl.errors import BadInput, Location
from transform_dsl.files import write_file
from transform_dsl.verifier import FunctionVerdict, Verdict
from transform_dsl.verifier.verdict import Basis, Status


@dataclass(frozen=True)
class Stage:
    """One pass, and how the IR after it compares with the payload."""

    number: int  # from 1; 0 is the whole pipeline in one run
    flag: str
    is_changed: bool
    verdict: Verdict

    @property
    def title(self) -> str:
        return f"pass {self.number}, {shlex.quote(self.flag)}" if self.number else "the pipeline in one run"

    def __str__(self) -> str:
        verdict = self.verdict
        outcome = "no change" if not self.is_changed else verdict.basis if verdict else verdict.status
        return f"{self.number or 'all':>3}  {outcome:<9}  {self.flag}"

    def to_json(self) -> dict[str, Any]:
        return {"number": self.number, "flag": self.flag, "changed": self.is_changed, **self.verdict.to_json()}


@dataclass(frozen=True)
class Reproducer:
    """`command` turns `before` into `after`, which differs as `finding` says. If there is no `after`, it failed."""

    command: tuple[str, ...]
    before: str
    after: str | None
    finding: FunctionVerdict
    messages: str = ""  # what the tool wrote as it failed

    def save(self, parent: str | os.PathLike[str] = ".") -> Path:
        """Write the files of a bug report into a new folder in `parent`, and return that folder."""
        files = {"before.mlir": self.before.encode()}
        lines = [shlex.join([*self.command, "before.mlir", "-o", "after.mlir"]), "", str(self.finding), self.messages]
        if self.after is not None:
            files |= {"after.mlir": self.after.encode(), "inputs.npz": archive_of(self.finding.inputs or ())}
            function = shlex.quote(self.finding.function)
            lines.append(f"transform-dsl verify before.mlir after.mlir --function {function} --inputs inputs.npz")
        files["report.txt"] = "\n".join([*lines, ""]).encode(errors="backslashreplace")
        folder = _new_folder(Path(parent), "bug-" + _pass_name(self.command[-1]))
        for name, data in files.items():
            write_file(str(folder / name), data)
        return folder


def _pass_name(flag: str) -> str:
    names = re.findall(r"[\w-]+", flag.partition("{" if flag.startswith("--pass-pipeline=") else "=")[0], re.ASCII)
    return str(names[-1]).lstrip("-")[:80]


def _new_folder(parent: Path, name: str) -> Path:
    folder, numbers = parent / name, count(2)
    try:
        parent.mkdir(parents=True, exist_ok=True)
        while os.path.lexists(folder):
            folder = parent / f"{name}-{next(numbers)}"
        folder.mkdir()
    except OSError as error:
        raise BadInput(f"cannot make this folder: {error.strerror}", Location(str(folder)), "use --save-dir") from None
    return folder


@dataclass(frozen=True)
class PipelineVerdict:
    passes: tuple[str, ...]  # a flag for each
    stages: tuple[Stage, ...]  # up to the first that differs or fails
    suspects: tuple[Stage, ...] = ()  # one of these is the first to change the meaning; usually there is just one
    reproducer: Reproducer | None = None

    @property
    def status(self) -> Status:
        return "different" if self.suspects else "equal" if all(it.verdict for it in self.stages) else "undecided"

    @property
    def basis(self) -> Basis:
        """It is "proved" if the IR after each pass is proved equal to the payload."""
        return "proved" if all(stage.verdict.basis == "proved" for stage in self.stages) else "tested"

    @property
    def checked(self) -> int:
        """How many of the first passes keep the meaning of every function."""
        return len(list(takewhile(lambda stage: stage.verdict and stage.number, self.stages)))

    def __bool__(self) -> bool:
        return self.status == "equal"

    def __str__(self) -> str:
        if self.suspects and self.reproducer:
            first, *others = self.suspects
            culprit = f"one of the passes from {first.title}, to {others[-1].title}" if others else first.title
            return f"different: {culprit}, changes the meaning\n  {self.reproducer.finding}"
        if self:
            return str(self.stages[-1].verdict)
        lines, seen = [f"undecided: checked {self.checked} of {len(self.passes)} passes"], set()
        for stage in self.stages:
            for each in stage.verdict.functions:
                if each.status != "equal" and each.function not in seen:
                    seen.add(each.function)
                    lines += f"{'after ' * bool(each.function)}{stage.title}: {each}".splitlines()
        if self.stages[-1].verdict:
            lines.append("the IR after the last pass is equal to the payload")
        return "\n  ".join(lines)

    def to_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "basis": self.basis,
            "passes": self.passes,
            "checked": self.checked,
            "suspects": [stage.flag for stage in self.suspects],
            "finding": self.reproducer and self.reproducer.finding.to_json(),
            "stages": [stage.to_json() for stage in self.stages],
        }
