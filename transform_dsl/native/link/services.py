"""The machine code that all kernels of this process share: the runtime's functions, and the NumPy shim."""

from __future__ import annotations

from collections.abc import Callable
from importlib.resources import files
from string import Template
from typing import TypeVar

from transform_dsl.native.abi import MAX_THREADS, POOL_STACK_BYTES, SERVICES, Field
from transform_dsl.native.link.jit import LoadedObject
from transform_dsl.native.link.objects import host_target, object_code

T = TypeVar("T")


def permanent(make: Callable[[], T]) -> Callable[[], T]:
    """Cache an object whose address native code keeps. Threads that race to make it all get the same one.

    With `functools.cache` each would get its own, and all but one would then be freed.
    """
    made: dict[None, T] = {}
    return lambda: made[None] if made else made.setdefault(None, make())


def llvm_file(path: str, **values: object) -> str:
    """The text of an .ll file under `native/`, with the `values` in place of its names that start with $."""
    return Template(files("transform_dsl.native").joinpath(path).read_text()).substitute(values)


def runtime_text() -> str:
    """The functions that `abi.h` declares. They need only the C library and pthreads."""
    numbers = {"pool_stack": POOL_STACK_BYTES, "memory_left": Field.MEMORY_LEFT.value, "most_threads": MAX_THREADS}
    return llvm_file("runtime/runtime.ll", **numbers)


@permanent
def loaded_runtime() -> LoadedObject:
    return _loaded(runtime_text(), *SERVICES.values())


@permanent
def loaded_shim() -> LoadedObject:
    return _loaded(llvm_file("runtime/shim.ll", header=object.__basicsize__ - 8), "shim")


def _loaded(text: str, *functions: str) -> LoadedObject:
    """Unoptimized: LLVM's passes would only delay the first kernel."""
    return LoadedObject(object_code(text, host_target()._replace(optimize=False)), *functions)
