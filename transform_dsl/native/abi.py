"""What the code generator, the linker and the runtime agree on. `abi.h` describes the C interface."""

from __future__ import annotations

import os
from enum import IntEnum, auto
from typing import Literal, NamedTuple

from transform_dsl.errors import Location
from transform_dsl.ir import Op

PAIR = "[2 x i64]"  # the size of a td_tensor or a td_slot, as an LLVM type
MAX_THREADS = 1024
POOL_STACK_BYTES = 16 << 20

CheckKind = Literal["bounds", "shape", "assertion", "undefined", "limit"]


class Field(IntEnum):
    """The 64-bit words of a td_runtime."""

    FAILED_CHECK = 0
    NUMBERS = 1
    CONSTANTS = 4
    SCRATCH = auto()
    MEMORY_LEFT = auto()
    ALLOCATE = auto()
    RESERVE = auto()
    RELEASE = auto()
    PARALLEL_FOR = auto()
    WITH_STACK = auto()


SERVICES = {
    field: f"td_{field.name.lower()}" for field in (Field.RESERVE, Field.RELEASE, Field.PARALLEL_FOR, Field.WITH_STACK)
}


class Check(NamedTuple):
    """A reason for a kernel to stop. `message` has a `{}` for each number that the kernel reports."""

    kind: CheckKind
    op: Op | None
    message: str
    location: Location | None = None  # of the op, where that is no longer at hand

    def without_op(self) -> Check:
        """The check as a library records it: the op is named in the message, and its file has no folder."""
        if self.op is None:
            return self
        place = next((op.location for op in (self.op, *self.op.ancestors()) if op.location), None)
        place = place and place._replace(file=os.path.basename(place.file))
        return Check(self.kind, None, f"{self.op.name} {self.message}", place)


class Generated(NamedTuple):
    """A td_kernel as LLVM IR, and what its td_runtime must hold."""

    text: str
    checks: list[Check]
    constants: list[bytes]
    slot_count: int
    written: list[int]  # the positions of the memref arguments that it may write


class Target(NamedTuple):
    """A processor to generate code for."""

    triple: str
    cpu: str
    features: str  # "+avx2,-avx512f,..."
    optimize: bool = True

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def lanes(self) -> int:
        """How many 32-bit elements a vector register holds."""
        return 16 if self.has("avx512f") else 8 if self.has("avx") else 4

    @property
    def has_f16(self) -> bool:
        """Whether it converts between f16 and f32. Every AArch64 processor does."""
        return self.has("f16c") or not self.is_x86
