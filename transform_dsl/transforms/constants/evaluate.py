"""The results of an op whose operands are known."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from functools import reduce
from itertools import product

import numpy as np

from transform_dsl.dialects import tensor
from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.arith import Arith, Constant
from transform_dsl.dialects.linalg import Index, Pack, Structured, Unpack
from transform_dsl.dialects.misc import Assert, Poison
from transform_dsl.ir import (
    INDEX,
    AffineMap,
    Binary,
    Block,
    Const,
    Dense,
    Dim,
    Expr,
    Op,
    Size,
    Value,
    inverse_permutation,
)
from transform_dsl.transforms.constants.arrays import BLOCK, Bits, NotConstant, bits_of, bits_type, compact, part
from transform_dsl.transforms.constants.lanewise import computed, from_integers, integers
from transform_dsl.transforms.layout.layouts import Layout, permuted

_MOST_REDUCED_POINTS = 1 << 27  # iterations of an op that reduces
_MOST_REDUCTION_STEPS = 1 << 13  # terms of one of its results

Known = Mapping[Value, Bits]

_RESHAPES = tensor.CollapseShape | tensor.ExpandShape | tensor.Reshape | tensor.Retype


def needed(op: Op) -> list[Value]:
    """The values that the op's results depend on. A destination that it overwrites whole is not among them."""
    if isinstance(op, Structured):
        inits = zip(op.outputs, op.output_arguments, op.output_maps)
        read = [init for init, argument, indexing in inits if argument.uses or not _is_onto(indexing, init)]
        return [
            *(value for value, argument in zip(op.inputs, op.body.arguments) if argument.uses),
            *read,
            *op.captures(),
        ]
    if isinstance(op, Pack | Unpack):
        return [op.source, *op.operands[2:]]
    return op.needs()


def _is_onto(indexing: AffineMap, init: Value) -> bool:
    """Whether the loops reach every element of the init."""
    loops = [loop for loop, size in zip(indexing.positions, init.type.shape) if size != 1]
    return None not in loops and len(set(loops)) == len(loops)


def evaluate(op: Op, known: Known, most: int) -> list[Bits]:
    """The op's results, or `NotConstant`. A result that is not a view has at most `most` elements."""
    if isinstance(op, Structured):
        return _structured(op, known, most)
    if len(op.results) != 1:
        raise NotConstant
    if isinstance(op, tensor.Pad | tensor.ExtractSlice | tensor.InsertSlice | tensor.Cast):
        bits = _windowed(op, known, most)
    elif not op.result.type.is_static:
        raise NotConstant
    else:
        bits = _static(op, known, most)
    if any(size not in (None, actual) for size, actual in zip(op.result.type.shape, bits.shape)) or not bits.size:
        raise NotConstant
    return [bits]


def _static(op: Op, known: Known, most: int) -> Bits:
    shape = op.result.type.static_shape
    if isinstance(op, _RESHAPES):
        source = known[op.operands[0]]
        _require(source.size == math.prod(shape) and (source.size <= most or compact(source).size == 1))
        return source.reshape(shape)
    if isinstance(op, tensor.Empty | Poison):  # any value will do
        return np.broadcast_to(np.zeros((), bits_type(op.result.type.element)), shape)
    if isinstance(op, tensor.Splat):
        return np.broadcast_to(known[op.value], shape)
    if isinstance(op, tensor.Generate):
        return _generated(op.body, shape, known, most)
    if isinstance(op, Arith | Constant | Affine | tensor.Extract):
        inputs = {value: compact(known[value]) for value in op.operands} if isinstance(op, Arith) else known
        _require(not isinstance(op, Arith) or np.broadcast(*inputs.values()).size <= most)
        return np.broadcast_to(_lanewise(op, inputs), shape)
    _require(math.prod(shape) <= most)
    if isinstance(op, Pack | Unpack):
        return _relaid(op, known)
    if isinstance(op, tensor.FromElements):
        return np.array([known[value] for value in op.elements]).reshape(shape)
    if isinstance(op, tensor.Concat):
        return np.concatenate([known[value] for value in op.inputs], op.dim)
    if isinstance(op, tensor.Insert):
        updated = known[op.dest].copy()
        updated[_checked([integers(known[index], INDEX) for index in op.indices], shape)] = known[op.value]
        return updated
    raise NotConstant


def _require(condition: object) -> None:
    if not condition:
        raise NotConstant


def _numbers(sizes: Sequence[Size], known: Known) -> list[int]:
    return [size if isinstance(size, int) else int(integers(known[size], INDEX)) for size in sizes]


def _checked(indices: Sequence[Bits], shape: Sequence[int]) -> tuple[Bits, ...]:
    _require(all(np.min(index) >= 0 and np.max(index) < size for index, size in zip(indices, shape)))
    return tuple(indices)


def _windowed(op: tensor.Pad | tensor.ExtractSlice | tensor.InsertSlice | tensor.Cast, known: Known, most: int) -> Bits:
    """These ops may have dynamic result types."""
    source = known[op.source]
    if isinstance(op, tensor.Cast):
        return source
    if isinstance(op, tensor.Pad):
        low, high = _numbers(op.low, known), _numbers(op.high, known)
        shape = tuple(map(sum, zip(low, source.shape, high)))
        _require(not op.nofold and min(low + high, default=0) >= 0 and math.prod(shape) <= most)
        padded = _generated(op.body, shape, known, most).copy()
        padded[tuple(slice(start, start + size) for start, size in zip(low, source.shape))] = source
        return padded
    whole = source if isinstance(op, tensor.ExtractSlice) else known[op.dest]
    offsets, sizes, strides = (_numbers(sizes, known) for sizes in (op.offsets, op.sizes, op.strides))
    ends = [offset + (size - 1) * stride + 1 for offset, size, stride in zip(offsets, sizes, strides)]
    _require(min(sizes + strides, default=1) > 0 and min(offsets, default=0) >= 0)
    _require(all(end <= size for end, size in zip(ends, whole.shape)))
    window = list(map(slice, offsets, ends, strides))
    if isinstance(op, tensor.ExtractSlice):
        return part(whole, window).reshape(permuted(sizes, op.kept_dims))
    _require(whole.size <= most and source.shape == permuted(sizes, op.kept_dims))
    updated = whole.copy()
    part(updated, window)[...] = source.reshape(sizes)
    return updated


def _relaid(op: Pack | Unpack, known: Known) -> Bits:
    layout, source, shape = Layout.of(op), known[op.source], op.dest.type.static_shape
    axes = layout.split_axes
    if isinstance(op, Unpack):
        plain = source.transpose(axes).reshape(layout.whole_tiles(source.shape))
        return part(plain, map(slice, shape))
    if growth := [(0, whole - size) for whole, size in zip(layout.whole_tiles(shape), source.shape)]:
        _require(min(growth)[1] >= 0 and (op.padding or not max(growth)[1]))
        source = np.pad(source, growth, constant_values=known[op.padding]) if op.padding and max(growth)[1] else source
    return source.reshape(permuted(shape, axes)).transpose(inverse_permutation(axes))


def _lanewise(op: Op, known: Known, point: Sequence[Bits] = ()) -> Bits:
    """An op on scalars, for many lanes at once. `point` holds the index of each loop around it."""
    if isinstance(op, Constant):
        _require(not (isinstance(op.value, Dense) and (op.value.is_elided or not op.value.data)))
        return bits_of(op.value)
    if isinstance(op, Index):
        return from_integers(point[op.dim], INDEX)
    if isinstance(op, Poison):
        return np.zeros((), bits_type(op.type.element))
    inputs = [known[value] for value in op.operands]
    if isinstance(op, Arith):
        return computed(op, inputs)
    if isinstance(op, tensor.Extract):
        return np.asarray(inputs[0][_checked([integers(index, INDEX) for index in inputs[1:]], inputs[0].shape)])
    if not isinstance(op, Affine) or not all(map(_has_constant_divisors, op.map.results)):
        raise NotConstant
    numbers = [integers(bits, INDEX) for bits in inputs]
    results = op.map.evaluate(numbers[: op.map.dim_count], numbers[op.map.dim_count :])
    return from_integers(reduce(np.maximum if op.name == "affine.max" else np.minimum, results), INDEX)


def _has_constant_divisors(expr: Expr) -> bool:
    if not isinstance(expr, Binary):
        return True
    is_safe = expr.operator in ("+", "*") or (isinstance(expr.right, Const) and expr.right.value > 0)
    return is_safe and _has_constant_divisors(expr.left) and _has_constant_divisors(expr.right)


def _run(body: Block, arguments: Mapping[Value, Bits], known: Known, point: Sequence[Bits]) -> list[Bits]:
    values: MutableMapping[Value, Bits] = ChainMap(dict(arguments), known)  # type: ignore[arg-type]  # only read
    for op in body.inner_ops:
        if isinstance(op, Assert):
            _require(values[op.condition].all())
        else:
            _require(len(op.results) == 1 and (not op.result.type.rank or isinstance(op, Constant)))
            values[op.result] = _lanewise(op, values, point)
    return [values[value] for value in body.yielded]


def _grid(shape: Sequence[int]) -> list[Bits]:
    return list(np.indices(shape, np.int64, sparse=True))


def _generated(body: Block, shape: Sequence[int], known: Known, most: int) -> Bits:
    """The tensor whose elements the body computes from their indices."""
    used = [size if argument.uses else 1 for size, argument in zip(shape, body.arguments)]
    _require(math.prod(used) <= most)
    arguments = {argument: from_integers(index, INDEX) for argument, index in zip(body.arguments, _grid(used))}
    return np.broadcast_to(_run(body, arguments, known, ())[0], shape)


def _over_loops(bits: Bits, indexing: AffineMap, extents: Sequence[int]) -> Bits:
    """A view of an operand that has an axis for each loop."""
    offset, strides = [], [0] * len(extents)
    for index, size, stride in zip(indexing.results, bits.shape, bits.strides):
        terms, start = index.linear()
        if not all(isinstance(term, Dim) for term in terms):
            _require(math.prod(extents) <= BLOCK * 64)
            point = _grid([size if loop in indexing.dims else 1 for loop, size in enumerate(extents)])
            return np.broadcast_to(bits[_checked(indexing.evaluate(point), bits.shape)], extents)
        reach = [factor * (extents[min(term.dims)] - 1) for term, factor in terms.items()]
        _require(start + sum(n for n in reach if n < 0) >= 0 and start + sum(n for n in reach if n > 0) < size)
        offset.append(slice(start, None))
        for term, factor in terms.items():
            strides[min(term.dims)] += factor * stride
    return np.lib.stride_tricks.as_strided(part(bits, offset), extents, strides)


def _structured(op: Structured, known: Known, most: int) -> list[Bits]:
    _require(op.is_static and op.outputs and 0 not in op.loop_shape)
    extents, arguments = [size or 0 for size in op.loop_shape], op.body.arguments
    inputs = {
        argument: compact(_over_loops(known[value], indexing, extents))
        for argument, value, indexing in zip(arguments, op.inputs, op.maps)
        if argument.uses
    }
    written = [indexing.dims for indexing in op.output_maps]
    parallel = [loop for loop, size in enumerate(extents) if size == 1 or all(loop in dims for dims in written)]
    is_plain = all(_is_onto(*pair) for pair in zip(op.output_maps, op.outputs))
    if len(parallel) < op.loop_count or not is_plain:
        return _reduced(op, inputs, known, parallel, most)
    for argument, init, indexing in zip(op.output_arguments, op.outputs, op.output_maps):
        if argument.uses:
            inputs[argument] = compact(_over_loops(known[init], indexing, extents))
    results = []
    for bits, indexing, init in zip(_mapped(op, inputs, known, most), op.output_maps, op.outputs):
        axes = dict.fromkeys([*(loop for loop in indexing.positions if loop is not None), *range(op.loop_count)])
        results.append(np.broadcast_to(bits, extents).transpose(*axes).reshape(init.type.static_shape))
    return results


def _mapped(op: Structured, inputs: Known, known: Known, most: int) -> list[Bits]:
    """What the body yields at each point, where no iteration sees another's result. It is run block by block."""
    if op.body.first is op.body.last:
        return _run(op.body, inputs, known, ())
    indexed = {index.dim for index in op.index_ops}
    point = _grid([size or 0 if loop in indexed else 1 for loop, size in enumerate(op.loop_shape)])
    shape = np.broadcast_shapes(*(bits.shape for bits in [*inputs.values(), *point]))
    _require(math.prod(shape) <= most)
    if math.prod(shape) <= BLOCK:
        return _run(op.body, inputs, known, point)
    results = [np.empty(shape, bits_type(init.type.element)) for init in op.outputs]
    axis = next(axis for axis, size in enumerate(shape) if size >= min(max(shape), math.prod(shape) // BLOCK))
    step = max(BLOCK * shape[axis] // math.prod(shape), 1)
    for start in range(0, shape[axis], step):
        window = (*[slice(None)] * axis, slice(start, start + step))
        parts = [bits[window] if bits.shape[axis] > 1 else bits for bits in [*inputs.values(), *point]]
        for result, block in zip(results, _run(op.body, dict(zip(inputs, parts)), known, parts[len(inputs) :])):
            result[window] = block
    return results


def _reduced(op: Structured, inputs: Known, known: Known, parallel: Sequence[int], most: int) -> list[Bits]:
    """The results of an op that updates its inits, with the updates of each element in the order of the loops."""
    extents = [size or 0 for size in op.loop_shape]
    counts = [1 if loop in parallel else size for loop, size in enumerate(extents)]
    _require(math.prod(counts) <= _MOST_REDUCTION_STEPS and math.prod(extents) <= _MOST_REDUCED_POINTS)
    _require(all(math.prod(init.type.static_shape) <= most for init in op.outputs))
    _require(all(isinstance(index, Dim | Const) for indexing in op.output_maps for index in indexing.results))
    results = [
        known[init].copy() if init in known else np.zeros(init.type.static_shape, bits_type(init.type.element))
        for init in op.outputs
    ]
    targets = [_over_loops(bits, indexing, extents) for bits, indexing in zip(results, op.output_maps)]
    operands = {argument: np.broadcast_to(bits, extents) for argument, bits in inputs.items()}
    operands |= zip(op.output_arguments, targets)
    point = [np.broadcast_to(index, extents) for index in _grid(extents)] if op.index_ops else []
    for step in product(*map(range, counts)):
        window = (*(slice(None) if loop in parallel else slice(i, i + 1) for loop, i in enumerate(step)), ...)
        parts = {argument: compact(bits[window]) for argument, bits in operands.items()}
        yielded = _run(op.body, parts, known, [compact(index[window]) for index in point])
        for target, bits in zip(targets, [bits.copy() for bits in yielded]):  # a yield may be a view of another target
            target[window] = bits
    return results
