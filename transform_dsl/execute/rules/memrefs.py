"""Making, freeing and copying memory, in the memref and bufferization dialects."""

from __future__ import annotations

from hashlib import blake2b

import numpy as np

from transform_dsl.dialects import affine, bufferization, memref
from transform_dsl.execute.batching.arrays import Array, Sizes
from transform_dsl.execute.batching.batch import uniform
from transform_dsl.execute.batching.windows import Window
from transform_dsl.execute.buffers import Storage, View, allocate, holding, overlap
from transform_dsl.execute.dtypes import Plane, dtype_of, wrapped
from transform_dsl.execute.faults import CannotRun, Fault
from transform_dsl.execute.machine import Machine, check_shape, rule
from transform_dsl.execute.rules.scalars import decoded
from transform_dsl.execute.rules.tensors import shape_from
from transform_dsl.ir import Dense, Op


@rule(memref.Alloc)
def alloc(op: memref.Alloc, m: Machine) -> Array:
    storage, lifetime = (Storage.HEAP, None) if op.name == "memref.alloc" else (Storage.STACK, m.stack)
    return allocate(m.batch, op.type, shape_from(op.type, op.dynamic_sizes, m), storage, lifetime, m.sizes(op.symbols))


@rule(memref.Realloc)
def realloc(op: memref.Realloc, m: Machine) -> Array:
    old, new = m.view(op.source), allocate(m.batch, op.type, shape_from(op.type, op.dynamic_sizes, m), Storage.HEAP)
    kept = Window.whole(min(old.shape, new.shape))
    m.store(new, kept, m.read(op.source, kept))
    m.free(old)
    return new


@rule(memref.Dealloc)
def dealloc(op: memref.Dealloc, m: Machine) -> list[Array]:
    m.free(m.view(op.memref))
    return []


@rule(bufferization.Dealloc)
def dealloc_unless_retained(op: bufferization.Dealloc, m: Machine) -> list[Array]:
    pairs = zip(map(m.view, op.memrefs), op.conditions)
    owned = {view.buffer: view for view, condition in pairs if uniform(m.control_values(condition))}
    retained = [m.view(value).buffer for value in op.retained]
    for buffer, view in owned.items():
        if buffer not in retained:
            m.free(view)
    return [Array(np.asarray(buffer in owned)) for buffer in retained]


@rule(memref.Prefetch, affine.Prefetch, bufferization.DeallocTensor, memref.Global)
def hint(op: Op, m: Machine) -> list[Array]:
    return []


def global_memory(op: memref.Global, m: Machine) -> View:
    """A global as the run starts."""
    shape = op.type.static_shape + (op.type.lanes or ())
    if isinstance(op.initial, Dense):
        elements = decoded(op.initial).reshaped(shape)
    elif op.initial is None:
        raise CannotRun(f"needs the contents of @{op.symbol}, which is external", "define the global in this file")
    else:
        elements = m.undefined(op.type, shape)
    if op.is_constant:
        return holding(m.batch, op.type, elements, Storage.CONSTANT)
    if op.symbol in m.options.changed_globals:
        elements = Array(_arbitrary(op, shape), shape)
    # Earlier calls may have written it, but only programs that start it alike can be taken to find the same in it.
    start = blake2b(op.initial.data).digest() if isinstance(op.initial, Dense) else None
    known = m.domain.unknown(("global", op.symbol, str(op.type), start), shape)
    return holding(m.batch, op.type, elements if known is None else Array(known, shape), Storage.BORROWED)


def _arbitrary(op: memref.Global, shape: Sizes) -> Plane:
    numbers, element = np.asarray(np.random.default_rng([*op.symbol.encode()]).integers(1, 100, shape)), op.type.element
    return numbers.astype(dtype_of(element)) if element.is_float else wrapped(numbers, element)


@rule(memref.GetGlobal)
def get_global(op: memref.GetGlobal, m: Machine) -> Array:
    found = m.fact(memref.GetGlobal.resolve, op)
    assert found is not None
    if found not in m.constants and found not in m.globals:
        m.constants[found] = global_memory(found, m)
    return m.constants.get(found) or m.globals[found]


@rule(memref.Copy)
def copy(op: memref.Copy, m: Machine) -> list[Array]:
    source, target = m.view(op.source), m.view(op.target)
    check_shape(source.shape, target.shape, "a source")
    if source.is_same_as(target):
        source.buffer.check_alive()
        return []
    if overlap(source, target):
        raise Fault("memory", "copies between memrefs that overlap")
    return m.deliver([op.target], [m.whole(op.source)])


@rule(bufferization.Clone, bufferization.ToBuffer)
def clone(op: bufferization.Clone | bufferization.ToBuffer, m: Machine) -> Array:
    check_shape(m.shape(op.source), op.type.shape, "a source")
    storage = (
        Storage.HEAP if isinstance(op, bufferization.Clone) else Storage.CONSTANT if op.read_only else Storage.BORROWED
    )
    return holding(m.batch, op.type, m.whole(op.source), storage)


@rule(bufferization.ToTensor)
def to_tensor(op: bufferization.ToTensor, m: Machine) -> Array:
    check_shape(m.shape(op.source), op.type.shape, "a source")
    return m.whole(op.source)
