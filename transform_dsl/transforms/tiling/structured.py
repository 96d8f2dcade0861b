"""Tiling structured ops."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cache

from transform_dsl.analysis import bounds
from transform_dsl.analysis.combiners import merging_kind
from transform_dsl.analysis.symbolic import extent, extents, loop_extents
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.dialects.linalg import Structured
from transform_dsl.errors import Refused
from transform_dsl.ir import ZERO, AffineMap, Binary, Const, Dim, Expr, Value
from transform_dsl.transforms.common.bodies import remap_indices
from transform_dsl.transforms.common.slices import Slicer
from transform_dsl.transforms.tiling.interface import Piece, Tiling


class StructuredTiling(Tiling[Structured]):
    """The tiled op keeps the indexing maps. Each operand's window starts at its map's value at the tile's offsets."""

    def __init__(self, op: Structured) -> None:
        self._is_static = op.is_static
        if self._is_static:
            self._sizes: list[list[Expr]] = []
            trips = loop_extents(op)
        else:
            self._sizes = [[bounds.folded(extent(*source)) for source in sources] for sources in op.loop_sources()]
            # An output's size is preferred to an input's, which makes it easy to prove that the tiles cover the output.
            trips = [next((size for size in sizes if isinstance(size, Const)), sizes[-1]) for sizes in self._sizes]
        super().__init__(op, trips)

    def equal_sizes(self) -> Sequence[Sequence[Expr]]:
        return self._sizes

    def accumulating_dims(self) -> Collection[int]:
        return {dim for indexing in self.op.output_maps for dim in _revisiting_dims(indexing)}

    def reduced_dims(self, output: int) -> list[int]:
        """The accumulating dims of one output."""
        return sorted(_revisiting_dims(self.op.output_maps[output]))

    def check_order(self, visits: Sequence[int]) -> None:
        for output, indexing in enumerate(self.op.output_maps):
            accumulating = _revisiting_dims(indexing)
            order = [dim for dim in visits if dim in accumulating and not bounds.at_most(self.extents[dim], 1)]
            if order != sorted(order) and not merging_kind(self.op, output):
                raise Refused(
                    f"this changes the order in which dims {sorted(set(order))} update result {output} of "
                    f"{self.op.name}, and its body depends on that order",
                    self.op,
                    "keep those dims in order, and tile a later one only if the earlier ones have tiles of 1",
                )

    def check_tile(self, tile: Window) -> None:
        for position, indexing in enumerate(self.op.maps):
            for index in indexing.results:
                if not isinstance(index, Dim) and not _shifts_with_tile(index, tile, cut := set(self.cut_dims(tile))):
                    raise Refused(
                        f"operand {position} of {self.op.name} is indexed by {index}, "
                        "so a tile of it is not a shifted slice",
                        self.op,
                        f"leave dims {sorted(index.dims & cut)} whole; a tiled dim may only be scaled by a positive "
                        "number, or divided by a divisor of its tile size",
                    )

    def result_window(self, index: int, tile: Window) -> Window:
        return self._window(self.op.outputs[index], self.op.output_maps[index], tile)

    def tile_for_result(self, index: int, window: Window) -> Window:
        op = self.op
        tile = self._tile_of(op.outputs[index], op.output_maps[index], window)
        for output, indexing in enumerate(op.output_maps):
            is_read = bool(op.output_arguments[output].uses) and not merging_kind(op, output)
            needed = {dim for index in indexing.results if not isinstance(index, Dim) for dim in index.dims}
            needed |= _revisiting_dims(indexing) if is_read else set()
            if dims := needed.intersection(self.cut_dims(tile)):
                cause = f"{op.name} accumulates result {output} along dims {sorted(dims)}, which the tile cuts"
                raise Refused(cause, op, "leave those dims whole")
        return tile

    def tile_for_operand(self, index: int, window: Window) -> Window:
        return self._tile_of(self.op.operands[index], self.op.maps[index], window)

    def emit(self, tile: Window, dests: Sequence[Value], slicer: Slicer) -> Piece:
        piece = slicer.rw.add(self.op.copy_with(inputs=self.input_tiles(tile, slicer), outputs=dests))
        shift_indices(piece, tile, slicer)
        return Piece(piece, piece.results)

    def input_tiles(self, tile: Window, slicer: Slicer) -> list[Value]:
        return [
            slicer.slice(value, self._window(value, indexing, tile)) if indexing.results else value
            for value, indexing in zip(self.op.inputs, self.op.input_maps)
        ]

    def _window(self, operand: Value, indexing: AffineMap, tile: Window) -> Window:
        if indexing.projected_dims is not None and self._is_static:
            return Window(map(tile.__getitem__, indexing.projected_dims))
        cut, window = set(self.cut_dims(tile)), []
        for index, size in zip(indexing.results, extents(operand)):
            if isinstance(index, Dim) and (index.position in cut or isinstance(tile[index.position].size, Const)):
                window.append(tile[index.position])
            elif index.dims & cut and ZERO not in self.extents:
                window.append(_reach(index, tile, size))
            else:
                window.append(Span(ZERO, size))
        return Window(window)

    def _tile_of(self, operand: Value, indexing: AffineMap, window: Window) -> Window:
        tile = list(Window.spanning(self.extents))
        for dim, (index, span, size) in enumerate(zip(indexing.results, window, extents(operand))):
            if span.is_all_of(size) or (isinstance(index, Dim) and span.is_all_of(self.extents[index.position])):
                continue
            if not isinstance(index, Dim) or sum(index.position in other.dims for other in indexing.results) > 1:
                raise Refused(
                    f"the tile cuts dim {dim} of a tensor that {self.op.name} indexes by {indexing}",
                    self.op,
                    "leave that dim whole",
                )
            tile[index.position] = span
        return Window(tile)


def shift_indices(piece: Structured, tile: Window, slicer: Slicer) -> None:
    """Make `linalg.index` count from the start of the whole op."""
    if piece.index_ops:
        remap_indices(piece, [Dim(dim) + offset for dim, offset in enumerate(tile.offsets)], slicer.rw)


@cache
def _revisiting_dims(indexing: AffineMap) -> frozenset[int]:
    """The loops along which several iterations may write the same element."""
    forms = [list(index.linear().terms) for index in indexing.results]
    determined = {atoms[0].position for atoms in forms if len(atoms) == 1 and isinstance(atoms[0], Dim)}
    return frozenset(range(indexing.dim_count)) - determined


def _shifts_with_tile(index: Expr, tile: Window, cut: Collection[int]) -> bool:
    """Whether index(offsets + point) is index(point) plus a shift that is never negative."""
    for atom, coefficient in index.linear().terms.items():
        match atom:
            case _ if atom.dims.isdisjoint(cut):
                continue
            case Dim() if coefficient > 0:
                continue
            case Binary("floordiv" | "ceildiv" | "mod", numerator, Const(divisor)) if coefficient > 0 and divisor > 0:
                if _shifts_with_tile(numerator, tile, cut) and bounds.is_multiple(_shift(numerator, tile), divisor):
                    continue
        return False
    return True


def _at(index: Expr, point: Sequence[Expr]) -> Expr:
    return AffineMap(len(point), (index,)).apply(point)[0]


def _shift(index: Expr, tile: Window) -> Expr:
    return _at(index, tile.offsets) - _at(index, [ZERO] * len(tile))


def _reach(index: Expr, tile: Window, size: Expr) -> Span:
    """The span of an operand's dim, of the given size, that holds all that the tile reads through `index`."""
    offset, greatest = _shift(index, tile), _greatest(index, tile)
    reach = Span(offset, size - offset if greatest is None else greatest + 1)
    return reach.clamped(size) if any(tile[dim].may_be_empty for dim in index.dims) else reach


def _greatest(index: Expr, tile: Window) -> Expr | None:
    """The greatest value of the index over the tile moved to the origin, if the index is simple enough."""
    terms, constant = index.linear()
    total: Expr = Const(constant)
    for atom, coefficient in terms.items():
        match atom:
            case Dim(position):
                total += (tile[position].size - 1) * max(coefficient, 0)
            case Binary("floordiv", Dim(position), Const(divisor)) if coefficient > 0 and len(terms) == 1:
                total += (tile[position].size - 1) // divisor * coefficient
            case _:
                return None
    return total
