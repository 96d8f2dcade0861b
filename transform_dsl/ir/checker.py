"""The IR checker: the structure that all ops share, and then each op's own rules."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache

from transform_dsl.errors import BadInput
from transform_dsl.ir.core import Block, Op, Value
from transform_dsl.ir.fields import Accepts, OperandField
from transform_dsl.ir.types import Type


def check(op: Op) -> None:
    """Raise `BadInput` unless the op and all that it holds are well formed."""
    outer = {value for value in op.needs() if value.dominates(op)} if op.parent else op.operands
    _check_links(op, set(outer))
    check_rules(op.walk(post_order=True))


def check_rules(ops: Iterable[Op]) -> None:
    """Check types, terminators and each op's own rules. Dominance and use lists are taken on trust."""
    for op in ops:
        check_operand_types(op)
        if op.regions:
            _check_terminators(op)
        if op.is_terminator and op.next is not None:
            raise op.invalid("must be the last op of its block", "move it to the end, or remove the ops after it")
        for field in op.result_fields:
            if field.accepts and not _fits(op.results[0].type, field.accepts):
                raise op.invalid(f"must give {_described(field.accepts)}, not {op.results[0].type}")
        try:
            op.verify()
        except BadInput as error:
            error.location = error.location or op.location
            raise
        if not op.result_fields:
            written, inferred = [result.type for result in op.results], list(op.infer_types())
            if written != inferred:
                raise op.invalid(
                    f"has the result types {listed(written)}, but its operands give {listed(inferred)}",
                    f"make the result types {listed(inferred)}",
                )


def check_operand_types(op: Op) -> None:
    for position, field in _constrained(op.operand_fields, tuple(op.segments)):
        found = op.operands[position].type
        if found is not field.accepts and not _fits(found, field.accepts):
            raise op.invalid(f"takes {_described(field.accepts)} as its {field.name.replace('_', ' ')}, not {found}")


def check_block(op: Op, block: Block, arguments: Sequence[Type], yielded: Sequence[Type] | None) -> None:
    """For an op's `verify`: the types that its block takes and, unless None, hands back."""
    found = [argument.type for argument in block.arguments]
    if found != list(arguments):
        raise op.invalid(
            f"has a block with the arguments {listed(found)}", f"give the block the arguments {listed(arguments)}"
        )
    if yielded is not None:
        found = [value.type for value in block.terminator.operands]
        if found != list(yielded):
            raise block.terminator.invalid(
                f"hands back {listed(found)}, but its {op.name} needs {listed(yielded)}",
                f"hand back values of the types {listed(yielded)}",
            )


def listed(items: Iterable[object]) -> str:
    return f"({', '.join(map(str, items))})"


@lru_cache(maxsize=4096)
def _constrained(groups: tuple[OperandField, ...], segments: tuple[int, ...]) -> list[tuple[int, OperandField]]:
    """The operands whose field restricts their type."""
    owners = [field for field, size in zip(groups, segments) for _ in range(size)]
    return [(position, field) for position, field in enumerate(owners) if field.accepts]


def _fits(found: Type, accepts: Accepts) -> bool:
    return isinstance(found, accepts) if isinstance(accepts, type) else found == accepts


def _described(accepts: Accepts) -> str:
    return f"a {accepts.__name__.removesuffix('Type').lower()}" if isinstance(accepts, type) else str(accepts)


def _check_terminators(op: Op) -> None:
    for block in op.regions:
        last = block.last
        if (last.name if last and last.is_terminator else None) != op.ends_with:
            if last and op.ends_with is None:
                raise last.invalid(f"cannot be directly inside {op.name}", "remove it")
            raise op.invalid(f"has a block that does not end with {op.ends_with}", f"end it with {op.ends_with}")


def _check_links(op: Op, visible: set[Value]) -> None:
    """Check dominance, parents, order and use lists. `visible` holds the values that the op may use."""
    if sum(op.segments) != len(op.operands):
        raise op.invalid("has operands that belong to none of its fields")
    for index, value in enumerate(op.operands):
        if value not in visible:
            raise op.invalid(f"uses {value!r} as operand {index}, which is not defined before it in this function")
        if (op, index) not in value.uses:
            raise op.invalid(f"is missing from the uses of its operand {index}")
    for block in op.regions:
        if block.parent is not op:
            raise op.invalid("has a block that belongs to another op")
        _check_block_links(op, block, set() if op.is_isolated else visible)
    _check_definitions(op, op, op.results)


def _check_block_links(owner: Op, block: Block, visible: set[Value]) -> None:
    _check_definitions(owner, block, block.arguments)
    defined = list(block.arguments)
    visible.update(defined)
    previous = None
    for op in block:
        if op.parent is not block or op.previous is not previous or (previous and previous.order >= op.order):
            raise op.invalid("is not linked into its block")
        _check_links(op, visible)
        visible.update(op.results)
        defined += op.results
        previous = op
    visible.difference_update(defined)


def _check_definitions(op: Op, owner: Op | Block, values: list[Value]) -> None:
    for index, value in enumerate(values):
        if value.owner is not owner or value.index != index:
            raise op.invalid(f"defines {value!r}, which records another place")
        for user, position in value.uses:
            if position >= len(user.operands) or user.operands[position] is not value:
                raise op.invalid(f"defines {value!r}, whose uses wrongly list {user.name}")
            if user.parent is None:
                raise op.invalid(f"defines {value!r}, which is used by a {user.name} that is in no block")
