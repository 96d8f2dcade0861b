"""Writes the C entry point, a td_kernel, and an internal function for each callee that was not inlined."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import count

from transform_dsl.analysis.aliases import alias_sets, is_memref
from transform_dsl.dialects import memref
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.shapes import memref_type
from transform_dsl.ir import Const, Expr, Type, Value
from transform_dsl.native.abi import PAIR, POOL_STACK_BYTES, Check, Field, Generated, Target
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.builder import Builder, Part
from transform_dsl.native.codegen.emitter import Emitter, Lowered, Program
from transform_dsl.native.codegen.memory.layouts import has_dynamic_strides, stated_layout
from transform_dsl.native.codegen.memory.liveness import is_in_memory
from transform_dsl.native.codegen.memory.placement import Buffer, Tensor
from transform_dsl.native.codegen.memory.scratch import Scratch, byte_count, require_memory
from transform_dsl.native.codegen.memory.views import View
from transform_dsl.native.codegen.prepare import prepared
from transform_dsl.native.codegen.registers import TRUE, Reg, literal
from transform_dsl.native.codegen.rules import bufferization, control, reductions, scalars, structured, tm_tensor  # noqa: F401
from transform_dsl.native.codegen.rules.calls import MAX_CALL_DEPTH, load_memref, load_tensor, store_sizes
from transform_dsl.native.codegen.rules.memrefs import laid_out, span
from transform_dsl.native.codegen.rules.passing import send
from transform_dsl.native.codegen.rules.transfers import read_whole, write_whole
from transform_dsl.native.codegen.timers import Timers, TimingEmitter

_MAX_ARGUMENT_SIZE = 2**48  # so that sums of sizes cannot overflow; only an empty array can have a larger one
_MAX_CALLER_STACK = 128 << 10  # bytes; a kernel that may need more runs on a stack of its own


def generate(func: Func, target: Target, threads: int, name: str, timers: Timers | None = None) -> Generated:
    """The function as a td_kernel with that name, whose outermost `scf.forall` loops run on `threads` threads.

    With `timers`, it times its loop nests.
    """
    b = Builder(target, threads)
    program = Program(b.register("i64"), constants=[], callee_of={}, callees=[])
    arguments, results, slots = (b.register("ptr") for _ in range(3))
    written: list[int] = []

    def define_body(func: Func, is_entry: bool) -> tuple[Part, int]:
        scratch = Scratch(b, slots, threads)
        copy, callees = prepared(func, inline=is_entry)
        program.callee_of.update(callees)
        aliases = alias_sets(copy)
        if any(map(is_memref, (value for call in callees for value in call.operands))) or any(
            each.chosen or isinstance(value.owner, memref.View) for value, each in aliases.items()
        ):
            b.pointers_are_distinct = False
        if is_entry:
            written.extend(
                each.index for each in copy.regions[0].arguments if each in aliases and aliases[each].is_written
            )
        emitter = partial(TimingEmitter, timers=timers) if timers and is_entry else Emitter
        body = _Body(emitter(b, program, scratch, aliases), copy, arguments, results, is_entry)
        return b.define([], body.emit, is_outermost=True), scratch.slot_count

    (main, slot_count), callee_stack = define_body(func, is_entry=True), 0
    for number, callee in enumerate(program.callees):  # the list grows meanwhile
        part, size = define_body(callee, is_entry=False)
        with b.named(f"internal i32 @callee.{number}", [arguments, results, b.runtime, program.depth]) as wrapper:
            b.line(f"store [{size} x {PAIR}] zeroinitializer, {b.alloca(16 * size, slots)}")
            status = b.call(part)
            b.line(b.runtime_call(Field.RELEASE, "void", b.runtime, slots, literal(size, "i64")))
            _return_first_failure(b, status, part)
        callee_stack = max(callee_stack, wrapper.stack_bytes)

    stack_bytes = main.stack_bytes + MAX_CALL_DEPTH * callee_stack
    if threads > 1 and _with_margin(stack_bytes) > POOL_STACK_BYTES:
        return generate(func, target, 1, name, timers)
    with b.named(f"i32 @{name}", [arguments, results, b.runtime]):
        b.store(literal(0, "i64"), b.runtime_field(Field.FAILED_CHECK))
        b.line(f"{slots.text} = load ptr, {b.runtime_field(Field.SCRATCH)}")
        b.line(f"{program.depth.text} = add i64 0, 0")
        status = b.call(main) if stack_bytes <= _MAX_CALLER_STACK else _call_on_own_stack(b, main, stack_bytes)
        _return_first_failure(b, status, main)
    return Generated(b.module_text(), b.checks, program.constants, slot_count, written)


def _with_margin(stack_bytes: int) -> int:
    """Leaves room for LLVM's own temporaries and for the C library. It is a whole number of MiB."""
    return (2 * stack_bytes >> 20) + 2 << 20


def _call_on_own_stack(b: Builder, part: Part, stack_bytes: int) -> Reg:
    size = literal(_with_margin(stack_bytes), "i64")
    status = b.effect(b.runtime_call(Field.WITH_STACK, "i32", *b.as_task(part), size), "i32")
    b.require(b.compare("ne", status, -1), Check("limit", None, "the system refuses a stack of {:,} bytes"), [size])
    return status


def _return_first_failure(b: Builder, status: Reg, part: Part) -> None:
    """Return the number of the innermost check that failed: a callee records it before its callers fail in turn."""
    field, number = b.runtime_field(Field.FAILED_CHECK), b.binary("add", b.resize(status, 64), part.first_check)
    b.leave_unless(
        b.compare("eq", status, 0),
        f"cmpxchg {field}, i64 0, {number} seq_cst seq_cst",
        f"%first = load atomic i64, {field} seq_cst, align 8",
        "%status = trunc i64 %first to i32",
        "ret i32 %status",
    )


class _Body:
    """Emits a function between its two arrays of td_tensor.

    A callee's results go to its caller's scratch memory: the `data` of each comes in as the address of a slot.
    """

    def __init__(self, e: Emitter, func: Func, arguments: Reg, results: Reg, is_entry: bool) -> None:
        assert func.body is not None
        self.e, self.block, self.signature, self.is_entry = e, func.body, func.signature, is_entry
        self.arguments, self.results = arguments, results
        self.outputs: dict[int, Tensor] = {}

    def emit(self) -> None:
        e, values = self.e, self.block.arguments
        stride_positions = count(len(values))
        given = [
            self._memref(value, stride_positions)
            if is_memref(value)
            else Tensor(self._view(value.index, value.type), Buffer())
            for value in values
        ]
        with e.placement.scratch.reserved():
            arguments: list[Lowered] = [
                each if is_in_memory(value) else read_whole(e, each.view) for value, each in zip(values, given)
            ]
            e.run(self.block, arguments, self._write_results, self._output)

    def _memref(self, value: Value, stride_positions: Iterator[int]) -> Tensor:
        """The kernel's caller gives the address of the first element, so a dynamic offset is 0."""
        if not self.is_entry:
            return load_memref(self.e, self.arguments, value)
        b, type = self.e.b, memref_type(value)
        view = self._view(value.index, type)
        if layout := stated_layout(type):
            given = (
                b.load(b.offset(self.arguments, PAIR, next(stride_positions)), "ptr")
                if has_dynamic_strides(type)
                else None
            )
            strides = [
                indices.as_index(b, b.load(b.offset(given, "i64", dim), "i64"))
                if given and stride is None
                else Const(stride or 0)
                for dim, stride in enumerate(layout.strides)
            ]
            offset = layout.offset or 0
            view = laid_out(
                value, view._replace(offset=Const(-offset)).address(b), view.sizes, [Const(offset), *strides]
            )
        return Tensor(view, Buffer(), allocation=span(view))

    def _view(self, position: int, type: Type) -> View:
        b = self.e.b
        view, sizes = load_tensor(b, self.arguments, position, type, _MAX_ARGUMENT_SIZE)
        static = (b.compare("eq", size, stated) for size, stated in zip(sizes, type.shape) if stated is not None)
        b.require(reduce(b.both, static, TRUE), Check("shape", None, f"argument {position} is not a {type}"))
        too_large = Check("limit", None, f"argument {position} has the size {{}}, outside 0 to {_MAX_ARGUMENT_SIZE:,}")
        for size in (size for size, stated in zip(sizes, type.shape) if stated is None):
            b.require(b.compare("ule", size, _MAX_ARGUMENT_SIZE), too_large, [size])
        return view

    def _output(self, position: int, sizes: Sequence[Expr]) -> Tensor:
        if position not in self.outputs:
            b, type = self.e.b, self.signature.results[position]
            sizes = self.e.indices(type.static_shape) if type.is_static else sizes
            tensor = b.offset(self.results, PAIR, position)
            data = b.load(tensor, "ptr")
            if not (self.is_entry and type.is_static):
                stored, size = store_sizes(b, tensor, sizes), byte_count(b, type.element, sizes)
                field = Field.ALLOCATE if self.is_entry else Field.RESERVE
                where = [literal(position, "i64"), stored] if self.is_entry else [data]
                data = b.effect(b.runtime_call(field, "ptr", b.runtime, *where, size), "ptr")
                require_memory(b, data, size)
                b.store(data, tensor)
            self.outputs[position] = Tensor(View.contiguous(data, type.element, sizes), Buffer(self.block))
        return self.outputs[position]

    def _write_results(self) -> list[Reg]:
        e, tensors, dests = self.e, [], []
        for position, value in enumerate(self.block.yielded):
            if is_in_memory(value):
                tensors.append(value)
                dests.append(self._output(position, e.view(value).sizes).view)
            else:
                write_whole(e, self._output(position, ()).view, e.vector(value))
        return send(e, tensors, dests)
