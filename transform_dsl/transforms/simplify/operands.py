"""Patterns that give a structured op fewer operands to read."""

from __future__ import annotations

from collections.abc import Callable

from transform_dsl.analysis.combiners import match_combiner
from transform_dsl.dialects.arith import Arith, uniform_constant
from transform_dsl.dialects.linalg import Structured
from transform_dsl.ir import Op, Value
from transform_dsl.rewrite import EDITED, Outcome, Rewriter
from transform_dsl.transforms.cleanup.uniform import uniform_element


def needless_input(op: Structured, rw: Rewriter) -> Outcome:
    """Drop an input of a generic that the body ignores, or that another operand reads alike."""
    operands, arguments = list(zip(op.operands, op.maps)), op.body.arguments
    for position in reversed(range(op.input_count)) if op.is_generic else ():
        others = operands[:position] + operands[position + 1 :]
        if not {loop for _, indexing in others for loop in indexing.positions} >= set(range(op.loop_count)):
            continue  # only this input gives some loop its extent
        twins = [
            arguments[other]
            for other, (value, indexing) in enumerate(operands)
            if other != position and (value, indexing) == operands[position]
            # An init holds its first value only if no iteration updates an element that another one reads.
            if other < op.input_count or indexing.is_permutation
        ]
        if twins or not arguments[position].uses:
            rw.replace_uses(arguments[position], twins[0] if twins else arguments[position])
            rw.set_values(op.body, arguments[:position] + arguments[position + 1 :])
            rw.update(op, inputs=[value for value, _ in others[: op.input_count - 1]], maps=tuple(m for _, m in others))
            return EDITED
    return None


def add_into_init(op: Structured, rw: Rewriter, wanted: Callable[[Op], bool]) -> Outcome:
    """Where a `wanted` sum starts from zero and is then added to a tensor, start it from that tensor."""
    if not _only_adds(op):
        return None
    for total, addend in (op.inputs, op.inputs[::-1]):
        summing = total.owner
        if not isinstance(summing, Structured) or len(total.uses) != 1 or not _sums_from_zero(summing):
            continue
        if wanted(summing) and addend.type == total.type == op.result.type and addend.dominates(summing):
            start = summing.outputs[0]
            rw.set_operand(summing, summing.input_count, addend)
            rw.replace(op, [total])
            rw.erase_dead([start])
            return EDITED
    return None


def _only_adds(op: Structured) -> bool:
    if (op.input_count, len(op.outputs), len(op.body.inner_ops)) != (2, 1, 1) or op.reduction_dims:
        return False
    add = op.body.yielded[0].owner
    is_add = isinstance(add, Arith) and add.scalar.kind == "add" and set(add.inputs) == set(op.body.arguments[:2])
    return is_add and len(set(op.maps)) == 1 and op.maps[0].is_permutation


def _sums_from_zero(op: Structured) -> bool:
    if len(op.outputs) != 1 or not op.reduction_dims or op.output_maps[0].projected_dims is None:
        return False
    combiner, start = match_combiner(op, 0), uniform_element(op.outputs[0])
    number = uniform_constant(start) if isinstance(start, Value) else start
    # With another start, the partial sums may overflow where they did not.
    is_plain_sum = combiner is not None and combiner.kind == "add" and not combiner.op.overflow
    return is_plain_sum and number is not None and number.value == 0
