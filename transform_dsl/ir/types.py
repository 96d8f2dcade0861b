"""Types. Each has a `shape` and an `element`, so scalars need no special case."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from transform_dsl.errors import Bug
from transform_dsl.ir.affine import AffineMap, Binary, Const, Dim, Expr, Symbol
from transform_dsl.ir.interning import Interned

Shape = tuple[int | None, ...]  # None is a dynamic size


class Type(Interned):
    __slots__ = ("element", "is_static", "rank", "shape", "text")

    shape: Shape
    element: ScalarType
    rank: int
    is_static: bool
    text: str  # as MLIR writes it

    def _derive(self) -> None:
        self.shape = tuple(size if size is None else int(size) for size in self.shape)
        self.rank, self.is_static, self.text = len(self.shape), None not in self.shape, self._spelled()

    def _spelled(self) -> str:
        return "".join("?x" if size is None else f"{size}x" for size in self.shape) + self.element.name

    def __str__(self) -> str:
        return self.text

    @property
    def static_shape(self) -> tuple[int, ...]:
        if not self.is_static:
            raise Bug(f"{self} has a dynamic size")
        return self.shape  # type: ignore[return-value]

    def with_element(self, element: ScalarType) -> Type:
        return element


class ScalarType(Type):
    __slots__ = ("byte_size", "is_float", "kind", "name", "width")
    __match_args__ = ("name", "kind", "width")

    name: str
    kind: Literal["float", "integer", "index"]
    width: int
    is_float: bool
    byte_size: int  # what one element takes in memory: the next power of two

    def __new__(cls, name: str, kind: Literal["float", "integer", "index"], width: int) -> Self:
        return cls.lasting(name, kind, width)

    def _derive(self) -> None:
        self.shape, self.element, self.is_float = (), self, self.kind == "float"
        self.byte_size = 1 << ((self.width + 7) // 8 - 1).bit_length()
        super()._derive()


def integer(width: int) -> ScalarType:
    return ScalarType(f"i{width}", "integer", width)


INDEX = ScalarType("index", "index", 64)
I1, I8, I16, I32, I64 = map(integer, (1, 8, 16, 32, 64))
F16, F32, F64 = (ScalarType(f"f{width}", "float", width) for width in (16, 32, 64))
BF16 = ScalarType("bf16", "float", 16)


class TensorType(Type):
    __slots__ = ("encoding",)
    __match_args__ = ("shape", "element", "encoding")

    encoding: str | None

    def __new__(cls, shape: Shape, element: ScalarType, encoding: str | None = None) -> Self:
        return cls.lasting(shape, element, encoding)

    def with_element(self, element: ScalarType) -> TensorType:
        return TensorType(self.shape, element, self.encoding)

    def _spelled(self) -> str:
        return f"tensor<{super()._spelled()}{f', {self.encoding}' if self.encoding else ''}>"


class VectorType(Type):
    __slots__ = ()
    __match_args__ = ("shape", "element")

    shape: tuple[int, ...]

    def __new__(cls, shape: tuple[int, ...], element: ScalarType) -> Self:
        return cls.lasting(shape, element)

    def with_element(self, element: ScalarType) -> VectorType:
        return VectorType(self.shape, element)

    def _spelled(self) -> str:
        return f"vector<{super()._spelled()}>"


@dataclass(frozen=True, slots=True)
class Strided:
    """The layout that puts an item at `offset + sum(index * stride)`, counted in items. None is dynamic."""

    strides: Shape
    offset: int | None = 0

    @staticmethod
    def row_major(shape: Sequence[int | None]) -> Strided:
        strides: list[int | None] = [1] * len(shape)
        for dim in reversed(range(1, len(shape))):
            strides[dim - 1] = static_product(strides[dim], shape[dim])
        return Strided(tuple(strides))

    def __str__(self) -> str:
        *strides, offset = ("?" if entry is None else str(entry) for entry in (*self.strides, self.offset))
        return f"strided<[{', '.join(strides)}]{'' if self.offset == 0 else f', offset: {offset}'}>"


def static_product(first: int | None, second: int | None) -> int | None:
    return 0 if 0 in (first, second) else None if first is None or second is None else first * second


class MemRefType(Type):
    """A view of memory. Its items are scalars, or with `lanes`, vectors of that shape. `element` is always a scalar."""

    __slots__ = ("item", "lanes", "layout", "space", "strided")
    __match_args__ = ("shape", "element", "layout", "space", "lanes")

    layout: Strided | AffineMap | None  # as written; None is the identity, which is row-major from offset 0
    space: str | None  # the memory space, as MLIR writes it
    lanes: tuple[int, ...] | None
    item: Type  # what a load gives
    strided: Strided | None  # the layout as strides and an offset, unless it is a map that has none

    def __new__(
        cls,
        shape: Shape,
        element: ScalarType,
        layout: Strided | AffineMap | None = None,
        space: str | None = None,
        lanes: tuple[int, ...] | None = None,
    ) -> Self:
        is_identity = isinstance(layout, AffineMap) and layout.is_identity and not layout.symbol_count
        return cls.lasting(shape, element, None if is_identity else layout, space, lanes)

    def _derive(self) -> None:
        layout = self.layout
        self.item = self.element if self.lanes is None else VectorType(self.lanes, self.element)
        self.strided = _strides_of(layout) if isinstance(layout, AffineMap) else layout or Strided.row_major(self.shape)
        super()._derive()

    @property
    def is_contiguous(self) -> bool:
        """Whether the type says that its items follow one another in row-major order, from any offset."""
        if self.layout is None or self.strided is None:
            return self.layout is None
        strides = zip(self.shape, self.strided.strides, Strided.row_major(self.shape).strides)
        return all(size == 1 or (own is not None and own == packed) for size, own, packed in strides)

    def with_element(self, element: ScalarType) -> MemRefType:
        return MemRefType(self.shape, element, self.layout, self.space, self.lanes)

    def _spelled(self) -> str:
        items = super()._spelled().removesuffix(self.element.name) + self.item.text
        return f"memref<{', '.join(str(part) for part in (items, self.layout, self.space) if part)}>"


def _strides_of(layout: AffineMap) -> Strided | None:
    """The strides of a map with one result that is linear in its dims. A symbol makes a stride dynamic."""
    if len(layout.results) != 1 or not _is_linear(address := layout.results[0]):
        return None

    def at(unit: Expr | None) -> Expr:
        return address.substitute(lambda leaf: leaf if isinstance(leaf, Symbol) else Const(leaf is unit))

    entries = [*(at(Dim(dim)) - at(None) for dim in range(layout.dim_count)), at(None)]
    *strides, offset = (entry.value if isinstance(entry, Const) else None for entry in entries)
    return Strided(tuple(strides), offset)


def _is_linear(expr: Expr) -> bool:
    if not (isinstance(expr, Binary) and expr.dims):
        return True
    return expr.operator in ("+", "*") and _is_linear(expr.left) and _is_linear(expr.right)


@dataclass(frozen=True, slots=True)
class FunctionType:
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]

    def __str__(self) -> str:
        results = ", ".join(map(str, self.results))
        return f"({', '.join(map(str, self.inputs))}) -> {results if len(self.results) == 1 else f'({results})'}"


def tensor_type(sizes: Iterable[object], element: ScalarType) -> TensorType:
    """The tensor type whose static sizes are the ints among `sizes`."""
    return TensorType(tuple([size if isinstance(size, int) else None for size in sizes]), element)
