from transform_dsl.dialects.linalg import named_op

__all__ = ["named_op"]
