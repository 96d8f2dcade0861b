"""One declaration per op. Importing this package registers them all."""

from transform_dsl.dialects import (
    affine,
    arith,
    bufferization,
    builtin,
    func,
    linalg,
    memref,
    misc,
    scf,
    tensor,
    tm_tensor,
    vector,
)  # fmt: skip

__all__ = [
    "affine", "arith", "bufferization", "builtin", "func", "linalg", "memref", "misc", "scf", "tensor", "tm_tensor",
    "vector",
]  # fmt: skip
