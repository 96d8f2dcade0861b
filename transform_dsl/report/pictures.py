"""SVG pictures of the tilings and packed layouts in a module."""

from __future__ import annotations

from typing import NamedTuple

from transform_dsl.analysis.bounds import upper_bound
from transform_dsl.analysis.work import enclosing_loops, largest_shape
from transform_dsl.dialects import tensor
from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.linalg import Pack, Unpack

_CELLS = 6  # along each side; further tiles are drawn as an ellipsis
_CELL, _MARGIN = 30, 34
_UNKNOWN_TILE_COUNT = 100


class Picture(NamedTuple):
    """A tensor cut into tiles. `order` is the order of a packed layout's outer dims, and empty for a tiling."""

    shape: tuple[int | None, ...]
    tiles: tuple[int | None, ...]  # None: the dim is whole
    order: tuple[int, ...] = ()

    @property
    def caption(self) -> str:
        tiles = _joined(tuple(size if tile is None else tile for size, tile in zip(self.shape, self.tiles)))
        return f"{_joined(self.shape)} {'packed as' if self.order else 'visited in'} {tiles} tiles"

    def svg(self) -> str:
        """A drawing of two dims, preferably tiled ones. Packed tiles are numbered in memory order."""
        by_cut = sorted(range(len(self.shape)), key=lambda dim: (self._count(dim) > 1, self.shape[dim] != 1, dim))
        *above, across = sorted(by_cut[-2:])
        down = above[0] if above else None
        rows, columns = ([(0, 1.0)] if down is None else self._cells(down)), self._cells(across)
        parts = [self._axis(across, f'x="{_MARGIN}" y="{_MARGIN - 10}"')]
        if down is not None:
            parts.append(self._axis(down, f'transform="rotate(90)" x="{_MARGIN}" y="{16 - _MARGIN}"'))
        for y, (row, height) in enumerate(rows):
            for x, (column, width) in enumerate(columns):
                number = self._number({across: column} | ({} if down is None else {down: row}))
                parts.append(_cell(_MARGIN + x * _CELL, _MARGIN + y * _CELL, width, height, number, x + y == 0))
        size = f'width="{_MARGIN + 10 + _CELLS * _CELL}" height="{_MARGIN + max(len(rows), 4) * _CELL + 6}"'
        return f'<svg {size} role="img">{"".join(parts)}</svg>'

    def _count(self, dim: int) -> int:
        size, tile = self.shape[dim], self.tiles[dim]
        return 1 if not tile else _UNKNOWN_TILE_COUNT if size is None else -(-size // tile)

    def _cells(self, dim: int) -> list[tuple[int, float]]:
        """The tiles to draw, and how full each is. An entry that is 0 full stands for the tiles left out."""
        size, tile, count = self.shape[dim], self.tiles[dim], self._count(dim)
        last = (count - 1, size % tile / tile or 1.0 if size and tile else 1.0)
        first = [(index, 1.0) for index in range(min(count, _CELLS) - 1)]
        return [*first, last] if count <= _CELLS else [*first[:-1], (0, 0.0), last]

    def _number(self, position: dict[int, int]) -> str:
        if not self.order or None in self.shape:
            return ""
        number = 0
        for dim in (dim for dim in self.order if dim in position):
            number = number * self._count(dim) + position[dim]
        return str(number)

    def _axis(self, dim: int, place: str) -> str:
        cut = f" by {self.tiles[dim]}" if self.tiles[dim] else ""
        return f'<text class="axis" {place}>dim {dim}: {_joined(self.shape[dim : dim + 1])}{cut}</text>'


def _joined(sizes: tuple[int | None, ...]) -> str:
    return "x".join("?" if size is None else str(size) for size in sizes)


def _cell(x: int, y: int, width: float, height: float, number: str, is_first: bool) -> str:
    centre, side = f'x="{x + _CELL / 2 - 1}" y="{y + _CELL / 2 + 2}"', _CELL - 2
    if not width or not height:
        return f"<text {centre}>&#183;&#183;&#183;</text>"
    kind = "tile first" if is_first else "tile"
    return (
        f'<rect class="spare" x="{x}" y="{y}" width="{side}" height="{side}"/>'
        f'<rect class="{kind}" x="{x}" y="{y}" width="{side * width:.1f}" height="{side * height:.1f}"/>'
        f"<text {centre}>{number}</text>"
    )


def pictures_of(module: Module) -> list[Picture]:
    found = []
    for op in module.walk():
        if isinstance(op, Pack | Unpack):
            shape = tuple(largest_shape(op.plain))
            tiles = dict(zip(op.tiled_dims, map(upper_bound, op.tiles)))
            found.append(Picture(shape, tuple(tiles.get(dim, 1) for dim in range(len(shape))), op.outer_order))
        elif isinstance(op, tensor.ExtractSlice) and enclosing_loops(op):
            shape = tuple(largest_shape(op.source))
            bounds = map(upper_bound, op.sizes)
            found.append(Picture(shape, tuple(None if tile == size else tile for size, tile in zip(shape, bounds))))
    return [picture for picture in dict.fromkeys(found) if any(picture.tiles) and 0 not in picture.shape]
