"""Constants, poison, and the arith and math ops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from transform_dsl.dialects import arith, misc
from transform_dsl.execute.batching.arrays import Array, read_only, selected
from transform_dsl.execute.batching.batch import uniform
from transform_dsl.execute.domains.operations import COMBINERS, DIFFERENCES, PRODUCTS, Operation
from transform_dsl.execute.dtypes import from_bits
from transform_dsl.execute.faults import CannotRun
from transform_dsl.execute.lanewise import Product, apply
from transform_dsl.execute.machine import Deferred, Machine, check_shape, rule
from transform_dsl.execute.reductions import Term, accumulate
from transform_dsl.ir import Dense, MemRefType, Scalar, ScalarType, Value


@rule(arith.Constant)
def constant(op: arith.Constant, m: Machine) -> Array:
    return m.fact(_constant, op)


def _constant(op: arith.Constant) -> Array:
    return decoded(op.value)


def decoded(held: Scalar | Dense) -> Array:
    element, shape = held.type.element, held.type.static_shape
    if not isinstance(held, Dense):
        bits = np.array([held.bits], np.uint64)
    elif held.is_elided:
        cause = f"has no data: the file leaves out dense_resource<{held.resource}>"
        raise CannotRun(cause, "export the model with its weights, or use --verify none")
    else:
        bits = np.frombuffer(held.data, f"<u{element.byte_size}")
    return Array(read_only(from_bits(bits, element).reshape((1,) * len(shape) if bits.size == 1 else shape)), shape)


@rule(misc.Poison)
def poison(op: misc.Poison, m: Machine) -> Array:
    return m.undefined(op.type, op.type.static_shape)


def term_of(value: Value, m: Machine) -> Term:
    """An operand that is to be accumulated, left as a product if it is one."""
    held = m.values[value]
    return held if isinstance(held, Product) else m.operand(value)


@dataclass(eq=False)
class Update(Deferred):
    """An accumulator combined with a term, held back in case a select masks it."""

    m: Machine
    op: Operation
    acc: Array
    term: Term
    subtracts: bool = False

    def __post_init__(self) -> None:
        self.shape = self.acc.shape

    def compute(self, mask: Array | None = None) -> Array:
        return accumulate(self.m, self.op, self.acc, self.term, mask=mask, subtracts=self.subtracts)


def _only_feeds_selects(op: arith.Arith) -> bool:
    return all(isinstance(user, arith.Arith) and user.scalar.word == "select" for user in op.result.users)


def _scaled_by_one(op: arith.Arith) -> Value | None:
    """The x of `x * 1`, `1 * x` or `x / 1`."""
    for position in {"mulf": (0, 1), "divf": (1,)}.get(op.scalar.word, ()):
        if arith.uniform_constant(op.inputs[position]) == Scalar.of(1, op.type.element):
            return op.inputs[1 - position]
    return None


@rule(arith.Arith)
def lanewise(op: arith.Arith, m: Machine) -> Array | Deferred:
    inputs, operation = op.operands, m.fact(Operation.of, op)
    if isinstance(op.type, MemRefType):
        return m.view(inputs[1 if uniform(m.control_values(inputs[0])) else 2])
    if not inputs[-1].type.is_static or not inputs[0].type.is_static:
        for value in inputs[:-1]:
            if not isinstance(value.type, ScalarType):
                check_shape(m.shape(value), m.shape(inputs[-1]), "an operand")
    if operation.word == "select":
        return _select(inputs[0], inputs[1], inputs[2], m)
    if m.domain.keeps_sums_wide and (same := m.fact(_scaled_by_one, op)):  # which the other program may have folded
        return m.operand(same)
    for position, value in enumerate(inputs):
        held = m.values[value]
        is_accumulator = isinstance(held, Update) or (isinstance(held, Array) and held.tag)
        if is_accumulator and (update := _update(operation, inputs, position, m)):
            return update if m.fact(_only_feeds_selects, op) else update.compute()
    operands = [m.operand(value) for value in inputs]
    if operation.word in PRODUCTS and (m.batch.counts or operands[0].shape):
        return Product(m, operation, *operands)
    return apply(m, operation, *operands)


def _update(op: Operation, inputs: Sequence[Value], position: int, m: Machine) -> Update | None:
    """The op as an update of the accumulator at `position`, if it is one."""
    if op.word in COMBINERS:
        return Update(m, op, m.whole(inputs[position]), term_of(inputs[1 - position], m))
    if op.word == "fma" and position == 2:
        product = Product(m, op.multiplication, m.operand(inputs[0]), m.operand(inputs[1]))
        return Update(m, op.addition, m.whole(inputs[2]), product)
    if op.word in DIFFERENCES and position == 0:
        return Update(m, op.addition, m.whole(inputs[0]), term_of(inputs[1], m), subtracts=True)
    return None


def _select(condition: Value, chosen: Value, other: Value, m: Machine) -> Array:
    test = m.integers(condition)
    for updated, kept in ((chosen, other), (other, chosen)):
        update = m.values[updated]
        if isinstance(update, Update) and update.acc is m.values[kept] and test.undefined is None:
            lanes = test.data if updated is chosen else ~test.data
            return update.compute(Array(np.asarray(lanes), test.shape).broadcast(update.shape))
    return selected(m.batch, test, m.whole(chosen), m.whole(other))


@rule(arith.SinCos)
def sincos(op: arith.SinCos, m: Machine) -> list[Array]:
    return [apply(m, Operation.on(word, op.source.type.element), m.operand(op.source)) for word in ("sin", "cos")]


@rule(arith.Extended)
def extended(op: arith.Extended, m: Machine) -> list[Array]:
    a, b = map(m.operand, op.inputs)
    check_shape(a.shape, b.shape, "an operand")
    word, (low, high) = op.name.partition(".")[2], (result.type.element for result in op.results)
    return [apply(m, Operation.on(word[:3] + "i", low), a, b), apply(m, Operation(word, low, high), a, b)]
