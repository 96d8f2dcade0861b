"""Writing output files, whole or not at all."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from transform_dsl.errors import BadInput, Location


def write_file(path: str | Path, content: str | bytes) -> None:
    """Replace the file in one step, so that Ctrl-C or a full disk leaves the old one as it was."""
    data = content.encode() if isinstance(content, str) else content
    given = Path(path)
    try:
        if given.exists() and not given.is_file():  # a device or a pipe cannot be replaced
            given.write_bytes(data)
            return
        target = given.resolve()
        draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        try:
            draft.write_bytes(data)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        fix = "check that its folder exists, is writable and has room"
        raise BadInput(f"cannot write it: {error.strerror}", Location(str(path)), fix) from None
