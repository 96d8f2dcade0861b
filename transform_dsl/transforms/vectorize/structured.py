"""Vectorizing a structured op.

Each loop becomes a vector dim, or goes if it has one iteration, or stays serial: the window of a convolution, and
any loop whose iterations depend on each other.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from transform_dsl.analysis import bounds
from transform_dsl.analysis.combiners import Combiner, match_combiner
from transform_dsl.analysis.contraction import match_product
from transform_dsl.analysis.symbolic import Term, loop_extents
from transform_dsl.dialects import vector
from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.linalg import IteratorKind, Structured
from transform_dsl.dialects.scalar_ops import neutral_element
from transform_dsl.errors import Refused
from transform_dsl.ir import ONE, ZERO, AffineMap, Const, Dim, Expr, Scalar, ScalarType, TensorType, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.loops import emit_for, emit_yield
from transform_dsl.transforms.vectorize.access import emit_write
from transform_dsl.transforms.vectorize.body import Body, check_body
from transform_dsl.transforms.vectorize.cost import body_cost, registers, transfer_cost
from transform_dsl.transforms.vectorize.lanes import (
    MAX_LANES,
    Grid,
    Lanes,
    check_lane_limit,
    given_sizes,
    lane_count,
    run_of,
    runs_of,
)
from transform_dsl.transforms.vectorize.values import emit_blend, fills
from transform_dsl.transforms.vectorize.views import write_through_insert

_MAX_WORK = 8 * MAX_LANES  # iterations in straight-line code
_MAX_COPIES = 64  # of the body, for serial loops; beyond that they stay loops


@dataclass(frozen=True)
class StructuredPlan:
    op: Structured
    grid: Grid
    serial: Sequence[int]

    def emit(self, rw: Rewriter) -> Sequence[Value]:
        if any(bounds.at_most(extent, ZERO) for extent in self.grid.extents):
            return self.op.outputs
        position: dict[int, Expr] = {loop: ZERO for loop in range(self.op.loop_count) if loop not in self.grid.lanes}
        return self._sweep(rw, self.serial, position, self.op.outputs)

    @property
    def cost(self) -> int:
        """About how many instructions `emit` leads to."""
        grid, op = self.grid, self.op
        step = registers(grid.shape(grid.lanes)) * (1 if match_product(op) else body_cost(op.body))
        for indexing in op.maps:
            runs = runs_of(_moving(indexing, frozenset(grid.lanes)))
            loops = list(grid.lanes) if runs is None else [run.loop for run in runs if run.loop is not None]
            is_contiguous = runs is not None and all(run.stride == 1 for run in runs[-1:])
            step += transfer_cost(grid.shape(loops), is_contiguous)
        return step * max(self._copies(self.serial[first:]) for first in range(len(self.serial) + 1))

    def _copies(self, loops: Sequence[int]) -> int:
        """The iterations of these serial loops if they are few enough to unroll, and otherwise 0."""
        count = math.prod(bounds.known_value(self.grid.extents[loop]) or _MAX_WORK for loop in loops)
        return count if count <= min(_MAX_COPIES, _MAX_WORK // math.prod(self.grid.lanes.values())) else 0

    def _sweep(
        self, rw: Rewriter, loops: Sequence[int], position: dict[int, Expr], outputs: Sequence[Value]
    ) -> Sequence[Value]:
        """Run the serial loops. Clean-ups then keep the accumulators in registers between their iterations."""
        if not loops:
            return _emit_step(self.op, Body(rw, self.grid, position), outputs, not self.serial)
        if self._copies(loops):
            for at in range(self._copies(loops[:1])):
                outputs = self._sweep(rw, loops[1:], position | {loops[0]: Const(at)}, outputs)
            return outputs
        loop = emit_for(rw, 0, self.grid.extents[loops[0]], 1, outputs)
        inner = position | {loops[0]: Term(loop.induction)}
        emit_yield(rw, loop.body, self._sweep(rw.at_end(loop.body), loops[1:], inner, loop.carried))
        return loop.results


def plan_structured(op: Structured, sizes: Sequence[int]) -> StructuredPlan:
    sizes = given_sizes(op, sizes, op.loop_count)
    check_body(op)
    if not all(isinstance(value.type, TensorType | ScalarType) for value in op.operands):
        raise Refused(f"{op.name} already has a vector operand", op, "leave this op out of the target")
    extents = loop_extents(op)
    if any(bounds.at_most(extent, ZERO) for extent in extents):
        return StructuredPlan(op, Grid(extents, {}), ())
    long = frozenset(loop for loop, extent in enumerate(extents) if sizes[loop] > 1 or not bounds.equal(extent, ONE))
    serial = _dependent_loops(op, long)
    if serial and serial == long:
        cause = f"the iterations of {op.name} depend on each other along all of dims {sorted(serial)}"
        raise Refused(cause, op, "tile it so that a plain parallel dim has more than one element")
    serial |= _window_loops(op, long - serial)
    lanes = {loop: lane_count(op, loop, extents[loop], sizes[loop]) for loop in _preferred_order(op, long - serial)}
    lanes = dict.fromkeys(_unit_depth(op, set(lanes), extents), 1) | lanes
    _check_size(op, lanes)
    return StructuredPlan(op, Grid(extents, lanes), sorted(serial))


@lru_cache(maxsize=1024)
def _moving(indexing: AffineMap, loops: frozenset[int]) -> Sequence[Expr]:
    """The map's results with all other loops at 0."""
    return indexing.apply([Dim(loop) if loop in loops else ZERO for loop in range(indexing.dim_count)])


def _dependent_loops(op: Structured, loops: frozenset[int]) -> set[int]:
    """The loops that must stay serial: an output is not contiguous along them, or is updated with no combiner."""
    serial: set[int] = set()
    for output, indexing in enumerate(op.output_maps):
        seen: set[int] = set()
        for index, moving in zip(indexing.results, _moving(indexing, loops)):
            own, run = index.dims & loops, run_of(moving)
            serial |= own if run is None or run.stride != 1 or run.loop is None else own & seen
            seen |= own
        if loops - seen and match_combiner(op, output) is None:
            serial |= loops - seen
    return serial


def _window_loops(op: Structured, loops: frozenset[int]) -> set[int]:
    """The reduced loops that share an index of an input with another loop."""
    window: set[int] = set()
    for index in (index for indexing in op.input_maps for index in _moving(indexing, loops)):
        sharing = index.dims - window
        if len(sharing) > 1:
            reduced = sorted(sharing.intersection(op.reduction_dims))
            window.update(reduced[:-1] if len(reduced) == len(sharing) else reduced)
    return window


def _preferred_order(op: Structured, loops: frozenset[int]) -> list[int]:
    """The order of the operand that has the most of the loops, an output if one has as many, after those it lacks."""
    orders = ([loop for index in m.results for loop in sorted(index.dims & loops)] for m in reversed(op.maps))
    order = list(dict.fromkeys(max(orders, key=lambda order: len(set(order)))))
    return sorted(loops.difference(order)) + order


def _unit_depth(op: Structured, loops: set[int], extents: Sequence[Expr]) -> list[int]:
    """A reduced loop of one iteration to keep, so that an outer product is still a contraction."""
    if not loops or match_product(op) is None or loops - op.output_maps[0].dims:
        return []
    first, second = op.input_maps
    if first.dims & second.dims & loops:
        return []
    shared = [loop for loop in op.reduction_dims if first.positions.count(loop) == second.positions.count(loop) == 1]
    return [loop for loop in shared if loop not in op.output_maps[0].dims and bounds.equal(extents[loop], 1)][-1:]


def _check_size(op: Structured, lanes: dict[int, int]) -> None:
    """Refuse too many lanes. A contraction's largest vector is an operand; other ops may span all their loops."""
    if math.prod(lanes.values()) <= MAX_LANES:
        return
    product = match_product(op)
    reduced = lanes.keys() - op.output_maps[0].dims if product else set()
    if product and _can_contract(product.combiner) and reduced and all(reduced <= m.dims for m in op.input_maps):
        for indexing in op.maps:
            check_lane_limit(op, [lanes[loop] for loop in sorted(indexing.dims & lanes.keys())])
        check_lane_limit(op, [lanes[loop] for loop in sorted(lanes)], _MAX_WORK)
    else:
        check_lane_limit(op, [lanes[loop] for loop in sorted(lanes)])


def _can_contract(combiner: Combiner) -> bool:
    multiply, element = combiner.term.owner, combiner.term.type.element
    is_product = isinstance(multiply, Arith) and multiply.scalar.kind == "mul"
    return combiner.kind == "add" and is_product and element.kind != "index" and element.width > 1


def _emit_step(op: Structured, body: Body, outputs: Sequence[Value], is_only: bool) -> list[Value]:
    """One iteration of the serial loops: read, compute, reduce and write."""
    grid = body.grid
    indices = [[body.placed(index) for index in indexing.results] for indexing in op.maps]
    for argument, operand, place in zip(op.body.arguments, [*op.inputs, *outputs], indices):
        if argument.uses:
            body.lanes[argument] = body.load(operand, place) if isinstance(operand.type, TensorType) else Lanes(operand)
    combiners = [match_combiner(op, output) for output in range(len(outputs))]
    deferred = {combiner.op for combiner in combiners if combiner}
    body.on_demand = {
        combiner.term
        for combiner in combiners
        if combiner and _can_contract(combiner) and combiner.term.block is op.body
    }
    body.run(
        [inner for inner in op.body.inner_ops if inner not in deferred and body.on_demand.isdisjoint(inner.results)]
    )
    results = []
    for output, (dest, place, combiner) in enumerate(zip(outputs, indices[len(op.inputs) :], combiners)):
        if combiner is not None:
            _emit_update(op, body, combiner, body[op.output_arguments[output]])
        value, access = grid.to_write(body.rw, body[op.body.yielded[output]], dest, runs_of(place) or ())
        is_done = is_only and write_through_insert(body.rw, value, access, op.results[output])
        results.append(dest if is_done else emit_write(body.rw, value, access).result)
    return results


def _emit_update(op: Structured, body: Body, combiner: Combiner, acc: Lanes) -> None:
    """Fold the combiner's term into the accumulator, over the loops that the accumulator lacks."""
    reduced = [loop for loop in body.grid.lanes if loop not in acc.loops]
    multiply = combiner.term.producer
    factors = [body[value] for value in multiply.operands] if multiply and _can_contract(combiner) else []
    if reduced and factors and all(set(reduced) <= set(factor.loops) for factor in factors):
        updated = _emit_contraction(body, factors, acc, reduced)
    elif reduced:
        updated = _emit_reduction(body, combiner.kind, body[combiner.term], acc, reduced)
    elif factors and acc.loops and op.reduction_dims and acc.value.type.element.is_float:
        updated = body.grid.apply(body.rw, "vector.fma", *factors, acc)
    else:
        body.run([combiner.op])
        return
    body.lanes[combiner.op.result] = updated


def _neutralised(body: Body, value: Value, loops: Sequence[int], reduced: Sequence[int], neutral: Scalar) -> Value:
    """The vector with the neutral element in the lanes past the end of a reduced loop."""
    grid = body.grid
    return emit_blend(body.rw, [grid.extents[i] if i in reduced else grid.lanes[i] for i in loops], value, neutral)


def _emit_contraction(body: Body, factors: Sequence[Lanes], acc: Lanes, reduced: Sequence[int]) -> Lanes:
    lhs, rhs = factors
    if absent := [loop for loop in acc.loops if loop not in lhs.loops + rhs.loops]:
        lhs = Lanes(body.grid.spread(body.rw, lhs, [*absent, *lhs.loops]), (*absent, *lhs.loops))
    first, second, element = lhs.value, rhs.value, acc.value.type.element
    if not fills([body.grid.extents[loop] for loop in reduced], body.grid.shape(reduced)):
        # The masked lanes must multiply to the neutral element of the sum, which for floats is -0.0.
        first = _neutralised(body, first, lhs.loops, reduced, neutral_element("add", element))
        second = _neutralised(body, second, rhs.loops, reduced, Scalar.of(0, element))
    loops = [*acc.loops, *reduced]
    maps = [AffineMap.projection(len(loops), map(loops.index, operand.loops)) for operand in (lhs, rhs, acc)]
    kinds: list[IteratorKind] = ["reduction" if loop in reduced else "parallel" for loop in loops]
    return Lanes(body.rw.emit(vector.Contract(first, second, acc.value, maps, kinds)), acc.loops)


def _emit_reduction(body: Body, kind: str, term: Lanes, acc: Lanes, reduced: Sequence[int]) -> Lanes:
    rw, grid = body.rw, body.grid
    loops = grid.common_loops(term.loops, acc.loops, reduced)
    neutral = neutral_element(kind, acc.value.type.element)
    source = _neutralised(body, grid.spread(rw, term, loops), loops, reduced, neutral)
    kept = tuple(loop for loop in loops if loop not in reduced)
    start = grid.spread(rw, acc, kept)
    if len(loops) == 1:
        return Lanes(rw.emit(vector.Reduction(kind, source, start)))
    dims = [dim for dim, loop in enumerate(loops) if loop in reduced]
    return Lanes(rw.emit(vector.MultiReduction(kind, source, start, dims)), kept)
