"""The clean-ups of packs and unpacks that `canonicalize` includes."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import extents
from transform_dsl.dialects import linalg, tensor
from transform_dsl.dialects.arith import constant_int, same_scalar, uniform_constant
from transform_dsl.dialects.linalg import Pack, Relayout, Unpack
from transform_dsl.dialects.misc import Poison
from transform_dsl.dialects.shapes import are_compatible
from transform_dsl.errors import BadInput
from transform_dsl.ir import Block, Op, Size, TensorType, Type, Value
from transform_dsl.rewrite import EDITED, Outcome, Patterns, Rewriter
from transform_dsl.transforms.cleanup.static import sharpen, strip_shape_cast
from transform_dsl.transforms.cleanup.uniform import fill_of
from transform_dsl.transforms.common.slices import emit_slice
from transform_dsl.transforms.common.tensors import emit_cast
from transform_dsl.transforms.layout.layouts import Layout, is_only_reader, padded_dims
from transform_dsl.transforms.layout.lower import emit_cropped


def undone_unpack(op: Pack) -> Unpack | None:
    """The unpack that feeds the pack, if both have one layout. They then cancel, apart from the padding."""
    unpack = op.source.owner
    if not isinstance(unpack, Unpack) or not Layout.of(op).same_as(Layout.of(unpack)):
        return None
    return unpack if are_compatible(unpack.source.type.shape, op.dest.type.shape) else None


def pack_of_unpack(op: Pack, rw: Rewriter) -> Outcome:
    """The pair cancels, unless the pack gives the padding a value."""
    unpack = undone_unpack(op)
    if unpack is None or (op.padding and not isinstance(op.padding.owner, Poison) and padded_dims(op)):
        return None
    return emit_cast(rw, unpack.source, op.dest.type)


def unpack_of_pack(op: Unpack, rw: Rewriter) -> Outcome:
    """The pair cancels if the unpack keeps no padding. Equal types do not show that: dynamic sizes may differ."""
    pack = op.source.owner
    if not isinstance(pack, Pack) or not Layout.of(op).same_as(Layout.of(pack)):
        return None
    kept, given = extents(op.dest), extents(pack.source)
    if not all(bounds.at_most(kept[dim], given[dim]) for dim in padded_dims(pack)):
        return None
    return emit_cast(rw, emit_cropped(rw, pack.source, op.dest), op.dest.type)


def unneeded_padding(op: Pack, rw: Rewriter) -> Outcome:
    if op.padding is None or padded_dims(op):
        return None
    rw.update(op, padding=None)
    return EDITED


def _would_verify(op: Pack | Unpack, types: Sequence[Type], tiles: Sequence[Size]) -> bool:
    source, dest = Block(types).arguments
    trial = op.copy_with(source=source, dest=dest, tiles=tiles)
    try:
        trial.verify()
    except BadInput:
        return False
    finally:
        trial.destroy()
    return True


def static_sizes(op: Pack | Unpack, rw: Rewriter) -> Outcome:
    """Make sizes static: those behind a cast, constant tiles, and untiled sizes that the other operand has."""
    if op.source.type.is_static and op.dest.type.is_static:
        return None
    source, dest, layout = strip_shape_cast(op.source), strip_shape_cast(op.dest), Layout.of(op)
    plain, packed = (list(strip_shape_cast(side).type.shape) for side in (op.plain, op.packed))
    tiles: list[Size] = [constant_int(tile) or tile for tile in layout.tiles]
    for axis, tile in enumerate(tiles, len(plain)):
        if packed[axis] is None and isinstance(tile, int):
            packed[axis] = tile
    for axis, dim in enumerate(layout.order):
        if dim not in layout.dims and None in (plain[dim], packed[axis]):
            plain[dim] = packed[axis] = packed[axis] if plain[dim] is None else plain[dim]
    shapes = (tuple(plain), tuple(packed)) if isinstance(op, Pack) else (tuple(packed), tuple(plain))
    if shapes == (op.source.type.shape, op.dest.type.shape):
        return None
    types = [TensorType(shape, source.type.element) for shape in shapes]
    if not _would_verify(op, types, tiles):
        return None
    source, dest = emit_cast(rw, source, types[0]), emit_cast(rw, dest, types[1])
    return sharpen(op, dest.type, rw, source=source, dest=dest, tiles=tuple(tiles))


def shape_donor(dest: Value) -> Value:
    """A cheaper tensor of the same shape: the destination of the op that computes this one."""
    producer = dest.owner
    return (producer.tied_operand(dest) or dest) if isinstance(producer, linalg.Structured | Relayout) else dest


def computed_destination(op: Unpack, rw: Rewriter) -> Outcome:
    """An unpack overwrites all of its destination, so that need not be computed."""
    if shape_donor(op.dest) is op.dest:
        return None
    rw.update(op, dest=shape_donor(op.dest))
    return EDITED


def slice_of_unpack(op: tensor.ExtractSlice, rw: Rewriter) -> Outcome:
    """Fold a slice that crops the last tiles into the unpack. A cut of an untiled dim moves to its source."""
    unpack = op.source.owner
    if not isinstance(unpack, Unpack) or unpack.parent is not op.parent or op.type.rank != op.source.type.rank:
        return None
    if any(constant_int(offset) != 0 for offset in op.offsets) or any(constant_int(s) != 1 for s in op.strides):
        return None
    layout, sizes, packed = Layout.of(unpack), extents(op.result), extents(unpack.source)
    counts = layout.tile_counts(sizes)
    keeps_tiles = all(bounds.equal(counts[dim], packed[layout.axes(dim)[0]]) for dim in layout.dims)
    crops = any(not bounds.equal(sizes[dim], extents(op.source)[dim]) for dim in layout.dims)
    if not (keeps_tiles and crops and is_only_reader(op, unpack.result)):
        return None
    source = unpack.source
    cut = {axis: sizes[dim] for axis, dim in enumerate(layout.order) if dim not in layout.dims}
    if not all(bounds.equal(size, packed[axis]) for axis, size in cut.items()):
        window = emit_slice(rw, source, [0] * len(packed), [cut.get(axis, size) for axis, size in enumerate(packed)])
        shape = window.type.shape[: len(sizes)] + source.type.shape[len(sizes) :]
        source = emit_cast(rw, window, TensorType(shape, source.type.element))
    cropping = rw.add(unpack.copy_with(source=source, dest=rw.emit(op.copy_with(source=unpack.dest))))
    rw.follow(unpack, cropping)
    return cropping


def _pads_with(op: Pack | Unpack, value: Value) -> bool:
    """Whether any padding that the op adds is `value`."""
    if isinstance(op, Unpack) or op.padding is None:
        return True
    return isinstance(op.padding.owner, Poison) or same_scalar(op.padding, value) or not padded_dims(op)


def relayout_of_splat(op: Pack | Unpack, rw: Rewriter) -> Outcome:
    scalar = uniform_constant(op.source)
    if scalar is None or not op.dest.type.is_static or not _pads_with(op, op.source):
        return None
    return rw.constant(scalar, op.dest.type)


def emit_packed_fill(rw: Rewriter, op: Pack, fill: linalg.Structured) -> Op:
    """A fill in place of the pack of one. It inherits the old fill's handles if that has no other reader."""
    packed = rw.add(linalg.fill(fill.inputs[0], op.dest))
    if is_only_reader(op, fill.result):
        rw.follow(fill, packed)
    return packed


def pack_of_fill(op: Pack, rw: Rewriter) -> Outcome:
    fill = fill_of(op.source)
    return emit_packed_fill(rw, op, fill) if fill and _pads_with(op, fill.inputs[0]) else None


PACK_CANONICAL = Patterns(
    pack_of_unpack,
    unpack_of_pack,
    unneeded_padding,
    static_sizes,
    computed_destination,
    slice_of_unpack,
    relayout_of_splat,
    pack_of_fill,
)
