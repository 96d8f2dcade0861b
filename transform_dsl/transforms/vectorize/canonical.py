"""The clean-ups of vector ops."""

from transform_dsl.rewrite import Patterns

VECTOR_CANONICAL = Patterns()
