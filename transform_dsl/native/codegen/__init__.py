"""Writes a function as LLVM IR text, in one pass. `entry.generate` is the way in. It needs no llvmlite."""
