"""The tiling interface, through which tiling and fusion see every op."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Generic, NamedTuple, TypeVar

from transform_dsl.analysis.windows import Window
from transform_dsl.errors import Refused
from transform_dsl.ir import Expr, Op, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.slices import Slicer
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty

OpT_co = TypeVar("OpT_co", bound=Op, covariant=True)


class Piece(NamedTuple):
    """The op that computes one tile, and the tiles of the results."""

    op: Op
    values: Sequence[Value]


class Tiling(ABC, Generic[OpT_co]):
    """An op as loops with the given `extents`. A tile is a window of those loops.

    Only `destination` and `emit` emit code. The others raise `Refused` for what the op cannot do.
    """

    def __init__(self, op: OpT_co, extents: Sequence[Expr]) -> None:
        self.op = op
        self.extents = extents

    def cut_dims(self, tile: Window) -> list[int]:
        return [dim for dim, span in enumerate(tile) if not span.is_all_of(self.extents[dim])]

    def destination(self, index: int, rw: Rewriter) -> Value:
        """The tensor that a result is written into."""
        result = self.op.results[index]
        return self.op.tied_operand(result) or emit_cast(
            rw, emit_empty(rw, self.extents, result.type.element), result.type
        )

    def accumulating_dims(self) -> Collection[int]:
        """The loops along which several iterations may update one element."""
        return ()

    def equal_sizes(self) -> Sequence[Sequence[Expr]]:
        """Groups of sizes that are equal if the op is valid."""
        return ()

    def check_order(self, visits: Sequence[int]) -> None:
        """Refuse if loops over these dims, outermost first, would compute something else."""

    def check_tile(self, tile: Window) -> None:
        """Refuse if `emit` cannot compute this tile."""

    def result_window(self, index: int, tile: Window) -> Window:
        """The part of a result that the tile writes."""
        return tile

    def tile_for_result(self, index: int, window: Window) -> Window:
        """The tile that computes the final values of exactly this window of a result."""
        return window

    def tile_for_operand(self, index: int, window: Window) -> Window:
        """The tile that reads exactly this window of an operand. The caller's windows must partition the operand."""
        cause = f"{self.op.name} cannot work on a tile of its operand {index}"
        raise Refused(cause, self.op, "leave it outside the loop")

    def joined(self, tiles: Sequence[Window]) -> Window | None:
        """The one tile that does the work of those that `tile_for_operand` gave for several operands, if any."""
        return tiles[0] if len(set(tiles)) == 1 else None

    @abstractmethod
    def emit(self, tile: Window, dests: Sequence[Value], slicer: Slicer) -> Piece:
        """The op on one tile. `dests` are the tile's windows of the destinations."""
