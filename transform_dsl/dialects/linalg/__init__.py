"""The linalg dialect."""

# isort: skip_file

from transform_dsl.dialects.linalg.named import GENERIC, IteratorKind
from transform_dsl.dialects.linalg.ops import (
    COPY, FILL, TRANSPOSE, Index, Softmax, Structured, copy, empty_body, fill, is_fill, named_op, transpose,
)  # fmt: skip
from transform_dsl.dialects.linalg.packing import Pack, Relayout, Unpack
from transform_dsl.dialects.linalg.winograd import WinogradTransform

__all__ = [
    "COPY", "FILL", "GENERIC", "TRANSPOSE", "Index", "IteratorKind", "Pack", "Relayout", "Softmax", "Structured",
    "Unpack", "WinogradTransform", "copy", "empty_body", "fill", "is_fill", "named_op", "transpose",
]  # fmt: skip
