"""Clean-ups of structured ops that only move data."""

from __future__ import annotations

from transform_dsl.dialects import linalg
from transform_dsl.dialects.linalg import COPY, TRANSPOSE, Structured
from transform_dsl.ir import inverse_permutation
from transform_dsl.rewrite import Outcome, Patterns, Rewriter
from transform_dsl.transforms.common.tensors import emit_cast


def identity_move(op: Structured, rw: Rewriter) -> Outcome:
    """Remove an op whose results equal its operands. A linalg.copy into another tensor is deliberate, and stays."""
    if (body := op.body).first is not body.last or op.reduction_dims or not op.results:
        return None
    sources = []
    for yielded, output, indexing in zip(op.body.yielded, op.outputs, op.output_maps):
        if yielded.owner is not op.body or op.maps[yielded.index] != indexing or not indexing.is_permutation:
            return None
        source = op.operands[yielded.index]
        if type(source.type) is not type(output.type) or (op.name == COPY and source is not output):
            return None
        sources.append(source)
    return [emit_cast(rw, source, result.type) for source, result in zip(sources, op.results)]


def transpose_of_transpose(op: Structured, rw: Rewriter) -> Outcome:
    first = op.operands[0].owner if op.name == TRANSPOSE else None
    if not isinstance(first, Structured) or first.name != TRANSPOSE:
        return None
    loops = first.maps[0].after(op.maps[0]).projected_dims
    if loops is None:
        return None
    return rw.add(linalg.transpose(first.inputs[0], op.outputs[0], inverse_permutation(loops)))


MOVES = Patterns(identity_move, transpose_of_transpose)
