"""The block of 64-bit words that one running call owns: a header, and then each thread's scratch slots."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from enum import IntEnum, auto

import numpy as np

from transform_dsl.dialects.func import Call, Func
from transform_dsl.native.arrays import aligned_empty, data_address
from transform_dsl.native.builder import Builder, Check, Reg, literal
from transform_dsl.native.scratch import SLOT_WORDS, Scratch

REPORTED_NUMBERS = 4


class Word(IntEnum):
    """The header. It starts with the numbers that a failed check reports."""

    TABLE = REPORTED_NUMBERS  # the addresses of constants, and of what arguments are compared with
    ALLOCATE = auto()  # the two callbacks
    CALL = auto()
    LAUNCH = auto()  # the function that runs a parallel loop, and the state that it takes
    POOL = auto()
    SLOTS = auto()


class Context:
    """The workspace as the code being written sees it. Row 0 of the slots serves the code outside parallel loops."""

    def __init__(self, b: Builder, threads: int, calls: dict[Call, Func]) -> None:
        self.b, self.threads = b, threads
        self.callees = list(calls.values())
        self._sites = {call: site for site, call in enumerate(calls)}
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

    def site_of(self, call: Call) -> int:
        return self._sites[call]

    def call_back(self, word: Word, number: int, words: Sequence[Reg]) -> Reg:
        """The address that one of the `Callbacks` gives."""
        b, record = self.b, self.b.record(words)
        b.store_record(words, record)
        address = b.effect(f"call ptr {self.pointer(word).text}({literal(number, 'i64')}, {record})", "ptr")
        b.require(b.compare("ne", address, Reg("null", "ptr")), Check("memory", None, "a callback failed".format))
        return address

    def pointer(self, word: Word) -> Reg:
        return self.b.load(self.b.offset(self.b.report, "i64", word.value), "ptr")

    @property
    def word_count(self) -> int:
        return Word.SLOTS + self.stride * max(self.scratch.slot_count, self.worker_slot_count)


_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))


class Workspace:
    """Its scratch memory is freed when it is collected."""

    def __init__(self, word_count: int, header: dict[Word, int], callbacks: dict[Word, ctypes._FuncPointer]) -> None:
        self.words, self._callbacks = (ctypes.c_int64 * word_count)(), callbacks
        for word, value in header.items():
            self.words[word] = value
        for word, callback in callbacks.items():
            self.words[word] = ctypes.cast(callback, ctypes.c_void_p).value or 0
        weakref.finalize(self, _free_slots, self.words).atexit = False


def _free_slots(words: ctypes.Array[ctypes.c_int64]) -> None:
    for pointer in words[Word.SLOTS :: SLOT_WORDS]:
        _free(pointer)
