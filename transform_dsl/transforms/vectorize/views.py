"""Moving an access through a view: a slice, a cast, or a reshape of unit dims."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import expression, extent
from transform_dsl.dialects import tensor
from transform_dsl.ir import Const, Value
from transform_dsl.transforms.vectorize.access import Access


def renumbered(access: Access, base: Value, targets: dict[int, int]) -> Access | None:
    """The access on `base`, whose dim `targets[d]` is the access's dim d. Other dims, of either, have size 1."""
    if any(not bounds.equal(size, 1) for dim, size in enumerate(access.sizes) if dim not in targets):
        return None
    offsets, sizes = [expression(0)] * base.type.rank, [expression(1)] * base.type.rank
    for dim, target in targets.items():
        offsets[target], sizes[target] = access.offsets[dim], access.sizes[dim]
    if any(access.lanes(dim) > 1 for dim in access.dims if dim not in targets):
        return None
    dims = [dim for dim in access.dims if dim in targets]
    return Access(base, tuple(offsets), tuple(sizes), tuple(targets[d] for d in dims), tuple(map(access.lanes, dims)))


def inside_slice(access: Access, op: tensor.ExtractSlice | tensor.InsertSlice) -> Access | None:
    """An access to the small tensor, as an access to the large one."""
    base = op.source if isinstance(op, tensor.ExtractSlice) else op.dest
    moved = renumbered(access, base, dict(enumerate(op.kept_dims)))
    strides = [expression(stride) for stride in op.strides]
    if moved is None or any(moved.lanes(dim) > 1 and strides[dim] != Const(1) for dim in moved.dims):
        return None
    offsets = [expression(start) + inner * stride for start, inner, stride in zip(op.offsets, moved.offsets, strides)]
    return Access(base, tuple(offset.simplified() for offset in offsets), moved.sizes, moved.dims, moved.shape)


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
        return Access(op.source, access.offsets, access.sizes, access.dims, access.shape)
    if isinstance(op, tensor.CollapseShape) and (long := _long_dims(op.source, op.groups)) is not None:
        return renumbered(access, op.source, dict(enumerate(long)))
    if isinstance(op, tensor.ExpandShape) and (long := _long_dims(op.result, op.groups, access.dims)) is not None:
        return renumbered(access, op.source, {dim: group for group, dim in enumerate(long)})
    return None
