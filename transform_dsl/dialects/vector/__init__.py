"""The vector dialect."""

from transform_dsl.dialects.vector.lanes import (
    Broadcast,
    Extract,
    ExtractStridedSlice,
    FromElements,
    Insert,
    InsertStridedSlice,
    ShapeCast,
    Shuffle,
    Step,
    ToElements,
    Transpose,
)
from transform_dsl.dialects.vector.masks import ConstantMask, CreateMask, Mask, Maskable
from transform_dsl.dialects.vector.memory import Load, MaskedLoad, MaskedStore, Store, TypeCast
from transform_dsl.dialects.vector.reductions import Contract, MultiReduction, OuterProduct, Reduction
from transform_dsl.dialects.vector.transfers import Gather, Scatter, Transfer, TransferRead, TransferWrite

__all__ = [
    "Broadcast", "ConstantMask", "Contract", "CreateMask", "Extract", "ExtractStridedSlice", "FromElements",
    "Gather", "Insert", "InsertStridedSlice", "Load", "Mask", "Maskable", "MaskedLoad", "MaskedStore",
    "MultiReduction", "OuterProduct", "Reduction", "Scatter", "ShapeCast", "Shuffle", "Step", "Store", "ToElements",
    "Transfer", "TransferRead", "TransferWrite", "Transpose", "TypeCast",
]  # fmt: skip
