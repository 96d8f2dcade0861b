"""The ways in which a run ends without results."""

from __future__ import annotations

from typing import Literal

from transform_dsl.errors import Error
from transform_dsl.ir import Op

FaultKind = Literal["bounds", "shape", "race", "assertion", "memory", "undefined"]


class RunError(Error):
    """A failure at an op. A rule leaves `op` out, and the machine fills it in."""

    op: Op | None = None

    @property
    def described(self) -> str:
        return f"{self.cause} at {self.location}" if self.location else self.cause

    def blame(self, op: Op) -> None:
        """The innermost op is blamed. One that was made without a location borrows that of an op around it."""
        if self.op is None:
            self.op, self.cause = op, f"{op.name} {self.cause}"
        self.location = self.location or op.location


class Fault(RunError):
    """The program is invalid on these inputs."""

    exit_status = 2

    def __init__(self, kind: FaultKind, cause: str, fix: str | None = None) -> None:
        super().__init__(cause, fix=fix)
        self.kind = kind


class CannotRun(RunError):
    """The program may be valid, but the executor cannot run it."""

    exit_status = 3

    def __init__(self, cause: str, fix: str | None = None) -> None:
        super().__init__(cause, fix=fix)
