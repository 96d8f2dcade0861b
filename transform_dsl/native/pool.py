"""The process's one pool of threads. They live in native code (`pool.ll`), and never take Python's lock."""

from __future__ import annotations

import ctypes
import os
import threading
from functools import cache
from importlib.resources import files

from transform_dsl.native.jit import MachineCode, host_target

_STATE_WORDS = 64  # room for `%pool`


class Pool:
    def __init__(self) -> None:
        self._code = MachineCode(
            files(__package__).joinpath("pool.ll").read_text(), host_target(), "launch", "serve", "initialize"
        )
        self._state = (ctypes.c_int64 * _STATE_WORDS)()
        self.address = ctypes.addressof(self._state)
        self.launch = self._code.address_of("launch")
        self._size = 0
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def grow(self, size: int) -> None:
        while self._size < size:
            self._size += 1
            threading.Thread(target=self._call, args=["serve"], name="transform-dsl", daemon=True).start()

    def _reset(self) -> None:
        """A forked child has none of the threads."""
        self._state[:], self._size = [0] * _STATE_WORDS, 0
        self._call("initialize")

    def _call(self, function: str) -> None:
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._code.address_of(function))(self.address)


@cache
def shared_pool() -> Pool:
    return Pool()
