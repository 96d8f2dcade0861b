"""The calls that were not inlined, such as recursive ones. They go through Python, to the callee's own kernel."""

from __future__ import annotations

from transform_dsl.dialects.func import Call
from transform_dsl.ir import Value
from transform_dsl.native import indices, views
from transform_dsl.native.builder import literal
from transform_dsl.native.emitter import Emitter, rule
from transform_dsl.native.liveness import is_tensor
from transform_dsl.native.placement import Tensor
from transform_dsl.native.rules.transfers import read_whole, write_whole
from transform_dsl.native.views import View
from transform_dsl.native.workspace import Word


@rule(Call)
def call(op: Call, e: Emitter) -> None:
    b, copies = e.b, [_in_memory(e, value) for value in op.arguments]
    words = [word for copy in copies for word in (copy.view.base, *(indices.emit(b, n) for n in copy.view.sizes))]
    description = e.context.call_back(Word.CALL, e.context.site_of(op), words)
    for copy in copies:
        copy.buffer.release()
    for result in op.results:
        shape = result.type.shape
        base, *given = b.load_record([b.report, *[literal(0, "i64")] * len(shape)], description)
        description = b.offset(description, "i64", 1 + len(shape))
        sizes = [indices.as_size(reg) if size is None else e.index(size) for reg, size in zip(given, shape)]
        view = View.contiguous(base, result.type.element, sizes)
        if is_tensor(result):
            views.copy(b, view, e.placement.fresh(result, sizes).view)
        else:
            e.bind(result, read_whole(e, view))


def _in_memory(e: Emitter, value: Value) -> Tensor:
    if is_tensor(value):
        return e.placement.copy_of(e.view(value))
    copy = e.placement.temporary(value.type.element, e.indices(value.type.static_shape))
    write_whole(e, copy.view, e.vector(value))
    return copy
