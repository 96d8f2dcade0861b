"""The memref dialect."""

from transform_dsl.dialects.memref.accesses import AtomicRMW, Copy, GenericAtomicRMW, Load, Prefetch, Store
from transform_dsl.dialects.memref.allocation import Alloc, AllocaScope, Dealloc, GetGlobal, Global, Realloc
from transform_dsl.dialects.memref.views import (
    AlignedPointer,
    AssumeAlignment,
    Cast,
    CollapseShape,
    DimOf,
    ExpandShape,
    ExtractStridedMetadata,
    Rank,
    ReinterpretCast,
    Reshape,
    SubView,
    Transpose,
    View,
)  # fmt: skip

__all__ = [
    "AlignedPointer", "Alloc", "AllocaScope", "AssumeAlignment", "AtomicRMW", "Cast", "CollapseShape", "Copy",
    "Dealloc", "DimOf", "ExpandShape", "ExtractStridedMetadata", "GenericAtomicRMW", "GetGlobal", "Global", "Load",
    "Prefetch", "Rank", "Realloc", "ReinterpretCast", "Reshape", "Store", "SubView", "Transpose", "View",
]  # fmt: skip
