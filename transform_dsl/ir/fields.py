"""The fields with which an op class declares its operands, properties, results and regions.

A field is a read-only view of the op's flat storage. Declare operands in MLIR's order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from types import MappingProxyType, UnionType
from typing import Any, Literal

from transform_dsl.ir.types import INDEX, Type

Getter = Callable[[Any], Any]  # reads a field from an op
Accepts = Type | type[Type] | UnionType | None  # the one type, or the kinds of type, of an operand or result
REQUIRED: Any = object()

# The garbage collector's time grows with the containers that ops hold, so ops share the common ones.
EMPTY: Mapping[str, Any] = MappingProxyType({})


@lru_cache(maxsize=4096)
def shared(*entries: Any) -> tuple[Any, ...]:
    return entries


class Role(Enum):
    """What an operand is for."""

    INPUT = auto()
    DEST = auto()  # a destination: the result at the same position is an updated version of it; a memref is written
    INIT = auto()  # the first value of a loop-carried value
    INDEX = auto()  # an index, offset, size, stride, loop bound or step
    SHAPE = auto()  # only its sizes are read


class Field:
    name: str

    def __init__(self, default: Any = REQUIRED, accepts: Accepts = None, spelling: Any = None) -> None:
        self.default = default
        self.accepts = accepts
        self.spelling = spelling  # how MLIR text holds it; only the syntax layer looks inside

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def getter(self) -> Getter | None:
        """How to read it from an op, unless it is a plain attribute."""
        return None

    def store(self) -> str:
        """The statement that stores it, in the function that `compiled` makes."""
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
        self.arity = arity
        self.operand_role = role or (Role.INDEX if accepts is INDEX else Role.INPUT)

    def getter(self) -> Getter:
        name, group, fixed = self.name, self.group, self.start

        def many(op: Any) -> tuple[Any, ...]:
            start = sum(op.segments[:group]) if fixed is None else fixed
            return tuple(op.operands[start : start + op.segments[group]])

        def optional(op: Any) -> Any:
            return op.operands[sum(op.segments[:group])] if op.segments[group] else None

        def mixed(op: Any) -> Any:
            static = op.props[name]
            if not op.segments[group]:
                return static
            start = sum(op.segments[:group])
            values = tuple(op.operands[start : start + op.segments[group]])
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
    def getter(self) -> Getter:
        name = self.name
        return lambda op: op.props[name]

    def store(self) -> str:
        return f"_props['{self.name}'] = tuple({self.name}) if isinstance({self.name}, _SEQUENCES) else {self.name}"


class ResultField(Field):
    """The type of the one result, or the types of all of them."""

    def __init__(self, many: bool, accepts: Accepts = None) -> None:
        super().__init__(accepts=accepts)
        self.many = many

    def getter(self) -> Getter:
        return (lambda op: tuple(result.type for result in op.results)) if self.many else lambda op: op.results[0].type

    def store(self) -> str:
        return f"_types = {self.name}" if self.many else f"_types = [{self.name}]"


class RegionField(Field):
    """A region of one block. Only the last regions of an op may be absent."""

    index: int

    def getter(self) -> Getter:
        if not (index := self.index):
            return lambda op: op.regions[0] if op.regions else None
        return lambda op: op.regions[index] if index < len(op.regions) else None

    def store(self) -> str:
        return f"_regions += () if {self.name} is None else ({self.name},)"


class RegionsField(RegionField):
    """Any number of regions, after all the others."""

    def getter(self) -> Getter:
        index = self.index
        return lambda op: tuple(op.regions[index:])

    def store(self) -> str:
        return f"_regions += tuple({self.name})"


class NameField(Field):
    """The op's name, in a class that serves a family of ops."""

    def store(self) -> str:
        return f"_op.name = {self.name}"


def assign_positions(declared: Sequence[Field]) -> None:
    """Tell each operand field and each region field where an op stores it."""
    groups = [field for field in declared if isinstance(field, OperandField)]
    for position, group in enumerate(groups):
        group.group = position
        group.start = position if all(earlier.arity == "one" for earlier in groups[:position]) else None
    for position, block in enumerate(field for field in declared if isinstance(field, RegionField)):
        block.index = position


def compiled(declared: Sequence[Field]) -> tuple[Any, Any]:
    """An op class's `__init__`, and a method that only stores the same arguments.

    Making ops is the hottest path, so these are compiled for each class, as `dataclasses` does.
    """
    parameters = [field.name + (field.default is not REQUIRED) * f"=_default_{field.name}" for field in declared]
    counts = "".join(f"_count_{field.name}, " for field in declared if isinstance(field, OperandField))
    store = [
        f"def store(_op, {', '.join(parameters)}):",
        "_operands, _props, _regions = [], {}, ()",
        *(field.store() for field in declared),
        f"_op.operands, _op.segments = _operands, _shared({counts})",
        "_op.props, _op.regions = _props or _EMPTY, _regions",
    ]
    types = "_types" if any(isinstance(field, ResultField) for field in declared) else "_op.infer_types()"
    init = [store[0].replace("store", "__init__", 1), *store[1:], f"_op._start({types}, _EMPTY)"]
    names = {f"_default_{field.name}": field.default for field in declared}
    names |= {"_split": _split, "_shared": shared, "_EMPTY": EMPTY, "_SEQUENCES": (list, range)}
    exec("\n".join("\n    ".join(lines) for lines in (init, store)), names)
    return names["__init__"], names["store"]


def _split(sizes: Iterable[object], operands: list[object]) -> tuple[tuple[int | None, ...], int]:
    """Append the values among `sizes` to `operands`. Gives the sizes with None for each value, and their count."""
    static: list[int | None] = []
    before = len(operands)
    for size in sizes:
        if isinstance(size, int):
            static.append(size)
        else:
            static.append(None)
            operands.append(size)
    return shared(*static), len(operands) - before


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


def regions() -> Any:
    return RegionsField()


def op_name() -> Any:
    return NameField()
