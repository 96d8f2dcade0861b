"""What a search, such as an argmax, needs for partial results: the position of each winner, and a merge in order.

Every part starts from the init, which comes before all elements. Of two winners, the merge offers the later one to
the earlier one by the body's own comparison, so ties and NaNs end as in the original.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.searches import Choice, Search, dependents
from transform_dsl.analysis.symbolic import extents, linearized
from transform_dsl.analysis.work import product
from transform_dsl.dialects.arith import Arith, lanewise
from transform_dsl.dialects.linalg import GENERIC, Index, Structured, fill, is_fill
from transform_dsl.dialects.scalar_ops import neutral_element
from transform_dsl.ir import I1, I32, I64, AffineMap, Dim, Scalar, Value, tensor_type
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.bodies import emit_index, emit_structured
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty
from transform_dsl.transforms.tiling.structured import StructuredTiling


def cut_off_at_nan(op: Structured, search: Search, choice: Choice, rw: Rewriter) -> Structured:
    """Make a choice that ends at a NaN skip the elements from that one on. Gives the new op that finds that NaN.

    No part can see the NaNs of the others, so this takes a pass of its own. The choice gets a key that ignores NaNs.
    """
    (key,) = choice.keys
    term, indexing = search.terms[key], op.output_maps[key]
    position = _emit_position(op, key, rw)
    never = neutral_element("minsi", position.type.element)

    def least_position(inside: Rewriter, arguments: Sequence[Value]) -> list[Value]:
        known = dict(zip(op.body.arguments[: op.input_count], arguments))
        element, here = (_clone_for(inside, op, value, known) for value in (term, position))
        is_nan = inside.emit(lanewise("arith.cmpf", element, element, predicate="uno"))
        found = inside.emit(lanewise("arith.select", is_nan, here, inside.constant(never, never.type)))
        return [inside.emit(lanewise("arith.minsi", found, arguments[-1]))]

    init = _emit_filled_like(rw.before(op), op.outputs[key], never)
    finder = emit_structured(rw.before(op), op.inputs, [init], [*op.input_maps, indexing], op.iterators, least_position)
    rw.share(op, finder)
    inside = rw.at_end(op.body)
    is_early = inside.emit(
        lanewise("arith.cmpi", position, _add_input(op, finder.result, indexing, rw), predicate="slt")
    )
    masked = inside.emit(lanewise("arith.select", is_early, term, inside.constant(math.nan, term.type)))
    best = _add_output(op, op.outputs[key], indexing, rw)
    takes = _emit_takes(inside, op, choice, {term: masked, op.output_arguments[key]: best})
    rw.append_operands(op.body.terminator, [inside.emit(lanewise("arith.select", takes, masked, best))])
    for output in choice.outputs:
        old = op.body.yielded[output]
        new = inside.emit(lanewise("arith.select", takes, search.terms[output], op.output_arguments[output]))
        rw.set_operand(op.body.terminator, output, new)
        rw.erase_dead([old])
    return finder


def add_positions(op: Structured, search: Search, rw: Rewriter) -> list[int]:
    """For each choice, the output that holds the position of its winner. Those that the op lacks are added."""
    for value in dependents(op, [op.output_arguments[output] for output in search.terms]):
        if isinstance(value.owner, Arith):  # a part's winner may meet what the original's never did
            rw.update(value.owner, fastmath=None)
    positions = []
    for choice in search.choices:
        # The init's own position is arbitrary. That does no harm if no winner can tie with the init.
        usable = (output for output in choice.outputs if choice.is_strict and _is_position(op, search, output))
        if (output := next(usable, None)) is None:
            output, like = len(op.outputs), choice.outputs[0]
            search.terms[output] = position = _emit_position(op, like, rw)
            init = _emit_filled_like(rw.before(op), op.outputs[like], Scalar.of(-1, position.type.element))
            arms = [position, _add_output(op, init, op.output_maps[like], rw)][:: 1 if choice.takes_if else -1]
            update = rw.at_end(op.body).emit(lanewise("arith.select", choice.condition, *arms))
            rw.append_operands(op.body.terminator, [update])
            choice.outputs.append(output)
        positions.append(output)
    return positions


def merge_winners(
    op: Structured, search: Search, positions: Sequence[int], inside: Rewriter, arguments: Sequence[Value]
) -> list[Value]:
    """The body of the merge. Its arguments are an element of each partial result, and then of each merged one."""
    new, held = dict(zip(search.terms, arguments)), dict(zip(search.terms, arguments[len(search.terms) :]))

    def offered(later: dict[int, Value], earlier: dict[int, Value], keys: Sequence[int]) -> dict[Value, Value]:
        return {search.terms[key]: later[key] for key in keys} | {
            op.output_arguments[key]: earlier[key] for key in keys
        }

    merged = {}
    for choice, position in zip(search.choices, positions):
        is_later = inside.emit(lanewise("arith.cmpi", new[position], held[position], predicate="sgt"))
        replaces = _emit_takes(inside, op, choice, offered(new, held, choice.keys))
        stays = _emit_not(inside, _emit_takes(inside, op, choice, offered(held, new, choice.keys)))
        wins = inside.emit(lanewise("arith.select", is_later, replaces, stays))
        for output in choice.outputs:
            merged[output] = inside.emit(lanewise("arith.select", wins, new[output], held[output]))
    return [
        merged.get(output) or _clone_for(inside, op, op.body.yielded[output], offered(new, held, [output]))
        for output in search.terms
    ]


def _emit_takes(inside: Rewriter, op: Structured, choice: Choice, known: dict[Value, Value]) -> Value:
    condition = _clone_for(inside, op, choice.condition, known)
    return condition if choice.takes_if else _emit_not(inside, condition)


def _emit_not(rw: Rewriter, condition: Value) -> Value:
    return rw.emit(lanewise("arith.xori", condition, rw.constant(1, I1)))


def _clone_for(inside: Rewriter, op: Structured, value: Value, known: dict[Value, Value]) -> Value:
    """Compute a value of the op's body here, from the `known` ones, which gain the copies."""
    needed, steps = {value}, []
    for inner in reversed(op.body.inner_ops):
        if any(result in needed and result not in known for result in inner.results):
            steps.append(inner)
            needed.update(inner.needs())
    for inner in reversed(steps):
        inside.clone(inner, known)
    return known.get(value, value)


def _is_position(op: Structured, search: Search, output: int) -> bool:
    """Whether the output takes the index of its only reduced dim, and starts with defined elements."""
    term, tiling = search.terms[output], StructuredTiling(op)
    if isinstance(index := term.owner, Arith) and index.scalar.word in ("index_cast", "index_castui"):
        index = index.inputs[0].owner
    if not isinstance(index, Index) or not is_fill(op.outputs[output].owner):
        return False
    width = term.type.element.width
    fits = width >= 64 or bounds.at_most(tiling.extents[index.dim], 1 << (width - 1))
    return fits and tiling.reduced_dims(output) == [index.dim]


def _emit_position(op: Structured, output: int, rw: Rewriter) -> Value:
    """In the op's body, an integer that grows with each update of an element of the output."""
    tiling, inside = StructuredTiling(op), rw.at_start(op.body)
    dims = tiling.reduced_dims(output)
    sizes = [tiling.extents[dim] for dim in dims]
    count = product(map(bounds.upper_bound, sizes))
    position = emit_index(inside, linearized(list(map(Dim, dims)), sizes))
    return inside.emit(lanewise("arith.index_cast", position, to=I32 if count is not None and count < 1 << 31 else I64))


def _emit_filled_like(rw: Rewriter, like: Value, scalar: Scalar) -> Value:
    dest = emit_cast(rw, emit_empty(rw, extents(like), scalar.type), tensor_type(like.type.shape, scalar.type))
    return rw.emit(fill(rw.constant(scalar, scalar.type), dest))


def _add_input(op: Structured, value: Value, indexing: AffineMap, rw: Rewriter) -> Value:
    arguments, maps, count = list(op.body.arguments), list(op.maps), op.input_count
    arguments.insert(count, rw.add_value(op.body, value.type.element))
    maps.insert(count, indexing)
    rw.set_values(op.body, arguments)
    rw.update(op, name=GENERIC, options=(), inputs=[*op.inputs, value], maps=maps)
    return arguments[count]


def _add_output(op: Structured, init: Value, indexing: AffineMap, rw: Rewriter) -> Value:
    """Gives the new accumulator, whose update the caller yields."""
    rw.update(op, name=GENERIC, options=(), outputs=[*op.outputs, init], maps=[*op.maps, indexing])
    rw.add_value(op, init.type)
    return rw.add_value(op.body, init.type.element)
