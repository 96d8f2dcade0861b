"""Memory for temporary tensors. It is reused as soon as it is free, and kept from call to call.

Small static blocks are on the stack. The others are slots of the workspace, which only ever grow, and which
Python frees with the kernel: so a kernel that stops halfway leaks nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

from transform_dsl.analysis import bounds
from transform_dsl.ir import Const, Expr, ScalarType
from transform_dsl.native import indices
from transform_dsl.native.builder import Builder, Check, Function, Reg, literal

SLOT_WORDS = 2  # a slot is a pointer and its capacity in bytes

_LARGEST_ON_STACK = 2048
_MOST_STACK_BLOCKS = 32
_LARGEST_BOUND = 1 << 20  # a dynamic size that never passes this is given its bound, once
_OUT_OF_MEMORY = Check("limit", None, "a temporary of {:,} bytes does not fit in memory")

_RESERVE = """declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
define internal ptr @reserve(ptr %slot, i64 %bytes, ptr %room) nounwind noinline {
  %capacity.at = getelementptr i64, ptr %slot, i64 1
  %capacity = load i64, ptr %capacity.at
  %old = load ptr, ptr %slot
  %enough = icmp ult i64 %bytes, %capacity
  br i1 %enough, label %keep, label %grow
keep:
  ret ptr %old
grow:
  %capped = call i64 @llvm.umin.i64(i64 %bytes, i64 u0x1000000000000)
  %padded = add i64 %capped, 64
  %size = and i64 %padded, -64
  %more = sub i64 %size, %capacity
  %had = atomicrmw sub ptr %room, i64 %more monotonic
  %allowed = icmp sge i64 %had, %more
  br i1 %allowed, label %allocate, label %refuse
allocate:
  %new = call ptr @aligned_alloc(i64 64, i64 %size)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %refuse, label %replace
replace:
  call void @free(ptr %old)
  store ptr %new, ptr %slot
  store i64 %size, ptr %capacity.at
  ret ptr %new
refuse:
  atomicrmw add ptr %room, i64 %more monotonic
  ret ptr null
}"""


@dataclass(eq=False)
class Fixed:
    """A block whose size is settled at compile time, so its address is known from the start."""

    base: Reg
    bytes: int
    is_free: bool = False


@dataclass(eq=False)
class Growable:
    """A slot that is sized where it is used."""

    slot: int
    is_free: bool = False


Storage = Fixed | Growable


class Scratch:
    """One thread's memory. `row` points to its first slot, and its slots lie `stride` words apart.

    `room` points to how many more bytes all threads together may take: the system would grant more than it has.
    """

    def __init__(self, b: Builder, row: Reg, stride: int, room: Reg) -> None:
        self.b, self.row, self.stride, self.room = b, row, stride, room
        self.slot_count = 0
        self._on_stack: dict[Function, list[Fixed]] = {}
        self._fixed: dict[Fixed, int] = {}
        self._growable: list[Growable] = []

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Has the fixed blocks that the enclosed code takes reserved before it runs."""
        b = self.b
        reserve, start, end = b.new_label(), b.new_label(), b.new_label()
        b.line(f"br label %{reserve}")
        b.start_block(start)
        yield
        b.line(f"br label %{end}")
        b.start_block(reserve)
        b.function.known.clear()
        for block, slot in self._fixed.items():
            self._reserve(slot, literal(min(block.bytes, 2**63 - 1), "i64"), block.base)
        b.line(f"br label %{start}")
        b.start_block(end)

    def take(self, element: ScalarType, sizes: Sequence[Expr]) -> tuple[Storage, Reg]:
        """Room for a tensor, and its address."""
        most = element.byte_size
        for size in sizes:
            bound = bounds.upper_bound(size)
            most *= _LARGEST_BOUND + 1 if bound is None else max(bound, 0)
        if most > _LARGEST_BOUND and not all(isinstance(size, Const) for size in sizes):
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
        """The address of room for a tensor. What the slot held may be lost."""
        b = self.b
        total = reduce(
            lambda so_far, size: b.intrinsic("smul.fix.sat", so_far, indices.emit(b, size), literal(0, "i32")),
            sizes,
            literal(element.byte_size, "i64"),
        )
        return self._reserve(growable.slot, total, b.register("ptr"))

    def _take_on_stack(self, size: int) -> Fixed | None:
        if size > _LARGEST_ON_STACK:
            return None
        blocks = self._on_stack.setdefault(self.b.function, [])
        block = next((other for other in blocks if other.is_free and other.bytes == size), None)
        if block is None and len(blocks) < _MOST_STACK_BLOCKS:
            blocks.append(block := Fixed(self.b.alloca(f"[{size} x i8]"), size))
        return block

    def _take_fixed(self, size: int) -> Fixed:
        block = min((f for f in self._fixed if f.is_free), key=lambda f: abs(f.bytes - size), default=None)
        if block is None:
            self._fixed[block := Fixed(self.b.register("ptr"), size)] = self._new_slot()
        block.bytes = max(block.bytes, size)
        return block

    def _new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def _reserve(self, slot: int, size: Reg, result: Reg) -> Reg:
        b = self.b
        b.globals[_RESERVE] = None
        place = b.offset(self.row, "i64", slot * self.stride)
        b.line(f"{result.text} = call ptr @reserve({place}, {size}, {self.room})")
        b.require(b.compare("ne", result, Reg("null", "ptr")), _OUT_OF_MEMORY, [size])
        return result
