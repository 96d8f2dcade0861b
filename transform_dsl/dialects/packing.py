from transform_dsl.dialects.linalg import Pack, Relayout, Unpack

__all__ = ["Pack", "Relayout", "Unpack"]
