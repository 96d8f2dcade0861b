"""Vectors at run time: arrays that say, for each element, which lane of which register holds it.

Broadcasts, transposes, reshapes and slices only rearrange such an array. Shuffles are emitted when an
instruction needs its operands in *pieces*: the rows of the vector, cut to the width of a register.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from transform_dsl.native.codegen.builder import Builder
from transform_dsl.native.codegen.registers import Reg

Lanes: TypeAlias = NDArray[np.int64]  # register number * _SPAN + lane

_SPAN = 64  # the most lanes that a register has
_ANY = -1


def register_width(count: int) -> int:
    """Registers have a power of two of lanes; other widths make LLVM fall back to scalars."""
    return 1 << (count - 1).bit_length()


def row_length(shape: Sequence[int]) -> int:
    return next((size for size in reversed(shape) if size != 1), 1)


class Registers:
    def __init__(self, b: Builder) -> None:
        self.b = b
        self.width = b.target.lanes
        self._all: list[Reg] = []
        self._numbers: dict[Reg, int] = {}

    def cuts(self, length: int, width: int | None = None) -> list[tuple[int, int]]:
        """The start and count of each piece of a row."""
        width = width or self.width
        return [(start, min(width, length - start)) for start in range(0, length, width)]

    def scalar(self, reg: Reg) -> Lanes:
        return np.array(self._first_lane(reg))

    def lanes(self, reg: Reg, count: int) -> range:
        first = self._first_lane(reg)
        return range(first, first + count)

    def counts(self, shape: Sequence[int]) -> list[int]:
        """How many elements each piece of a vector has."""
        length = row_length(shape)
        return [count for _, count in self.cuts(length)] * (math.prod(shape) // length)

    def join(self, pieces: Sequence[Reg], shape: Sequence[int]) -> Lanes:
        flat = [lane for piece, count in zip(pieces, self.counts(shape)) for lane in self.lanes(piece, count)]
        return np.array(flat).reshape(shape)

    def split(self, vector: Lanes) -> list[Reg]:
        length = row_length(vector.shape)
        cuts, rows = self.cuts(length), vector.reshape(-1, length).tolist()
        return self.gather([row[start : start + count] for row in rows for start, count in cuts])

    def map(self, function: Callable[..., Reg], *vectors: Lanes) -> Lanes:
        """Apply a lanewise function to vectors that broadcast to one shape."""
        spread = np.broadcast_arrays(*vectors)
        return self.join([function(*pieces) for pieces in zip(*map(self.split, spread))], spread[0].shape)

    def gather(self, groups: Sequence[Sequence[int]]) -> list[Reg]:
        """A register for each group of lanes, with them in order from lane 0."""
        made: dict[int, Reg] = {}
        scattered: dict[tuple[int, ...], list[int]] = {}
        for position, group in enumerate(groups):
            numbers = tuple(sorted({lane // _SPAN for lane in group}))
            if len(numbers) > 2 and all(self._all[number].lanes > 1 for number in numbers):
                scattered.setdefault(numbers, []).append(position)
            else:
                made[position] = self._pick(group, numbers)
        for numbers, positions in scattered.items():
            made.update(zip(positions, self._interleave([groups[p] for p in positions], numbers)))
        return [made[position] for position in range(len(groups))]

    def _first_lane(self, reg: Reg) -> int:
        if reg not in self._numbers:
            self._numbers[reg] = len(self._all)
            self._all.append(reg)
        return self._numbers[reg] * _SPAN

    def _interleave(self, groups: list[Sequence[int]], numbers: tuple[int, ...]) -> list[Reg]:
        """Gather from many registers, half at a time. The groups share shuffles, so a transpose takes n log n."""
        if columns := self._columns(groups):
            return columns
        moved = [list(group) for group in groups]
        middle = len(numbers) // 2
        for half in (set(numbers[:middle]), set(numbers[middle:])):
            staged: list[list[int]] = [[]]
            moves = []
            for target, group in zip(moved, groups):
                wanted = [i for i, lane in enumerate(group) if lane // _SPAN in half]
                if len(staged[-1]) + len(wanted) > max(self.width, len(group)):
                    staged.append([])
                moves += [(target, i, len(staged) - 1, len(staged[-1]) + k) for k, i in enumerate(wanted)]
                staged[-1] += [group[i] for i in wanted]
            firsts = [self._first_lane(reg) for reg in self.gather(staged)]
            for target, i, stage, lane in moves:
                target[i] = firsts[stage] + lane
        return self.gather(moved)

    def _columns(self, groups: list[Sequence[int]]) -> list[Reg] | None:
        """The groups, if each is one lane of the same square of registers.

        Every shuffle here is one instruction, and only the last ones cross the 128-bit blocks of a register.
        """
        numbers, width = [lane // _SPAN for lane in groups[0]], len(groups[0])
        rows = [self._all[number] for number in numbers]
        if width < 4 or width.bit_count() > 1 or any((row.lanes, row.bits) != (width, 32) for row in rows):
            return None
        if any(list(group) != [number * _SPAN + group[0] % _SPAN for number in numbers] for group in groups):
            return None
        lanes = np.arange(2 * width).reshape(2, width)
        for distance in (1 << power for power in range(width.bit_length() - 1)):
            # Two registers trade runs of `distance` lanes: the first gets the low ones, the other the high ones.
            # Single lanes are traded two at a time, which leaves columns 1 and 2 of each four in each other's place.
            picks = lanes.reshape(2, -1, 2, 2 if distance == 1 else 1, distance).transpose(2, 1, 3, 0, 4).reshape(2, -1)
            rows = [
                self.b.shuffle(picks[int(i & distance > 0)].tolist(), rows[i & ~distance], rows[i | distance])
                for i in range(width)
            ]
        return [rows[column & ~3 | (0, 2, 1, 3)[column & 3]] for column in (group[0] % _SPAN for group in groups)]

    def _pick(self, group: Sequence[int], numbers: Sequence[int]) -> Reg:
        b, width = self.b, register_width(len(group))
        first = self._all[numbers[0]]
        if len(set(group)) == 1:
            lane = group[0] % _SPAN
            return (
                b.shuffle([lane] * width, first)
                if min(first.lanes, width) > 1
                else b.splat(b.extract(first, lane), width)
            )
        sources = [self._all[number] for number in numbers]
        if len(sources) > 2 or any(source.lanes == 1 for source in sources):
            result = Reg("zeroinitializer", first.element, width)
            for position, lane in enumerate(group):
                result = b.insert(result, b.extract(self._all[lane // _SPAN], lane % _SPAN), position)
            return result
        common = max(source.lanes for source in sources)
        picks = [lane % _SPAN + (0 if lane // _SPAN == numbers[0] else common) for lane in group]
        if first.lanes == width and picks == list(range(len(group))):
            return first
        widened = (self.widened(source, common) for source in sources)
        return b.shuffle(picks + [_ANY] * (width - len(group)), *widened)

    def widened(self, reg: Reg, width: int) -> Reg:
        """With more lanes, which are unspecified."""
        return reg if reg.lanes == width else self.b.shuffle([*range(reg.lanes), *[_ANY] * (width - reg.lanes)], reg)
