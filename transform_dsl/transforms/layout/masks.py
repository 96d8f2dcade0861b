"""Masking a structured op's body in the iterations that padding adds."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import reduce

from transform_dsl.analysis.combiners import match_combiner
from transform_dsl.analysis.padding import Padding
from transform_dsl.analysis.symbolic import loop_extents
from transform_dsl.dialects import tensor
from transform_dsl.dialects.arith import lanewise
from transform_dsl.dialects.linalg import IteratorKind, Structured
from transform_dsl.dialects.scalar_ops import neutral_element
from transform_dsl.ir import Dim, Expr, Scalar, Use, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.bodies import emit_index
from transform_dsl.transforms.common.sizes import emit_value


def emit_is_real(op: Structured, ends: Mapping[Expr, Expr], rw: Rewriter) -> Value:
    """An i1 at the start of the body, true where each index expression is below its end: that is, not in padding."""
    inside = rw.at_start(op.body)
    below = [
        inside.emit(lanewise("arith.cmpi", emit_index(inside, index), emit_value(rw.before(op), end), predicate="slt"))
        for index, end in ends.items()
    ]
    return reduce(lambda left, right: inside.emit(lanewise("arith.andi", left, right)), below)


def select_operand(use: Use, is_real: Value, otherwise: Value | Scalar | int, rw: Rewriter) -> None:
    """Replace an operand in the body by `otherwise` in the iterations that padding adds."""
    rw, value = rw.before(use.user), use.value
    other = otherwise if isinstance(otherwise, Value) else rw.constant(otherwise, value.type)
    rw.set_operand(*use, rw.emit(lanewise("arith.select", is_real, value, other)))


def mask_body(op: Structured, padding: Padding, loops: Sequence[int], rw: Rewriter) -> None:
    """Apply the masks and guards that `padding` asks for."""
    if not padding.needs_mask:
        return
    ends = loop_extents(op)
    is_real = emit_is_real(op, {Dim(loop): ends[loop] for loop in loops}, rw)
    for hazard in padding.guarded:
        for use in hazard.operand_uses()[1:]:  # the indices of an extract, or a divisor
            select_operand(use, is_real, 0 if isinstance(hazard, tensor.Extract) else 1, rw)
    for output in padding.masked:
        combiner = match_combiner(op, output)
        if combiner and not (combiner.op.assumes_finite and combiner.kind not in ("add", "mul")):
            # Masking the term leaves a reduction that later steps still recognise.
            neutral = neutral_element(combiner.kind, combiner.term.type.element)
            select_operand(Use(combiner.op, combiner.op.operands.index(combiner.term)), is_real, neutral, rw)
        else:
            select_operand(Use(op.body.terminator, output), is_real, op.output_arguments[output], rw)
    rw.note("padding is masked in the body, since no padding value leaves the result as it is", op)


def lengthened_kinds(op: Structured, loops: Collection[int]) -> list[IteratorKind]:
    """The iterator kinds once `loops` are longer. A loop of one trip may be marked parallel although it reduces."""
    kinds = list(op.iterators)
    for indexing in op.output_maps:
        for loop in set(loops) - indexing.dims:
            kinds[loop] = "reduction"
    return kinds
