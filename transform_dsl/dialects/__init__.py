"""One declaration per op. Importing this package registers them all."""

from transform_dsl.dialects import affine, arith, builtin, func, linalg, misc, scf, tensor, vector

__all__ = ["affine", "arith", "builtin", "func", "linalg", "misc", "scf", "tensor", "vector"]
