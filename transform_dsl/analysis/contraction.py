"""Classifying structured ops (contraction, convolution, elementwise, ...) by their maps and body, not their name."""

from __future__ import annotations

from typing import NamedTuple

from transform_dsl.analysis.combiners import Combiner, match_combiner
from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.tensor import Cast, CollapseShape, ExpandShape
from transform_dsl.ir import AffineMap, Op, Value

_MOST_OPS_AFTER_REDUCTION = 16  # how far back `normalized_loops` looks, so that its cost is bounded


class Product(NamedTuple):
    """A body that is `out += cast(inputs[lhs]) * cast(inputs[rhs])`. On i1, `or` and `and` count too."""

    lhs: int
    rhs: int
    multiply: Arith
    combiner: Combiner


class Roles(NamedTuple):
    """The loops of a two-input op, by the operands that they index."""

    batch: tuple[int, ...]  # parallel; in both inputs
    m: tuple[int, ...]  # parallel; in the first input only
    n: tuple[int, ...]  # parallel; in the second input only
    k: tuple[int, ...]  # reduced; in both inputs


def uncast(value: Value) -> Value:
    """The value before any casts that its own block applies to it."""
    while isinstance(op := value.owner, Arith) and op.scalar.is_cast and op.inputs[0].block is value.block:
        value = op.inputs[0]
    return value


def _input_position(op: Structured, value: Value) -> int | None:
    source = uncast(value)
    return source.index if source.owner is op.body and source.index < len(op.inputs) else None


def match_product(op: Op) -> Product | None:
    if not isinstance(op, Structured) or len(op.inputs) != 2 or len(op.outputs) != 1:
        return None
    combiner = match_combiner(op, 0)
    if combiner is None or not isinstance(multiply := combiner.term.owner, Arith):
        return None
    kinds = combiner.kind, multiply.scalar.kind
    if kinds != ("add", "mul") and not (kinds == ("or", "and") and multiply.type.element.width == 1):
        return None
    lhs, rhs = (_input_position(op, value) for value in multiply.inputs)
    return None if lhs is None or rhs is None or lhs == rhs else Product(lhs, rhs, multiply, combiner)


def loop_roles(op: Structured) -> Roles:
    """The roles of the loops of an op, by its first two inputs. A loop that fits none is left out."""
    first, second = (indexing.dims for indexing in op.input_maps[:2])
    reduced = set(op.reduction_dims)
    groups = (first & second) - reduced, first - second - reduced, second - first - reduced, first & second & reduced
    return Roles(*(tuple(sorted(group)) for group in groups))


def has_plain_maps(op: Structured) -> bool:
    """Whether every operand is indexed by distinct loops, with no expressions."""
    return all(indexing.projected_dims is not None for indexing in op.maps)


def _window_term(op: Structured) -> Value | None:
    """The value that the op accumulates, if an input index adds a reduced loop to a parallel one."""
    reduced = set(op.reduction_dims)
    indices = (index.dims for indexing in op.input_maps for index in indexing.results)
    slides = len(op.outputs) == 1 and any(dims & reduced and dims - reduced for dims in indices)
    return combiner.term if slides and (combiner := match_combiner(op, 0)) else None


def is_contraction(op: Op) -> bool:
    """A sum of products over plainly indexed operands: matmul, matvec, dot and their batched and packed forms."""
    return isinstance(op, Structured) and bool(op.reduction_dims) and has_plain_maps(op) and bool(match_product(op))


def is_any_contraction(op: Op) -> bool:
    """A contraction, or a quantized one, whose further inputs are the zero points of the first two."""
    if not isinstance(op, Structured) or len(op.inputs) != 4 or len(op.outputs) != 1:
        return is_contraction(op)
    combiner = match_combiner(op, 0)
    if not combiner or combiner.kind != "add" or not isinstance(multiply := combiner.term.owner, Arith):
        return False
    has_zero_points = has_plain_maps(op) and not any(indexing.results for indexing in op.input_maps[2:])
    return multiply.scalar.kind == "mul" and has_zero_points and bool(loop_roles(op).k)


def is_convolution(op: Op) -> bool:
    """A reduction that slides a window and combines the image with a filter. Quantized ones count."""
    if not isinstance(op, Structured) or len(op.inputs) < 2 or not (term := _window_term(op)):
        return False
    return _input_position(op, term) is None and bool(op.body.arguments[1].uses)


def is_pooling(op: Op) -> bool:
    """A reduction that slides a window and combines the image's own elements."""
    if not isinstance(op, Structured) or not (term := _window_term(op)):
        return False
    return _input_position(op, term) is not None


def is_reduction(op: Op) -> bool:
    return isinstance(op, Structured) and bool(op.reduction_dims)


def is_elementwise(op: Op) -> bool:
    """All loops are parallel, each output element is written once, and inputs are at most broadcast or transposed."""
    if not isinstance(op, Structured) or op.reduction_dims:
        return False
    picks_loops = all(
        index is not None or not expr.dims for m in op.input_maps for index, expr in zip(m.positions, m.results)
    )
    return picks_loops and all(indexing.is_permutation for indexing in op.output_maps)


def _is_matrix_product(op: Structured) -> bool:
    return is_any_contraction(op) and bool(loop_roles(op).m or loop_roles(op).n)


def _is_statistic(value: Value) -> bool:
    """Whether it is a plain reduction's result, or is computed from one element by element, as a mean is from a sum."""
    pending = [value]
    for _, current in zip(range(_MOST_OPS_AFTER_REDUCTION), pending):
        op = current.producer
        if isinstance(op, Cast | CollapseShape | ExpandShape):
            pending.append(op.source)
        elif isinstance(op, Structured) and not op.reduction_dims:
            pending += [source for source, indexing in zip(op.inputs, op.input_maps) if not _missed(op, indexing)]
        elif isinstance(op, Structured) and not _window_term(op) and not _is_matrix_product(op):
            return True
    return False


def _missed(op: Structured, indexing: AffineMap) -> set[int]:
    """The loops of several iterations along which an operand stays the same."""
    written = zip(op.output_maps[0].positions, op.outputs[0].type.shape)
    return {loop for loop, size in written if loop is not None and size != 1} - indexing.dims


def normalized_loops(op: Structured) -> set[int]:
    """The loops along which an elementwise op repeats the result of a reduction."""
    missed = ((source, _missed(op, indexing)) for source, indexing in zip(op.inputs, op.input_maps))
    return {loop for source, loops in missed if loops and _is_statistic(source) for loop in loops}


def is_normalization(op: Op) -> bool:
    """The op that ends a softmax, a layer norm or the like: the last to spread a reduction's result over a tensor."""
    users = (user for result in op.results for user in result.users)
    return _spreads_statistic(op) and not any(map(_spreads_statistic, users))


def _spreads_statistic(op: Op) -> bool:
    return isinstance(op, Structured) and bool(op.outputs) and is_elementwise(op) and bool(normalized_loops(op))
