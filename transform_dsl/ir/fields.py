"""The fields with which an op class declares its operands, properties, results and regions.

A field is a read-only view of the op's flat storage. Declare operands in MLIR's order.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Literal

from transform_dsl.ir.types import INDEX, Type

if TYPE_CHECKING:
    from transform_dsl.ir.core import Op

Accepts = Type | type[Type] | None  # the one type, or the kind of type, that an operand or result must have
REQUIRED: Any = object()


class Role(Enum):
    """What an operand is for."""

    INPUT = auto()
    DEST = auto()  # a destination: the result at the same position is an updated version of it
    INIT = auto()  # the first value of a loop-carried value
    INDEX = auto()  # an index, offset, size, stride, loop bound or step
    SHAPE = auto()  # only its sizes are read


class Field:
    name: str
    role: str  # making ops is hot, and this is faster to test than the class

    def __init__(self, default: Any = REQUIRED, accepts: Accepts = None, spelling: Any = None) -> None:
        self.default = default
        self.accepts = accepts
        self.spelling = spelling  # how MLIR text holds it; only the syntax layer looks inside

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name


class OperandField(Field):
    """A group of operands. A mixed group keeps its ints in `op.props`, with None for each operand."""

    group: int

    def __init__(
        self,
        arity: Literal["one", "optional", "many", "mixed"],
        accepts: Accepts,
        default: Any = REQUIRED,
        spelling: str | None = None,
        role: Role | None = None,
    ) -> None:
        super().__init__(default, accepts, spelling)
        self.role = self.arity = arity
        self.operand_role = role or (Role.INDEX if accepts is INDEX else Role.INPUT)

    def __get__(self, op: Op | None, owner: type) -> Any:
        if op is None:
            return self
        start = sum(op.segments[: self.group]) if self.group else 0
        if self.arity == "one":
            return op.operands[start]
        values = op.operands[start : start + op.segments[self.group]]
        if self.arity == "optional":
            return values[0] if values else None
        if self.arity == "many":
            return tuple(values)
        static: tuple[int | None, ...] = op.props[self.name]
        if not values:
            return static
        dynamic = iter(values)
        return tuple([next(dynamic) if entry is None else entry for entry in static])


class PropertyField(Field):
    role = "property"

    def __get__(self, op: Op | None, owner: type) -> Any:
        return self if op is None else op.props[self.name]


class ResultField(Field):
    """The type of the one result, or the types of all of them."""

    def __init__(self, many: bool, accepts: Accepts = None) -> None:
        super().__init__(accepts=accepts)
        self.many = many
        self.role = "results" if many else "result"

    def __get__(self, op: Op | None, owner: type) -> Any:
        if op is None:
            return self
        return tuple(result.type for result in op.results) if self.many else op.results[0].type


class RegionField(Field):
    """A region of one block. Only the last regions of an op may be absent."""

    role = "region"
    index: int

    def __get__(self, op: Op | None, owner: type) -> Any:
        if op is None:
            return self
        return op.regions[self.index] if self.index < len(op.regions) else None


class NameField(Field):
    """The op's name, in a class that serves a family of ops."""

    role = "name"


# These return Any so that a field can be annotated with the type that reading it gives.


def operand(accepts: Accepts = None, *, role: Role | None = None) -> Any:
    """Without a `role`, an operand that must be an index is `Role.INDEX`, and any other is `Role.INPUT`."""
    return OperandField("one", accepts, role=role)


def optional_operand(accepts: Accepts = None, *, default: Any = REQUIRED) -> Any:
    return OperandField("optional", accepts, default)


def operands(accepts: Accepts = None, *, default: Any = REQUIRED, role: Role | None = None) -> Any:
    return OperandField("many", accepts, default, role=role)


def mixed(static_key: str = "") -> Any:
    """Ints and index values. `static_key` names the array of its ints in MLIR's generic form."""
    return OperandField("mixed", INDEX, spelling=static_key)


def prop(spelling: object = None, *, default: Any = REQUIRED) -> Any:
    """A hashable Python value; a list is stored as a tuple."""
    return PropertyField(default, spelling=spelling)


def result_type(accepts: Accepts = None) -> Any:
    return ResultField(many=False, accepts=accepts)


def result_types() -> Any:
    return ResultField(many=True)


def region(*, default: Any = REQUIRED) -> Any:
    return RegionField(default)


def op_name() -> Any:
    return NameField()
