"""Moving an access through a view: a slice, a cast, or a reshape of unit dims."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import extent
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.dialects import tensor
from transform_dsl.ir import ONE, ZERO, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.vectorize.access import Access, emit_read, emit_write
from transform_dsl.transforms.vectorize.values import emit_reshape


def _renumbered(access: Access, base: Value, targets: dict[int, int]) -> Access | None:
    """The same access on `base`, where dim d becomes dim `targets[d]`. All other dims must have size 1."""
    spans = [Span(ZERO, ONE)] * base.type.rank
    for dim, span in enumerate(access.window):
        if dim in targets:
            spans[targets[dim]] = span
        elif access.lanes(dim) > 1 or not bounds.equal(span.size, 1):
            return None
    dims = [dim for dim in access.dims if dim in targets]
    return Access(base, Window(spans), tuple(targets[dim] for dim in dims), tuple(map(access.lanes, dims)))


def inside_slice(access: Access, op: tensor.ExtractSlice | tensor.InsertSlice) -> Access | None:
    """An access to the slice, as an access to the tensor that is sliced."""
    outer = Window.of(op)
    kept = range(len(outer)) if len(outer) == len(access.window) else op.kept_dims
    window, dims = outer.compose(access.window, kept), tuple(map(kept.__getitem__, access.dims))
    if window.is_strided:
        if any(lanes > 1 and window[dim].stride != ONE for dim, lanes in zip(dims, access.shape)):
            return None
        window = Window.at(window.offsets, window.sizes)
    return Access(op.source if isinstance(op, tensor.ExtractSlice) else op.dest, window, dims, access.shape)


def _long_dims(expanded: Value, groups: tensor.Groups, preferred: Sequence[int] = ()) -> list[int] | None:
    """For each group, the dim that has the group's whole size, if the others have size 1."""
    found = []
    for group in groups:
        long = [dim for dim in group if not bounds.equal(extent(expanded, dim), 1)]
        if len(long) > 1:
            return None
        found.append((long or [dim for dim in group if dim in preferred] or group)[-1])
    return found


def through_view(access: Access) -> Access | None:
    """The same elements in the tensor that the accessed one is a view of. Unit vector dims may go."""
    op = access.tensor.owner
    if isinstance(op, tensor.ExtractSlice):
        return inside_slice(access, op)
    if isinstance(op, tensor.Cast):
        return access._replace(tensor=op.source)
    if isinstance(op, tensor.CollapseShape) and (long := _long_dims(op.source, op.groups)) is not None:
        return _renumbered(access, op.source, dict(enumerate(long)))
    if isinstance(op, tensor.ExpandShape) and (long := _long_dims(op.result, op.groups, access.dims)) is not None:
        return _renumbered(access, op.source, {dim: group for group, dim in enumerate(long)})
    return None


def beneath_views(access: Access) -> Access:
    while (inner := through_view(access)) is not None:
        access = inner
    return access


def stores_bits(value: Value) -> bool:
    """Whether a vector of this element type is packed, unlike a row of a tensor: an i1 takes a bit, not a byte."""
    return value.type.element.width < 8 * value.type.element.byte_size


def emit_direct_read(rw: Rewriter, access: Access, padding: Value | None = None) -> Value:
    """Read from the tensor beneath any views, so that the views become dead."""
    inner = access if access.shape and stores_bits(access.tensor) else beneath_views(access)
    return emit_reshape(rw, emit_read(rw, inner, padding).result, access.shape)


def write_through_insert(rw: Rewriter, value: Value, access: Access, result: Value) -> bool:
    """Where `result` updates a slice and is only put back, replace that insert with a write. Gives whether it did."""
    taken, put = access.tensor.owner, result.users[0] if len(result.uses) == 1 else None
    if not isinstance(taken, tensor.ExtractSlice) or not isinstance(put, tensor.InsertSlice):
        return False
    if put.parent is not rw.block or put.operands[1:] != taken.operands or put.props != taken.props:
        return False
    if (access.shape and stores_bits(result)) or (target := inside_slice(access, put)) is None:
        return False
    rw.replace(put, emit_write(rw.before(put), value, target).results)
    return True
