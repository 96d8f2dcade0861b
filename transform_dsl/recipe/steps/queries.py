"""Steps that make and test handles which hold no ops, but SSA values or attributes: numbers, types and maps."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from transform_dsl.analysis import matchers
from transform_dsl.dialects.linalg import Structured
from transform_dsl.errors import BadInput, Refused, counted
from transform_dsl.ir import INDEX, Op, Scalar, Value
from transform_dsl.ir.order import in_program_order
from transform_dsl.recipe.declare import Done, Example, Fields, Step, listed, option, result, results, shown
from transform_dsl.recipe.declare.context import Entry, as_attribute, entries_text
from transform_dsl.recipe.declare.kinds import Dim, Entries, OneOrMore
from transform_dsl.recipe.steps.filters import Positions, as_attribute_text, chosen
from transform_dsl.recipe.steps.tile import MATCH_MATMUL
from transform_dsl.recipe.upstream import Upstream
from transform_dsl.syntax import Parser

if TYPE_CHECKING:
    from transform_dsl.rewrite import Rewriter

DYNAMIC = -(2**63)  # MLIR's number for a size that is not static


def _extents(op: Structured) -> list[int]:
    return [DYNAMIC if size is None else size for size in matchers.static_extents(op)]


def _producer(value: Value) -> list[Op]:
    if not value.producer:
        raise Refused(f"the {value.type} is an argument of a function or loop: no op computes it", fix="query another")
    return [value.producer]


def _last_user(value: Value, only: bool = False) -> list[Op]:
    if not value.uses or (only and len(value.uses) > 1):
        raise Refused(f"the {value.type} has {counted(len(value.uses), 'use')}", value.producer, "query another value")
    return in_program_order(value.users)[-1:]


def _bit_width(value: Value) -> list[int]:
    if value.type.element == INDEX:
        raise Refused(f"the elements of {value.type} have no fixed width", value.producer, "query another value")
    return [value.type.element.width]


# For each question: what it asks, the answer for one entry, and the transform op that asks it.
QUESTIONS: dict[str, tuple[type, Callable[[Any], Sequence[Any] | None], str]] = {
    "count": (object, lambda entry: [], "num_associations"),
    "operands": (Op, lambda op: op.operands, "get_operand"),
    "results": (Op, lambda op: op.results, "get_result"),
    "inputs": (Structured, lambda op: op.inputs, "match.structured.input"),
    "outputs": (Structured, lambda op: op.outputs, "match.structured.init"),
    "input_maps": (Structured, lambda op: op.input_maps, "match.structured.input"),
    "output_maps": (Structured, lambda op: op.output_maps, "match.structured.init"),
    "input_count": (Structured, lambda op: [len(op.inputs)], "match.structured.num_inputs"),
    "output_count": (Structured, lambda op: [len(op.outputs)], "match.structured.num_inits"),
    "loop_count": (Structured, lambda op: [op.loop_count], "match.structured.rank"),
    "extents": (Structured, _extents, "match.structured.dim"),
    "contraction_dims": (Structured, matchers.contraction_dims, "match.structured.classify_contraction_dims"),
    "convolution_dims": (Structured, matchers.convolution_dims, "match.structured.classify_convolution_dims"),
    "producer": (Value, _producer, "get_defining_op"),
    "user": (Value, _last_user, "match.structured.result"),
    "only_user": (Value, lambda value: _last_user(value, only=True), "match.structured.result"),
    "type": (Value, lambda value: [value.type], "get_type"),
    "element_type": (Value, lambda value: [value.type.element], "get_type"),
    "bit_width": (Value, _bit_width, "match.structured.elemental_bitwidth"),
}  # fmt: skip
GROUP_COUNTS = {"contraction_dims": 4, "convolution_dims": 8}
_ASKED = {Op: "ops", Structured: "structured linalg ops", Value: "SSA values"}

Question = Literal[
    "count", "operands", "results", "inputs", "outputs", "input_maps", "output_maps", "input_count", "output_count",
    "loop_count", "extents", "contraction_dims", "convolution_dims", "producer", "user", "only_user", "type",
    "element_type", "bit_width",
]  # fmt: skip


def _imported(name: str, **details: Any) -> Upstream:
    """An op that a function in recipe/mlir reads and writes."""
    return Upstream(f"transform.{name}", consumes={}, direction="import", **details)


class Query(Step, name="query", group="Select", effect="reads"):
    """Ask the same question of each entry of a handle, and name all the answers.

    - Any handle has a `count`.
    - An op has `operands` and `results`, which are SSA values.
    - A structured op has `inputs` and `outputs`, `input_maps` and `output_maps`, an `input_count`, an `output_count`, a
      `loop_count`, and `extents`, where a dynamic one is a negative number. Its `contraction_dims` are four groups of
      positions: batch, m, n and k. Its `convolution_dims` are eight: batch, image, filters, window, channels, depth,
      and then the strides and the dilations.
    - An SSA value has a `producer`, a last `user`, an `only_user`, a `type`, an `element_type` and a `bit_width`.

    A handle of numbers can stand for a size. A handle of SSA values dies when the op that defines one is replaced.
    """

    target: Entries = option("The ops, SSA values or attributes.")
    get: Question = option("What to ask for.")
    at: Positions = option("Which of each entry's answers to keep; -1 is the last.", default="all")
    as_ = result("The answers.")
    groups = results("For `contraction_dims` and `convolution_dims`, in place of `as`: each group.")

    takes_empty = True
    example = Example(
        "matmul",
        MATCH_MATMUL + "- query: {target: mm, get: extents, at: 0, as: rows}\n- tile: {target: mm, sizes: {n: rows}}",
    )
    mlir = tuple(_imported(name, when={"get": question}) for question, (_, _, name) in QUESTIONS.items())

    def apply(self, rw: Rewriter) -> Done:
        rows = [self._answers(entry) for entry in self.target]
        if self.get in GROUP_COUNTS:
            groups = [[dim for row in rows for dim in row[group]] for group in range(GROUP_COUNTS[self.get])]
            return Done(shown(groups), groups=groups)
        found = [len(rows)] if self.get == "count" else [answer for row in rows for answer in row]
        return Done(f"{self.get}: {entries_text(found)}", as_=found)

    def _answers(self, entry: Entry) -> list[Any]:
        asked, answer, _ = QUESTIONS[self.get]
        op = entry if isinstance(entry, Op) else None
        if not isinstance(entry, asked):
            cause = f"only {_ASKED[asked]} have '{self.get}', and the target holds {entries_text([entry])}"
            raise Refused(cause, op, f"aim it at {_ASKED[asked]}")
        if (answers := answer(entry)) is None:
            raise Refused(f"{entries_text([entry])} has no {self.get}", op, "aim it at an op of that kind")
        if (positions := chosen(self.at, len(answers))) is None:
            cause = f"'at' is {shown(self.at)}, but {entries_text([entry])} has {len(answers)} of '{self.get}'"
            raise Refused(cause, op, "give each position once; they count from 0, and -1 is the last")
        return [answers[position] for position in positions]

    @classmethod
    def check(cls, fields: Fields) -> None:
        is_grouped = fields["get"] in GROUP_COUNTS
        unfit = ("as", "at") if is_grouped else ("groups", "at") if fields["get"] == "count" else ("groups",)
        for key in [key for key in unfit if key in fields]:
            fix = f"name the answers with '{'groups' if is_grouped else 'as'}' alone"
            raise BadInput(f"a query for '{fields['get']}' takes no '{key}'", fix=fix)


class Constants(Step, name="constants", group="Select", effect="reads"):
    """Make a handle of numbers or other attributes."""

    values: OneOrMore[int | str] = option("Integers, which are `i64`, or attributes as MLIR writes them.")
    as_ = result("The attributes.")

    example = Example(
        "dense",
        "- match: {op: linalg.generic, as: ops}\n"
        "- constants: {values: [4, 8], as: rows}\n"
        "- tile: {target: ops, sizes: [rows]}",
    )
    mlir_names = ("transform.param.constant",)

    def apply(self, rw: Rewriter) -> Done:
        attributes = [value if isinstance(value, int) else Parser(value).attribute() for value in self.values]
        return Done(entries_text(attributes), as_=attributes)

    @classmethod
    def check(cls, fields: Fields) -> None:
        for value in listed(fields["values"]):
            if isinstance(value, str) and not as_attribute_text(value):
                raise BadInput(f"{shown(value)} is not one attribute", fix="write a value like '1 : i32'")


class Compare(Step, name="compare", group="Control", effect="reads"):
    """Assert how the integers of a handle relate, one by one, to as many others."""

    target: Entries = option("The integers on the left.")
    is_: Literal["eq", "ne", "lt", "le", "gt", "ge"] = option("The relation.")
    to: int | tuple[int, ...] | Entries = option("The integers on the right.")

    takes_empty = True
    example = Example(
        "matmul",
        MATCH_MATMUL + "- query: {target: mm, get: extents, at: [0, 1], as: sides}\n"
        "- compare: {target: sides, is: ge, to: [8, 8]}",
    )
    mlir = _imported("match.param.cmpi")

    def apply(self, rw: Rewriter) -> Done:
        left, right = ([as_attribute(entry) for entry in listed(side)] for side in (self.target, self.to))
        claim = f"[{entries_text(left)}] {self.is_} [{entries_text(right)}]"
        if len(left) != len(right):
            raise Refused(f"the two sides of {claim} differ in length", fix="give a number for each of the target's")
        for pair in zip(left, right):
            numbers = [side for side in pair if isinstance(side, Scalar) and not side.type.is_float]
            if len(numbers) < 2 or numbers[0].type != numbers[1].type:
                raise BadInput(f"{claim} does not compare integers of one type", fix="compare handles of numbers")
            if not getattr(operator, self.is_)(numbers[0].value, numbers[1].value):
                raise Refused(f"{claim} does not hold", fix="change the steps before this one, or the comparison")
        return Done(claim)


class TileSizes(Step, name="tile_sizes", group="Select", effect="may edit"):
    """Work out sizes whose tiles cover a dim exactly, for a `split` and a `tile` of each part.

    For a static extent they are numbers, and for a dynamic one, new ops that compute them. To tile by them at once,
    give `tile` the size rule of the same name.
    """

    target: Op = option("The ops: whatever `tile` takes.")
    dim: Dim = option("The dim to cover.")
    rule: Literal["two_sizes", "halving"] = option(
        "Two neighbouring sizes; or `size`, and then the powers of two that make up the rest.", default="two_sizes"
    )
    size: int = option("The size to aim for.", minimum=1)
    multiple_of: int = option("For `two_sizes`: what both are multiples of.", default=1, minimum=1)
    as_ = result("The tile sizes; for `two_sizes`, the smaller one.")
    larger = result("For `two_sizes`, the other size.")
    lengths = result("For each size of `as`, how much of the dim its tiles cover.")

    example = Example(
        "matmul_odd",
        MATCH_MATMUL + "- tile_sizes: {target: mm, dim: m, size: 16, as: low, larger: high, lengths: point}\n"
        "- split: {target: mm, dim: m, at: point, first: head, second: tail}\n"
        "- tile: {target: head, sizes: {m: low}}\n"
        "- tile: {target: tail, sizes: {m: high}}",
    )
    mlir = (
        _imported("structured.multitile_sizes", when={"rule": "two_sizes"}),
        _imported("structured.continuous_tile_sizes", when={"rule": "halving"}),
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.tiling.covering import covering_sizes

        sizes, lengths = covering_sizes(self.target, self.dim, self.size, self.multiple_of, self.rule == "halving", rw)
        made = [[size if isinstance(size, int) else size.producer or size for size in row] for row in (sizes, lengths)]
        count = len(lengths)
        return Done(entries_text(made[0]), as_=made[0][:count], larger=made[0][count:], lengths=made[1])

    @classmethod
    def check(cls, fields: Fields) -> None:
        if fields.get("rule") == "halving" and "multiple_of" in fields:
            raise BadInput("sizes by 'halving' take no 'multiple_of'", fix="remove it")
