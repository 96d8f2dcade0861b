"""Constants, lanewise arithmetic, index arithmetic and assertions."""

from __future__ import annotations

from functools import partial

import numpy as np

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import linearized
from transform_dsl.dialects.affine import Affine, Delinearize, Linearize
from transform_dsl.dialects.arith import Arith, Constant, Extended, SinCos
from transform_dsl.dialects.misc import Assert, Poison
from transform_dsl.errors import BadInput
from transform_dsl.ir import F32, INDEX, ONE, Const, Dense, MemRefType, Scalar, ScalarType, TensorType, VectorType
from transform_dsl.native.abi import Field
from transform_dsl.native.codegen import arithmetic, elementary, indices
from transform_dsl.native.codegen.emitter import Emitter, Lowered, rule
from transform_dsl.native.codegen.memory.placement import Buffer, Tensor
from transform_dsl.native.codegen.memory.views import View
from transform_dsl.native.codegen.registers import Reg, scalar_literal
from transform_dsl.native.codegen.rules.memrefs import allocate
from transform_dsl.native.codegen.rules.tensors import undefined
from transform_dsl.native.codegen.rules.transfers import read_whole

_EXPS_TOGETHER = 6  # registers that share one test of their range


@rule(Constant)
def constant(op: Constant, e: Emitter) -> Lowered:
    value = op.value
    if isinstance(value, Scalar):
        return scalar_literal(value)
    if value.is_elided:
        cause = f"the file has no data for dense_resource<{value.resource}>"
        raise BadInput(cause, op.location, "export the model with its weights")
    if isinstance(value.type, VectorType) and value.splat:
        return np.broadcast_to(e.registers.scalar(scalar_literal(value.splat)), value.type.shape)
    view = _in_memory(value, e)
    return read_whole(e, view) if isinstance(value.type, VectorType) else Tensor(view, Buffer())


def _in_memory(value: Dense, e: Emitter) -> View:
    b, constants = e.b, e.program.constants
    address = b.load(b.offset(b.load(b.runtime_field(Field.CONSTANTS), "ptr"), "ptr", len(constants)), "ptr")
    constants.append(value.data)
    layout = View.uniform if value.splat else View.contiguous
    return layout(address, value.type.element, e.indices(value.type.static_shape))


@rule(Poison)
def poison(op: Poison, e: Emitter) -> Lowered | None:
    sizes = [Const(size or 0) for size in op.type.shape]
    if isinstance(op.type, MemRefType):
        allocate(op, e, sizes)
        return None
    if isinstance(op.type, TensorType):
        return undefined(e, op.type.element, sizes)
    return np.broadcast_to(e.registers.scalar(scalar_literal(Scalar(op.type.element, 0))), op.type.static_shape)


@rule(Arith)
def lanewise(op: Arith, e: Emitter) -> Lowered:
    if op.type == INDEX and (exact := op.index_value(e.size_of)) is not None:
        return indices.wrapped(e.b, exact)
    if isinstance(op.type, ScalarType):
        return arithmetic.evaluate(e.b, op, *map(e.scalar, op.inputs))
    if op.name == "math.exp" and op.type.element == F32 and e.b.target.has("avx2") and not e.b.target.has("avx512f"):
        pieces = e.registers.split(e.vector(op.inputs[0]))
        if {piece.lanes for piece in pieces} == {e.registers.width}:
            groups = (pieces[first : first + _EXPS_TOGETHER] for first in range(0, len(pieces), _EXPS_TOGETHER))
            return e.registers.join([y for group in groups for y in elementary.exps(e.b, group)], op.type.static_shape)
    return e.registers.map(partial(arithmetic.evaluate, e.b, op), *map(e.vector, op.inputs))


@rule(Extended)
def extended(op: Extended, e: Emitter) -> None:
    left, right = (e.registers.split(e.vector(value)) for value in op.inputs)
    halves: list[tuple[Reg, Reg]] = [arithmetic.extended(e.b, op.name, *pieces) for pieces in zip(left, right)]
    for result, pieces in zip(op.results, zip(*halves)):
        e.bind(result, e.registers.join(pieces, result.type.static_shape))


@rule(SinCos)
def sine_and_cosine(op: SinCos, e: Emitter) -> None:
    for result, name in zip(op.results, ("math.sin", "math.cos")):
        e.bind(result, e.registers.map(partial(arithmetic.apply, e.b, name, result.type.element), e.vector(op.source)))


@rule(Affine)
def affine(op: Affine, e: Emitter) -> Lowered:
    results = op.map_results(e.size_of)
    return results[0] if len(results) == 1 else bounds.extreme(op.extreme, results)


@rule(Linearize)
def linearize(op: Linearize, e: Emitter) -> Lowered:
    return linearized(e.indices(op.indices), e.indices(op.basis))


@rule(Delinearize)
def delinearize(op: Delinearize, e: Emitter) -> None:
    radices = e.indices(op.basis)[len(op.basis) + 1 - op.count :]
    for size in radices:
        e.require(indices.at_most(e.b, ONE, size), "undefined", op, "has the basis {}, which is not positive", size)
    for result, digit in zip(op.results, indices.digits(e.b, e.index(op.index), radices)):
        e.bind(result, digit)


@rule(Assert)
def assertion(op: Assert, e: Emitter) -> None:
    message = op.message.replace("{", "{{").replace("}", "}}")
    e.require(e.b.freeze(e.scalar(op.condition)), "assertion", op, f"assertion failed: {message}")
