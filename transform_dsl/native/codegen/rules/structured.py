"""Structured ops that no recipe vectorized: a plain loop nest, in the op's own loop order."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.dialects.linalg import Index, Structured
from transform_dsl.ir import ONE, ZERO, AffineMap, Const, Dim, Expr, Role, Value
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.emitter import Emitter, Lowered, rule
from transform_dsl.native.codegen.memory.liveness import is_in_memory
from transform_dsl.native.codegen.memory.views import View


@rule(Structured)
def structured(op: Structured, e: Emitter) -> None:
    extents = _checked_extents(op, e)
    results = [_destination(op, e, result, extents) for result in op.results]
    results = results or [e.view(memref) for memref in op.outputs]
    inputs = [e.view(value) if is_in_memory(value) else value for value in op.inputs]

    def element(operand: View | Value, indexing: AffineMap, point: list[Expr]) -> Lowered:
        if isinstance(operand, View):
            return operand.load(e.b, _access(op, e, operand, indexing, point))
        return e.scalar(operand)

    def at(point: list[Expr]) -> None:
        arguments = [element(operand, indexing, point) for operand, indexing in zip([*inputs, *results], op.maps)]
        e.points.append(point)
        for view, indexing, value in zip(results, op.output_maps, e.compute(op.body, arguments)):
            view.store(e.b, value, indexing.apply(point))
        e.points.pop()

    e.b.outline(lambda: indices.nest(e.b, extents, at))


@rule(Index)
def index(op: Index, e: Emitter) -> Lowered:
    return e.points[-1][op.dim]


def _is_linear(result: Expr) -> bool:
    return all(isinstance(atom, Dim) for atom in result.linear().terms)


def _access(op: Structured, e: Emitter, view: View, indexing: AffineMap, point: list[Expr]) -> Sequence[Expr]:
    """Linear accesses were checked before the loops; the others are checked here."""
    element = indexing.apply(point)
    return element if all(map(_is_linear, indexing.results)) else e.checked_point(op, view, element)


def _checked_extents(op: Structured, e: Emitter) -> list[Expr]:
    found = ([e.view(value).sizes[dim] for value, dim in sources] for sources in op.loop_sources())
    extents = [next((size for size in sizes if isinstance(size, Const)), sizes[0]) for sizes in found]
    for position, (value, indexing) in enumerate(zip(op.operands, op.maps)):
        if not is_in_memory(value):
            continue
        sizes = e.view(value).sizes
        expected = [size if loop is None else extents[loop] for size, loop in zip(sizes, indexing.positions)]
        e.require_equal(op, sizes, expected, f"operand {position}")
        for dim, result in enumerate(indexing.results):
            if _is_linear(result) and not isinstance(result, Dim):
                first, count = _reach(result, extents)
                e.require_within(op, dim, first, count, sizes[dim], extents)
    return extents


def _reach(result: Expr, extents: Sequence[Expr]) -> tuple[Expr, Expr]:
    """The least index that a linear expression gives, and how many there are up to the greatest."""
    terms, constant = result.linear()
    spans = [((extents[dim] - 1) * abs(factor), factor) for atom, factor in terms.items() for dim in atom.dims]
    first = sum((-span for span, factor in spans if factor < 0), start=ZERO) + constant
    return first, sum((span for span, _ in spans), start=ONE)


def _destination(op: Structured, e: Emitter, result: Value, extents: Sequence[Expr]) -> View:
    dest = op.operand_uses(Role.DEST)[result.index]
    indexing, harmless = op.output_maps[result.index], [dest]
    written = indexing.projected_dims
    is_written_once = written is not None and all(n == ONE for dim, n in enumerate(extents) if dim not in written)
    if is_written_once:  # then an input that is read just where the result is written may share its memory
        harmless += [
            use
            for use in op.operand_uses(Role.INPUT)
            if is_in_memory(use.value) and op.maps[use.operand] == indexing and e.view(use.value) == e.view(dest.value)
        ]
    keep = bool(op.output_arguments[result.index].uses) or not is_written_once
    return e.placement.destination(result, harmless, keep).view
