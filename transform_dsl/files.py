"""Writing output files, whole or not at all, and without destroying anything else."""

from __future__ import annotations

import errno
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO

from transform_dsl.errors import BadInput, Location

_SQLITE_HEADERS = (b"SQLite format 3\0", bytes.fromhex("d9d505f920a163d7"))  # of a database, and of its journal
_CANNOT_REPLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EINVAL, errno.ENOTSUP)


def check_writable(path: str, *, is_study: bool = False) -> None:
    """Raise `BadInput` if `path` cannot or must not be written. It changes nothing, so call it before long work."""
    with _reporting(path):
        found, target = _status(path), _link_target(path)
        if os.path.basename(target) in ("", ".", "..") or (found and stat.S_ISDIR(found.st_mode)):
            raise _refusal(path, "it names a folder", "give the name of a file")
        descriptor = _own_descriptor(target, found)
        if found and stat.S_ISREG(found.st_mode) and not is_study and _is_database(path):
            raise _refusal(path, "it is a study, or another SQLite database")
        if is_study and (descriptor is not None or (found and not stat.S_ISREG(found.st_mode))):
            raise _refusal(path, "a study must be a regular file")
        if descriptor is not None:
            os.write(descriptor, b"")
        elif found is None:
            with _draft_beside(target):
                pass
        elif stat.S_ISBLK(found.st_mode) or stat.S_ISSOCK(found.st_mode):
            raise _refusal(path, "it is a disk or a socket")
        elif not found.st_mode & 0o222 or not os.access(path, os.W_OK):  # the system lets root write any file
            raise _refusal(path, "it is read-only", "name another file, or make this one writable")


def write_file(path: str, data: bytes) -> None:
    """Give a file new contents, or add to a stream. A file keeps its owner, group, mode and hard links."""
    check_writable(path)
    with _reporting(path):
        found, target = _status(path), _link_target(path)
        if (descriptor := _own_descriptor(target, found)) is not None:
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(data)
        elif found and (_descriptor_name(target) or not stat.S_ISREG(found.st_mode)):
            with open(path, "ab") as stream:
                stream.write(data)
        elif not _replace(target, found, data):
            _overwrite(target, data)


def is_same_file(first: str, second: str) -> bool:
    """Whether two names lead to one file, which need not exist yet."""
    with suppress(OSError):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)


def _replace(target: str, found: os.stat_result | None, data: bytes) -> bool:
    """Write a temporary file and rename it over the target. False if that would lose its owner or hard links."""
    try:
        with _draft_beside(target) as draft:
            if found:
                made = os.stat(draft)
                if (made.st_uid, made.st_gid) != (found.st_uid, found.st_gid):
                    os.chown(draft, found.st_uid, found.st_gid)
                shutil.copystat(target, draft)  # access control lists too
            with open(draft, "wb") as stream:
                stream.write(data)
            if found and found.st_nlink > 1:  # the draft has at least shown that there is room
                return False
            os.replace(draft, target)
    except OSError as error:
        if found and error.errno in _CANNOT_REPLACE:  # another user's file, a locked folder, a mount point
            return False
        raise
    return True


def _overwrite(target: str, data: bytes) -> None:
    """Write in place. After an error or Ctrl-C, put the old contents back."""

    def fill(contents: bytes) -> None:
        file.seek(0)
        while file.tell() < len(contents):
            file.write(memoryview(contents)[file.tell() :])
        file.truncate()

    with FileIO(target, "r+") as file:
        old = file.readall()
        try:
            fill(data)
        except BaseException:
            fill(old)
            raise


@contextmanager
def _draft_beside(target: str) -> Iterator[str]:
    draft = os.path.join(os.path.dirname(target), f".transform-dsl-{os.urandom(6).hex()}.tmp")
    try:
        open(draft, "xb").close()
        yield draft
    finally:
        with suppress(OSError):
            os.unlink(draft)


def _status(path: str) -> os.stat_result | None:
    with suppress(FileNotFoundError):
        return os.stat(path)
    return None


def _link_target(path: str) -> str:
    """Follow symbolic links, but not that of an open descriptor. `_status` has already refused a loop."""
    while os.path.islink(path) and not _descriptor_name(path):
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    return path


def _descriptor_name(path: str) -> re.Match[str] | None:
    folder, name = os.path.split(path)
    pattern = r"(?P<process>/dev|/proc/\d+)(/task/\d+)?/fd/(?P<number>\d{1,9})"
    return re.fullmatch(pattern, f"{os.path.realpath(folder)}/{name}")


def _own_descriptor(target: str, found: os.stat_result | None) -> int | None:
    """N for /dev/fd/N and the like, and 1 or 2 for the file that standard output or error already goes to."""
    if (name := _descriptor_name(target)) and name["process"] in ("/dev", os.path.realpath("/proc/self")):
        return int(name["number"])
    for descriptor in (1, 2):
        with suppress(OSError):
            if found and stat.S_ISREG(found.st_mode) and os.path.samestat(found, os.fstat(descriptor)):
                return descriptor
    return None


def _is_database(path: str) -> bool:
    with suppress(PermissionError), open(path, "rb") as stream:
        return stream.read(16).startswith(_SQLITE_HEADERS)
    return False


def _refusal(path: str, cause: str, fix: str = "name another file") -> BadInput:
    return BadInput(f"cannot write it: {cause}", Location(path or "''"), fix)


@contextmanager
def _reporting(path: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # the reader has seen enough, which is no fault of the name
        raise
    except OSError as error:
        fix = "check the name, and that its folder exists, is writable and has room"
        raise _refusal(path, str(error.strerror), fix) from None
