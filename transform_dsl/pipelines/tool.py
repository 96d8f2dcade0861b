"""Running mlir-opt, or another tool that is built on its driver."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Sequence

from transform_dsl.errors import BadInput, Location

_USUAL_NAMES = ("mlir-opt", "mlir-opt-22")
_LISTED_PASS = re.compile(r"^ {6}--?([\w-]+)", re.M)
_USE_MLIR_OPT = "give mlir-opt, or a tool with the same flags, such as iree-opt"
_LINES_SHOWN, _COLUMNS_SHOWN = 8, 200


class ToolFailed(Exception):
    """`how` continues a sentence that starts with the tool or pass. A refusal is an orderly exit with an error."""

    def __init__(self, how: str, output: str = "", is_refusal: bool = False) -> None:
        super().__init__(how)
        self.how, self.output, self.is_refusal = how, output, is_refusal

    def excerpt(self, filename: str = "<stdin>") -> list[str]:
        """The start of its messages, with that name for its input."""
        lines = self.output.strip().splitlines()[:_LINES_SHOWN]
        return [line.replace("<stdin>", filename)[:_COLUMNS_SHOWN] for line in lines]


class Tool:
    def __init__(self, path: str | os.PathLike[str] | None, time_limit: float) -> None:
        names = _USUAL_NAMES if path is None else [os.fspath(path)]
        found = next(filter(shutil.which, names), None)
        if found is None:
            cause = (
                f"{path} is not a program that can be run" if path else "there is no mlir-opt or mlir-opt-22 on PATH"
            )
            raise BadInput(cause, fix="install MLIR, or give the tool's path with --mlir-opt (mlir_opt= in Python)")
        self.name, self.time_limit = found, time_limit

    def run(self, flags: Sequence[str], text: str = "") -> str:
        """What it prints for that input."""
        try:
            done = subprocess.run(
                [self.name, *flags], input=text.encode(errors="replace"), capture_output=True, timeout=self.time_limit
            )
        except subprocess.TimeoutExpired:
            raise ToolFailed(f"was still running at the time limit of {self.time_limit:g} s") from None
        except OSError as error:
            raise BadInput(f"cannot run it: {error.strerror}", Location(self.name), "check --mlir-opt") from None
        status, errors = done.returncode, done.stderr.decode(errors="replace")
        if status < 0:
            raise ToolFailed(f"crashed ({signal.strsignal(-status)})", errors)
        if status:
            raise ToolFailed(f"failed with exit status {status}", errors, is_refusal=status == 1)
        return done.stdout.decode(errors="replace")

    def pass_names(self) -> set[str]:
        """The flags, without their dashes, that run a pass or a named pipeline."""
        if not (names := _LISTED_PASS.findall(self._ask("--help").partition("Passes:\n")[2])):
            raise BadInput(f"{self.name} --help lists no passes", fix=_USE_MLIR_OPT)
        return set(names)

    def printing_flags(self) -> list[str]:
        """Other versions of MLIR than 22 must print the generic form, which changes less than the custom one."""
        return [] if "LLVM version 22." in self._ask("--version") else ["--mlir-print-op-generic"]

    def _ask(self, flag: str) -> str:
        try:
            return self.run([flag])
        except ToolFailed as failure:
            raise BadInput(f"{self.name} {flag} {failure.how}", fix=_USE_MLIR_OPT, notes=failure.excerpt()) from None
