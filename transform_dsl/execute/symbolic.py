"""Running on fingerprints the ops that data steers: selects, branches, asserts and look-ups.

Their ordinary rules need numbers. Here a result is a hash of what steers the op and of all that it might pick. Each
way to fail is kept as a hazard, so that two programs can be shown to fail on the same inputs.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial, reduce
from typing import Any

import numpy as np

from transform_dsl.dialects import affine, arith, memref, misc, scf, tensor, tm_tensor, vector
from transform_dsl.dialects.arith import uniform_constant
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.vector.transfers import keeps_to_row
from transform_dsl.execute.batching.arrays import Array, Sizes, deepened, either, reserve_joint, selected
from transform_dsl.execute.batching.windows import Window
from transform_dsl.execute.buffers import View, load
from transform_dsl.execute.domains.arithmetic import DIVISIONS
from transform_dsl.execute.domains.field import CODE
from transform_dsl.execute.domains.fingerprints import SMALL_INTEGER, Fingerprints, is_code
from transform_dsl.execute.domains.operations import Operation
from transform_dsl.execute.dtypes import Plane, dtype_of
from transform_dsl.execute.faults import CannotRun, Fault, FaultKind
from transform_dsl.execute.lanewise import apply
from transform_dsl.execute.machine import Machine, Outcome, check_shape
from transform_dsl.execute.rules.transfers import as_vector, gathered, lanes_of, mask_of
from transform_dsl.ir import I1, INDEX, Binary, Block, Const, Expr, MemRefType, Op, Scalar, Size, Value

Passed = frozenset[str]  # the messages of the asserts on data that a run has come past

_ADD, _MULTIPLY = Operation.on("addi", INDEX), Operation.on("muli", INDEX)
_TRUE, _FALSE = Array(np.asarray(True)), Array(np.asarray(False))


class Unprovable(CannotRun):
    """Data steers the program in a way that fingerprints cannot follow."""


class _NeedsNumbers(Exception):
    """An ordinary rule met a code where it needs a number."""


class SymbolicMachine(Machine):
    domain: Fingerprints

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.asserted: list[Plane] = []  # the codes of conditions that must hold
        # Those of conditions under which the run is undefined behaviour, and those that hold only if such a one does.
        self.hazards: defaultdict[Passed, list[Plane]] = defaultdict(list)
        self.implied: defaultdict[Passed, list[Plane]] = defaultdict(list)
        self.passed: Passed = frozenset()
        self._passed_at_entry: dict[Block, Passed] = {}
        self.guard: Array | None = None  # in a branch on data: the condition under which it is reached
        self._digests: dict[Value, tuple[Plane, Plane]] = {}

    def run(self, block: Block, arguments: Iterable[Array] = (), inherited: tuple[Value, ...] = ()) -> list[Array]:
        """The asserts of earlier iterations do not count as passed, since a schedule may reorder iterations."""
        if isinstance(block.parent, Func):
            self._passed_at_entry.clear()
        self.passed = self._passed_at_entry.setdefault(block, self.passed)
        return super().run(block, arguments, inherited)

    def execute(self, op: Op) -> Outcome:
        if self.guard is not None and type(op) in _GUARDED_RULES:
            return _GUARDED_RULES[type(op)](op, self, self.guard)
        return self.unguarded(op)

    def unguarded(self, op: Op) -> Outcome:
        with suppress(_NeedsNumbers):
            return super().execute(op)
        with suppress(_NeedsNumbers):
            return _RULES.get(type(op), _opaque)(op, self)
        return _opaque(op, self)

    def as_numbers(self, array: Array) -> Array:
        if is_code(array.data):
            raise _NeedsNumbers
        return array

    def store(self, view: View, window: Window, source: Array, is_atomic: bool = False) -> None:
        if self.guard is not None:
            old = load(self.batch, view, window, is_atomic)
            source = _either_of(self, self.guard, source.reshaped(old.shape), old)
        super().store(view, window, source, is_atomic)

    def free(self, view: View) -> None:
        if self.guard is not None:
            raise Unprovable("is in a branch on data")
        super().free(view)

    def forbid(self, lanes: Plane, rank: int, kind: FaultKind, cause: str) -> None:
        if not is_code(lanes) and self.guard is None:
            return super().forbid(lanes, rank, kind, cause)
        self.add_hazard(self.hazards, lanes.astype(CODE), rank)

    def add_hazard(self, hazards: Mapping[Passed, list[Plane]], conditions: Plane, rank: int) -> None:
        """The code 0 stands for a condition that never holds."""
        if self.guard is not None:
            guard = self.guard.data[(..., *[None] * (rank - len(self.guard.shape)))]
            conditions = np.where(
                conditions, self.domain.selected(self.domain.encoded(guard), conditions, _FALSE.data), 0
            )
        self.note(hazards[self.passed], conditions, rank, 0)

    def note(self, conditions: list[Plane], codes: Plane, rank: int, harmless: int) -> None:
        if self.active is not None:
            codes = np.where(self.active[(..., *[None] * rank)], codes, harmless)
        conditions.append(codes[codes != harmless])
        self.batch.record(0, conditions.pop)

    @contextmanager
    def guarded_by(self, guard: Array | None) -> Iterator[None]:
        outer, self.guard = self.guard, guard
        try:
            yield
        except Fault as fault:
            raise Unprovable(f"has lanes that data may or may not reach, in which {fault.cause}") from None
        finally:
            self.guard = outer

    def codes(self, array: Array) -> Plane:
        """Its codes, with one of their own for undefined elements. Whoever picks among them needs them to match."""
        codes = self.domain.encoded(array.data)
        return (
            codes
            if array.undefined is None
            else np.where(array.undefined, self.domain.field.random("poison", ()), codes)
        )

    def digest(self, value: Value) -> Plane:
        array = self.operand(value)
        if value not in self._digests or self._digests[value][0] is not array.data or array.undefined is not None:
            self.batch.afford(math.prod(array.shape))
            self._digests[value] = array.data, self.domain.digest(self.codes(array), array.shape)
        return self._digests[value][1]


def _either_of(m: SymbolicMachine, condition: Array, chosen: Array, other: Array) -> Array:
    if isinstance(chosen, View):
        if chosen is not other:
            raise Unprovable("gives a memref that depends on data")
        return chosen
    for tag in (array.tag for array in (chosen, other) if array.tag):
        raise tag.broken()
    if chosen.shape != other.shape:
        raise Unprovable("gives a shape that depends on data")
    test = condition.broadcast(chosen.shape)
    reserve_joint(m.batch, test.planes + chosen.planes + other.planes, len(chosen.shape))
    data = m.domain.selected(m.domain.encoded(test.data), m.codes(chosen), m.codes(other))
    undefined = np.asarray(data == m.domain.field.random("poison", ()))
    return Array(data, chosen.shape, either(test.undefined, undefined if undefined.any() else None))


def _select(op: arith.Arith, m: SymbolicMachine) -> Array:
    condition, chosen, other = op.inputs
    if isinstance(op.type, MemRefType):
        return _either_of(m, m.operand(condition), m.view(chosen), m.view(other))
    choose = _both if op.type.element == I1 and uniform_constant(other) == Scalar(I1, 0) else _either_of
    return choose(m, m.operand(condition), m.whole(chosen), m.whole(other))


def _both(m: SymbolicMachine, first: Array, second: Array, false: Array) -> Array:
    """A select between a condition and false."""
    either_one = _either_of(m, first, second, false)
    is_true = (m.codes(second) == 1) & (m.codes(false) == 0)
    data = np.where(is_true, m.domain.encoded(first.broadcast(second.shape).data), either_one.data)
    return Array(data, second.shape, either_one.undefined)


def _defined(m: SymbolicMachine, array: Array) -> Array:
    if array.undefined is not None:
        m.forbid(array.undefined, len(array.shape), "undefined", "depends on an undefined index or condition")
    return array


def _branch(op: scf.If, m: SymbolicMachine) -> list[Array]:
    condition, arms = _defined(m, m.operand(op.condition)), []
    for block, test in ((op.then, condition), (op.otherwise, apply(m, Operation.on("xori", I1), condition, _TRUE))):
        with m.guarded_by(test if m.guard is None else _both(m, m.guard, test, _FALSE)):
            arms.append([m.expose(value) for value in m.run(block)] if block else [])
    return [_either_of(m, condition, *pair) for pair in zip(*arms)]


def _assertion(op: misc.Assert, m: SymbolicMachine, guard: Array | None = None) -> list[Array]:
    condition = _defined(m, m.operand(op.condition))
    m.note(m.asserted, m.codes(condition if guard is None else _either_of(m, guard, condition, _TRUE)), 0, 1)
    m.passed |= {op.message}
    return []


# In a branch on data, an op that can trap is written as it would be without the branch, so that the two forms match.


def _guarded_arithmetic(op: arith.Arith, m: SymbolicMachine, guard: Array) -> Outcome:
    if op.scalar.word not in DIVISIONS or uniform_constant(op.inputs[1]) is not None or not op.type.is_static:
        return m.unguarded(op)
    dividend, divisor = map(m.operand, op.inputs)
    one = Array(np.ones((), dtype_of(op.type.element))).broadcast(divisor.shape)
    with m.guarded_by(None):
        return apply(m, Operation.of(op), dividend, _either_of(m, guard, divisor, one))


def _guarded_extract(op: tensor.Extract | memref.Load, m: SymbolicMachine, guard: Array) -> Outcome:
    element = m.unguarded(op)
    assert isinstance(element, Array)
    zero = Array(np.zeros((), dtype_of(op.result.type.element))).broadcast(element.shape)
    return _either_of(m, guard, element, zero) if op.indices else element


def _index(size: Size, m: SymbolicMachine) -> Array:
    return Array(np.asarray(size)) if isinstance(size, int) else _defined(m, m.operand(size))


def _require_below(m: SymbolicMachine, index: Array, size: int, is_implied: bool = False) -> None:
    if is_code(index.data):
        hazard = np.where(
            index.data < min(size, SMALL_INTEGER), 0, m.domain.field.hashed(("not below", size), index.data)
        )
        m.add_hazard(m.implied if is_implied else m.hazards, hazard, len(index.shape))
    elif not is_implied:
        m.forbid(np.asarray((index.data < 0) | (index.data >= size)), len(index.shape), "bounds", "is out of bounds")


def _address(m: SymbolicMachine, indices: Sequence[Array], sizes: Sizes, shape: Sizes) -> Array:
    """The row-major position of an element."""
    address = Array(np.asarray(0)).broadcast(shape)
    for index, size in zip(indices, sizes):
        scaled = apply(m, _MULTIPLY, address, Array(np.asarray(size)).broadcast(shape))
        address = apply(m, _ADD, scaled, index.broadcast(shape))
    return address


def _looked_up(m: SymbolicMachine, source: Value, address: Array) -> Array:
    table = m.digest(source)[(..., *[None] * len(address.shape))]
    reserve_joint(m.batch, [table, address.data], len(address.shape))
    return Array(m.domain.field.hashed("look-up", table, m.domain.encoded(address.data)), address.shape)


def _elements(m: SymbolicMachine, source: Value, indices: Sequence[Array], shape: Sizes) -> Array:
    sizes = m.shape(source)
    for index, size in zip(indices, sizes):
        _require_below(m, index, size)
    address = _address(m, indices, sizes, shape)
    _require_below(m, address, math.prod(sizes), is_implied=True)
    return _looked_up(m, source, address)


def _extract(op: tensor.Extract | memref.Load, m: SymbolicMachine) -> Array:
    if op.result.type.rank:
        raise _NeedsNumbers
    return _elements(m, op.operands[0], [_index(index, m) for index in op.indices], ())


def _insert(op: tensor.Insert | memref.Store, m: SymbolicMachine) -> list[Array]:
    """As an unknown function of the whole destination."""
    dest = op.operands[1]
    shape = m.operand(dest).shape
    return m.deliver([dest], [_unknown_elements(m, _unknown_call(m, "insert", op.operands), 0, shape)])


def _extract_slice(op: tensor.ExtractSlice, m: SymbolicMachine) -> Array:
    shape, strides = tuple(m.sizes(op.sizes)), m.sizes(op.strides)
    if min(shape) <= 0:
        raise Unprovable("takes an empty slice at an offset that depends on data")
    indices = _box(m, op.offsets, shape, strides)
    return _elements(m, op.source, indices, shape).reshaped([shape[dim] for dim in op.kept_dims])


def _box(m: SymbolicMachine, offsets: Sequence[Size], shape: Sizes, strides: Sequence[int]) -> list[Array]:
    """The indices of each element of a window."""
    steps = [
        Array(np.arange(size) * stride, (size,)).spread([dim], shape)
        for dim, (size, stride) in enumerate(zip(shape, strides))
    ]
    return [apply(m, _ADD, _index(offset, m).broadcast(shape), step) for offset, step in zip(offsets, steps)]


def _transfer_read(op: vector.TransferRead, m: SymbolicMachine, outer_mask: Value | None = None) -> Array:
    """As a look-up of each active lane, if data does not decide which those are."""
    shape, _, clipped = lanes_of(op)
    indices, mask = _box(m, op.indices, shape, [1] * len(shape)), mask_of(outer_mask or op.mask, m)
    active = np.asarray(True) if mask is None else mask.reshaped(shape).data
    for dim in clipped:
        if is_code(indices[dim].data):
            raise _NeedsNumbers
        active = active & (indices[dim].data < m.shape(op.source)[dim])
    if m.guard is not None:
        raise _NeedsNumbers
    with m.guarded_by(Array(deepened(active, max(active.ndim, len(shape))), shape)):
        found = _elements(m, op.source, indices, shape)
    return as_vector(op, selected(m.batch, Array(active, shape), found, m.operand(op.padding).broadcast(shape)), m)


def _gather(op: vector.Gather, m: SymbolicMachine, outer_mask: Value | None = None) -> Array:
    mask = _defined(m, m.operand(op.mask))
    for outer in [_defined(m, m.operand(outer_mask))] if outer_mask else ():
        mask = _both(m, outer, mask, _FALSE.broadcast(mask.shape))
    if m.guard is not None:
        raise Unprovable("is in a branch on data")
    mask = Array(m.codes(mask), mask.shape)
    with m.guarded_by(mask):
        try:
            found = gathered(op, m, np.asarray(mask.data != 0))
        except _NeedsNumbers:
            found = _gathered_by_data(op, m)
    return _either_of(m, mask, found, m.operand(op.passthru))


def _gathered_by_data(op: vector.Gather, m: SymbolicMachine) -> Array:
    offsets, sizes = m.operand(op.offsets), m.shape(op.source)
    if op.offsets.type.element != INDEX:
        offsets = apply(m, Operation("index_cast", op.offsets.type.element, INDEX), offsets)
    point = [_index(index, m).broadcast(offsets.shape) for index in op.indices]
    if keeps_to_row(op.source.type):
        return _elements(m, op.source, [*point[:-1], _defined(m, apply(m, _ADD, point[-1], offsets))], offsets.shape)
    address = _defined(m, apply(m, _ADD, _address(m, point, sizes, offsets.shape), offsets))
    _require_below(m, address, math.prod(sizes))
    return _looked_up(m, op.source, address)


def _affine(op: affine.Affine, m: SymbolicMachine) -> Outcome:
    """As the arith ops that it stands for."""
    inputs = [m.operand(value) for value in op.inputs]

    def evaluated(expr: Expr) -> Array:
        if isinstance(expr, Const):
            return Array(np.asarray(expr.value))
        if not isinstance(expr, Binary):
            found: Array = expr.evaluate(inputs[: op.map.dim_count], inputs[op.map.dim_count :])
            return found
        if expr.operator not in ("+", "*") and not (isinstance(expr.right, Const) and expr.right.value > 0):
            raise _NeedsNumbers
        left, right = evaluated(expr.left), evaluated(expr.right)
        operator = "floordiv" if expr.operator == "mod" else expr.operator
        value = apply(m, {"+": _ADD, "*": _MULTIPLY}.get(operator) or Operation.on(f"{operator}si", INDEX), left, right)
        if expr.operator == "mod":
            return apply(m, Operation.on("subi", INDEX), left, apply(m, _MULTIPLY, value, right))
        return value

    return reduce(partial(apply, m, Operation.on(f"{op.name[-3:]}si", INDEX)), map(evaluated, op.map.results))


def _masked(op: vector.Mask, m: SymbolicMachine) -> list[Array]:
    if isinstance(op.masked, vector.Gather) and op.passthru is None:
        return [_gather(op.masked, m, op.mask)]
    if isinstance(op.masked, vector.TransferRead) and op.passthru is None:
        return [_transfer_read(op.masked, m, op.mask)]
    raise _NeedsNumbers


def _unknown_call(m: SymbolicMachine, label: object, operands: Sequence[Value], bodies: Sequence[Block] = ()) -> Plane:
    """The code of an unknown function of all the operands' elements, which may fail."""
    field = m.domain.field
    call = field.random(repr((label, [str(value.type.element) for value in operands])), ())
    for value in operands:
        call = field.hashed(("operand", m.shape(value)), call, m.digest(value))
    for body in bodies:  # what it gives for unknown scalars stands for the function that it computes
        (given,) = m.run(body, [Array(field.random(("unknown", each.index), ())) for each in body.arguments])
        call = field.hashed("body", call, m.codes(m.expose(given)))
    m.add_hazard(m.hazards, call, 0)
    return call


def _unknown_elements(m: SymbolicMachine, call: Plane, position: int, shape: Sizes) -> Array:
    m.batch.reserve(call.shape + shape, len(shape))
    places = np.arange(math.prod(shape), dtype=CODE).reshape(shape)
    return Array(m.domain.field.hashed(("result", position, shape), call[(..., *[None] * len(shape))], places), shape)


def _opaque(op: Op, m: SymbolicMachine) -> list[Array]:
    """The op as an unknown function of all its operands, which only the same op on the same operands matches."""
    if (op.regions and not isinstance(op, tm_tensor.TmTensorOp)) or op.memrefs_written:
        raise Unprovable("is steered by data")
    call, results = _unknown_call(m, (op.name, op.props, list(op.segments)), op.operands, op.regions), []
    for result in op.results:
        if isinstance(result.type, MemRefType):
            raise Unprovable("gives a memref that depends on data")
        if (twin := op.same_shape_as(result)) is None and not result.type.is_static:
            raise Unprovable("gives a shape that depends on data")
        shape = result.type.static_shape if twin is None else m.shape(twin)
        check_shape(shape, result.type.shape, "a result")
        results.append(_unknown_elements(m, call, result.index, shape))
    return results


_RULES: dict[type[Op], Callable[[Any, SymbolicMachine], Outcome]] = {
    arith.Arith: _select, scf.If: _branch, misc.Assert: _assertion, tensor.Extract: _extract,
    memref.Load: _extract, tensor.Insert: _insert, memref.Store: _insert,
    tensor.ExtractSlice: _extract_slice, vector.Gather: _gather, vector.Mask: _masked, affine.Affine: _affine,
    vector.TransferRead: _transfer_read,
}  # fmt: skip
_GUARDED_RULES: dict[type[Op], Callable[[Any, SymbolicMachine, Array], Outcome]] = {
    arith.Arith: _guarded_arithmetic, misc.Assert: _assertion, tensor.Extract: _guarded_extract,
    memref.Load: _guarded_extract,
}  # fmt: skip
