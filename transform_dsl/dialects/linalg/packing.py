"""linalg.pack and linalg.unpack."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.dialects.arith import constant_int
from transform_dsl.dialects.shapes import verify_dims, verify_permutation, verify_same_element, verify_shape
from transform_dsl.errors import Unsupported
from transform_dsl.ir import MemRefType, Role, ScalarType, Size, SizeOf, TensorType, Value, shape_of
from transform_dsl.ir.effects import CHECKED
from transform_dsl.ir.fields import mixed, operand, optional_operand, prop
from transform_dsl.ir.requirements import Requirements, at_most, equal, same_sizes
from transform_dsl.syntax import TextOp, spellings

_LAYOUT = (
    "{? outer_dims_perm = {outer_perm}?} inner_dims_pos = {tiled_dims} inner_tiles = [{tiles}]"
    " into {dest}{attrs} : {source.type} -> {dest.type}"
)


class Relayout(TextOp):
    """A move between a plain layout and a tiled one. The destination gives the shape only."""

    effects = CHECKED

    source: Value = operand(TensorType | MemRefType)
    dest: Value = operand(TensorType | MemRefType, role=Role.DEST)

    @property
    def plain(self) -> Value:
        return self.source if isinstance(self, Pack) else self.dest

    @property
    def packed(self) -> Value:
        return self.dest if isinstance(self, Pack) else self.source

    @property
    def verify_reads_context(self) -> bool:  # type: ignore[override]
        """A tile size that is a value may be a constant."""
        return None in self.props["tiles"]

    @property
    def outer_order(self) -> tuple[int, ...]:
        """For each outer dim of the packed tensor, the dim of the plain tensor that it comes from."""
        return tuple(self.props["outer_perm"] or range(self.plain.type.rank))

    @property
    def loop_count(self) -> int:
        return self.plain.type.rank


class Pack(Relayout, name="linalg.pack"):
    syntax = "{source}{? padding_value({padding} : {padding.type})?}" + _LAYOUT

    padding: Value | None = optional_operand(ScalarType)
    tiles: Sequence[Size] = mixed("static_inner_tiles")
    tiled_dims: Sequence[int] = prop(spellings.Ints("inner_dims_pos"))
    outer_perm: Sequence[int] = prop(spellings.Ints("outer_dims_perm"), default=())  # empty is the identity

    def requirements(self, size_of: SizeOf) -> Requirements:
        yield from _layout_requirements(self, size_of)
        for dim, tile in zip(self.tiled_dims, self.tiles) if self.padding is None else ():
            covered = size_of(self.dest, self.outer_order.index(dim)) * size_of(tile)
            yield equal(size_of(self.source, dim), covered, "without a padding value, its tiles must be whole")

    def verify(self) -> None:
        _verify_layout(self)
        if self.padding is not None:
            verify_same_element(self, self.padding.type, self.source.type)
            return
        for dim, tile in zip(self.tiled_dims, self.tiles):
            size = self.source.type.shape[dim]
            divisor = constant_int(tile) or self.dest.type.shape[self.outer_order.index(dim)]
            if size and divisor and size % divisor:
                raise self.invalid(f"does not split dim {dim}, of size {size}, into whole tiles", "add a padding_value")


class Unpack(Relayout, name="linalg.unpack"):
    syntax = "{source}" + _LAYOUT

    tiles: Sequence[Size] = mixed("static_inner_tiles")
    tiled_dims: Sequence[int] = prop(spellings.Ints("inner_dims_pos"))
    outer_perm: Sequence[int] = prop(spellings.Ints("outer_dims_perm"), default=())

    def requirements(self, size_of: SizeOf) -> Requirements:
        return _layout_requirements(self, size_of)

    def verify(self) -> None:
        _verify_layout(self)


def _layout_requirements(op: Pack | Unpack, size_of: SizeOf) -> Requirements:
    plain, packed = shape_of(op.plain, size_of), shape_of(op.packed, size_of)
    tiles = dict(zip(op.tiled_dims, map(size_of, op.tiles)))
    yield from (at_most(1, tile, "a tile size must be positive") for tile in tiles.values())
    yield from same_sizes(packed[len(plain) :], tiles.values())
    for count, dim in zip(packed, op.outer_order):
        if dim in tiles:
            yield at_most(plain[dim], count * tiles[dim], "its tiles must cover the plain tensor")
            yield equal(count, plain[dim].ceildiv(tiles[dim]), "it has no spare tiles").usually()
        else:
            yield from same_sizes([count], [plain[dim]])


def _verify_layout(op: Pack | Unpack) -> None:
    plain, packed = op.plain.type, op.packed.type
    if MemRefType in (type(plain), type(packed)):  # valid after MLIR 22
        raise Unsupported(f"{op.name} on memrefs is not supported", op.location, "lower it before bufferization")
    verify_same_element(op, plain, packed)
    verify_dims(op, "inner_dims_pos", op.tiled_dims, plain.rank)
    if op.outer_perm:
        verify_permutation(op, "outer_dims_perm", op.outer_perm, plain.rank)
    if len(op.tiles) != len(op.tiled_dims):
        raise op.invalid(f"has {len(op.tiles)} inner_tiles for {len(op.tiled_dims)} inner_dims_pos", "give one each")
    if any(tile is not None and tile <= 0 for tile in map(constant_int, op.tiles)):
        raise op.invalid("has a tile size that is not positive", "use sizes of 1 or more")
    tiles, counts = op.props["tiles"], list(plain.shape)
    for dim, tile in zip(op.tiled_dims, tiles):
        size = counts[dim]
        counts[dim] = None if size is None or tile is None else -(-size // tile)
    verify_shape(op, packed, [*(counts[dim] for dim in op.outer_order), *tiles], exact=False)
    verify_shape(op, packed, [*packed.shape[: plain.rank], *tiles])
