"""Helpers that emit IR, shared by every family of transforms."""
