"""The machine code that all kernels share: the runtime's functions, and the NumPy shim."""

from __future__ import annotations

from collections.abc import Callable
from importlib.resources import files
from string import Template
from typing import TypeVar

from transform_dsl.native.abi import POOL_STACK_BYTES, Field, Target
from transform_dsl.native.link.jit import LoadedObject
from transform_dsl.native.link.objects import host_target, object_code

T = TypeVar("T")

SERVICES = {
    field: f"td_{field.name.lower()}" for field in (Field.RESERVE, Field.RELEASE, Field.PARALLEL_FOR, Field.WITH_STACK)
}


def permanent(make: Callable[[], T]) -> Callable[[], T]:
    """Cache an object whose address native code keeps. Threads that race to make it all get the same one.

    With `functools.cache` each would get its own, and all but one would then be freed.
    """
    made: dict[None, T] = {}
    return lambda: made[None] if made else made.setdefault(None, make())


def runtime_object(target: Target) -> bytes:
    """The functions that `abi.h` declares. They need only the C library and pthreads."""
    return _compiled("runtime.ll", target, pool_stack=POOL_STACK_BYTES, memory_left=Field.MEMORY_LEFT.value)


@permanent
def loaded_runtime() -> LoadedObject:
    return LoadedObject(runtime_object(host_target()), *SERVICES.values())


@permanent
def loaded_shim() -> LoadedObject:
    return LoadedObject(_compiled("shim.ll", host_target(), header=object.__basicsize__ - 8), "shim")


def _compiled(name: str, target: Target, **numbers: int) -> bytes:
    """Compile an .ll file of this package, unoptimized: LLVM's passes would only delay the first kernel."""
    text = Template(files(__package__).joinpath(name).read_text()).substitute(numbers)
    return object_code(text, target._replace(optimize=False))
