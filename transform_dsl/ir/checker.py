"""The IR checker: the structure that all ops share, and then each op's own rules."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import attrgetter
from types import UnionType

from transform_dsl.errors import BadInput
from transform_dsl.ir.core import Block, Op, Value
from transform_dsl.ir.fields import Accepts, OperandField
from transform_dsl.ir.types import Type

_type_of = attrgetter("type")


def check(op: Op) -> None:
    """Raise `BadInput` unless the op and all that it holds are well formed. The rewriter keeps the use lists right."""
    outer = {value for value in op.needs() if value.dominates(op)} if op.parent else set(op.operands)
    if not outer.issuperset(op.operands):
        raise _undefined(op, outer)
    ops: list[Op] = []
    _check_dominance(op, outer, ops)
    check_rules([*ops, op])


def check_rules(ops: Iterable[Op]) -> None:
    """Check types, terminators and each op's own rules. Dominance is taken on trust."""
    valid: set[object] = set()  # most ops have the types and properties of an earlier one
    for op in ops:
        if op.is_terminator and op.next is not None:
            raise op.invalid("must be the last op of its block", "move it to the end, or remove the ops after it")
        if op.regions or op.verify_reads_context:
            _check_op(op)
        elif (form := op.form()) not in valid:
            _check_op(op)
            valid.add(form)


def _check_op(op: Op) -> None:
    check_operand_types(op)
    ends = op.ends_with
    for index, block in enumerate(op.regions):
        _check_terminator(op, block.last, ends[index] if isinstance(ends, tuple) else ends)
    for field in op.result_fields:
        if field.accepts and not _fits(op.results[0].type, field.accepts):
            raise op.invalid(f"must give {_described(field.accepts)}, not {op.results[0].type}")
    try:
        op.verify()
    except BadInput as error:
        error.location = error.location or op.location
        raise
    if not op.result_fields:
        written, inferred = list(map(_type_of, op.results)), list(op.infer_types())
        if written != inferred:
            raise op.invalid(
                f"has the result types {listed(written)}, but its operands give {listed(inferred)}",
                f"make the result types {listed(inferred)}",
            )


def check_operand_types(op: Op) -> None:
    for position, field in _constrained(op.operand_fields, op.segments):
        found = op.operands[position].type
        if found is not field.accepts and not _fits(found, field.accepts):
            raise op.invalid(f"takes {_described(field.accepts)} as its {field.name.replace('_', ' ')}, not {found}")


def check_block(op: Op, block: Block, arguments: Sequence[Type], yielded: Sequence[Type] | None) -> None:
    """For an op's `verify`: the types that its block takes and, unless None, hands back."""
    found = list(map(_type_of, block.arguments))
    if found != list(arguments):
        raise op.invalid(
            f"has a block with the arguments {listed(found)}", f"give the block the arguments {listed(arguments)}"
        )
    if yielded is not None:
        found = list(map(_type_of, block.terminator.operands))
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
    return isinstance(found, accepts) if isinstance(accepts, (type, UnionType)) else found == accepts


def _described(accepts: Accepts) -> str:
    if isinstance(accepts, UnionType):
        return " or ".join(map(_described, accepts.__args__))
    return f"a {accepts.__name__.removesuffix('Type').lower()}" if isinstance(accepts, type) else str(accepts)


def _check_terminator(op: Op, last: Op | None, wanted: str | None) -> None:
    if (last.name if last and last.is_terminator else None) != wanted:
        if last and wanted is None:
            raise last.invalid(f"cannot be directly inside {op.name}", "remove it")
        raise op.invalid(f"has a block that does not end with {wanted}", f"end it with {wanted}")


def _check_dominance(op: Op, visible: set[Value], ops: list[Op]) -> None:
    """Lists the ops inside `op` in post-order. An op's own rules cover its implicit body."""
    for block in op.regions:
        inside, defined = set() if op.is_isolated else visible, block.arguments.copy()
        inside.update(defined)
        inner = block.first
        while inner is not None:
            if not inside.issuperset(inner.operands):
                raise _undefined(inner, inside)
            if inner.regions and not inner.has_implicit_body:
                _check_dominance(inner, inside, ops)
            inside.update(results := inner.results)
            defined += results
            ops.append(inner)
            inner = inner.next
        inside.difference_update(defined)


def _undefined(op: Op, visible: set[Value]) -> BadInput:
    index, value = next((index, value) for index, value in enumerate(op.operands) if value not in visible)
    return op.invalid(f"uses {value!r} as operand {index}, which is not defined before it in this function")
