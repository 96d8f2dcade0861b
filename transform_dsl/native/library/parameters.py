"""The C function of a library: its name, its parameters and its error codes."""

from __future__ import annotations

import ctypes
import re
from enum import IntEnum
from typing import NamedTuple

from transform_dsl.errors import BadInput, Location
from transform_dsl.ir import MemRefType, Type
from transform_dsl.native.abi import Check
from transform_dsl.native.codegen.memory.layouts import has_dynamic_strides, stated_layout
from transform_dsl.native.runtime.interface import Interface

_RESERVED = re.compile(  # in C or C++, or by the header and the runtime
    r"_.*|td_.*|.*_t|U?INT\w*_(MIN|MAX|C)|SIZE_MAX|NULL|main|std|linux|unix|errno|assert|"
    "alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|class|co_await|co_return|co_yield|"
    "compl|concept|const|const_cast|consteval|constexpr|constinit|continue|decltype|default|delete|do|double|"
    "dynamic_cast|else|enum|explicit|export|extern|false|float|for|friend|goto|if|inline|int|long|mutable|namespace|"
    "new|noexcept|not|not_eq|nullptr|operator|or|or_eq|private|protected|public|register|reinterpret_cast|requires|"
    "restrict|return|short|signed|sizeof|static|static_assert|static_cast|struct|switch|template|this|thread_local|"
    "throw|true|try|typedef|typeid|typename|typeof|union|unsigned|using|virtual|void|volatile|while|xor|xor_eq"
)


class ErrorCode(IntEnum):
    """The errors that every library can return. A failed check in the kernel has a positive code."""

    PROCESSOR = -1
    BUFFER = -2
    CAPACITY = -3
    MEMORY = -4


_MEANINGS = {
    ErrorCode.MEMORY: "there is no memory for the state of a call",
    ErrorCode.CAPACITY: "a result has more elements than its capacity",
    ErrorCode.BUFFER: "a pointer is null, or a buffer that is written overlaps another",
    ErrorCode.PROCESSOR: "this processor lacks instructions that the library needs",
    0: "no error",
}


class Buffer(NamedTuple):
    """An argument or a result. Its pointer is followed by the parameters that describe it."""

    name: str
    type: Type
    is_written: bool
    is_result: bool = False

    @property
    def is_row_major(self) -> bool:
        return self.is_result or not (isinstance(self.type, MemRefType) and stated_layout(self.type))

    @property
    def has_capacity(self) -> bool:
        return self.is_result and not self.type.is_static

    @property
    def has_strides(self) -> bool:
        return not self.is_result and has_dynamic_strides(self.type)

    @property
    def sizes(self) -> list[int | str]:
        """Each size, or the name of the parameter that gives it."""
        return [f"{self.name}_size{dim}" if size is None else size for dim, size in enumerate(self.type.shape)]

    @property
    def parameters(self) -> dict[str, str]:
        """The C type of each, by its name."""
        element = self.type.element
        stored = f"{'u' * (element.is_float or element.width == 1)}int{8 * element.byte_size}_t"
        pointee = {"f32": "float", "f64": "double"}.get(element.name, stored)
        found = {self.name: f"{'' if self.is_written else 'const '}{pointee} *"}
        if self.has_capacity:
            return found | {f"{self.name}_capacity": "int64_t ", f"{self.name}_shape": "int64_t *"}
        found |= {size: "int64_t " for size in self.sizes if isinstance(size, str)}
        return found | ({f"{self.name}_strides": "const int64_t *"} if self.has_strides else {})


def buffers_of(interface: Interface) -> list[Buffer]:
    signature = interface.function.signature
    arguments = [Buffer(f"arg{i}", type, i in interface.written) for i, type in enumerate(signature.inputs)]
    return arguments + [Buffer(f"result{i}", type, True, True) for i, type in enumerate(signature.results)]


def error_codes(interface: Interface) -> tuple[dict[int, str], list[int]]:
    """The message of each code, from the least on, and the code of each check. Checks that read alike share one."""
    messages = [_message(check.without_op()) for check in interface.checks]
    codes = {message: code for code, message in enumerate(dict.fromkeys(messages), 1)}
    return _MEANINGS | {code: message for message, code in codes.items()}, [codes[message] for message in messages]


def _message(check: Check) -> str:
    if check.kind == "shape" and check.message.startswith("argument "):  # the C function passes the static sizes itself
        return "an argument has the wrong shape"
    cause = re.sub(
        r"\{\{|\}\}|\{[^}]*\}", lambda field: field[0][0] if field[0] in ("{{", "}}") else "?", check.message
    )
    return f"{check.location}: {cause}" if check.location else cause


def check_name(name: str, path: str) -> None:
    """The file's name becomes the function's."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        problem = "is not a C identifier"
    elif _RESERVED.fullmatch(name):
        problem = "is reserved in C, in C++ or by the library"
    elif hasattr(ctypes.CDLL("libm.so.6" if hasattr(ctypes.CDLL(None), "gnu_get_libc_version") else None), name):
        problem = "belongs to the C library"
    else:
        return
    better = re.sub(r"\W", "_", name, flags=re.ASCII).strip("_")
    fix = f"choose another, such as run_{better or 'model'}"
    raise BadInput(f"the function is named after the file, but {name!r} {problem}", Location(path), fix)
