"""Gives each tensor its memory while the code is written, and decides which updates happen in place.

An op updates its destination in place if no tensor that is still to be read lies in the same buffer. One exception
makes tiling free: a slice of a live tensor may be updated, if that tensor's only remaining use inserts the slice back.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from transform_dsl.analysis.windows import Window
from transform_dsl.dialects import tensor
from transform_dsl.ir import Block, Expr, Op, Role, ScalarType, Use, Value
from transform_dsl.native.codegen.builder import Builder
from transform_dsl.native.codegen.memory import views
from transform_dsl.native.codegen.memory.liveness import Liveness
from transform_dsl.native.codegen.memory.scratch import Scratch, Storage
from transform_dsl.native.codegen.memory.views import View
from transform_dsl.native.codegen.registers import Reg


@dataclass(eq=False)
class Buffer:
    """Memory that only the ops of `block` may write. It is free once no live value holds it."""

    block: Block | None = None
    storage: Storage | None = None
    holders: dict[Value, None] = field(default_factory=dict)

    def release(self) -> None:
        if not self.holders and self.storage is not None:
            self.storage.is_free = True


class Allocation(NamedTuple):
    """The memory under a memref: its address, and which elements it holds, counted from the base of the view."""

    start: Reg
    low: Expr
    high: Expr


class Tensor(NamedTuple):
    """A tensor, or with an `allocation` a memref."""

    view: View
    buffer: Buffer
    parents: tuple[tuple[View, Window], ...] = ()  # what it is a slice of, outermost first
    is_undefined: bool = False
    allocation: Allocation | None = None

    def sliced(self, op: tensor.ExtractSlice | tensor.SliceWrite, view: View) -> Tensor:
        return self._replace(view=view, parents=(*self.parents, (self.view, Window.of(op))))


@dataclass
class _Frame:
    block: Block
    liveness: Liveness
    now: Op


class Placement:
    """`final_buffer(use, sizes)` gives the memory that a yield or insertion would copy its operand to, if known."""

    def __init__(
        self, b: Builder, scratch: Scratch, final_buffer: Callable[[Use, Sequence[Expr]], Tensor | None]
    ) -> None:
        self.b, self.scratch, self._final_buffer = b, scratch, final_buffer
        self.tensors: dict[Value, Tensor] = {}
        self._frames: list[_Frame] = []
        self._liveness: dict[Block, Liveness] = {}

    # Lifetimes

    @contextmanager
    def inside(self, block: Block, borrowed: Mapping[Value, Tensor]) -> Iterator[None]:
        """The block's arguments are bound already. It may update the `borrowed` outer tensors as its own."""
        if block not in self._liveness:
            self._liveness[block] = Liveness(block, borrowed)
        outside = {value: self.tensors[value] for value in borrowed}
        for value, lowered in borrowed.items():
            self.bind(value, lowered)
        self._frames.append(_Frame(block, self._liveness[block], block.terminator))
        self._release_dying(block)
        yield
        self._release_dying(block.terminator)
        self._frames.pop()
        self.tensors |= outside

    def advance_to(self, op: Op) -> None:
        if op.previous is not None:
            self._release_dying(op.previous)
        self._frames[-1].now = op

    def bind(self, value: Value, lowered: Tensor) -> Tensor:
        self.tensors[value] = lowered
        lowered.buffer.holders[value] = None
        return lowered

    def _release_dying(self, after: Op | Block) -> None:
        for value in self._frames[-1].liveness.dying.get(after, ()):
            self._unbind(value)

    def _unbind(self, value: Value) -> None:
        buffer = self.tensors[value].buffer
        del buffer.holders[value]
        buffer.release()

    # Finding memory

    def owned(self, view: View, storage: Storage | None = None) -> Tensor:
        """A tensor that the current block may update."""
        return Tensor(view, Buffer(self._frames[-1].block, storage))

    def temporary(self, element: ScalarType, sizes: Sequence[Expr]) -> Tensor:
        storage, base = self.scratch.take(element, sizes)
        return self.owned(View.contiguous(base, element, sizes), storage)

    def copy_of(self, view: View) -> Tensor:
        """A row-major temporary with the view's elements."""
        copy = self.temporary(view.element, view.sizes)
        views.copy(self.b, view, copy.view)
        return copy

    def fresh(self, result: Value, sizes: Sequence[Expr]) -> Tensor:
        """Bind a result to memory that nothing else needs."""
        return self.bind(result, self.final_or_temporary(result, sizes))

    def final_or_temporary(self, result: Value, sizes: Sequence[Expr]) -> Tensor:
        """The result's final buffer if that is free now, or a temporary."""
        final = self._final(result, sizes)
        if final and self._is_exclusive(final, ()) and (view := final.view.reshaped(sizes)):
            return final._replace(view=view)
        return self.temporary(result.type.element, sizes)

    def _final(self, result: Value, sizes: Sequence[Expr]) -> Tensor | None:
        final_use = self._frames[-1].liveness.final_use.get(result)
        return self._final_buffer(final_use, sizes) if final_use else None

    def destination(self, result: Value, harmless: Sequence[Use], keep: bool = True) -> Tensor:
        """Bind a result to writable memory that holds its destination, or if not `keep` just has that shape.

        `harmless` lists the uses by the current op that an update in place would not disturb. The first is the
        destination.
        """
        old = self.tensors[harmless[0].value]
        if self._is_exclusive(old, harmless) or (keep and self._make_room(result, old, harmless)):
            return self.bind(result, old)
        new = self.fresh(result, old.view.sizes)
        if keep and not old.is_undefined:
            views.copy(self.b, old.view, new.view)
        return new

    def vacate(self, buffer: Buffer) -> None:
        """Copy out of the buffer the tensors that are read after the current op."""
        liveness, now = self._frames[-1].liveness, self._frames[-1].now
        for holder in list(buffer.holders):
            if any(read.anchor is not now for read in liveness.pending(holder, now)):
                self._move_out(holder)

    def _move_out(self, value: Value) -> None:
        """Copy a value of the current block to a buffer that no other value shares."""
        new = self.copy_of(self.tensors[value].view)
        self._unbind(value)
        self.bind(value, new)

    def _is_exclusive(self, target: Tensor, harmless: Collection[Use]) -> bool:
        return target.buffer.block is self._frames[-1].block and not any(self._conflicts(target, harmless))

    def _make_room(self, result: Value, target: Tensor, harmless: Collection[Use]) -> bool:
        """Copy out what conflicts with updating the target, if that is cheaper than updating a copy.

        It is for slices of the target, and for the target itself if the result would be copied back to it.
        """
        if target.buffer.block is not self._frames[-1].block:
            return False
        holders = []
        for holder in self._conflicts(target, harmless):
            held = self.tensors[holder]
            is_cheap = len(held.parents) > len(target.parents) or (held is target and self._returns_to(result, target))
            if not is_cheap or holder.owner is self._frames[-1].now:
                return False
            holders.append(holder)
        for holder in holders:
            self._move_out(holder)
        return True

    def _returns_to(self, result: Value, target: Tensor) -> bool:
        final = self._final(result, target.view.sizes)
        return final is not None and final.buffer is target.buffer and final.view == target.view

    def _conflicts(self, target: Tensor, harmless: Collection[Use]) -> Iterator[Value]:
        frame = self._frames[-1]
        for holder in target.buffer.holders:
            is_harmless = all(read.use in harmless for read in frame.liveness.pending(holder, frame.now))
            if holder.owner is frame.now or not (is_harmless or self._is_overwritten_first(holder, target)):
                yield holder

    def _is_overwritten_first(self, holder: Value, target: Tensor) -> bool:
        """Whether the window that the target lies in is overwritten in the holder before anything reads it."""
        frame, view = self._frames[-1], self.tensors[holder].view
        windows, is_overwritten = [window for parent, window in target.parents if parent == view], False
        reads = frame.liveness.pending(holder, frame.now)
        for anchor, use in reads:
            if not isinstance(user := use.user, tensor.SliceWrite) or use.role is not Role.DEST:
                return False
            if isinstance(user, tensor.InsertSlice):
                return user is anchor and Window.of(user) in windows and next(reads, None) is None
            is_overwritten = is_overwritten or Window.of(user) in windows
        return is_overwritten
