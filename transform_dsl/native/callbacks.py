"""What a running kernel asks of Python: memory for results of dynamic shape, and recursive calls."""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from transform_dsl.dialects.func import Func
from transform_dsl.execute import CannotRun, dtype_of
from transform_dsl.ir import Type
from transform_dsl.native.arrays import Array, data_address
from transform_dsl.native.results import check_shape, result_maker

if TYPE_CHECKING:
    from transform_dsl.native.kernel import Kernel

MAX_CALL_DEPTH = 128  # each level takes several of Python's frames

_Callback = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))


class _Depth(threading.local):
    calls = 0


_depth = _Depth()


class Callbacks:
    """Serves one call at a time. Each callback takes a number and some words, and gives an address; 0 if it failed."""

    def __init__(self, func: Func, callees: Sequence[Kernel]) -> None:
        self.func, self.callees = func, callees
        self.results: list[Any] = []  # of the running call; None where there is none yet
        self.error: BaseException | None = None
        self._returned: dict[int, object] = {}  # by thread: what its last recursive call gave, until it is copied

    def exported(self, callback: Callable[[int, Any], int]) -> ctypes._FuncPointer:
        def guarded(number: int, words: MutableSequence[int]) -> int:
            try:
                return callback(number, words)
            except BaseException as error:  # it cannot pass through native code, so the kernel raises it afterwards
                self.error = error
                return 0

        return _Callback(guarded)

    def allocate(self, position: int, sizes: Sequence[int]) -> int:
        type = self.func.signature.results[position]
        shape = tuple(sizes[: type.rank])
        if self.results[position] is None:
            self.results[position] = result_maker(shape, type)()
        check_shape(self.func, position, self.results[position], shape)
        return data_address(self.results[position])

    def call(self, site: int, words: Sequence[int]) -> int:
        """Arguments and results alike are described by an address and then their sizes."""
        callee = self.callees[site]
        if _depth.calls == MAX_CALL_DEPTH:
            raise CannotRun(f"calls nest more than {MAX_CALL_DEPTH} deep", "write the recursion as a loop")
        pending = iter(words)
        _depth.calls += 1
        try:
            given = callee(*(_described(pending, type) for type in callee.function.signature.inputs))
        finally:
            _depth.calls -= 1
        results = given if isinstance(given, tuple) else (given,)
        description = np.array([word for array in results for word in (data_address(array), *array.shape)], np.int64)
        self._returned[threading.get_ident()] = results, description
        return data_address(description)


def _described(words: Iterator[int], type: Type) -> Array:
    address, *shape = islice(words, 1 + type.rank)
    dtype = dtype_of(type.element)
    return np.ndarray(shape, dtype, ctypes.string_at(address, math.prod(shape) * dtype.itemsize))
