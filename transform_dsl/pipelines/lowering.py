"""A pipeline for `mlir-opt` that lowers scheduled code to the LLVM dialect."""

from __future__ import annotations

from pathlib import Path

_PASSES = (
    'transform-preload-library{transform-library-paths="{SCRIPT}"}',
    "canonicalize",
    "transform-interpreter{entry-point=decompose}",
    "canonicalize",  # but no cse, after which tensors that share a destination would be copied, or refused
    "convert-elementwise-to-linalg",
    "eliminate-empty-tensors",
    "transform-interpreter{entry-point=bufferize}",
    "canonicalize",
    "cse",
    "canonicalize",
    "buffer-results-to-out-params{hoist-static-allocs modify-public-functions}",
    "scf-forall-to-for",
    "func.func(buffer-loop-hoisting)",
    "buffer-deallocation-pipeline",
    "convert-bufferization-to-memref",
    # With the last tile of each loop split off, the masks of the whole tiles fold away.
    "scf-for-loop-peeling",
    "canonicalize",
    "convert-linalg-to-loops",
    "func.func(test-math-polynomial-approximation,lower-vector-multi-reduction,lower-vector-mask)",
    "func.func(convert-vector-to-scf{full-unroll},llvm-request-c-wrappers)",
    "expand-strided-metadata",
    "affine-expand-index-ops",
    "lower-affine",
    "canonicalize",
    "cse",
    "convert-scf-to-cf",
    "convert-vector-to-llvm{vector-contract-lowering=outerproduct}",
    "convert-math-to-llvm",
    "convert-math-to-libm",
    "convert-to-llvm",
    "reconcile-unrealized-casts",
)


def lowering_pipeline() -> str:
    """The value for `mlir-opt --pass-pipeline` that lowers a recipe's output to the LLVM dialect.

    A function @f becomes `_mlir_ciface_f`, which takes a memref descriptor for each tensor argument and then one for
    each tensor result. The pipeline names a transform script in this package, which `mlir-opt` must be able to read.
    """
    script = Path(__file__).resolve().with_suffix(".mlir")
    return f"builtin.module({','.join(_PASSES).replace('SCRIPT', str(script))})"
