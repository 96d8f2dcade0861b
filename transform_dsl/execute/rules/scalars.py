"""Constants, poison, and the arith and math ops."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from transform_dsl.analysis.combiners import KINDS
from transform_dsl.dialects import arith, misc
from transform_dsl.execute.batching.arrays import Array, read_only, selected
from transform_dsl.execute.domains.arithmetic import high_half
from transform_dsl.execute.dtypes import from_bits
from transform_dsl.execute.faults import CannotRun
from transform_dsl.execute.lanewise import Product, apply
from transform_dsl.execute.machine import Deferred, Machine, check_shape, rule
from transform_dsl.execute.reductions import Term, accumulate
from transform_dsl.ir import Dense, ScalarType, Value


@rule(arith.Constant)
def constant(op: arith.Constant, m: Machine) -> Array:
    return m.fact(_decoded, op, m.options.widen)


def _decoded(op: arith.Constant, widen: bool) -> Array:
    held, element, shape = op.value, op.value.type.element, op.value.type.static_shape
    if isinstance(held, Dense) and held.is_elided:
        cause = f"has no data: the file leaves out dense_resource<{held.resource}>"
        raise CannotRun(cause, "export the model with its weights, or use --verify none")
    bits = (
        np.frombuffer(held.data, f"<u{element.byte_size}")
        if isinstance(held, Dense)
        else np.array([held.bits], np.uint64)
    )
    data = from_bits(bits, element).reshape((1,) * len(shape) if bits.size == 1 else shape)
    return Array(read_only(data.astype(np.float64, copy=False) if widen and element.is_float else data), shape)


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
    kind: str
    element: ScalarType
    acc: Array
    term: Term

    def __post_init__(self) -> None:
        self.shape = self.acc.shape

    def compute(self, mask: Array | None = None) -> Array:
        return accumulate(self.m, self.kind, self.element, self.acc, self.term, mask=mask)


@rule(arith.Arith)
def lanewise(op: arith.Arith, m: Machine) -> Array | Deferred:
    inputs, word = op.operands, op.name.partition(".")[2]
    source, result = inputs[0].type.element, op.results[0].type.element
    if not inputs[-1].type.is_static or not inputs[0].type.is_static:
        for value in inputs[:-1]:
            if not isinstance(value.type, ScalarType):
                check_shape(m.shape(value), m.shape(inputs[-1]), "an operand")
    if word == "select":
        return _select(inputs[0], inputs[1], inputs[2], m)
    for position, value in enumerate(inputs):
        held = m.values[value]
        if (isinstance(held, Update) or (isinstance(held, Array) and held.tag)) and (
            update := _update(op, position, m)
        ):
            return update if all(user.name == "arith.select" for user, _ in op.results[0].uses) else update.compute()
    operands = [m.operand(value) for value in inputs]
    if word in ("mulf", "muli") and (m.batch.counts or operands[0].shape):
        return Product(m, operands[0], operands[1], source)
    if word == "truncf" and m.options.widen and _undoes_extension(op):
        return operands[0]
    return apply(m, word, operands, source, result, op.predicate or op.rounding or "")


def _undoes_extension(op: arith.Arith) -> bool:
    """Widened, a narrow value has digits to spare, which this pair of casts must keep: it may be folded away."""
    inner = op.operands[0].producer
    return inner is not None and inner.name == "arith.extf" and inner.operands[0].type == op.type


def _update(op: arith.Arith, position: int, m: Machine) -> Update | None:
    """The op as an update of the accumulator at `position`, if it is one."""
    inputs, element = op.operands, op.results[0].type.element
    if op.name in KINDS:
        return Update(m, KINDS[op.name], element, m.whole(inputs[position]), term_of(inputs[1 - position], m))
    if op.name in ("math.fma", "vector.fma") and position == 2:
        product = Product(m, m.operand(inputs[0]), m.operand(inputs[1]), element)
        return Update(m, "add", element, m.whole(inputs[2]), product)
    if op.name in ("arith.subf", "arith.subi") and position == 0:
        term = term_of(inputs[1], m)
        if isinstance(term, Product):
            negative: Term = Product(m, _negated(term.left, element, m), term.right, element)
        else:
            negative = _negated(term, element, m)
        return Update(m, "add", element, m.whole(inputs[0]), negative)
    return None


def _negated(array: Array, element: ScalarType, m: Machine) -> Array:
    if element.is_float:
        return apply(m, "negf", [array], element)
    return apply(m, "subi", [Array(np.zeros((), array.data.dtype)).broadcast(array.shape), array], element)


def _select(condition: Value, chosen: Value, other: Value, m: Machine) -> Array:
    test = m.operand(condition)
    for updated, kept, lanes in ((chosen, other, test.data), (other, chosen, ~test.data)):
        update = m.values[updated]
        if isinstance(update, Update) and update.acc is m.values[kept] and test.undefined is None:
            return update.compute(Array(np.asarray(lanes), test.shape).broadcast(update.shape))
    return selected(m.batch, test, m.whole(chosen), m.whole(other))


@rule(arith.SinCos)
def sincos(op: arith.SinCos, m: Machine) -> list[Array]:
    return [apply(m, word, [m.operand(op.source)], op.source.type.element) for word in ("sin", "cos")]


@rule(arith.Extended)
def extended(op: arith.Extended, m: Machine) -> list[Array]:
    a, b = map(m.operand, op.inputs)
    check_shape(a.shape, b.shape, "an operand")
    element = op.inputs[0].type.element
    low = apply(m, "addi" if op.name == "arith.addui_extended" else "muli", [a, b], element)
    return [low, Array(high_half(op.name, a.data, b.data, element), a.shape, low.undefined)]
