"""Turning small ops into vector ops, and keeping their values in registers."""
