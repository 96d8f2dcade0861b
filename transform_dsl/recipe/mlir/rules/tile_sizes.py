"""The rules of the tiling ops that choose their own sizes, or take a handle for the whole list."""

from __future__ import annotations

import math
from collections.abc import Sequence

from transform_dsl.analysis.matchers import static_extents
from transform_dsl.dialects.linalg import COPY, Structured
from transform_dsl.dialects.tensor import Pad
from transform_dsl.ir import Op
from transform_dsl.recipe.declare import Done, NoEffect, listed
from transform_dsl.recipe.mlir.rules.handles import AppliedOp, requires, rule

_WIDEST_LOAD = 128  # bits
_MOST_THREADS = 1 << 16  # in a block; no GPU has as many


@rule("structured.tile_using_forall")
def packed_sizes(op: AppliedOp) -> None:
    """In `tile_sizes *(%sizes)`, the entries of one handle are the list."""
    if not op.kept.get("packed"):
        return op.run()
    key = "threads" if "threads" in op.fields else "sizes"
    (name,), application = op.fields[key], op.application
    for target in op.targets():
        sizes = tuple(application.as_size(entry, name) for entry in op.state.entries(name))
        if all(size == 0 for size in sizes):
            raise op.refusal(f"cannot make an scf.forall of no dims, and '{name}' has no size but 0")
        application.apply(target=target, **{key: sizes})


@requires("structured.scalarize", silenceable=True)
def structured(op: AppliedOp, target: Op) -> str | None:
    return None if isinstance(target, Structured) else f"cannot be applied to {target.name}"


@rule("structured.scalarize")
def scalarize(op: AppliedOp) -> None:
    """Tile each dynamic dim by 1."""
    for target in op.targets():
        if isinstance(target, Structured) and None in (extents := static_extents(target)):
            op.application.apply(target=target, sizes=tuple(int(extent is None) for extent in extents))
        else:
            op.application.record(Done(as_=target))
    if not op.application.has_edited:
        raise NoEffect("no dim is dynamic")


@requires("structured.gpu.map_copy_to_threads", silenceable=True)
def small_copy(op: AppliedOp, target: Op) -> str | None:
    if not (target.name == COPY or isinstance(target, Pad)) or len(target.results) != 1:
        return f"takes a {COPY} or a tensor.pad on tensors, not {target.name}"
    if not target.result.type.is_static or target.result.type.rank > 3:
        return f"needs a static shape of up to 3 dims, not {target.result.type}"
    return None if _copy_threads(op, target) else f"has too few threads for a row of {target.result.type}"


@rule("structured.gpu.map_copy_to_threads")
def map_copy(op: AppliedOp) -> None:
    for target in op.targets():
        threads = _copy_threads(op, target)
        mapping = tuple(f"#gpu.thread<linear_dim_{dim}>" for dim in reversed(range(len(threads))))
        op.application.apply(target=target, threads=threads, mapping=mapping)


def _copy_threads(op: AppliedOp, target: Op) -> tuple[int, ...]:
    """The threads along each dim. Each thread copies the widest vector with which all threads have work, if any."""
    shape, width = target.result.type.static_shape, target.result.type.element.width
    total, alignment = [*listed(op.fields.get("threads")), 0][0], op.kept.get("alignment", 0)
    if (
        not shape
        or 0 in shape
        or not isinstance(total, int)
        or not isinstance(alignment, int)
        or not 0 < total <= _MOST_THREADS
    ):
        raise op.refusal(f"cannot spread a {target.result.type} over {total} threads", target)
    widest = lanes = math.gcd(1 if alignment % width else alignment // width, shape[-1], _WIDEST_LOAD // width)
    while lanes:
        threads = _most_threads(shape[:-1], shape[-1] // lanes, total)
        if not threads or math.prod(threads) == total:
            return threads
        lanes //= 2
    return _most_threads(shape[:-1], shape[-1] // widest, total)


def _most_threads(outer: Sequence[int], row: int, total: int) -> tuple[int, ...]:
    """A divisor of each outer size, and then `row`, with the largest product up to `total`; none if there is none.

    As in MLIR, the list ends early where a divisor leaves too few threads for the dims after it.
    """
    if not outer:
        return (row,) if row <= total else ()
    divisors = [number for number in range(1, min(outer[0], total) + 1) if outer[0] % number == 0]
    choices = [(number, *_most_threads(outer[1:], row, total // number)) for number in divisors]
    return max(
        [each for each in choices if len(each) > 1 or len(outer) > 1] * (row <= total), key=math.prod, default=()
    )
