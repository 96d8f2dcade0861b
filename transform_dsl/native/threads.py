"""Writes the code that hands a parallel loop to the pool."""

from __future__ import annotations

from collections.abc import Callable

from transform_dsl.ir import Const, Expr
from transform_dsl.native import indices
from transform_dsl.native.builder import Reg
from transform_dsl.native.emitter import Emitter
from transform_dsl.native.scratch import SLOT_WORDS, Scratch
from transform_dsl.native.workspace import Word


def run_tasks(e: Emitter, count: Expr, task: Callable[[Expr], list[Reg]]) -> list[Reg]:
    """Run `task` for each number below `count`, on any thread, with that thread's own scratch memory."""
    b, context = e.b, e.context
    context.uses_threads = True
    indices.require_at_most(b, count, Const(indices.GREATEST))
    seat, begin, end = parameters = [b.register("i64") for _ in range(3)]

    def run_range() -> None:
        row = b.offset(context.slots, f"[{SLOT_WORDS} x i64]", b.binary("add", seat, 1))
        scratch = e.placement.scratch = Scratch(b, row, context.stride, context.room)
        with scratch.reserved():
            b.loop(begin, end, [], lambda number, _: task(indices.between(number, indices.ZERO, count)))
        e.placement.scratch = context.scratch
        context.worker_slot_count = max(context.worker_slot_count, scratch.slot_count)

    part = b.define(parameters, run_range)
    closure, received = b.record(part.captures), b.register("ptr")
    b.store_record(part.captures, closure)

    def unpack() -> None:
        loaded = b.load_record(part.captures, received)
        status = b.effect(f"call i32 @{part.name}({', '.join(map(str, [*parameters, *loaded]))})", "i32")
        b.leave_unless(b.compare("eq", status, 0), f"ret {status}")

    entry = b.define([received, *parameters], unpack)
    arguments = (
        f"{context.pointer(Word.POOL)}, i64 {context.threads}, ptr @{entry.name}, {closure}, {indices.emit(b, count)}"
    )
    b.pass_on(b.effect(f"call i32 {context.pointer(Word.LAUNCH).text}({arguments})", "i32"), part)
    return []
