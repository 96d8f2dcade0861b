"""Splitting reductions into partial results."""
