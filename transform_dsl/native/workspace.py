"""The block of 64-bit words that one running call owns: a header, and then each thread's scratch slots."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Sequence
from enum import IntEnum, auto

import numpy as np

from transform_dsl.dialects.func import Call, Func
from transform_dsl.native.arrays import Array, aligned_empty, data_address
from transform_dsl.native.builder import Builder, Check, Reg, literal
from transform_dsl.native.callbacks import Callbacks
from transform_dsl.native.results import memory_limit
from transform_dsl.native.scratch import SLOT_WORDS, Scratch

_REPORTED_NUMBERS = 4


class Word(IntEnum):
    """The header. It starts with the numbers that a failed check reports."""

    TABLE = _REPORTED_NUMBERS  # the addresses of constants, and of what arguments are compared with
    ALLOCATE = auto()  # the two callbacks
    CALL = auto()
    ROOM = auto()  # how many more bytes of scratch memory the call may take
    LAUNCH = auto()  # the function that runs a parallel loop, and the state that it takes
    POOL = auto()
    NAME = auto()  # these four are a PyMethodDef
    FUNCTION = auto()
    FLAGS = auto()
    DOC = auto()
    SLOTS = auto()


class Context:
    """The workspace as the code being written sees it. Row 0 of the slots serves the code outside parallel loops."""

    def __init__(self, b: Builder, threads: int, calls: dict[Call, Func]) -> None:
        self.b, self.threads = b, threads
        self.callees = list(calls.values())
        self._sites = {call: site for site, call in enumerate(calls)}
        self.stride = SLOT_WORDS * (threads + 1)
        self.slots = b.offset(b.report, "i64", Word.SLOTS.value)
        self.room = b.offset(b.report, "i64", Word.ROOM.value)
        self.scratch = Scratch(b, self.slots, self.stride, self.room)
        self.uses_threads = False
        self.worker_slot_count = 0
        self.addresses: list[int] = []
        self.kept_alive: list[object] = []
        self._table = self.pointer(Word.TABLE)

    def address_of_object(self, held: object) -> Reg:
        return self._looked_up(id(held), held)

    def address_of_copy(self, data: bytes) -> Reg:
        copy = aligned_empty((len(data),), np.dtype(np.uint8))
        copy[:] = np.frombuffer(data, np.uint8)
        return self._looked_up(data_address(copy), copy)

    def _looked_up(self, address: int, owner: object) -> Reg:
        self.addresses.append(address)
        self.kept_alive.append(owner)
        return self.b.load(self.b.offset(self._table, "ptr", len(self.addresses) - 1), "ptr")

    def site_of(self, call: Call) -> int:
        return self._sites[call]

    def call_back(self, word: Word, number: int, words: Sequence[Reg]) -> Reg:
        """The address that one of the `Callbacks` gives."""
        b, record = self.b, self.b.record(words)
        b.store_record(words, record)
        address = b.effect(f"call ptr {self.pointer(word).text}({literal(number, 'i64')}, {record})", "ptr")
        b.require(b.compare("ne", address, Reg("null", "ptr")), Check("limit", None, "a callback failed"))
        return address

    def pointer(self, word: Word) -> Reg:
        return self.b.load(self.b.offset(self.b.report, "i64", word.value), "ptr")

    @property
    def word_count(self) -> int:
        return Word.SLOTS + self.stride * max(self.scratch.slot_count, self.worker_slot_count)


def _free(pointer: int) -> None:
    ctypes.CDLL(None).free(ctypes.c_void_p(pointer))


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_BUILTIN_NAME = ctypes.create_string_buffer(b"kernel")
_TAKES_A_TUPLE = 1  # METH_VARARGS


class Workspace:
    """`enter(*arrays)` runs the kernel in it and gives the status. Its scratch memory is freed when it is collected.

    `enter` is a built-in function whose `self` is the words: a call through ctypes would cost twice as much.
    """

    def __init__(self, word_count: int, header: dict[Word, int], callbacks: Callbacks) -> None:
        self.words, self.callbacks = np.zeros(word_count, np.uintp), callbacks
        self._exported = {
            Word.ALLOCATE: callbacks.exported(callbacks.allocate),
            Word.CALL: callbacks.exported(callbacks.call),
        }
        header = header | {
            word: ctypes.c_size_t.from_buffer(function).value for word, function in self._exported.items()
        }
        header |= {Word.NAME: ctypes.addressof(_BUILTIN_NAME), Word.FLAGS: _TAKES_A_TUPLE, Word.ROOM: memory_limit()}
        self.words[list(header)] = list(header.values())
        self.enter: Callable[..., int] = _new_builtin(data_address(self.words[Word.NAME :]), self.words, None)
        weakref.finalize(self, _free_slots, self.words).atexit = False

    @property
    def reported_numbers(self) -> list[int]:
        return [int(word) for word in self.words[:_REPORTED_NUMBERS].view(np.int64)]


def _free_slots(words: Array) -> None:
    for pointer in words[Word.SLOTS :: SLOT_WORDS].tolist():
        _free(pointer)
