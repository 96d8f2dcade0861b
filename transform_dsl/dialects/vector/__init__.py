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
from transform_dsl.dialects.vector.reductions import Contract, MultiReduction, OuterProduct, Reduction
from transform_dsl.dialects.vector.transfers import Gather, Transfer, TransferRead, TransferWrite

__all__ = [
    "Broadcast", "ConstantMask", "Contract", "CreateMask", "Extract", "ExtractStridedSlice", "FromElements",
    "Gather", "Insert", "InsertStridedSlice", "Mask", "Maskable", "MultiReduction", "OuterProduct", "Reduction",
    "ShapeCast", "Shuffle", "Step", "ToElements", "Transfer", "TransferRead", "TransferWrite", "Transpose",
]  # fmt: skip
