"""The text of an MLIR file."""

from __future__ import annotations

import json
import os
import re
import sys
from contextlib import nullcontext
from typing import NamedTuple

from transform_dsl.errors import BadInput, Location, require_type
from transform_dsl.syntax.limits import MAX_FILE_BYTES
from transform_dsl.syntax.scanner import Scanner

_CHUNK = 1 << 24
_SPLIT_MARKER = re.compile(r"// -----[^\r\n]*")


class Source(NamedTuple):
    """MLIR text, and where it comes from."""

    text: str
    filename: str = "<string>"
    first_line: int = 1

    @property
    def location(self) -> Location:
        return Location(self.filename, self.first_line)

    @property
    def is_blank(self) -> bool:
        """Whether it holds nothing but spaces and comments."""
        return Scanner(self.text).at_end

    def parts(self) -> list[Source]:
        """The pieces between the `// -----` markers, as in `mlir-opt --split-input-file`."""
        parts, line = [], self.first_line
        for text in _SPLIT_MARKER.split(self.text):
            parts.append(Source(text, self.filename, line))
            line += text.count("\n")
        return parts


def read_source(path: str | os.PathLike[str]) -> Source:
    """A file's text. `-` is standard input."""
    require_type(path, str | os.PathLike, "a path", "give the name of an MLIR file")
    path = os.fspath(path)
    if "\n" in path:
        raise BadInput("expected a path, not text of several lines", fix="read MLIR text with parse_module")
    name = "<stdin>" if path == "-" else path
    chunks, length = list[bytes](), 0
    try:
        size = 0 if path == "-" else os.path.getsize(path)
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
            while max(size, length) <= MAX_FILE_BYTES and (chunk := stream.read(max(size - length, _CHUNK))):
                chunks.append(chunk)
                length += len(chunk)
    except OSError as error:
        raise BadInput(f"cannot read it: {error.strerror}", Location(name), "check the path") from None
    if max(size, length) > MAX_FILE_BYTES:
        fix = "pass the weights as function arguments, or split the file"
        raise BadInput(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB", Location(name), fix)
    data = b"".join(chunks)  # a file is one chunk, which is not copied
    try:
        return Source(data.decode(json.detect_encoding(data)), name)  # PowerShell's `>` writes UTF-16
    except UnicodeDecodeError as error:
        place = Location(name, data.count(b"\n", 0, error.start) + 1)
        fix = "save it as UTF-8; if it is MLIR bytecode, `mlir-opt FILE` prints its text"
        raise BadInput("it is not UTF-8 text", place, fix) from None
