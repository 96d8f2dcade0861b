"""Writes the code that hands a parallel loop to the pool."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate

from transform_dsl.ir import Expr
from transform_dsl.native import indices
from transform_dsl.native.builder import Reg
from transform_dsl.native.emitter import Emitter
from transform_dsl.native.scratch import SLOT_WORDS, Scratch
from transform_dsl.native.workspace import Word


def run_tasks(e: Emitter, count: Expr, task: Callable[[Expr], list[Reg]]) -> None:
    """Run `task` for each number below `count`, on any thread, with that thread's own scratch memory."""
    b, context = e.b, e.context
    context.uses_threads = True
    seat, begin, end = parameters = [b.register("i64") for _ in range(3)]

    def run_range() -> None:
        row = b.offset(context.slots, f"[{SLOT_WORDS} x i64]", b.binary("add", seat, 1))
        scratch = e.placement.scratch = Scratch(b, row, context.stride)
        with scratch.reserved():
            b.loop(begin, end, [], lambda number, _: task(indices.between(number, indices.ZERO, count)))
        e.placement.scratch = context.scratch
        context.worker_slot_count = max(context.worker_slot_count, scratch.slot_count)

    part = b.define(parameters, run_range)
    *places, size = accumulate((capture.lanes for capture in part.captures), initial=0)  # no element exceeds a word
    closure, received = b.alloca(f"[{size} x i64]"), b.register("ptr")
    for capture, place in zip(part.captures, places):
        b.store(capture, b.offset(closure, "i64", place))

    def unpack() -> None:
        loaded = [b.load(b.offset(received, "i64", at), c.element, c.lanes) for c, at in zip(part.captures, places)]
        status = b.effect(f"call i32 @{part.name}({', '.join(map(str, [*parameters, *loaded]))})", "i32")
        b.leave_unless(b.compare("eq", status, 0), f"ret {status}")

    entry = b.define([received, *parameters], unpack)
    arguments = (
        f"{context.pointer(Word.POOL)}, i64 {context.threads}, ptr @{entry.name}, {closure}, {indices.emit(b, count)}"
    )
    b.pass_on(b.effect(f"call i32 {context.pointer(Word.LAUNCH).text}({arguments})", "i32"), part)
