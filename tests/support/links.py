"""The checker, and with it the IR's own bookkeeping, which only a fault in the core or the rewriter can break."""

from itertools import pairwise

from transform_dsl.ir import checker


def check(root):
    checker.check(root)
    ops = root.walk(post_order=True)
    checker.check_rules(op for op in ops if op.parent_op and op.parent_op.has_implicit_body)
    for op in ops:
        _check_values(op, op, op.results)
        if sum(op.segments) != len(op.operands):
            raise op.invalid("has operands that belong to none of its fields")
        for block in op.regions:
            _check_values(op, block, block.arguments)
            _check_block(op, block)
    for op in ops:
        if any(value.uses.get(op.use_key + index) is not op for index, value in enumerate(op.operands)):
            raise op.invalid("is missing from the uses of an operand")


def _check_values(op, owner, values):
    for index, value in enumerate(values):
        if value.owner is not owner or value.index != index:
            raise op.invalid(f"defines {value!r}, which records another place")
        for user, position in value.each_use():
            if user.operands[position : position + 1] != [value]:
                raise op.invalid(f"defines {value!r}, whose uses wrongly list {user.name}")
            if user.parent is None:
                raise op.invalid(f"defines {value!r}, which is used by a {user.name} that is in no block")


def _check_block(op, block):
    if block.parent is not op:
        raise op.invalid("has a block that records another place")
    for previous, inner in pairwise([None, *block]):
        is_ordered = previous is None or previous.order < inner.order
        if inner.parent is not block or inner.previous is not previous or not is_ordered:
            raise inner.invalid("is not linked into its block")
