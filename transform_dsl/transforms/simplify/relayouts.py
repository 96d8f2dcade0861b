"""Giving the operands of one op another layout: a transposed operand, or tiles around a matrix product."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis.symbolic import loop_extents
from transform_dsl.dialects.linalg import Structured
from transform_dsl.errors import Refused
from transform_dsl.ir import AffineMap, Op, Size, TensorType, inverse_permutation
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.rebuild import emit_rebuilt
from transform_dsl.transforms.common.sizes import emit_size
from transform_dsl.transforms.layout.canonical import shape_donor
from transform_dsl.transforms.layout.layouts import permuted
from transform_dsl.transforms.layout.lower import emit_transpose, emit_transposed
from transform_dsl.transforms.layout.pack import Packed, check_operands, pack
from transform_dsl.transforms.simplify.specialize import try_specialize
from transform_dsl.transforms.tiling.generalize import interchange


def transpose_operand(op: Structured, index: int, order: Sequence[int], rw: Rewriter) -> tuple[Structured, Op]:
    """The op on a transposed copy of an operand, and that transpose. With no `order`, the last two dims swap."""
    (index,) = check_operands(op, [index])
    old, rank = op.operands[index], op.operands[index].type.rank
    if rank < 2 or (isinstance(old.type, TensorType) and old.type.encoding):
        cause = f"operand {index} of {op.name} is a {old.type}, which cannot be transposed"
        raise Refused(cause, op, "pick an operand of rank 2 or more")
    order = order or [*range(rank - 2), rank - 1, rank - 2]
    if sorted(order) != list(range(rank)):
        cause = f"{list(order)} is not an order of the {rank} dims of operand {index} of {op.name}"
        raise Refused(cause, op, f"list each of {list(range(rank))} once")
    rw, operands, maps = rw.before(op), list(op.operands), list(op.maps)
    transpose = emit_transposed(rw, old, order)
    operands[index], maps[index] = transpose.result, AffineMap(op.loop_count, permuted(maps[index].results, order))
    new = emit_rebuilt(rw, op, operands, maps)
    results = list(new.results)
    if (output := index - op.input_count) >= 0:
        results[output] = emit_transpose(rw, results[output], shape_donor(old), inverse_permutation(order)).result
    rw.replace(op, results, successor=new)
    return new if op.is_generic else try_specialize(new, rw, op.name) or new, transpose


def pack_matmul(
    op: Structured, loops: Sequence[int], sizes: Sequence[Size], multiples: Sequence[int], rw: Rewriter
) -> Packed:
    """Make the loops the op's last, in that order, and pack them.

    A loop that has a multiple in place of a size becomes one tile, padded to that multiple.
    """
    with rw.transaction():
        op = interchange(op, [*(loop for loop in range(op.loop_count) if loop not in loops), *loops], rw)
        tiles = [
            emit_size(rw.before(op), extent.ceildiv(multiple) * multiple) if multiple else size
            for size, multiple, extent in zip(sizes, multiples, loop_extents(op)[-len(loops) :])
        ]
        return pack(op, [*[0] * (op.loop_count - len(loops)), *tiles], rw)
