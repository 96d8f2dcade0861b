"""Running reductions that depend on each other in one loop, which repairs their partial results as it goes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.analysis.combiners import Combiner, updates_of
from transform_dsl.analysis.folding import simplify
from transform_dsl.analysis.symbolic import extents, loop_extents
from transform_dsl.analysis.windows import Window
from transform_dsl.dialects.arith import Arith, lanewise, uniform_constant
from transform_dsl.dialects.linalg import Softmax, Structured
from transform_dsl.dialects.scf import Loop
from transform_dsl.dialects.tensor import CollapseShape, ExpandShape, ExtractSlice
from transform_dsl.errors import Refused
from transform_dsl.ir import Dim, Op, Scalar, ScalarType, Size, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.algebra.floats import emit_float_cast, emit_zeros, is_zero, working_type
from transform_dsl.transforms.algebra.formulas import (
    Formula,
    Read,
    Versions,
    as_float,
    call,
    emit_formula,
    emit_scalar,
    equals,
    select,
    tabulated,
    whole,
)
from transform_dsl.transforms.algebra.repairs import Repairs
from transform_dsl.transforms.algebra.streams import (
    Along,
    Chain,
    Stream,
    along_loop,
    is_overwritten,
    streams_of,
    upstream,
    with_needed,
)
from transform_dsl.transforms.common.bodies import emit_structured, remap_indices
from transform_dsl.transforms.common.reshapes import emit_collapse, emit_expand
from transform_dsl.transforms.common.sizes import emit_value
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty
from transform_dsl.transforms.fusion.motion import bypass_for_sizes, move_all
from transform_dsl.transforms.tiling.decompose import decompose
from transform_dsl.transforms.tiling.nest import Nest, Plan, Schedule
from transform_dsl.transforms.tiling.tileable import tiling_of

ERROR_GROWTH = 1024  # in roundings: each tile adds a few, and so does each unit of a score


class FusedReductions(NamedTuple):
    op: Op  # the target's tile
    loop: Loop
    reductions: list[Op]  # the tiles of all, in order
    finals: list[Op]  # the ops after the loop that finish the sums


def fuse_reductions(op: Structured, sizes: Sequence[Size], rw: Rewriter) -> FusedReductions:
    """Tile the one dim that has a size. The reductions along it that the op needs, or that share its inputs, join."""
    target = _target(op, sizes)
    with rw.transaction():
        _expose(target, rw)
        repairs = _checked([target], sizes[target.dim], rw)
        for sibling in repairs.chain.siblings():
            try:
                with rw.transaction():
                    repairs = _checked([*repairs.chain.reductions, sibling], sizes[target.dim], rw)
            except Refused as refusal:
                rw.note(f"stays outside the loop: {refusal.cause}", sibling.op)
        if not repairs.of_result:
            cause = f"{op.name} needs no other reduction along its dim {target.dim} in its block, and none needs it"
            fix = "for one reduction use `tile`; to keep a chain together, tile its rows by `fuse` with `innermost`"
            raise Refused(cause, op, fix)
    return _Emitter(repairs, rw).emit(target, sizes[target.dim])


def _target(op: Structured, sizes: Sequence[Size]) -> Along:
    dims = [cut.dim for cut in Plan(tiling_of(op), Schedule(sizes)).cuts]
    if len(dims) != 1 or dims[0] not in op.reduction_dims:
        cause = f"exactly one reduced dim of {op.name} needs a size, not dims {dims}; it reduces {op.reduction_dims}"
        raise Refused(cause, op, "tile the other dims before, with `fuse`")
    if not (target := along_loop(op, dims[0])):
        cause = f"{op.name} uses dim {dims[0]} in a sum of indices, twice in one operand, or in a result"
        raise Refused(cause, op, "give the size to another reduced dim, or `tile` this one")
    return target


def _expose(target: Along, rw: Rewriter) -> None:
    """Make the chain plain to see: `fuse` gives each reader its own slice, and a softmax hides two reductions."""
    block, slices = target.op.parent, dict[Hashable, Op]()
    read = (value.owner for member in upstream([target]) for value in member.op.operands)
    sources = dict.fromkeys(op.source for op in read if isinstance(op, ExtractSlice))
    twins = {op for source in sources for op in source.users if isinstance(op, ExtractSlice) and op.parent is block}
    for op in sorted(twins, key=lambda op: op.order):
        if (first := slices.setdefault((op.source, op.type, Window.of(op)), op)) is not op:
            rw.replace(op, first)
    for stream in streams_of(upstream([target])):
        softmax = stream.value.producer
        if isinstance(softmax, Softmax) and softmax.dim == stream.axis and softmax.parent is block:
            decompose(softmax, rw)


def _plan(reduction: Along, size: Size) -> Plan:
    return Plan(tiling_of(reduction.op), Schedule([*[0] * reduction.dim, size]))


def _checked(reductions: Sequence[Along], size: Size, rw: Rewriter) -> Repairs:
    chain = Chain(with_needed(reductions))
    for each in chain.reductions:
        _plan(each, size if isinstance(size, int) else 2).check()
        if isinstance(each.op, Structured) and chain.is_dependent(each.op):
            _split_fused_sums(each.op, rw)
    return Repairs(chain)


def _split_fused_sums(op: Structured, rw: Rewriter) -> None:
    """`fma(x, y, sum)` becomes `sum + x * y`, whose term has a value of its own."""
    for output in range(len(op.results)):
        for update, position in updates_of(op, output) or ():
            if (update.scalar.word, position) == ("fma", 2):
                term = rw.before(update).emit(lanewise("arith.mulf", *update.inputs[:2]))
                rw.replace(update, [rw.before(update).emit(lanewise("arith.addf", update.inputs[2], term))])


class _Emitter:
    def __init__(self, repairs: Repairs, rw: Rewriter) -> None:
        self.repairs, self.chain, self.rw = repairs, repairs.chain, rw.before(repairs.chain.last)
        self.tiles: dict[Stream, Value] = {}
        self.pieces: dict[Op, Op] = {}
        self.updated: dict[Value, Value] = {}  # what the loop yields for each result
        # The reductions' results and the row values from them, by whether they are from before the current tile.
        self.running: dict[bool, dict[Value, Value]] = {True: {}, False: {}}

    def emit(self, target: Along, size: Size) -> FusedReductions:
        chain, rw, body = self.chain, self.rw, self.chain.loop_body()
        replaced = sorted({*chain.dependents, *(each.op for each in body)}, key=lambda op: op.order)
        for result in (result for op in replaced for result in op.results):
            bypass_for_sizes(result, rw)
        results = [result for each in chain.reductions for result in each.op.results]
        self.nest = Nest(_plan(target, size), list(map(self._start, results)), rw)
        self.span, self.running[True] = self.nest.tile[target.dim], dict(zip(results, self.nest.carried))
        for member in body:
            self._emit_tile(member)
        for position, result in enumerate(results):
            self.nest.write(position, self.updated[result], None)
        totals = dict(zip(results, self.nest.close()))
        loop = self.nest.loops[0]
        rw.erase_dead(list(loop.body))

        move_all(chain.dependents[:-1], rw)
        finals: list[Op] = []
        for result in results:
            if result in self.repairs.of_result:
                finals.append(self._finish(result, totals, target))
                totals[result] = emit_cast(rw.after(finals[-1]), finals[-1].result, result.type)
            rw.replace_uses(result, totals[result])
        self._erase_unused(replaced)
        return FusedReductions(
            self.pieces[target.op], loop, [self.pieces[each.op] for each in chain.reductions], finals
        )

    def _erase_unused(self, ops: Sequence[Op]) -> None:
        """Handles move to the tiles."""
        operands: list[Value] = []
        for op in (op for op in reversed(ops) if op.parent is not None and op.is_dead):
            if op in self.pieces and self.pieces[op].parent is not None:
                self.rw.follow(op, self.pieces[op])
            operands += op.needs()
            self.rw.erase(op)
        self.rw.erase_dead(operands)

    def _start(self, result: Value) -> Value:
        """A repaired sum starts from 0, since its init must not be scaled."""
        init = _init_of(result)
        element = working_type(init.type.element)
        is_fit = is_zero(init) and init.type.element == element and init not in self.chain.sources
        if is_fit or result not in self.repairs.of_result:
            return init
        return emit_zeros(self.rw, extents(init), element)

    # In the loop

    def _row(self, value: Value, is_old: bool = False) -> Value:
        """The value as it follows from the running results."""
        known = self.running[is_old]
        if value in self.chain.sources and value not in known:
            assert value.producer is not None
            mapping = {needed: self._row(needed, is_old) for needed in value.producer.needs()}
            known |= zip(value.producer.results, self.nest.slicer.rw.clone(value.producer, mapping).results)
        return known.get(value, value)

    def _window(self, stream: Stream) -> Window:
        return Window(self.span if dim == stream.axis else span for dim, span in enumerate(Window.whole(stream.value)))

    def _tile(self, stream: Stream) -> Value:
        return self.tiles.get(stream) or self.nest.slicer.slice(stream.value, self._window(stream))

    def _emit_tile(self, member: Along) -> None:
        op, rw = member.op, self.nest.slicer.rw
        if isinstance(op, Structured):
            values = self._emit_structured(op, member)
        else:
            source, sizes = self._tile(member.operands()[0]), self._window(member.results()[0]).sizes
            if isinstance(op, ExpandShape):
                source = emit_expand(rw, source, op.groups, sizes)
            values = [emit_collapse(rw, source, op.groups) if isinstance(op, CollapseShape) else source]
        self.tiles |= zip(member.results(), values)
        for result, value in zip(op.results, values) if member.reduces else ():
            self.updated[result] = value
            if value.type.element != result.type.element:
                value = _emit_as(rw, whole(value), value, result.type.element, self._row).result
            self.running[False][result] = value

    def _emit_structured(self, op: Structured, member: Along) -> list[Value]:
        slicer, streams = self.nest.slicer, member.operands()
        operands = []
        for position, value in enumerate(op.operands):
            output = position - op.input_count
            if position in streams:
                operands.append(self._tile(streams[position]))
            elif is_overwritten(op, position):
                sizes = slicer.sizes(self._window(member.results()[output]))
                operands.append(emit_empty(slicer.rw, sizes, value.type.element))
            else:
                operands.append(self._row(value) if output < 0 else self._repaired(op.results[output]))
        inputs, outputs = operands[: op.input_count], operands[op.input_count :]
        is_widened = any(new.type.element != old.type.element for new, old in zip(outputs, op.outputs))
        captures = self.chain.sources_of(set(op.needs()).difference(op.operands))
        if is_widened or captures or any((member, inner) in self.repairs.stand_ins for inner in op.body):
            piece = self._with_stand_ins(op, member, inputs, outputs)
        else:
            piece = slicer.rw.add(op.copy_with(inputs=inputs, outputs=outputs))
        offsets = [self.span.offset if dim == member.dim else 0 for dim in range(op.loop_count)]
        remap_indices(piece, [Dim(dim) + offset for dim, offset in enumerate(offsets)], slicer.rw)
        self.pieces[op] = piece
        # A division by a sum comes after the loop, and leaves a copy here.
        is_copy = len(piece.maps) == 2 * piece.input_count == 2 and piece.body.yielded[0] is piece.body.arguments[0]
        return list(piece.inputs if is_copy and piece.maps[0] == piece.maps[1] else piece.results)

    def _repaired(self, result: Value) -> Value:
        """The partial result so far, as if it had been computed with the present stand-ins."""
        partial, repair = self.running[True][result], self.repairs.of_result.get(result)
        if repair is None or isinstance(repair.change.step, Scalar):
            return partial
        # While a sum is 0, the stand-ins are arbitrary, and the factor may be infinite.
        scaled = select(equals(whole(partial), 0), 0, _scaled(partial, _factor(repair.change.step, partial)))
        return emit_formula(self.nest.slicer.rw, scaled, partial, self._row).result

    def _with_stand_ins(self, op: Structured, member: Along, inputs: list[Value], outputs: list[Value]) -> Structured:
        rw, repairs = self.nest.slicer.rw, self.repairs
        captured = {value: self._row(value) for value in op.needs() if value not in op.operands}
        sums = [repairs.of_result[result].combiner for result in op.results if result in repairs.of_result]

        def compute(inside: Rewriter, elements: Sequence[Value]) -> list[Value]:
            mapping = captured | dict(zip(op.body.arguments, elements))
            for inner in op.body.inner_ops:
                if combiner := next((each for each in sums if each.op is inner), None):
                    mapping[inner.result] = _emit_update(inside, combiner, mapping)
                    continue
                copy = inside.clone(inner, mapping)
                for position, stand_in in repairs.stand_ins.get((member, inner), {}).items():
                    formula = stand_in(Read(copy.operands[position]))
                    rw.set_operand(copy, position, emit_scalar(rw.before(copy), formula, _as_it_is))
                mapping |= zip(inner.results, [_simplified(copy)] if isinstance(copy, Arith) else copy.results)
            return [mapping.get(value, value) for value in op.body.yielded]

        piece = emit_structured(rw, inputs, outputs, op.maps, op.iterators, compute)
        rw.set_attrs(piece, op.attrs)
        rw.erase_dead(piece.body.inner_ops)
        kept = [at for at, argument in enumerate(piece.body.arguments) if argument.uses or at >= len(inputs)]
        rw.update(piece, inputs=[inputs[at] for at in kept[: -len(outputs)]], maps=[op.maps[at] for at in kept])
        rw.set_values(piece.body, [piece.body.arguments[at] for at in kept])
        return piece

    # After the loop

    def _finish(self, result: Value, totals: dict[Value, Value], target: Along) -> Structured:
        """The op that turns a sum with the last stand-ins into the true one."""
        assert result.producer is not None
        rw, init, repair = self.rw.before(result.producer), _init_of(result), self.repairs.of_result[result]
        total = totals[result]
        factor = _factor(repair.change.last, total)
        formula = _scaled(total, factor)
        if repair.change.is_masked:
            formula = select(equals(whole(total), 0), 0, select(equals(factor, 0), 0, formula))
        if not bounds.at_most(1, length := loop_extents(target.op)[target.dim]):
            is_empty = rw.emit(lanewise("arith.cmpi", emit_value(rw, length), rw.constant(0), predicate="eq"))
            formula = select(Read(is_empty), 0, formula)
        if not is_zero(init):
            formula = call("arith.addf", whole(init), formula)
        return _emit_as(rw, formula, total, init.type.element, lambda value, _: totals.get(value, value))


def _emit_as(rw: Rewriter, formula: Formula, sums: Value, element: ScalarType, versions: Versions) -> Structured:
    """The formula in the place of `sums`, or beside them if they have a wider type."""
    dest = sums if sums.type.element == element else emit_empty(rw, extents(sums), element)
    return emit_formula(rw, as_float(formula, element), dest, versions)


def _init_of(result: Value) -> Value:
    assert isinstance(result.owner, Structured)
    return result.owner.outputs[result.index]


def _as_it_is(read: Read) -> Value:
    assert isinstance(read.source, Value)
    return read.source


def _factor(change: Formula, sums: Value) -> Formula:
    return tabulated(as_float(change, sums.type.element), extents(sums))


def _scaled(sums: Value, factor: Formula) -> Formula:
    return call("arith.mulf", whole(sums), factor)


def _simplified(op: Arith) -> Value:
    """The op's result, or the operand that a constant stand-in leaves it equal to."""
    known = simplify(op, [uniform_constant(value) or value for value in op.inputs])
    return known if isinstance(known, Value) else op.result


def _emit_update(rw: Rewriter, combiner: Combiner, mapping: dict[Value, Value]) -> Value:
    """The combiner in the type of its accumulator. Factors are cast one by one, so a matmul stays a contraction."""
    operands = [mapping.get(value, value) for value in combiner.op.inputs]
    element = max((value.type.element for value in operands), key=lambda each: each.width)

    def widened(value: Value) -> Value:
        product = value.producer
        if value.type.element != element and product and product.name == "arith.mulf":
            return rw.emit(lanewise(product.name, *(emit_float_cast(rw, each, element) for each in product.operands)))
        return emit_float_cast(rw, value, element)

    return rw.emit(lanewise(combiner.op.name, *map(widened, operands)))
