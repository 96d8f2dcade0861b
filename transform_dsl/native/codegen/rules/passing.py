"""Passes values between blocks: into a loop, to its next iteration, out of a branch, and back to the caller."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import islice
from typing import TypeAlias

from transform_dsl.ir import Block, Value
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.emitter import Emitter, Lowered
from transform_dsl.native.codegen.memory import views
from transform_dsl.native.codegen.memory.placement import Buffer, Tensor
from transform_dsl.native.codegen.memory.scratch import Growable
from transform_dsl.native.codegen.memory.views import View
from transform_dsl.native.codegen.registers import Reg

# How a value is passed: in fixed memory, in a slot that is resized for each tensor, or (None) in registers.
Channel: TypeAlias = View | Growable | None


def send(e: Emitter, values: Sequence[Value], channels: Sequence[Channel], in_slots: Collection[Reg] = ()) -> list[Reg]:
    """Move the values into their channels as if all at once, and give the registers that `receive` needs.

    `in_slots` are the addresses of what the growable channels hold now.
    """
    b, regs, saved = e.b, [], []
    moves = [(value, channel) for value, channel in zip(values, channels) if not _is_in_place(e, value, channel)]
    overwritten = {*in_slots, *(channel.base for _, channel in moves if isinstance(channel, View))}
    sources = {value: e.view(value) for value, channel in moves if channel is not None}
    for value, view in sources.items():
        if view.base in overwritten:
            saved.append(e.placement.copy_of(view))
            sources[value] = saved[-1].view
    for value, channel in moves:
        if channel is None:
            regs += e.registers.split(e.vector(value))
            continue
        source = sources[value]
        if isinstance(channel, Growable):
            base = e.placement.scratch.grow(channel, source.element, source.sizes)
            regs += [base, *(indices.emit(b, size) for size in source.sizes)]
            channel = View.contiguous(base, source.element, source.sizes)
        assert b.op is not None
        e.require_equal(b.op, source.sizes, channel.sizes, "a tensor that it passes on")
        views.copy(b, source, channel)
    for copy in saved:
        copy.buffer.release()
    return regs


def _is_in_place(e: Emitter, value: Value, channel: Channel) -> bool:
    return isinstance(channel, View) and (e.tensor(value).is_undefined or e.view(value).coincides_with(channel))


def receive(
    e: Emitter, values: Sequence[Value], channels: Sequence[Channel], regs: Sequence[Reg], block: Block | None
) -> list[Lowered]:
    """The lowered form of `values`, in the block, from the registers that `send` gave."""
    pending, received = iter(regs), list[Lowered]()
    for value, channel in zip(values, channels):
        shape = value.type.shape
        if channel is None:
            count = len(e.registers.counts(value.type.static_shape))
            received.append(e.registers.join(list(islice(pending, count)), value.type.static_shape))
            continue
        if isinstance(channel, Growable):
            base, *sizes = islice(pending, 1 + len(shape))
            known = [indices.as_size(reg) if size is None else e.index(size) for reg, size in zip(sizes, shape)]
            channel = View.contiguous(base, value.type.element, known)
        received.append(Tensor(channel, Buffer(block)))
    return received


def bind_results(e: Emitter, results: Sequence[Value], channels: Sequence[Channel], regs: Sequence[Reg]) -> None:
    """Bind the results of a loop or branch. Those in fixed memory are bound already."""
    for result, channel, lowered in zip(results, channels, receive(e, results, channels, regs, None)):
        if isinstance(channel, Growable) and isinstance(lowered, Tensor):
            e.bind(result, e.placement.owned(lowered.view, channel))
        elif channel is None:
            e.bind(result, lowered)
