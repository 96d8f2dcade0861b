"""Dropping dims of size 1 from ops. Operands are narrowed to fit and results widened back, and such pairs cancel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import extents, loop_extents
from transform_dsl.analysis.windows import Window
from transform_dsl.dialects import tensor
from transform_dsl.dialects.arith import constant_int
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.linalg import Softmax, Structured
from transform_dsl.ir import ZERO, AffineMap, Dim, Expr, Op, TensorType, Type, Value
from transform_dsl.rewrite import Patterns, Rewriter, apply_patterns
from transform_dsl.transforms.cleanup.reshape_pairs import RESHAPE_PAIRS
from transform_dsl.transforms.cleanup.slices import overwritten_insertion, slice_of_insertion, slice_of_slice
from transform_dsl.transforms.cleanup.static import cast_of_cast
from transform_dsl.transforms.cleanup.uniform import view_of_empty, view_of_splat
from transform_dsl.transforms.common.rebuild import emit_pad_like, emit_rebuilt
from transform_dsl.transforms.common.reshapes import emit_collapse, emit_expand, groups_keeping
from transform_dsl.transforms.common.slices import Slicer
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty_like
from transform_dsl.transforms.layout.layouts import permuted
from transform_dsl.transforms.simplify.specialize import try_specialize

Via: TypeAlias = Literal["reshapes", "slices"]

_CANCELLING = Patterns(
    RESHAPE_PAIRS, cast_of_cast, slice_of_insertion, slice_of_slice, overwritten_insertion, view_of_empty, view_of_splat
)


class _Views(NamedTuple):
    """Emits the views between tensors with unit dims and without, and collects the ops to clean up afterwards."""

    rw: Rewriter
    via: Via
    touched: list[Op]
    made: dict[tuple[Value, tuple[int, ...]], Value]

    def narrowed(self, value: Value, kept: Sequence[int]) -> Value:
        if len(kept) == value.type.rank:
            return value
        if (narrow := self.made.get((value, tuple(kept)))) and self.rw.can_use(narrow):
            return narrow
        if self.via == "slices":
            narrow = Slicer(self.rw).slice(value, Window.whole(value), kept)
        else:
            narrow = emit_collapse(self.rw, value, groups_keeping(kept, value.type.rank))
        self.touched.extend(filter(None, [narrow.producer, value.producer]))
        self.made[value, tuple(kept)] = narrow
        return narrow

    def replace(self, op: Op, new: Op, kept: Sequence[Sequence[int]]) -> Op:
        """Replace the op by `new`, whose results have only the `kept` dims."""
        results = [self._widened(*parts) for parts in zip(new.results, op.results, kept)]
        self.touched.extend(user for result in op.results for user in result.users)
        self.rw.replace(op, results, successor=new)
        return new

    def _widened(self, narrow: Value, old: Value, kept: Sequence[int]) -> Value:
        assert isinstance(old.owner, Op)
        dest, rank = old.owner.tied_operand(old), old.type.rank
        if len(kept) < rank:
            sizes = dict(zip(kept, extents(narrow)))
            groups, shape = groups_keeping(kept, rank), [sizes.get(dim, 1) for dim in range(rank)]
            if self.via == "slices":
                dest = dest or emit_empty_like(self.rw, old)
                narrow = Slicer(self.rw).insert(narrow, dest, Window.at([0] * rank, shape), kept)
            else:
                narrow = emit_expand(self.rw, narrow, groups, shape)
        return emit_cast(self.rw, narrow, old.type)


def fold_unit_dims(target: Op, rw: Rewriter, wanted: Callable[[Op], bool], via: Via = "reshapes") -> int:
    """Drop the unit dims of the `wanted` ops, in the target or the target itself. Gives how many ops had some."""
    scope, views, count = target.enclosing(Func) or target, _Views(rw, via, [], {}), 0
    for op in target.walk():
        if op.parent is not None and wanted(op):
            count += _narrow(op, views._replace(rw=rw.before(op))) is not None
    apply_patterns(scope, _CANCELLING, rw, views.touched)
    return count


def _narrow(op: Op, views: _Views) -> Op | None:
    if op.has_effects or not op.results:
        return None
    if isinstance(op, Structured):
        return _narrow_structured(op, views)
    if any(map(_is_encoded, op.operands + op.results)):
        return None
    if isinstance(op, tensor.Pad):
        return _narrow_pad(op, views)
    if isinstance(op, Softmax | tensor.Concat):
        return _narrow_around_dim(op, views)
    # A slice is narrowed only to let the reshapes on both sides of it cancel.
    if isinstance(op, tensor.ExtractSlice | tensor.InsertSlice) and isinstance(op.source.owner, tensor.ExpandShape):
        return _narrow_slice(op, views) if views.via == "reshapes" else None
    return None


def _is_encoded(value: Value) -> bool:
    """An encoding may describe each dim, so a tensor that has one keeps its rank."""
    return isinstance(value.type, TensorType) and value.type.encoding is not None


def _with_dims(type: Type, kept: Sequence[int]) -> TensorType:
    return TensorType(permuted(type.shape, kept), type.element)


def _narrow_structured(op: Structured, views: _Views) -> Op | None:
    # As in MLIR, the first operand that a loop indexes says whether it has one iteration.
    origins = [loop for loop, ((value, dim), *_) in enumerate(op.loop_sources()) if value.type.shape[dim] != 1]
    loops = [Dim(origins.index(loop)) if loop in origins else ZERO for loop in range(op.loop_count)]
    maps, kept = [], []
    for value, indexing in zip(op.operands, op.maps):
        indices = indexing.apply(loops)
        kept.append([d for d, n in enumerate(value.type.shape) if n != 1 or indices[d] != ZERO or _is_encoded(value)])
        maps.append(AffineMap(len(origins), permuted(indices, kept[-1])))
    if len(origins) == op.loop_count and all(len(dims) == value.type.rank for dims, value in zip(kept, op.operands)):
        return None
    windows = [_read_window(op, position, loops, origins) for position in range(len(op.operands))]
    if any(windows[op.input_count :]):
        return None
    operands = [
        views.narrowed(Slicer(views.rw).slice(value, window) if window else value, dims)
        for value, window, dims in zip(op.operands, windows, kept)
    ]
    new = emit_rebuilt(views.rw, op, operands, maps, origins, loops)
    views.replace(op, new, kept[op.input_count :])
    return new if op.is_generic else try_specialize(new, views.rw, op.name) or new


def _read_window(op: Structured, position: int, loops: Sequence[Expr], origins: Sequence[int]) -> Window | None:
    """The part of an operand to keep, unless that is all. A dim indexed by a bare loop must have its extent."""
    indexing, whole = op.maps[position], extents(op.operands[position])
    sizes = [
        loop_extents(op)[origins[new.position]] if old is None and isinstance(new, Dim) else size
        for old, new, size in zip(indexing.positions, indexing.apply(loops), whole)
    ]
    return None if bounds.all_equal(sizes, whole) else Window.spanning(sizes)


def _narrow_pad(op: tensor.Pad, views: _Views) -> Op | None:
    amounts = zip(op.source.type.shape, map(constant_int, op.low), map(constant_int, op.high))
    kept = [dim for dim, sizes in enumerate(amounts) if sizes != (1, 0, 0)]
    if len(kept) == op.type.rank or op.uniform_value is None:
        return None
    source = views.narrowed(op.source, kept)
    new = emit_pad_like(views.rw, op, source, permuted(op.low, kept), permuted(op.high, kept))
    shape = [old if size is None else size for size, old in zip(new.type.shape, permuted(op.type.shape, kept))]
    views.rw.set_type(new.result, TensorType(tuple(shape), op.type.element))
    return views.replace(op, new, [kept])


def _narrow_around_dim(op: Softmax | tensor.Concat, views: _Views) -> Op | None:
    shapes = [value.type.shape for value in op.operands + op.results]
    kept = [dim for dim, sizes in enumerate(zip(*shapes)) if dim == op.dim or set(sizes) != {1}]
    if len(kept) == op.result.type.rank:
        return None
    operands, dim = [views.narrowed(value, kept) for value in op.operands], kept.index(op.dim)
    if isinstance(op, Softmax):
        new: Op = views.rw.add(op.copy_with(source=operands[0], dest=operands[1], dim=dim))
    else:
        new = views.rw.add(op.copy_with(inputs=operands, dim=dim, type=_with_dims(op.type, kept)))
    views.rw.map_loops(op, new, kept)
    return views.replace(op, new, [kept])


def _narrow_slice(op: tensor.ExtractSlice | tensor.InsertSlice, views: _Views) -> Op | None:
    whole = op.source if isinstance(op, tensor.ExtractSlice) else op.dest
    kept = [dim for dim, sizes in enumerate(zip(whole.type.shape, op.sizes)) if sizes != (1, 1)]
    if len(kept) == whole.type.rank:
        return None
    of_part = [position for position, dim in enumerate(op.kept_dims) if dim in kept]
    window = {key: permuted(getattr(op, key), kept) for key in ("offsets", "sizes", "strides")}
    if isinstance(op, tensor.ExtractSlice):
        read = op.copy_with(source=views.narrowed(whole, kept), type=_with_dims(op.type, of_part), **window)
        return views.replace(op, views.rw.add(read), [of_part])
    write = op.copy_with(source=views.narrowed(op.source, of_part), dest=views.narrowed(whole, kept), **window)
    return views.replace(op, views.rw.add(write), [kept])
