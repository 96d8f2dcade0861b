"""Lifts a function on memrefs to tensors, behind the same signature.

Each memref that is no view becomes a chain of tensors, which the loops and branches that write it carry.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from operator import or_

from transform_dsl.analysis.aliases import is_memref, root_of, stored_to
from transform_dsl.analysis.symbolic import extents
from transform_dsl.dialects import bufferization, linalg, memref, scf, tensor, vector
from transform_dsl.dialects.arith import Constant
from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.interfaces import Alias
from transform_dsl.ir import Block, Dense, MemRefType, Op, TensorType, Value
from transform_dsl.rewrite import Patterns, Rewriter, apply_patterns
from transform_dsl.transforms.buffers.accesses import lower_access
from transform_dsl.transforms.buffers.contents import Contents, tensor_type_of
from transform_dsl.transforms.buffers.control import lower_control
from transform_dsl.transforms.buffers.legality import UPDATED_IN_PLACE, check_liftable, is_constant
from transform_dsl.transforms.cleanup.control import branches_that_agree
from transform_dsl.transforms.cleanup.dce import UNUSED_RESULTS
from transform_dsl.transforms.common.sizes import emit_value
from transform_dsl.transforms.common.tensors import emit_cast
from transform_dsl.transforms.tiling.forall_to_for import forall_to_for

_BOUNDARY = (bufferization.ToTensor, bufferization.Materialize, memref.DimOf, memref.Rank, Alias, Yield)
_FORWARDED = Patterns(branches_that_agree, UNUSED_RESULTS)


def to_tensors(function: Func, rw: Rewriter) -> int:
    """Gives how many ops worked on memrefs. A function that has them only at its boundary stays as it is."""
    count = sum(any(map(is_memref, op.operands)) and not isinstance(op, _BOUNDARY) for op in function.walk())
    if count:
        with rw.transaction():
            _lower(function, rw)
            check_liftable(function)
            _Lifter(function, rw).run()
            apply_patterns(function, UNUSED_RESULTS, rw)
    return count


def _lower(function: Func, rw: Rewriter) -> None:
    """Leave only the ops that have a counterpart on tensors, and one memref for each global."""
    globals_: dict[str, memref.GetGlobal] = {}
    for op in function.walk()[1:]:
        if op.parent is None:
            continue
        if isinstance(op, memref.GetGlobal):
            if globals_.setdefault(op.global_name, op) is op:
                rw.at_start(function.regions[0]).add(op)
            else:
                rw.replace(op, globals_[op.global_name])
        elif isinstance(op, memref.Copy):
            rw.replace(op, rw.before(op).add(linalg.copy(op.source, op.target)))
        elif isinstance(op, bufferization.Clone):
            rw.replace(op, [_emit_clone(op, rw.before(op))])
        elif not isinstance(op, vector.Scatter) or op.has_effects:
            lower_access(op, rw)
        if op.parent is not None and op.regions:
            lower_control(op, rw)
    apply_patterns(function, _FORWARDED, rw)  # bufferization leaves loops that carry a memref unchanged
    for loop in filter(_written_roots, function.find(scf.Forall)):
        rw.note("its iterations now run in order; 'tile' with 'loop: forall' makes a parallel loop", loop)
        forall_to_for(loop, rw)


def _emit_clone(op: bufferization.Clone, rw: Rewriter) -> Value:
    type = op.type
    if type.layout and type.strided and None in (type.strided.offset, *type.strided.strides):
        type = MemRefType(type.shape, type.element, None, type.space, type.lanes)
    sizes = [emit_value(rw, size) for size, static in zip(extents(op.source), type.shape) if static is None]
    copy = rw.emit(memref.Alloc("memref.alloc", type, sizes))
    rw.add(linalg.copy(op.source, copy))
    return copy if type == op.type else rw.emit(memref.Cast(copy, op.type, "memref.cast"))


def _written_roots(op: Op) -> list[Value]:
    """Those from outside the op that it, or an op in it, writes."""
    roots = dict.fromkeys(root_of(value) for inner in op.walk() for value in stored_to(inner))
    return [root for root in roots if not root.is_defined_in(op)]


def _origins(block: Block, sources: Mapping[Value, int]) -> dict[Value, int]:
    """For each result in the block, the union of the bits of the `sources` that it is computed from."""
    found: dict[Value, int] = {}
    for op in block:
        bits = reduce(or_, (found.get(value, 0) for value in op.needs()), 0)
        found |= {result: sources.get(result, bits) for result in op.results}
    return found


class _Lifter:
    """A root is visible if others can reach its memory: it is an argument or a global, or it is returned."""

    def __init__(self, function: Func, rw: Rewriter) -> None:
        self.body, self.rw, self.contents = function.regions[0], rw, Contents()
        self.returned = {root_of(value) for value in self.body.yielded if is_memref(value)}
        self.written = {root_of(value): None for op in function.walk() for value in stored_to(op)}
        self.opened: dict[Value, Value] = {}  # the tensor that was read from each visible root

    def run(self) -> None:
        ops, top = list(self.body), self.rw.at_start(self.body)
        for argument in filter(is_memref, self.body.arguments):
            self._open(argument, top)
        for op in ops:
            self._lift(op)
        self._write_back(self.rw.at_end(self.body))

    def _write_back(self, rw: Rewriter) -> None:
        """MLIR's bufferization does not see that a write-back overwrites the tensor that was read from that memref.

        So a tensor that later steps might leave in that memory is written back earlier, or else is copied first.
        """
        roots = [root for root in self.opened if root in self.written]
        origins = _origins(self.body, {self.opened[root]: 1 << place for place, root in enumerate(roots)})
        finals = [self.contents.of_root[root] for root in roots]
        order = sorted(range(len(roots)), key=lambda place: -(origins[finals[place]] | 1 << place).bit_count())
        overwritten = 0

        def kept(value: Value) -> Value:
            is_at_risk = isinstance(value.type, TensorType) and origins.get(value, 0) & overwritten
            return rw.emit(bufferization.AllocTensor(value.type, copy=value)) if is_at_risk else value

        for place in order:
            finals[place] = kept(finals[place])
            overwritten |= 1 << place
        rw.update(self.body.terminator, values=[kept(value) for value in self.body.yielded])
        for place in order:
            rw.add(bufferization.Materialize(finals[place], roots[place], writable=True))

    def _open(self, root: Value, rw: Rewriter) -> None:
        read = bufferization.ToTensor(root, tensor_type_of(root), restrict=True, writable=root in self.written)
        self.opened[root] = self.contents.of_root[root] = rw.emit(read)
        read.result.hint = root.hint and f"{root.hint}_tensor"

    def _lift_block(self, block: Block) -> None:
        for op in list(block):
            self._lift(op)

    def _lift(self, op: Op) -> None:
        rw, read = self.rw.before(op), self.contents.read
        if isinstance(op, scf.For | scf.While):
            self._lift_loop(op)
        elif isinstance(op, scf.If):
            self._lift_branch(op)
        elif not op.regions and not any(map(is_memref, (*op.operands, *op.results))):
            return
        elif op.results and is_memref(op.results[0]):
            self._define(op, rw)
        elif isinstance(op, memref.Load):
            rw.replace(op, rw.add(tensor.Extract(read(op.memref, rw), op.indices)))
        elif isinstance(op, memref.Store):
            insert = rw.add(tensor.Insert(op.value, read(op.memref, rw), op.indices))
            self.contents.write(op.memref, insert.result, rw)
            rw.replace(op, [], insert)
        elif isinstance(op, memref.DimOf):
            rw.replace(op, rw.add(tensor.DimOf(read(op.source, rw), op.index)))
        elif isinstance(op, memref.Rank):
            rw.replace(op, [rw.constant(op.source.type.rank)])
        elif isinstance(op, bufferization.ToTensor):
            rw.replace(op, [emit_cast(rw, read(op.source, rw), op.type)])
        elif isinstance(op, bufferization.Materialize):
            self.contents.write(op.dest, rw.emit(linalg.copy(op.source, read(op.dest, rw))), rw)
            rw.erase(op)
        elif isinstance(op, memref.Dealloc):
            rw.erase(op)
        else:
            self._lift_in_place(op)

    def _define(self, op: Op, rw: Rewriter) -> None:
        """The op stays until nothing uses it."""
        root, type = op.result, tensor_type_of(op.result)
        if isinstance(op, Alias):
            return
        if (
            isinstance(op, memref.GetGlobal)
            and is_constant(op)
            and (found := op.resolve())
            and isinstance(found.initial, Dense)
        ):
            self.contents.of_root[root] = rw.emit(Constant(found.initial))
        elif isinstance(op, memref.GetGlobal) or root in self.returned:
            self._open(root, self.rw.after(op))
        elif isinstance(op, memref.Alloc):
            self.contents.of_root[root] = rw.emit(tensor.Empty(type, op.dynamic_sizes))
        else:
            self.contents.of_root[root] = emit_cast(rw, op.operands[0], type)

    def _lift_in_place(self, op: Op) -> None:
        """The op takes tensors in place of its memrefs, and gains a result for each that it wrote."""
        mask = op.parent_op if isinstance(op.parent_op, vector.Mask) else None
        before, after = self.rw.before(mask or op), self.rw.after(mask or op)
        for value in filter(is_memref, op.captures()):  # so that slices are cut outside the body
            self.contents.read(value, before)
        for block in op.regions:
            self._lift_block(block)
        if not isinstance(op, UPDATED_IN_PLACE):
            return
        written = op.memrefs_written
        for position, value in enumerate(op.operands):
            if is_memref(value):
                self.rw.set_operand(op, position, self.contents.read(value, before))
        for value in written:
            result = self.rw.add_value(op, tensor_type_of(value))
            if mask:
                self.rw.append_operands(mask.body.terminator, [result])
                result = self.rw.add_value(mask, result.type)
            self.contents.write(value, result, after)

    def _lift_loop(self, loop: scf.For | scf.While) -> None:
        roots, tensors = _written_roots(loop), self.contents.of_root
        self.rw.append_operands(loop, [tensors[root] for root in roots])
        for block in loop.regions:
            tensors |= {root: self.rw.add_value(block, tensors[root].type) for root in roots}
            self._lift_block(block)
            self.rw.append_operands(block.terminator, [tensors[root] for root in roots])
        tensors |= {root: self.rw.add_value(loop, tensors[root].type) for root in roots}

    def _lift_branch(self, branch: scf.If) -> None:
        tensors = self.contents.of_root
        before = {root: tensors[root] for root in _written_roots(branch)}
        if before and branch.otherwise is None:
            self.rw.update(branch, otherwise=Block())
            self.rw.at_end(branch.regions[1]).add(Yield("scf.yield"))
        for block in branch.regions:
            self._lift_block(block)
            self.rw.append_operands(block.terminator, [tensors[root] for root in before])
            tensors |= before
        tensors |= {root: self.rw.add_value(branch, old.type) for root, old in before.items()}
