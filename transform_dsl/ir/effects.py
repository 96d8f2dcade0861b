"""What running an op can do besides giving its results. Every op class declares its `effects`."""

from __future__ import annotations

from enum import Enum, auto
from types import UnionType
from typing import Any, NamedTuple

from transform_dsl.errors import Bug
from transform_dsl.ir.types import MemRefType


class Traps(Enum):
    """When an op can fail at run time, for example by going out of bounds or dividing by zero."""

    NEVER = auto()
    IF_UNMET = auto()  # only if one of its `requirements` is not met, or an op inside it traps
    MAYBE = auto()


class Effects(NamedTuple):
    """The op's own effects, without those of the ops inside it.

    `reads` and `writes` name operand fields. They count only for the operands there that are memrefs.
    """

    traps: Traps = Traps.MAYBE
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()  # freeing a buffer counts as writing it
    allocates: bool = False  # it may be removed if unused, but two of them are never merged
    is_opaque: bool = False  # it may do anything, such as stop the program


SAFE = Effects(Traps.NEVER)
CHECKED = Effects(Traps.IF_UNMET)
MAY_TRAP = Effects(Traps.MAYBE)
OPAQUE = Effects(is_opaque=True)


def has_effects_of(kind: Any) -> Any:
    """An op class's `has_effects`. It is a property if the op's buffers may also be tensors."""
    if not hasattr(kind, "effects"):
        raise Bug(f"the op class {kind.__name__} does not declare its `effects`")
    buffers = {*kind.effects.reads, *kind.effects.writes}
    if unknown := buffers - {field.name for field in kind.operand_fields}:
        raise Bug(f"the effects of {kind.__name__} name {sorted(unknown)}, which are not among its operands")
    if any(field.name in buffers and isinstance(field.accepts, UnionType) for field in kind.operand_fields):
        return property(_takes_memref)
    return bool(buffers) or kind.effects.is_opaque


def _takes_memref(op: Any) -> bool:
    if op.results and op.dest_group is not None:  # it updates tensors, and no such op also takes memrefs
        return False
    return MemRefType in [type(value.type) for value in op.operands]


def memrefs_in(op: Any, names: tuple[str, ...]) -> list[Any]:
    """The memrefs in those operand fields of the op."""
    owners = [field.name for field, size in zip(op.operand_fields, op.segments) for _ in range(size)]
    return [value for value, name in zip(op.operands, owners) if name in names and isinstance(value.type, MemRefType)]
