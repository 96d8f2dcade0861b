"""A maker writes some ops: `maker(writer, source)` gives the new values, or nothing if the source does not suit it.

The first maker of a program gets None as its source. To add a kind of op, write a maker and list it in a theme.
"""
