"""Passes values between blocks: into a loop, to its next iteration, out of a branch, and back to the caller."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import TypeAlias

from transform_dsl.analysis.aliases import is_memref
from transform_dsl.dialects.shapes import memref_type
from transform_dsl.ir import Block, Value
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.emitter import Emitter, Lowered
from transform_dsl.native.codegen.memory import views
from transform_dsl.native.codegen.memory.layouts import stated_layout
from transform_dsl.native.codegen.memory.placement import Allocation, Buffer, Tensor
from transform_dsl.native.codegen.memory.scratch import Growable
from transform_dsl.native.codegen.memory.views import View
from transform_dsl.native.codegen.registers import Reg
from transform_dsl.native.codegen.rules.memrefs import laid_out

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
            regs += memref_registers(e, value) if is_memref(value) else e.registers.split(e.vector(value))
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
        if is_memref(value):
            received.append(memref_from(e, value, pending))
            continue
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


def memref_registers(e: Emitter, memref: Value) -> list[Reg]:
    """Two addresses, and then integers."""
    view, (start, low, high) = e.view(memref), e.allocation(memref)
    entries = (low, high, view.offset, *view.sizes[: memref.type.rank], *view.strides[: memref.type.rank])
    return [view.base, start, *(indices.emit(e.b, entry) for entry in entries)]


def memref_from(e: Emitter, memref: Value, regs: Iterator[Reg]) -> Tensor:
    """The inverse of `memref_registers`. What the type states is taken from the type."""
    type, (base, start) = memref_type(memref), islice(regs, 2)
    low, high, offset = (indices.as_index(e.b, reg) for reg in islice(regs, 3))
    sizes = [indices.as_size(reg) if size is None else e.index(size) for size, reg in zip(type.shape, regs)]
    strides = [indices.as_index(e.b, reg) for reg in islice(regs, type.rank)]
    view = laid_out(memref, base, sizes)
    if layout := stated_layout(type):
        kept = [
            found if stated is None else typed for found, stated, typed in zip(strides, layout.strides, view.strides)
        ]
        offset = offset if layout.offset is None else view.offset
        view = view._replace(strides=(*kept, *view.strides[type.rank :]), offset=offset)
    return Tensor(view, Buffer(), allocation=Allocation(start, low, high))


def bind_results(e: Emitter, results: Sequence[Value], channels: Sequence[Channel], regs: Sequence[Reg]) -> None:
    """Bind the results of a loop or branch. Those in fixed memory are bound already."""
    for result, channel, lowered in zip(results, channels, receive(e, results, channels, regs, None)):
        if isinstance(channel, Growable) and isinstance(lowered, Tensor):
            e.bind(result, e.placement.owned(lowered.view, channel))
        elif channel is None:
            e.bind(result, lowered)
