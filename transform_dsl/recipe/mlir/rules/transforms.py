"""The rules of the transform ops that tile, pack, pad and unroll: what MLIR asks for and our steps do not."""

from __future__ import annotations

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import loop_extents
from transform_dsl.dialects.arith import constant_int
from transform_dsl.dialects.linalg import GENERIC, Pack, Softmax, Structured
from transform_dsl.dialects.scf import For, Forall
from transform_dsl.errors import counted
from transform_dsl.ir import Dim, Op
from transform_dsl.recipe.declare import Done, listed
from transform_dsl.recipe.mlir.rules.handles import AppliedOp, check, requires, rule
from transform_dsl.recipe.run.state import Silenceable
from transform_dsl.transforms.cleanup.licm import licm
from transform_dsl.transforms.tiling.split import split as split_op
from transform_dsl.transforms.tiling.tileable import Tileable


def _unless(is_met: bool, problem: str) -> str | None:
    return None if is_met else problem


def _takes(name: str, *classes: type[Op], silenceable: bool = True) -> None:
    register = requires(name, silenceable=silenceable)
    register(lambda op, target: _unless(isinstance(target, classes), f"cannot be applied to {target.name}"))


@check("structured.pack")
def one_op(op: AppliedOp) -> None:
    op.require_same_ops()
    if len(op.ops()) > 1:
        raise op.refusal(f"takes one op, not {len(op.ops())}", op.ops()[0], Silenceable)


for _name in ("generalize", "flatten_elementwise", "decompose", "pack", "pad"):
    _takes(f"structured.{_name}", Structured)
_takes("structured.split", Structured, silenceable=False)
_takes("structured.decompose_interface", Softmax)
_takes("loop.unroll", For)
_takes("loop.unroll_and_jam", For)
_takes("apply_licm", For, Forall)
_takes("loop.hoist_loop_invariant_subsets", For, Forall)


def _constant_range(loop: Op) -> tuple[int | None, int | None, int | None]:
    """Its trip count, its step and the length of its range, as far as they are known."""
    lower, upper, step = map(constant_int, loop.ranges[0]) if isinstance(loop, For) else (None, None, None)
    if lower is None or upper is None or not step:
        return None, step, None
    return len(range(lower, upper, step)), step, upper - lower


@check("structured.tile_using_for", "structured.split")
def sizes_for_each_target(op: AppliedOp) -> None:
    """Where a size is a handle or a parameter, MLIR pairs its entries with the targets."""
    sizes = listed(op.fields.get("sizes") or op.fields.get("at"))
    counts = [len(op.state.held(size)) for size in sizes if isinstance(size, str) and "multiway" not in op.kept]
    for count in counts + [1] * op.kept.get("sizes_from_parameters", False):
        if count != len(op.ops()):
            raise op.refusal(f"has {counted(len(op.ops()), 'target')}, but a size with {counted(count, 'value')}")


@requires("structured.tile_using_for", silenceable=True)
def tile(op: AppliedOp, target: Op) -> str | None:
    if not isinstance(target, Tileable):
        return f"cannot be applied to {target.name}"
    count = len(op.fields.get("sizes", ()))
    return _unless(count <= target.loop_count, f"has {count} sizes, but {target.name} has {target.loop_count} loops")


@requires("structured.tile_reduction_using_for", "structured.tile_reduction_using_forall")
def tile_reduction(op: AppliedOp, target: Op) -> str | None:
    tiled = {dim for dim, size in enumerate(listed(op.fields.get("threads") or op.fields.get("sizes"))) if size}
    if isinstance(target, Structured) and (parallel := tiled - set(target.reduction_dims)):
        return f"cannot tile the parallel dim {min(parallel)} of {target.name}"
    fills = max(len(listed(op.fields.get("fills"))), 1)
    return _unless(fills == len(target.results), f"gives {counted(fills, 'fill')} for {len(target.results)} results")


@requires("structured.split_reduction")
def split_reduction(op: AppliedOp, target: Op) -> str | None:
    if not isinstance(target, Structured) or len(target.reduction_dims) != 1 or len(target.results) != 1:
        return f"needs an op with one reduced dim and one result, which {target.name} is not"
    factor, extent = op.fields["factor"], target.loop_shape[target.reduction_dims[0]]
    problem = f"needs static shapes, and a factor above 1 that divides the extent: {factor} for {extent or '?'}"
    return _unless(factor > 1 and target.is_static and (extent or 1) % factor == 0, problem)


@rule("structured.split")
def split(op: AppliedOp) -> None:
    """MLIR lists all first parts, and then all second parts."""
    if "multiway" in op.kept:
        return _split_many_ways(op)
    op.run()
    made = op.application.made
    if len(made["second", 0]) not in (0, len(made["first", 0])):
        raise op.refusal("fails where only some of its targets have a second part")
    made["as", 0] = made["first", 0] + made["second", 0]


def _split_many_ways(op: AppliedOp) -> None:
    """Cut a part of each length off the front of the one target. What is left comes last."""
    if len(rest := op.ops()) != 1:
        raise op.refusal(f"splits one op many ways, not {len(rest)}", None, Silenceable)
    parts, application = list[Op](), op.application
    lengths = [application.as_size(entry, op.fields["at"]) for entry in op.state.entries(op.fields["at"])]
    for length in lengths:
        for whole in rest:
            if bounds.at_most(length, 0):
                raise op.refusal("crashes in MLIR on a part of length 0", whole)
            first, *rest = split_op(whole, op.fields["dim"], length, op.state.rw)
            parts.append(first)
    if not rest and None in map(bounds.known_value, lengths):
        op.rules.unsure[op.state.record] = "MLIR may make one more part, which is empty"
    application.record(Done(counted(len(parts + rest), "part"), as_=parts + rest))


@rule("structured.multitile_sizes", "structured.continuous_tile_sizes")
def tile_sizes(op: AppliedOp) -> None:
    is_halving = op.fields.get("rule") == "halving"
    if is_halving and len(op.ops()) != 1:
        raise op.refusal(f"takes one op, not {len(op.ops())}", None, Silenceable)
    op.require(_static_sizes, silenceable=True)
    op.run()


def _static_sizes(op: AppliedOp, target: Op) -> str | None:
    if not isinstance(target, Structured):
        return f"cannot be applied to {target.name}"
    if "static" in op.kept and not target.is_static:
        return f"gives parameters only for static shapes, which this {target.name} lacks"
    extent, unit = (*target.loop_shape[op.fields["dim"] :], 0)[0], op.fields.get("multiple_of", 1)
    return _unless("static" not in op.kept or not (extent or 0) % unit, f"needs a divisor of {extent}, not {unit}")


@requires("loop.peel", silenceable=True)
def partial_iteration(op: AppliedOp, loop: Op) -> str | None:
    trips, step, length = _constant_range(loop)
    if op.fields.get("front"):
        return _unless(trips is None or trips > 1, "fails on a loop that has no second iteration")
    is_even = step == 1 or (trips or 0) * (step or 0) == length
    return _unless(not is_even, f"fails on a loop whose step {step} divides its range")


@rule("loop.peel")
def peel(op: AppliedOp) -> None:
    op.run()
    if len(op.application.made["peeled", 0]) != len(op.application.made["as", 0]):
        raise op.refusal("would make a loop that never runs, since this one has only full steps or only a partial one")


@requires("structured.fuse_into_containing_op", silenceable=True)
def fuse_producer(op: AppliedOp, producer: Op) -> str | None:
    users, (loop,) = [user for result in producer.results for user in result.users], op.ops("into")
    is_used = any(loop.contains(user) and (user is not loop or isinstance(loop, Forall)) for user in users)
    problem = f"needs a use of {producer.name} inside the loop, or as the init of an scf.forall"
    return _unless(is_used or not set(users).isdisjoint(op.ops()), problem)


@requires("structured.fuse_into_containing_op")
def no_softmax(op: AppliedOp, producer: Op) -> str | None:
    return _unless(not isinstance(producer, Softmax), f"copies a {producer.name} whole, and the step would tile it")


@rule("loop.fuse_sibling")
def fuse_sibling(op: AppliedOp) -> None:
    """MLIR moves no other op out of the way."""
    (target,), (source,) = op.ops(), op.ops("into")
    users = [user for result in target.results for user in result.users]
    is_movable = all(value.dominates(source) for value in target.needs())
    is_movable &= all(result.dominates(user) for result in source.results[:1] for user in users)
    shares_bounds = target.operands[:3] == source.operands[:3] and op.rules.new_loops.isdisjoint([target, source])
    op.run()  # first, since its own refusals say more
    if isinstance(source, For) and not shares_bounds:
        raise op.refusal("needs the same SSA values as the bounds of both loops, as after transform.apply_cse", source)
    if not is_movable:
        raise op.refusal("cannot move the target to the other loop, past the ops between them", source)


@requires("structured.interchange", silenceable=True)
def generic(op: AppliedOp, target: Op) -> str | None:
    return _unless(target.name == GENERIC, f"needs a {GENERIC}, not {target.name}")


@requires("structured.interchange", "structured.pack", silenceable=True)
def entry_for_each_loop(op: AppliedOp, target: Op) -> str | None:
    key = "sizes" if "sizes" in op.fields else "order"
    given = len(listed(op.fields.get(key)))
    problem = f"needs an entry of '{key}' for each of the {target.loop_count} loops of {target.name}, and has {given}"
    return _unless(given in (0, target.loop_count), problem)


@requires("structured.flatten_elementwise", silenceable=True)
def elementwise(op: AppliedOp, target: Op) -> str | None:
    return _unless(not getattr(target, "reduction_dims", ()), f"needs an elementwise op, which {target.name} is not")


@requires("structured.decompose", silenceable=True)
def decompose(op: AppliedOp, target: Op) -> str | None:
    is_known = target.name != GENERIC and "3d" not in target.name and "ndhwc" not in target.name
    return _unless(is_known, f"cannot lower {target.name}")


@requires("structured.lower_pack", silenceable=True)
def static_tiles(op: AppliedOp, target: Op) -> str | None:
    is_static = not isinstance(target, Pack) or None not in target.result.type.shape[target.source.type.rank :]
    return _unless(is_static, f"needs static tile sizes, which the {target.name} lacks")


@check("structured.pack_transpose")
def pack_transpose(op: AppliedOp) -> None:
    (target,), (packed,) = op.ops(), op.ops("packed_op")
    if any(value.producer is target for value in getattr(packed, "outputs", ())):
        raise op.refusal("transposes an init only when it is given the result's unpack", target)
    inits = zip(packed.results, getattr(packed, "outputs", ()))
    if any(result in target.operands[:1] and not isinstance(init.owner, Pack) for result, init in inits):
        raise op.refusal(f"needs the init of {packed.name} to come from a linalg.pack", packed, Silenceable)


@requires("structured.pad")
def padding_types(op: AppliedOp, target: Op) -> str | None:
    types = listed(op.kept.get("padding_types"))
    dims = {dim for dim, multiple in enumerate(op.fields.get("multiple_of", ())) if multiple}
    for index, (operand, indexing) in enumerate(zip(target.operands, getattr(target, "maps", ()))):
        element, given = operand.type.element, types[index] if index < len(types) else None
        is_padded = indexing.dims & dims or index in listed(op.fields.get("nofold"))
        if types and is_padded and given not in (element.name, "any", "float" if element.is_float else "integer"):
            return f"needs a padding value of type {element} for operand {index}, and has {given or 'none'}"
    return None


@requires("structured.pad")
def no_window(op: AppliedOp, target: Op) -> str | None:
    """MLIR rounds up the size of the operand, and not the extent of the loop."""
    rounded = {dim for dim, multiple in enumerate(op.fields.get("multiple_of", ())) if multiple > 1}
    indices = [index for indexing in getattr(target, "maps", ()) for index in indexing.results]
    dims = rounded & {dim for index in indices if not isinstance(index, Dim) for dim in index.dims}
    return f"cannot round up dim {min(dims)} of {target.name}, which is part of a sliding window" if dims else None


@requires("structured.pad")
def bounded(op: AppliedOp, target: Op) -> str | None:
    extents = zip(loop_extents(target), op.fields.get("multiple_of", ()))
    dims = [dim for dim, (size, multiple) in enumerate(extents) if multiple == 1 and bounds.upper_bound(size) is None]
    return f"needs an upper bound for dim {dims[0]} of {target.name}" if dims else None


@rule("structured.pad")
def pad(op: AppliedOp) -> None:
    op.run()
    made = op.application.made
    if op.fields.get("copy_back") == "copy" and len(made["copies", 0]) < len(made["as", 0]):
        raise op.refusal("would add a linalg.copy to an op that needs no padding")


@requires("loop.unroll", "loop.unroll_and_jam")
def unroll(op: AppliedOp, loop: Op) -> str | None:
    trips, factor = _constant_range(loop)[0], op.fields.get("factor", 1)
    if op.form.op.endswith("jam"):
        is_even = trips is not None and (trips % factor == 0 or trips < factor)
        return _unless(is_even and not loop.results, "needs a loop without results, whose trip count it divides")
    return _unless(trips is None or not 1 < trips < factor, f"leaves a loop of {trips} trips rolled, by {factor}")


@rule("apply_licm")
def licm_of_one_loop(op: AppliedOp) -> None:
    """MLIR leaves the loops inside the target alone."""
    moved = sum(licm(loop, op.state.rw, set(loop.regions[0]).__contains__) for loop in op.ops())
    op.application.record(Done(f"ops moved: {moved}"))
