"""Memory for temporary tensors. It is reused as soon as it is free, and kept from call to call.

Small static blocks are on the stack. The others are in the runtime's slots, which the caller releases: so a kernel that
stops halfway leaks nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from transform_dsl.analysis import bounds
from transform_dsl.ir import Const, Expr, ScalarType
from transform_dsl.native.abi import PAIR, Check, Field
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.builder import Builder, Function
from transform_dsl.native.codegen.registers import TRUE, Reg, literal

_MAX_STACK_BLOCK = 2048  # bytes
_MAX_STACK_BLOCKS = 32
_MAX_FIXED_BOUND = 1 << 20  # a dynamic block that never passes this many bytes gets its upper bound, once


@dataclass(eq=False)
class Fixed:
    """A block whose size is known at compile time, so it is reserved when the function starts."""

    base: Reg
    bytes: int
    is_free: bool = False


@dataclass(eq=False)
class Growable:
    """A slot that is sized where it is used."""

    number: int
    is_free: bool = False


Storage = Fixed | Growable


def byte_count(b: Builder, element: ScalarType, sizes: Sequence[Expr]) -> Reg:
    """The size of a tensor in memory. It saturates at the greatest i64."""
    total = literal(element.byte_size, "i64")
    for size in sizes:
        total = b.intrinsic("smul.fix.sat", total, indices.emit(b, size), literal(0, "i32"))
    return total


def require_memory(b: Builder, address: Reg, size: Reg) -> None:
    check = Check("limit", None, "a tensor of {:,} bytes does not fit in memory")
    b.require(b.compare("ne", address, Reg("null", "ptr")), check, [size])


class Scratch:
    """The memory of one thread, or of the code outside parallel loops.

    The td_slots form a table with a row for each slot number. Column 0 serves the code outside parallel loops, and
    the others one thread each. `column` is the address of this one's first slot.
    """

    def __init__(self, b: Builder, column: Reg, threads: int, outer: Scratch | None = None) -> None:
        self.b, self.column, self.threads, self.outer = b, column, threads, outer
        self.slot_count = 0  # in the whole table
        self._on_stack: dict[Function, list[Fixed]] = {}
        self._fixed: dict[Fixed, int] = {}
        self._growable: list[Growable] = []

    def for_thread(self, thread: Reg) -> Scratch:
        return Scratch(self.b, self.b.offset(self.column, PAIR, self.b.binary("add", thread, 1)), self.threads, self)

    def address(self, slot: int) -> Reg:
        return self.b.offset(self.column, PAIR, slot * (self.threads + 1))

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Reserve, before the enclosed code runs, the fixed blocks that it takes."""
        b = self.b
        reserve, start, end = b.new_label(), b.new_label(), b.new_label()
        b.line(f"br label %{reserve}")
        b.start_block(start)
        yield
        b.line(f"br label %{end}")
        b.start_block(reserve)
        b.function.known.clear()
        for block, slot in self._fixed.items():
            self._reserve(self.address(slot), literal(min(block.bytes, indices.GREATEST), "i64"), block.base)
        b.line(f"br label %{start}")
        b.start_block(end)

    def take(self, element: ScalarType, sizes: Sequence[Expr]) -> tuple[Storage, Reg]:
        """Room for a tensor, and its address."""
        most = element.byte_size
        for size in sizes:
            bound = bounds.upper_bound(size)
            most *= _MAX_FIXED_BOUND + 1 if bound is None else max(bound, 0)
        if most > _MAX_FIXED_BOUND and not all(isinstance(size, Const) for size in sizes):
            growable = self.take_growable()
            return growable, self.grow(growable, element, sizes)
        block = self._take_on_stack(most) or self._take_fixed(most)
        block.is_free = False
        return block, block.base

    def take_growable(self) -> Growable:
        growable = next((other for other in self._growable if other.is_free), None)
        if growable is None:
            self._growable.append(growable := Growable(self._new_slot()))
        growable.is_free = False
        return growable

    def grow(self, growable: Growable, element: ScalarType, sizes: Sequence[Expr]) -> Reg:
        """The address of room for a tensor. The slot's contents may be lost."""
        return self._reserve(self.address(growable.number), byte_count(self.b, element, sizes), self.b.register("ptr"))

    def take_apart_from(self, held: Sequence[Reg], element: ScalarType, sizes: Sequence[Expr]) -> Reg:
        """Room that is never given to another op, in a slot whose memory is at none of the `held` addresses."""
        b, first = self.b, self._new_slot()
        for _ in range(len(held) + 1):
            self._growable.append(Growable(self._new_slot()))
        addresses, zero, count = b.stored(held), literal(0, "i64"), literal(len(held), "i64")

        def try_slot(number: Reg, best: list[Reg]) -> list[Reg]:
            slot = b.offset(self.address(first + 1), PAIR, b.binary("mul", number, self.threads + 1))

            def differs(position: Reg, so_far: list[Reg]) -> list[Reg]:
                address = b.load(b.offset(addresses, "ptr", position), "ptr")
                return [b.both(so_far[0], b.compare("ne", address, b.load(slot, "ptr")))]

            return [b.select(b.loop(zero, count, [TRUE], differs)[0], slot, best[0])]

        (slot,) = b.loop(zero, count, [self.address(first)], try_slot)
        return self._reserve(slot, byte_count(b, element, sizes), b.register("ptr"))

    def _take_on_stack(self, size: int) -> Fixed | None:
        if size > _MAX_STACK_BLOCK:
            return None
        blocks = self._on_stack.setdefault(self.b.function, [])
        block = next((other for other in blocks if other.is_free and other.bytes == size), None)
        if block is None and len(blocks) < _MAX_STACK_BLOCKS:
            blocks.append(block := Fixed(self.b.alloca(size), size))
        return block

    def _take_fixed(self, size: int) -> Fixed:
        block = min((f for f in self._fixed if f.is_free), key=lambda f: abs(f.bytes - size), default=None)
        if block is None:
            self._fixed[block := Fixed(self.b.register("ptr"), size)] = self._new_slot()
        block.bytes = max(block.bytes, size)
        return block

    def _new_slot(self) -> int:
        slot, table = len(self._fixed) + len(self._growable), self.outer or self
        table.slot_count = max(table.slot_count, (slot + 1) * (self.threads + 1))
        return slot

    def _reserve(self, slot: Reg, size: Reg, result: Reg) -> Reg:
        b = self.b
        b.line(f"{result.text} = {b.runtime_call(Field.RESERVE, 'ptr', b.runtime, slot, size)}")
        require_memory(b, result, size)
        return result
