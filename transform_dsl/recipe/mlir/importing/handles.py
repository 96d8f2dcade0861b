"""Importing the ops that make, join, split and test handles and parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from transform_dsl.errors import BadInput
from transform_dsl.ir import AffineMap, Scalar, Type
from transform_dsl.recipe import limits
from transform_dsl.recipe.declare import Fields
from transform_dsl.recipe.mlir.clauses import Use
from transform_dsl.recipe.mlir.importing.script import ScriptOp
from transform_dsl.recipe.mlir.importing.translator import (
    Constant,
    Handle,
    Meaning,
    Sort,
    Translator,
    as_written,
    importer,
    require_types,
    sort_of,
)
from transform_dsl.recipe.steps.select import SplitHandle
from transform_dsl.recipe.upstream import ANY_PARAMETER, KEPT, NUMBER, PREFIX
from transform_dsl.syntax import attribute_text

_SIZE_ATTRIBUTES = {"dimension: int": "dim", "target_size: int": "size"}
_SPLIT_ATTRIBUTES = {"dimension: int": "dim", "multiway: unit": KEPT}


@importer("cast", "{target}", bare_type=True)
def cast(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    return [t.handle(fields["target"])]


@importer("verify", "{target}", bare_type=True)
def verify(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    """No step makes IR that is not well formed."""
    t.handle(fields["target"])
    return []


@importer("param.constant", "{value}", bare_type=True)
def constant(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    if (value := fields.get("value")) is None:
        raise BadInput(f"{op.name} needs a value", fix="write it like '4 : i64 -> !transform.param<i64>'")
    fitting = [ANY_PARAMETER, f"!transform.param<{value.type}>" if isinstance(value, Scalar) else ""]
    fitting += ["!transform.type"] * isinstance(value, Type) + ["!transform.affine_map"] * isinstance(value, AffineMap)
    for type in [type for type in op.result_types if type not in fitting]:
        raise BadInput(f"{attribute_text(value)} is not a value of the type {type}", fix="make them agree")
    return [Constant([value])]


def query(t: Translator, op: ScriptOp, target: Handle, question: str, sort: Sort, at: Any = "all") -> Handle:
    """Add a `query`, whose answers are the op's result."""
    answers = t.fresh("".join(op.results[:1]), question, sort)
    t.emit(op, "query", {"target": target, "get": question, "at": at, "as": answers})
    return answers


def require_parameters(op: ScriptOp, type: str = NUMBER) -> None:
    """The op's results must be parameters that can hold attributes of this type."""
    require_types(
        f"the results of {op.name}",
        [type if t == ANY_PARAMETER else t for t in op.result_types],
        [type] * len(op.results),
    )


def positions(op: ScriptOp, written: object) -> Any:
    """What the brackets after a handle hold, as a step takes it."""
    match written:
        case ["all"]:
            return "all"
        case [{"except": [_, *_] as numbers}] | ([_, *_] as numbers) if all(type(n) is int for n in numbers):
            if len(set(numbers)) == len(numbers):
                return {"except": numbers} if numbers is not written else numbers if numbers[1:] else numbers[0]
    raise BadInput(f"{op.name} needs positions in brackets, each once", fix="write [0, -1], [all] or [except(0)]")


@importer("num_associations", "{target}")
def count(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    require_parameters(op)
    return [query(t, op, t.named_handle(t.meaning(fields["target"])), "count", "parameters")]


@importer("get_operand", "{target} {at}")
@importer("get_result", "{target} {at}")
def values(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    question = "operands" if op.name.endswith("operand") else "results"
    return [query(t, op, t.handle(fields["target"]), question, "values", positions(op, fields.get("at")))]


@importer("get_defining_op", "{target}")
def defining_op(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    return [query(t, op, t.handle(fields["target"], "values"), "producer", "ops")]


@importer("get_type", "elemental {elemental?}", "{target}")
def value_type(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    require_parameters(op, "!transform.type")
    question = "element_type" if "elemental" in fields else "type"
    return [query(t, op, t.handle(fields["target"], "values"), question, "parameters")]


@importer("match.param.cmpi", "{predicate} {left}, {right}", bare_type=True)
def compare(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    left, right = t.handle(fields["left"], "parameters"), t.meaning(fields["right"], "parameters")
    numbers = list(map(as_written, right.values)) if isinstance(right, Constant) else []
    is_plain = numbers and all(isinstance(number, int) for number in numbers)
    others = (numbers if numbers[1:] else numbers[0]) if is_plain else t.named_handle(right)
    t.emit(op, "compare", {"target": left, "is": fields["predicate"], "to": others})
    return []


@importer("merge_handles", "deduplicate {unique?}", "{*handles}", bare_type=True)
def merge(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    parts = [t.meaning(use) for use in fields["handles"]]
    if len(constants := [part for part in parts if isinstance(part, Constant)]) == len(parts):
        attributes = [value for part in constants for value in part.values]
        if len(attributes) <= limits.NESTING:
            return [Constant(list(dict.fromkeys(attributes)) if "unique" in fields else attributes)]
    merged = t.fresh("".join(op.results[:1]), "merged", parts[0].sort)
    t.emit(op, "merge_handles", fields | {"handles": list(map(t.named_handle, parts)), "as": merged})
    return [merged]


@importer("replicate", "num({pattern}) {*handles}", bare_type=True)
def replicate(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    pattern, repeated = t.handle(fields["pattern"]), []
    for use, result in zip(fields.get("handles", ()), op.results):
        handle = t.named_handle(t.meaning(use, "ops", "parameters"))
        repeated.append(t.fresh(result, handle, handle.sort))
        t.emit(op, "merge_handles", {"handles": [handle], "repeat_for": pattern, "as": repeated[-1]})
    return repeated


@importer("split_handle", *SplitHandle.mlir.syntax, attributes=SplitHandle.mlir.attributes)
def split_handle(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    whole = t.meaning(fields["target"])
    if whole.sort == "parameters":
        require_parameters(op, op.operand_types[0])
    if isinstance(whole, Constant) and len(whole.values) == len(op.results) and KEPT not in fields:
        return [Constant([value]) for value in whole.values]
    parts = t.declared_op(op, fields | {"target": t.named_handle(whole)})
    return [t.named_handle(part).holding(whole.sort) for part in parts]


@importer("annotate", "{target} {name}", "= {value}", bare_type=True)
def annotate(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    if type(fields.get("name")) is not str:
        raise BadInput(f"{op.name} needs the attribute's name", fix="give it in quotes, after the handle")
    if "value" in fields:
        value = t.meaning(fields.pop("value"), "parameters")
        is_plain = isinstance(value, Constant) and len(value.values) == 1
        fields |= (
            {"value": attribute_text(value.values[0])}
            if isinstance(value, Constant) and is_plain
            else {"values": t.named_handle(value)}
        )
    t.emit(op, "annotate", fields | {"target": t.handle(fields["target"])})
    return []


@importer("debug.emit_param_as_remark", "{target}", ", {message}", "at {anchor}", bare_type=True)
def remark(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    if "anchor" in fields:  # it only says where the remark goes
        t.handle(fields.pop("anchor"))
    t.emit(
        op,
        "print",
        fields | {"target": t.handle(fields["target"], "parameters"), KEPT: {"op": op.name.removeprefix(PREFIX)}},
    )
    return []


@importer("structured.multitile_sizes", "{target}", attributes=_SIZE_ATTRIBUTES | {"divisor: int": "multiple_of"})
@importer("structured.continuous_tile_sizes", "{target}", attributes=_SIZE_ATTRIBUTES)
def tile_sizes(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    sort, is_halving = sort_of("".join(op.result_types[:1])), op.name.endswith("continuous_tile_sizes")
    if sort != "ops":
        require_parameters(op)
        fields[KEPT] = {"static": True}
    keys = ["as", "lengths"] if is_halving else ["as", "larger", "lengths"]
    made = {key: t.fresh(result, "sizes" if key == "as" else key, sort) for key, result in zip(keys, op.results)}
    rule = "halving" if is_halving else "two_sizes"
    t.emit(op, "tile_sizes", {**fields, "target": t.handle(fields["target"]), "rule": rule, **made})
    return list(made.values())


@importer("structured.split", "{target} after {at}", attributes=_SPLIT_ATTRIBUTES, bare_type=True)
def split(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    point = t.meaning(fields["at"], "ops", "parameters") if isinstance(fields.get("at"), Use) else None
    if point is None:
        fields.pop(KEPT, None)  # a multiway split at one point is a plain one
    elif KEPT in fields or (isinstance(point, Constant) and len(point.values) != 1):
        fields["at"] = t.named_handle(point)
    return t.declared_op(op, fields)
