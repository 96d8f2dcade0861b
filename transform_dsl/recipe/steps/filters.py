"""The conditions on an op that `match`, `parent` and `expect` share."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Annotated, Any, Literal

from transform_dsl.analysis import bounds, matchers
from transform_dsl.analysis.roles import FAMILIES, roles_of
from transform_dsl.analysis.symbolic import loop_extents
from transform_dsl.analysis.work import product
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.interfaces import Counted
from transform_dsl.dialects.linalg import Relayout, Softmax, Structured
from transform_dsl.dialects.linalg.named import DEFINITIONS
from transform_dsl.dialects.scf import For, Forall
from transform_dsl.dialects.tensor import Pad
from transform_dsl.errors import BadInput, Refused, did_you_mean
from transform_dsl.ir import AffineMap, Attribute, Const, Expr, Op, Scalar, Type
from transform_dsl.recipe.declare import Fields, Step, kinds, listed, option, shown
from transform_dsl.recipe.declare.dims import loops_named, role_positions, stem
from transform_dsl.recipe.declare.kinds import OneOrMore, OpNames, Ops
from transform_dsl.recipe.declare.values import POSITION
from transform_dsl.recipe.upstream import Verbatim
from transform_dsl.syntax import Parser, attribute_text

OpKind = Literal[
    "structured", "contraction", "convolution", "depthwise", "pooling", "elementwise", "reduction",
    "normalization", "tileable", "loop",
]  # fmt: skip
Test = Callable[[Op], bool]

_CLASSES: dict[str, tuple[type[Op], ...]] = {
    "structured": (Structured,),
    "tileable": (Structured, Relayout, Pad, Softmax),
    "loop": (For, Forall),
}


_LIMITS = {"at_least": kinds.integer(0), "at_most": kinds.integer(0), "multiple_of": kinds.integer(1)}
_AMOUNT = kinds.Either(kinds.integer(0), kinds.choice("?"), kinds.Record(_LIMITS))

Wanted = int | str | Mapping[str, int]
Amount = Annotated[Wanted, _AMOUNT]

_SOME = kinds.ListOf(kinds.integer())
_POSITIONS = kinds.Either(kinds.integer(), _SOME, kinds.choice("all"), kinds.Record({"except": _SOME}))
_POSITIONS.words, _POSITIONS.python = "a position, a list of them, `all` or `{except: [...]}`", "object"
_MAP_TESTS: dict[str, Callable[[AffineMap], bool]] = {
    "permutation": lambda indexing: indexing.is_permutation,
    "projected_permutation": lambda indexing: indexing.projected_dims is not None,
}
STATIC_EXTENTS = "static_extents"  # in the field `mlir`: `extents` counts as 0 what MLIR calls dynamic

Positions = Annotated[Any, _POSITIONS]
MapTests = Annotated[Mapping[str, Any], kinds.Record(dict.fromkeys(_MAP_TESTS, _POSITIONS))]


def chosen(positions: Positions, count: int) -> list[int] | None:
    """Which of `count` things the positions stand for. None if one is out of range, or comes twice."""
    is_inverted = isinstance(positions, Mapping) or positions == "all"
    given = [] if positions == "all" else listed(positions["except"] if is_inverted else positions)
    found = [position % count for position in given if -count <= position < count]
    if len(set(found)) < len(given):
        return None
    return sorted(set(range(count)).difference(found)) if is_inverted else found


class _Extents(dict[str, Wanted]):
    names: Callable[[Op], tuple[Mapping[str, int], frozenset[str]]]  # an op's dim names and roles from earlier steps


class _ExtentsKind(kinds.MappingOf):
    def resolve(self, value: dict[str, Any], resolver: kinds.Resolver) -> _Extents:
        extents = _Extents(value)
        extents.names = resolver.dim_names
        return extents


Extents = Annotated[_Extents, _ExtentsKind(_AMOUNT)]


class Filtered(Step):
    op: OpNames = option("The op's name, or any of several.", default=())
    kind: OneOrMore[OpKind] = option("The kind of op, or any of several.", default=())
    contains: OpNames = option(
        "Ops that its body holds, all of them, such as `math.exp`. With no `op` or `kind`, only structured ops count.",
        default=(),
    )
    iterators: tuple[Literal["parallel", "reduction"], ...] | None = option("The kind of each loop.", default=None)
    shape: tuple[int | Literal["?", "any"], ...] | None = option(
        "The shape of its first result: `?` is a dynamic size, and `any` is any size.", default=None, minimum=0
    )
    dtype: str | None = option("The element type of its first result, such as `f32`.", default=None)
    input_dtype: str | None = option("The element type of its first operand.", default=None)
    rank: Amount | None = option("The rank of its first result: a number, or limits.", default=None)
    extents: Extents | None = option(
        "The extents of some dims: a number, `?` or limits. A group counts as the product of its dims, and so a role "
        "that the op lacks as 1. A dynamic extent counts at its upper bound, and if it has none, as very large.",
        default=None,
    )
    loop_count: Amount | None = option("How many loops a structured op has: a number, or limits.", default=None)
    input_count: Amount | None = option("How many inputs it has.", default=None)
    output_count: Amount | None = option("How many outputs it has.", default=None)
    parallel: Positions = option("Loops that are parallel; -1 is the last.", default=None)
    reduced: Positions = option("Loops that are reduced.", default=None)
    input_maps: MapTests = option("The positions of inputs whose indexing maps are of each sort.", default=None)
    output_maps: MapTests = option("The same for outputs.", default=None)
    body: Literal["passthrough", "elementwise"] | tuple[str, ...] | None = option(
        "Its body yields its inputs; or is scalar arithmetic in parallel loops; or combines the two inputs by one op "
        "and adds that to the output by another, as `[arith.mulf, arith.addf]` does.",
        default=None,
    )
    reduces: int | None = option("An output that its body updates by one binary op.", default=None, minimum=0)
    constant: OneOrMore[int] = option("Operands that are computed from constants alone; -1 is the last.", default=())
    in_loop: bool | None = option("Whether it is inside a loop.", default=None)
    type: str | None = option("The type of its one result, as MLIR prints it; `*` stands for any text.", default=None)
    operand_types: OneOrMore[str] = option("The type of each operand, or one type for all of them.", default=())
    attributes: str | tuple[str, ...] | Mapping[str, bool | float | str] = option(
        "Attributes that it has: names, or names with values. A value may be MLIR's text, such as `unit` or `1 : i32`.",
        default=(),
    )
    function: OneOrMore[str] = option("The function that it is, or is in.", default=())

    def conditions(self) -> Iterator[tuple[str, Test]]:
        """Each condition that is set, in words and as a test."""
        tests: dict[str, Test] = {
            "function": lambda op: _is_in_function(op, self.function),
            "op": lambda op: op.name in self.op,
            "kind": lambda op: any(_is_of_kind(op, kind) for kind in self.kind),
            "iterators": lambda op: isinstance(op, Structured) and tuple(op.iterators) == self.iterators,
            "contains": self._holds_all,
            "shape": lambda op: bool(op.results) and _has_shape(op.results[0].type, self.shape or ()),
            "dtype": lambda op: bool(op.results) and op.results[0].type.element.name == self.dtype,
            "input_dtype": lambda op: bool(op.operands) and op.operands[0].type.element.name == self.input_dtype,
            "rank": lambda op: bool(op.results) and _is_amount([Const(op.results[0].type.rank)], self.rank or 0),
            "in_loop": lambda op: any(isinstance(outer, Counted) for outer in op.ancestors()) == self.in_loop,
            "extents": self._has_extents,
            "constant": lambda op: all(_is_constant_operand(op, position) for position in self.constant),
            "type": lambda op: len(op.results) == 1 and _is_type(op.result.type, self.type or ""),
            "operand_types": lambda op: _has_operand_types(op, self.operand_types),
            "attributes": lambda op: _has_attributes(op, self.attributes),
        }
        tests |= {key: partial(_is_structured_and, test) for key, test in self._structured_tests().items()}
        for key, test in tests.items():
            if (value := getattr(self, key)) != vars(Filtered)[key].default:
                yield f"{key} {shown(value[0] if isinstance(value, tuple) and len(value) == 1 else value)}", test

    def _structured_tests(self) -> dict[str, Callable[[Structured], bool]]:
        return {
            "loop_count": lambda op: _is_amount([Const(op.loop_count)], self.loop_count or 0),
            "input_count": lambda op: _is_amount([Const(len(op.inputs))], self.input_count or 0),
            "output_count": lambda op: _is_amount([Const(len(op.outputs))], self.output_count or 0),
            "parallel": lambda op: _holds_at(self.parallel, [kind == "parallel" for kind in op.iterators]),
            "reduced": lambda op: _holds_at(self.reduced, [kind == "reduction" for kind in op.iterators]),
            "input_maps": lambda op: _has_maps(op.input_maps, self.input_maps),
            "output_maps": lambda op: _has_maps(op.output_maps, self.output_maps),
            "body": lambda op: _has_body(op, self.body),
            "reduces": lambda op: matchers.reduces_output(op, self.reduces or 0),
        }

    def _holds_all(self, op: Op) -> bool:
        is_candidate = bool(self.op or self.kind) or isinstance(op, Structured)
        return is_candidate and set(self.contains) <= {inner.name for inner in op.walk()[1:]}

    def _has_extents(self, op: Op) -> bool:
        if not self.extents or not _is_of_kind(op, "tileable"):
            return not self.extents
        roles, sizes, given = roles_of(op, self.kind), loop_extents(op), getattr(self, "dims", ())
        taken, earlier = self.extents.names(op)
        if self.mlir_.get(STATIC_EXTENTS) and isinstance(op, Structured):
            sizes = [Const(size or 0) for size in matchers.static_extents(op)]
        own = role_positions({role: loops for role, loops in roles.items() if role not in set(map(stem, taken))})
        names = {**own, **taken, **{name: loop for loop, name in enumerate(given[: len(sizes)])}}
        for key, wanted in self.extents.items():
            if (loops := loops_named(key, op, names, earlier.union(roles))) is None:
                fix = did_you_mean(key, [*names, *roles]) or "give a position, or a 'kind' that has this role"
                raise Refused(f"'extents' has '{key}', but {op.name} has no dim of that name", op, fix)
            if POSITION.fullmatch(key) and not (loops and loops[0] < len(sizes)):
                return False
            if not _is_amount([sizes[loop] for loop in loops], wanted):
                return False
        return True

    def filtered(self, ops: list[Op]) -> tuple[list[Op], str]:
        """The ops that meet every condition. If none does, also which condition the last candidates failed."""
        for words, test in self.conditions():
            if not (kept := [op for op in ops if test(op)]):
                return [], f"{words} fits none of: {census(_main_ops(ops))}"
            ops = kept
        return ops, ""

    @classmethod
    def check(cls, fields: Fields) -> None:
        if isinstance(body := fields.get("body"), list) and len(body) != 2:
            raise BadInput(f"'body' lists {len(body)} ops, not 2", fix="write it like [arith.mulf, arith.addf]")


class Searching(Filtered):
    target: Ops | None = option("Look only at these ops.", default=None)
    within: Ops | None = option("Look only at these ops and inside them.", default=None)

    def search(self, module: Op) -> tuple[list[Op], str]:
        if self.target is not None:
            return self.filtered(self.target)
        roots = [module] if self.within is None else self.within
        return self.filtered(list(dict.fromkeys(op for root in roots for op in root.walk(post_order=True))))

    @classmethod
    def check(cls, fields: Fields) -> None:
        super().check(fields)
        if "target" in fields and "within" in fields:
            raise BadInput(f"'{cls.name}' takes 'target' or 'within', not both", fix="remove one")


def _main_ops(ops: list[Op]) -> list[Op]:
    """The ops worth listing in a message: the tileable ones and the loops, if there are any."""
    return [op for op in ops if _is_of_kind(op, "tileable") or _is_of_kind(op, "loop")] or ops


def census(ops: Iterable[Op]) -> str:
    """As in "2 linalg.generic, linalg.matmul"."""
    counted = [name if n == 1 else f"{n} {name}" for name, n in Counter(op.name for op in ops).most_common()]
    return ", ".join(counted[:8] + ["..."] * (len(counted) > 8)) or "no ops"


def _is_of_kind(op: Op, kind: str) -> bool:
    return isinstance(op, _CLASSES[kind]) if kind in _CLASSES else FAMILIES[kind].includes(op)


def _is_structured_and(test: Callable[[Structured], bool], op: Op) -> bool:
    return isinstance(op, Structured) and test(op)


def _holds_at(positions: Positions, outcomes: Sequence[bool]) -> bool:
    return (found := chosen(positions, len(outcomes))) is not None and all(outcomes[index] for index in found)


def _has_maps(maps: Sequence[AffineMap], wanted: Mapping[str, Positions]) -> bool:
    return all(_holds_at(positions, list(map(_MAP_TESTS[sort], maps))) for sort, positions in wanted.items())


def _has_body(op: Structured, body: str | tuple[str, ...] | None) -> bool:
    if isinstance(body, str):
        return (matchers.passes_inputs_through if body == "passthrough" else matchers.has_elementwise_body)(op)
    return matchers.contraction_ops(op) == body


def _is_amount(factors: Sequence[Expr], wanted: Wanted) -> bool:
    """Whether the product of the factors is as wanted."""
    exact, most = (product(map(measure, factors)) for measure in (bounds.known_value, bounds.upper_bound))
    if not isinstance(wanted, Mapping):
        return exact is None if wanted == "?" else exact == wanted
    unit, largest = wanted.get("multiple_of", 1), math.inf if most is None else most
    divides = any(bounds.is_multiple(factor, unit) for factor in factors) if exact is None else exact % unit == 0
    return divides and wanted.get("at_least", 0) <= largest <= wanted.get("at_most", math.inf)


def _is_constant_operand(op: Op, position: int) -> bool:
    return -len(op.operands) <= position < len(op.operands) and matchers.is_from_constants(op.operands[position])


def _is_in_function(op: Op, names: Sequence[str]) -> bool:
    function = op if isinstance(op, Func) else op.enclosing(Func)
    return function is not None and any(n.replace("@", "") in (function.symbol, function.qualified_name) for n in names)


def _has_shape(type: Type, shape: Sequence[int | str]) -> bool:
    sizes = ["?" if size is None else size for size in type.shape]
    return len(sizes) == len(shape) and all(wanted in (size, "any") for size, wanted in zip(sizes, shape))


def _is_type(type: Type, pattern: str) -> bool:
    return fnmatchcase(str(type).replace(" ", ""), pattern.replace(" ", "").replace("[", "[[]").replace("?", "[?]"))


def _has_operand_types(op: Op, patterns: Sequence[str]) -> bool:
    patterns = list(patterns) * (len(op.operands) if len(patterns) == 1 else 1)
    return len(patterns) == len(op.operands) and all(map(_is_type, (value.type for value in op.operands), patterns))


def _has_attributes(op: Op, wanted: str | Sequence[str] | Mapping[str, object]) -> bool:
    found = {**dict(op.options if isinstance(op, Structured) else ()), **op.attrs}
    if not isinstance(wanted, Mapping):
        return found.keys() >= ({wanted} if isinstance(wanted, str) else set(wanted))
    return all(name in found and _attribute_is(found[name], value) for name, value in wanted.items())


def _attribute_is(attribute: Attribute, value: object) -> bool:
    if isinstance(attribute, Scalar) and isinstance(value, int | float):
        return attribute == Scalar.of(value, attribute.type) if attribute.type.is_float else attribute.value == value
    if isinstance(attribute, bool | str) and attribute == value:
        return True
    text = attribute_text(attribute)
    return text == "unit" if value is True else text.replace(" ", "") == str(value).replace(" ", "")


def inherent_attributes(op: Op) -> set[str]:
    """The names of the attributes that MLIR may hold for the op's own meaning, though its text need not show them."""
    spellings = (getattr(field, "spelling", None) for field in op.declared)
    names = {str(getattr(spelling, "key", spelling)) for spelling in spellings if spelling} | {"operandSegmentSizes"}
    if isinstance(op, Structured):
        definition = DEFINITIONS.get(op.name)
        names |= {definition.layout, *definition.options} if definition else {"indexing_maps", "iterator_types"}
    return names | ({"sym_name", "function_type", "sym_visibility"} if isinstance(op, Func) else set())


def as_attribute_text(text: str) -> Verbatim | None:
    """The text as MLIR prints it, if it is exactly one attribute."""
    parser = Parser(text)
    try:
        attribute = parser.attribute()
    except BadInput:
        return None
    return Verbatim(attribute_text(attribute)) if parser.at_end else None
