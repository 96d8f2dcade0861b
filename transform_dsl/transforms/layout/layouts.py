"""A packed layout as a value, and the packs and unpacks that convert to and from it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import expression, extent, extents
from transform_dsl.dialects import tensor
from transform_dsl.dialects.linalg import Pack, Relayout, Structured, Unpack
from transform_dsl.ir import Const, Expr, Op, Role, Size, Type, Use, Value, tensor_type
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.sizes import emit_value
from transform_dsl.transforms.common.tensors import emit_cast

T = TypeVar("T")


class Layout(NamedTuple):
    """How a plain tensor is packed: an outer dim for each of its dims, in `order`, then a tile for each of `dims`.

    Layout((1, 0), (0,), (4,)) packs an 8x6 tensor as 6x2x4.
    """

    order: tuple[int, ...]
    dims: tuple[int, ...]
    tiles: tuple[Size, ...]

    @staticmethod
    def of(op: Pack | Unpack) -> Layout:
        return Layout(op.outer_order, tuple(op.tiled_dims), tuple(op.tiles))

    @property
    def tile_of(self) -> dict[int, Size]:
        return dict(zip(self.dims, self.tiles))

    @property
    def outer_perm(self) -> tuple[int, ...]:
        """The order as a pack's `outer_dims_perm`, which is empty for the identity."""
        return () if list(self.order) == sorted(self.order) else self.order

    @property
    def is_plain(self) -> bool:
        return not self.dims and not self.outer_perm

    def __str__(self) -> str:
        tiles = ", ".join(str(tile) if isinstance(tile, int) else "?" for tile in self.tiles)
        order = f" in outer order {list(self.order)}" if self.outer_perm else ""
        return f"tiles [{tiles}] on dims {list(self.dims)}{order}"

    def same_as(self, other: Layout) -> bool:
        same_dims = (self.order, self.dims) == (other.order, other.dims)
        return same_dims and bounds.all_equal(self.tiles, other.tiles)

    def axes(self, dim: int) -> tuple[int, int]:
        """The outer and inner dims of the packed tensor into which a tiled dim is split."""
        return self.order.index(dim), len(self.order) + self.dims.index(dim)

    def _axes_of(self, dim: int) -> Sequence[int]:
        return self.axes(dim) if dim in self.dims else [self.order.index(dim)]

    @property
    def split_axes(self) -> list[int]:
        """The dims of the packed tensor, in the order that has each tile right after its outer dim."""
        return [axis for dim in range(len(self.order)) for axis in self._axes_of(dim)]

    def whole_tiles(self, packed: Sequence[int]) -> list[int]:
        """The plain shape, padding included, that a packed shape holds."""
        return [math.prod(permuted(packed, self._axes_of(dim))) for dim in range(len(self.order))]

    def tile_counts(self, plain: Sequence[Expr]) -> list[Expr]:
        """For each plain dim, the size of its outer dim."""
        tiles = self.tile_of
        return [size.ceildiv(expression(tiles[dim])) if dim in tiles else size for dim, size in enumerate(plain)]

    def transposed(self, outer: Sequence[int], inner: Sequence[int]) -> Layout:
        """The layout after a transpose of the packed tensor's outer dims and of its tile dims."""
        return Layout(permuted(self.order, outer), permuted(self.dims, inner), permuted(self.tiles, inner))

    def renamed(self, new_dim: Sequence[int]) -> Layout:
        """The same packed tensor, for a plain tensor that has dim d at `new_dim[d]`."""
        return Layout(permuted(new_dim, self.order), permuted(new_dim, self.dims), self.tiles)


def permuted(items: Sequence[T], positions: Sequence[int]) -> tuple[T, ...]:
    return tuple([items[position] for position in positions])


def divides(tile: Size, size: Expr) -> bool:
    if isinstance(tile, int) and isinstance(size, Const) and tile > 0:
        return size.value % tile == 0
    known = expression(tile)
    if isinstance(known, Const) and known.value > 0:
        return bounds.is_multiple(size, known.value)
    return bounds.equal(size, tile)


def padded_dims(pack: Pack) -> list[int]:
    """The dims along which the pack may add padding. A pack without a padding value adds none."""
    tiles = zip(pack.tiled_dims, pack.tiles) if pack.padding else ()
    return [dim for dim, tile in tiles if not divides(tile, extent(pack.source, dim))]


def readers(value: Value) -> Iterator[Use]:
    """The uses that read the tensor's elements. A pack or unpack needs only the shape of its destination."""
    for use in value.each_use():
        if (role := use.role) is not Role.SHAPE and not (role is Role.DEST and isinstance(use.user, Relayout)):
            yield use


def is_only_reader(op: Op, value: Value) -> bool:
    return all(user is op for user, _ in readers(value))


def emit_packed_empty(rw: Rewriter, plain: Value, layout: Layout) -> Value:
    """An undefined tensor of the shape that `plain` has once packed."""
    if plain.type.is_static and Value not in map(type, layout.tiles):
        return rw.emit(tensor.Empty(_static_packed_type(plain.type, layout)))
    counts = permuted(layout.tile_counts(extents(plain)), layout.order)
    outer = [size.value if isinstance(size, Const) else emit_value(rw, size) for size in counts]
    sizes = [*outer, *layout.tiles]
    return rw.emit(tensor.Empty(tensor_type(sizes, plain.type.element), [s for s in sizes if isinstance(s, Value)]))


@lru_cache(maxsize=256)
def _static_packed_type(plain: Type, layout: Layout) -> Type:
    counts = layout.tile_counts([Const(size) for size in plain.static_shape])
    return tensor_type([*(counts[dim].evaluate(()) for dim in layout.order), *layout.tiles], plain.element)


def emit_pack(rw: Rewriter, source: Value, layout: Layout, padding: Value | None) -> Pack:
    dest = emit_packed_empty(rw, source, layout)
    return rw.add(Pack(source, dest, padding, layout.tiles, layout.dims, layout.outer_perm))


def emit_unpack(rw: Rewriter, source: Value, dest: Value, layout: Layout) -> Unpack:
    """The source is cast if need be, since a tile dim must be static exactly where its tile is."""
    type = tensor_type([*source.type.shape[: len(layout.order)], *layout.tiles], source.type.element)
    return rw.add(Unpack(emit_cast(rw, source, type), dest, layout.tiles, layout.dims, layout.outer_perm))


def transposition(op: Structured) -> tuple[int, ...] | None:
    """If the op only transposes its input: for each dim of the result, the dim of the input that it is."""
    if op.input_count != 1 or len(op.outputs) != 1 or op.body.first is not op.body.last:
        return None
    if op.body.yielded != op.body.arguments[:1] or not all(indexing.is_permutation for indexing in op.maps):
        return None
    source, result = (indexing.positions for indexing in op.maps)
    return tuple(map(source.index, result)) if op.inputs[0].type != op.inputs[0].type.element else None


def is_relayout(op: Op) -> bool:
    """Whether it is a pack, an unpack or a transpose."""
    return isinstance(op, Relayout) or (isinstance(op, Structured) and transposition(op) is not None)
