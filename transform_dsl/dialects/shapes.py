"""Rules on shapes and element types that the ops of several dialects share. Each `verify_` raises `BadInput`."""

from __future__ import annotations

import math
from collections.abc import Sequence, Sized

from transform_dsl.errors import Unsupported
from transform_dsl.ir import MemRefType, Op, Shape, Size, SizeOf, Type, Value
from transform_dsl.ir.requirements import Requirements, in_bounds

Sizes = Sequence[int | None]


def shape_text(shape: Sizes) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def are_compatible(first: Sizes, second: Sizes) -> bool:
    """Whether one tensor can have both shapes."""
    return len(first) == len(second) and all(a is None or b is None or a == b for a, b in zip(first, second))


def collapsed_shape(shape: Sizes, groups: Sequence[Sequence[int]]) -> Shape:
    """The product of the sizes in each group of dims. It is dynamic if one of them is."""
    factors = ([shape[dim] for dim in group] for group in groups)
    return tuple(None if None in sizes else math.prod(size or 0 for size in sizes) for sizes in factors)


def indices_in_bounds(indices: Sequence[Size], whole: Value, size_of: SizeOf) -> Requirements:
    for dim, index in enumerate(indices):
        yield from in_bounds(size_of(index), size_of(whole, dim))


def verify_count(op: Op, what: str, entries: Sized, type: Type) -> None:
    if len(entries) != type.rank:
        raise op.invalid(f"has {len(entries)} {what} for the {type.rank} dims of {type}", "give one for each dim")


def verify_same_element(op: Op, first: Type, second: Type) -> None:
    if first.element is not second.element and first.element != second.element:
        raise op.invalid(f"mixes the element types of {first} and {second}", "use one element type, or cast first")


def verify_shape(op: Op, type: Type, shape: Sizes, exact: bool = True) -> None:
    """Unless `exact`, a dynamic size on either side fits any size."""
    if type.shape != tuple(shape) and (exact or not are_compatible(type.shape, shape)):
        raise op.invalid(f"needs the shape {shape_text(shape)} where it has a {type}", "correct the type or the sizes")


def verify_compatible(op: Op, first: Type, second: Type) -> None:
    verify_same_element(op, first, second)
    verify_shape(op, second, first.shape, exact=False)


def verify_same_size(op: Op, first: Type, second: Type) -> None:
    if math.prod(first.static_shape) != math.prod(second.static_shape):
        raise op.invalid(f"changes the number of elements from {first} to {second}")


def verify_dynamic_sizes(op: Op, sizes: Sequence[Value]) -> None:
    type = op.results[0].type
    if len(sizes) != type.shape.count(None):
        raise op.invalid(f"has {len(sizes)} sizes for {type}", "give one size for each ? in the type")


def verify_elements(op: Op) -> None:
    """The operands are the result's elements."""
    type = op.results[0].type
    if not type.is_static or len(op.operands) != math.prod(type.static_shape):
        raise op.invalid(f"has {len(op.operands)} elements for {type}", "give one for each element of a static shape")
    for value in op.operands:
        if value.type != type.element:
            raise op.invalid(f"takes elements of {type.element}, not {value.type}")


def verify_dims(op: Op, what: str, dims: Sequence[int], rank: int, increasing: bool = False) -> None:
    if len(set(dims)) != len(dims) or not all(0 <= dim < rank for dim in dims):
        raise op.invalid(
            f"has the {what} {list(dims)}, but there are {rank} dims", "name distinct dims, counting from 0"
        )
    if increasing and list(dims) != sorted(dims):
        raise op.invalid(f"has the {what} {list(dims)} out of order", f"write {sorted(dims)}")


def verify_permutation(op: Op, what: str, permutation: Sequence[int], rank: int) -> None:
    if sorted(permutation) != list(range(rank)):
        raise op.invalid(f"has the {what} {list(permutation)} for {rank} dims", "name each dim once, counting from 0")


def verify_window(op: Op, whole: Type, part: Type) -> None:
    """Check that the op's window lies in `whole` and has the shape of `part`, which may leave out unit dims."""
    offsets, sizes, strides = op.props["offsets"], op.props["sizes"], op.props["strides"]
    if not len(whole.shape) == len(offsets) == len(sizes) == len(strides):
        for what in ("offsets", "sizes", "strides"):
            verify_count(op, what, op.props[what], whole)
    verify_same_element(op, whole, part)
    if part.shape != sizes and not _drops_only_units(sizes, part.shape):
        verify_shape(op, part, sizes)
    for dim, (limit, offset, size, stride) in enumerate(zip(whole.shape, offsets, sizes, strides)):
        if (offset or 0) < 0 or (size or 0) < 0:
            raise op.invalid(f"has a negative offset or size in dim {dim}", "use numbers from 0 up")
        if limit is None or offset is None:
            continue
        last = offset if size is None or stride is None else offset + (size - 1) * stride
        if max(offset, last) >= limit:
            cause = f"reaches index {max(offset, last)} in dim {dim} of {whole}"
            raise op.invalid(cause, "keep offset + (size - 1) * stride below the dim's size")


def _drops_only_units(sizes: Sizes, shape: Sizes) -> bool:
    kept = 0
    for size in sizes:
        if kept < len(shape) and size == shape[kept]:
            kept += 1
        elif size != 1:
            return False
    return kept == len(shape)


def verify_groups(op: Op, groups: Sequence[Sequence[int]], expanded: Type, collapsed: Type) -> None:
    """Each dim of `collapsed` is the product of a group of dims of `expanded`."""
    verify_same_element(op, expanded, collapsed)
    verify_count(op, "groups", groups, collapsed)
    if not groups:
        return verify_shape(op, expanded, [1] * expanded.rank, exact=False)
    if not all(groups) or [dim for group in groups for dim in group] != list(range(expanded.rank)):
        fix = "list each dim once, in order, as in [[0, 1], [2]]"
        raise op.invalid(f"has groups that do not cover the {expanded.rank} dims of {expanded}", fix)
    verify_shape(op, collapsed, collapsed_shape(expanded.shape, groups))


def memref_type(value: Value) -> MemRefType:
    """The type of a value that is known to be a memref."""
    assert isinstance(value.type, MemRefType)
    return value.type


def verify_item(op: Op, type: Type, memref: Value) -> None:
    if type is not memref_type(memref).item:
        raise op.invalid(f"has a {type} for an item of {memref.type}", f"use a {memref_type(memref).item}")


def verify_scalar_items(op: Op, *types: Type) -> None:
    for type in types:
        if isinstance(type, MemRefType) and type.lanes is not None:
            raise Unsupported(f"{op.name} on a {type} is not supported", op.location, "use a memref of scalars")
