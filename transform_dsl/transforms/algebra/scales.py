"""Folding a scale and a shift for each channel, such as a batch norm, into a layer's constant weights and its bias."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from transform_dsl.analysis.contraction import is_elementwise, match_product
from transform_dsl.analysis.matchers import is_from_constants
from transform_dsl.analysis.speculation import can_speculate
from transform_dsl.analysis.symbolic import extents
from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.linalg import Structured
from transform_dsl.errors import Refused
from transform_dsl.ir import F32, F64, ZERO, AffineMap, Dim, Expr, Op, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.cleanup.uniform import emit_element, uniform_element
from transform_dsl.transforms.common.bodies import emit_structured
from transform_dsl.transforms.common.tensors import emit_empty, emit_empty_like

ERROR_GROWTH = 512  # in roundings; a large mean that the shift cancels takes digits with it

_SHIFTS = ("arith.addf", "arith.subf")
_SCALES = ("arith.mulf", "arith.divf", "arith.negf")


class _Stage(NamedTuple):
    """An elementwise op whose body starts by scaling and shifting the layer's result."""

    op: Structured
    source: Value  # the body's argument for that result
    chain: Sequence[Op]  # each takes the result of the one before
    constants: dict[Value, tuple[Value, AffineMap]]  # for arguments of the body: a tensor, indexed by the layer's loops

    @property
    def is_whole(self) -> bool:
        """Whether nothing else is left of the op."""
        same_layout = self.op.maps[self.source.index] == self.op.maps[-1]
        is_yielded = list(self.op.body.yielded) == [self.chain[-1].result]
        return same_layout and is_yielded and all(map(can_speculate, self.op.body.inner_ops))

    @property
    def scales(self) -> bool:
        return any(link.name in _SCALES or self.negates(link) for link in self.chain)

    def negates(self, link: Op) -> bool:
        """Whether it subtracts the layer's result from a constant."""
        return link.name == "arith.subf" and link.operands[1] in (self.source, *(each.result for each in self.chain))


def fold_scales(op: Structured, rw: Rewriter) -> int:
    """Gives the number of elementwise ops that were folded, wholly or in part."""
    element = op.operands[-1].type.element
    if not op.results or not op.reduction_dims or match_product(op) is None or op.maps[2].projected_dims is None:
        raise Refused(f"{op.name} is not a plain sum of products of tensors", op, "aim at a contraction or convolution")
    refusal = f"no input of {op.name} is a constant whose channels are scaled by constants in its result's only user"
    fix = "run `fold_constants` first, or give 'optional: true'"
    for position in (1, 0):
        weights, indexing = op.inputs[position], op.maps[position]
        if indexing.projected_dims is None or not is_from_constants(weights):
            continue
        channels = [loop for loop in indexing.projected_dims if loop not in op.reduction_dims]
        stages = _stages(op, channels)
        if not any(stage.scales for stage in stages):
            continue
        if element not in (F32, F64) or weights.type.element != element:
            cause = f"{op.name} sums in {element} with weights in {weights.type.element}, which scaling could spoil"
            raise Refused(cause, op, "only f32 and f64 layers can be folded; leave the scale to `fuse_elementwise`")
        _fold(op, position, channels, stages, rw)
        return len(stages)
    raise Refused(refusal, op, fix)


def _stages(layer: Structured, channels: Collection[int]) -> list[_Stage]:
    stages: list[_Stage] = []
    value = layer.result
    while len(value.uses) == 1 and (stage := _stage(layer, value, channels)):
        stages.append(stage)
        if not stage.is_whole or stage.op.result.type != value.type:
            break
        value = stage.op.result
    return stages


def _stage(layer: Structured, value: Value, channels: Collection[int]) -> _Stage | None:
    (op,) = value.users
    if not isinstance(op, Structured) or not is_elementwise(op) or op.parent is not layer.parent:
        return None
    if value not in op.inputs or not op.maps[position := list(op.inputs).index(value)].is_permutation:
        return None
    loops: list[Expr] = [ZERO] * op.loop_count
    for own, index, size in zip(op.maps[position].projected_dims or (), layer.maps[2].results, value.type.shape):
        loops[own] = ZERO if size == 1 else index
    constants = {}
    for argument, operand, indexing in zip(op.body.arguments, op.inputs, op.input_maps):
        by_layer = AffineMap(layer.loop_count, tuple(indexing.apply(loops)))
        if by_layer.dims <= set(channels) and is_from_constants(operand):
            constants[argument] = operand, by_layer
    known = set(constants)
    for inner in op.body.inner_ops:
        if isinstance(inner, Arith) and can_speculate(inner):
            outer = (each for each in inner.operands if each.block is not op.body)
            if {*known, *filter(is_from_constants, outer)}.issuperset(inner.operands):
                known.add(inner.result)
    chain: list[Op] = []
    source = current = op.body.arguments[position]
    while len(current.uses) == 1 and (user := next(iter(current.users))).name in (*_SHIFTS, *_SCALES):
        others = [each for each in user.operands if each is not current]
        is_constant = all(each in known if each.block is op.body else is_from_constants(each) for each in others)
        if not is_constant or user.parent is not op.body or (user.name == "arith.divf" and user.operands[1] is current):
            break
        chain.append(user)
        current = user.result
    return _Stage(op, source, chain, constants) if chain else None


def _fold(op: Structured, position: int, channels: Sequence[int], stages: Sequence[_Stage], rw: Rewriter) -> None:
    """The layer moves down to the last stage, since the constants of the stages may be computed between them."""
    rw, weights, init = rw.before(stages[-1].op), op.inputs[position], op.outputs[0]
    weight_loops, output_loops = op.maps[position].projected_dims or (), op.maps[2].projected_dims or ()
    sizes = dict(zip(weight_loops, extents(weights)))
    bias, bias_map = _bias(op, channels, rw)
    by_channel = AffineMap.projection(op.loop_count, channels)
    for stage in stages:
        if stage.scales:
            dest = emit_empty_like(rw, op.inputs[position])
            weights = _emit_stage(rw, stage, (weights, op.maps[position]), dest, weight_loops, shifts=False)
        dest = emit_empty(rw, [sizes[loop] for loop in channels], init.type.element)
        bias, bias_map = _emit_stage(rw, stage, (bias, bias_map), dest, channels, shifts=True), by_channel
    rank, dest = len(output_loops), emit_empty_like(rw, init)
    maps = [_over(by_channel, output_loops), AffineMap.identity(rank)]
    start = emit_structured(rw, [bias], [dest], maps, ["parallel"] * rank, lambda _, elements: elements[:1])
    folded = rw.clone(op)
    rw.set_operand(folded, position, weights)
    rw.set_operand(folded, 2, start.result)
    unused = [operand for each in (op, *(stage.op for stage in stages)) for operand in each.operands]
    rw.replace(op, folded)
    for stage in stages:
        if stage.is_whole and stage.op.result.type == folded.result.type:
            rw.replace(stage.op, [folded.result])
        else:
            rw.replace_uses(stage.chain[-1].result, stage.source)
            rw.erase_dead([stage.chain[-1]])
    rw.erase_dead(unused)


def _bias(op: Structured, channels: Collection[int], rw: Rewriter) -> tuple[Value, AffineMap]:
    """What the init is a broadcast of, indexed by the layer's loops."""
    (init,), source = op.outputs, op.outputs[0].producer
    if (element := uniform_element(init)) is not None and element.type == init.type.element:
        return emit_element(rw, element), AffineMap(op.loop_count, ())
    if isinstance(source, Structured) and is_elementwise(source) and len(source.operands) == 2:
        indices = dict(zip(source.maps[1].projected_dims or (), op.maps[2].results))
        indexing = AffineMap(op.loop_count, tuple(source.maps[0].apply([indices[i] for i in range(len(indices))])))
        if list(source.body.yielded) == [source.body.arguments[0]] and indexing.dims <= set(channels):
            return source.inputs[0], indexing
    cause = f"the init of {op.name} is not a fill, nor a broadcast of one number for each channel"
    raise Refused(cause, op, "leave the scale to `fuse_elementwise`")


def _over(indexing: AffineMap, loops: Sequence[int]) -> AffineMap:
    """A map over the layer's loops, for an op that has just these."""
    renamed = [Dim(loops.index(loop)) if loop in loops else ZERO for loop in range(indexing.dim_count)]
    return AffineMap(len(loops), tuple(indexing.apply(renamed)))


def _emit_stage(
    rw: Rewriter, stage: _Stage, source: tuple[Value, AffineMap], dest: Value, loops: Sequence[int], shifts: bool
) -> Value:
    """The stage's chain, applied to the source. Without `shifts`, only its scales are."""

    def compute(inside: Rewriter, elements: Sequence[Value]) -> list[Value]:
        values = dict(zip([stage.source, *stage.constants], elements))

        def copied(value: Value) -> Value:
            if value not in values and value.block is stage.op.body and value.producer:
                operands = {each: copied(each) for each in value.producer.operands}
                values[value] = inside.clone(value.producer, operands).result
            return values.get(value, value)

        current = stage.source
        for link in stage.chain:
            if shifts or link.name in _SCALES:
                copied(link.result)
            elif stage.negates(link):
                values[link.result] = inside.emit(Arith("arith.negf", [values[current]], current.type))
            else:
                values[link.result] = values[current]
            current = link.result
        return [values[current]]

    inputs, maps = zip(source, *stage.constants.values())
    maps = (*(_over(indexing, loops) for indexing in maps), AffineMap.identity(len(loops)))
    return emit_structured(rw, inputs, [dest], maps, ["parallel"] * len(loops), compute).result
