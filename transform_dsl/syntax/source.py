"""The text of an MLIR file."""

from __future__ import annotations

import json
import os
import sys
from contextlib import nullcontext

from transform_dsl.errors import BadInput, Location
from transform_dsl.syntax.limits import MAX_FILE_BYTES

_CHUNK = 1 << 24


def read_source(path: str | os.PathLike[str]) -> tuple[str, str]:
    """A file's text, and its name for messages. `-` is standard input."""
    path = os.fspath(path)
    name = "<stdin>" if path == "-" else path
    data = bytearray()
    try:
        size = 0 if path == "-" else os.path.getsize(path)
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
            while max(size, len(data)) <= MAX_FILE_BYTES and (chunk := stream.read(_CHUNK)):
                data += chunk
    except OSError as error:
        raise BadInput(f"cannot read it: {error.strerror}", Location(name), "check the path") from None
    if max(size, len(data)) > MAX_FILE_BYTES:
        fix = "pass the weights as function arguments, or split the file"
        raise BadInput(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB", Location(name), fix)
    try:
        return data.decode(json.detect_encoding(data)), name  # PowerShell's `>` writes UTF-16
    except UnicodeDecodeError as error:
        place = Location(name, data.count(b"\n", 0, error.start) + 1)
        fix = "save it as UTF-8; if it is MLIR bytecode, `mlir-opt FILE` prints its text"
        raise BadInput("it is not UTF-8 text", place, fix) from None
