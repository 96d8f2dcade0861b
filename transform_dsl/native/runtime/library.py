"""The machine code that all kernels share: the runtime's functions, and the NumPy shim."""

from __future__ import annotations

from functools import cache
from importlib.resources import files
from string import Template

from transform_dsl.native.abi import POOL_STACK_BYTES, Field, Target
from transform_dsl.native.link.jit import LoadedObject
from transform_dsl.native.link.objects import host_target, object_code

SERVICES = {
    field: f"td_{field.name.lower()}" for field in (Field.RESERVE, Field.RELEASE, Field.PARALLEL_FOR, Field.WITH_STACK)
}


def runtime_object(target: Target) -> bytes:
    """The functions that `abi.h` declares. They need only the C library and pthreads."""
    return _compiled("runtime.ll", target, pool_stack=POOL_STACK_BYTES, memory_left=Field.MEMORY_LEFT.value)


@cache
def loaded_runtime() -> LoadedObject:
    return LoadedObject(runtime_object(host_target()), *SERVICES.values())


@cache
def loaded_shim() -> LoadedObject:
    return LoadedObject(_compiled("shim.ll", host_target(), header=object.__basicsize__ - 8), "shim")


def _compiled(name: str, target: Target, **numbers: int) -> bytes:
    """Compile an .ll file of this package, unoptimized: LLVM's passes would only delay the first kernel."""
    text = Template(files(__package__).joinpath(name).read_text()).substitute(numbers)
    return object_code(text, target._replace(optimize=False))
