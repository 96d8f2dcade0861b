"""Padding the loops of a structured op, and its operands with them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.analysis.padding import find_padding
from transform_dsl.analysis.symbolic import extents, loop_extents
from transform_dsl.dialects import linalg
from transform_dsl.dialects.arith import constant
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.misc import Materialize
from transform_dsl.errors import Refused
from transform_dsl.ir import AffineMap, Const, Dim, Expr, Op, TensorType, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.tensors import emit_cast
from transform_dsl.transforms.layout.layouts import LARGEST_TILE, generic_with
from transform_dsl.transforms.layout.lower import emit_cropped, emit_padded
from transform_dsl.transforms.layout.masks import lengthened_kinds, mask_body

CopyBack = Literal["none", "copy", "materialize"]


class Padded(NamedTuple):
    op: Structured
    pads: list[Op]
    copies: list[Op]


def padded_extents(op: Structured, multiples: Sequence[int] = (), sizes: Sequence[int] = ()) -> dict[int, Expr]:
    """The new trip count of each loop that grows: its `sizes` entry, or its static bound, up to a multiple."""
    if max(len(multiples), len(sizes)) > op.loop_count:
        raise Refused(f"more sizes than the {op.loop_count} loops", op, "give at most one size for each loop")
    if max(multiples, default=0) > LARGEST_TILE:
        raise Refused(f"a multiple is {max(multiples)}", op, f"give multiples of at most {LARGEST_TILE:,}")
    ends, wanted = loop_extents(op), dict[int, Expr]()
    for loop, multiple in enumerate(multiples):
        if multiple and (bound := bounds.upper_bound(ends[loop])) is not None:
            wanted[loop] = Const(max(bound, 0)).ceildiv(multiple) * multiple
        elif multiple and not bounds.is_multiple(ends[loop], multiple):
            wanted[loop] = ends[loop].ceildiv(multiple) * multiple
    for loop, size in enumerate(sizes):
        if size and not bounds.at_most(ends[loop], size):
            raise Refused(f"loop {loop} may be longer than {size}", op, "tile it first, or use `multiple_of`")
        if size:
            wanted[loop] = Const(size)
    # A loop that is known to be full, though its operands' types do not say so, still gains a static size.
    return {loop: end for loop, end in wanted.items() if op.loop_shape[loop] is None or end != ends[loop]}


def pad(
    op: Structured,
    grown: Mapping[int, Expr],
    rw: Rewriter,
    values: Sequence[float | None] = (),
    nofold: Collection[int] = (),
    copy_back: CopyBack = "none",
) -> Padded:
    """Run the `grown` loops to their new ends, and crop the results. `nofold` operands get a pad in any case."""
    _check_operands(op, grown, nofold)
    ends = loop_extents(op)
    longer = [loop for loop, end in grown.items() if not bounds.equal(end, ends[loop])]
    padding = find_padding(op, longer, values)

    rw = rw.before(op)
    mask_body(op, padding, longer, ends, rw)
    new_ends = [grown.get(loop, end) for loop, end in enumerate(ends)]
    operands, pads = list(op.operands), []
    for index, (value, indexing) in enumerate(zip(op.operands, op.maps)):
        if index in nofold or indexing.dims & grown.keys():
            scalar = rw.emit(constant(padding.values[index], value.type.element))
            pads.append(emit_padded(rw, value, _emit_sizes(rw, value, indexing, new_ends, grown), scalar))
            rw.update(pads[-1], nofold=index in nofold)
            # Some named ops want their operands static in the same dims.
            shapes = zip(indexing.results, value.type.shape, pads[-1].type.shape)
            shape = tuple(new if result.dims & grown.keys() else old for result, old, new in shapes)
            operands[index] = emit_cast(rw, pads[-1].result, TensorType(shape, value.type.element))
    kinds = lengthened_kinds(op, longer)
    naming = {} if padding.needs_mask or kinds != list(op.iterators) else {"name": op.name, "options": op.options}
    padded = rw.add(generic_with(op, operands, iterators=kinds, **naming))
    rw.map_loops(op, padded, range(op.loop_count))
    results = [emit_cast(rw, emit_cropped(rw, new, old), old.type) for new, old in zip(padded.results, op.outputs)]
    copies: list[Op] = []
    if copy_back != "none":
        move = linalg.copy if copy_back == "copy" else Materialize
        copies = [rw.add(move(result, init)) for result, init in zip(results, op.outputs)]
    rw.replace(op, [copy.result for copy in copies] or results, successor=padded)
    return Padded(padded, list(pads), copies)


def _check_operands(op: Structured, loops: Collection[int], nofold: Collection[int]) -> None:
    if not set(nofold) <= set(range(len(op.operands))):
        raise Refused(f"{op.name} has operands 0 to {len(op.operands) - 1} only", op)
    for index, (operand, indexing) in enumerate(zip(op.operands, op.maps)):
        growing = [result for result in indexing.results if result.dims & set(loops)]
        if (growing or index in nofold) and (not isinstance(operand.type, TensorType) or operand.type.encoding):
            raise Refused(f"operand {index} is a {operand.type}, which cannot be padded", op)
        for result in growing:
            if not all(isinstance(atom, Dim) and factor > 0 for atom, factor in result.linear().terms.items()):
                cause = f"operand {index} is indexed by {result}, which padding at the high end does not cover"
                raise Refused(cause, op, "pad only loops that appear in sums with positive factors")


def _emit_sizes(
    rw: Rewriter, value: Value, indexing: AffineMap, ends: Sequence[Expr], grown: Collection[int]
) -> list[Expr]:
    """The shape that an operand needs for the longer loops. One behind a window may be large enough already."""
    sizes = extents(value)
    for dim, (result, last) in enumerate(zip(indexing.results, indexing.apply([end - 1 for end in ends]))):
        if result.dims & set(grown):
            needed = (last + 1).simplified()
            sizes[dim] = needed if isinstance(result, Dim) else bounds.maximum(needed, sizes[dim])
    return sizes
