"""`td.build`: making a small payload by tracing a Python function, for users who have no MLIR file."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, SupportsFloat, SupportsIndex

from transform_dsl.analysis.symbolic import SizeLike, extent, extents
from transform_dsl.dialects.arith import constant, lanewise
from transform_dsl.dialects.builtin import Module, Yield
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.linalg import IteratorKind, fill, named_op
from transform_dsl.dialects.scalar_ops import op_for
from transform_dsl.errors import BadInput, require_type
from transform_dsl.ir import AffineMap, Block, Const, Dense, Dim, FunctionType, Scalar, ScalarType, TensorType, Value
from transform_dsl.ir.checker import check
from transform_dsl.ir.types import BF16, F16, F32, F64, I8, I16, I32, I64
from transform_dsl.rewrite import Rewriter
from transform_dsl.syntax.limits import MAX_RANK
from transform_dsl.transforms.common.bodies import emit_structured
from transform_dsl.transforms.common.tensors import emit_empty, emit_pad

_DTYPES = {type.name: type for type in (BF16, F16, F32, F64, I8, I16, I32, I64)}
_NAMED_PRODUCTS = {"ab,bc->ac": "linalg.matmul", "abc,acd->abd": "linalg.batch_matmul", "ab,b->a": "linalg.matvec"}

# NumPy's name of each function, and its name in the table of scalar ops.
_FUNCTIONS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "power": "powf", "absolute": "abs"}
_FUNCTIONS |= {"maximum": "max_signed", "minimum": "min_signed"}
_FUNCTIONS |= {name: name for name in ("exp", "log", "log1p", "sqrt", "tanh", "sin", "cos", "floor", "ceil")}


@dataclass(frozen=True)
class Tensor:
    """A tensor in the function being built."""

    value: Value
    rw: Rewriter

    @property
    def shape(self) -> tuple[int | None, ...]:
        return self.value.type.shape

    def __matmul__(self, other: Tensor) -> Tensor:
        _require_tensors(other)
        ranks = len(self.shape), len(other.shape)
        return einsum({(3, 3): "bmk,bkn->bmn", (2, 1): "mk,k->m"}.get(ranks, "mk,kn->mn"), self, other)


def _require_tensors(*operands: object) -> None:
    for operand in operands or [None]:
        require_type(operand, Tensor, "a traced tensor", "use the tensors inside a function that is given to td.build")


def _operator(name: str, reflected: bool = False) -> Callable[[Element, Element | float], Element]:
    return lambda self, other: self.call(name, *((other, self) if reflected else (self, other)))


@dataclass(frozen=True, eq=False)
class Element:
    """One element, inside `elementwise`. Arithmetic operators and NumPy's ufuncs work on it."""

    value: Value
    rw: Rewriter

    def call(self, name: str, *operands: Element | float) -> Element:
        type = self.value.type.element
        op = op_for(_FUNCTIONS.get(name, ""), type)
        if op is None or (name == "divide" and not type.is_float):  # NumPy's quotient of integers is a float
            raise BadInput(f"an elementwise function cannot use {name} on {type}", fix=f"use {', '.join(_FUNCTIONS)}")
        return Element(self.rw.emit(lanewise(op.name, *(_scalar(self.rw, x, type) for x in operands))), self.rw)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Element | float, **options: object) -> Element:
        if options:
            raise BadInput(f"an elementwise function cannot pass {min(options)}= to {ufunc.__name__}", fix="remove it")
        if method != "__call__":
            raise BadInput(f"an elementwise function cannot use {ufunc.__name__}.{method}", fix="reduce with einsum")
        return -self if ufunc.__name__ == "negative" else self.call(ufunc.__name__, *operands)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)

    def __neg__(self) -> Element:
        return self * -1

    def __abs__(self) -> Element:
        return self.call("absolute", self)

    def __bool__(self) -> bool:
        raise BadInput("an elementwise function cannot branch on an element", fix="use numpy.maximum or numpy.minimum")

    def __eq__(self, other: object) -> bool:
        return bool(self)

    __lt__ = __le__ = __gt__ = __ge__ = __eq__


def _scalar(rw: Rewriter, operand: Element | float, type: ScalarType) -> Value:
    if isinstance(operand, Element):
        return operand.value
    if not isinstance(operand, SupportsFloat) or getattr(operand, "ndim", 0) > 0:
        cause = f"an elementwise function works on its arguments and on numbers, not on {operand.__class__.__name__}"
        raise BadInput(cause, fix="pass each tensor to elementwise as an operand, and return one element")
    if not type.is_float and not (operand % 1 == 0 and Scalar.of(operand, type).value == operand):
        raise BadInput(f"{operand} is not an {type}", fix="use an integer that fits, or build with another dtype")
    return rw.emit(constant(operand, type))


def _is_count(number: object, least: int = 0) -> bool:
    return isinstance(number, SupportsIndex) and least <= operator.index(number) < 1 << 63


def build(
    function: Callable[..., Tensor | tuple[Tensor, ...]], *shapes: Sequence[int | None], dtype: str = "f32"
) -> Module:
    """A module whose function `@f` is `function`, traced on tensors of the given shapes. None is a dynamic size."""
    if dtype not in _DTYPES:
        raise BadInput(f"'{dtype}' is not a dtype", fix=f"use one of {', '.join(_DTYPES)}")
    for shape in shapes:
        require_type(shape, tuple | list, "a shape", "give a tuple of sizes for each argument, as in (64,) or x.shape")
        if len(shape) > MAX_RANK or not all(size is None or _is_count(size) for size in shape):
            fix = f"give at most {MAX_RANK} sizes, each a whole number from 0 up, or None if it is dynamic"
            raise BadInput(f"{tuple(shape)} is not a shape", fix=fix)
    body = Block(TensorType(tuple(shape), _DTYPES[dtype]) for shape in shapes)
    rw = Rewriter().at_end(body)
    returned = function(*(Tensor(argument, rw) for argument in body.arguments))
    results = returned if isinstance(returned, tuple) else (returned,)
    _require_tensors(*results)
    values = [result.value for result in results]
    rw.add(Yield("func.return", values))
    signature = FunctionType(tuple(v.type for v in body.arguments), tuple(v.type for v in values))
    module = Module(Block())
    module.body.insert(Func("f", signature, body))
    check(module)
    return module


def _zeros(like: Tensor, sizes: Sequence[SizeLike]) -> Value:
    rw, element = like.rw, like.value.type.element
    return rw.emit(fill(rw.emit(constant(0, element)), emit_empty(rw, sizes, element)))


def _generic(
    inputs: Sequence[Tensor],
    output: Value,
    maps: Sequence[AffineMap],
    iterators: Sequence[IteratorKind],
    compute: Callable[..., Element | float],
) -> Tensor:
    def body(inside: Rewriter, arguments: Sequence[Value]) -> list[Value]:
        computed = compute(*(Element(argument, inside) for argument in arguments))
        return [_scalar(inside, computed, output.type.element)]

    rw, operands = inputs[0].rw, [each.value for each in inputs]
    return Tensor(emit_structured(rw, operands, [output], maps, iterators, body).result, rw)


def einsum(subscripts: str, *operands: Tensor) -> Tensor:
    """A sum of products, as in `einsum("mk,kn->mn", a, b)`. Its loops are the result's letters, then the others."""
    _require_tensors(*operands)
    spec, fix = subscripts.replace(" ", ""), "write one letter for each dim, as in 'mk,kn->mn'"
    if not re.fullmatch(r"[a-zA-Z,]*->[a-zA-Z]*", spec):
        raise BadInput(f"cannot read the subscripts '{subscripts}'", fix=fix)
    *terms, result = re.split(",|->", spec)
    if [len(term) for term in terms] != [len(operand.shape) for operand in operands]:
        raise BadInput(f"'{subscripts}' does not fit the shapes {[operand.shape for operand in operands]}", fix=fix)
    sizes = {letter: size for term, x in zip(terms, operands) for letter, size in zip(term, extents(x.value))}
    if len(set(result)) != len(result) or not set(result) <= sizes.keys():
        raise BadInput(f"the result of '{subscripts}' repeats a letter, or has one that no operand has", fix=fix)
    first, output = operands[0], _zeros(operands[0], [sizes[letter] for letter in result])
    renaming = {ord(letter): ord("a") + index for index, letter in enumerate(sizes)}
    if name := _NAMED_PRODUCTS.get(spec.translate(renaming)):
        return Tensor(first.rw.emit(named_op(name, [operand.value for operand in operands], [output])), first.rw)
    loops = list(dict.fromkeys([*result, *sizes]))
    maps = [AffineMap.projection(len(loops), map(loops.index, term)) for term in (*terms, result)]
    kinds: list[IteratorKind] = ["parallel" if letter in result else "reduction" for letter in loops]
    return _generic(operands, output, maps, kinds, lambda *xs: xs[-1] + reduce(operator.mul, xs[:-1]))


def elementwise(function: Callable[..., Element | float], *operands: Tensor) -> Tensor:
    """`function` of each element, as one `linalg.generic`. Operands broadcast as in NumPy."""
    _require_tensors(*operands)
    rank = max(len(operand.shape) for operand in operands)
    sizes: list[SizeLike] = [Const(1)] * rank
    for operand in operands:
        for loop, size in enumerate(extents(operand.value), rank - len(operand.shape)):
            sizes[loop] = sizes[loop] if size == Const(1) else size

    def broadcast(shape: Sequence[int | None]) -> AffineMap:
        loops = enumerate(shape, rank - len(shape))
        return AffineMap(rank, tuple(Const(0) if n == 1 and sizes[i] != Const(1) else Dim(i) for i, n in loops))

    output = emit_empty(operands[0].rw, sizes, operands[0].value.type.element)
    maps = [*(broadcast(operand.shape) for operand in operands), AffineMap.identity(rank)]
    return _generic(operands, output, maps, ["parallel"] * rank, lambda *xs: function(*xs[:-1]))


def conv2d(image: Tensor, filter: Tensor, *, stride: int = 1, dilation: int = 1, padding: int = 0) -> Tensor:
    """An NHWC image convolved with an HWCF filter. The image is first padded with `padding` zeros on each side."""
    _require_tensors(image, filter)
    job = f"conv2d of the shapes {image.shape} and {filter.shape} with {stride=}, {dilation=}, {padding=}"
    if (len(image.shape), len(filter.shape)) != (4, 4):
        raise BadInput(f"{job} needs tensors of rank 4", fix="give an NHWC image and an HWCF filter")
    if not (_is_count(stride, 1) and _is_count(dilation, 1) and _is_count(padding)):
        raise BadInput(f"{job} has an invalid option", fix="give one integer each: 1 or more, or for padding 0 or more")
    rw, source = image.rw, image.value
    if padding:
        margins = [0, padding, padding, 0]
        source = emit_pad(rw, source, margins, margins, rw.emit(constant(0, source.type.element))).result
    reach = [(extent(filter.value, dim) - 1) * dilation + 1 for dim in (0, 1)]
    spatial = [(extent(source, dim + 1) - reach[dim]) // stride + 1 for dim in (0, 1)]
    if any(isinstance(size, Const) and size.value < 1 for size in spatial):
        raise BadInput(f"{job} has a filter larger than the image", fix="give an NHWC image and an HWCF filter, or pad")
    output = _zeros(image, [extent(source, 0), *spatial, extent(filter.value, 3)])
    pair = TensorType((2,), I64)
    options = [
        (key, Dense.splat_of(Scalar.of(n, I64), pair)) for key, n in (("dilations", dilation), ("strides", stride))
    ]
    return Tensor(rw.emit(named_op("linalg.conv_2d_nhwc_hwcf", [source, filter.value], [output], options)), rw)
