"""Packing the tensors that a structured op's body reads with `tensor.extract`.

An upsampling computes the row and the column that it reads, but takes the channel as it is. With the channels of its
source in the same blocks as its own, it reads whole vectors and gathers nothing.
"""

from __future__ import annotations

from collections.abc import Mapping

from transform_dsl.analysis.symbolic import loop_extents
from transform_dsl.dialects.arith import Arith, Constant, constant_int
from transform_dsl.dialects.linalg import Index, Structured
from transform_dsl.dialects.tensor import Extract
from transform_dsl.ir import Dense, Dim, Size, TensorType, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.bodies import emit_index
from transform_dsl.transforms.layout.layouts import Layout, divides, emit_pack


def _followed_loops(op: Structured, lookup: Extract) -> list[int | None]:
    """For each dim of the source, the loop that runs over just that dim, in order."""
    loops = [_counting_loop(op, index) for index in lookup.indices]
    return [
        loop if loop is not None and size and op.loop_shape[loop] == size and loops.count(loop) == 1 else None
        for loop, size in zip(loops, lookup.source.type.shape)
    ]


def _counting_loop(op: Structured, value: Value) -> int | None:
    """The loop whose position the value is. torch-mlir reads it from a constant range, and wraps it if negative."""
    maker = value.owner
    if isinstance(maker, Index):
        return maker.dim if maker.parent is op.body else None
    if isinstance(maker, Arith) and maker.name == "arith.index_cast" and value.type.element.width >= 32:
        return _counting_loop(op, maker.inputs[0])
    if isinstance(maker, Arith) and maker.name == "arith.select":
        test, kept = maker.inputs[0].owner, maker.inputs[2]
        if isinstance(test, Arith) and test.predicate == "slt" and test.inputs[0] is kept:
            return _counting_loop(op, kept) if constant_int(test.inputs[1]) == 0 else None
    if maker is op.body and value.index < op.input_count:
        table, indexing = op.inputs[value.index].owner, op.maps[value.index]
        loops = [loop for loop in indexing.dims if op.loop_shape[loop] != 1]
        if isinstance(table, Constant) and len(loops) == 1 and indexing.is_plain_in(loops[0]):
            return loops[0] if _is_range(table, op.loop_shape[loops[0]]) else None
    return None


def _is_range(table: Constant, length: int | None) -> bool:
    held, element = table.value, table.result.type.element
    if not isinstance(held, Dense) or element.is_float or element.width < 32:
        return False
    return held.data == b"".join(number.to_bytes(element.byte_size, "little") for number in range(length or 0))


def lookup_layouts(op: Structured, tiles: Mapping[int, Size]) -> list[Layout | None]:
    """For each look-up, the layout of its source that suits these tiles, if they divide their loops."""
    layouts: list[Layout | None] = []
    for lookup in _lookups(op):
        loops, whole = _followed_loops(op, lookup), lookup.source.type
        is_packable = isinstance(whole, TensorType) and not whole.encoding and lookup.source.dominates(op)
        is_fit = is_packable and all(
            loop in loops and isinstance(tile, int) and divides(tile, loop_extents(op)[loop])
            for loop, tile in tiles.items()
        )
        dims = tuple(map(loops.index, tiles)) if is_fit else ()
        layouts.append(Layout(tuple(range(len(loops))), dims, tuple(tiles.values())) if dims else None)
    return layouts


def pack_lookups(packed: Structured, tiled: list[int], layouts: list[Layout | None], rw: Rewriter) -> None:
    """Give the sources the layouts that were chosen before the op was packed along the loops in `tiled`."""
    for lookup, layout in zip(_lookups(packed), layouts, strict=True):
        if layout:
            inside, indices = rw.before(lookup), list(lookup.indices)
            for inner, (dim, loop) in enumerate(zip(layout.dims, tiled), packed.loop_count - len(tiled)):
                indices[dim] = emit_index(inside, Dim(loop))
                indices.append(emit_index(inside, Dim(inner)))
            source, unused = emit_pack(rw.before(packed), lookup.source, layout, None).result, list(lookup.indices)
            rw.replace(lookup, inside.add(Extract(source, indices)))
            rw.erase_dead(unused)


def _lookups(op: Structured) -> list[Extract]:
    return [inner for inner in op.body if isinstance(inner, Extract)]
