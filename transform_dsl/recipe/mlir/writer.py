"""Writing the text of a transform-dialect script."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from transform_dsl.errors import BadInput
from transform_dsl.recipe.declare.values import Names
from transform_dsl.recipe.mlir.script import ENTRY, FOLLOW_TAG

ANY_OP = "!transform.any_op"
FUNCTIONS = 'ops{["func.func"]}'
_NUMBER = "!transform.param<i64>"


@dataclass(eq=False)
class Held:
    """A recipe's handle: the SSA value that stands for it now, and what is known of its ops' loops."""

    value: str
    dims: Mapping[str, int] = field(default_factory=dict)
    count: int | None = None
    is_single: bool = False
    op_names: Sequence[str] = ()  # none if they are not known


@dataclass
class OpenRegion:
    argument: str
    yields: list[Held] = field(default_factory=list)  # afterwards they stand for the op's results


def _types(count: int) -> str:
    return ", ".join([ANY_OP] * count)


class ScriptWriter:
    def __init__(self) -> None:
        self.can_tag = True
        self._names, self._lines, self._depth, self._tags = Names(), list[str](), 2, 0
        self.root = self._fresh("root")

    def script(self, description: str) -> str:
        head = [f"// {line}" for line in description.splitlines()]
        head += ["module attributes {transform.with_named_sequence} {"]
        head += [f"  transform.named_sequence @{ENTRY}(%root: {ANY_OP} {{transform.readonly}}) {{"]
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
        types = (
            (f" : {_types(operands)}" if operands else "")
            if bare_type
            else f" : ({_types(operands)}) -> {result_types}"
        )
        self._line(_assigned(results) + text + types)
        return results

    def typed_op(
        self, text: Callable[[str], str], target: str, hints: Sequence[str], names: Sequence[str]
    ) -> list[str]:
        """As `op`, with casts around it: `names` are the op names in the types of its operand and first results."""
        operand, *typed = (f'!transform.op<"{name}">' for name in names)
        target, results = self._cast(target, ANY_OP, operand), [self._fresh(hint) for hint in hints]
        types = typed + [ANY_OP] * (len(results) - len(typed))
        self._line(f"{_assigned(results)}{text(target)} : ({operand}) -> ({', '.join(types)})")
        return [self._cast(result, type, ANY_OP) for result, type in zip(results, types)]

    def _cast(self, value: str, old: str, new: str) -> str:
        if old == new:
            return value
        self._line(f"{(result := self._fresh(value))} = transform.cast {value} : {old} to {new}")
        return result

    @contextmanager
    def region(self, head: str, tail: str = "") -> Iterator[OpenRegion]:
        """An op with a region that takes one handle. `tail` comes after its result types."""
        start, root, region = len(self._lines), self.root, OpenRegion("")
        self._line("")
        self._open(region)
        yield region
        self._close(region, "}")
        self.root = root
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

    def match(self, conditions: str, hint: str, within: str | None = None) -> str:
        """MLIR matches within exactly one op, so a handle of unknown size takes a loop."""
        if within is None:
            return self.op(
                " ".join(filter(None, ["transform.structured.match", conditions, "in", self.root])), 1, [hint]
            )[0]
        with self.region(f"transform.foreach {within} : {ANY_OP}") as region:
            self.root = region.argument
            region.yields = [Held(self.match(conditions, hint))]
        return region.yields[0].value

    def nothing(self) -> str:
        """An empty handle."""
        return self.match("attributes {transform_dsl.nothing}", "nothing")

    def pick(self, handle: str, index: int, hint: str) -> str:
        if index > 1000:
            raise BadInput("MLIR needs a result for each op before the one at 'index'", fix="match more narrowly")
        if index == 0:  # the other ops need a result to overflow into, and MLIR crashes if that one gets none
            (handle,) = self.op(f"transform.merge_handles {handle}, {handle}", 1, [handle], bare_type=True)
        hints = ["_"] * index + [hint] if index else [hint, "_"]
        return self.op(f"transform.split_handle {handle} {{overflow_result = {int(not index)}}}", 1, hints)[index]

    def require(self, handle: str, comparison: str, bound: int) -> None:
        size, wanted = self._fresh("size"), self._fresh("wanted")
        self._line(f"{size} = transform.num_associations {handle} : ({ANY_OP}) -> {_NUMBER}")
        self._line(f"{wanted} = transform.param.constant {bound} : i64 -> {_NUMBER}")
        self._line(f"transform.match.param.cmpi {comparison} {size}, {wanted} : {_NUMBER}")

    def apply_patterns(self, target: str, names: Sequence[str]) -> None:
        self._line(f"transform.apply_patterns to {target} {{")
        for name in names:
            self._line(f"  transform.apply_patterns.{name}")
        self._line(f"}} : {ANY_OP}")

    # Keeping handles across ops that lose them

    def tag(self, handles: Sequence[Held]) -> dict[Held, str]:
        if handles and not self.can_tag:
            cause = "MLIR loses the other handles in this step, and inside 'foreach' they cannot be found again"
            raise BadInput(cause, fix="move the step out of the 'foreach', or match again after it")
        tags = {held: f"{FOLLOW_TAG}{self._tags + position}" for position, held in enumerate(handles)}
        self._tags += len(tags)
        self.retag(tags)
        return tags

    def retag(self, tags: Mapping[Held, str]) -> None:
        for held, tag in tags.items():
            self.op(f'transform.annotate {held.value} "{tag}"', 1, [], bare_type=True)

    def rematch(self, tags: Mapping[Held, str], after_dce: bool = False) -> None:
        if tags and after_dce:  # fusion leaves the marked originals behind
            self.op(f"transform.apply_dce to {self.match(FUNCTIONS, 'functions')}", 1, [], bare_type=True)
        for held, tag in tags.items():
            held.value = self.match(f"attributes {{{tag}}}", held.value)


def _assigned(results: Sequence[str]) -> str:
    return f"{', '.join(results)} = " if results else ""
