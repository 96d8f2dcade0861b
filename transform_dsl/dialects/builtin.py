"""Modules, and the terminators that hand values to the enclosing op."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.ir import Block, Op, Value
from transform_dsl.ir.fields import op_name, operands, prop, region


class Module(Op, name="builtin.module"):
    """Functions and nested modules. `str(module)` is its MLIR text."""

    is_pinned = is_isolated = True

    body: Block = region()
    symbol: str | None = prop(default=None)


class Yield(Op, names=["func.return", "linalg.yield", "scf.yield", "tensor.yield", "vector.yield"]):
    is_terminator = True

    name: str = op_name()
    values: Sequence[Value] = operands(default=())
