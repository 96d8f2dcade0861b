"""Loads an object file into this process."""

from __future__ import annotations

import weakref
from contextlib import ExitStack

from transform_dsl.errors import BadInput
from transform_dsl.native.link.objects import llvm


class LoadedObject:
    """`addresses` gives each of the named functions. They are valid while this object lives."""

    def __init__(self, code: bytes, *functions: str) -> None:
        library, handles = llvm.JITLibraryBuilder().add_object_img(code).add_current_process(), ExitStack()
        for function in functions:
            library.export_symbol(function)
        # The cycle collector might free the linker before the code in it. The stack closes them in order.
        weakref.finalize(self, handles.close).atexit = False
        linker = handles.enter_context(llvm.create_lljit_compiler(use_jit_link=True))
        try:
            loaded = handles.enter_context(library.link(linker, "library"))
        except RuntimeError as error:
            cause = f"the machine code cannot be loaded, perhaps for lack of a C library function: {error}"
            raise BadInput(cause, fix="run it with the numpy backend") from None
        self.addresses: dict[str, int] = {function: loaded[function] for function in functions}
