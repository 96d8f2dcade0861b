"""The meaning of each op. Importing this package registers the rules."""

from transform_dsl.execute.rules import control, indexing, packing, scalars, structured, tensors, transfers, vectors

__all__ = ["control", "indexing", "packing", "scalars", "structured", "tensors", "transfers", "vectors"]
