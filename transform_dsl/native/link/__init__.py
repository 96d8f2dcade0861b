"""Compiles LLVM IR to an object file, and loads one into this process."""
