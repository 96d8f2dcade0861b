"""Writing the text of a transform-dialect script."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from transform_dsl.errors import BadInput
from transform_dsl.recipe.declare.values import Names
from transform_dsl.recipe.mlir.clauses import value_text, write_pattern_set
from transform_dsl.recipe.mlir.exporting.scopes import Held
from transform_dsl.recipe.upstream import PatternSets

ANY_OP = "!transform.any_op"
_ANY_PARAMETER = "!transform.any_param"
_NUMBER = "!transform.param<i64>"


@dataclass
class OpenRegion:
    argument: str
    yields: list[Held] = field(default_factory=list)  # afterwards they stand for the op's results


def _types(count: int) -> str:
    return ", ".join([ANY_OP] * count)


class ScriptWriter:
    def __init__(self) -> None:
        self._names, self._lines, self._depth, self._tags = Names(), list[str](), 2, 0
        self.root = self._fresh("root")
        self.is_in_alternatives = False  # where `root` holds the functions
        self.notes: dict[str, None] = {}

    def script(self, description: str) -> str:
        comments = [*description.splitlines(), *(f"note: {' '.join(note.splitlines())}" for note in self.notes)]
        head = [f"// {line}" for line in comments] + ["module attributes {transform.with_named_sequence} {"]
        head += [f"  transform.named_sequence @__transform_main(%root: {ANY_OP} {{transform.readonly}}) {{"]
        return "\n".join([*head, *self._lines, "    transform.yield", "  }", "}", ""])

    def _fresh(self, hint: str) -> str:
        return "%" + self._names.fresh(re.sub(r"^[%_]+|_\d+$", "", hint) or "unused")

    def _line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def comment(self, text: str) -> None:
        for line in text.splitlines():
            self._line(f"// {line}")

    def op(self, text: str, operands: int, hints: Sequence[str], bare_type: bool = False) -> list[str]:
        """Write an op whose operands and results are all handles, and give its results."""
        results = [self._fresh(hint) for hint in hints]
        result_types = _types(1) if len(results) == 1 else f"({_types(len(results))})"
        types = _types(operands) if bare_type else f"({_types(operands)}) -> {result_types}"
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
    def region(self, head: str, tail: str = "") -> Iterator[OpenRegion]:
        """An op with a region that takes one handle. `tail` comes after its result types."""
        start, region = len(self._lines), OpenRegion("")
        self._line("")
        self._open(region)
        yield region
        self._close(region, "}")
        for held in region.yields:
            held.value = self._fresh(held.value)
        results = [held.value for held in region.yields]
        self._lines[start] += f"{_assigned(results)}{head} {f'-> {_types(len(results))} ' if results else ''}{tail}{{"

    def next_region(self, region: OpenRegion) -> None:
        self._close(region, "}, {")
        self._open(region)

    def _open(self, region: OpenRegion) -> None:
        region.argument = self._fresh("op")
        self._line(f"^bb0({region.argument}: {ANY_OP}):")
        self._depth += 1

    def _close(self, region: OpenRegion, brace: str) -> None:
        values = ", ".join(held.value for held in region.yields)
        self.op(f"transform.yield {values}".rstrip(), len(region.yields), [], bare_type=True)
        self._depth -= 1
        self._line(brace)

    # Common ops

    def one(self, text: str, hint: str) -> str:
        """Write an op with one operand and one result."""
        return self.op(text, 1, [hint])[0]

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
        return self.op(f"transform.merge_handles {'deduplicate ' * unique}{', '.join(handles)}", 1, [hint], True)[0]

    def remove_dead_ops(self) -> None:
        self.op(f"transform.apply_dce to {self.functions()}", 1, [], bare_type=True)

    def nothing(self) -> str:
        """An empty handle."""
        return self.match("attributes {transform_dsl.nothing}", "nothing")

    def pick(self, handle: str, index: int, hint: str) -> str:
        if index > 1000:
            raise BadInput("MLIR needs a result for each op before the one at 'index'", fix="match more narrowly")
        if index == 0:  # the other ops need a result to overflow into, and MLIR crashes if that one gets none
            handle = self.merge([handle, handle], handle)
        hints = ["_"] * index + [hint] if index else [hint, "_"]
        return self.op(f"transform.split_handle {handle} {{overflow_result = {int(not index)}}}", 1, hints)[index]

    def _constant(self, text: str, type: str = _NUMBER) -> str:
        self._line(f"{(value := self._fresh('number'))} = transform.param.constant {text} -> {type}")
        return value

    def require(self, handle: str, comparison: str, bound: int) -> None:
        self._line(f"{(size := self._fresh('size'))} = transform.num_associations {handle} : ({ANY_OP}) -> {_NUMBER}")
        self._line(f"transform.match.param.cmpi {comparison} {size}, {self._constant(f'{bound} : i64')} : {_NUMBER}")

    def apply_patterns(self, target: str, forms: Sequence[PatternSets]) -> None:
        self._line(f"transform.apply_patterns to {target} {{")
        for text in dict.fromkeys(write_pattern_set(name, form.options) for form in forms for name in form.names):
            self._line(f"  {text}")
        self._line(f"}} : {ANY_OP}")

    def require_parallel(self, handle: str, dims: Sequence[int]) -> None:
        with self.region(f"transform.foreach {handle} : {ANY_OP}") as each:
            self._line(f"transform.match.structured {each.argument} : {ANY_OP} {{")
            self._line(f"^bb0({(op := self._fresh('op'))}: {ANY_OP}):")
            self._line(f"  transform.match.structured.dim {op}{value_text(dims)} {{parallel}} : {ANY_OP}")
            self._line("}")

    # Marks, by which a handle's ops are found again

    def new_tag(self) -> str:
        self._tags += 1
        return f"transform_dsl.handle_{self._tags - 1}"

    def annotate(self, handle: str, name: str, value: str | None = None) -> None:
        given = f" = {self._constant(value, _ANY_PARAMETER)} : {ANY_OP}, {_ANY_PARAMETER}" if value else f" : {ANY_OP}"
        self._line(f"transform.annotate {handle} {value_text(name)}{given}")


def _assigned(results: Sequence[str]) -> str:
    return f"{', '.join(results)} = " if results else ""
