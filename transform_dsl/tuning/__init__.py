"""Timing compiled recipes, and searching their parameters."""
