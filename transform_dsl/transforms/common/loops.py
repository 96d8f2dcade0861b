"""Making scf loops, and changing what they carry."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from transform_dsl.analysis.symbolic import SizeLike
from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.scf import For, Forall, InParallel, Loop
from transform_dsl.dialects.tensor import InsertSlice, ParallelInsertSlice
from transform_dsl.ir import INDEX, Attribute, Block, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.sizes import emit_size, emit_value


def emit_for(rw: Rewriter, lower: SizeLike, upper: SizeLike, step: SizeLike, inits: Sequence[Value]) -> For:
    """A loop with an empty body. Fill it through `rw.at_end(loop.body)`, and end it with `emit_yield`."""
    limits = [emit_value(rw, limit) for limit in (lower, upper, step)]
    body = Block([limits[0].type, *(init.type for init in inits)])
    return rw.add(For(limits[0], limits[1], limits[2], inits, body))


def emit_yield(rw: Rewriter, block: Block, values: Sequence[Value]) -> None:
    rw.at_end(block).add(Yield("scf.yield", values))


def open_nest(
    rw: Rewriter, ranges: Iterable[tuple[SizeLike, SizeLike, SizeLike]], inits: Sequence[Value]
) -> tuple[list[For], Rewriter, Sequence[Value]]:
    """Nested loops, outermost first; a rewriter inside the innermost; and what that carries. `close_nest` ends them."""
    nest = []
    for lower, upper, step in ranges:
        nest.append(loop := emit_for(rw, lower, upper, step, inits))
        rw, inits = rw.at_end(loop.body), loop.carried
    return nest, rw, inits


def close_nest(rw: Rewriter, nest: Sequence[For], values: Sequence[Value]) -> list[Value]:
    """End each of the nested loops, given outermost first, so that the innermost yields `values`. Gives the results."""
    for loop in reversed(nest):
        emit_yield(rw, loop.body, values)
        values = loop.results
    return list(values)


def emit_forall(
    rw: Rewriter, counts: Sequence[SizeLike], inits: Sequence[Value], mapping: Sequence[Attribute] | None = None
) -> Forall:
    """A loop from 0 to each count. Fill it through `rw.at_end(loop.body)` and `rw.at_end(loop.writes)`."""
    body = Block([*[INDEX] * len(counts), *(init.type for init in inits)])
    body.insert(InParallel(Block()))
    uppers = [emit_size(rw, count) for count in counts]
    return rw.add(Forall([0] * len(counts), uppers, [1] * len(counts), inits, body, mapping))


def inline_forall(rw: Rewriter, loop: Forall, inductions: Sequence[Value], outputs: Sequence[Value]) -> list[Value]:
    """Move the loop's body here, as one iteration that updates `outputs`. Gives their new values."""
    writes = [(write, loop.carried.index(write.dest)) for write in loop.body.terminator.find(ParallelInsertSlice)]
    updated = list(outputs)
    rw.inline(loop.body, [*inductions, *outputs])
    for write, position in writes:
        insert = rw.add(InsertSlice(write.source, updated[position], write.offsets, write.sizes, write.strides))
        rw.follow(write, insert)
        updated[position] = insert.result
    return updated


def split_loop(rw: Rewriter, loop: For, end: Value, start: Value) -> For:
    """Stop the loop at `end`, and give a copy after it that goes on from `start`."""
    rest = rw.after(loop).clone(loop)
    for result, final in zip(loop.results, rest.results):
        rw.replace_uses(result, final)
    rw.update(rest, lower=start, inits=loop.results)
    rw.update(loop, upper=end)
    return rest


def add_carried(rw: Rewriter, loop: Loop, inits: Sequence[Value]) -> list[Value]:
    """Make the loop carry more values, in place, so its handles stay. Gives the new body arguments.

    The caller then yields them (`add_yielded`) or, in a forall, writes into them.
    """
    arguments = [rw.add_value(loop.body, init.type) for init in inits]
    for init in inits:
        rw.add_value(loop, init.type)
    rw.append_operands(loop, inits)
    return arguments


def add_yielded(rw: Rewriter, loop: For, values: Sequence[Value]) -> None:
    rw.append_operands(loop.body.terminator, values)


def drop_carried(rw: Rewriter, loop: Loop, positions: Collection[int]) -> None:
    """Stop carrying some values, in place. The users of their body arguments and results get their inits instead."""

    def kept(values: Sequence[Value]) -> list[Value]:
        return [value for position, value in enumerate(values) if position not in positions]

    for carry in map(loop.carry, positions):
        rw.replace_uses(carry.argument, carry.init)
        rw.replace_uses(carry.result, carry.init)
    if not loop.is_parallel:
        rw.update(loop.body.terminator, values=kept(loop.body.yielded))
    rw.update(loop, inits=kept(loop.inits))
    rw.set_values(loop.body, [*loop.inductions, *kept(loop.carried)])
    rw.set_values(loop, kept(loop.results))
