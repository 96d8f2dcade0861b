"""The bufferization dialect. A tensor shares the memory of a memref wherever no write can tell."""

from __future__ import annotations

from functools import partial, reduce

from transform_dsl.dialects import bufferization
from transform_dsl.ir import Value
from transform_dsl.native.codegen.emitter import Emitter, Lowered, rule
from transform_dsl.native.codegen.memory import views
from transform_dsl.native.codegen.memory.placement import Tensor
from transform_dsl.native.codegen.registers import FALSE
from transform_dsl.native.codegen.rules.memrefs import allocate, laid_out, span
from transform_dsl.native.codegen.rules.passing import send


def _never_changes(memref: Value, e: Emitter) -> bool:
    return e.b.pointers_are_distinct and not e.aliases[memref].is_written


@rule(bufferization.ToTensor)
def to_tensor(op: bufferization.ToTensor, e: Emitter) -> Lowered | None:
    source = e.tensor(op.source)
    if _never_changes(op.source, e):
        return Tensor(source.view, source.buffer)
    if lent := e.lent(op.source):
        return lent
    views.copy(e.b, source.view, e.placement.fresh(op.result, source.view.sizes).view)
    return None


@rule(bufferization.Materialize)
def materialize(op: bufferization.Materialize, e: Emitter) -> Lowered | None:
    e.require_equal(op, e.view(op.source).sizes, e.view(op.dest).sizes, "the source")
    if op.results:
        return e.tensor(op.source)
    if lent := e.lent(op.dest):
        e.placement.vacate(lent.buffer)
    send(e, [op.source], [e.view(op.dest)])
    return None


@rule(bufferization.ToBuffer, bufferization.Clone)
def new_copy(op: bufferization.ToBuffer | bufferization.Clone, e: Emitter) -> Lowered | None:
    source = e.tensor(op.source)
    view, sizes = source.view, source.view.sizes[: op.type.rank]
    is_constant = isinstance(op, bufferization.ToBuffer) and source.buffer.block is None and not source.is_undefined
    if is_constant and _never_changes(op.result, e) and view == laid_out(op.result, view.base, sizes):
        return Tensor(view, source.buffer, allocation=span(view))
    views.copy(e.b, view, allocate(op, e, sizes))
    return None


@rule(bufferization.DeallocTensor)
def dealloc_tensor(op: bufferization.DeallocTensor, e: Emitter) -> None:
    pass


@rule(bufferization.Dealloc)
def dealloc(op: bufferization.Dealloc, e: Emitter) -> None:
    b = e.b
    for result, retained in zip(op.results, op.retained):
        are_same = (b.compare("eq", e.allocation(each).start, e.allocation(retained).start) for each in op.memrefs)
        e.bind(result, reduce(partial(b.binary, "or"), map(b.both, are_same, map(e.scalar, op.conditions)), FALSE))
