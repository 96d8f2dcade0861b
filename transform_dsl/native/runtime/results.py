"""The arrays that take a kernel's results: new ones, or the caller's `out`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any, NoReturn

import numpy as np

from transform_dsl.dialects.func import Func
from transform_dsl.errors import BadInput
from transform_dsl.execute import CannotRun, dtype_of
from transform_dsl.ir import Type
from transform_dsl.native.arrays import Array, aligned_empty, data_address
from transform_dsl.native.runtime.dlpack import numpy_views
from transform_dsl.resources import usable_memory

_MIN_ALIGNED_BYTES = 1 << 16  # on a smaller result, aligning costs more time than it saves


@cache
def memory_limit() -> int:
    """The most bytes that one call's results may take together, and likewise its temporaries."""
    return usable_memory() // 2


def result_maker(shape: tuple[int, ...], type: Type, other_bytes: int) -> Callable[[], Any]:
    """A function that makes an array for a result. The call's other results take `other_bytes`."""
    dtype = dtype_of(type.element)
    size = math.prod(max(extent, 1) for extent in shape) * dtype.itemsize  # NumPy refuses a huge empty shape too

    def refuse() -> NoReturn:
        raise CannotRun(f"a result of shape {shape} does not fit in memory", "use smaller sizes")

    if size + other_bytes > memory_limit():
        return refuse
    return partial(np.empty if size < _MIN_ALIGNED_BYTES else aligned_empty, shape, dtype)


def static_result_makers(types: Sequence[Type]) -> list[Callable[[], Any]]:
    """A maker for each result. One of dynamic shape gives None."""
    sizes = (math.prod(type.static_shape) * type.element.byte_size if type.is_static else 0 for type in types)
    earlier = accumulate(sizes, initial=0)
    return [result_maker(t.static_shape, t, taken) if t.is_static else lambda: None for t, taken in zip(types, earlier)]


class ResultAllocator:
    """The td_runtime's `allocate`: it makes the results of dynamic shape, once the kernel knows their sizes."""

    def __init__(self, func: Func) -> None:
        self.func = func
        self.results: list[Any] = []  # of the running call; None where there is no array yet
        self.error: BaseException | None = None

    def allocate(self, _runtime: int, position: int, sizes: Sequence[int]) -> int:
        try:
            type = self.func.signature.results[position]
            shape = tuple(sizes[: type.rank])
            if self.results[position] is None:
                other_bytes = sum(array.nbytes for array in self.results if array is not None)
                self.results[position] = result_maker(shape, type, other_bytes)()
            _check_shape(self.func, position, self.results[position], shape)
            return data_address(self.results[position])
        except BaseException as error:  # it cannot pass through native code, so the kernel raises it afterwards
            self.error = error
            return 0


def checked_out(func: Func, out: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    """`out` as NumPy arrays. A dynamic shape is checked later, once the kernel knows it."""
    types = func.signature.results
    if len(out) != len(types):
        cause = f"@{func.symbol} has {len(types)} results, but `out` has {len(out)}"
        raise BadInput(cause, func.location, "pass a tuple with an array for each result")
    results = numpy_views(out, types)
    for position, (type, array) in enumerate(zip(types, results)):
        dtype = dtype_of(type.element)
        if not isinstance(array, np.ndarray) or array.dtype != dtype:
            raise _bad_out(func, position, f"is not an array of {dtype}")
        if not array.flags.carray:
            raise _bad_out(func, position, "is not writable, aligned and C-contiguous")
        if type.is_static:
            _check_shape(func, position, array, type.static_shape)
        for other in (*arguments, *results[:position]):
            if np.may_share_memory(array, other):
                raise _bad_out(func, position, "shares memory with an argument or another result")
    return results


def _check_shape(func: Func, position: int, array: Array, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise _bad_out(func, position, f"has shape {array.shape}, not {shape}")


def _bad_out(func: Func, position: int, problem: str) -> BadInput:
    cause = f"the `out` array for result {position} of @{func.symbol} {problem}"
    return BadInput(cause, func.location, "pass a new array from numpy.empty, or leave `out` out")
