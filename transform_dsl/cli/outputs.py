"""Checking where a command's product will go, and writing it there."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from transform_dsl.cli.terminal import progress, unwinding_on_signals
from transform_dsl.errors import BadInput, Location
from transform_dsl.files import check_writable, is_same_file, write_file

if TYPE_CHECKING:
    from transform_dsl.recipe import Recipe

Kind = Literal["MLIR text", "a recipe", "NumPy arrays", "an HTML page", "a library"]

_SUFFIXES = {
    "MLIR text": (".mlir",),
    "a recipe": (".yaml", ".yml", ".json"),
    "NumPy arrays": (".npz", ".npy"),
    "an HTML page": (".html", ".htm"),
    "a library": (".so", ".o"),
    "another format": (".study", ".mlirbc", ".ll", ".csv", ".pt", ".onnx", ".gz", ".pdf", ".png", ".svg"),
}
_CLOSED_PIPE_STATUS = 141  # as a shell reports SIGPIPE
# In JSON text, a byte of a file name that is not UTF-8. Backslashes and surrogate pairs match only to be skipped.
_STRAY_BYTE = re.compile(r"\\\\|\\ud[89ab]..\\u....|\\udc([89a-f].)")


def check_output(path: str | None, kind: Kind, keep: Iterable[str] = (), with_json: bool = False) -> None:
    """Refuse an output before the work starts. `keep` lists the command's other files, which it must not replace."""
    if path == "-" and with_json:
        raise BadInput(f"{kind} and --json cannot share standard output", fix="name a file in place of -")
    if path is None or path == "-":
        return
    check_writable(path)
    for other in keep:
        is_stream = os.path.exists(path) and not os.path.isfile(path)
        if not is_stream and is_same_file(path, "/dev/stdin" if other == "-" else other):
            cause = f"writing {kind} here would destroy {'standard input' if other == '-' else other}"
            raise BadInput(f"{cause}, which this command uses", Location(path), "name another file")
    for named, suffixes in _SUFFIXES.items():
        if named != kind and path.lower().endswith(suffixes):
            fix = f"end the name in {' or '.join(_SUFFIXES[kind])}"
            raise BadInput(f"this name is for {named}, but the command writes {kind}", Location(path), fix)


def emit(product: str | bytes, path: str | None = None) -> None:
    """Write a command's product to a file, or to standard output."""
    progress("")
    if isinstance(product, str):
        product = (product.removesuffix("\n") + "\n").encode(errors="backslashreplace")
    try:
        if path is None or path == "-":
            _write_standard_output(product)
        else:
            with unwinding_on_signals():
                write_file(path, product)
    except BrokenPipeError:
        sys.exit(_CLOSED_PIPE_STATUS)


def _write_standard_output(data: bytes) -> None:
    try:
        with open(1, "wb", closefd=False) as stream:  # sys.stdout would retry a failed write at exit
            stream.write(data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BadInput(f"cannot write to standard output: {error.strerror}", fix="name a file with -o") from None


def emit_json(data: object, path: str | None = None) -> None:
    emit(_STRAY_BYTE.sub(lambda match: rf"\\x{match[1]}" if match[1] else match[0], json.dumps(data, indent=2)), path)


def emit_recipe(recipe: Recipe, path: str | None, standalone: bool = True) -> None:
    """Write a recipe, by default with its includes copied in: as JSON if the name asks for that, or else as YAML."""
    if path and path.lower().endswith(".json"):
        emit_json(recipe.to_data(standalone), path)
    else:
        emit(recipe.to_yaml(standalone), path)
