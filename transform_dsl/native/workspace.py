"""The block of 64-bit words that one running call owns: a header, and then each thread's scratch slots."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from enum import IntEnum

import numpy as np

from transform_dsl.native.arrays import aligned_empty, data_address
from transform_dsl.native.builder import Builder, Reg
from transform_dsl.native.scratch import SLOT_WORDS, Scratch

REPORTED_NUMBERS = 4


class Word(IntEnum):
    """The header. It starts with the numbers that a failed check reports."""

    TABLE = REPORTED_NUMBERS  # the addresses of constants, and of what arguments are compared with
    ALLOCATE = REPORTED_NUMBERS + 1  # gives the memory of a result whose shape is dynamic
    LAUNCH = REPORTED_NUMBERS + 2  # runs a parallel loop
    POOL = REPORTED_NUMBERS + 3
    SLOTS = REPORTED_NUMBERS + 4


class Context:
    """The workspace as the code being written sees it. Row 0 of the slots serves the code outside parallel loops."""

    def __init__(self, b: Builder, threads: int) -> None:
        self.b, self.threads = b, threads
        self.stride = SLOT_WORDS * (threads + 1)
        self.slots = b.offset(b.report, "i64", Word.SLOTS.value)
        self.scratch = Scratch(b, self.slots, self.stride)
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

    def pointer(self, word: Word) -> Reg:
        return self.b.load(self.b.offset(self.b.report, "i64", word.value), "ptr")

    @property
    def word_count(self) -> int:
        return Word.SLOTS + self.stride * max(self.scratch.slot_count, self.worker_slot_count)


_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))
_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))


class Workspace:
    """Its scratch memory is freed when it is collected."""

    def __init__(self, word_count: int, header: dict[Word, int], allocate: Callable[..., int | None]) -> None:
        self.words = (ctypes.c_int64 * word_count)()
        self._allocate = _Allocate(allocate)
        self.words[Word.ALLOCATE] = ctypes.cast(self._allocate, ctypes.c_void_p).value
        for word, value in header.items():
            self.words[word] = value
        weakref.finalize(self, _free_slots, self.words).atexit = False


def _free_slots(words: ctypes.Array[ctypes.c_int64]) -> None:
    for pointer in words[Word.SLOTS :: SLOT_WORDS]:
        _free(pointer)
