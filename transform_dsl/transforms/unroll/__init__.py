"""Unrolling loops and vector ops, and hoisting what a loop need not repeat."""
