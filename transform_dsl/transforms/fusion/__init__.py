"""Fusing ops into loops, and into each other."""
