"""What verification found."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Status = Literal["equal", "different", "undecided"]
Basis = Literal["proved", "tested"]


@dataclass(frozen=True)
class Mismatch:
    """The first differing element of an output. `actual` is None if the element became undefined."""

    result: int  # among the results and then the memref arguments
    output: str  # such as "result 0" or "argument 2"
    element: tuple[int, ...]
    expected: float
    actual: float | None
    count: int
    total: int

    def __str__(self) -> str:
        actual = "undefined" if self.actual is None else _number(self.actual)
        return (
            f"{self.output} differs in {self.count:,} of {self.total:,} elements; "
            f"at {list(self.element)} expected {_number(self.expected)}, got {actual}"
        )


def _number(value: float) -> str:
    """With enough digits to tell it from its neighbours."""
    if not isinstance(value, float):
        return str(value)
    with np.errstate(over="ignore"):
        return f"{value:.9g}" if float(np.float32(value)) == value else repr(value)


class Stretch(NamedTuple):
    """A step that uses algebra, or the steps between two such, with the verdict on just that part of the recipe."""

    steps: str
    uses_algebra: bool
    verdict: FunctionVerdict

    def to_json(self) -> dict[str, Any]:
        own = {key: value for key, value in self.verdict.to_json().items() if key not in ("function", "stretches")}
        return {"steps": self.steps, "uses_algebra": self.uses_algebra} | own


@dataclass(frozen=True)
class FunctionVerdict:
    function: str
    status: Status
    reason: str
    fix: str | None = None
    tried: tuple[str, ...] = ()  # a description of each input set that was run
    mismatch: Mismatch | None = None
    inputs: tuple[NDArray[Any], ...] | None = field(default=None, repr=False, compare=False)  # the witness
    basis: Basis = "tested"
    error: float | None = None  # the largest relative error of a step that uses algebra
    error_bound: float | None = None  # in the verdict on such a step: the error that was allowed
    stretches: tuple[Stretch, ...] = ()  # the parts of a recipe that uses algebra

    def __str__(self) -> str:
        lines = [f"@{self.function}: " * bool(self.function) + self.reason]
        lines += [f"{each.steps}: {each.verdict.reason}" for each in self.stretches]
        return "\n  ".join(lines + [f"fix: {self.fix}"] * bool(self.fix))

    def to_json(self) -> dict[str, Any]:
        found = {name: getattr(self, name) for name in ("function", "status", "basis", "reason", "fix", "tried")}
        # JSON has no NaN or infinity, so the two values are text.
        texts = {name: str(getattr(self.mismatch, name, None)) for name in ("expected", "actual")}
        if self.error is not None or self.stretches:
            found |= {"error": self.error, "error_bound": self.error_bound}
            found |= {"stretches": [each.to_json() for each in self.stretches]}
        return found | {"mismatch": self.mismatch and asdict(self.mismatch) | texts}


@dataclass(frozen=True)
class Verdict:
    functions: tuple[FunctionVerdict, ...]

    @property
    def failure(self) -> FunctionVerdict | None:
        """The first function that differs, or else the first that is undecided."""
        worst = min(self.functions, key=lambda f: ("different", "undecided", "equal").index(f.status), default=None)
        return worst if worst and worst.status != "equal" else None

    @property
    def status(self) -> Status:
        return self.failure.status if self.failure else "equal"

    @property
    def basis(self) -> Basis:
        """It is "proved" if every function is proved equal."""
        return "proved" if all(function.basis == "proved" for function in self.functions) else "tested"

    @property
    def error(self) -> float | None:
        """The largest relative error of a step that uses algebra, if there is such a step."""
        return max((each.error for each in self.functions if each.error is not None), default=None)

    def __bool__(self) -> bool:
        return self.status == "equal"

    def __str__(self) -> str:
        shown = [f for f in self.functions if f.status != "equal"] or [f for f in self.functions if f.tried]
        return "\n".join(f"{f.status}: {f}" for f in shown) or "equal: the IR is the same, so nothing was run"

    def to_json(self) -> dict[str, Any]:
        functions = [function.to_json() for function in self.functions]
        error = {} if self.error is None else {"error": self.error}
        return {"status": self.status, "basis": self.basis, **error, "functions": functions}
