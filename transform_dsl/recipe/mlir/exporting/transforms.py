"""Exporting the steps that MLIR's ops match only with help, or only for some ops."""

from __future__ import annotations

import math
import re
from contextlib import nullcontext
from dataclasses import replace

from transform_dsl.dialects.linalg.named import Definition
from transform_dsl.errors import BadInput
from transform_dsl.recipe.declare import Fields, listed
from transform_dsl.recipe.mlir.clauses import value_text
from transform_dsl.recipe.mlir.exporting.conditions import test_each
from transform_dsl.recipe.mlir.exporting.exporter import Exporter, exporter
from transform_dsl.recipe.mlir.exporting.scopes import LOOPS, TILEABLE, Held
from transform_dsl.recipe.mlir.rules.vectorizing import ONE_DIM_WINDOWS
from transform_dsl.recipe.steps.fuse import Fuse
from transform_dsl.recipe.steps.tile import TILE_USING_FOR, Peel, Split
from transform_dsl.recipe.upstream import KEPT, REBUILT_BY_TILING, Upstream, unexportable

_MATMUL_LOOPS = [0, 2], [2, 1], [0, 1]  # that index A, B and C
_ONE_TRIP_LOOP = Upstream(
    "transform.structured.tile_using_forall",
    ["{target}", "num_threads [1]"],
    results=["as", "loops"],
    drops_attributes=REBUILT_BY_TILING,
)
_LINALG_OPS = "interface{LinalgOp}"
_ZERO_SIGN = "MLIR starts or pads the sum with +0.0, so a sum of nothing but -0.0 becomes +0.0"


def _loop_count(ex: Exporter, fields: Fields, key: str) -> int:
    if (count := ex.held(fields["target"]).loop_count) is None:
        cause = f"MLIR needs an entry of '{key}' for each loop of '{fields['target']}', and their count is not known"
        raise BadInput(cause, fix="name its loops with 'dims' where it is matched")
    return count


def _completed(order: list[int], count: int) -> list[int]:
    return [*order, *(dim for dim in range(count) if dim not in order)]


def _is_reduced(op: Definition, dim: int) -> bool:
    return op.loops[dim : dim + 1] not in op.einsum.partition("->")[2]


def _window_dims(op: Definition) -> list[int]:
    """The loops that index the image of a convolution or a pooling together."""
    return [dim for dim, letter in enumerate(op.loops) if letter.swapcase() in op.loops]


def _made(ex: Exporter, fields: Fields) -> list[str]:
    return [name for name in ex.call.step.makes(fields) if name in ex.scope.needed and name != fields["target"]]


@exporter("tile")
def tile(ex: Exporter, fields: Fields) -> None:
    target, sizes = ex.held(fields["target"]), fields.get("sizes") or fields.get("threads", [])
    if all(size == 0 for size in sizes):
        raise unexportable("a tiling whose sizes are all 0")
    if "order" in fields:
        fields["order"] = _completed(fields["order"], max(fields["order"]) + 1)
    if not ex.is_optional or len(sizes) <= (target.loop_count or 0):
        return ex.declared("tile", fields)
    with ex.keeping(TILE_USING_FOR, [target], ()):  # each op by itself, since MLIR stops at the first that fails
        tags = _mark_if_live(ex, target)
        with ex.each_op(fields["target"], _made(ex, fields), keeps_target=False), ex.suppressing():
            ex.declared("tile", fields)
        ex.rematch(tags)


def _mark_if_live(ex: Exporter, held: Held) -> dict[Held, str]:
    """MLIR consumes a handle even in an op that fails, so the handle must be found again."""
    value, tags = held.value, ex.tag([held] if held in ex.live() else [])
    held.value = value
    return tags


@exporter("peel")
def peel(ex: Exporter, fields: Fields) -> None:
    """MLIR fails on a loop that has nothing to peel, which the step leaves as it is."""
    loops, main, rest = ex.held(fields["target"]), fields.pop("as", None), fields.setdefault("peeled", "_peeled")
    ex.scope.bind(main, loops)
    with ex.keeping(Peel.mlir, [loops], LOOPS):
        tags = _mark_if_live(ex, loops)
        with ex.each_op(fields["target"], [rest], keeps_target=False), ex.suppressing():
            ex.declared("peel", fields)
        for tag in tags.values():
            ex.out.annotate(ex.held(rest).value, tag, "false")  # the copy has the mark too; a value hides it
        ex.rematch(tags)


@exporter("interchange")
def interchange(ex: Exporter, fields: Fields) -> None:
    order = _completed(fields.get("order", []), _loop_count(ex, fields, "order"))
    if not ex.held(fields["target"]).holds(["linalg.generic"]):  # MLIR interchanges only generic ops
        with ex.needing([fields["target"]]):
            ex.declared("generalize", {"target": fields["target"]})
    ex.declared("interchange", fields | {"order": order})


@exporter("split")
def split(ex: Exporter, fields: Fields) -> None:
    """MLIR fails if only some of the ops have a second part, so it gets one op at a time."""
    if fields["at"] == 0:
        raise unexportable("a 'split' at 0")
    name, both = fields["target"], fields.pop("as", None)
    ex.scope.bind(both, target := ex.held(name))
    with ex.keeping(Split.mlir, [target], ()), nullcontext() if target.is_single else ex.each_op(name, []):
        ex.declared("split", fields)
    target.is_single = False


@exporter("split_reduction", "tile_reduction")
def reduction(ex: Exporter, fields: Fields) -> None:
    target, sizes = ex.held(fields["target"]), fields.get("sizes") or fields.get("threads", [])
    tiled = [dim for dim, size in enumerate(sizes) if size != 0]  # if there is just one, the step needs it reduced
    is_known = target.op_names and len(target.einsums) == len(target.op_names)
    if len(tiled) > 1 and not (is_known and all(_is_reduced(op, dim) for op in target.einsums for dim in tiled)):
        cause = f"MLIR tiles only reduced dims here, and the dims {tiled} of '{fields['target']}' may not all be"
        raise BadInput(cause, fix="'tile' the other dims in an earlier step")
    ex.note(_ZERO_SIGN)
    ex.declared(ex.call.step.name, fields)


@exporter("fuse")
def fuse(ex: Exporter, fields: Fields) -> None:
    """MLIR has no stop list, but it never fuses a loop. So an op that must stay outside gets a one-trip loop."""
    target, sizes = fields["target"], fields.get("sizes", [])
    if not (tiled := [dim for dim, size in enumerate(sizes) if size != 0]) and "threads" not in fields:
        raise unexportable("a tiling whose sizes are all 0")
    if "order" in fields:
        fields["order"] = [dim for dim in _completed(fields["order"], len(sizes)) if dim < len(sizes)]
    if "loop" not in fields:
        _require_parallel(ex, ex.held(target), tiled)
    _note_placement(ex, fields, has_inner_loops="loop" not in fields)
    names, hidden = listed(fields.pop("stop_at", None)), listed(fields.pop("keep_out", None))
    if "linalg.softmax" not in names:
        ex.note("MLIR leaves a softmax producer, and its producers, outside the loops; 'apply' fuses them")
    names = [name for name in names if name != "linalg.softmax"]
    stops = [name for name in names if name.startswith("linalg.") or name == "tensor.pad"]
    with ex.needing([target, *hidden, *(size for size in sizes if isinstance(size, str))]):
        if stops:
            ex.scope.bind("_stops", ex.new(ex.out.match(f"ops{{{value_text(stops)}}}", "stops"), *stops))
        for handle in [*["_stops"] * bool(stops), *hidden]:
            ex.write(_ONE_TRIP_LOOP, {"target": handle})
    views = [name for name in names if name not in stops]
    ex.declared("fuse", fields | {"stop_at": views} if views else fields, [ex.held(handle) for handle in hidden])
    if stops or hidden:
        ex.declared("canonicalize", {})


def _require_parallel(ex: Exporter, target: Held, dims: list[int]) -> None:
    """MLIR's fuse would move the producer of an init into a loop that reduces, and so change the result."""
    for op in target.einsums:
        for dim in [dim for dim in dims if _is_reduced(op, dim)]:
            fix = "fuse along the parallel dims, and then 'tile' this one"
            raise BadInput(f"{Fuse.mlir.op} gives a wrong result when it tiles dim {dim}, which is reduced", fix=fix)
    if not target.einsums or len(target.einsums) < len(target.op_names):
        ex.out.comment("Fusing along a reduced dim would reset the sum in each iteration.")
        test_each(ex.out, ex.out.match(_LINALG_OPS, "structured", target.value), {"parallel": dims})


def _note_placement(ex: Exporter, fields: Fields, has_inner_loops: bool) -> None:
    if has_inner_loops and not fields.get("innermost"):
        ex.note("MLIR puts each fused producer in the innermost loop that reads it; 'apply' may put it further out")
    if "shared" not in fields:
        ex.note("MLIR computes a fused producer again for its other users; 'apply' computes it once")


@exporter("fuse_producer")
def fuse_producer(ex: Exporter, fields: Fields) -> None:
    """A producer that is computed twice stays in its handle, beside its tiles. MLIR gives only the tiles."""
    target, tags = ex.held(fields["target"]), {}
    if "linalg.softmax" in target.op_names:
        raise unexportable("'fuse_producer' of a softmax, which MLIR copies whole,", "'decompose' it first")
    _note_placement(ex, fields, has_inner_loops=True)
    if "shared" in fields and target in ex.live():
        if target.may_hold(REBUILT_BY_TILING):
            raise unexportable(f"a later use of '{fields['target']}', which may be a pack or a pad,", "use its 'as'")
        ex.scope.bind("_producers", replace(target))
        fields["target"], tags = "_producers", ex.tag([target])
    ex.declared("fuse_producer", fields)
    ex.out.remove_dead_ops()
    ex.rematch(tags)


@exporter("fuse_consumer")
def fuse_consumer(ex: Exporter, fields: Fields) -> None:
    loops = [ex.held(name) for name in listed(fields.get("into"))]
    if len(loops) > 1 or any(loop.is_outer_loop for loop in loops):  # MLIR needs all, but one invalidates the next
        raise unexportable("'fuse_consumer' into a nest of loops", "tile by one loop, or by one scf.forall")
    ex.declared("fuse_consumer", fields)


@exporter("fuse_sibling")
def fuse_sibling(ex: Exporter, fields: Fields) -> None:
    loops = ex.held(fields["target"]), ex.held(fields["into"])
    if any(loop.has_new_bounds and loop.holds(["scf.for"]) for loop in loops):
        cause = "MLIR fuses two scf.for only if their bounds are the same SSA values, and each tiling makes its own"
        raise BadInput(cause, fix="put a 'cse' step before this one")
    ex.declared("fuse_sibling", fields)


@exporter("canonicalize", "cse")
def merge_equal_ops(ex: Exporter, fields: Fields) -> None:
    if ex.call.step.name == "canonicalize":
        ex.declared("canonicalize", fields)
        if ex.call is ex.scopes[0].procedure.steps[-1]:
            return  # no step is left that could tell merged ops from equal ones
    ex.declared("cse", fields)
    for held in [held for held in ex.live() if held.depth == ex.loop_depth]:
        held.distinct, held.has_new_bounds = held.distinct if held.holds(LOOPS) else frozenset(), False
        if not held.is_single and not held.may_repeat:  # MLIR lists a merged op once for each that it replaced
            held.value = ex.out.merge([held.value], held.value, unique=True)


def _require_product(ex: Exporter, fields: Fields) -> None:
    if not ex.held(fields["target"]).is_product:
        cause = f"MLIR pads with zeros, which may change the result of the ops of '{fields['target']}'"
        raise BadInput(cause, fix="match a matmul or a convolution by its op name; 'pad' also takes a 'padding' list")
    ex.note(_ZERO_SIGN)


@exporter("pack")
def pack(ex: Exporter, fields: Fields) -> None:
    """MLIR's pack takes one op, gives no handle to its unpack, and orders outer dims one operand at a time."""
    name, outputs = fields["target"], _made(ex, fields)
    order, unpacks, target = fields.pop("outer_order", []), fields.pop("unpacks", None), ex.held(name)
    _require_product(ex, fields)
    sizes = fields["sizes"] = fields["sizes"] + [0] * (_loop_count(ex, fields, "sizes") - len(fields["sizes"]))
    transposed = [i for i, loops in enumerate(_MATMUL_LOOPS) if [dim for dim in order if dim in loops] == loops[::-1]]
    if not any(sizes) or (order and not target.holds(["linalg.matmul"])):
        raise unexportable("a 'pack' whose sizes are all 0, or its 'outer_order' for other ops than linalg.matmul,")
    if any(not any(sizes[dim] for dim in _MATMUL_LOOPS[operand]) for operand in transposed):
        raise unexportable("an 'outer_order' for an operand that has no packed dim")
    with nullcontext() if target.is_single else ex.each_op(name, outputs):
        if order:
            ex.out.comment("The order below is for a matmul whose operands are not transposed.")
            maps = ", ".join(f"affine_map<(d0, d1, d2) -> (d{i}, d{j})>" for i, j in _MATMUL_LOOPS)
            usual = f'transform.structured.match ops{{["linalg.matmul"]}} attributes {{indexing_maps = [{maps}]}}'
            ex.out.require(ex.out.one(f"{usual} in {ex.held(name).value}", "usual"), "eq", 1)
        with ex.needing([name]):
            ex.declared("pack", fields)
            for operand in transposed:
                if operand == 2:  # MLIR changes an init's pack and the result's unpack together only from the unpack
                    ex.declared("consumers", {"target": name, "as": "_pack"})
                else:
                    ex.declared("producer", {"target": name, "operand": operand, "as": "_pack"})
                ex.held("_pack").set_op_names(["*pack"])
                ex.declared("pack_transpose", {"target": "_pack", "packed_op": name, "outer_order": [1, 0]})
        if unpacks:
            ex.declared("consumers", {"target": name, "as": unpacks})
            ex.held(unpacks).set_op_names(["linalg.unpack"])


@exporter("pad")
def pad(ex: Exporter, fields: Fields) -> None:
    """MLIR reads a padding value in a string as a number of the operand's type, which is not known here."""
    values, target = fields.get("padding", 0), ex.held(fields["target"])
    windows = [dim for op in target.einsums for dim in _window_dims(op)]
    for dim in [dim for dim, multiple in enumerate(fields.get("multiple_of", ())) if multiple > 1 and dim in windows]:
        raise unexportable(f"rounding up dim {dim}, which is part of a sliding window,", "pad only the other dims")
    if not isinstance(values, list):
        _require_product(ex, fields)
        values = [values] * 3
    if "auto" in values or (target.is_product and len(values) < 3):
        raise unexportable("a padding value that is worked out", "list one for each operand in 'padding'")
    for value in values:
        if not math.isfinite(value) or (value and value % 1 == 0 and abs(value) < 2**64):
            cause = f"MLIR needs the type of the padding value {value}, which is not known without a payload"
            raise BadInput(cause, fix="pad with 0, or with a finite number that no integer type holds, such as -1e30")
    types = ["float" if value or math.copysign(1, value) < 0 else "any" for value in values]
    ex.declared("pad", fields | {"padding": values, KEPT: {"padding_types": types}})


@exporter("pack_propagate")
def pack_propagate(ex: Exporter, fields: Fields) -> None:
    ex.note("MLIR moves packs across generic ops only; 'apply' also moves them across named elementwise ops")
    ex.declared("pack_propagate", fields)
    for held in [held for held in ex.live() if not held.is_product]:  # it may have gained loops
        held.dims, held.loop_count = {}, None


@exporter("vectorize")
def vectorize(ex: Exporter, fields: Fields) -> None:
    sizes, target = fields.get("sizes", []), ex.held(fields["target"]) if "target" in fields else None
    if isinstance(ex.call.fields.get("sizes"), dict):
        _loop_count(ex, fields, "sizes")
    if 0 in sizes:
        raise unexportable("a vector size that is 0 or left out", "give a size for each dim")
    if target and not target.holds(["func.func", "builtin.module"]):
        for name in target.op_names:
            if re.search("conv_|pooling_", name) and not ONE_DIM_WINDOWS.fullmatch(name):
                raise unexportable(f"'vectorize' on {name}", "tile it to one row, and 'decompose' it first")
        if "tensor.pad" in target.op_names and not sizes:
            raise unexportable("'vectorize' on tensor.pad with no 'sizes'", "give a size for each dim")
        if target.op_names and not target.holds(TILEABLE):
            raise unexportable(f"'vectorize' on {target.op_names[0]}", "match the ops in it, and vectorize those")
        return ex.declared("vectorize", fields | {KEPT: {"vectorize_nd_extract": True}})
    ex.declared("vectorize", fields | {KEPT: {"vectorize_nd_extract": True, "vectorize_padding": True}})
    ex.out.comment("MLIR passes over ops that the step vectorizes, such as ragged tiles and 2-D convolutions.")
    ex.out.require(ex.out.match(_LINALG_OPS, "left", target.value if target else None), "eq", 0)


@exporter("unroll")
def unroll(ex: Exporter, fields: Fields) -> None:
    if fields.get("factor", 0) > 2:
        ex.note("MLIR leaves a loop with fewer trips than the factor as it is; 'apply' unrolls it in full")
    ex.declared("unroll", fields)


@exporter("licm", "hoist")
def in_each_loop(ex: Exporter, fields: Fields) -> None:
    """MLIR's ops work on one loop, and the steps on the loops inside it too."""
    loops = ex.out.match("interface{LoopLikeInterface}", "loops", ex.held(fields["target"]).value if fields else None)
    ex.scope.bind("_loops", ex.new(loops, *LOOPS))
    with ex.each_op("_loops", []):
        for name in dict.fromkeys(["licm", ex.call.step.name]):
            ex.declared(name, {"target": "_loops"})
