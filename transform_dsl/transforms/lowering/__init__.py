"""Lowering vector ops to simpler ones."""
