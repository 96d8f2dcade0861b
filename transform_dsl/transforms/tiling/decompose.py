"""Writing an op as simpler ones."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from transform_dsl.analysis.symbolic import extents
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.dialects.arith import lanewise
from transform_dsl.dialects.linalg import IteratorKind, Softmax, Structured, fill, named_op
from transform_dsl.dialects.scalar_ops import neutral_element
from transform_dsl.errors import Refused
from transform_dsl.ir import ONE, ZERO, AffineMap, Attribute, Dense, Dim, Expr, Op, Scalar, TensorType, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.bodies import emit_structured
from transform_dsl.transforms.common.rebuild import emit_rebuilt
from transform_dsl.transforms.common.slices import Slicer
from transform_dsl.transforms.common.tensors import emit_empty, emit_empty_like


def decompose(op: Op, rw: Rewriter) -> list[Structured]:
    """The ops that replace a softmax, or a convolution or pooling with a window dim of size 1, in order."""
    if isinstance(op, Softmax):
        return _decompose_softmax(op, rw.before(op))
    if isinstance(op, Structured):
        return [_drop_window_dim(op, rw.before(op))]
    raise Refused(f"{op.name} cannot be decomposed", op, "for a pack or unpack, use `lower_pack`")


def _decompose_softmax(op: Softmax, rw: Rewriter) -> list[Structured]:
    rank, element = op.source.type.rank, op.source.type.element
    if not element.is_float or op.dest.type.element != element:
        cause = f"{op.name} needs one float type to be decomposed, not {element} and {op.dest.type.element}"
        raise Refused(cause, op, "cast its input first")
    others = [dim for dim in range(rank) if dim != op.dim]
    maps = {rank: AffineMap.identity(rank), rank - 1: AffineMap.projection(rank, others)}
    made: list[Structured] = []

    def emit(inputs: Sequence[Value], dest: Value, compute: Callable[[Rewriter, Value, Value], Value]) -> Value:
        kinds: list[IteratorKind] = ["parallel"] * rank
        kinds[op.dim] = "parallel" if dest.type.rank == rank else "reduction"
        own = [maps[value.type.rank] for value in (*inputs, dest)]
        made.append(emit_structured(rw, inputs, [dest], own, kinds, lambda inside, x: [compute(inside, x[0], x[1])]))
        return made[-1].result

    def binary(name: str) -> Callable[[Rewriter, Value, Value], Value]:
        return lambda inside, left, right: inside.emit(lanewise(name, left, right))

    def reduce(name: str, source: Value, start: float | Scalar) -> Value:
        dest = emit_empty(rw, [extents(op.source)[dim] for dim in others], element)
        made.append(rw.add(fill(rw.constant(start, element), dest)))
        return emit([source], made[-1].result, binary(name))

    def shifted_exp(inside: Rewriter, value: Value, peak: Value) -> Value:
        return inside.emit(lanewise("math.exp", binary("arith.subf")(inside, value, peak)))

    peaks = reduce("arith.maxnumf", op.source, neutral_element("maxnumf", element))
    powers = emit([op.source, peaks], emit_empty_like(rw, op.dest), shifted_exp)
    emit([powers, reduce("arith.addf", powers, 0.0)], op.dest, binary("arith.divf"))
    rw.map_loops(op, made[-1], range(rank))
    rw.replace(op, made[-1])
    return made


def _drop_window_dim(op: Structured, rw: Rewriter) -> Structured:
    windows = [index.dims for indexing in op.input_maps for index in indexing.results if len(index.dims) == 2]
    shape = op.loop_shape
    which = next((i for i, dims in enumerate(windows) if all(shape[dim] == 1 for dim in dims)), None)
    if len(windows) < 2 or which is None:
        raise Refused(
            f"{op.name} cannot be decomposed: it must be a softmax, or a 2-D or 3-D convolution or pooling whose "
            "output and kernel both have size 1 along one dim",
            op,
            "tile an output dim and its kernel dim by 1 first",
        )
    dropped = windows[which]
    origins = [dim for dim in range(op.loop_count) if dim not in dropped]
    loops: list[Expr] = [ZERO if dim in dropped else Dim(origins.index(dim)) for dim in range(op.loop_count)]
    slicer, operands, maps, cuts = Slicer(rw), [], [], []
    for value, indexing in zip(op.operands, op.maps):
        indices = indexing.apply(loops)
        kept = [axis for axis, index in enumerate(indexing.results) if not index.dims or index.dims - dropped]
        window = Window(
            Span(ZERO, size) if axis in kept else Span(indices[axis], ONE) for axis, size in enumerate(extents(value))
        )
        operands.append(value if len(kept) == len(window) else slicer.slice(value, window, kept))
        maps.append(AffineMap(len(origins), tuple(indices[axis] for axis in kept)))
        cuts.append((window, kept))
    count = op.input_count
    if (name := _lower_rank_name(op.name)) is None:
        lower = emit_rebuilt(rw, op, operands, maps, origins, loops)
    else:
        options = [(key, _without_entry(value, which)) for key, value in op.options]
        lower = rw.add(named_op(name, operands[:count], operands[count:], options))
        rw.set_attrs(lower, op.attrs)
        rw.map_loops(op, lower, origins)
    results = [slicer.insert(tile, out, *cut) for tile, out, cut in zip(lower.results, op.outputs, cuts[count:])]
    rw.replace(op, results, successor=lower)
    return lower


def _lower_rank_name(name: str) -> str | None:
    """conv_2d_nhwc_hwcf gives conv_1d_nwc_wcf, and pooling_ndhwc_sum gives pooling_nhwc_sum."""
    words = name.split("_")
    layouts = [word for word in words if re.fullmatch("[cdfghmnw]+", word)]
    letter, rank = ("d", "2d") if "3d" in words or any("d" in word for word in layouts) else ("h", "1d")
    lower = "_".join(rank if w in ("2d", "3d") else w.replace(letter, "") if w in layouts else w for w in words)
    return lower if lower != name and lower in Op.registry else None


def _without_entry(option: Attribute, position: int) -> Attribute:
    """Strides or dilations without those of one window dim."""
    if not isinstance(option, Dense):
        return option
    width, type = option.type.element.byte_size, option.type
    data = option.data if option.splat else option.data[: position * width] + option.data[(position + 1) * width :]
    return Dense(TensorType((type.static_shape[0] - 1,), type.element), data)
