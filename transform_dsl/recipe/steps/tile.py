"""Steps that cut ops into tiles, and that peel, reorder and lower their loops."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from transform_dsl.analysis.symbolic import loop_extents
from transform_dsl.dialects.linalg import GENERIC, Structured
from transform_dsl.dialects.scf import For, Forall, Loop
from transform_dsl.errors import BadInput, Refused, counted
from transform_dsl.ir import Op, Opaque, Size
from transform_dsl.recipe.declare import (
    Done,
    Example,
    Fields,
    NoEffect,
    SizeRule,
    Step,
    StepContext,
    listed,
    option,
    result,
    results,
)
from transform_dsl.recipe.declare.kinds import Dim, PerDim, TileSizes
from transform_dsl.recipe.declare.sizes import MultiSize
from transform_dsl.recipe.upstream import (
    ANY_LINALG,
    KEPT,
    REBUILT_BY_TILING,
    FromParameter,
    RegisteredPass,
    Upstream,
    Verbatim,
    no_counterpart,
    unexportable,
)

if TYPE_CHECKING:
    from transform_dsl.rewrite import Rewriter
    from transform_dsl.transforms.tiling.nest import Schedule

_MAPPING = r"#gpu\.(block|warpgroup|warp|thread|lane)<(x|y|z|linear_dim_\d)>"
_MAX_PEELED_DIMS = 8
MATCH_MATMUL = "- match: {op: linalg.matmul, as: mm, dims: [m, n, k]}\n"


class Scheduled(Step):
    """A step that makes loops over the tiles of an op."""

    sizes: PerDim[Size] = option(
        "The tile size for each dim; 0 keeps it whole. A handle stands for the index that its op computes.",
        default=(),
        minimum=0,
    )
    threads: PerDim[Size] = option(
        "Instead of `sizes`: the number of tiles along each dim, in an `scf.forall`.", default=(), minimum=0
    )
    order: tuple[Dim, ...] = option("The dims in the order of their loops; those left out come last.", default=())
    loop: Literal["for", "forall"] = option("A nest of `scf.for`, or one parallel `scf.forall`.", default="for")
    mapping: tuple[str, ...] = option("For each dim of the forall, such as `'#gpu.thread<x>'`.", default=())

    @classmethod
    def check(cls, fields: Fields) -> None:
        if ("sizes" in fields) == ("threads" in fields):
            raise BadInput(f"'{cls.name}' needs either 'sizes' or 'threads'", fix="give just one of them")
        if "threads" in fields and fields.get("loop") == "for":
            raise BadInput("'threads' makes an scf.forall", fix="remove 'loop: for', or give 'sizes'")

    def schedule(self, op: Op) -> Schedule:
        from transform_dsl.transforms.tiling.nest import Schedule

        is_parallel = bool(self.threads) or self.loop == "forall"
        if self.mapping and not is_parallel:
            cause = f"the loops over {op.name} are scf.for, and only an scf.forall has a 'mapping'"
            raise Refused(cause, op, "add 'loop: forall'")
        for entry in [entry for entry in self.mapping if not re.fullmatch(_MAPPING, entry)]:
            raise Refused(f"{entry!r} is not a known mapping", op, "write one like '#gpu.thread<x>' or '#gpu.block<y>'")
        mapping = tuple(map(Opaque, self.mapping)) or None
        return Schedule(self.threads or self.sizes, bool(self.threads), self.order, is_parallel, mapping)

    def summary(self, op: Op) -> str:
        amounts = "x".join(str(size) if isinstance(size, int) else "?" for size in self.threads or self.sizes)
        return f"{op.name} over {amounts} threads" if self.threads else f"{op.name} by {amounts}"


class Tiling(Scheduled):
    """What `tile` and `fuse` share."""

    target: Op = option("The ops to tile: structured ops, pack, unpack, softmax, pad, concat or reshapes.")
    sizes: TileSizes = option(
        "The tile size for each dim; 0 keeps it whole. A handle stands for the index that its op computes. "
        "`two_sizes` and `halving` cover a dim with several loops, whose tiles are all static.",
        default=(),
    )
    remainder: Literal["ragged", "peel"] = option(
        "Where a size does not divide: one op whose last tile is smaller, or separate full and edge tiles.",
        default="ragged",
    )
    as_ = result("The tiled ops: the full tile, then the edge tiles.")
    full = result("The full tiles only.")
    edges = result("The edge tiles only, if there are any.")
    loops = results("The loops, outermost first. After peeling, the loops over full steps, in the edges too.")

    def schedule(self, op: Op) -> Schedule:
        schedule = super().schedule(op)
        if self.remainder == "peel" and schedule.parallel:
            raise Refused(f"the scf.forall over {op.name} cannot be peeled", op, "peel in a second, inner `tile`")
        if self.remainder == "peel" and sum(size != 0 for size in self.sizes) > _MAX_PEELED_DIMS:
            cause = f"at most {_MAX_PEELED_DIMS} dims of {op.name} can be peeled: each doubles the code"
            raise Refused(cause, op, "peel the other dims in a second `tile`")
        return schedule

    def run(self, context: StepContext) -> Done | None:
        """Where a dim has several tile sizes, split the op there, and tile each part as a step of its own."""
        found = [(dim, size) for dim, size in enumerate(self.sizes) if isinstance(size, MultiSize)]
        if not found:
            return super().run(context)
        from transform_dsl.transforms.tiling.split import split

        (dim, several), rest, parts = found[0], self.target, []
        with context.atomic():
            for size, number in several.stretches:
                part, *later = split(rest, dim, size * number, context.rw)
                parts.append({"target": part, "sizes": (*self.sizes[:dim], size, *self.sizes[dim + 1 :])})
                rest = later[0] if later else part
            # The parts share their producers, so `fuse` must leave each in place for the later parts.
            steps = [type(self)(**vars(self) | part | {"shared": "recompute"}) for part in parts]
            return Done.joined([step.run(context) or Done() for step in steps], type(self))

    def finish(self, summary: str, op: Op, loops: Sequence[Loop], rw: Rewriter, **others: Sequence[Op]) -> Done:
        """Peel if asked to, and name the results."""
        if not loops:
            raise NoEffect(f"every size is 0, so {op.name} is not tiled", op, "give a size to at least one dim")
        if self.remainder != "peel":
            return Done(summary, as_=op, full=op, edges=[], loops=loops, **others)
        from transform_dsl.transforms.tiling.peel import peel_nest

        nest = [loop for loop in loops if isinstance(loop, For)]
        copies = peel_nest(nest, [op, *loops, *(member for ops in others.values() for member in ops)], rw)
        made: dict[str, Any] = {key: [x for old in ops for x in (old, *copies[old])] for key, ops in others.items()}
        row = [[loop, *copies[loop]] for loop in loops]
        summary += f", {len(copies[op])} edge tiles" if copies[op] else ""
        return Done(summary, as_=[op, *copies[op]], full=op, edges=copies[op], loops=row, **made)


def exported_mapping(fields: Fields) -> Fields:
    if not all(re.fullmatch(_MAPPING, entry) for entry in fields.get("mapping", ())):
        raise BadInput("an entry of 'mapping' is not a known mapping", fix="write entries like '#gpu.thread<x>'")
    return fields | ({"mapping": list(map(Verbatim, fields["mapping"]))} if fields.get("mapping") else {})


def imported_sizes(fields: Fields) -> Fields:
    """Check the sizes and the interchange as MLIR's tiling ops do, and note if a size is a parameter."""
    sizes, order = listed(fields.get("threads") or fields.get("sizes")), fields.get("order", [])
    if isinstance(fields.get("sizes"), str) or isinstance(fields.get("threads"), str):
        raise no_counterpart("one handle in place of the list of sizes")
    if sorted(order) != list(range(len(order))):
        raise BadInput(f"the interchange {order} is not a permutation", fix=f"list each of 0 to {len(order) - 1} once")
    if any(isinstance(size, FromParameter) for size in sizes):
        fields[KEPT] = {"sizes_from_parameters": True}
    return fields


def _imported_forall(fields: Fields) -> Fields:
    if not any(listed(fields.get("threads") or fields.get("sizes"))):
        raise BadInput("MLIR cannot make an scf.forall of no dims", fix="give a size that is not 0")
    packed = {key: [fields[key]] for key in ("sizes", "threads") if isinstance(fields.get(key), str)}
    fields = {key: value for key, value in imported_sizes(fields | packed).items() if key != KEPT}
    return fields | {KEPT: {"packed": True}} if packed else fields


def _exported_forall(fields: Fields) -> Fields:
    if fields.get(KEPT, {}).get("packed"):
        raise unexportable("one handle in place of the list of sizes")
    return exported_mapping(fields)


def count_loops(fields: Fields) -> int:
    """How many loops MLIR's tiling ops give a handle to. It counts a parameter, whatever its value."""
    return sum(size != 0 or isinstance(size, FromParameter) for size in listed(fields.get("sizes")))


TILE_USING_FOR = Upstream(
    "transform.structured.tile_using_for",
    ["{target}", "tile_sizes {sizes}", "interchange = {order}"],
    results=["as", "*loops"],
    when={"loop": "for"},
    count=count_loops,
    drops_attributes=REBUILT_BY_TILING,
    imported=imported_sizes,
)
_TILE_USING_FORALL = replace(
    TILE_USING_FOR,
    op="transform.structured.tile_using_forall",
    syntax=[
        "{target}",
        *("num_threads {threads}", "num_threads *({threads})", "tile_sizes {sizes}", "tile_sizes *({sizes})"),
        "(mapping = {mapping})",
    ],
    when={"loop": "forall"},
    count=lambda fields: 1,
    imported=_imported_forall,
    exported=_exported_forall,
)
# These choose the sizes themselves, by their rules in recipe/mlir. The step's own are those of a one-dim op.
_CHOOSING_SIZES = (
    Upstream("transform.structured.scalarize", implies={"sizes": [1]}, direction="import"),
    Upstream(
        "transform.structured.gpu.map_copy_to_threads",
        ["{target}", "total_num_threads = {threads}", "desired_bit_alignment = {alignment}"],
        results=["loops", "as"],
        requires={"threads": "give a number"},
        drops_attributes=REBUILT_BY_TILING,
        imported=lambda f: {KEPT: {"alignment": f.pop("alignment")}, **f, "threads": [f["threads"]]},
        exported=lambda f: {**f, "threads": listed(f["threads"])[0], "alignment": f[KEPT].get("alignment", 0)},
        direction="import",
    ),
)


class Tile(Tiling, name="tile", group="Tile"):
    """Replace each target with loops over its tiles.

    Sizes need not divide the dims, and may exceed them. A forall may not cut a dim that the op reduces: see
    `tile_reduction`. With `remainder: peel`, every handle to the op holds its full tile and its edge tiles, so later
    steps treat them all alike.
    """

    example = Example("matmul_odd", MATCH_MATMUL + "- tile: {target: mm, sizes: {m: 6, n: 16}, remainder: peel}")
    mlir = (
        TILE_USING_FOR,
        _TILE_USING_FORALL,
        replace(_TILE_USING_FORALL, when={"loop": "for"}, direction="export"),
        *_CHOOSING_SIZES,
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.tiling.tile import tile

        return self.finish(self.summary(self.target), *tile(self.target, self.schedule(self.target), rw), rw)


def _imported_split(fields: Fields) -> Fields:
    if fields["at"] == 0:
        raise no_counterpart("a split after 0, on which MLIR crashes,")
    if isinstance(fields["at"], FromParameter):
        return fields | {KEPT: {**fields.get(KEPT, {}), "sizes_from_parameters": True}}
    return fields


class Split(Step, name="split", group="Tile"):
    """Cut each target in two along one dim. Handles to it then hold both parts."""

    target: Op = option("The ops to cut: whatever `tile` takes.")
    dim: Dim = option("The dim to cut.")
    at: Size | SizeRule = option("The length of the first part.", minimum=0)
    as_ = result("Both parts.")
    first = result("The part before `at`.")
    second = result("The rest.")

    example = Example("matmul_odd", MATCH_MATMUL + "- split: {target: mm, dim: n, at: 496, first: main, second: rest}")
    mlir = Upstream(
        "transform.structured.split",
        ["{target}", "after {at}"],
        attributes={"dimension: int": "dim", "multiway: unit": KEPT},
        holds=ANY_LINALG,
        imported=_imported_split,
        bare_type=True,
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.tiling.split import split

        at, extents = self.at, loop_extents(self.target)
        if isinstance(at, SizeRule):
            at = at.size_for(self.target, extents[self.dim]) if self.dim < len(extents) else 1
        parts = split(self.target, self.dim, at, rw)
        if len(parts) == 1:
            rw.note(f"'at' does not lie inside dim {self.dim}", self.target)
        return Done(f"{self.target.name} along dim {self.dim}", as_=parts, first=parts[0], second=parts[1:])


class Peel(Step, name="peel", group="Tile"):
    """Move the partial last iteration of each loop, or its first one, into a loop of its own.

    Sizes that this decides become static. Handles to ops inside the loop then hold both copies.
    """

    target: For = option("The loops.")
    front: bool = option("Peel the first iteration, not the last.", default=False)
    as_ = result("The main loops.")
    peeled = result("The loops of at most one iteration.")

    example = Example(
        "matmul_odd", MATCH_MATMUL + "- tile: {target: mm, sizes: {n: 16}, loops: [columns]}\n- peel: {target: columns}"
    )
    mlir = Upstream(
        "transform.loop.peel",
        attributes={"peel_front: bool": "front", "fail_if_already_divisible: bool": KEPT},  # it fails either way
        results=["as", "peeled"],
        typed=["scf.for"],
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.tiling.peel import peel_first, peel_last

        peeled = (peel_first if self.front else peel_last)(self.target, rw)
        if peeled is None:
            reason = "no second iteration" if self.front else "only full steps, or only a partial one"
            rw.note(f"the loop has {reason}", self.target)
        summary = f"the {'first' if self.front else 'last'} iteration"
        return Done(summary, as_=self.target, peeled=peeled)


class Interchange(Step, name="interchange", group="Tile"):
    """Reorder the loops of each target. A named op becomes a `linalg.generic`; dim names follow."""

    target: Structured = option("The ops.")
    order: tuple[Dim, ...] = option("The dims in their new order; those left out come last.", default=())
    as_ = result("The reordered ops.")

    example = Example("matmul", MATCH_MATMUL + "- interchange: {target: mm, order: [m, k, n]}")
    mlir = Upstream(
        "transform.structured.interchange",
        ["{target}", "iterator_interchange = {order}"],
        origins=lambda fields, count: fields.get("order", range(count)),
        imported=imported_sizes,
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.tiling.generalize import interchange

        return Done(f"{self.target.name} to {list(self.order)}", as_=interchange(self.target, self.order, rw))


class Generalize(Step, name="generalize", group="Tile"):
    """Write each named op as a `linalg.generic`."""

    target: Structured = option("The ops. Generic ones stay as they are.")
    as_ = result("The generic ops.")

    example = Example("matmul", MATCH_MATMUL + "- generalize: {target: mm}")
    mlir = (
        Upstream("transform.structured.generalize", becomes=GENERIC),
        RegisteredPass("linalg-generalize-named-ops", matching={"kind": "structured"}, direction="import"),
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.tiling.generalize import generalize

        return Done(self.target.name, as_=generalize(self.target, rw))


class Decompose(Step, name="decompose", group="Tile"):
    """Write a softmax as structured ops, or lower the rank of a convolution or pooling.

    A softmax becomes a maximum, an exponential, a sum and a division; handles follow the division. A convolution or
    pooling loses a window dim along which its output and its kernel both have size 1.
    """

    target: Op = option("The ops.")
    as_ = result("The ops that give the results.")
    parts = result("All the new structured ops, in order.")

    example = Example(
        "conv",
        "- match: {op: linalg.conv_2d_nhwc_hwcf, as: conv}\n"
        "- tile: {target: conv, sizes: [0, 1, 0, 0, 1]}\n"
        "- decompose: {target: conv}",
    )
    mlir = (
        Upstream(
            "transform.structured.decompose",
            holds=["linalg.*conv_2d*", "linalg.pooling_n???_*"],
            becomes="linalg.*",
            origins=lambda fields, count: [],
        ),
        Upstream("transform.structured.decompose_interface", drops_attributes=ANY_LINALG, direction="import"),
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.tiling.decompose import decompose

        parts = decompose(self.target, rw)
        outcome = parts[0].name if len(parts) == 1 else f"{len(parts)} ops"
        return Done(f"{self.target.name} to {outcome}", as_=parts[-1], parts=parts)


class Lowering(Step):
    """A step that replaces its target by loops."""

    @classmethod
    def erases_target(cls, fields: Fields, may_hold_containers: bool) -> bool:
        return True


class ToLoops(Lowering, name="to_loops", group="Tile"):
    """Write each structured op as scalar loops that extract and insert single elements."""

    target: Structured = option("The ops.")
    loops = results("The loops, outermost first.")

    example = Example("torch/mlp", "- match: {op: linalg.matmul, as: mm}\n- to_loops: {target: mm}")

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.tiling.to_loops import to_loops

        return Done(self.target.name, loops=to_loops(self.target, rw))


class ForallToFor(Lowering, name="forall_to_for", group="Tile"):
    """Run the iterations of each `scf.forall` in turn, in a nest of `scf.for`."""

    target: Forall = option("The parallel loops.")
    loops = results("The new loops, outermost first.")

    example = Example(
        "matmul",
        MATCH_MATMUL + "- tile: {target: mm, threads: [4, 2], loops: [grid]}\n"
        "- forall_to_for: {target: grid, loops: [rows, columns]}",
    )

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.tiling.forall_to_for import forall_to_for

        loops = forall_to_for(self.target, rw)
        return Done(counted(len(loops), "loop"), loops=loops)
