"""The in-memory IR. It knows no dialect."""

from transform_dsl.ir.affine import ONE, ZERO, AffineMap, Binary, Const, Dim, Expr, Symbol, inverse_permutation
from transform_dsl.ir.attributes import (
    UNIT,
    Attribute,
    Dense,
    DenseArray,
    Dictionary,
    IntegerSet,
    Opaque,
    Scalar,
    SymbolRef,
)
from transform_dsl.ir.core import Block, Op, Size, SizeOf, Value, shape_of
from transform_dsl.ir.fields import Role
from transform_dsl.ir.types import (
    BF16,
    F16,
    F32,
    F64,
    I1,
    I8,
    I16,
    I32,
    I64,
    INDEX,
    FunctionType,
    MemRefType,
    ScalarType,
    Shape,
    Strided,
    TensorType,
    Type,
    VectorType,
    integer,
    tensor_type,
)
from transform_dsl.ir.uses import Use

__all__ = [
    "BF16", "F16", "F32", "F64", "I1", "I8", "I16", "I32", "I64", "INDEX", "ONE", "UNIT", "ZERO",
    "AffineMap", "Attribute", "Binary", "Block", "Const", "Dense", "DenseArray", "Dictionary", "Dim", "Expr",
    "FunctionType", "IntegerSet", "MemRefType", "Op", "Opaque", "Role", "Scalar", "ScalarType", "Shape", "Size",
    "SizeOf", "Strided", "Symbol", "SymbolRef", "TensorType", "Type", "Use", "Value", "VectorType", "integer",
    "inverse_permutation", "shape_of", "tensor_type",
]  # fmt: skip
