"""Padding the loops of a structured op, and its operands with them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.analysis.padding import find_padding
from transform_dsl.analysis.symbolic import extents, loop_extents
from transform_dsl.dialects import linalg
from transform_dsl.dialects.bufferization import Materialize
from transform_dsl.dialects.linalg import Structured
from transform_dsl.errors import Refused
from transform_dsl.ir import AffineMap, Const, Dim, Expr, Op, TensorType, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.rebuild import emit_rebuilt
from transform_dsl.transforms.common.tensors import emit_cast
from transform_dsl.transforms.layout.lower import emit_cropped, emit_padded
from transform_dsl.transforms.layout.masks import lengthened_kinds, mask_body
from transform_dsl.transforms.layout.pack import check_operands, check_sizes

CopyBack = Literal["none", "copy", "materialize"]


class Padded(NamedTuple):
    op: Structured
    pads: list[Op]
    copies: list[Op]


def padded_extents(op: Structured, multiples: Sequence[int] = (), sizes: Sequence[int] = ()) -> dict[int, Expr]:
    """The new trip count of each loop that grows: its entry in `sizes`, or its upper bound rounded up to a multiple."""
    check_sizes(op, multiples)
    check_sizes(op, sizes, largest=None)
    ends, wanted = loop_extents(op), dict[int, Expr]()
    for loop, multiple in enumerate(multiples):
        if multiple and (bound := bounds.upper_bound(ends[loop])) is not None:
            wanted[loop] = Const(max(bound, 0)).ceildiv(multiple) * multiple
        elif multiple and not bounds.is_multiple(ends[loop], multiple):
            wanted[loop] = ends[loop].ceildiv(multiple) * multiple
    for loop, size in enumerate(sizes):
        if size and not bounds.at_most(ends[loop], size):
            raise Refused(
                f"loop {loop} of {op.name} may be longer than {size}", op, "tile it first, or use `multiple_of`"
            )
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
    _check_paddable(op, grown, nofold)
    ends = loop_extents(op)
    longer = [loop for loop, end in grown.items() if not bounds.equal(end, ends[loop])]
    padding = find_padding(op, longer, values)

    rw = rw.before(op)
    mask_body(op, padding, longer, rw)
    new_ends = [grown.get(loop, end) for loop, end in enumerate(ends)]
    operands, pads = list(op.operands), []
    for index, (value, indexing) in enumerate(zip(op.operands, op.maps)):
        if index in nofold or indexing.dims & grown.keys():
            scalar = rw.constant(padding.values[index], value.type.element)
            pads.append(emit_padded(rw, value, _needed_shape(value, indexing, new_ends, grown), scalar))
            rw.update(pads[-1], nofold=index in nofold)
            # Some named ops want their operands static in the same dims.
            shapes = zip(indexing.results, value.type.shape, pads[-1].type.shape)
            shape = tuple(new if result.dims & grown.keys() else old for result, old, new in shapes)
            operands[index] = emit_cast(rw, pads[-1].result, TensorType(shape, value.type.element))
    kinds = lengthened_kinds(op, longer)
    keeps_name = not padding.needs_mask and kinds == list(op.iterators)
    padded = emit_rebuilt(rw, op, operands, keeps_name=keeps_name, iterators=kinds)
    results = [emit_cast(rw, emit_cropped(rw, new, old), old.type) for new, old in zip(padded.results, op.outputs)]
    copies: list[Op] = []
    if copy_back != "none":
        move = linalg.copy if copy_back == "copy" else Materialize
        copies = [rw.add(move(result, init)) for result, init in zip(results, op.outputs)]
    rw.replace(op, [copy.result for copy in copies] or results, successor=padded)
    return Padded(padded, list(pads), copies)


def _check_paddable(op: Structured, loops: Collection[int], nofold: Collection[int]) -> None:
    check_operands(op, nofold)
    for index, (operand, indexing) in enumerate(zip(op.operands, op.maps)):
        growing = [result for result in indexing.results if result.dims & set(loops)]
        if (growing or index in nofold) and (not isinstance(operand.type, TensorType) or operand.type.encoding):
            cause = f"operand {index} of {op.name} is a {operand.type}, which cannot be padded"
            raise Refused(cause, op, "pad only dims that do not index it")
        for result in growing:
            if not all(isinstance(atom, Dim) and factor > 0 for atom, factor in result.linear().terms.items()):
                cause = f"{op.name} indexes operand {index} by {result}, which padding at the high end does not cover"
                raise Refused(cause, op, "pad only loops that appear in sums with positive factors")


def _needed_shape(value: Value, indexing: AffineMap, ends: Sequence[Expr], grown: Collection[int]) -> list[Expr]:
    """The shape that an operand needs for the longer loops. A convolution's image may be large enough already."""
    sizes = extents(value)
    for dim, (result, last) in enumerate(zip(indexing.results, indexing.apply([end - 1 for end in ends]))):
        if result.dims & set(grown):
            sizes[dim] = last + 1 if isinstance(result, Dim) else bounds.maximum(last + 1, sizes[dim])
    return sizes
