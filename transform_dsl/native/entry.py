"""Writes a kernel's entry point: `i32 kernel(PyObject *arrays, i64 *workspace)`, and a built-in function around it.

`arrays` is a tuple of the arguments and then the results; those of dynamic shape come from the workspace's `allocate`.
The entry point checks the arrays itself, which keeps a call cheap, and returns `UNFIT` if Python has to convert or
refuse one.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from transform_dsl.dialects.func import Func
from transform_dsl.execute import dtype_of
from transform_dsl.ir import Expr, TensorType, Type
from transform_dsl.native import arrays, indices
from transform_dsl.native.builder import Builder, Check, Reg
from transform_dsl.native.emitter import Emitter, Held
from transform_dsl.native.jit import Target
from transform_dsl.native.liveness import is_tensor
from transform_dsl.native.placement import Buffer, Tensor
from transform_dsl.native.prepare import prepared
from transform_dsl.native.rules import calls, control, reductions, scalars, structured  # noqa: F401  (they register rules)
from transform_dsl.native.rules.passing import send
from transform_dsl.native.rules.transfers import read_whole, write_whole
from transform_dsl.native.views import View
from transform_dsl.native.workspace import Context, Word

ENTRY = "builtin"
UNFIT = -1
_LARGEST_SIZE = 2**48  # of an argument, so that sums of sizes need no overflow check

_BUILTIN = f"""declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyLong_FromLong(i64)
define ptr @{ENTRY}(ptr %words, ptr %arrays) nounwind {{
  %workspace.at = getelementptr i8, ptr %words, i64 {arrays.ARRAY_DATA}
  %workspace = load ptr, ptr %workspace.at
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 @kernel(ptr %arrays, ptr %workspace) noinline
  call void @PyEval_RestoreThread(ptr %thread)
  %wide = sext i32 %status to i64
  %number = call ptr @PyLong_FromLong(i64 %wide)
  ret ptr %number
}}"""


class Generated(NamedTuple):
    text: str
    checks: list[Check]
    context: Context


def generate(func: Func, target: Target, threads: int) -> Generated:
    func, callees = prepared(func)
    b = Builder(target)
    given = b.register("ptr")
    e = Emitter(b, Context(b, threads, callees))
    body, signature = func.body, func.signature
    assert body is not None
    _expect(b, (_field(b, given, arrays.TUPLE_LENGTH, "i64"), len(signature.inputs) + len(signature.results)))
    views = [_view(e, given, position, type) for position, type in enumerate(signature.inputs)]
    outputs = {
        position: Tensor(_view(e, given, len(views) + position, type), Buffer(body))
        for position, type in enumerate(signature.results)
        if type.is_static
    }

    def output(position: int, sizes: Sequence[Expr]) -> Tensor:
        if position not in outputs:
            base = e.context.call_back(Word.ALLOCATE, position, [indices.emit(b, size) for size in sizes])
            outputs[position] = Tensor(View.contiguous(base, signature.results[position].element, sizes), Buffer(body))
        return outputs[position]

    def give_back() -> list[Reg]:
        tensors = {position: value for position, value in enumerate(body.yielded) if is_tensor(value)}
        dests = [output(position, e.view(value).sizes).view for position, value in tensors.items()]
        for position, value in enumerate(body.yielded):
            if position not in tensors:
                write_whole(e, outputs[position].view, e.vector(value))
        return send(e, list(tensors.values()), dests)

    with e.context.scratch.reserved():
        arguments: list[Held] = [
            Tensor(view, Buffer()) if isinstance(type, TensorType) else read_whole(e, view)
            for type, view in zip(signature.inputs, views)
        ]
        e.run(body, arguments, give_back, output)
    b.globals[_BUILTIN] = None
    return Generated(b.module_text("kernel", [given, b.report]), b.checks, e.context)


def _field(b: Builder, holder: Reg, offset: int, element: str) -> Reg:
    return b.load(b.offset(holder, "i8", offset), element)


def _expect(b: Builder, *pairs: tuple[Reg, Reg | int]) -> None:
    if pairs:
        b.leave_unless(reduce(b.both, (b.compare("eq", *pair) for pair in pairs)), f"ret i32 {UNFIT}")


def _view(e: Emitter, given: Reg, position: int, type: Type) -> View:
    b, layout = e.b, arrays.CONTIGUOUS_AND_ALIGNED
    array = _field(b, given, arrays.TUPLE_ITEMS + 8 * position, "ptr")
    _expect(b, (_field(b, array, arrays.OBJECT_TYPE, "ptr"), e.context.address_of_object(np.ndarray)))
    _expect(
        b,
        (_field(b, array, arrays.ARRAY_DTYPE, "ptr"), e.context.address_of_object(dtype_of(type.element))),
        (_field(b, array, arrays.ARRAY_RANK, "i32"), type.rank),
        (b.binary("and", _field(b, array, arrays.ARRAY_FLAGS, "i32"), layout), layout),
    )
    shape = _field(b, array, arrays.ARRAY_SHAPE, "ptr")
    actual = [_field(b, shape, 8 * dim, "i64") for dim in range(type.rank)]
    _expect(b, *((size, stated) for size, stated in zip(actual, type.shape) if stated is not None))
    for size, stated in zip(actual, type.shape):
        if stated is None:
            check = Check("limit", None, f"an argument has the size {{}}, outside 0 to {_LARGEST_SIZE:,}")
            b.require(b.compare("ule", size, _LARGEST_SIZE), check, [size])
    sizes = [
        indices.as_size(size, _LARGEST_SIZE) if stated is None else e.index(stated)
        for size, stated in zip(actual, type.shape)
    ]
    return View.contiguous(_field(b, array, arrays.ARRAY_DATA, "ptr"), type.element, sizes)
