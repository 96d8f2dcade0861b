"""The sizes and indices of a function as z3 integers: what it requires of them, and what they should cover.

This only steers the choice of sizes, and the executor has the last word. So integers do not wrap here, and whatever
depends on data is left out.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from functools import reduce
from typing import Any, Literal, NamedTuple

import z3

from transform_dsl.dialects import affine, scf, tensor, twins, vector
from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.affine.maps import applied
from transform_dsl.dialects.arith import Arith, constant_int
from transform_dsl.dialects.func import Call, Func
from transform_dsl.dialects.interfaces import Carrying, Counted
from transform_dsl.dialects.linalg import Index, Structured
from transform_dsl.dialects.misc import Assert
from transform_dsl.dialects.preconditions import preconditions, size_places
from transform_dsl.ir import INDEX, Binary, Block, Const, Expr, Op, ScalarType, Size, Symbol, Value
from transform_dsl.ir.requirements import at_most

Iteration = Literal["first", "last", "any"]

_DEEPEST_CALL = 4
_BLAS_DISCOUNT = 64  # a point of a structured op's loops costs about this much less than an element of a tensor


def _least(a: Any, b: Any) -> Any:
    return z3.If(a < b, a, b)


def _greatest(a: Any, b: Any) -> Any:
    return z3.If(a > b, a, b)


def _ceiling(a: Any, b: Any) -> Any:
    return -((-a) / b)


def _truncated(a: Any, b: Any) -> Any:
    return z3.If(a < 0, _ceiling(a, b), a / b)


_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "*": operator.mul, "floordiv": operator.truediv, "ceildiv": _ceiling, "mod": operator.mod,
    "min": _least, "max": _greatest,
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": _truncated,
    "rem": lambda a, b: a - b * _truncated(a, b),
}  # fmt: skip
_LOGIC: dict[str, Callable[[Any, Any], Any]] = {"andi": _least, "ori": _greatest, "xori": lambda a, b: (a + b) % 2}


class Aim(IntEnum):
    """What a goal asks for. Goals are tried in this order."""

    LONG = auto()  # several trips or quotients, with a remainder: these can share one choice of sizes
    OTHER = auto()
    EMPTY = auto()  # a size of 0 hides whatever else the choice might show
    FAILING = auto()  # an assert fails


class Goal(NamedTuple):
    aim: Aim
    condition: Any


class SizeModel:
    """One walk over a function, with each loop in its first or last iteration, or in any."""

    def __init__(self, function: Func, unknowns: dict[tuple[int, int | None], Any], iteration: Iteration) -> None:
        self.iteration, self.context = iteration, next(iter(unknowns.values())).ctx
        self.requirements: list[Any] = []
        self.asserts: list[Any] = []
        self.counters: list[Any] = []  # the numbers of the iterations, if they may be any
        self.goals: list[Goal] = []
        self.volumes: list[tuple[list[Any], int]] = []  # factors whose product, over a discount, is a cost of the run
        self._symbols: list[Any] = [None]  # None is unknown
        self._numbers: dict[int, int] = {}
        self._sizes: dict[tuple[Value, int | None], Expr] = {}
        self._path: list[Any] = []  # the conditions under which the present op runs
        self._trips: list[Any] = []
        assert function.body is not None
        for (position, dim), variable in unknowns.items():
            self._sizes[function.body.arguments[position], dim] = self._named(variable)
        sizes = [self.size_of(function.body.arguments[position], dim) for position, dim in size_places(function)]
        for condition in preconditions(function):
            if (slack := self._term(condition.slack.evaluate([], sizes))) is not None:
                self.requirements.append(slack == 0 if condition.is_exact else slack >= 0)
        self._block(function.body, _DEEPEST_CALL)

    def size_of(self, size: Size, dim: int | None = None) -> Expr:
        if isinstance(size, int):
            return Const(size)
        static = None if dim is None else size.type.shape[dim]
        return self._sizes.get((size, dim), Symbol(0)) if static is None else Const(static)

    def _number(self, number: int) -> Any:
        return z3.IntVal(number, self.context)

    def _named(self, term: Any) -> Expr:
        """The shape rules work on affine expressions, in which a symbol stands for a z3 term."""
        if term is None:
            return Symbol(0)
        if z3.is_int_value(term := z3.simplify(term)):
            return Const(term.as_long())
        if term.get_id() not in self._numbers:
            self._numbers[term.get_id()] = len(self._symbols)
            self._symbols.append(term)
        return Symbol(self._numbers[term.get_id()])

    def _term(self, expr: Expr | None) -> Any:
        if isinstance(expr, Binary):
            return self._binary(expr.operator, self._term(expr.left), self._term(expr.right))
        return self._number(expr.value) if isinstance(expr, Const) else expr and self._symbols[expr.position]  # type: ignore[attr-defined]

    def _binary(self, name: str, a: Any, b: Any) -> Any:
        if a is None or b is None:
            return None
        if name in ("min", "max"):
            self._want(a < b, a > b)
        elif "div" in name or name in ("mod", "rem"):
            self._want(z3.And(a > 2 * b, a % b != 0), aim=Aim.LONG)
            self._want(z3.And(a > b, a % b == 0), z3.And(a < b, a > 0))
        return _OPERATORS[name](a, b)

    def _want(self, *conditions: Any, aim: Aim = Aim.OTHER) -> None:
        if self.iteration == "any":
            self.goals += [Goal(aim, z3.And(*self._path, condition)) for condition in conditions]

    def _block(self, block: Block, calls_left: int, *conditions: Any) -> None:
        depth = len(self._path)
        self._path += conditions
        for op in block:
            if op.regions or isinstance(op, Call):
                self._enter(op, calls_left)
            self._op(op)
        del self._path[depth:]

    def _copy(self, sources: Sequence[Value], targets: Sequence[Value]) -> None:
        for source, target in zip(sources, targets):
            for dim in (None, *range(target.type.rank)):
                self._sizes[target, dim] = self.size_of(source, dim)

    def _induction(self, lower: Any, upper: Any, step: Any) -> tuple[Expr, list[Any]]:
        """The induction variable, and the conditions under which it has that value."""
        if lower is None or upper is None or step is None:
            return Symbol(0), []
        span, last = upper - lower, lower + (upper - lower - 1) / step * step
        self._want(z3.And(span > 2 * step, z3.Or(step == 1, span % step != 0)), aim=Aim.LONG)
        self._want(z3.And(span > step, span % step == 0), span == step, z3.And(span > 0, span < step), span <= 0)
        self.counters.append(z3.FreshInt(ctx=self.context))
        index = {"first": lower, "last": last, "any": lower + step * self.counters[-1]}[self.iteration]
        self._trips.append(span / step)
        return self._named(index), [lower <= index, index < upper]

    def _enter(self, op: Op, calls_left: int) -> None:
        depth, conditions = len(self._trips), []
        if isinstance(op, Carrying):
            for targets in (op.carried, op.results):
                self._copy([init for init in op.inits if init.type.rank], [each for each in targets if each.type.rank])
        if isinstance(op, Counted):
            for induction, bounds in zip(op.inductions, op.loop_ranges(self.size_of)):
                self._sizes[induction, None], inside = self._induction(*map(self._term, bounds))
                conditions += inside
            self.volumes.append((self._trips.copy(), 1))
        elif isinstance(op, Structured):
            extents = [self._term(extent) for extent in op.loop_extents(self.size_of)]
            self.volumes.append(([*self._trips, *extents], _BLAS_DISCOUNT))
            for index in op.find(Index):
                self._sizes[index.result, None], inside = self._induction(
                    self._number(0), extents[index.dim], self._number(1)
                )
                conditions += inside
        elif isinstance(op, Call) and calls_left and (callee := op.resolve()) and callee.body:
            self._copy(op.arguments, callee.body.arguments)
            self._block(callee.body, calls_left - 1)
            self._copy(callee.body.yielded, op.results)
        if isinstance(op, scf.If | affine.If):
            self._branch(op, calls_left)
        else:
            for block in op.regions:
                self._block(block, calls_left, *conditions)
        del self._trips[depth:]
        for carry in op.carries if isinstance(op, Carrying) else ():  # the walk took it to keep its shape
            for dim in range(carry.init.type.rank if carry.yielded else 0):
                old, new = (self._term(self.size_of(value, dim)) for value in (carry.init, carry.yielded or carry.init))
                self.requirements += [] if old is None or new is None else [old == new]

    def _test(self, op: scf.If | affine.If) -> Any:
        if isinstance(op, scf.If):
            return self._term(self.size_of(op.condition))
        slacks = [self._term(each) for each in applied(op.condition.map, op.inputs, self.size_of)]
        if any(slack is None for slack in slacks):
            return None
        tests = (slack == 0 if is_exact else slack >= 0 for slack, is_exact in zip(slacks, op.condition.equalities))
        return z3.If(z3.And(*tests, self.context), self._number(1), 0)

    def _branch(self, op: scf.If | affine.If, calls_left: int) -> None:
        test = self._test(op)
        self._want(*[] if test is None else [test == 1, test == 0])
        arms = [block for block in (op.then, op.otherwise) if block]
        for block, side in zip(arms, (1, 0)):
            self._block(block, calls_left, *([] if test is None else [test == side]))
        for result, *yielded in zip(op.results, *(block.yielded for block in arms)):
            for dim in (None, *range(result.type.rank)):
                then, otherwise = (self._term(self.size_of(value, dim)) for value in yielded)
                is_known = not (test is None or then is None or otherwise is None)
                self._sizes[result, dim] = self._named(
                    z3.If(test == 1, then, otherwise) if is_known else None if dim is None else then
                )

    def _op(self, op: Op) -> None:
        for result in op.results:
            if isinstance(result.type, ScalarType):
                if not (result.type.is_float or op.regions or isinstance(op, Call | Index)):
                    self._sizes[result, None] = self._named(self._scalar(op, result))
            elif not result.type.is_static:
                for dim in range(result.type.rank):
                    if result.type.shape[dim] is None and (size := op.result_size(result, dim, self.size_of)):
                        self._sizes[result, dim] = self._named(self._term(size))
                self.volumes.append(([self._term(self.size_of(result, dim)) for dim in range(result.type.rank)], 1))
        if isinstance(op, Assert):
            if (test := self._term(self.size_of(op.condition))) is not None:
                self.asserts.append(z3.Implies(z3.And(*self._path, self.context), test == 1))
                self._want(test == 0, aim=Aim.FAILING)
            return
        if isinstance(op, vector.CreateMask):
            for active, lanes in zip(op.sizes, op.type.static_shape):
                self._binary("min", self._term(self.size_of(active)), self._number(lanes))
        offsets = op.offsets if isinstance(op, twins.Slice | tensor.SliceWrite) else ()
        starts = [at_most(0, self.size_of(offset), "even an empty slice starts at 0 or later") for offset in offsets]
        for needed in (*op.requirements(self.size_of), *starts):
            left, right, *waivers = terms = [
                self._term(each) for each in (needed.left, needed.right, *needed.unless_zero)
            ]
            if all(term is not None for term in terms):
                holds = left == right if needed.exact else left <= right
                self._want(*[] if needed.exact else [left == right])
                # A window must fit even in an empty op, since no tile of that op would be valid otherwise.
                waivers = [] if isinstance(op, Structured) else waivers
                self.requirements.append(
                    z3.Implies(z3.And(*self._path, self.context), z3.Or(holds, *(size == 0 for size in waivers)))
                )

    def _scalar(self, op: Op, result: Value) -> Any:
        if (number := constant_int(result)) is not None:
            return self._number(number)
        if isinstance(op, Affine):
            terms = [self._term(each) for each in op.map_results(self.size_of)]
            return reduce(lambda a, b: self._binary(op.name[-3:], a, b), terms)
        if not isinstance(op, Arith):
            return self._term(op.index_value(self.size_of)) if result.type == INDEX else None
        inputs, word = [self._term(self.size_of(value)) for value in op.inputs], op.scalar.word
        if any(term is None for term in inputs):
            return None
        if op.scalar.is_cast:
            if result.type.element.width < op.inputs[0].type.element.width:
                self._want(*(inputs[0] > 1 << result.type.element.width - bits for bits in (1, 0)))
            return inputs[0]
        if word == "cmpi":
            a, b = inputs
            self._want(a == b, a > b + 1, a < b - 1, a == b + 1, a == b - 1)
            return z3.If(getattr(operator, str(op.predicate)[-2:])(a, b), self._number(1), 0)
        if word == "select":
            self._want(inputs[0] == 1, inputs[0] == 0)
            return z3.If(inputs[0] == 1, *inputs[1:])
        if result.type.element.width == 1:
            return _LOGIC[word](*inputs) if word in _LOGIC else None
        if word[:2] == "sh" and z3.is_int_value(inputs[1]) and 0 <= inputs[1].as_long() < 62:
            return self._binary(
                "mul" if word == "shli" else "floordiv", inputs[0], self._number(1 << inputs[1].as_long())
            )
        if word == "andi" and z3.is_int_value(inputs[1]) and (inputs[1].as_long() + 1).bit_count() == 1:
            return self._binary("mod", inputs[0], inputs[1] + 1)
        if (
            word == "andi"
            and z3.is_int_value(inputs[1])
            and (mask := inputs[1].as_long()) < 0
            and mask.bit_count() == 1
        ):
            return inputs[0] - self._binary("mod", inputs[0], -inputs[1])
        name = word.removesuffix("i").removesuffix("s").removesuffix("u")
        return self._binary(name, *inputs) if name in _OPERATORS else None
