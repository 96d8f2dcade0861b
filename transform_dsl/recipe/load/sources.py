"""Finding and reading recipe files."""

from __future__ import annotations

import json
import sys
from contextlib import nullcontext
from pathlib import Path

from transform_dsl.errors import BadInput, Location, did_you_mean
from transform_dsl.recipe import limits

STDIN = "<stdin>"


def shipped_folder() -> Path:
    package = Path(__file__).parents[2]
    return package / "shipped_recipes" if (package / "shipped_recipes").is_dir() else package.parent / "recipes"


def shipped_recipes() -> dict[str, Path]:
    """The recipes that come with the package, by name."""
    return {path.stem: path for path in sorted(shipped_folder().glob("*.yaml"))}


def find_recipe(name: str, folder: Path = Path()) -> Path:
    """The file at `name`, or else the shipped recipe or part of that name."""
    path = folder / name
    try:
        if path.exists() and not path.is_dir():
            return path
        if name in (shipped := shipped_recipes()):
            return shipped[name]
        if name in (parts := {f"parts/{each.stem}": each for each in shipped_folder().glob("parts/*.yaml")}):
            return parts[name]
        neighbours = [str(Path(name).with_name(file.name)) for file in path.parent.glob("*.*")] if path.name else []
        cause = f"'{path}' is a folder, not a recipe" if path.is_dir() else f"there is no recipe file '{path}'"
    except (OSError, ValueError) as error:
        cause = f"cannot open {name[:200]!r}: {getattr(error, 'strerror', error)}"
        raise BadInput(cause, fix="check the path") from None
    fix = did_you_mean(name, [*neighbours, *shipped]) or f"give a file, or a shipped recipe: {', '.join(shipped)}"
    raise BadInput(cause, fix=fix)


def read_text(path: Path | None) -> str:
    """The text of a file, or of standard input, in UTF-8, 16 or 32."""
    file = str(path or STDIN)
    try:
        with path.open("rb") if path else nullcontext(sys.stdin.buffer) as stream:
            data = stream.read(limits.FILE_BYTES + 1)
        check_size(len(data), file)
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise BadInput(f"cannot read the file: {error.strerror}", Location(file), "check its permissions") from None
    except UnicodeDecodeError as error:
        place = Location(file, data.count(b"\n", 0, error.start) + 1)
        raise BadInput(f"the file is not valid {error.encoding.upper()}", place, "save it as UTF-8") from None


def check_size(size: int, file: str) -> None:
    if size > limits.FILE_BYTES:
        cause = f"a recipe may have at most {limits.FILE_BYTES:,} bytes"
        raise BadInput(cause, Location(file, 1), "share steps with 'include' or 'foreach'")
