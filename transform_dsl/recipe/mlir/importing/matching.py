"""Importing matchers: the ops that call them, and `match.structured` with the ops inside it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from transform_dsl.errors import BadInput, counted
from transform_dsl.recipe.declare import Fields, listed
from transform_dsl.recipe.mlir.clauses import Use
from transform_dsl.recipe.mlir.importing import control
from transform_dsl.recipe.mlir.importing.handles import positions, query, require_parameters
from transform_dsl.recipe.mlir.importing.script import Region, ScriptOp
from transform_dsl.recipe.mlir.importing.tidy import ROOT
from transform_dsl.recipe.mlir.importing.translator import (
    Block,
    Constant,
    Handle,
    Meaning,
    Translator,
    aliased,
    importer,
    require_types,
    sort_of,
)
from transform_dsl.recipe.model.document import Row
from transform_dsl.recipe.steps.queries import GROUP_COUNTS
from transform_dsl.recipe.upstream import ANY_OP, ANY_PARAMETER, KEPT, PREFIX, no_counterpart

_STRUCTURED = "match.structured"
# Beside those whose names start with `match.`, the ops that MLIR lets stand in a matcher.
_MATCH_OPS = {
    "debug.emit_remark_at", "debug.emit_param_as_remark", "get_defining_op", "get_operand", "get_parent_op",
    "get_producer_of_operand", "get_type", "include", "merge_handles", "num_associations", "param.constant", "print",
    "sequence",
}  # fmt: skip
_COUNTS = {"rank": "loop_count", "num_inputs": "input_count", "num_inits": "output_count"}
_MAP_TESTS = {f"{name}: unit": name for name in ("permutation", "projected_permutation")}
_BODY_TESTS = {
    "reduction_position: int": "reduces",
    "passthrough: unit": "passthrough",
    "elementwise: unit": "elementwise",
    "contraction: array": "body",
}


def _require_match_ops(region: Region) -> None:
    for op in region.ops:
        name = op.name.removeprefix(PREFIX)
        if name not in _MATCH_OPS and not name.startswith("match."):
            raise BadInput(f"MLIR does not let {op.name} stand in a matcher", op.location, "move it to the action")


def _call(
    t: Translator, symbol: object, given: Sequence[Meaning], types: Sequence[str], is_matcher: bool = False
) -> tuple[list[Meaning], list[str]]:
    """Add the steps of a matcher or an action to the current block. Gives what it yields, and the types of that."""
    with control.calling(t, symbol) as callee:
        name, body = callee.items[0].name, callee.regions[0]
        if len(body.arguments) != len(given):
            cause = f"@{name} takes {counted(len(body.arguments), 'value')}, but gets {len(given)}"
            raise BadInput(cause, fix="make them agree")
        for argument, meaning, type in zip(body.arguments, given, types):
            if is_matcher and control.CONSUMED in argument.marks:
                raise BadInput(f"the matcher @{name} consumes an argument", fix="mark it {transform.readonly}")
            _convert(t, callee, meaning, type, argument.type)
        if is_matcher:
            _require_match_ops(body)
        return control.inline_sequence(t, callee, body, given), callee.result_types


def _convert(t: Translator, op: ScriptOp, meaning: Meaning, old: str, new: str) -> None:
    """Pass a handle on under another type."""
    if old != new:
        t.expect_type(op, meaning, new)
        if meaning.sort == "parameters" and new != ANY_PARAMETER:
            raise no_counterpart(f"passing a parameter of the type {old} as {new}", "give both one type")


def _walk(
    t: Translator, op: ScriptOp, pairs: Sequence[tuple[object, object]], first_output: int, flattens: bool
) -> tuple[Fields, list[Handle]]:
    """The fields of a `foreach_match` step, and its outputs: the op's results from `first_output` on."""
    root, forwarded = t.handle(op.uses[0]), [t.meaning(use) for use in op.uses[1:]]
    results = list(zip(op.results, op.result_types))[first_output:]
    outputs = [t.fresh(value, "found", sort_of(type)) for value, type in results]
    candidate, matchers, actions = t.fresh("", "candidate"), [], []
    for matcher, action in pairs:
        with t.entering(Block()) as block:
            yielded, types = _call(t, matcher, [candidate, *forwarded], ["", *op.operand_types[1:]], is_matcher=True)
        matchers.append(block.steps)
        with t.entering(Block()) as block:
            if action:
                yielded, types = _call(t, action, yielded, types)
            if len(yielded) != len(outputs):
                cause = f"{op.name} gathers {counted(len(outputs), 'result')}, but each match gives {len(yielded)}"
                raise BadInput(cause, fix="make them agree")
            for meaning, old, (_, new) in zip(yielded, types, results):
                _convert(t, op, meaning, old, ANY_OP if sort_of(new) == "ops" else new)  # the op's results are checked
                if not flattens and meaning != candidate:
                    t.emit(
                        op,
                        "query",
                        {
                            "target": t.named_handle(meaning),
                            "get": "count",
                            "as": (size := t.fresh("", "size", "parameters")),
                        },
                    )
                    t.emit(op, "compare", {"target": size, "is": "eq", "to": 1})
            control.named_outputs(t, op, yielded, outputs)
        actions.append(block.steps)
    return {"within": root, "as": candidate, "outputs": outputs, "matchers": matchers, "actions": actions}, outputs


@importer(
    "foreach_match", "restrict_root {root?}", "flatten_results {flatten?}", "in {*operands} {pairs}", any_order=True
)
def foreach_match(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    pairs = listed(fields.get("pairs"))
    if not pairs or not all(type(pair) is tuple for pair in pairs) or len(dict(pairs)) < len(pairs):
        raise BadInput(f"{op.name} needs matchers, each once", fix="write '@matcher -> @action' after its operands")
    step, outputs = _walk(t, op, pairs, 1, "flatten" in fields)
    t.emit(op, "foreach_match", step | {"include_root": "root" in fields})
    step["within"].consumed_by = op
    return [aliased(step["within"]), *outputs]


@importer("collect_matching", "{matcher} in {root}")
def collect_matching(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    step, outputs = _walk(t, op, [(fields["matcher"], None)], 0, flattens=False)
    t.emit(op, "foreach_match", step | {"include_root": True, KEPT: {"op": "collect_matching"}})
    return outputs


def _expect(t: Translator, op: ScriptOp, subject: Handle, **conditions: object) -> None:
    t.emit(op, "expect", {"target": subject, **conditions, KEPT: {"op": _STRUCTURED}})


@importer(_STRUCTURED, "failures({mode})", "{target}")
def structured(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    region, subject = control.sole_region(op), t.handle(fields["target"])
    _require_match_ops(region)

    def fill() -> list[Meaning]:
        _expect(t, op, subject, kind="structured")
        return t.inline(op, region, [subject])

    if "mode" not in fields or not control.is_suppressing(fields):
        return list(map(aliased, control.in_place(t, op, Block(t.block.values), fill)))
    with t.entering(Block(t.block.values)) as block:
        yielded = fill()
        if any(isinstance(meaning, Constant) for meaning in yielded):
            raise no_counterpart(f"yielding a constant from a {op.name} that suppresses failures")
        count, outputs = len(block.steps), control.named_outputs(t, op, yielded)
    # A failure keeps the results that were defined before it. Those from outside the block are, from the start.
    order, steps, reached = [0, *range(count, len(block.steps)), *range(1, count)], Row(), Handle(ROOT)
    for index in order:
        steps.add(block.steps[index], block.steps.at[index])
        if index == order[-1] or not set(outputs).isdisjoint(control.made_by(steps[-1])):
            part = control.until_failure(t, steps, [handle for entry in steps for handle in control.made_by(entry)])
            part["outputs"] += [part["as"]] * (index != order[-1])  # it is empty after a failure, so no more runs
            t.block.steps.add({"foreach": part | {"target": reached}}, op.location)
            steps, reached = Row(), part["as"]
    return outputs


def _subject(t: Translator, op: ScriptOp, fields: Fields) -> Handle:
    """The op that a predicate is about."""
    parent, region = t.regions[-1]
    if parent.name != PREFIX + _STRUCTURED or fields.pop("target", None) != Use(region.arguments[0].name):
        cause = f"{op.name} must be directly inside a {PREFIX}{_STRUCTURED}, and take the argument of its block"
        raise BadInput(cause, fix="move it there")
    return t.handle(op.uses[0])


def _one_test(op: ScriptOp, tests: Fields, is_optional: bool = True) -> None:
    if len(tests) > 1 or not (tests or is_optional):
        raise BadInput(f"{op.name} makes one test, but has {len(tests)}", fix="write one such op for each test")


@importer(f"{_STRUCTURED}.rank", "{target}")
@importer(f"{_STRUCTURED}.num_inputs", "{target}")
@importer(f"{_STRUCTURED}.num_inits", "{target}")
def count(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    require_parameters(op)
    return [query(t, op, _subject(t, op, fields), _COUNTS[op.name.rpartition(".")[2]], "parameters")]


@importer(f"{_STRUCTURED}.elemental_bitwidth", "{target}")
def bit_width(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    require_parameters(op)
    return [query(t, op, t.handle(fields["target"], "values"), "bit_width", "parameters")]


@importer(f"{_STRUCTURED}.classify_contraction_dims", "{target}")
@importer(f"{_STRUCTURED}.classify_convolution_dims", "{target}")
def classify(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    require_parameters(op)
    question = op.name.partition("classify_")[2]
    values = [*op.results, *[""] * GROUP_COUNTS[question]][: GROUP_COUNTS[question]]
    groups = [t.fresh(value, "dims", "parameters") for value in values]
    t.emit(op, "query", {"target": _subject(t, op, fields), "get": question, "groups": groups})
    return groups


@importer(f"{_STRUCTURED}.body", "{target}", attributes=_BODY_TESTS, bare_type=True)
def body(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    subject = _subject(t, op, fields)
    _one_test(op, fields, is_optional=False)
    ((key, value),) = fields.items()
    _expect(t, op, subject, **{"body": key} if value is True else fields)
    return []


@importer(
    f"{_STRUCTURED}.dim", "{target} {at}", attributes={"parallel: unit": "parallel", "reduction: unit": "reduced"}
)
def dim(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    subject, at = _subject(t, op, fields), positions(op, fields.pop("at", None))
    _one_test(op, fields)
    require_parameters(op)
    if fields:
        _expect(t, op, subject, **dict.fromkeys(fields, at))
    if fields and not op.results:
        return []
    return [query(t, op, subject, "extents", "parameters", at)][: len(op.results)]


@importer(f"{_STRUCTURED}.input", "{target} {at}", attributes=_MAP_TESTS)
@importer(f"{_STRUCTURED}.init", "{target} {at}", attributes=_MAP_TESTS)
def operand(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    subject, at = _subject(t, op, fields), positions(op, fields.pop("at", None))
    side = "input" if op.name.endswith("input") else "output"
    _one_test(op, fields)
    if fields:
        _expect(t, op, subject, **{f"{side}_maps": dict.fromkeys(fields, at)})
    if not op.results:
        if not fields:  # the positions must exist
            query(t, op, subject, f"{side}s", "values", at)
        return []
    if len(listed(at["except"] if isinstance(at, dict) else at)) > 1:
        raise BadInput(f"{op.name} cannot list several positions if it has a result", fix="write one op for each")
    if (sort := sort_of(op.result_types[0])) == "parameters":
        require_types(f"the results of {op.name}", op.result_types, ["!transform.affine_map"])
        return [query(t, op, subject, f"{side}_maps", sort, at)]
    values = query(t, op if sort == "values" else replace(op, results=[]), subject, f"{side}s", "values", at)
    return [values if sort == "values" else query(t, op, values, "producer", sort)]


@importer(
    f"{_STRUCTURED}.result",
    "{target} {at}",
    "any {user?}",
    "single {only_user?}",
    attributes={"any: unit": "user", "single: unit": "only_user"},
)
def result(t: Translator, op: ScriptOp, fields: Fields) -> Sequence[Meaning]:
    subject, at = _subject(t, op, fields), positions(op, fields.pop("at", None))
    _one_test(op, fields)
    if not isinstance(at, int):
        raise BadInput(f"{op.name} takes one position", fix="write it like [0]")
    value = query(t, replace(op, results=[]) if fields else op, subject, "results", "values", at)
    return [query(t, op, value, question, "ops") for question in fields] or [value]
