"""Making named linalg ops. `named_table` and `formulas` say what each name stands for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.linalg_text import named_fields
from transform_dsl.ir import Attribute, Block, Value


def named_op(
    name: str,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    options: Iterable[tuple[str, Attribute]] = (),
    body: Block | None = None,
) -> Structured:
    """The op with the maps and body that its name stands for; linalg.map and linalg.reduce need a `body`.

    `options` are its MLIR attributes: `strides` and `dilations` (`Dense`), `cast` and `kind` (`Opaque`),
    `indexing_maps` (a tuple), `permutation` and `dimensions` (`DenseArray`). Raises `BadInput` if MLIR has no such op.
    """
    return Structured(name, **named_fields(name, inputs, outputs, dict(options), body))
