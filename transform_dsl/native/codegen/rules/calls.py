"""The calls that were not inlined, such as recursive ones. They pass arrays of td_tensor, as the entry point does."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis.aliases import is_memref
from transform_dsl.dialects.func import Call
from transform_dsl.ir import Const, Expr, Type, Value
from transform_dsl.native.abi import PAIR
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.builder import Builder
from transform_dsl.native.codegen.emitter import Emitter, rule
from transform_dsl.native.codegen.memory.liveness import is_tensor
from transform_dsl.native.codegen.memory.placement import Tensor
from transform_dsl.native.codegen.memory.views import View
from transform_dsl.native.codegen.registers import Reg
from transform_dsl.native.codegen.rules.passing import memref_from, memref_registers
from transform_dsl.native.codegen.rules.transfers import read_whole, write_whole

MAX_CALL_DEPTH = 1000


def load_tensor(b: Builder, tensors: Reg, position: int, type: Type, max_size: int) -> tuple[View, list[Reg]]:
    """A view of one td_tensor of an array, and the sizes that it holds."""
    tensor = b.offset(tensors, PAIR, position)
    data, stored = b.load(tensor, "ptr"), b.load(b.offset(tensor, "ptr", 1), "ptr")
    regs = [b.load(b.offset(stored, "i64", dim), "i64") for dim in range(type.rank)]
    sizes = [indices.as_size(reg, max_size) if size is None else Const(size) for reg, size in zip(regs, type.shape)]
    return View.contiguous(data, type.element, sizes), regs


def load_memref(e: Emitter, tensors: Reg, argument: Value) -> Tensor:
    """A callee's memref. The `data` of its td_tensor is a record of its registers."""
    record = e.b.load(e.b.offset(tensors, PAIR, argument.index), "ptr")
    models = [Reg("", "ptr")] * 2 + [Reg("", "i64")] * (3 + 2 * argument.type.rank)
    return memref_from(e, argument, iter(e.b.load_record(models, record)))


def store_sizes(b: Builder, tensor: Reg, sizes: Sequence[Expr]) -> Reg:
    """Write the sizes of a td_tensor, and give their address."""
    stored = b.load(b.offset(tensor, "ptr", 1), "ptr")
    b.store_record([indices.emit(b, size) for size in sizes], stored)
    return stored


@rule(Call)
def call(op: Call, e: Emitter) -> None:
    b, scratch, depth, callees = e.b, e.placement.scratch, e.program.depth, e.program.callees
    if (callee := e.program.callee_of[op]) not in callees:
        callees.append(callee)
    e.require(b.compare("ult", depth, MAX_CALL_DEPTH), "limit", op, f"nests calls more than {MAX_CALL_DEPTH} deep")
    copies = {position: _in_memory(e, value) for position, value in enumerate(op.arguments) if not is_memref(value)}
    slots = [scratch.take_growable() for _ in op.results]
    arguments = [
        (copies[position].view.base, b.stored([indices.emit(b, size) for size in copies[position].view.sizes]))
        if position in copies
        else (b.stored(memref_registers(e, value)), Reg("null", "ptr"))
        for position, value in enumerate(op.arguments)
    ]
    results = [(scratch.address(slots[r.index].number), b.alloca(8 * r.type.rank)) for r in op.results]
    passed, returned = (b.stored([field for tensor in tensors for field in tensor]) for tensors in (arguments, results))
    name, deeper = f"@callee.{callees.index(callee)}", b.binary("add", depth, 1)
    status = b.effect(f"call i32 {name}({passed}, {returned}, {b.runtime}, {deeper})", "i32")
    e.require(b.compare("eq", status, 0), "assertion", op, "calls a function that failed")
    for copy in copies.values():
        copy.buffer.release()
    for result, slot in zip(op.results, slots):
        view, _ = load_tensor(b, returned, result.index, result.type, indices.GREATEST)
        e.bind(result, e.placement.owned(view, slot) if is_tensor(result) else read_whole(e, view))
        slot.is_free = not is_tensor(result)


def _in_memory(e: Emitter, value: Value) -> Tensor:
    if is_tensor(value):
        return e.placement.copy_of(e.view(value))
    copy = e.placement.temporary(value.type.element, e.indices(value.type.static_shape))
    write_whole(e, copy.view, e.vector(value))
    return copy
