"""The fields with which an op class declares its operands, properties, results and regions.

A field is a read-only view of the op's flat storage. Declare operands in MLIR's order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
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
    role: str  # "property", "name", "region", "result", "results", or an operand field's arity

    def __init__(self, default: Any = REQUIRED, accepts: Accepts = None, spelling: Any = None) -> None:
        self.default = default
        self.accepts = accepts
        self.spelling = spelling  # how MLIR text holds it; only the syntax layer looks inside

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def getter(self) -> Callable[[Op], Any] | None:
        """How to read it from an op, unless it is a plain attribute."""
        return None

    def store(self) -> str:
        """The statement that stores it, in the function that `storing` compiles."""
        raise NotImplementedError


class OperandField(Field):
    """A group of operands. A mixed group keeps its ints in `op.props`, with None for each operand."""

    group: int  # its index among the op's operand fields
    start: int | None  # the index of its first operand, if that is the same in every op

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

    def getter(self) -> Callable[[Op], Any]:
        name, group, fixed = self.name, self.group, self.start

        def many(op: Op) -> tuple[Any, ...]:
            start = sum(op.segments[:group]) if fixed is None else fixed
            return tuple(op.operands[start : start + op.segments[group]])

        def optional(op: Op) -> Any:
            return op.operands[sum(op.segments[:group])] if op.segments[group] else None

        def mixed(op: Op) -> Any:
            static = op.props[name]
            if not op.segments[group]:
                return static
            values = many(op)
            if len(values) == len(static):
                return values
            dynamic = iter(values)
            return tuple([next(dynamic) if entry is None else entry for entry in static])

        if self.arity == "one" and fixed is not None:
            return lambda op: op.operands[fixed]
        return {"one": optional, "optional": optional, "many": many, "mixed": mixed}[self.arity]

    def store(self) -> str:
        return {
            "one": "_operands.append({0}); _count_{0} = 1",
            "optional": "_count_{0} = 0 if {0} is None else 1; _operands += [{0}] * _count_{0}",
            "many": "{0} = [*{0}]; _operands += {0}; _count_{0} = len({0})",
            "mixed": "_props['{0}'], _count_{0} = _split({0}, _operands)",
        }[self.arity].format(self.name)


class PropertyField(Field):
    role = "property"

    def getter(self) -> Callable[[Op], Any]:
        name = self.name
        return lambda op: op.props[name]

    def store(self) -> str:
        return f"_props['{self.name}'] = tuple({self.name}) if isinstance({self.name}, _SEQUENCES) else {self.name}"


class ResultField(Field):
    """The type of the one result, or the types of all of them."""

    def __init__(self, many: bool, accepts: Accepts = None) -> None:
        super().__init__(accepts=accepts)
        self.many = many
        self.role = "results" if many else "result"

    def getter(self) -> Callable[[Op], Any]:
        return (lambda op: tuple(result.type for result in op.results)) if self.many else lambda op: op.results[0].type

    def store(self) -> str:
        return f"_types = {self.name}" if self.many else f"_types = [{self.name}]"


class RegionField(Field):
    """A region of one block. Only the last regions of an op may be absent."""

    role = "region"
    index: int

    def getter(self) -> Callable[[Op], Any]:
        index = self.index
        return lambda op: op.regions[index] if index < len(op.regions) else None

    def store(self) -> str:
        return f"_regions += () if {self.name} is None else ({self.name},)"


class NameField(Field):
    """The op's name, in a class that serves a family of ops."""

    role = "name"

    def store(self) -> str:
        return f"_op.name = {self.name}"


def storing(declared: Sequence[Field]) -> Callable[..., Sequence[Type] | None]:
    """A function that takes an op and its fields' values, stores them, and gives the result types among them.

    Making ops is the hottest path, so it is compiled for each class, as `dataclasses` does with `__init__`.
    """
    names = {f"_default_{field.name}": field.default for field in declared}
    parameters = [field.name + (field.default is not REQUIRED) * f"=_default_{field.name}" for field in declared]
    counts = "".join(f"_count_{field.name}, " for field in declared if isinstance(field, OperandField))
    lines = [
        f"def store(_op, {', '.join(parameters)}):",
        "_operands, _props, _regions, _types = [], {}, (), None",
        *(field.store() for field in declared),
        f"_op.operands, _op.segments, _op.props, _op.regions = _operands, ({counts}), _props, _regions",
        "return _types",
    ]
    names |= {"_split": _split, "_SEQUENCES": (list, range)}
    exec("\n    ".join(lines), names)
    store: Callable[..., Sequence[Type] | None] = names["store"]
    return store


def _split(sizes: Iterable[object], operands: list[object]) -> tuple[tuple[int | None, ...], int]:
    """Append the values among `sizes` to `operands`. Gives the sizes with None for each value, and their count."""
    static: list[int | None] = []
    for size in sizes:
        if isinstance(size, int):
            static.append(size)
        else:
            static.append(None)
            operands.append(size)
    return tuple(static), static.count(None)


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
