"""The affine dialect."""

from transform_dsl.dialects.affine.accesses import Load, Prefetch, Store, VectorLoad, VectorStore
from transform_dsl.dialects.affine.arithmetic import Affine, Delinearize, Linearize
from transform_dsl.dialects.affine.control import For, If, Parallel

__all__ = [
    "Affine", "Delinearize", "For", "If", "Linearize", "Load", "Parallel", "Prefetch", "Store", "VectorLoad",
    "VectorStore",
]  # fmt: skip
