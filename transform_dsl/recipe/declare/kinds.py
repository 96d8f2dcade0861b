"""The kinds of value that a step's field can hold, read from the field's annotation.

A kind gives the field's schema, its description in the reference, its type in the builder and its value at run time.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Protocol, TypeVar, Union, get_args, get_origin

from transform_dsl.analysis.bounds import known_value
from transform_dsl.errors import Bug, Refused
from transform_dsl.ir import Op, Value
from transform_dsl.recipe.declare.dims import breadth
from transform_dsl.recipe.declare.sizes import LARGEST_AMOUNT, MULTI_RULES, SINGLE_RULES, SizeRule
from transform_dsl.recipe.declare.values import has_type, listed

Schema = dict[str, Any]
T = TypeVar("T")

NAME_PATTERN = r"^[A-Za-z_][A-Za-z0-9_]*(?![\s\S])"  # `$` would let a trailing newline pass
PARAMETER_PATTERN = r"^\$" + NAME_PATTERN[1:]
LARGEST_INTEGER = 2**63 - 1


class Resolver(Protocol):
    """Turns a recipe's names of handles and dims into ops, values and positions, for one target op."""

    def ops(self, handle: str) -> list[Op]: ...
    def op(self, handle: str, classes: tuple[type[Op], ...]) -> Op: ...
    def size(self, handle: str) -> int | Value: ...
    def entries(self, handle: str) -> list[Any]: ...
    def entry(self, handle: str) -> Any: ...
    def dim(self, name: int | str) -> int: ...
    def loops(self, key: str) -> list[int]: ...
    def loop_count(self) -> int: ...
    def size_by(self, rule: SizeRule, loop: int) -> int: ...
    def dim_names(self, op: Op) -> tuple[Mapping[str, int], frozenset[str]]: ...


class Kind:
    words: str  # "an integer"
    plural: str
    python: str  # its type in builder/methods.pyi, which defines the aliases
    keywords: Schema  # its schema, unless it has members
    takes_parameter = True
    members: tuple[Kind, ...] = ()  # the kinds that it is made of

    def schema(self, parameters: bool = False) -> Schema:
        """With `parameters`, `$name` passes wherever it may stand."""
        own = self.own_schema(parameters)
        return {"anyOf": [own, {"$ref": "#/$defs/parameter"}]} if parameters and self.takes_parameter else own

    def own_schema(self, parameters: bool) -> Schema:
        return dict(self.keywords)

    def check(self, value: Any) -> None:
        """Raise `BadInput` for a fault of an innermost value that its schema does not show."""

    def parts(self, value: Any) -> Iterator[tuple[Kind, Any]]:
        """The innermost values in a valid value, with their kinds."""
        yield self, value

    @cached_property
    def within(self) -> set[type]:
        """The classes of the kinds that `parts` can give."""
        return set(type(self).__mro__).union(*(member.within for member in self.members))

    def resolve(self, value: Any, resolver: Resolver) -> Any:
        """What the step's `apply` sees for a valid value."""
        return value


@dataclass(eq=False)
class Plain(Kind):
    keywords: Schema
    words: str
    plural: str = ""
    python: str = ""
    takes_parameter: bool = True


class NewName(Kind):
    """A name that the step gives to something."""

    words, plural, python, takes_parameter = "a name", "names", "str", False

    def own_schema(self, parameters: bool) -> Schema:
        return {"type": "string", "pattern": NAME_PATTERN}


class DimName(NewName):
    """A name that the step gives to a loop of an op."""


class HandleName(NewName):
    words, plural, python = "a handle", "handles", "H"


class WholeHandle(HandleName):
    def resolve(self, value: str, resolver: Resolver) -> list[Op]:
        return resolver.ops(value)


@dataclass(eq=False)
class OneOp(HandleName):
    classes: tuple[type[Op], ...] = (Op,)
    defaults_to_functions: bool = False

    def resolve(self, value: str, resolver: Resolver) -> Op:
        return resolver.op(value, self.classes)


class SizeHandle(HandleName):
    def resolve(self, value: str, resolver: Resolver) -> int | Value:
        return resolver.size(value)


class AnyHandle(HandleName):
    def resolve(self, value: str, resolver: Resolver) -> list[Any]:
        return resolver.entries(value)


class OneEntry(HandleName):
    def resolve(self, value: str, resolver: Resolver) -> Any:
        return resolver.entry(value)


class NumberHandle(SizeHandle):
    """A size that must be a constant: a handle to a number, or to the op that gives one."""

    def resolve(self, value: str, resolver: Resolver) -> int:
        if (number := known_value(resolver.size(value))) is None:
            raise Refused(f"the size '{value}' is not a constant", fix="give a number")
        return number


class OpName(Plain):
    """A string that must name a known op."""


class LoopDim(Kind):
    words, plural, python = "a dim (number or name)", "dims (numbers or names)", "int | str"

    def own_schema(self, parameters: bool) -> Schema:
        return {"type": ["integer", "string"], "minimum": -999, "maximum": 999, "pattern": NAME_PATTERN}

    def resolve(self, value: int | str, resolver: Resolver) -> int:
        return resolver.dim(value)


class Rule(Kind):
    """A size that depends on the payload. With `several`, it may stand for tiles of several sizes."""

    words, plural, python = "a size rule", "size rules", "SizeRule"

    def __init__(self, several: bool = False) -> None:
        self.several = several

    def own_schema(self, parameters: bool) -> Schema:
        count = Plain({"type": "integer", "minimum": 1, "maximum": LARGEST_AMOUNT}, "", python="int")
        vectors = Record({"vectors": count})
        amounts = dict.fromkeys([*SINGLE_RULES, "multiple_of", *MULTI_RULES * self.several], Either(count, vectors))
        return Record({**amounts, "vectors": count}).own_schema(parameters)

    def check(self, value: dict[str, Any]) -> None:
        SizeRule(value).check()

    def resolve(self, value: dict[str, Any], resolver: Resolver) -> Any:
        return SizeRule(value)


class PassedRule(Rule):
    """A rule that is handed on as it is written."""

    def resolve(self, value: dict[str, Any], resolver: Resolver) -> Any:
        return value


class Record(Kind):
    """A mapping with some of a few fixed keys."""

    def __init__(self, entries: Mapping[str, Kind]) -> None:
        self.entries, self.python = entries, "Mapping[str, int | P]"
        self.words, self.plural = (f"{noun} of {', '.join(entries)}" for noun in ("a mapping", "mappings"))

    def own_schema(self, parameters: bool) -> Schema:
        properties = {key: kind.schema(parameters) for key, kind in self.entries.items()}
        return {"type": "object", "properties": properties, "additionalProperties": False, "minProperties": 1}


class StepList(Kind):
    """Nested steps. Each is validated on its own, by its key."""

    words, plural, python, takes_parameter = "a list of steps", "lists of steps", "Sequence[object]", False

    def own_schema(self, parameters: bool) -> Schema:
        return {"$ref": "#/$defs/steps"} if parameters else {"type": "array"}


class ListOf(Kind):
    def __init__(self, item: Kind) -> None:
        self.item, self.members, self.takes_parameter = item, (item,), item.takes_parameter
        self.words, self.plural = f"a list of {item.plural}", f"lists of {item.plural}"
        self.python = f"{'List' if item.takes_parameter else 'Sequence'}[{item.python}]"

    def own_schema(self, parameters: bool) -> Schema:
        return {"type": "array", "items": self.item.schema(parameters)}

    def parts(self, value: list[Any]) -> Iterator[tuple[Kind, Any]]:
        for entry in value:
            yield from self.item.parts(entry)

    def resolve(self, value: list[Any], resolver: Resolver) -> tuple[Any, ...]:
        return tuple(self.item.resolve(entry, resolver) for entry in value)


def _loops_by_key(keys: Sequence[str], resolver: Resolver) -> dict[int, str]:
    """Each loop that the keys stand for, in their order, with its narrowest key."""
    found = {key: resolver.loops(key) for key in keys}
    owners: dict[int, str] = {}
    for key in sorted(keys, key=breadth):
        for loop in found[key]:
            if owners.setdefault(loop, key) != key and not breadth(key):
                raise Refused(f"two of the dims {', '.join(keys)} are the same loop", fix="give each loop once")
    return {loop: key for key in keys for loop in found[key] if owners[loop] == key}


class DimList(ListOf):
    """Loops of the target. A group stands for those of its loops that the list does not name."""

    def resolve(self, value: list[Any], resolver: Resolver) -> tuple[Any, ...]:
        named = {key: resolver.loops(str(key)) for key in value if not breadth(str(key))}
        groups = _loops_by_key([str(key) for key in value if key not in named], resolver)
        taken = {loop for loops in named.values() for loop in loops}
        rest = {key: [loop for loop in groups if groups[loop] == key and loop not in taken] for key in value}
        return tuple(loop for key in value for loop in named.get(key, rest[key]))


class MappingOf(Kind):
    def __init__(self, item: Kind) -> None:
        self.item, self.members, self.takes_parameter = item, (item,), item.takes_parameter
        self.words, self.plural = f"a mapping of names to {item.plural}", f"mappings of names to {item.plural}"
        self.python = f"Mapping[str, {item.python}{' | P' * item.takes_parameter}]"

    def own_schema(self, parameters: bool) -> Schema:
        return {"type": "object", "additionalProperties": self.item.schema(parameters)}

    def parts(self, value: dict[str, Any]) -> Iterator[tuple[Kind, Any]]:
        for entry in value.values():
            yield from self.item.parts(entry)

    def resolve(self, value: dict[str, Any], resolver: Resolver) -> dict[str, Any]:
        return {key: self.item.resolve(entry, resolver) for key, entry in value.items()}


class Either(Kind):
    """One of several kinds that differ in their JSON type, so their keywords merge into one schema."""

    def __init__(self, *members: Kind) -> None:
        self.members, self.takes_parameter = members, any(member.takes_parameter for member in members)
        self.words, self.plural = (" or ".join(getattr(m, part) for m in members) for part in ("words", "plural"))
        self.python = " | ".join(dict.fromkeys(member.python for member in members))
        self._types = {member: listed(member.schema()["type"]) for member in members}
        self._members: dict[type, Kind] = {}

    def own_schema(self, parameters: bool) -> Schema:
        merged: Schema = {}
        for member in self.members:
            merged |= member.own_schema(parameters)
        if "enum" in merged:  # unlike the other keywords, it would apply to values of every type
            merged |= {"if": {"type": "string"}, "then": {"enum": merged.pop("enum")}}
        return merged | {"type": list(dict.fromkeys(name for names in self._types.values() for name in names))}

    def member_for(self, value: Any) -> Kind:
        if (kind := type(value)) not in self._members:  # steps resolve their fields for each op
            self._members[kind] = next(member for member, names in self._types.items() if has_type(value, names))
        return self._members[kind]

    def parts(self, value: Any) -> Iterator[tuple[Kind, Any]]:
        return self.member_for(value).parts(value)

    def resolve(self, value: Any, resolver: Resolver) -> Any:
        return self.member_for(value).resolve(value, resolver)


class OneOrList(Either):
    """A list, in which one entry may be written without the brackets."""

    def __init__(self, item: Kind) -> None:
        super().__init__(item, ListOf(item))
        self.words = f"{item.words} or a list of them"
        self.python = f"OneOrMore[{item.python}]" if item.takes_parameter else self.python

    def resolve(self, value: Any, resolver: Resolver) -> Any:
        return self.members[1].resolve(listed(value), resolver)


class ByDim(Either):
    """A value for each loop of the target: a list, or a mapping whose keys are dims."""

    def __init__(self, item: Kind, fill: object, rule: Rule | None = None) -> None:
        self.fill, entry = fill, Either(item, rule) if rule else item
        super().__init__(ListOf(entry), MappingOf(entry))
        self.words = f"a list of {entry.plural}, or a mapping of dims to them"
        self.python = f"PerDim[{entry.python}]"

    def resolve(self, value: Any, resolver: Resolver) -> Any:
        if isinstance(value, dict):
            by_position = {loop: value[key] for loop, key in _loops_by_key(list(value), resolver).items()}
            value = self.as_list(by_position, resolver.loop_count())
        entries = enumerate(self.members[0].resolve(value, resolver))
        return tuple(resolver.size_by(entry, loop) if isinstance(entry, SizeRule) else entry for loop, entry in entries)

    def as_list(self, by_position: Mapping[int, Any], count: int) -> list[Any]:
        count = max([count, *(position + 1 for position in by_position)])
        return [by_position.get(position, self.fill) for position in range(count)]


def integer(minimum: int | None = None) -> Kind:
    bound = "" if minimum is None else f" of at least {minimum}"
    least = -LARGEST_INTEGER if minimum is None else minimum
    keywords = {"type": "integer", "minimum": least, "maximum": LARGEST_INTEGER}
    return Plain(keywords, f"an integer{bound}", f"integers{bound}", "int")


BOOLEAN = Plain({"type": "boolean"}, "true or false", "booleans", "bool")
NUMBER = Plain({"type": "number"}, "a number", "numbers", "float")
TEXT = Plain({"type": "string"}, "a string", "strings", "str")

# Besides these, a field may be an int, float, bool, str, Literal, tuple[X, ...], Mapping[str, X], X | None, a Size
# (an int, or a handle to a number or to the op that computes it), or an op class. A step whose `target` is an op class
# is applied to each op of the handle in turn, and its other op fields take one op, or one for each target. The integers
# of a `PerDim` may be written as size rules; a lone `int | SizeRule` is worked out by the step, with `size_for`.
Scope = Annotated[Op, OneOp(defaults_to_functions=True)]  # as an op class; with no handle, each function
Ops = Annotated[list[Op], WholeHandle()]  # all the ops of a handle at once
Entries = Annotated[list[Any], AnyHandle()]  # as `Ops`, but they may also be SSA values or attributes
Dim = Annotated[int, LoopDim()]  # a loop of the target, by position or by name
PerDim = Annotated[tuple[T, ...], ByDim]  # a list as written, or a mapping filled out to every loop
TileSizes = Annotated[tuple[int | Value, ...], ByDim(Either(integer(0), SizeHandle()), 0, Rule(several=True))]
OneOrMore = Annotated[tuple[T, ...], OneOrList]
OpNames = Annotated[tuple[str, ...], OneOrList(OpName({"type": "string"}, "an op name", "op names", "str"))]
AnyRule = Annotated[SizeRule, PassedRule(several=True)]
AnyValue = bool | float | str | tuple[bool | float | str, ...] | AnyRule


def choice(*words: str) -> Kind:
    text = ", ".join(words)
    python = f"Literal[{', '.join(map(repr, words))}]"
    return Plain({"type": "string", "enum": list(words)}, f"one of {text}", f"words ({text})", python)


def kind_of(annotation: Any, minimum: int | None = None, fill: object = 0) -> Kind:
    origin, arguments = get_origin(annotation), [a for a in get_args(annotation) if a is not NoneType]
    if origin is Annotated:
        inner, marker = arguments
        if isinstance(marker, Kind):
            return marker
        item = kind_of(get_args(inner)[0], minimum)
        is_size = "integer" in listed(item.schema()["type"])
        item = Either(item, NumberHandle()) if marker is ByDim and get_args(inner)[0] is int else item
        return ByDim(item, fill, Rule() if is_size else None) if marker is ByDim else OneOrList(item)
    if origin is Literal:
        return choice(*arguments)
    if origin in (tuple, list, Sequence):
        item = kind_of(arguments[0], minimum)
        return DimList(item) if isinstance(item, LoopDim) else ListOf(item)
    if origin in (dict, Mapping):
        return MappingOf(kind_of(arguments[1], minimum))
    classes = tuple(arguments) if origin in (Union, UnionType) else (annotation,)
    if all(isinstance(each, type) and issubclass(each, Op) for each in classes):
        return OneOp(classes)
    if origin in (Union, UnionType):
        members = [kind_of(argument, minimum, fill) for argument in arguments]
        return members[0] if len(members) == 1 else Either(*members)
    simple = {int: integer(minimum), float: NUMBER, bool: BOOLEAN, str: TEXT, Value: SizeHandle(), SizeRule: Rule()}
    if annotation not in simple:
        raise Bug(f"a step's field cannot have the type {annotation}")
    return simple[annotation]
