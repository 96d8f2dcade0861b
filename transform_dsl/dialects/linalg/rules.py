"""What makes a structured op valid."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from transform_dsl.dialects.linalg.formulas import has_named_body
from transform_dsl.dialects.linalg.named import DEFINITIONS, HAVE_BODIES, SHAPE_KEEPING, loop_nest, verify_counts
from transform_dsl.dialects.shapes import shape_text, verify_scalar_items
from transform_dsl.errors import Unsupported
from transform_dsl.ir import (
    I64,
    AffineMap,
    Attribute,
    DenseArray,
    MemRefType,
    Op,
    ScalarType,
    Shape,
    TensorType,
    VectorType,
    inverse_permutation,
)
from transform_dsl.ir.checker import check_block

if TYPE_CHECKING:
    from transform_dsl.dialects.linalg.ops import Structured

_GENERALIZE = "write it as a linalg.generic"


def verify_operand_kinds(op: Op) -> None:
    """Besides scalars, it takes only tensors or only memrefs."""
    kinds = {type(value.type) for value in op.operands}
    if VectorType in kinds:
        raise Unsupported(f"{op.name} on vectors is not supported", op.location, "use tensors, memrefs and scalars")
    if MemRefType in kinds:
        verify_scalar_items(op, *(value.type for value in op.operands))
        if TensorType in kinds:
            raise op.invalid("mixes tensors and memrefs", "convert with bufferization.to_tensor or to_buffer")


def verify_structured(op: Structured) -> None:
    types = [value.type for value in op.operands]
    elements = [type.element for type in types]
    verify_operand_kinds(op)
    shapes = tuple([type.shape for type in types])
    if fault := _indexing_fault(op.props["maps"], shapes, len(op.props["iterators"]), op.name in SHAPE_KEEPING):
        raise op.invalid(*fault)
    check_block(op, op.regions[0], elements, elements[op.input_count :])
    if op.name in DEFINITIONS:
        _verify_named(op)


@lru_cache(maxsize=4096)
def _indexing_fault(
    maps: Sequence[AffineMap], shapes: Sequence[Shape], loops: int, exact: bool
) -> tuple[str, str] | None:
    """A cause and a fix, unless the maps fit the operands' shapes. With `exact`, ? matches only ?."""
    if len(maps) != len(shapes):
        return f"has {len(maps)} indexing maps for {len(shapes)} operands", "give one for each input and output"
    extents: dict[int, int | None] = {}
    for number, (indexing, shape) in enumerate(zip(maps, shapes)):
        if indexing.dim_count != loops or indexing.symbol_count:
            return (
                f"has {loops} loops, but operand {number} has the map {indexing}",
                "give each map one dim for each loop, and no symbols",
            )
        if len(indexing.results) != len(shape):
            return (
                f"indexes operand {number}, of rank {len(shape)}, by {indexing}",
                f"give that operand {len(indexing.results)} dims",
            )
        for loop, size in zip(indexing.positions, shape):
            if loop is not None and extents.setdefault(loop, size) != size and exact:
                return (
                    f"has operands whose shapes disagree: {', '.join(map(shape_text, shapes))}",
                    "make the shapes agree; here a dynamic size matches only a dynamic size",
                )
    if len(extents) != loops:
        missing = min(set(range(loops)) - set(extents))
        return f"has no operand that gives the extent of loop d{missing}", f"index some operand by d{missing} alone"
    static = [extent for _, extent in sorted(extents.items()) if extent is not None]
    return _bounds_fault(maps, shapes, static) if len(static) == loops else None


def _bounds_fault(maps: Sequence[AffineMap], shapes: Sequence[Shape], extents: list[int]) -> tuple[str, str] | None:
    corners = [0] * len(extents), [extent - 1 for extent in extents]
    for number, (indexing, shape) in enumerate(zip(maps, shapes)):
        for dim, (result, loop, size) in enumerate(zip(indexing.results, indexing.positions, shape)):
            try:
                low, high = sorted(result.evaluate(corner) for corner in corners)
            except ZeroDivisionError:
                return f"divides by zero in {indexing}", "use a positive divisor"
            if size and (low < 0 or high >= size or (loop is not None and high != size - 1)):
                cause = f"runs over the indices {low} to {high} in dim {dim} of operand {number}, which has size {size}"
                return cause, "make the operands' shapes agree with each other and with the maps"
    return None


def _verify_named(op: Structured) -> None:
    name, maps, body = op.name, op.props["maps"], op.regions[0]
    definition = DEFINITIONS[name]
    verify_counts(name, *op.segments)
    if name in SHAPE_KEEPING and any(isinstance(value.type, ScalarType) for value in op.operands):
        raise op.invalid("takes tensors or memrefs only")
    if name == "linalg.fill" and not isinstance(op.inputs[0].type, ScalarType):
        raise op.invalid(
            f"takes a scalar, not a {op.inputs[0].type}", "use linalg.broadcast, or tensor.extract the scalar"
        )
    ranks = tuple([len(value.type.shape) for value in op.operands])
    if loop_nest(name, ranks, (*op.options, *layout_of(op))) != (maps, op.props["iterators"]):
        raise op.invalid("has maps or iterator types other than those that its name stands for", _GENERALIZE)
    if name not in HAVE_BODIES and not has_named_body(name, op.operands, op.props["options"], body):
        raise op.invalid("has a body other than the one that its name stands for", _GENERALIZE)
    if definition.formula == "product" and definition.layout and (fault := _product_fault(name, maps)):
        raise op.invalid(fault, _GENERALIZE)


def layout_of(op: Structured) -> tuple[tuple[str, Attribute], ...]:
    """The attribute that gives a named op's maps in its text, if any: permutation, dimensions or indexing_maps."""
    key = DEFINITIONS[op.name].layout
    if not key or key == "indexing_maps":
        return ((key, tuple(op.maps)),) if key else ()
    if key == "permutation":
        dims = inverse_permutation(op.maps[0].projected_dims or ())
    else:
        lacking = op.maps[-1 if op.name == "linalg.reduce" else 0]
        dims = tuple(loop for loop in range(op.loop_count) if loop not in lacking.positions)
    return ((key, DenseArray(I64, dims)),)


@lru_cache(maxsize=256)
def _product_fault(name: str, maps: Sequence[AffineMap]) -> str | None:
    if any(indexing.projected_dims is None for indexing in maps):
        return "needs indexing maps whose results are distinct dims"
    lhs, rhs, output = (indexing.dims for indexing in maps)
    if name == "linalg.contract":
        is_contraction = (lhs & rhs) - output and lhs ^ rhs <= output
        return None if is_contraction else "must reduce a dim of both inputs, and keep each dim that only one input has"
    usual = [indexing.dims for indexing in loop_nest(name, (0,), ()).maps]
    depth = maps[0].dim_count - 1
    if not (lhs <= usual[0] and rhs <= usual[1] and depth in lhs & rhs and output == usual[2]):
        return "may transpose its operands and broadcast its inputs, but not use other dims"
    return None
