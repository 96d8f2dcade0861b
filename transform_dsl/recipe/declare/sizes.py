"""Sizes that depend on the payload, such as `{at_most: 64}` and `{vectors: 2}`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from transform_dsl.analysis.bounds import known_value
from transform_dsl.errors import BadInput
from transform_dsl.ir import Expr, Op, ScalarType, TensorType, VectorType
from transform_dsl.recipe.declare.values import shown

if TYPE_CHECKING:
    from transform_dsl.transforms.tiling.split import Tiles

LARGEST_AMOUNT = 1 << 30
SINGLE_RULES = ("at_most", "balanced")
MULTI_RULES = ("two_sizes", "halving")
_VECTOR_BYTES = {"avx512": 64, "avx2": 32, "neon": 16, "sse": 16}


class MultiSize(int):
    """The largest of several tile sizes, which cover a loop in `stretches`."""

    stretches: Sequence[Tiles]


def lanes_of(op: Op) -> int:
    """How many elements of the op's widest type fill one vector register of this machine."""
    from transform_dsl.native.host import vector_isa

    types = [value.type for value in (*op.operands, *op.results)]
    elements: list[ScalarType] = [type.element for type in types if isinstance(type, TensorType | VectorType)]
    return _VECTOR_BYTES[vector_isa()] // max((element.byte_size for element in elements), default=4)


def _largest_divisor(number: int, limit: int) -> int:
    if number <= limit:
        return max(number, 1)
    small = [divisor for divisor in range(1, min(limit, math.isqrt(number), 1 << 16) + 1) if number % divisor == 0]
    return max(divisor for divisor in (*small, *(number // divisor for divisor in small)) if divisor <= limit)


@dataclass(frozen=True)
class SizeRule:
    """A size as the recipe writes it, before there is an op to work it out for."""

    written: Mapping[str, Any]

    @property
    def name(self) -> str:
        return next(key for key in self.written if key != "multiple_of")

    def check(self) -> None:
        """The schema has checked each key alone."""
        if len(self.written.keys() - {"multiple_of"}) != 1:
            raise BadInput(f"the size {shown(self.written)} needs exactly one rule", fix="write it like {at_most: 64}")
        if "multiple_of" in self.written and self.name in ("vectors", "halving"):
            raise BadInput(f"a size by '{self.name}' takes no 'multiple_of'", fix="remove it")

    def size_for(self, op: Op, extent: Expr) -> int:
        """The size for a loop or dim of the op. If its extent is not a constant, that is the rule's own number."""
        from transform_dsl.transforms.tiling.split import Tiles, halving_sizes, two_sizes

        def amount(value: int | Mapping[str, int]) -> int:
            return value if isinstance(value, int) else value["vectors"] * lanes_of(op)

        if self.name == "vectors":
            return amount(self.written)
        limit, unit = amount(self.written[self.name]), amount(self.written.get("multiple_of", 1))
        units, length = max(limit // unit, 1), known_value(extent)
        if not length or length < 0 or (self.name == "at_most" and length % unit):
            return units * unit
        if self.name == "at_most":
            return _largest_divisor(length // unit, units) * unit
        if self.name == "balanced":
            tile_count = -(-length // (units * unit))
            return -(-length // (tile_count * unit)) * unit
        if self.name == "halving":
            stretches = halving_sizes(length, limit)
        else:
            stretches = [*two_sizes(length, units * unit, unit), Tiles(length % unit, 1)]
        stretches = [tiles for tiles in stretches if tiles.size and tiles.number]
        size = MultiSize(max(tiles.size for tiles in stretches))
        size.stretches = stretches
        return size


def size_for(size: int | SizeRule, op: Op, extent: Expr) -> int:
    """The value of a field that is a number or a rule, for one extent of the op."""
    return size.size_for(op, extent) if isinstance(size, SizeRule) else size
