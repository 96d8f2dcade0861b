"""Steps that fuse by composing indexing maps, and make no loops."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from transform_dsl.dialects.func import Func, functions
from transform_dsl.dialects.linalg import Structured
from transform_dsl.errors import Refused, counted
from transform_dsl.ir import Op
from transform_dsl.ir.order import in_program_order
from transform_dsl.recipe.declare import Done, Example, Step, StepContext, option, result
from transform_dsl.recipe.declare.kinds import Dim, OneOrMore, Ops
from transform_dsl.recipe.upstream import ISOLATED_OPS, RegisteredPass, Upstream

if TYPE_CHECKING:
    from transform_dsl.rewrite import Rewriter

_TEST_PASS = "test-linalg-elementwise-fusion-patterns"


def _pass(name: str, options: Mapping[str, bool], **when: object) -> RegisteredPass:
    return RegisteredPass(name, options, when=when, holds=ISOLATED_OPS, drops_attributes=["linalg.*", "tensor.*"])


def _targets(target: list[Op] | None, context: StepContext) -> list[Op]:
    """The ops to work on or inside."""
    for op in target or ():
        if not isinstance(op, Structured) and not op.regions:
            fix = "aim it at a structured linalg op, a loop or a function"
            raise Refused(f"{op.name} is not an op that this step fuses, and holds none", op, fix)
    return in_program_order(target) if target else list(functions(context.module))


def _note_declined(declined: Mapping[Op, str], rw: Rewriter) -> None:
    for op, reason in declined.items():
        rw.note(f"not fused: {reason}", op)


def _fuse_reshapes(targets: list[Op], by: Literal["expansion", "collapsing"], rw: Rewriter) -> list[Op]:
    from transform_dsl.transforms.fusion.reshape_fusion import ReshapeFusion

    candidates: dict[Op, list[Op]] = {}
    for target in targets:
        candidates.setdefault(target.enclosing(Func) or target, []).extend(target.walk())
    fusion = ReshapeFusion(by)
    for scope, ops in candidates.items():
        fusion.run(scope, ops, rw)
    _note_declined(fusion.declined, rw)
    return fusion.ops


class FuseElementwise(Step, name="fuse_elementwise", group="Fuse"):
    """Compute elementwise producers inside the body of their consumer, so that their results are never stored.

    A consumer may be a reduction. Splat constants and fills become scalars in the body, and unused or repeated
    operands go. The result is a `linalg.generic`, and handles to the consumer and the producers move to it.
    A matmul, convolution or pool has producers fused into it only if it is itself the target.
    """

    target: Ops | None = option("The consumers, or ops that hold them. By default, every function.", default=None)
    operand: OneOrMore[int] = option("Fuse only the producers of these inputs, and theirs.", default=(), minimum=0)
    multi_use: bool = option("Also fuse a producer that has later users; the fused op gives its result.", default=False)
    avoid_recompute: bool = option("Do not fuse a producer whose result the consumer broadcasts.", default=False)
    generic_only: bool = option("Choose ops as MLIR's pass does: every generic, and no named op.", default=False)
    through_reshapes: bool = option("First move reshapes away, as `fuse_reshapes` by expansion does.", default=False)
    as_ = result("The fused ops, and any target consumer that stayed as it was.")

    example = Example("dense", "- fuse_elementwise: {as: bias_and_relu}")
    mlir = (
        _pass("linalg-fuse-elementwise-ops", {}, generic_only=True, through_reshapes=True),
        _pass(_TEST_PASS, {"fuse-generic-ops": True}, generic_only=True),
        _pass(_TEST_PASS, {"fuse-multiuse-producer": True}, generic_only=True, multi_use=True),
    )

    def run(self, context: StepContext) -> Done:
        from transform_dsl.transforms.fusion.cluster import Policy
        from transform_dsl.transforms.fusion.elementwise import fuse_elementwise

        rw, policy = context.rw, Policy(self.multi_use, self.avoid_recompute, self.generic_only, self.operand)
        targets = _targets(self.target, context)
        if self.through_reshapes:
            tracked = [context.track(op) for op in targets]
            _fuse_reshapes(targets, "expansion", rw)
            targets = [op for target in tracked for op in context.current_ops(target)]
        chosen = [op for op in targets if isinstance(op, Structured)]
        fusion = fuse_elementwise(targets, rw, policy)
        _note_declined(fusion.declined, rw)
        summary = f"{counted(fusion.producer_count, 'producer')} into {counted(len(fusion.ops), 'op')}"
        return Done(summary, as_=in_program_order([*fusion.ops, *(op for op in chosen if op.parent)]))


class FuseReshapes(Step, name="fuse_reshapes", group="Fuse"):
    """Move `expand_shape` and `collapse_shape` through structured ops and pads, so that more of those can be fused.

    By expansion an op gets the higher rank: it absorbs a collapse of an input or an expansion of a result.
    By collapsing it gets the lower rank, as far as its loops can merge. Reshapes that meet cancel.
    """

    target: Ops | None = option("The ops to rewrite, or ops that hold them. By default, every function.", default=None)
    by: Literal["expansion", "collapsing"] = option("Whether ops gain loops or lose them.", default="expansion")
    as_ = result("The rewritten ops.")

    example = Example("torch/attention", "- fuse_reshapes: {by: expansion}\n- fuse_elementwise: {}")
    mlir = (
        _pass(_TEST_PASS, {"fuse-with-reshape-by-expansion": True}, by="expansion"),
        _pass(_TEST_PASS, {"fuse-with-reshape-by-collapsing": True}, by="collapsing"),
    )

    def run(self, context: StepContext) -> Done:
        ops = _fuse_reshapes(_targets(self.target, context), self.by, context.rw)
        return Done(f"{counted(len(ops), 'op')} by {self.by}", as_=in_program_order(ops))


class Collapse(Step, name="collapse", group="Fuse"):
    """Merge loops of a structured op into one, reshaping its operands to match.

    The loops must be all parallel or all reductions, and each operand must have them side by side or not at all.
    The merged loop has the name of the first.
    """

    target: Structured = option("The ops whose loops merge.")
    dims: tuple[Dim, ...] = option("The loops to merge, outermost first. By default, all.", default=())
    as_ = result("The collapsed ops.")

    example = Example("dense", "- match: {op: linalg.generic, index: -1, as: relu}\n- collapse: {target: relu}")
    mlir = Upstream("transform.structured.flatten_elementwise", becomes="linalg.*", origins=lambda fields, count: [0])

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.fusion.reshape_loops import collapse

        name, before = self.target.name, self.target.loop_count
        collapsed = collapse(self.target, self.dims, rw)
        return Done(f"{name} from {counted(before, 'loop')} to {collapsed.loop_count}", as_=collapsed)
