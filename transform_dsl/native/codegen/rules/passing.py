"""Moving values across the edge of a region: into a loop, round it, out of a branch, back to the caller."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import islice
from typing import TypeAlias

from transform_dsl.ir import Block, Value
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.emitter import Emitter, Held
from transform_dsl.native.codegen.memory import views
from transform_dsl.native.codegen.memory.placement import Buffer, Tensor
from transform_dsl.native.codegen.memory.scratch import Growable
from transform_dsl.native.codegen.memory.views import View
from transform_dsl.native.codegen.registers import Reg

# Fixed memory; a slot that is sized for each tensor that passes; or None for scalars and vectors, which use registers.
Passage: TypeAlias = View | Growable | None


def send(e: Emitter, values: Sequence[Value], passages: Sequence[Passage], in_slots: Collection[Reg] = ()) -> list[Reg]:
    """Move the values into their passages as if all at once, and give the registers that have to cross.

    `in_slots` are the addresses of what the growable passages hold now.
    """
    b, regs, saved = e.b, [], []
    moves = [(value, passage) for value, passage in zip(values, passages) if not _has_arrived(e, value, passage)]
    overwritten = {*in_slots, *(passage.base for _, passage in moves if isinstance(passage, View))}
    sources = {value: e.view(value) for value, passage in moves if passage is not None}
    for value, view in sources.items():
        if view.base in overwritten:
            saved.append(e.placement.copy_of(view))
            sources[value] = saved[-1].view
    for value, passage in moves:
        if passage is None:
            regs += e.registers.split(e.vector(value))
            continue
        source = sources[value]
        if isinstance(passage, Growable):
            base = e.placement.scratch.grow(passage, source.element, source.sizes)
            regs += [base, *(indices.emit(b, size) for size in source.sizes)]
            passage = View.contiguous(base, source.element, source.sizes)
        assert b.op is not None
        e.require_equal(b.op, source.sizes, passage.sizes, "a tensor that it passes on")
        views.copy(b, source, passage)
    for copy in saved:
        copy.buffer.release()
    return regs


def _has_arrived(e: Emitter, value: Value, passage: Passage) -> bool:
    return isinstance(passage, View) and (e.tensor(value).is_undefined or e.view(value).coincides_with(passage))


def receive(
    e: Emitter, values: Sequence[Value], passages: Sequence[Passage], regs: Sequence[Reg], block: Block | None
) -> list[Held]:
    """What `send` sent, as `values` of the block."""
    pending, received = iter(regs), list[Held]()
    for value, passage in zip(values, passages):
        shape = value.type.shape
        if passage is None:
            count = len(e.registers.counts(value.type.static_shape))
            received.append(e.registers.join(list(islice(pending, count)), value.type.static_shape))
            continue
        if isinstance(passage, Growable):
            base, *sizes = islice(pending, 1 + len(shape))
            known = [indices.as_size(reg) if size is None else e.index(size) for reg, size in zip(sizes, shape)]
            passage = View.contiguous(base, value.type.element, known)
        received.append(Tensor(passage, Buffer(block)))
    return received


def bind_results(e: Emitter, results: Sequence[Value], passages: Sequence[Passage], regs: Sequence[Reg]) -> None:
    """The results that have fixed memory are bound to it already."""
    for result, passage, held in zip(results, passages, receive(e, results, passages, regs, None)):
        if isinstance(passage, Growable) and isinstance(held, Tensor):
            e.bind(result, e.placement.owned(held.view, passage))
        elif passage is None:
            e.bind(result, held)
