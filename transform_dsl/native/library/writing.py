"""Compiles a function to an object file or a shared library, and writes it with its header."""

from __future__ import annotations

import os
import shlex
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from transform_dsl.dialects.func import Func
from transform_dsl.errors import BadInput, Location
from transform_dsl.files import check_writable, is_same_file, write_file
from transform_dsl.native import check_can_compile
from transform_dsl.native.arrays import CACHE_LINE
from transform_dsl.native.codegen.entry import generate
from transform_dsl.native.library.header import FIRST_LINE, header_text
from transform_dsl.native.library.loading import DESCRIPTOR
from transform_dsl.native.library.parameters import check_name
from transform_dsl.native.library.processors import architecture_of, library_target
from transform_dsl.native.library.wrapper import WEIGHTS_SECTION, wrapper_text
from transform_dsl.native.link.objects import host_target, linked_object_code
from transform_dsl.native.link.services import llvm_file, runtime_text
from transform_dsl.native.runtime.interface import Interface


class Library(NamedTuple):
    pieces: list[bytes]  # of the object file
    header: str


class LibraryWriter:
    """Making one checks all that can be checked before the work starts, and changes nothing."""

    def __init__(self, path: str, threads: int, cpu: str | None) -> None:
        check_can_compile(threads)
        stem, suffix = os.path.splitext(path)
        if suffix not in (".so", ".o"):
            raise BadInput("a library's name must end in .so or .o", Location(path), "give a name such as model.so")
        self.path, self.header_path, self.name, self.threads = path, f"{stem}.h", os.path.basename(stem), threads
        check_name(self.name, path)
        check_writable(path)
        self._old_header()
        self.target = library_target(cpu)
        self._linker = self._find_linker() if suffix == ".so" else None

    def compiled(self, func: Func, record: Mapping[str, str]) -> Library:
        """`record` goes into the header."""
        text, checks, constants, slot_count, written = generate(func, self.target, self.threads, "td_kernel")
        interface = Interface(func, checks, slot_count, written)
        offsets = list(accumulate((_padded(len(data)) for data in constants), initial=0))
        texts = [
            text,
            runtime_text(),
            llvm_file(f"library/{architecture_of(self.target)}.ll"),
            wrapper_text(self.name, interface, self.target, offsets[:-1]),
        ]
        # Two object files that exported the descriptor could not be linked together.
        exported = {self.name, f"{self.name}_error", f"{self.name}_release", *[DESCRIPTOR] * bool(self._linker)}
        pieces = _with_weights(linked_object_code(texts, self.target, exported), constants)
        return Library(pieces, header_text(self.name, interface, self.target, self.threads, record))

    def write(self, library: Library) -> None:
        """Write both files, or change neither."""
        contents = self._linked(self._linker, library.pieces) if self._linker else b"".join(library.pieces)
        old_header = self._old_header()
        write_file(self.header_path, library.header.encode())
        try:
            write_file(self.path, contents)
        except BaseException:
            if old_header is None:
                os.unlink(os.path.realpath(self.header_path))
            else:
                write_file(self.header_path, old_header)
            raise

    def _old_header(self) -> bytes | None:
        """The user never named this file, so it is replaced only if it was written here."""
        check_writable(self.header_path)
        if is_same_file(self.path, self.header_path):
            raise BadInput(f"it is the same file as {self.path}", Location(self.header_path), "remove the link")
        if not os.path.exists(self.header_path):
            return None
        old = Path(self.header_path).read_bytes() if os.path.isfile(self.header_path) else b"?"
        if old and not old.startswith(FIRST_LINE.encode()):
            cause = "the library's header would replace this file, which transform-dsl did not write"
            raise BadInput(cause, Location(self.header_path), "move it, or give the library another name")
        return old

    def _find_linker(self) -> list[str]:
        command, architecture = shlex.split(os.environ.get("CC", "")), architecture_of(self.target)
        otherwise = f"or write {self.name}.o, which needs none"
        if not command and architecture != architecture_of(host_target()):
            fix = f"name a cross compiler, as in CC={architecture}-linux-gnu-gcc, {otherwise}"
            raise BadInput(f"this system's cc cannot link a .so for {architecture}", Location(self.path), fix)
        if not shutil.which((command := command or ["cc"])[0]):
            cause = f"linking a .so needs a C compiler, but there is no {command[0]} on the PATH"
            raise BadInput(cause, Location(self.path), f"install gcc or clang, name one in CC, {otherwise}")
        return command

    def _linked(self, command: Sequence[str], pieces: Sequence[bytes]) -> bytes:
        try:
            with tempfile.TemporaryDirectory() as folder:
                with open(source := Path(folder, "kernel.o"), "wb") as file:
                    file.writelines(pieces)
                # The pool's threads never end, so dlclose must leave their code in place.
                flags = ["-shared", "-Wl,-z,nodelete", "-Wl,-z,defs", "-lm", "-lpthread"]
                linked = Path(folder, "kernel.so")
                subprocess.run([*command, source, "-o", linked, *flags], capture_output=True, check=True)
                return linked.read_bytes()
        except subprocess.CalledProcessError as error:
            notes = error.stderr.decode(errors="replace").splitlines()[-10:]
        except OSError as error:
            notes = [str(error)]
        fix = f"check that it links for Linux and that the temporary folder has room, or write {self.name}.o"
        raise BadInput(f"{command[0]} could not link it", Location(self.path), fix, notes)


def _padded(size: int) -> int:
    return size + -size % CACHE_LINE


def _with_weights(code: bytes, constants: Sequence[bytes]) -> list[bytes]:
    """The pieces of the ELF file with the constants at its end, as its section of weights. LLVM never sees them."""
    elf = bytearray(code.ljust(_padded(len(code)), b"\0"))
    table, entry_bytes, count, names_number = struct.unpack_from("<Q10xHHH", elf, 40)
    (names,) = struct.unpack_from("<Q", elf, table + names_number * entry_bytes + 24)
    weights = [piece for data in constants for piece in (data, bytes(-len(data) % CACHE_LINE))] + [bytes(CACHE_LINE)]
    for entry in range(table, table + count * entry_bytes, entry_bytes):
        if elf.startswith(WEIGHTS_SECTION.encode() + b"\0", names + struct.unpack_from("<I", elf, entry)[0]):
            struct.pack_into("<QQ", elf, entry + 24, len(elf), sum(map(len, weights)))  # its offset and size
    return [bytes(elf), *weights]
