"""The processor as the cost model sees it, and the cost of a register tile.

The figures go by the family of vector instructions alone, so that a recipe is the same on all machines of a family.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from transform_dsl.native.host import vector_isa

_FMAS_PER_CYCLE, _LOADS_PER_CYCLE = 2, 1.75  # as sustained
_FMA_LATENCY = 4  # cycles


def power_of_two(most: int) -> int:
    """The greatest one up to `most`, and at least 1."""
    return 1 << max(most, 1).bit_length() - 1


class Processor(NamedTuple):
    name: str
    registers: int
    vector_bytes: int
    l1_bytes: int
    l2_bytes: int
    l2_bytes_per_cycle: float  # what a stream sustains

    def lanes(self, element_bytes: int) -> int:
        return max(1, self.vector_bytes // element_bytes)

    def register_tiles(self) -> Iterator[tuple[int, int]]:
        """Rows and vectors such that the accumulators, one row of B and one element of A fit in the registers."""
        for vectors in range(1, self.registers // 2):
            yield from ((rows, vectors) for rows in range(1, (self.registers - vectors - 1) // vectors + 1))

    def step_cycles(self, rows: int, vectors: int) -> float:
        """Of one step of a register tile's reduction. Its row of B comes from the second-level cache."""
        loading = (rows + vectors) / _LOADS_PER_CYCLE
        streaming = vectors * self.vector_bytes / self.l2_bytes_per_cycle
        # Of two tiles that are bound by their multiply-adds, the one that moves less has more slack.
        return max(rows * vectors / _FMAS_PER_CYCLE, _FMA_LATENCY, loading, streaming) + (loading + streaming) / 16

    def tile_cycles(self, rows: int, vectors: int, height: int, width: int) -> float:
        """Of one step for `height` rows of `width` vectors. Rows are balanced, and the last panel is padded."""
        size = -(-height // -(-height // rows))
        whole, rest = divmod(height, size)
        column = whole * self.step_cycles(size, vectors) + (self.step_cycles(rest, vectors) if rest else 0)
        return -(-width // vectors) * column

    def best_tile(self, height: int, width: int) -> tuple[int, int]:
        """The rows and vectors of the cheapest register tile for `height` rows of `width` vectors."""
        return min(
            self.register_tiles(), key=lambda tile: (self.tile_cycles(tile[0], tile[1], height, width), -tile[0])
        )


_PROCESSORS = {
    "sse": Processor("x86-64 with SSE", 16, 16, 32 << 10, 256 << 10, 12),
    "avx2": Processor("x86-64 with AVX2", 16, 32, 32 << 10, 512 << 10, 16),
    "avx512": Processor("x86-64 with AVX-512", 32, 64, 32 << 10, 1 << 20, 24),
    "neon": Processor("AArch64 with NEON", 32, 16, 64 << 10, 512 << 10, 14),
}


def target_processor() -> Processor:
    return _PROCESSORS[vector_isa()]
