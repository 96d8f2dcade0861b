"""The meaning of each op. Importing this package registers the rules."""

from transform_dsl.execute.rules import (
    control,
    gathers,
    indexing,
    packing,
    scalars,
    structured,
    tensors,
    transfers,
    vectors,
)

__all__ = ["control", "gathers", "indexing", "packing", "scalars", "structured", "tensors", "transfers", "vectors"]
