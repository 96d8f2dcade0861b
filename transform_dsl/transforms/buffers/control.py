"""Rewrites each kind of counted loop or branch as scf.for, scf.forall or scf.if."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from transform_dsl.dialects import affine, memref, scf
from transform_dsl.dialects.affine.control import AffineLoop
from transform_dsl.dialects.arith import lanewise
from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.memref.accesses import atomic_op
from transform_dsl.ir import I1, AffineMap, Block, Const, Dim, Expr, Op, Scalar, Symbol, Type, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.loops import close_nest, open_nest

Arm = Callable[[Rewriter], Sequence[Value]]  # emits one side of a branch, and gives what that yields
Limits = tuple[Value, Value, Value]  # lower bound, upper bound and step


def lower_control(op: Op, rw: Rewriter) -> None:
    """Any other op stays. A parallel loop becomes an scf.forall, unless it reduces."""
    rw = rw.before(op)
    if isinstance(op, affine.For):
        nest, inside, carried = open_nest(rw, _affine_limits(op, rw), op.inits)
        rw.replace(op, close_nest(rw, nest, inside.inline(op.body, [nest[0].induction, *carried])), nest[0])
    elif isinstance(op, affine.Parallel | scf.Parallel):
        limits = _affine_limits(op, rw) if isinstance(op, affine.Parallel) else op.ranges
        (_to_nest if op.results else _to_forall)(op, limits, rw)
    elif isinstance(op, affine.If):
        arms = [_inlining(block) for block in (op.then, op.otherwise)]
        rw.replace(op, emit_if(rw, _is_in_set(op, rw), op.types, *arms))
    elif isinstance(op, scf.IndexSwitch):
        position = rw.constant(0)
        for number, case in enumerate(op.cases, 1):
            is_case = rw.emit(lanewise("arith.cmpi", op.index, rw.constant(case), predicate="eq"))
            position = rw.emit(lanewise("arith.select", is_case, rw.constant(number), position))
        rw.replace(op, _bisected(op, position, range(len(op.regions)), rw))
    elif isinstance(op, scf.ExecuteRegion | memref.AllocaScope):
        rw.replace(op, rw.inline(op.body, []))


def emit_if(rw: Rewriter, condition: Value, types: Sequence[Type], then: Arm, otherwise: Arm) -> scf.If:
    branch = rw.add(scf.If(condition, types, Block(), Block()))
    for block, arm in zip(branch.regions, (then, otherwise)):
        inside = rw.at_end(block)
        inside.add(Yield("scf.yield", arm(inside)))
    return branch


def emit_results(rw: Rewriter, affine_map: AffineMap, inputs: Sequence[Value]) -> list[Value]:
    """A value for each result of the map."""
    variables: list[Expr] = [*map(Dim, range(affine_map.dim_count)), *map(Symbol, range(affine_map.symbol_count))]
    bare = dict(zip(variables, inputs))

    def emit(result: Expr) -> Value:
        if isinstance(result, Const):
            return rw.constant(result.value)
        single = AffineMap(affine_map.dim_count, (result,), affine_map.symbol_count)
        return bare.get(result) or rw.emit(affine.Affine("affine.apply", single, inputs))

    return [emit(result) for result in affine_map.results]


def _affine_limits(loop: AffineLoop, rw: Rewriter) -> list[Limits]:
    def bound(name: str, affine_map: AffineMap, inputs: Sequence[Value]) -> Value:
        if len(affine_map.results) == 1:
            return emit_results(rw, affine_map, inputs)[0]
        return rw.emit(affine.Affine(name, affine_map, inputs))

    return [
        (bound("affine.max", low, loop.lower_inputs), bound("affine.min", high, loop.upper_inputs), rw.constant(step))
        for low, high, step in loop.bounds
    ]


def _to_forall(loop: affine.Parallel | scf.Parallel, limits: Sequence[Limits], rw: Rewriter) -> None:
    body = Block([induction.type for induction in loop.inductions])
    body.insert(scf.InParallel(Block()))
    lowers, uppers, steps = ([each[part] for each in limits] for part in range(3))
    forall = rw.add(scf.Forall(lowers, uppers, steps, [], body))
    rw.at_end(body).inline(loop.body, body.arguments)
    rw.replace(loop, forall)


def _to_nest(loop: affine.Parallel | scf.Parallel, limits: Sequence[Limits], rw: Rewriter) -> None:
    if isinstance(loop, scf.Parallel):
        starts = loop.inits
    else:
        starts = [rw.constant(_identity(kind, type), type) for kind, type in zip(loop.reductions, loop.types)]
    nest, inside, totals = open_nest(rw, limits, starts)
    pairs = zip(totals, inside.inline(loop.body, [each.induction for each in nest]))
    if isinstance(loop, scf.Parallel):
        totals = [inside.inline(block, pair)[0] for block, pair in zip(loop.body.terminator.regions, pairs)]
    else:
        totals = [emit_atomic_kind(inside, kind, *pair) for kind, pair in zip(loop.reductions, pairs)]
    rw.replace(loop, close_nest(rw, nest, totals), nest[0] if nest else None)


def emit_atomic_kind(rw: Rewriter, kind: str, old: Value, new: Value) -> Value:
    name = atomic_op(kind)
    return rw.emit(lanewise(name, old, new)) if name else new


def _identity(kind: str, type: Type) -> Scalar:
    """What a reduction of that kind gives for no iterations, as in MLIR's lowering."""
    half, infinity = 1 << type.element.width - 1, float("inf")
    identities = {
        "mulf": 1, "muli": 1, "andi": -1, "minu": -1, "maxs": -half, "mins": half - 1, "maximumf": -infinity,
        "minimumf": infinity, "maxnumf": float("nan"), "minnumf": float("nan"),
    }  # fmt: skip
    return Scalar.of(identities.get(kind, 0), type.element)


def _inlining(block: Block | None) -> Arm:
    return lambda inside: inside.inline(block, []) if block else []


def _is_in_set(op: affine.If, rw: Rewriter) -> Value:
    tests = [
        rw.emit(lanewise("arith.cmpi", value, rw.constant(0), predicate="eq" if is_equality else "sge"))
        for value, is_equality in zip(emit_results(rw, op.condition.map, op.inputs), op.condition.equalities)
    ]
    return reduce(lambda left, right: rw.emit(lanewise("arith.andi", left, right)), tests or [rw.constant(1, I1)])


def _bisected(op: scf.IndexSwitch, position: Value, among: range, rw: Rewriter) -> Sequence[Value]:
    """Run the region at `position`. The branches nest only as deep as the logarithm of their count."""
    if len(among) == 1:
        return rw.inline(op.regions[among[0]], [])
    low, high = among[: len(among) // 2], among[len(among) // 2 :]
    is_low = rw.emit(lanewise("arith.cmpi", position, rw.constant(high[0]), predicate="slt"))
    arms = (lambda inside: _bisected(op, position, low, inside)), (lambda inside: _bisected(op, position, high, inside))
    return emit_if(rw, is_low, op.types, *arms).results
