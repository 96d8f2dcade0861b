"""Rewriting the transfers that MLIR 22 lowers wrongly, or not at all."""

from __future__ import annotations

from transform_dsl.analysis.symbolic import extents
from transform_dsl.dialects.vector import Mask, TransferRead, TransferWrite
from transform_dsl.ir import AffineMap
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.reshapes import emit_collapse, emit_expand, groups_keeping
from transform_dsl.transforms.common.sizes import emit_value
from transform_dsl.transforms.common.tensors import emit_cast
from transform_dsl.transforms.vectorize.access import access_of, emit_write
from transform_dsl.transforms.vectorize.views import stores_bits


def make_lowerable(op: TransferRead | TransferWrite, rw: Rewriter) -> None:
    if isinstance(op, TransferWrite):
        op = _without_gaps(op, rw)
    _spread_bits(op, rw)


def _without_gaps(op: TransferWrite, rw: Rewriter) -> TransferWrite:
    """Give a unit vector dim to each tensor dim that a masked write skips. MLIR would misshape the mask."""
    access = access_of(op) if op.mask else None
    if access is None or list(access.dims) != sorted(access.dims):
        return op
    dims = tuple(range(access.dims[0], access.dims[-1] + 1))
    if dims == access.dims:
        return op
    operands = list(op.operands)
    write = emit_write(rw.before(op), op.value, access._replace(dims=dims, shape=tuple(map(access.lanes, dims))))
    rw.replace(op, write)
    rw.erase_dead(operands)
    assert isinstance(write, TransferWrite)
    return write


def _spread_bits(op: TransferRead | TransferWrite, rw: Rewriter) -> None:
    """Transfer i1 lanes as a column. MLIR moves a row as packed bits, though a tensor has a byte for each element."""
    field, base = ("source", op.source) if isinstance(op, TransferRead) else ("dest", op.dest)
    rank = base.type.rank
    if not stores_bits(base) or rank - 1 not in op.map.positions or isinstance(op.parent_op, Mask):
        return
    rw, groups = rw.before(op), groups_keeping(range(rank), rank + 1)
    column = emit_expand(rw, base, groups, [*extents(base), 1])
    indices, layout = [*op.indices, emit_value(rw, 0)], AffineMap(rank + 1, op.map.results)
    result = rw.emit(op.copy_with(**{field: column}, indices=indices, map=layout))
    rw.replace(op, [result if field == "source" else emit_cast(rw, emit_collapse(rw, result, groups), base.type)])
