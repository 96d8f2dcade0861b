"""What a caller gives a function, and what it looks at afterwards."""

from __future__ import annotations

from typing import Literal, NamedTuple

from transform_dsl.dialects.func import Func
from transform_dsl.dialects.memref import Global
from transform_dsl.ir import MemRefType, Type


class Output(NamedTuple):
    """A result, or the final contents of an argument or of a global."""

    kind: Literal["result", "argument", "global"]
    key: int | str  # a position, or a global's name
    type: Type

    def __str__(self) -> str:
        return f"global @{self.key}" if self.kind == "global" else f"{self.kind} {self.key}"


class Convention(NamedTuple):
    outputs: tuple[Output, ...]
    given: int  # how many arguments have inputs; the rest are out-parameters, and start undefined


def variables_of(function: Func) -> list[Global]:
    """The globals beside it that may be written."""
    return [
        op for op in function.parent or () if isinstance(op, Global) and not op.is_constant and op.initial is not None
    ]


def given_types(function: Func, original: Func) -> list[Type]:
    """Of the arguments that it is called with. A memref keeps the layout that the original has for it."""
    types = list(function.signature.inputs)
    for position, old in enumerate(original.signature.inputs):
        if isinstance(old, MemRefType) and isinstance(types[position], MemRefType):
            types[position] = old
    return types


def own_convention(function: Func) -> Convention:
    """Its results, and then each memref argument."""
    inputs = function.signature.inputs
    results = [Output("result", position, type) for position, type in enumerate(function.signature.results)]
    memrefs = [Output("argument", at, type) for at, type in enumerate(inputs) if isinstance(type, MemRefType)]
    return Convention((*results, *memrefs), len(inputs))
