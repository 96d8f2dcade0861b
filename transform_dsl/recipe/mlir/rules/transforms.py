"""The rules of the transform ops that tile, pack, pad and unroll: what MLIR asks for and our steps do not."""

from __future__ import annotations

from transform_dsl.dialects.arith import constant_int
from transform_dsl.dialects.linalg import GENERIC, Softmax, Structured
from transform_dsl.dialects.scf import For, Forall
from transform_dsl.errors import counted
from transform_dsl.ir import Op
from transform_dsl.recipe.declare import Done, listed
from transform_dsl.recipe.mlir.rules.handles import AppliedOp, rule
from transform_dsl.recipe.run.state import Silenceable
from transform_dsl.transforms.cleanup.licm import licm
from transform_dsl.transforms.tiling.tileable import Tileable


def _unless(is_met: bool, problem: str) -> str | None:
    return None if is_met else problem


def _require_kind(op: AppliedOp, *classes: type[Op]) -> None:
    op.require(lambda t: _unless(isinstance(t, classes), f"cannot be applied to {t.name}"), silenceable=True)


def _require_one_per_loop(op: AppliedOp, key: str) -> None:
    given = len(listed(op.fields.get(key)))
    problem = "needs an entry of '{}' for each of the {} loops of {}, and has {}"
    op.require(
        lambda t: _unless(t.loop_count == given, problem.format(key, t.loop_count, t.name, given)), silenceable=True
    )


def _trip_count(loop: Op) -> int | None:
    lower, upper, step = map(constant_int, loop.ranges[0]) if isinstance(loop, For) else (None, None, None)
    return None if lower is None or upper is None or not step else len(range(lower, upper, step))


def _require_sizes_for_each_target(op: AppliedOp, key: str) -> None:
    """Where a size is a handle or a parameter, MLIR pairs its entries with the targets."""
    counts = [len(op.state.ops(size)) for size in listed(op.fields.get(key)) if isinstance(size, str)]
    for count in counts + [1] * op.kept.get("sizes_from_parameters", False):
        if count != len(op.ops()):
            raise op.refusal(f"has {counted(len(op.ops()), 'target')}, but a size with {counted(count, 'value')}")


@rule("structured.tile_using_for")
def tile(op: AppliedOp) -> None:
    def problem(target: Op) -> str | None:
        if not isinstance(target, Tileable):
            return f"cannot be applied to {target.name}"
        return _unless(
            count <= target.loop_count, f"has {count} sizes, but {target.name} has {target.loop_count} loops"
        )

    count = len(op.fields.get("sizes", ()))
    _require_sizes_for_each_target(op, "sizes")
    op.require(problem, silenceable=True)
    op.run()


@rule("structured.tile_reduction_using_for", "structured.tile_reduction_using_forall")
def tile_reduction(op: AppliedOp) -> None:
    def problem(target: Op) -> str | None:
        if isinstance(target, Structured) and (parallel := tiled - set(target.reduction_dims)):
            return f"cannot tile the parallel dim {min(parallel)} of {target.name}"
        return _unless(
            fills == len(target.results), f"gives {counted(fills, 'fill')} for {len(target.results)} results"
        )

    tiled = {dim for dim, size in enumerate(listed(op.fields.get("threads") or op.fields.get("sizes"))) if size}
    fills = max(len(listed(op.fields.get("fills"))), 1)
    op.require(problem, silenceable=False)
    op.run()


@rule("structured.split_reduction")
def split_reduction(op: AppliedOp) -> None:
    def problem(target: Op) -> str | None:
        if not isinstance(target, Structured) or len(target.reduction_dims) != 1 or len(target.results) != 1:
            return f"needs an op with one reduced dim and one result, which {target.name} is not"
        extent = target.loop_shape[target.reduction_dims[0]]
        fits = factor > 1 and target.is_static and (extent or 1) % factor == 0
        return _unless(
            fits, f"needs static shapes, and a factor above 1 that divides the extent: {factor} for {extent or '?'}"
        )

    factor = op.fields["factor"]
    op.require(problem, silenceable=False)
    op.run()


@rule("structured.split")
def split(op: AppliedOp) -> None:
    """MLIR lists all first parts, and then all second parts."""
    op.require(lambda t: _unless(isinstance(t, Structured), f"cannot be applied to {t.name}"), silenceable=False)
    _require_sizes_for_each_target(op, "at")
    op.run()
    made = op.application.made
    if len(made["second", 0]) not in (0, len(made["first", 0])):
        raise op.refusal("fails where only some of its targets have a second part")
    made["as", 0] = made["first", 0] + made["second", 0]


@rule("loop.peel")
def peel(op: AppliedOp) -> None:
    def problem(loop: Op) -> str | None:
        trips = _trip_count(loop)
        if op.fields.get("front"):
            return _unless(trips is None or trips > 1, "fails on a loop that has no second iteration")
        lower, upper, step = map(constant_int, loop.ranges[0]) if isinstance(loop, For) else (None, None, None)
        is_even = step == 1 or (trips is not None and step is not None and (lower or 0) + trips * step == upper)
        return _unless(not is_even, f"fails on a loop whose step {step} divides its range")

    op.require(problem, silenceable=True)
    op.run()
    if len(op.application.made["peeled", 0]) != len(op.application.made["as", 0]):
        raise op.refusal("would make a loop that never runs, since this one has only full steps or only a partial one")


@rule("structured.fuse_into_containing_op")
def fuse_producer(op: AppliedOp) -> None:
    def problem(producer: Op) -> str | None:
        users = [user for result in producer.results for user in result.users]
        is_used = any(user in producers or (loop.contains(user) and (user is not loop or is_forall)) for user in users)
        return _unless(is_used, f"needs a use of {producer.name} inside the loop, or as the init of an scf.forall")

    producers, (loop,) = set(op.ops()), op.ops("into")
    is_forall = isinstance(loop, Forall)
    op.require(problem, silenceable=True)
    op.run()


@rule("loop.fuse_sibling")
def fuse_sibling(op: AppliedOp) -> None:
    """MLIR moves no other op out of the way."""
    (target,), (source,) = op.ops(), op.ops("into")
    users = [user for result in target.results for user in result.users]
    is_movable = all(value.dominates(source) for value in target.needs())
    is_movable &= all(result.dominates(user) for result in source.results[:1] for user in users)
    op.run()  # first, since its own refusals say more
    if not is_movable:
        raise op.refusal("cannot move the target to the other loop, past the ops between them", source)


@rule("structured.interchange")
def interchange(op: AppliedOp) -> None:
    op.require(lambda t: _unless(t.name == GENERIC, f"needs a {GENERIC}, not {t.name}"), silenceable=True)
    if op.fields.get("order"):
        _require_one_per_loop(op, "order")
    op.run()


@rule("structured.generalize", "structured.flatten_elementwise")
def on_structured_ops(op: AppliedOp) -> None:
    _require_kind(op, Structured)
    if op.application.step.name == "collapse":
        problem = "needs an elementwise op, which {} is not"
        op.require(lambda t: _unless(not getattr(t, "reduction_dims", ()), problem.format(t.name)), silenceable=True)
    op.run()


@rule("structured.decompose", "structured.decompose_interface")
def decompose(op: AppliedOp) -> None:
    _require_kind(op, Softmax if op.form.op.endswith("interface") else Structured)
    op.require(
        lambda t: _unless("3d" not in t.name and "ndhwc" not in t.name, f"cannot lower {t.name}"), silenceable=True
    )
    op.run()


@rule("structured.pack")
def pack(op: AppliedOp) -> None:
    op.require_same_ops()
    if len(op.ops()) > 1:
        raise op.refusal(f"takes one op, not {len(op.ops())}", op.ops()[0], Silenceable)
    _require_kind(op, Structured)
    _require_one_per_loop(op, "sizes")
    op.run()


@rule("structured.pack_transpose")
def pack_transpose(op: AppliedOp) -> None:
    (target,), (packed,) = op.ops(), op.ops("packed_op")
    if any(value.producer is target for value in getattr(packed, "outputs", ())):
        raise op.refusal("transposes an init only when it is given the result's unpack", target)
    op.run()


@rule("structured.pad")
def pad(op: AppliedOp) -> None:
    def problem(target: Op) -> str | None:
        dims = {dim for dim, multiple in enumerate(op.fields.get("multiple_of", ())) if multiple}
        for index, (operand, indexing) in enumerate(zip(target.operands, getattr(target, "maps", ()))):
            element, given = operand.type.element, types[index] if index < len(types) else None
            is_padded = indexing.dims & dims or index in listed(op.fields.get("nofold"))
            if types and is_padded and given not in (element.name, "any", "float" if element.is_float else "integer"):
                return f"needs a padding value of type {element} for operand {index}, and has {given or 'none'}"
        return None

    types = listed(op.kept.get("padding_types"))
    _require_kind(op, Structured)
    op.require(problem, silenceable=False)
    op.run()
    made = op.application.made
    if op.fields.get("copy_back") == "copy" and len(made["copies", 0]) < len(made["as", 0]):
        raise op.refusal("would add a linalg.copy to an op that needs no padding")


@rule("loop.unroll", "loop.unroll_and_jam")
def unroll(op: AppliedOp) -> None:
    def problem(loop: Op) -> str | None:
        trips, factor = _trip_count(loop), op.fields.get("factor", 1)
        if op.form.op.endswith("jam"):
            is_even = trips is not None and (trips % factor == 0 or trips < factor)
            return _unless(is_even and not loop.results, "needs a loop without results, whose trip count it divides")
        return _unless(trips is None or not 1 < trips < factor, f"leaves a loop of {trips} trips rolled, by {factor}")

    _require_kind(op, For)
    op.require(problem, silenceable=False)
    op.run()


@rule("apply_licm")
def licm_of_one_loop(op: AppliedOp) -> None:
    """MLIR leaves the loops inside the target alone."""
    _require_kind(op, For, Forall)
    moved = sum(licm(loop, op.state.rw, set(loop.regions[0]).__contains__) for loop in op.ops())
    op.application.record(Done(f"ops moved: {moved}"))


@rule("loop.hoist_loop_invariant_subsets")
def on_loops(op: AppliedOp) -> None:
    _require_kind(op, For, Forall)
    op.run()
