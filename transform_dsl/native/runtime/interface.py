"""What the caller of a kernel's machine code must know. A library and the cache keep it beside the code."""

from __future__ import annotations

import json
from typing import NamedTuple

from transform_dsl.dialects.func import Func, functions
from transform_dsl.dialects.reading import parse_module
from transform_dsl.errors import Location
from transform_dsl.native.abi import Check
from transform_dsl.syntax.printer import print_file


class Interface(NamedTuple):
    function: Func
    checks: list[Check]
    slot_count: int
    written: list[int]  # the positions of the memref arguments that the kernel may write

    def to_json(self) -> str:
        """Of the function, only the name and the types are kept."""
        declaration = Func(self.function.symbol, self.function.signature, visibility="private")
        checks = [check.without_op() for check in self.checks]
        return json.dumps([print_file(declaration), checks, self.slot_count, self.written])

    @classmethod
    def from_json(cls, text: str | bytes) -> Interface:
        declaration, records, slot_count, written = json.loads(text)
        (function,) = functions(parse_module(declaration))
        function.location = None
        checks = [Check(kind, None, message, place and Location(*place)) for kind, _, message, place in records]
        return cls(function, checks, slot_count, written)
