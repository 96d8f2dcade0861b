"""Clean-ups of tensors whose elements are all alike: tensor.empty, splats and fills."""

from __future__ import annotations

from transform_dsl.analysis.symbolic import extents, values_in
from transform_dsl.dialects import linalg, tensor
from transform_dsl.dialects.arith import same_scalar, uniform_constant
from transform_dsl.dialects.linalg import COPY, TRANSPOSE, Structured
from transform_dsl.ir import Op, Scalar, Value
from transform_dsl.rewrite import Outcome, Patterns, Rewriter
from transform_dsl.transforms.common.sizes import emit_value
from transform_dsl.transforms.common.tensors import emit_empty_like

View = tensor.ExtractSlice | tensor.ExpandShape | tensor.CollapseShape


def fill_of(value: Value) -> Structured | None:
    return value.owner if linalg.is_fill(value.owner) else None


def uniform_element(value: Value) -> Value | Scalar | None:
    """The scalar that every element of the tensor equals, if there is one."""
    if isinstance(value.owner, tensor.Splat):
        return value.owner.value
    fill = fill_of(value)
    return uniform_constant(value) if fill is None else fill.inputs[0]


def emit_element(rw: Rewriter, element: Value | Scalar) -> Value:
    return element if isinstance(element, Value) else rw.constant(element, element.type)


def view_of_empty(op: View, rw: Rewriter) -> Outcome:
    if not isinstance(op.source.owner, tensor.Empty):
        return None
    if isinstance(op, tensor.CollapseShape):
        return emit_empty_like(rw, op.result).producer
    sizes = op.sizes if isinstance(op, tensor.ExpandShape) else [op.sizes[dim] for dim in op.kept_dims]
    return rw.add(tensor.Empty(op.type, [emit_value(rw, size) for size, n in zip(sizes, op.type.shape) if n is None]))


def _is_opaque(op: Op) -> bool:
    """Whether a size of its result can be read only from that result."""
    return op.result in values_in(*extents(op.result))


def concat_of_empties(op: tensor.Concat, rw: Rewriter) -> Outcome:
    is_undefined = all(isinstance(part.owner, tensor.Empty) for part in op.inputs)
    return emit_empty_like(rw, op.result).producer if is_undefined and not _is_opaque(op) else None


def view_of_splat(op: View | tensor.Splat, rw: Rewriter) -> Outcome:
    """Fold a view of a splat constant, or a splat of a scalar one."""
    scalar = uniform_constant(op.value if isinstance(op, tensor.Splat) else op.source)
    return rw.constant(scalar, op.type).producer if scalar is not None and op.type.is_static else None


def view_of_fill(op: View, rw: Rewriter) -> Outcome:
    """A view of a fill is a fill of the view. It does not apply across blocks, nor to a slice of a shared fill."""
    fill = fill_of(op.source)
    is_only_use = len(op.source.uses) == 1
    if fill is None or fill.parent is not op.parent or (isinstance(op, tensor.ExtractSlice) and not is_only_use):
        return None
    view = rw.clone(op, {op.source: fill.outputs[0]})
    smaller = linalg.fill(fill.inputs[0], view.result)
    smaller.attrs = dict(fill.attrs)
    rw.add(smaller)
    rw.follow(op, view)
    if is_only_use:
        rw.follow(fill, smaller)
    return smaller.result


def element_of_uniform(op: tensor.Extract, rw: Rewriter) -> Outcome:
    element = uniform_element(op.source)
    return None if element is None else emit_element(rw, element)


def pad_of_fill(op: tensor.Pad, rw: Rewriter) -> Outcome:
    fill, padding = fill_of(op.source), op.uniform_value
    if fill is None or padding is None or not same_scalar(fill.inputs[0], padding):
        return None
    return rw.add(linalg.fill(fill.inputs[0], emit_empty_like(rw, op.result)))


def move_of_uniform(op: Structured, rw: Rewriter) -> Outcome:
    """A copy or transpose of a fill is a fill."""
    if op.name not in (COPY, TRANSPOSE) or op.inputs[0].type.element != op.result.type.element:
        return None
    source = op.inputs[0]
    if fill := fill_of(source):
        return rw.add(linalg.fill(fill.inputs[0], op.outputs[0]))
    scalar = uniform_constant(source)
    if op.name == TRANSPOSE and scalar is not None and op.result.type.is_static:
        return rw.constant(scalar, op.result.type)
    return None


UNIFORM = Patterns(
    view_of_empty, concat_of_empties, view_of_splat, view_of_fill, element_of_uniform, pad_of_fill, move_of_uniform
)
