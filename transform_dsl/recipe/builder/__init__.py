"""Recipes written in Python."""
