"""Cutting ops into tiles, and reshaping the loops around them."""
