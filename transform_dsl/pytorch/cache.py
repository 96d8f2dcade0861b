"""Compiled kernels on disk, each in a file that is named by a hash of all that it was made from.

A file appears in one step and has a checksum, so a kill, a crash or a second writer leaves nothing wrong to load.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
import time
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from transform_dsl.native.arrays import aligned_blocks
from transform_dsl.native.kernel import Kernel, load_code
from transform_dsl.native.link.objects import host_target, llvm
from transform_dsl.native.runtime.calling import LoadedKernel
from transform_dsl.native.runtime.interface import Interface
from transform_dsl.recipe.load.sources import shipped_folder

DEFAULT_LIMIT = 4 << 30

_OWN_FILE = re.compile(r"[0-9a-f]{64}(\.kernel|\.\w+\.part)")
_ABANDONED_SECONDS = 600  # a part that is older has lost its writer


def default_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("TRANSFORM_DSL_CACHE") or Path(caches, "transform-dsl"))


def key_of(*ingredients: object) -> str:
    """It also covers this package's code, LLVM's version and the processor. The ingredients count by their `repr`."""
    return hashlib.sha256(repr((ingredients, _own_code(), llvm.llvm_version_info, host_target())).encode()).hexdigest()


@cache
def _own_code() -> str:
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted([*package.rglob("*.py"), *package.rglob("*.ll"), *shipped_folder().rglob("*.yaml")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class KernelCache(NamedTuple):
    """A folder that cannot be read or written acts as an empty one."""

    folder: Path
    limit: int = DEFAULT_LIMIT  # bytes

    def load(self, key: str) -> tuple[LoadedKernel, Any] | None:
        """The kernel, and the notes that were saved with it."""
        try:
            with open(path := self.folder / f"{key}.kernel", "rb") as file:
                if os.fstat(file.fileno()).st_uid != os.geteuid():  # it holds machine code
                    return None
                checksum, head = file.readline(16), file.readline()
                if checksum != b"%d\n" % zlib.crc32(head, zlib.crc32(key.encode())):
                    return None
                interface, notes, blobs = json.loads(head)
                arrays = aligned_blocks([size for size, _ in blobs])
                if [[file.readinto(array.data), zlib.crc32(array.data)] for array in arrays] != blobs:
                    return None
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)  # it is now the last to be evicted
        return LoadedKernel(Interface.from_json(interface), load_code(arrays[0].tobytes(), arrays[1:])), notes

    def save(self, key: str, kernel: Kernel, notes: Any) -> None:
        """`notes` is JSON data. A kernel that is larger than the limit is not saved."""
        blobs = [memoryview(kernel.object_code), *(array.data for array in kernel.constants)]
        head = (
            json.dumps([kernel.interface.to_json(), notes, [[len(x), zlib.crc32(x)] for x in blobs]]).encode() + b"\n"
        )
        pieces: list[bytes | memoryview] = [b"%d\n" % zlib.crc32(head, zlib.crc32(key.encode())), head, *blobs]
        with suppress(OSError):
            if sum(map(len, pieces)) <= self.limit:
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile(
                    prefix=f"{key}.", suffix=".part", dir=self.folder, delete=False
                ) as file:
                    try:
                        file.writelines(pieces)
                        file.flush()
                        os.replace(file.name, self.folder / f"{key}.kernel")
                    finally:
                        Path(file.name).unlink(missing_ok=True)
        with suppress(OSError):
            self._evict()

    def _evict(self) -> None:
        """Remove abandoned parts, and the least recently used files that pass the limit. Other files stay."""
        found = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):  # another process is evicting too
                found += [(path, path.stat())] if _OWN_FILE.fullmatch(path.name) else []
        total = 0
        for path, status in sorted(found, key=lambda each: -each[1].st_mtime_ns):
            is_abandoned = path.suffix == ".part" and time.time() - status.st_mtime > _ABANDONED_SECONDS
            if is_abandoned or total + status.st_size > self.limit:
                path.unlink(missing_ok=True)
            else:
                total += status.st_size
