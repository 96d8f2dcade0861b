"""Writing a structured op as scalar loops over tensors."""

from __future__ import annotations

from transform_dsl.analysis.symbolic import Term, loop_extents
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.scf import For
from transform_dsl.dialects.tensor import Extract, Insert
from transform_dsl.errors import Refused
from transform_dsl.ir import AffineMap, ScalarType, Value, VectorType
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.loops import close_nest, open_nest
from transform_dsl.transforms.common.sizes import emit_value


def to_loops(op: Structured, rw: Rewriter) -> list[For]:
    """One loop for each of the op's, outermost first, around its body."""
    if any(isinstance(value.type, VectorType) for value in op.operands):
        raise Refused(f"{op.name} has a vector operand", op, "leave this op out of the target")
    rw = rw.before(op)
    loops, rw, outputs = open_nest(rw, [(0, emit_value(rw, extent), 1) for extent in loop_extents(op)], op.outputs)

    def place(indexing: AffineMap) -> list[Value]:
        return [emit_value(rw, index) for index in indexing.apply([Term(loop.induction) for loop in loops])]

    for argument, value, indexing in zip(op.body.arguments, [*op.inputs, *outputs], op.maps):
        if argument.uses:
            is_scalar = isinstance(value.type, ScalarType)
            rw.replace_uses(argument, value if is_scalar else rw.emit(Extract(value, place(indexing))))
    for index in op.index_ops:
        rw.replace(index, [loops[index.dim].induction])
    elements = rw.inline(op.body, op.body.arguments)
    updated = [rw.emit(Insert(x, out, place(indexing))) for x, out, indexing in zip(elements, outputs, op.output_maps)]
    rw.replace(op, close_nest(rw, loops, updated))
    return loops
