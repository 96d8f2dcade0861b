"""Inputs that are aimed at the place where two programs part. They are only guesses, which a run must confirm."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate

import numpy as np

from transform_dsl.analysis.symbolic import Term as SizeTerm
from transform_dsl.dialects import memref, scf, tensor, vector
from transform_dsl.dialects.arith import Arith, uniform_constant
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.interfaces import Alias, carry_of
from transform_dsl.dialects.linalg import Index, Structured
from transform_dsl.dialects.misc import Assert
from transform_dsl.execute import Clock, Fault, Options
from transform_dsl.execute.domains.field import CODE
from transform_dsl.execute.domains.operations import SUMS, Operation, combiner_of
from transform_dsl.execute.domains.paths import PathCounts
from transform_dsl.execute.symbolic import Unprovable
from transform_dsl.ir import I1, INDEX, Block, MemRefType, Op, Role, Scalar, ScalarType, Value
from transform_dsl.verifier.inventory import Inventory
from transform_dsl.verifier.scalars.terms import Node, Term, Variable
from transform_dsl.verifier.sizes import Assignment, shape_of

_MOST_STEPS = 400  # of the walk that writes one term
_HALVING_OPS = 400_000  # to find an unevenly used element, once there is known to be one


def unevenly_used_element(
    before: Inventory, after: Inventory, sizes: Assignment, options: Options
) -> tuple[int, int] | None:
    """An input element that one program uses more often than the other: its argument, and its flat position.

    The difference of the path counts is linear in the inputs' weights, so halving the weighted elements finds one.
    """
    arguments, programs = before.arguments, (before.program(), after.program())
    shapes = [shape_of(argument, sizes) for argument in arguments]
    starts = [0, *accumulate(map(math.prod, shapes))]
    weights = np.random.default_rng(0).integers(1, 2**32, starts[-1], CODE)

    def differs(low: int, high: int) -> bool:
        kept = np.zeros_like(weights)
        kept[low:high] = weights[low:high]
        inputs = [
            np.asarray(sizes[SizeTerm(argument)]) if SizeTerm(argument) in sizes else kept[start:end].reshape(shape)
            for argument, shape, start, end in zip(arguments, shapes, starts, starts[1:])
        ]
        runs = (program.fingerprint(inputs, replace(options, domain=PathCounts())) for program in programs)
        old, new = ([hazards.assertions.sum(), *(each.values for each in results)] for results, hazards in runs)
        return not all(map(np.array_equal, old, new))

    low, high = 0, starts[-1]
    with suppress(Fault, Unprovable):
        if high and differs(low, high):
            with (options.clock or Clock()).granting(_HALVING_OPS):
                while high - low > 1:
                    middle = (low + high) // 2
                    low, high = (low, middle) if differs(low, middle) else (middle, high)
            position = int(np.searchsorted(starts, low, "right")) - 1
            return position, low - starts[position]
    return None


def changed_entries(before: Inventory, after: Inventory) -> Iterator[Scalar]:
    """For each constant table that changed, the position of the first entry that did."""
    old, new = before.tables, after.tables
    for a, b in zip((each for each in old if each not in new), (each for each in new if each not in old)):
        if len(a.data) == len(b.data) and (changed := np.frombuffer(a.data, "u1") != np.frombuffer(b.data, "u1")).any():
            yield Scalar(INDEX, int(changed.argmax()) // a.type.element.byte_size)


def solved_values(before: Inventory, after: Inventory) -> Iterator[dict[int, Scalar]]:
    """Numbers that z3 finds to tell the programs apart if they fill some arguments, by the argument's position."""
    from transform_dsl.verifier.scalars.smt import telling_values

    for old, new in zip(_outcomes(before), _outcomes(after)):
        if old is not None and new is not None and old != new and (found := telling_values(old, new)):
            yield {variable.number: number for variable, number in found.items()}


def _outcomes(inventory: Inventory) -> Iterator[Term | None]:
    """Whether the asserts pass, and then each output."""
    body = inventory.function.body
    assert body is not None
    passes: Term | None = Scalar(I1, 1)
    for op in inventory.ops:
        if isinstance(op, Assert) and passes and (condition := _Sketch(inventory).term(op.condition, op)):
            passes = Node(Operation.on("andi", I1), (passes, condition))
    yield passes
    for kind, key, _ in inventory.outputs:
        values = body.yielded if kind == "result" else body.arguments
        yield _Sketch(inventory).term(values[key], body.terminator) if isinstance(key, int) else None


class _Unknown(Exception):
    pass


class _Sketch:
    """What an element is if each argument is filled with one number, and each scf loop runs once."""

    def __init__(self, inventory: Inventory) -> None:
        self.inventory, self.steps = inventory, 0

    def term(self, value: Value, user: Op) -> Term | None:
        try:
            return self._read(value, user)
        except _Unknown:
            return None

    def _read(self, value: Value, user: Op) -> Term:
        """An operand. A memref holds what was last written to any part of its memory."""
        if not isinstance(value.type, MemRefType):
            return self._term(value)
        whole, ops = _allocation(value), self.inventory.ops
        for op in reversed(ops[: ops.index(user)]):
            for written in op.memrefs_written if op not in user.ancestors() else ():
                if _allocation(written) is whole and isinstance(op, Structured):
                    return self._term(op.body.yielded[list(op.outputs).index(written)])
                if _allocation(written) is whole and not isinstance(op, memref.Dealloc):
                    return self._moved(op, value.type.element)
        return self._term(whole)

    def _moved(self, op: Op, element: ScalarType) -> Term:
        self.steps += 1
        moved = (use.value for use in op.operand_uses(Role.INPUT) if use.value.type.element == element)
        if (source := next(moved, None)) is None or self.steps > _MOST_STEPS:
            raise _Unknown
        return self._read(source, op)

    def _term(self, value: Value) -> Term:
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise _Unknown
        owner, element = value.owner, value.type.element
        if number := uniform_constant(value):
            return number
        if carry := carry_of(value):
            return self._term(carry.init if isinstance(owner, Block) else carry.yielded or _written(carry.argument))
        if isinstance(owner, Block):
            if isinstance(loop := owner.parent, Func):
                if value.index >= self.inventory.convention.given:
                    raise _Unknown
                return Variable(value.index, element)
            return self._read(loop.operands[value.index], loop) if isinstance(loop, Structured) else Scalar(element, 0)
        if isinstance(owner, Index):
            return Scalar(INDEX, 0)
        return self._result(owner, value)

    def _repeated(self, op: Arith, value: Value) -> Term:
        """An operand. If it is the term of a sum, it counts once for each step of the reduction."""
        loop, operation, term = op.parent_op, Operation.of(op).unplaced, self._term(value)
        if operation.word not in SUMS or not isinstance(loop, Structured) or not loop.is_static:
            return term
        if value in loop.output_arguments or set(op.inputs).isdisjoint(loop.output_arguments):
            return term
        sizes = [source.type.static_shape[dim] for (source, dim), *_ in loop.loop_sources()]
        steps = math.prod(size for size, kind in zip(sizes, loop.iterators) if kind == "reduction")
        return Node(operation.multiplication, (term, Scalar.of(steps, operation.source))) if steps > 1 else term

    def _result(self, op: Op, value: Value) -> Term:
        element = value.type.element
        if isinstance(op, Arith):
            return Node(Operation.of(op).unplaced, tuple(self._repeated(op, each) for each in op.inputs))
        if isinstance(op, Structured | vector.Mask):
            return self._term(op.body.yielded[value.index])
        if isinstance(op, scf.If) and op.otherwise:
            arms = (block.yielded[value.index] for block in (op.then, op.otherwise))
            return Node(Operation("select", I1, element), tuple(map(self._term, (op.condition, *arms))))
        if isinstance(op, vector.Reduction | vector.MultiReduction) and op.acc:
            return Node(combiner_of(op.kind, element), (self._term(op.acc), self._term(op.source)))
        if isinstance(op, tensor.Extract) and op.source.type.is_static:
            indices = tuple(map(self._term, op.indices))
            if not all(isinstance(index, Scalar) for index in indices):
                return Node(Operation("look-up", INDEX, element, " ".join(map(str, op.source.type.shape))), indices)
        return self._moved(op, element)


def _allocation(value: Value) -> Value:
    while (carry := carry_of(value)) or isinstance(value.owner, Alias):
        value = carry.init if carry else value.owner.operands[0]  # type: ignore[union-attr]
    return value


def _written(shared: Value) -> Value:
    """A slice that the iterations of an scf.forall write into it."""
    return next((user.source for user in shared.users if isinstance(user, tensor.SliceWrite)), shared)
