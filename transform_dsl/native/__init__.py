"""The native back end: our IR to LLVM IR text, compiled for this machine through llvmlite.

`prepare` lowers a few ops with the ordinary transforms. `emitter` then makes one pass over the function, in which
`placement` gives tensors their memory, `lanes` keeps vectors in registers, and `rules/` writes each op's code.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from transform_dsl.errors import BadInput

if TYPE_CHECKING:
    from transform_dsl.dialects.builtin import Module
    from transform_dsl.native.kernel import Kernel

MOST_THREADS = 1024


def compile_module(module: Module, function: str | None = None, threads: int = 1) -> Kernel:
    """Compile a function of the module, which stays as it is. Its `scf.forall` loops run on `threads` threads."""
    if os.name != "posix":
        raise BadInput("native code needs a POSIX system, such as Linux or macOS", fix="use the numpy backend, or WSL")
    from transform_dsl.dialects.func import entry_function
    from transform_dsl.native.jit import host_target
    from transform_dsl.native.kernel import Kernel

    if type(threads) is not int or not 1 <= threads <= MOST_THREADS:
        raise BadInput(f"cannot run on {threads!r} threads", fix=f"give a whole number from 1 to {MOST_THREADS}")
    return Kernel(entry_function(module, function), host_target(), threads)
