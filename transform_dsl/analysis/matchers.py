"""Questions about a structured op, answered as the matchers of MLIR's transform dialect answer them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.tensor import Empty
from transform_dsl.ir import AffineMap, Binary, Const, Dim, Op, ScalarType, Value

_SCALAR_OPS = ("arith.constant", "tensor.extract", "linalg.index", "affine.apply")

_MOST_OPS_FROM_CONSTANT = 64  # how far back `is_from_constants` looks, so that its cost is bounded


def static_extents(op: Structured) -> list[int | None]:
    """The size of the first operand dim that each loop indexes, even if a later one is static and it is not."""
    return [value.type.shape[dim] for (value, dim), *_ in op.loop_sources()]


def is_from_constants(operand: Value) -> bool:
    """Whether it is computed from constants alone."""
    pending = [operand]
    for value in pending:
        producer = value.producer
        if producer is None or len(pending) > _MOST_OPS_FROM_CONSTANT or producer.effects.is_opaque:
            return False
        pending += set(producer.needs()).difference(pending)
    return not isinstance(operand.owner, Empty)


def passes_inputs_through(op: Structured) -> bool:
    return list(op.body.yielded) == op.body.arguments[: op.input_count]


def has_elementwise_body(op: Structured) -> bool:
    """Whether the loops are parallel, the operands plainly indexed, and the body made of scalar arithmetic."""
    indices = [[index for index in indexing.results if index != Const(0)] for indexing in op.maps]
    is_plain = all(isinstance(index, Dim) and row.count(index) == 1 for row in indices for index in row)
    is_plain &= all(len(indexing.results) <= op.loop_count for indexing in op.maps)
    is_scalar = all(
        (isinstance(inner, Arith) or inner.name in _SCALAR_OPS)
        and all(isinstance(result.type, ScalarType) for result in inner.results)
        for inner in op.body.inner_ops
    )
    return is_plain and is_scalar and not op.reduction_dims and all(m.is_permutation for m in op.output_maps)


def reduces_output(op: Structured, position: int) -> bool:
    """Whether the output is updated by one binary op, associative or not, whose other operand is no output."""
    if not 0 <= position < len(op.outputs):
        return False
    accumulator, updated = op.output_arguments[position], op.body.yielded[position]
    combiner = updated.producer
    if not combiner or len(combiner.operands) != 2 or len(combiner.results) != 1 or len(updated.uses) != 1:
        return False
    others = [value for value in combiner.operands if value is not accumulator]
    return len(accumulator.uses) == len(others) == 1 and others[0] not in op.output_arguments


def contraction_ops(op: Structured) -> tuple[str, str] | None:
    """The names of `f` and `g`, if the body is `g(f(a, b), out)` apart from unary ops and the order of operands."""
    if len(op.body.arguments) != 3 or len(op.outputs) != 1:
        return None
    *factors, accumulator = op.body.arguments
    outer, terms = _binary(op.body.yielded[0])
    if not outer or accumulator not in terms:
        return None
    inner, operands = _binary(terms[0] if terms[0].producer else terms[1])
    return (inner.name, outer.name) if inner and set(operands) == set(factors) else None


def _before_unary_ops(value: Value) -> Value:
    while (op := value.producer) and len(op.operands) == 1 and not op.effects.is_opaque:
        value = op.operands[0]
    return value


def _binary(value: Value) -> tuple[Op | None, list[Value]]:
    op = _before_unary_ops(value).producer
    is_binary = op is not None and len(op.operands) == 2 and len(op.results) == 1
    return (op, list(map(_before_unary_ops, op.operands))) if op and is_binary else (None, [])


def _lone_dims(indexing: AffineMap) -> set[int]:
    """The loops that are an index by themselves, and are part of no other."""
    counts = Counter(dim for index in indexing.results for dim in index.dims)
    return {dim for dim in indexing.positions if dim is not None and counts[dim] == 1}


def _in_order(*groups: Collection[int]) -> list[list[int]]:
    return [sorted(group) for group in groups]


def contraction_dims(op: Structured) -> list[list[int]] | None:
    """The batch, m, n and k loops of an op with two inputs and one output, whatever its body."""
    if (len(op.inputs), len(op.outputs)) != (2, 1):
        return None
    (a, b, c), reduced = map(_lone_dims, op.maps), set(op.reduction_dims)
    return _in_order((a & b & c) - reduced, (a & c) - b - reduced, (b & c) - a - reduced, a & b & reduced)


def _convolved_loops(image: AffineMap) -> dict[int, int]:
    """The factor of each loop that is a term of a sum. A loop in two indices is left out, with its first partner."""
    counts = Counter(dim for index in image.results for dim in index.dims)
    factors, seen = dict[int, int](), set[int]()
    for index in image.results:
        sides = (index.left, index.right) if isinstance(index, Binary) and index.operator == "+" else ()
        forms = [form.terms for form in (side.linear() for side in sides) if len(form.terms) == 1 and not form.constant]
        new = {term.position: n for terms in forms for term, n in terms.items() if isinstance(term, Dim)}
        new = {dim: factor for dim, factor in new.items() if dim not in seen}
        seen |= {index.position} if isinstance(index, Dim) else new.keys()
        if all(counts[dim] == 1 for dim in new):
            factors |= new
    return factors


def convolution_dims(op: Structured) -> list[list[int]] | None:
    """The batch, image, filter, window, channel and depth loops of such an op; then its strides and dilations."""
    if (len(op.inputs), len(op.outputs)) != (2, 1):
        return None
    factors, reduced = _convolved_loops(op.maps[0]), set(op.reduction_dims)
    plain, weights, result = map(_lone_dims, op.maps)
    result -= reduced
    outputs, windows = _in_order(result & factors.keys(), weights & reduced & factors.keys())
    if not outputs:
        return None
    batch, filters = (plain & result) - weights, (weights & result) - plain
    groups = _in_order(batch, outputs, filters, windows, plain & weights & reduced, plain & weights & result)
    return [*groups, [factors[dim] for dim in outputs], [factors[dim] for dim in windows]]
