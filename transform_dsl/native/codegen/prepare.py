"""Rewrites a copy of a function until every op has a rule, using the same transforms as recipes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from transform_dsl.analysis.aliases import is_memref, stored_to
from transform_dsl.analysis.symbolic import extents
from transform_dsl.dialects import bufferization, linalg, memref, vector
from transform_dsl.dialects.arith import Arith, Constant, Extended, SinCos
from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import Call, Func
from transform_dsl.dialects.linalg import Pack, Relayout, Unpack
from transform_dsl.dialects.linalg.winograd import WinogradTransform
from transform_dsl.dialects.scf import Forall
from transform_dsl.errors import BadInput
from transform_dsl.ir import AffineMap, Block, Dense, MemRefType, Op, TensorType, Value, VectorType
from transform_dsl.native.codegen.memory.liveness import is_tensor
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.algebra.winograd_ops import decompose_winograd
from transform_dsl.transforms.buffers.accesses import ATOMICS, lower_access
from transform_dsl.transforms.buffers.control import emit_if, lower_control
from transform_dsl.transforms.cleanup.dce import dce
from transform_dsl.transforms.common.bodies import emit_structured
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty
from transform_dsl.transforms.layout.lower import lower_pack, lower_unpack
from transform_dsl.transforms.preconditions import assert_preconditions
from transform_dsl.transforms.tiling.decompose import decompose
from transform_dsl.transforms.tiling.forall_to_for import forall_to_for

_MAX_INLINED_OPS = 100_000
_MAX_LANES = 1 << 18  # of one vector, or multiplications of one contraction: each is emitted on its own


def prepared(func: Func, inline: bool) -> tuple[Func, dict[Call, Func]]:
    """The copy, and the callee of each call that is left in it."""
    rw, copy = Rewriter(), func.clone()
    assert_preconditions(copy, rw)
    calls = _inline_calls(copy, func, _MAX_INLINED_OPS if inline else 0, rw)
    if inline:
        _check_signature(func)
    _define_globals(copy, func, inline, rw)
    _lower_control_and_accesses(copy, rw)
    for op in copy.walk():
        if op.parent is not None and not _is_dynamic_relayout(op):
            _lower(op, rw)
    dce(copy, rw)
    for op in filter(_is_dynamic_relayout, copy.walk()):
        rw.before(op).add(op.clone())  # its rule checks the sizes, some of which the lowering ignores
        _lower(op, rw)
    for op in (*copy.walk(), copy):
        _check_vector_size(op)
    for constant in copy.find(Constant):
        _move_to_first_use(constant, copy.regions[0], rw)
    return copy, calls


def _inline_calls(copy: Func, func: Func, max_ops: int, rw: Rewriter) -> dict[Call, Func]:
    left, size = {}, 0
    pending: list[tuple[Call, Call, tuple[Func, ...]]]
    pending = [(call, original, (func,)) for call, original in zip(copy.find(Call), func.find(Call))]
    while pending:
        call, original, callers = pending.pop()
        callee = original.resolve()
        if callee is None or callee.body is None:
            raise BadInput(f"@{call.callee} has no body, so it cannot be compiled", call.location, "give it one")
        if callee in callers or size >= max_ops:
            if any(map(is_memref, call.results)):
                cause = (
                    f"@{call.callee} returns a memref, so native code must inline it, but it is recursive or too large"
                )
                raise BadInput(cause, call.location, "pass it a memref to fill, or run it with the numpy backend")
            left[call] = callee
            continue
        body = callee.clone()
        assert_preconditions(body, rw)
        size += len(body.walk())
        pending += [(inner, old, (*callers, callee)) for inner, old in zip(body.find(Call), callee.find(Call))]
        rw.replace(call, rw.before(call).inline(body.regions[0], call.arguments))
        body.destroy()
    return left


def _check_signature(func: Func) -> None:
    for type in (*func.signature.inputs, *func.signature.results):
        if isinstance(type, MemRefType) and type.lanes is not None:
            raise BadInput(f"a kernel cannot take or give a {type}", func.location, "pass a memref of scalars")


def _define_globals(copy: Func, func: Func, is_entry: bool, rw: Rewriter) -> None:
    """Each call of the kernel starts with the initial value of a global, in memory of its own if it may be written."""
    module, defined = func.enclosing(Module), dict[str, Value]()
    for op in copy.find(memref.GetGlobal):
        found = module.lookup(op.global_name) if module else None
        if not isinstance(found, memref.Global) or found.initial is None:
            raise BadInput(f"@{op.global_name} is defined in another module", op.location, "give it an initial value")
        if not (is_entry or found.is_constant):
            cause = (
                f"@{func.symbol} is recursive or too large to inline, and uses @{found.symbol}, which is not constant"
            )
            raise BadInput(cause, op.location, "pass the memref as an argument")
        if found.symbol not in defined:
            top = rw.at_start(copy.regions[0])
            initial = top.emit(Constant(found.initial)) if isinstance(found.initial, Dense) else None
            made = top.add(
                bufferization.ToBuffer(initial, op.type) if initial else memref.Alloc("memref.alloc", op.type)
            )
            made.location = op.location
            defined[found.symbol] = made.result
        rw.replace(op, [defined[found.symbol]])


def _lower_control_and_accesses(copy: Func, rw: Rewriter) -> None:
    """The loops around an atomic, or around a call that may hold one, run in order."""
    for op in copy.walk()[1:]:
        if op.regions:
            lower_control(op, rw)
    for op in copy.walk()[1:]:
        is_shared = isinstance(op, ATOMICS) or (isinstance(op, Call) and stored_to(op))
        while is_shared and (loop := op.enclosing(Forall)):
            forall_to_for(loop, rw)
        if op.parent is not None and not isinstance(op, memref.Prefetch):
            lower_access(op, rw)


def _is_dynamic_relayout(op: Op) -> bool:
    return isinstance(op, Relayout) and not (op.plain.type.is_static and op.packed.type.is_static)


def _lower(op: Op, rw: Rewriter) -> None:
    if isinstance(op, Pack):
        lower_pack(op, rw)
    elif isinstance(op, Unpack):
        lower_unpack(op, rw, into_dest=False)
    elif isinstance(op, WinogradTransform):
        decompose_winograd(op, rw)
    elif isinstance(op, linalg.Softmax):
        decompose(_on_tensors(op, rw.before(op)) if op.has_effects else op, rw)
    elif isinstance(op, Arith) and is_memref(op.result):
        condition, chosen, other = op.inputs
        rw.replace(op, emit_if(rw.before(op), condition, [op.type], lambda _: [chosen], lambda _: [other]))
    elif isinstance(op, Arith | Extended | SinCos) and is_tensor(op.results[0]):
        _to_generic(op, rw.before(op))
    elif isinstance(op, vector.Mask) and isinstance(write := op.masked, vector.TransferWrite):
        rw.replace(op, rw.before(op).add(write.copy_with(mask=op.mask)))
    elif isinstance(op, vector.Mask) and op.masked is None and op.passthru is None:
        rw.replace(op, op.body.yielded)


def _on_tensors(op: linalg.Softmax, rw: Rewriter) -> linalg.Softmax:
    source = rw.emit(bufferization.ToTensor(op.source, TensorType(op.source.type.shape, op.source.type.element)))
    new = rw.add(linalg.Softmax(source, source, op.dim))
    rw.replace(op, rw.add(bufferization.Materialize(new.result, op.dest, writable=True)))
    return new


def _check_vector_size(op: Op) -> None:
    values = (*op.operands, *op.results, *(argument for block in op.regions for argument in block.arguments))
    shapes = [value.type.shape for value in values if isinstance(value.type, VectorType)]
    if isinstance(op, vector.Contract):
        shapes.append(tuple(size or 1 for size in op.mask_shape))
    if (lanes := max(map(math.prod, shapes), default=0)) > _MAX_LANES:
        cause = f"{op.name} works on {lanes:,} lanes, and native code takes at most {_MAX_LANES:,}"
        raise BadInput(cause, op.location, "tile the op before vectorizing it")


def _to_generic(op: Op, rw: Rewriter) -> None:
    """Lanewise arithmetic on whole tensors."""
    sizes = extents(max(op.operands, key=lambda value: value.type.rank))
    outputs = [emit_cast(rw, emit_empty(rw, sizes, result.type.element), result.type) for result in op.results]
    maps = [AffineMap.projection(len(sizes), range(value.type.rank)) for value in (*op.operands, *outputs)]

    def on_elements(inside: Rewriter, elements: Sequence[Value]) -> list[Value]:
        inputs, types = list(elements[: len(op.operands)]), [result.type.element for result in op.results]
        return inside.add(op.from_parts(op.name, inputs, op.segments, dict(op.props), types, [], {})).results

    rw.replace(op, emit_structured(rw, op.operands, outputs, maps, ["parallel"] * len(sizes), on_elements))


def _move_to_first_use(constant: Constant, body: Block, rw: Rewriter) -> None:
    """Load a weight's address just before the layer that uses it, so that it is not live across the earlier layers."""
    if is_tensor(constant.result):
        anchors = (user.ancestor_in(body) for user in constant.result.users)
        rw.before(min(filter(None, anchors), key=lambda op: op.order)).add(constant)
