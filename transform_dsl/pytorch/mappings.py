"""Noticing a change to memory that is mapped privately from a file, as `from_pretrained` leaves its weights.

The first write to such a page, by whatever route, replaces it with a copy, and Linux tells which pages are copies. The
other pages change only with the file.
"""

from __future__ import annotations

import os
import sys
from functools import cache
from mmap import PAGESIZE
from typing import NamedTuple

_ENTRY_BYTES = 8  # for each page in /proc/self/pagemap
_PRESENT, _SWAPPED, _OF_FILE = 0x80, 0x40, 0x20  # in an entry's highest byte
_HIGHEST = _ENTRY_BYTES - 1 if sys.byteorder == "little" else 0
_NOT_COPIED = bytes(flags for flags in range(256) if flags & _OF_FILE or not flags & (_PRESENT | _SWAPPED))


class FilePages(NamedTuple):
    start: int
    size: int
    path: bytes
    version: tuple[int, ...]

    def are_unchanged(self) -> bool:
        first, last = self.start // PAGESIZE, (self.start + self.size - 1) // PAGESIZE
        length = (last - first + 1) * _ENTRY_BYTES
        try:
            entries, version = os.pread(_page_map(os.getpid()), length, first * _ENTRY_BYTES), _version(self.path)
        except OSError:
            return False
        copies = entries[_HIGHEST::_ENTRY_BYTES].translate(None, _NOT_COPIED)
        return len(entries) == length and not copies and version == self.version


def file_pages(start: int, size: int) -> FilePages | None:
    """None unless this memory is a private mapping that still shows a file, and the system can tell if it does."""
    try:
        with open("/proc/self/maps", "rb") as lines:
            for line in lines:
                span, modes, _, _, _, *path = line.rstrip(b"\n").split(maxsplit=5)
                low, high = (int(address, 16) for address in span.split(b"-"))
                if start < high:
                    break
        if not (low <= start < start + size <= high and modes.endswith(b"p") and path and os.path.isfile(path[0])):
            return None
        pages = FilePages(start, size, path[0], _version(path[0]))
    except OSError:
        return None
    return pages if pages.are_unchanged() else None


def _version(path: bytes) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _page_map(process: int) -> int:
    """By process, since the descriptor that a fork inherits describes its parent."""
    return os.open("/proc/self/pagemap", os.O_RDONLY)
