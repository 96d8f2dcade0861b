"""Scalar expressions, and what z3 can prove or refute about them."""
