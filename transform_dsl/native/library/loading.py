"""Loads a shared library as a kernel. This needs no llvmlite."""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
import tempfile

from transform_dsl.errors import BadInput, Location, require_type
from transform_dsl.native.abi import SERVICES, Field
from transform_dsl.native.runtime.calling import LoadedKernel
from transform_dsl.native.runtime.interface import Interface
from transform_dsl.native.runtime.workspace import Code

DESCRIPTOR = "td_descriptor"  # the symbol of a `_Descriptor`
FORMAT = 1  # of the descriptor, the interface and abi.h

_SHARED_LIBRARY = 3  # ELF's ET_DYN
_REBUILD = "build it with: transform-dsl compile RECIPE PAYLOAD -o NAME.so"


class _Descriptor(ctypes.Structure):
    _fields_ = (
        ("format", ctypes.c_int64),
        ("interface", ctypes.c_char_p),
        ("features", ctypes.c_char_p),
        ("check_processor", ctypes.CFUNCTYPE(ctypes.c_int32)),
        ("entry", ctypes.c_int64),
        ("runtime", ctypes.POINTER(ctypes.c_int64)),
    )


def load_kernel(path: str | os.PathLike[str]) -> LoadedKernel:
    """The kernel in a .so file that `transform-dsl compile` wrote. Loading a library runs its code, so trust it."""
    require_type(path, str | os.PathLike, "the path of a library", _REBUILD)
    place = Location(os.fspath(path))
    try:
        _check_is_ours(place)
        # For a name that it has seen, the system gives the library of that time, though the file is a new one.
        with tempfile.TemporaryDirectory() as folder:
            os.symlink(os.path.abspath(path), link := os.path.join(folder, "library.so"))
            descriptor = _Descriptor.in_dll(ctypes.CDLL(link), DESCRIPTOR)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error).rpartition("library.so: ")[2]
        raise BadInput(f"cannot load it: {cause}", place, f"check the name, or {_REBUILD}") from None
    if descriptor.format != FORMAT:
        raise BadInput("another version of transform-dsl built it", place, _REBUILD)
    if descriptor.check_processor():
        cause = f"this processor lacks some of the instructions that it needs: {descriptor.features.decode()}"
        raise BadInput(cause, place, "build it on this machine, or with --cpu for an older processor")
    fields = {field: descriptor.runtime[field] for field in (Field.CONSTANTS, *SERVICES)}
    return LoadedKernel(Interface.from_json(descriptor.interface), Code(descriptor.entry, fields))


def _check_is_ours(place: Location) -> None:
    """The system would crash on a library that is cut short, and run the start-up code of a foreign one."""
    with open(place.file, "rb") as file:
        head = file.read(64).ljust(64, b"\0")
        magic, kind, machine, sections_at, section_bytes, section_count = struct.unpack("<4s12xHH20xQ10xHH2x", head)
        if magic != b"\x7fELF" or kind != _SHARED_LIBRARY:
            raise BadInput("it is not a shared library", place, _REBUILD)
        if machine != {"x86_64": 62, "aarch64": 183}.get(os.uname().machine):
            raise BadInput(f"it is not built for {os.uname().machine}", place, f"{_REBUILD}, with no --cpu")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if len(data) < sections_at + section_bytes * section_count:
                raise BadInput("the file is cut short", place, "copy it again")
            if data.find(DESCRIPTOR.encode() + b"\0") < 0:
                raise BadInput("transform-dsl did not build this library", place, _REBUILD)
