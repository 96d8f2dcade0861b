"""Source locations, and the ways in which a job can fail."""

from __future__ import annotations

from collections.abc import Iterable
from types import UnionType
from typing import ClassVar, NamedTuple, Protocol

_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}
_ESCAPES |= {0xDC00 + byte: f"\\x{byte:02x}" for byte in range(128, 256)}  # a file name's bytes that are not UTF-8


class Location(NamedTuple):
    """A place in a file. Lines and columns count from 1; 0 means unknown."""

    file: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return ":".join(str(part) for part in self if part)


class Located(Protocol):
    """What an error needs to know about a payload op."""

    name: str
    location: Location | None


class Error(Exception):
    """A failure with a cause, a place and a likely fix. `notes` are further lines of context."""

    exit_status: ClassVar[int]

    def __init__(
        self, cause: str, location: Location | None = None, fix: str | None = None, notes: Iterable[str] = ()
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.location = location
        self.fix = fix
        self.notes = list(notes)

    def __str__(self) -> str:
        headline = f"{self.location}: {self.cause}" if self.location else self.cause
        return "\n  ".join([headline, *self.notes, *([f"fix: {self.fix}"] if self.fix else [])])

    def to_json(self) -> dict[str, object]:
        place = self.location._asdict() if self.location else {}
        return {**place, "cause": self.cause, "notes": self.notes, "fix": self.fix}


class BadInput(Error):
    """A file, option or argument is malformed, unsupported or past a limit."""

    exit_status = 2


class Unsupported(BadInput):
    """The text may well be valid MLIR, but it has an op or a type that this package does not read."""


class Refused(Error):
    """A step is illegal for this payload, or would change nothing. It has left the IR as it was."""

    exit_status = 2

    def __init__(self, cause: str, op: Located | None = None, fix: str | None = None) -> None:
        super().__init__(cause, fix=fix)
        self.op = op


class Bug(Error):
    """An invariant of this package does not hold."""

    exit_status = 70


def counted(count: int, noun: str) -> str:
    """The count and its noun, as in "1 loop" and "2 loops"."""
    return f"{count} {noun}{'s' * (count != 1)}"


def did_you_mean(word: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """A fix that names the closest of `known`, if one is close."""
    from difflib import get_close_matches

    matches = get_close_matches(word, list(known), n=1, cutoff=likeness)
    return f"did you mean '{matches[0]}'?" if matches else None


def require_type(given: object, wanted: type | UnionType, words: str, fix: str) -> None:
    """Check the type of an argument of the Python API, so that a mistake gets a clear message."""
    if not isinstance(given, wanted):
        raise BadInput(f"expected {words}, not a value of type {type(given).__name__}", fix=fix)


def missing_extra(extra: str, purpose: str) -> BadInput:
    fix = f"in a clone of transform-dsl, run: pip install '.[{extra}]'"
    return BadInput(f"{purpose} needs the '{extra}' extra, which is not installed", fix=fix)


def printable(text: str) -> str:
    """The text with control codes and undecodable bytes escaped, since users' names reach terminals and pages."""
    return text.translate(_ESCAPES)
