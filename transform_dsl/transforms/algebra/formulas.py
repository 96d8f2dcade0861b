"""Elementwise formulas over tensors. Making one emits nothing, so a step can derive them all before its first edit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

from transform_dsl.analysis.symbolic import extents
from transform_dsl.dialects.arith import Arith, lanewise
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.scalar_ops import SCALAR_OPS, number_as
from transform_dsl.dialects.tensor import CollapseShape, ExpandShape
from transform_dsl.ir import I1, ONE, ZERO, AffineMap, Dim, Expr, Scalar, ScalarType, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.algebra.floats import working_type
from transform_dsl.transforms.common.bodies import emit_structured
from transform_dsl.transforms.common.reshapes import Reshape, emit_collapse, emit_expand
from transform_dsl.transforms.common.tensors import emit_empty


@dataclass(frozen=True, eq=False)
class Table:
    """A tensor that holds a formula of its own dims, and then is reshaped as `view` does, if there is one."""

    formula: Formula
    sizes: Sequence[Expr]
    view: Reshape | None = None
    viewed_sizes: Sequence[Expr] = ()


@dataclass(frozen=True)
class Read:
    """An element of a tensor, or a scalar. `is_old` asks for its value before the current tile was reduced."""

    source: Value | Table
    indices: tuple[Expr, ...] = ()
    is_old: bool = False


@dataclass(frozen=True, eq=False)
class Call:
    name: str  # of a scalar op
    operands: Sequence[Formula]
    type: ScalarType
    predicate: str | None = None


Formula: TypeAlias = Read | Call | Scalar
Versions: TypeAlias = Callable[[Value, bool], Value]  # the value to read for a source, given `is_old`


def element_of(formula: Formula) -> ScalarType:
    if not isinstance(formula, Read):
        return formula.type
    return element_of(formula.source.formula) if isinstance(formula.source, Table) else formula.source.type.element


def as_float(formula: Formula, element: ScalarType) -> Formula:
    own = element_of(formula)
    if isinstance(formula, Scalar):
        return Scalar.of(formula.value, element)
    name = "arith.extf" if own.width < element.width else "arith.truncf"
    return formula if own == element else Call(name, [formula], element)


def call(name: str, *operands: Formula) -> Formula:
    """A float op, in a type that is wide enough for all the operands. A neutral operand is left out."""
    element = max((working_type(element_of(each)) for each in operands), key=lambda each: each.width)
    wide, laws = [as_float(each, element) for each in operands], SCALAR_OPS[name]
    neutral = number_as(laws.neutral, element)
    for kept, other in (wide, wide[::-1])[: 2 if laws.kind else 1] if neutral else ():
        if isinstance(other, Scalar) and neutral and other.value == neutral.value:
            return kept
    return Call(name, wide, element)


def equals(formula: Formula, number: float) -> Formula:
    return Call("arith.cmpf", [formula, Scalar.of(number, element_of(formula))], I1, "oeq")


def select(condition: Formula, number: float, otherwise: Formula) -> Formula:
    """The number where the condition holds."""
    element = element_of(otherwise)
    return Call("arith.select", [condition, Scalar.of(number, element), otherwise], element)


def _nodes(formula: Formula) -> Iterator[Formula]:
    pending, seen = [formula], {formula}
    while pending:
        yield (node := pending.pop())
        for operand in node.operands if isinstance(node, Call) else ():
            if operand not in seen:
                seen.add(operand)
                pending.append(operand)


def _reads(formula: Formula) -> list[Read]:
    return [node for node in _nodes(formula) if isinstance(node, Read)]


def dims_of(formula: Formula) -> set[int]:
    """The dims along which it varies."""
    return {dim for read in _reads(formula) for index in read.indices for dim in index.dims}


def _with_reads(formula: Formula, change: Callable[[Read], Read]) -> Formula:
    @cache
    def changed(node: Formula) -> Formula:
        if isinstance(node, Call):
            return replace(node, operands=list(map(changed, node.operands)))
        return change(node) if isinstance(node, Read) else node

    return changed(formula)


def at(formula: Formula, point: Sequence[Expr]) -> Formula:
    """The formula with `point[d]` for each dim d."""
    return _with_reads(formula, lambda read: replace(read, indices=AffineMap(len(point), read.indices).apply(point)))


def old(formula: Formula) -> Formula:
    return _with_reads(formula, lambda read: replace(read, is_old=True))


def over_results(formula: Formula, indexing: AffineMap) -> Formula:
    """A formula over an op's loops as one over the dims of an output. The output must have those that it varies in."""
    places = indexing.positions
    return at(formula, [Dim(places.index(loop)) if loop in places else ZERO for loop in range(indexing.dim_count)])


def tabulated(formula: Formula, sizes: Sequence[Expr]) -> Formula:
    """The same numbers, computed by an op of their own if that saves repeating them along some of these dims."""
    dims = sorted(dims_of(formula))
    if not isinstance(formula, Call) or all(size == ONE for dim, size in enumerate(sizes) if dim not in dims):
        return formula
    own = over_results(formula, AffineMap.projection(len(sizes), dims))
    return Read(Table(own, [sizes[dim] for dim in dims]), tuple(map(Dim, dims)))


def through(formula: Formula, view: Reshape) -> Formula:
    """A formula over the dims of the view's source as one over those of its result."""
    dims, collapses = dims_of(formula), isinstance(view, CollapseShape)
    pairs = [(group, (dim,)) if collapses else ((dim,), group) for dim, group in enumerate(view.groups)]
    varying = [(before, after) for before, after in pairs if dims.intersection(before)]
    sources, results = ({dim for pair in varying for dim in pair[side]} for side in (0, 1))
    if all(len(before) == len(after) == 1 for before, after in varying):
        places = {before[0]: Dim(after[0]) for before, after in varying}
        return at(formula, [places.get(dim, ZERO) for dim in range(view.source.type.rank)])
    sizes, viewed = (
        [size if dim in kept else ONE for dim, size in enumerate(extents(value))]
        for value, kept in ((view.source, sources), (view.result, results))
    )
    indices = tuple(Dim(dim) if dim in results else ZERO for dim in range(len(viewed)))
    return Read(Table(formula, sizes, view, viewed), indices)


def emit_scalar(rw: Rewriter, formula: Formula, element_at: Callable[[Read], Value]) -> Value:
    @cache
    def emit(node: Formula) -> Value:
        if isinstance(node, Call):
            op: Arith = lanewise(node.name, *map(emit, node.operands), to=node.type, predicate=node.predicate)
            return rw.emit(op)
        return element_at(node) if isinstance(node, Read) else rw.constant(node, node.type)

    return emit(formula)


def whole(value: Value) -> Read:
    return Read(value, AffineMap.identity(value.type.rank).results)


def emit_formula(rw: Rewriter, formula: Formula, dest: Value, versions: Versions) -> Structured:
    """An op that writes the formula into `dest`, which the formula may read too."""
    rank, reads = dest.type.rank, [read for read in _reads(formula) if read != whole(dest)]
    inputs = [_emit_source(rw, read, versions) for read in reads]
    maps = [AffineMap(rank, read.indices) for read in (*reads, whole(dest))]

    def compute(inside: Rewriter, elements: Sequence[Value]) -> list[Value]:
        return [emit_scalar(inside, formula, dict(zip([*reads, whole(dest)], elements)).__getitem__)]

    return emit_structured(rw, inputs, [dest], maps, ["parallel"] * rank, compute)


def _emit_source(rw: Rewriter, read: Read, versions: Versions) -> Value:
    if not isinstance(table := read.source, Table):
        return versions(table, read.is_old)
    formula = old(table.formula) if read.is_old else table.formula
    value = emit_formula(rw, formula, emit_empty(rw, table.sizes, element_of(formula)), versions).result
    if isinstance(table.view, ExpandShape):
        return emit_expand(rw, value, table.view.groups, table.viewed_sizes)
    return emit_collapse(rw, value, table.view.groups) if table.view else value
