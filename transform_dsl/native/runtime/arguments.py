"""The arrays that a call passes, for tensors and memrefs: the caller's own where their layout fits, and else copies."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from transform_dsl.dialects.func import Func
from transform_dsl.errors import BadInput
from transform_dsl.execute import checked_arguments
from transform_dsl.ir import Const, MemRefType
from transform_dsl.native.arrays import Array
from transform_dsl.native.codegen.memory.layouts import chosen_strides, has_dynamic_strides, reach, stated_layout
from transform_dsl.native.runtime.results import result_maker


class FittedArguments:
    """`passed` is an array for each argument, and then the strides of each memref that has dynamic ones."""

    def __init__(self, func: Func, written: Collection[int], arguments: Sequence[Any]) -> None:
        given, types = checked_arguments(func, arguments), func.signature.inputs
        for position in written:
            _check_writable(func, position, arguments[position], given)
        self.passed = [_fitted(array, type) for array, type in zip(given, types)]
        self._copies = [(given[i], self.passed[i]) for i in written if self.passed[i] is not given[i]]
        self.passed += [
            np.array(array.strides, np.int64) // array.itemsize
            for array, type in zip(self.passed, types)
            if has_dynamic_strides(type)
        ]

    def write_back(self) -> None:
        for array, copy in self._copies:
            array[...] = copy


def _check_writable(func: Func, position: int, argument: object, arrays: Sequence[Array]) -> None:
    subject = f"argument {position} of @{func.symbol} is a memref that the function writes"
    if not (isinstance(argument, np.ndarray) and argument.flags.writeable):
        raise BadInput(f"{subject}, but its value is not a writable array", func.location, "pass a writable array")
    for other, array in enumerate(arrays):
        if other != position and np.shares_memory(argument, array):
            raise BadInput(f"{subject}, but it overlaps argument {other}", func.location, "pass a copy of one of them")


def _fitted(array: Array, type: Any) -> Array:
    layout = stated_layout(type) if isinstance(type, MemRefType) else None
    if layout is None:
        return array if array.flags.c_contiguous and array.flags.aligned else np.array(array, order="C")
    size = array.itemsize
    dims = zip(array.shape, array.strides, layout.strides)
    if array.flags.aligned and all(
        step == (step // size if n is None else n) * size for count, step, n in dims if count > 1
    ):
        return array
    sizes = [Const(count) for count in array.shape]
    strides = chosen_strides(layout, sizes)
    low, high = (end.evaluate(()) for end in reach(sizes, strides))
    memory = result_maker((high - low + 1,), type, 0)()
    copy: Array = np.ndarray(
        array.shape, array.dtype, memory, -low * size, [step.evaluate(()) * size for step in strides]
    )
    copy[...] = array
    return copy
