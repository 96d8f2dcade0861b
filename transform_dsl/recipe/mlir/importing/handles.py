"""Importing the ops that make, join, split and test handles and parameters."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.errors import BadInput
from transform_dsl.ir import I64, Scalar
from transform_dsl.recipe import limits
from transform_dsl.recipe.declare import Fields
from transform_dsl.recipe.mlir.clauses import Use, read_clauses
from transform_dsl.recipe.mlir.importing.script import ScriptOp
from transform_dsl.recipe.mlir.importing.translator import Constant, Count, Meaning, Translator, importer
from transform_dsl.recipe.steps.select import SplitHandle
from transform_dsl.recipe.upstream import KEPT, PREFIX, Upstream, no_counterpart
from transform_dsl.syntax import attribute_text

# For each predicate, the field of `expect`, and what to add to the bound.
_COMPARISONS = {
    "eq": ("count", 0),
    "ge": ("at_least", 0),
    "gt": ("at_least", 1),
    "le": ("at_most", 0),
    "lt": ("at_most", -1),
}
_PARALLEL_DIMS = Upstream(PREFIX + "match.structured.dim", ["{target} {dims}"], {"parallel: unit": "parallel"})


@importer("cast", "{target}", bare_type=True)
def cast(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    return [t.handle(fields["target"])]


@importer("param.constant", "{value}", bare_type=True)
def constant(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    value = fields["value"]
    fitting = ["!transform.any_param", f"!transform.param<{value.type if isinstance(value, Scalar) else ''}>"]
    for type in [type for type in op.result_types if type not in fitting]:
        raise BadInput(f"{attribute_text(value)} is not a value of the type {type}", fix="make them agree")
    return [Constant([value])]


@importer("num_associations", "{target}")
def count(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    return [Count(t.handle(fields["target"]))]


@importer("match.param.cmpi", "{predicate} {left}, {right}", bare_type=True)
def compare(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    match fields["predicate"], t.meaning(fields["left"]), t.meaning(fields["right"]):
        case str(word), Count(handle), Constant([Scalar() as bound]) if word in _COMPARISONS and bound.type == I64:
            if not handle.consumed_by:
                key, shift = _COMPARISONS[word]
                t.emit(op, "expect", {"target": handle, key: bound.value + shift})
                return []
    raise no_counterpart(f"{op.name}, other than of a live handle's size with a constant,")


@importer("merge_handles", "deduplicate {unique?}", "{*handles}", bare_type=True)
def merge(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    parts = [t.meaning(use) for use in fields["handles"]]
    if constants := [part for part in parts if isinstance(part, Constant)]:
        values = [value for part in constants for value in part.values]
        if len(constants) < len(parts) or "unique" in fields or len(values) > limits.NESTING:
            raise no_counterpart("this merge of parameters")
        return [Constant(values)]
    merged = t.fresh("".join(op.results[:1]), "merged")
    t.emit(op, "merge_handles", fields | {"handles": list(map(t.handle, fields["handles"])), "as": merged})
    return [merged]


@importer("split_handle", *SplitHandle.mlir.syntax, attributes=SplitHandle.mlir.attributes)
def split(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    if not isinstance(whole := t.meaning(fields["target"]), Constant):
        return t.declared_op(op, fields)
    if KEPT in fields:
        raise no_counterpart(f"{op.name} of a parameter, with attributes,")
    return [Constant([value]) for value in whole.values]


@importer("annotate", "{target} {name}", "= {value}", bare_type=True)
def annotate(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    if "value" in fields:
        if not isinstance(value := t.meaning(fields["value"]), Constant) or len(value.values) != 1:
            raise no_counterpart("a parameter that differs from op to op")
        fields["value"] = attribute_text(value.values[0])
    t.emit(op, "annotate", fields | {"target": t.handle(fields["target"])})
    return []


@importer("match.structured", "{target}", bare_type=True)
def match_structured(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    """Only the test that export writes before `fuse`: that some dims are parallel."""
    ops = [(region, inner) for region in op.regions for inner in region.ops]
    if len(ops) == 1 and ops[0][1].name == _PARALLEL_DIMS.op:
        test, own = read_clauses(_PARALLEL_DIMS, ops[0][1].items), [Use(a.name) for a in ops[0][0].arguments]
        dims = test.get("dims")
        if test.get("parallel") and [test.get("target")] == own and dims and all(type(dim) is int for dim in dims):
            kept = {"op": "match.structured", "parallel": dims}
            t.emit(op, "expect", {"target": t.handle(fields["target"]), KEPT: kept})
            return []
    raise no_counterpart(f"{op.name}, other than one test for parallel dims,")
