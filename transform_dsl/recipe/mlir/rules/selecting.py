"""The rules of the transform ops that find and test payload ops."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile

from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.linalg import GENERIC, Softmax, Structured
from transform_dsl.errors import Refused, counted
from transform_dsl.ir import I64, Attribute, Op, Opaque, Scalar, Value
from transform_dsl.recipe.declare import Done, NoEffect, listed
from transform_dsl.recipe.declare.context import entries_text
from transform_dsl.recipe.mlir.rules.handles import AppliedOp, rule
from transform_dsl.recipe.run.state import Silenceable
from transform_dsl.recipe.steps.filters import as_attribute_text, census, inherent_attributes
from transform_dsl.recipe.steps.queries import QUESTIONS
from transform_dsl.syntax import attribute_text, quoted


@rule("structured.match")
def match(op: AppliedOp) -> None:
    (root,), wanted, names = op.ops("within"), op.fields.get("attributes", {}), listed(op.fields.get("op"))
    _note_dead_producers(op, [root])
    if len(types := listed(op.fields.get("operand_types"))) > 1:
        op.application.apply(operand_types=(), attributes=())
        for found in [tracked.op for tracked in op.application.made.pop(("as", 0))]:
            if len(found.operands) != len(types):
                raise op.refusal(f"has {len(types)} operand types, and fails on {found.name} with another count", found)
    if "target" in op.fields or not wanted:
        return op.run()
    wanted = wanted if isinstance(wanted, Mapping) else dict.fromkeys(listed(wanted), "unit")
    texts = {name: as_attribute_text(str(v).lower() if isinstance(v, bool) else str(v)) for name, v in wanted.items()}
    candidates = [found for found in root.walk(post_order=True) if found.name in names or not names]
    fitting = [found for found in candidates if all(_attribute_text(op, found, k) == v and v for k, v in texts.items())]
    op.application.apply(target=fitting, attributes=())


def _note_dead_producers(op: AppliedOp, roots: list[Op]) -> None:
    names = listed(op.fields.get("op"))
    for name, parent in op.rules.dead_producers:
        if (name in names or not names) and parent and any(root.contains(parent) for root in roots):
            op.rules.unsure[op.state.record] = f"MLIR also matches the dead {name} that its fusion leaves behind"


def _attribute_text(op: AppliedOp, owner: Op, name: str) -> str | None:
    """The text of an attribute, inherent or not, as MLIR holds it."""
    known: dict[str, Attribute] = dict(owner.attrs)
    if isinstance(owner, Structured):
        known |= dict(owner.options)
        if "indexing_maps" in inherent_attributes(owner):
            known["indexing_maps"] = tuple(owner.maps)
        if owner.name == GENERIC:
            known["iterator_types"] = tuple(Opaque(f"#linalg.iterator_type<{kind}>") for kind in owner.iterators)
    elif isinstance(owner, Softmax):
        known["dimension"] = Scalar.of(owner.dim, I64)
    elif isinstance(owner, Func | Module) and name == "sym_name":
        return quoted(owner.symbol) if owner.symbol else None
    if name in known:
        return attribute_text(known[name])
    if name in inherent_attributes(owner):
        raise op.refusal(f"matches by '{name}', which cannot be compared exactly for {owner.name}", owner)
    return None


rule("get_producer_of_operand", "match.operation_name")(AppliedOp.run_silenceable)


@rule("cast")
def check_type(op: AppliedOp) -> None:
    op.application.apply(target=op.rules.remaining_ops(op.fields["target"]))


@rule("get_parent_op")
def parent(op: AppliedOp) -> None:
    """With allow_empty_results, MLIR stops at the first op that has no such parent, and gives those found so far."""
    if not op.kept.get("allow_empty_results"):
        return op.run_silenceable()
    names, level = listed(op.fields.get("op")), op.fields.get("level", 1)
    fitting = takewhile(lambda t: sum(around.name in names or not names for around in t.ancestors()) >= level, op.ops())
    op.application.apply(target=list(fitting))


@rule("get_consumers_of_result")
def consumers(op: AppliedOp) -> None:
    """MLIR lists a user once for each use, the use that was made last first."""
    position = op.fields.get("result", 0)
    if not op.ops():
        return op.run()
    op.require_single("target")
    (target,) = op.ops()
    if position >= len(target.results):
        return op.run()
    value = target.results[position]
    users = list(value.uses.values())
    if len(set(users)) > 1:
        order = {user: index for index, user in enumerate((target.parent_op or target).walk(post_order=True))}
        users.sort(key=order.__getitem__, reverse=True)
        if op.rules.has_changed_uses:
            op.rules.unsure[op.state.record] = "the order of an op's consumers depends on MLIR's earlier edits"
    op.application.record(Done(census(users), as_=users))


@rule("split_handle")
def split_handle(op: AppliedOp) -> None:
    op.require_same_ops()
    ops, count, overflow = (
        op.state.entries(op.fields["target"]),
        len(listed(op.fields["as"])),
        op.kept.get("overflow_result"),
    )
    results = counted(count, "result")
    if overflow is not None and not (isinstance(overflow, int) and 0 <= overflow < count):
        raise op.refusal(f"has {results}, so overflow_result cannot be {overflow}")
    allows_fewer = not op.kept.get("fail_on_payload_too_small", True)
    passes_through = not ops and op.kept.get("pass_through_empty_handle", True)
    if (len(ops) > count and overflow is None) or (len(ops) < count and not allows_fewer and not passes_through):
        raise op.refusal(f"has {results} for {counted(len(ops), 'op')} ({entries_text(ops)})", None, Silenceable)
    if overflow is not None and len(ops) < count:
        raise op.refusal(f"crashes in MLIR with an overflow_result, {results} and {counted(len(ops), 'op')}")
    parts = [ops[index : index + 1] + ops[count:] * (index == overflow) for index in range(count)]
    op.application.record(Done(entries_text(ops), as_=parts))


@rule("match.param.cmpi", "match.operation_empty", "num_associations")
def count(op: AppliedOp) -> None:
    op.require_same_ops()
    if op.kept.get("op") == "match.operation_empty" and len(op.ops()) > 1:
        raise op.refusal("takes at most one op", op.ops()[0], Refused)
    op.run_silenceable()


@rule("match.structured")
def structured(op: AppliedOp) -> None:
    op.require_single("target")
    op.run_silenceable(**{"parallel": op.kept["parallel"]} if "parallel" in op.kept else {})


@rule(*{name for _, _, name in QUESTIONS.values()} - {"num_associations"})
def query(op: AppliedOp) -> None:
    entries = op.state.entries(op.fields["target"])
    if op.fields["get"] == "bit_width" and len(entries) != 1:
        raise op.refusal(f"needs one value, not {len(entries)}")
    has_choice = any(isinstance(entry, Value) and len(entry.users) > 1 for entry in entries)
    if op.fields["get"] == "user" and has_choice and op.rules.has_changed_uses:
        raise op.refusal("picks one of several users, and which depends on MLIR's earlier edits")
    op.run_silenceable()


@rule("annotate")
def annotate(op: AppliedOp) -> None:
    count = len(op.state.held(op.fields["values"])) if "values" in op.fields else 1
    if count not in (1, len(op.ops())):
        raise op.refusal(f"has {counted(count, 'value')} for {counted(len(op.ops()), 'op')}", None, Silenceable)
    op.run()


@rule("foreach")
def foreach(op: AppliedOp) -> None:
    if (along := op.fields.get("along")) and not op.fields.get("shortest"):
        op.require_same_ops()
        if len(lengths := {len(op.state.held(name)) for name in (op.fields["target"], *along.values())}) > 1:
            raise op.refusal(f"needs handles of one length, and has {sorted(lengths)}", None, Silenceable)
    op.run()


@rule("foreach_match", "collect_matching")
def walk(op: AppliedOp) -> None:
    """`foreach_match` consumes its root and gives it back, so the handles to ops inside it become invalid."""
    roots = op.ops("within")
    _note_dead_producers(op, roots)
    try:
        if op.application.step.name == "match":  # an op comes once for each root that is around it
            op.application.made["as", 0] = []
            for root in roots:
                with suppress(NoEffect):
                    op.application.apply(within=[root])
        else:
            op.run()
    except Silenceable as failure:  # MLIR would go on with the action's other ops, and fail after the walk
        raise Refused(f"an action fails at {failure.location}: {failure.cause}", failure.op, failure.fix) from None
    finally:
        if op.form.op.endswith("foreach_match"):
            op.rules.consume(roots, allows_repeats=True)
            for name in listed(op.fields.get("within")):
                op.state.handles[name] = op.state.binding(op.state.handles[name].tracked)
