"""Runs programs as lowered by `transform-dsl passes`."""

import ctypes

import numpy as np

from support import real_mlir


def called(llvm_ir, inputs, like, function="f"):
    """The results, which have the shapes and dtypes of the arrays in `like`. Call it in a child process.

    A Python number in `inputs` is passed by value.
    """
    engine = real_mlir.jit(llvm_ir)
    results = [np.zeros(array.shape, array.dtype) for array in like]
    arrays = [it.copy() if isinstance(it, np.ndarray) else it for it in inputs]  # MLIR may write into its arguments
    arguments = [
        ctypes.byref(real_mlir.describe(it))
        if isinstance(it, np.ndarray)
        else np.ctypeslib.as_ctypes_type(it.dtype)(it.item())
        for it in (*arrays, *results)
    ]
    ctypes.CFUNCTYPE(None)(engine.get_function_address(f"_mlir_ciface_{function}"))(*arguments)
    return [array.view(np.uint8) & 1 == 1 if array.dtype == bool else array for array in results]
