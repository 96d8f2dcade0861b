"""The primitive edits, from which the rewriter makes each of its edits and their inverses.

Each clears what the size analysis knew of the values that it affects.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from transform_dsl.ir import Block, Op, Type, Value


def forget_traced(op: Op, operand: int | None = None) -> None:
    """Clear what was traced through the op, or through one operand of it. Untraced values end the walk."""
    stale: list[tuple[Op, int | None]] = [(op, operand)]
    while stale:
        op, index = stale.pop()
        from_end = None if index is None else index - len(op.operands)
        if op.is_terminator and (parent := op.parent_op) and not parent.is_isolated:
            op = parent
        for values in [op.results, *[block.arguments for block in op.regions]] if op.regions else [op.results]:
            if op.regions and from_end is not None and -from_end <= len(op.results):
                values = values[from_end:][:1]  # an init or a yield reaches only its own value
            for value in values:
                if value.traced is not None:
                    value.traced = None
                    stale += value.each_use()


def set_operand(op: Op, index: int, value: Value) -> None:
    if len(op.results) != 1 or op.results[0].traced is not None or (op.regions and op.dest_group is None):
        forget_traced(op, index)
    key = op.use_key + index
    del op.operands[index].uses[key]
    op.operands[index] = value
    value.uses[key] = op


def set_fields(op: Op, changes: Mapping[str, Any]) -> None:
    values = {field.name: getattr(op, field.name) for field in op.declared if field.name not in changes}
    forget_traced(op)
    op.unlink()
    op.store(**values, **changes)
    op.link()


def resize_operands(op: Op, count: int, values: Iterable[Value] = ()) -> None:
    """Keep `count` operands and append `values`, all in the op's last group. The cost is that of the change."""
    operands, before = op.operands, len(op.operands)
    while len(operands) > count:
        del operands.pop().uses[op.use_key + len(operands)]
    for value in values:
        value.uses[op.use_key + len(operands)] = op
        operands.append(value)
    op.segments = (*op.segments[:-1], op.segments[-1] + len(operands) - before)


def op_of(owner: Op | Block) -> Op | None:
    return owner if isinstance(owner, Op) else owner.parent


def values_of(owner: Op | Block) -> list[Value]:
    return owner.results if isinstance(owner, Op) else owner.arguments


def set_type(value: Value, type: Type) -> None:
    if op := op_of(value.owner):
        forget_traced(op)
    value.type = type


def set_values(owner: Op | Block, values: list[Value]) -> None:
    values_of(owner)[:] = values
    for index, value in enumerate(values):
        value.index = index


def erase(op: Op) -> None:
    if op.is_terminator:
        forget_traced(op)
    op.destroy()


def put_back(op: Op, block: Block | None, following: Op | None) -> None:
    """Undo a move or an erasure."""
    for nested in op.walk() if op.parent is None else ():
        nested.link()
        owners: list[Op | Block] = [nested, *nested.regions]
        for owner in owners:
            for value in values_of(owner):
                value.owner, value.traced = owner, None
        for region in nested.regions:
            for previous, inner in zip([None, *region], region):
                inner.parent, inner.previous = region, previous
    op.detach()
    if block is not None:
        block.insert(op, following)
