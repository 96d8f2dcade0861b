"""torch-mlir's scan, scatter and sort, as plain loop nests."""

from __future__ import annotations

from transform_dsl.dialects import tm_tensor
from transform_dsl.ir import INDEX, ONE, ZERO, Const, Expr, Role
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.emitter import Emitter, rule
from transform_dsl.native.codegen.memory.views import View
from transform_dsl.native.codegen.registers import Reg, literal


def _destinations(op: tm_tensor.TmTensorOp, e: Emitter) -> list[View]:
    uses = op.operand_uses(Role.DEST)
    return [e.placement.destination(result, [use]).view for result, use in zip(op.results, uses)]


def _others(view: View, dim: int) -> View:
    return view.with_dims([other for other in range(len(view.sizes)) if other != dim])


def _row(view: View, dim: int, point: list[Expr]) -> View:
    """The elements along `dim`, at a point of the other dims."""
    return view.with_dims([dim])._replace(offset=_others(view, dim).position(point))


@rule(tm_tensor.Scan)
def scan(op: tm_tensor.Scan, e: Emitter) -> None:
    b, (dest, totals) = e.b, _destinations(op, e)
    source = e.view(op.inputs[0])
    length = source.sizes[op.dim]
    e.require_equal(op, dest.sizes, source.sizes, "the output")
    e.require_equal(op, totals.sizes, _others(source, op.dim).sizes, "the accumulator")

    def along_row(point: list[Expr]) -> None:
        terms, scanned = _row(source, op.dim, point), _row(dest, op.dim, point)

        def step(index: Expr, held: list[Reg]) -> list[Reg]:
            new = e.compute(op.body, [*held, terms.load(b, [index if op.inclusive else index - 1])])
            scanned.store(b, new[0], [index])
            return new

        first = terms.load(b) if op.inclusive else totals.load(b, point)
        scanned.store(b, first)
        (last,) = indices.loop(b, ONE, length, [first], step)
        b.only_if(indices.at_most(b, Const(2), length), lambda: totals.store(b, last, point))

    b.outline(lambda: b.only_if(indices.at_most(b, ONE, length), lambda: indices.nest(b, totals.sizes, along_row)))


@rule(tm_tensor.Scatter)
def scatter(op: tm_tensor.Scatter, e: Emitter) -> None:
    b, (dest,) = e.b, _destinations(op, e)
    slices, coordinates = map(e.view, op.inputs)
    e.require_equal(op, coordinates.sizes[:1], slices.sizes[:1], "the indices")
    missing = len(dest.sizes) + 1 - len(slices.sizes)

    def combine(point: list[Expr]) -> None:
        at = [ZERO] * missing + point[1:]
        for column, dim in enumerate(op.dims):
            at[dim] += indices.as_index(b, coordinates.load(b, [point[0], Const(column)]))
        old = dest.load(b, e.checked_point(op, dest, at))
        dest.store(b, e.compute(op.body, [slices.load(b, point), old])[0], at)

    b.outline(lambda: indices.nest(b, slices.sizes, combine))


@rule(tm_tensor.Sort)
def sort(op: tm_tensor.Sort, e: Emitter) -> None:
    """The executor's sorting network, so that both give one order even if the body gives none, as with NaN."""
    b, outputs = e.b, _destinations(op, e)
    for view in outputs:
        e.require_equal(op, view.sizes, outputs[0].sizes, "an output")
    length = outputs[0].sizes[op.dim]
    origins = e.placement.temporary(INDEX, [length])  # where each element of a row came from

    def sort_row(point: list[Expr]) -> None:
        rows = [*(_row(view, op.dim, point) for view in outputs), origins.view]

        def put_in_order(low: Expr, high: Expr) -> None:
            pairs = [(row.load(b, [low]), row.load(b, [high])) for row in rows]
            pairs = _swapped_if(e, b.compare("sgt", *pairs[-1]), pairs)
            (stays,) = e.compute(op.body, [element for pair in pairs[:-1] for element in pair])
            for row, (second, first) in zip(rows, _swapped_if(e, b.freeze(stays), pairs)):
                row.store(b, first, [low])
                row.store(b, second, [high])

        def stage(mask: Reg) -> list[Reg]:
            def visit(low: list[Expr]) -> None:
                position = indices.emit(b, low[0])
                partner = b.binary("xor", position, mask)
                is_pair = b.both(b.compare("slt", position, partner), b.compare("slt", partner, count))
                b.only_if(is_pair, lambda: put_in_order(low[0], indices.as_size(partner)))

            indices.nest(b, [length], visit)
            return []

        def merge(number: Reg, _: list[Reg]) -> list[Reg]:
            def mask(step: Reg) -> Reg:
                bit = b.binary("shl", one, b.binary("sub", number, step))
                return b.select(b.compare("eq", step, 0), b.binary("sub", b.binary("shl", bit, 1), 1), bit)

            return b.loop(zero, b.binary("add", number, 1), [], lambda step, _: stage(mask(step)))

        zero, one, count = literal(0, "i64"), literal(1, "i64"), indices.emit(b, length)
        indices.nest(b, [length], lambda at: origins.view.store(b, indices.emit(b, at[0]), at))
        leading_zeros = b.intrinsic("ctlz", b.binary("sub", count, 1), literal(0, "i1"))
        b.loop(zero, b.binary("sub", literal(64, "i64"), leading_zeros), [], merge)

    others = _others(outputs[0], op.dim).sizes
    b.outline(lambda: b.only_if(indices.at_most(b, ONE, length), lambda: indices.nest(b, others, sort_row)))
    origins.buffer.release()


def _swapped_if(e: Emitter, condition: Reg, pairs: list[tuple[Reg, Reg]]) -> list[tuple[Reg, Reg]]:
    return [(e.b.select(condition, right, left), e.b.select(condition, left, right)) for left, right in pairs]
