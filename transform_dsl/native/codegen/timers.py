"""Code that reads the clock around each loop nest, for a profile. A kernel that is not profiled has none of it."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from transform_dsl.analysis.aliases import AliasSet
from transform_dsl.dialects.func import Func
from transform_dsl.ir import Op, Value
from transform_dsl.native.abi import Field
from transform_dsl.native.codegen.builder import Builder
from transform_dsl.native.codegen.emitter import Emitter, Program
from transform_dsl.native.codegen.memory.scratch import Scratch
from transform_dsl.native.codegen.registers import literal

_CALLED = re.compile(r"call i32 (@\w+\.\d+)")

# The counters are the kernel's constant 0. Word 0 says where those of the running nest start, so equal nests still have
# equal code.
_FUNCTIONS = f"""
declare i32 @clock_gettime(i32, ptr)

define internal ptr @counters(ptr %rt) nounwind {{
  %constants.at = getelementptr i64, ptr %rt, i64 {Field.CONSTANTS.value}
  %constants = load ptr, ptr %constants.at
  %counters = load ptr, ptr %constants
  ret ptr %counters
}}

define internal void @enter_nest(ptr %rt, i64 %first) nounwind {{
  %counters = call ptr @counters(ptr %rt)
  store i64 %first, ptr %counters
  ret void
}}

define internal void @add_clock(ptr %rt, i64 %offset, i64 %sign) nounwind noinline {{
  %time.at = alloca [2 x i64]
  call i32 @clock_gettime(i32 {time.CLOCK_MONOTONIC}, ptr %time.at)
  %time = load [2 x i64], ptr %time.at
  %seconds = extractvalue [2 x i64] %time, 0
  %rest = extractvalue [2 x i64] %time, 1
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %rest
  %signed = mul i64 %now, %sign
  %counters = call ptr @counters(ptr %rt)
  %first = load i64, ptr %counters
  %number = add i64 %first, %offset
  %counter = getelementptr i64, ptr %counters, i64 %number
  atomicrmw add ptr %counter, i64 %signed monotonic
  ret void
}}"""


class TimedNest(NamedTuple):
    """An op of the function's body that runs loops. Its counter is followed by those of its parts."""

    op: Op
    code: tuple[str, ...]  # the functions that it calls, which equal nests share
    counter: int
    parts: list[Op]


@dataclass
class Timers:
    """Says which ops inside a nest to time too, and receives the nests. Each counter sums nanoseconds."""

    is_part: Callable[[Op], bool]
    nests: list[TimedNest] = field(default_factory=list)


class TimingEmitter(Emitter):
    def __init__(
        self, b: Builder, program: Program, scratch: Scratch, aliases: Mapping[Value, AliasSet], timers: Timers
    ) -> None:
        super().__init__(b, program, scratch, aliases)
        self._timers, self._first, self._parts = timers, 1, dict[Op, int]()
        timers.nests.clear()
        program.constants.append(bytes(8))
        b.globals[_FUNCTIONS] = None

    def emit(self, op: Op) -> None:
        if isinstance(op.parent_op, Func):
            self._emit_nest(op)
        elif self._timers.is_part(op):
            offset = self._parts.setdefault(op, len(self._parts) + 1)  # a ragged loop emits its body twice
            self.b.line(self._clock(offset, -1))
            super().emit(op)
            self.b.line(self._clock(offset, 1))
        else:
            super().emit(op)

    def _emit_nest(self, op: Op) -> None:
        b, lines = self.b, self.b.function.lines
        start = len(lines)
        super().emit(op)
        if code := tuple(name for line in lines[start:] for name in _CALLED.findall(line)):
            lines[start:start] = [f"  call void @enter_nest({b.runtime}, i64 {self._first})", f"  {self._clock(0, -1)}"]
            b.line(self._clock(0, 1))
            self._timers.nests.append(TimedNest(op, code, self._first, list(self._parts)))
            self._first += 1 + len(self._parts)
            self._parts = {}
            self.program.constants[0] = bytes(8 * self._first)

    def _clock(self, offset: int, sign: int) -> str:
        return f"call void @add_clock({self.b.runtime}, {literal(offset, 'i64')}, {literal(sign, 'i64')})"
