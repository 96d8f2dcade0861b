"""The native back end: compiles a function to machine code through llvmlite.

`codegen/` writes LLVM IR for a plain C function, `link/` compiles and loads it, and `runtime/` gives it memory and
threads and passes it arrays. `abi` is what they agree on. `kernel` puts them together in this process, and `library/`
in a file for C programs.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from transform_dsl.errors import BadInput
from transform_dsl.native.abi import MAX_THREADS as MAX_THREADS

if TYPE_CHECKING:
    from transform_dsl.dialects.builtin import Module
    from transform_dsl.native.kernel import Kernel


def check_can_compile(threads: int) -> None:
    if os.name != "posix":
        raise BadInput("native code needs a POSIX system, such as Linux or macOS", fix="use the numpy backend, or WSL")
    if type(threads) is not int or not 1 <= threads <= MAX_THREADS:
        raise BadInput(f"cannot run on {threads!r} threads", fix=f"give a whole number from 1 to {MAX_THREADS}")


def compile_module(module: Module, function: str | None = None, threads: int = 1) -> Kernel:
    """Compile a function of the module, which stays as it is. Its `scf.forall` loops run on `threads` threads."""
    check_can_compile(threads)
    from transform_dsl.dialects.func import entry_function
    from transform_dsl.native.kernel import Kernel
    from transform_dsl.native.link.objects import host_target

    return Kernel(entry_function(module, function), host_target(), threads)
