"""Sums of products of two planes, by BLAS."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from transform_dsl.execute.dtypes import Plane
from transform_dsl.ir import inverse_permutation

_BLOCK = 1 << 17  # elements of an operand that are copied into matrix form at a time


def sum_of_products(a: Plane, b: Plane, axes: Sequence[int]) -> Plane:
    """`(a * b).sum(axes, keepdims=True)`, for planes with as many axes and the same lengths along `axes`.

    Integers wrap. They go through floats when those hold every partial sum.
    """
    count = math.prod(a.shape[axis] for axis in axes)
    if a.dtype.kind == "f":
        total = contracted(a, b, axes)
        if total.all():
            return total
        # BLAS starts from +0, but a sum whose terms are all -0 is -0.
        signs = contracted(mapped(a, _sign), mapped(b, _sign), axes)
        return np.where(total == 0, np.where(signs == -count, -0.0, 0.0).astype(total.dtype), total)
    bound = largest_magnitude(a) * largest_magnitude(b) * count
    if bound >= 2**53:
        return contracted(a, b, axes)
    exact = partial(np.asarray, dtype=np.float32 if bound < 2**24 else np.float64)
    return contracted(mapped(a, exact), mapped(b, exact), axes).astype(np.int64).astype(a.dtype)


def _sign(x: Plane) -> Plane:
    return np.asarray(np.copysign(1, x))


def underlying(x: Plane) -> tuple[Plane, Callable[[Plane], Plane]]:
    """The elements of a view that repeats or overlaps, each once, and how to make that view of an array like them."""
    if x.size < 2 or not overlaps(x) or min(x.strides) < 0:
        return x, np.asarray
    steps = [stride // x.itemsize for stride in x.strides]
    flat = as_strided(x, [1 + sum(step * (size - 1) for step, size in zip(steps, x.shape))], [x.itemsize])
    return flat, lambda like: as_strided(like, x.shape, [step * like.strides[0] for step in steps])


def mapped(x: Plane, function: Callable[[Plane], Plane]) -> Plane:
    """A lanewise function of a view. An element that the view holds many times is computed once."""
    elements, view = underlying(x)
    return view(function(elements))


def largest_magnitude(x: Plane) -> float:
    return max(float(x.max()), -float(x.min()))


def contracted(a: Plane, b: Plane, axes: Sequence[int]) -> Plane:
    """`sum_of_products` as BLAS gives it."""
    if overlaps(b) and b.size > a.size:
        a, b = b, a
    kept = [axis for axis in range(a.ndim) if axis not in axes]
    shape = [1 if axis in axes else max(a.shape[axis], b.shape[axis]) for axis in range(a.ndim)]
    shared = _outermost_first(a, [axis for axis in kept if a.shape[axis] > 1 and b.shape[axis] > 1])
    rows = _outermost_first(a, [axis for axis in kept if a.shape[axis] > b.shape[axis]])
    columns = _outermost_first(b, [axis for axis in kept if a.shape[axis] < b.shape[axis]])
    depth = _outermost_first(max(a, b, key=np.size), [axis for axis in axes if a.shape[axis] > 1])
    a, b, order = _only(a, shared + rows + depth), _only(b, shared + columns + depth), shared + rows + columns
    if rows and columns and depth:
        product = _matrix_product(a, b, len(shared), len(depth))
    else:  # nothing is used twice, so there is no gain to pay for a copy
        label = {axis: position for position, axis in enumerate(order + depth)}
        labels = [[label[axis] for axis in group] for group in (shared + rows + depth, shared + columns + depth, order)]
        product = np.asarray(np.einsum(a, labels[0], b, labels[1], labels[2]))
        if 0 in a.strides + b.strides and np.isinf(product).any():
            # einsum takes a repeated factor out of the sum, but inf * (2 - 1) is not inf * 2 - inf * 1.
            product = np.asarray(np.einsum(a.copy(), labels[0], b.copy(), labels[1], labels[2]))
    return product.transpose(inverse_permutation(order)).reshape(shape)


def overlaps(x: Plane) -> bool:
    """Whether a copy would be far larger than the memory that it views, as with a convolution's windows."""
    return x.size * x.itemsize > 2 * sum(abs(stride) * (size - 1) for stride, size in zip(x.strides, x.shape))


def _outermost_first(x: Plane, axes: list[int]) -> list[int]:
    """Axes in the order of memory, in which they merge without a copy if they can at all."""
    return sorted(axes, key=lambda axis: -abs(x.strides[axis]))


def _only(x: Plane, axes: list[int]) -> Plane:
    """A view with these axes, in this order. The others have length 1."""
    return x.transpose(axes + [axis for axis in range(x.ndim) if axis not in axes]).reshape([x.shape[i] for i in axes])


def _matrix_product(a: Plane, b: Plane, shared: int, depth: int) -> Plane:
    """(shared, rows, depth) by (shared, columns, depth) gives (shared, rows, columns); each stands for several axes."""
    right = _matrices(b, shared, depth).swapaxes(1, 2)
    rows, columns = a.shape[shared:-depth], b.shape[shared:-depth]
    product = np.empty((len(right), rows[0], math.prod(rows[1:]), right.shape[2]), a.dtype)
    step = max(1, rows[0] * max(_BLOCK, b.size) // a.size) if overlaps(a) else rows[0]
    for start in range(0, rows[0], step):
        left = _matrices(a[(*[slice(None)] * shared, slice(start, start + step))], shared, depth)
        np.matmul(left, right, out=product[:, start : start + step].reshape(len(right), -1, right.shape[2]))
    return product.reshape(a.shape[:shared] + rows + columns)


def _matrices(x: Plane, shared: int, depth: int) -> Plane:
    """(shared, free, depth) as three axes that BLAS takes. A copy keeps the innermost axis innermost."""
    free = x.ndim - depth
    count, width = math.prod(x.shape[:shared]), math.prod(x.shape[free:])
    flipped = (abs(x.strides[free - 1]), x.shape[-1]) < (abs(x.strides[-1]), x.shape[free - 1])
    if flipped:
        x = x.transpose(*range(shared), *range(free, x.ndim), *range(shared, free))
    x = x.reshape((count, width, -1) if flipped else (count, -1, width))
    if x.strides[2] != x.itemsize or x.strides[1] < x.shape[2] * x.itemsize:
        x = np.ascontiguousarray(x)
    return x.swapaxes(1, 2) if flipped else x
