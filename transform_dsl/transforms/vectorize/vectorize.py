"""The vectorize transform: it replaces small ops with vector ops, and keeps their values in registers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from transform_dsl.dialects import linalg, tensor, vector
from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.linalg import Pack, Unpack
from transform_dsl.dialects.scf import For, Forall, If
from transform_dsl.errors import Refused
from transform_dsl.ir import Op
from transform_dsl.ir.order import in_program_order
from transform_dsl.rewrite import Listener, Patterns, Rewriter, apply_patterns
from transform_dsl.transforms.cleanup.cse import affected_by, cse
from transform_dsl.transforms.cleanup.shapes import STATIC_SHAPES
from transform_dsl.transforms.layout.canonical import static_sizes
from transform_dsl.transforms.vectorize.canonical import VECTOR_CANONICAL
from transform_dsl.transforms.vectorize.cost import too_costly
from transform_dsl.transforms.vectorize.hoist import hoist_updates
from transform_dsl.transforms.vectorize.lowerable import make_lowerable
from transform_dsl.transforms.vectorize.moves import PaddingPlan, RelayoutPlan, plan_padding, plan_relayout
from transform_dsl.transforms.vectorize.structured import StructuredPlan, plan_structured

Plan = StructuredPlan | RelayoutPlan | PaddingPlan

_CANDIDATES = linalg.Structured | linalg.Softmax | Pack | Unpack | tensor.Pad | tensor.Generate
_SCOPES = Module | Func | For | Forall | If
_CLEANUPS = Patterns(VECTOR_CANONICAL, STATIC_SHAPES, static_sizes)  # they remove no loop, so handles to loops survive


class Vectorized(NamedTuple):
    done: list[str]  # the names of the ops that became vector ops
    left: dict[Op, Refused]  # the ops inside a target that stay as they are, and why; pads, which only copy, last


class _Recorder(Listener):
    """Records the ops that edits make or change."""

    def __init__(self) -> None:
        self.ops: dict[Op, None] = {}

    def inserted(self, op: Op) -> None:
        self.ops[op] = None

    modified = inserted

    def erasing(self, op: Op) -> None:
        self.ops.pop(op, None)


def _plan(op: Op, sizes: Sequence[int]) -> Plan:
    if isinstance(op, linalg.Structured | linalg.Softmax) and op.has_effects:
        raise Refused(f"{op.name} works on memrefs", op, "add the step 'to_tensors: {}' first")
    if isinstance(op, linalg.Structured):
        return plan_structured(op, sizes)
    if isinstance(op, Pack | Unpack):
        return plan_relayout(op, sizes)
    if isinstance(op, tensor.Pad | tensor.Generate):
        return plan_padding(op, sizes)
    fix = "decompose it first" if isinstance(op, linalg.Softmax) else "aim at linalg ops, packs, unpacks or pads"
    raise Refused(f"{op.name} has no vector form", op, fix)


def _candidates(scope: Op) -> list[Op]:
    found: list[Op] = []
    for op in (op for block in scope.regions for op in block):
        found += [op] if isinstance(op, _CANDIDATES) else _candidates(op) if op.regions else []
    return found


def vectorize(targets: Sequence[Op], rw: Rewriter, sizes: Sequence[int] = ()) -> Vectorized:
    """Vectorize the targets, or refuse. A function or a loop stands for the ops in it that can be vectorized,
    short of those that would take long to compile.

    `sizes` gives the lanes for each dim of an op; 0, or no sizes, takes the most that the dim's extent can be.
    """
    plans: dict[Op, Plan] = {}
    left: dict[Op, Refused] = {}
    for target in targets:
        if not isinstance(target, _SCOPES):
            plans[target] = _plan(target, sizes)
        elif sizes:
            raise Refused(f"vector sizes need an op to size, not {target.name}", target, "aim at the tiled op")
        for op in _candidates(target) if isinstance(target, _SCOPES) else ():
            try:
                plans[op] = _plan(op, ())
            except Refused as refusal:
                left[op] = refusal
    aimed_at = set(targets)
    left |= too_costly({op: plan.cost for op, plan in plans.items() if op not in aimed_at})
    plans = {op: plan for op, plan in plans.items() if op not in left}
    by_function: dict[Func | None, dict[Op, Plan]] = {}
    for op, plan in plans.items():
        by_function.setdefault(op.enclosing(Func), {})[op] = plan
    for func, group in by_function.items():
        with rw.listening(changes := _Recorder()):
            _emit(group, rw)
            if func is not None:
                _keep_in_registers(func, changes.ops, rw)
    remaining = sorted((op for op in left if op.parent is not None), key=lambda op: isinstance(op, tensor.Pad))
    return Vectorized([op.name for op in plans], {op: left[op] for op in remaining})


def _emit(plans: dict[Op, Plan], rw: Rewriter) -> None:
    """Go from last to first, since a plan's sizes may refer to the result of an earlier op."""
    for op in reversed(in_program_order(plans)):
        if op.parent is not None:
            rw.replace(op, plans[op].emit(rw.before(op)))
            rw.erase_dead(op.operands)


def _keep_in_registers(func: Func, changed: dict[Op, None], rw: Rewriter) -> None:
    """Forward writes to reads, and hoist accumulators. The cost is that of the loop nests that changed."""
    nests = [top for top in dict.fromkeys(op.ancestor_in(func.regions[0]) for op in changed) if top and top.regions]
    apply_patterns(func, _CLEANUPS, rw, changed)
    hoist_updates(func, nests, rw, _CLEANUPS)
    apply_patterns(func, _CLEANUPS, rw, affected_by(op for nest in nests if nest.parent for op in cse(nest, rw)))
    for op in list(changed):
        if isinstance(op, vector.TransferRead | vector.TransferWrite) and op.parent is not None:
            make_lowerable(op, rw)
