"""Writing the text of a transform-dialect script."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from transform_dsl.errors import BadInput
from transform_dsl.recipe.declare.values import Names
from transform_dsl.recipe.mlir.clauses import value_text, write_pattern_set
from transform_dsl.recipe.mlir.exporting.scopes import Held
from transform_dsl.recipe.upstream import ANY_OP, ANY_PARAMETER, NUMBER, PatternSets

_ONE_RESULT_TYPE = ("transform.structured.multitile_sizes", "transform.structured.continuous_tile_sizes")


@dataclass
class OpenRegion:
    types: Sequence[str] = (ANY_OP,)  # of its arguments
    arguments: list[str] = field(default_factory=list)
    yields: list[Held] = field(default_factory=list)  # afterwards they stand for the op's results

    @property
    def argument(self) -> str:
        return self.arguments[0]


def _bracketed(types: Sequence[str]) -> str:
    return types[0] if len(types) == 1 else f"({', '.join(types)})"


class ScriptWriter:
    _is_in_sequence = False

    def __init__(self) -> None:
        self._names, self._lines, self._depth, self._tags = Names(), list[str](), 2, 0
        self._types: dict[str, str] = {}
        self._sequences: list[str] = []  # the lines of the named sequences, other than the entry
        self.root = self._fresh("root")
        self.is_in_alternatives = False  # where `root` holds the functions
        self.notes: dict[str, None] = {}

    def script(self, description: str) -> str:
        comments = [*description.splitlines(), *(f"note: {' '.join(note.splitlines())}" for note in self.notes)]
        head = [f"// {line}" for line in comments] + ["module attributes {transform.with_named_sequence} {"]
        mark = "readonly" if self.root == "%root" else "consumed"
        head += [
            *self._sequences,
            f"  transform.named_sequence @__transform_main(%root: {ANY_OP} {{transform.{mark}}}) {{",
        ]
        return "\n".join([*head, *self._lines, "    transform.yield", "  }", "}", ""])

    def _fresh(self, hint: str, type: str = ANY_OP) -> str:
        value = "%" + self._names.fresh(re.sub(r"^[%_]+|_\d+$", "", hint) or "unused")
        self._types[value] = type
        return value

    def types_of(self, values: Iterable[str]) -> list[str]:
        return [self._types.get(value, ANY_OP) for value in values]

    @property
    def is_at_top(self) -> bool:
        """Whether the next op goes directly in the entry."""
        return self._depth == 2 and not self._is_in_sequence

    def _line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def comment(self, text: str) -> None:
        for line in text.splitlines():
            self._line(f"// {line}")

    def op(
        self,
        text: str,
        operands: Sequence[str],
        hints: Sequence[str] = (),
        bare_type: bool = False,
        type: str | Sequence[str] = ANY_OP,
    ) -> list[str]:
        """Write an op, and give its results, of one `type` or of one each. `text` has the `operands` in it."""
        results = list(map(self._fresh, hints, [type] * len(hints) if isinstance(type, str) else type))
        types = ", ".join(self.types_of(operands))
        shown = results[:1] if text.startswith(_ONE_RESULT_TYPE) else results
        types = types if bare_type else f"({types}) -> {_bracketed(self.types_of(shown))}"
        self._line(_assigned(results) + text + (f" : {types}" if types else ""))
        return results

    def typed_op(
        self, text: Callable[[str], str], target: str, hints: Sequence[str], names: Sequence[str]
    ) -> list[str]:
        """As `op`, with casts around it: `names` are the op names in the types of its operand and first results."""
        operand, *typed = (f'!transform.op<"{name}">' for name in names)
        target, results = self.cast(target, ANY_OP, operand), [self._fresh(hint) for hint in hints]
        types = typed + [ANY_OP] * (len(results) - len(typed))
        self._line(f"{_assigned(results)}{text(target)} : ({operand}) -> ({', '.join(types)})")
        return [self.cast(result, type, ANY_OP) for result, type in zip(results, types)]

    def cast(self, value: str, old: str, new: str) -> str:
        if old == new:
            return value
        self._line(f"{(result := self._fresh(value))} = transform.cast {value} : {old} to {new}")
        return result

    @contextmanager
    def region(self, head: str, tail: str = "", types: Sequence[str] = (ANY_OP,)) -> Iterator[OpenRegion]:
        """An op with a region whose arguments have these types. `tail` comes after its result types."""
        start, region = len(self._lines), OpenRegion(types)
        is_structured = head.startswith("transform.match.structured")  # it has a yield and types of its own
        self._line("")
        self._open(region)
        yield region
        self._close(region, "}", "match.structured.yield" if is_structured else "yield")
        for held, type in zip(region.yields, self.types_of(held.value for held in region.yields)):
            held.value = self._fresh(held.value, type)
        if results := [held.value for held in region.yields]:
            types = self.types_of(results)
            head = (
                f"{head.removesuffix(ANY_OP)}({ANY_OP}) -> {_bracketed(types)}"
                if is_structured
                else f"{head} -> {', '.join(types)}"
            )
        self._lines[start] += f"{_assigned(results)}{head} {tail}{{"

    def next_region(self, region: OpenRegion) -> None:
        self._close(region, "}, {")
        self._open(region)

    def _open(self, region: OpenRegion) -> None:
        region.arguments = [self._fresh("op" if type == ANY_OP else "entry", type) for type in region.types]
        self._line(f"^bb0({', '.join(map('{}: {}'.format, region.arguments, region.types))}):")
        self._depth += 1

    def _close(self, region: OpenRegion, brace: str, terminator: str = "yield") -> None:
        values = [held.value for held in region.yields]
        self.op(f"transform.{terminator} {', '.join(values)}".rstrip(), values, bare_type=True)
        self._depth -= 1
        self._line(brace)

    @contextmanager
    def named_sequence(
        self, name: str, types: Sequence[str], consumes: Callable[[str], bool] = lambda _: False
    ) -> Iterator[OpenRegion]:
        """A sequence beside the entry. `consumes` is asked about each of its arguments once it is written."""
        outer = self._lines, self._depth, self._is_in_sequence
        self._lines, self._depth, self._is_in_sequence = [], 2, True
        region = OpenRegion(types, [self._fresh("op" if type == ANY_OP else "entry", type) for type in types])
        yield region
        self._close(region, "}")
        marks = ["consumed" if consumes(value) else "readonly" for value in region.arguments]
        arguments = ", ".join(map("{}: {} {{transform.{}}}".format, region.arguments, types, marks))
        results = _bracketed(self.types_of(held.value for held in region.yields))
        self._sequences += [f"  transform.named_sequence {name}({arguments}) -> {results} {{", *self._lines]
        self._lines, self._depth, self._is_in_sequence = outer

    def symbol(self, hint: str) -> str:
        return "@" + self._names.fresh(hint)

    # Common ops

    def one(self, text: str, hint: str, type: str = ANY_OP) -> str:
        """Write an op with one operand, which is a handle to ops, and one result."""
        return self.op(text, [self.root], [hint], type=type)[0]

    def match(self, conditions: str, hint: str, within: str | None = None) -> str:
        """MLIR matches within exactly one op, so a handle of unknown size takes a loop."""
        text = f"transform.structured.match {conditions}".rstrip()
        if within is None and not self.is_in_alternatives:
            return self.one(f"{text} in {self.root}", hint)
        with self.region(f"transform.foreach {within or self.root} : {ANY_OP}") as region:
            region.yields = [Held(self.one(f"{text} in {region.argument}", hint))]
        return region.yields[0].value

    def functions(self) -> str:
        return self.match('ops{["func.func"]}', "functions")

    def merge(self, handles: Sequence[str], hint: str, unique: bool = False) -> str:
        text = f"transform.merge_handles {'deduplicate ' * unique}{', '.join(handles)}"
        return self.op(text, handles[:1], [hint], True, self.common_type(handles))[0]

    def common_type(self, handles: Sequence[str]) -> str:
        if len(types := sorted(set(self.types_of(handles)))) > 1:
            raise BadInput(f"MLIR needs handles of one type here, not {' and '.join(types)}", fix="keep them apart")
        return types[0]

    def remove_dead_ops(self) -> None:
        self.op(f"transform.apply_dce to {(functions := self.functions())}", [functions], bare_type=True)

    def nothing(self) -> str:
        """An empty handle."""
        return self.match("attributes {transform_dsl.nothing}", "nothing")

    def pick(self, handle: str, index: int, hint: str) -> str:
        if index > 1000:
            raise BadInput("MLIR needs a result for each op before the one at 'index'", fix="match more narrowly")
        if index == 0:  # the other ops need a result to overflow into, and MLIR crashes if that one gets none
            handle = self.merge([handle, handle], handle)
        hints = ["_"] * index + [hint] if index else [hint, "_"]
        return self.op(f"transform.split_handle {handle} {{overflow_result = {int(not index)}}}", [handle], hints)[
            index
        ]

    def constants(self, texts: Sequence[str], type: str = NUMBER) -> str:
        values = [self._fresh("number", type) for _ in texts]
        for value, text in zip(values, texts):
            self._line(f"{value} = transform.param.constant {text} -> {type}")
        return self.merge(values, "numbers") if values[1:] else values[0]

    def compare(self, left: str, relation: str, right: str | Sequence[int]) -> None:
        """`right` is a parameter, or numbers."""
        if not isinstance(right, str):
            right = self.constants([f"{number} : i64" for number in right], *self.types_of([left]))
        self._line(f"transform.match.param.cmpi {relation} {left}, {right} : {self.common_type([left, right])}")

    def count(self, handle: str, hint: str = "size") -> str:
        return self.op(f"transform.num_associations {handle}", [handle], [hint], type=NUMBER)[0]

    def require(self, handle: str, comparison: str, bound: int) -> None:
        self.compare(self.count(handle), comparison, [bound])

    def apply_patterns(self, target: str, forms: Sequence[PatternSets]) -> None:
        self._line(f"transform.apply_patterns to {target} {{")
        for text in dict.fromkeys(write_pattern_set(name, form.options) for form in forms for name in form.names):
            self._line(f"  {text}")
        self._line(f"}} : {ANY_OP}")

    # Marks, by which a handle's ops are found again

    def new_tag(self) -> str:
        self._tags += 1
        return f"transform_dsl.handle_{self._tags - 1}"

    def annotate(self, handle: str, name: str, value: str | None = None) -> None:
        """`value` is an attribute's text, or a parameter."""
        given = [value if value in self._types else self.constants([value], ANY_PARAMETER)] if value else []
        text = " = ".join([f"transform.annotate {handle} {value_text(name)}", *given])
        self.op(text, [handle, *given], bare_type=True)


def _assigned(results: Sequence[str]) -> str:
    return f"{', '.join(results)} = " if results else ""
