"""A function compiled in this process, callable on arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from transform_dsl.dialects.func import Func
from transform_dsl.native.abi import SERVICES, Field, Target
from transform_dsl.native.arrays import Array, aligned_blocks, data_address
from transform_dsl.native.codegen.entry import generate
from transform_dsl.native.codegen.timers import Timers
from transform_dsl.native.link.jit import LoadedObject
from transform_dsl.native.link.objects import assembly_of, object_code
from transform_dsl.native.link.services import loaded_runtime, loaded_shim
from transform_dsl.native.runtime.calling import LoadedKernel
from transform_dsl.native.runtime.interface import Interface
from transform_dsl.native.runtime.workspace import Code, words


class Kernel(LoadedKernel):
    """A `LoadedKernel` that was compiled here. `llvm_ir` is the code as it was generated, before LLVM's passes."""

    def __init__(self, func: Func, target: Target, threads: int, timers: Timers | None = None) -> None:
        generated = generate(func, target, threads, "kernel", timers)
        self.target, self.threads, self.llvm_ir = target, threads, generated.text
        self.object_code = object_code(generated.text, target)
        self.constants = aligned_blocks([len(data) for data in generated.constants])
        for block, data in zip(self.constants, generated.constants):
            block[:] = np.frombuffer(data, np.uint8)
        interface = Interface(func, generated.checks, generated.slot_count, generated.written)
        super().__init__(interface, load_code(self.object_code, self.constants))

    @cached_property
    def assembly(self) -> str:
        return assembly_of(self.llvm_ir, self.target)


def load_code(code: bytes, constants: Sequence[Array]) -> Code:
    """Load a `Kernel`'s object code and constants into this process."""
    loaded, table = LoadedObject(code, "kernel"), words([data_address(array) for array in constants])
    fields = {field: loaded_runtime().addresses[name] for field, name in SERVICES.items()}
    fields[Field.CONSTANTS] = data_address(table)
    return Code(loaded.addresses["kernel"], fields, loaded_shim().addresses["shim"], (loaded, table, constants))
