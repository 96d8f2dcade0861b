"""Types. Each has a `shape` and an `element`, so scalars need no special case."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, cast

from transform_dsl.errors import Bug

Shape = tuple[int | None, ...]  # None is a dynamic size


class Type:
    __slots__ = ()

    shape: Shape
    element: ScalarType

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return None not in self.shape

    @property
    def static_shape(self) -> tuple[int, ...]:
        if None in self.shape:
            raise Bug(f"{self} has a dynamic size")
        return cast("tuple[int, ...]", self.shape)

    def with_element(self, element: ScalarType) -> Type:
        return element


@dataclass(frozen=True)
class ScalarType(Type):
    name: str
    kind: Literal["float", "integer", "index"]
    width: int

    def __post_init__(self) -> None:
        self.__dict__.update(shape=(), element=self)

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def byte_size(self) -> int:
        """Bytes that one element takes in memory: the next power of two."""
        return 1 << ((self.width + 7) // 8 - 1).bit_length()

    def __str__(self) -> str:
        return self.name


def integer(width: int) -> ScalarType:
    return ScalarType(f"i{width}", "integer", width)


INDEX = ScalarType("index", "index", 64)
I1, I8, I16, I32, I64 = map(integer, (1, 8, 16, 32, 64))
F16, F32, F64 = (ScalarType(f"f{width}", "float", width) for width in (16, 32, 64))
BF16 = ScalarType("bf16", "float", 16)


@lru_cache(maxsize=1024)
def _shaped(shape: Shape, element: str) -> str:
    return "".join("?x" if size is None else f"{size}x" for size in shape) + element


@dataclass(frozen=True, slots=True)
class TensorType(Type):
    shape: Shape
    element: ScalarType
    encoding: str | None = None

    def with_element(self, element: ScalarType) -> TensorType:
        return TensorType(self.shape, element, self.encoding)

    def __str__(self) -> str:
        return f"tensor<{_shaped(self.shape, self.element.name)}{f', {self.encoding}' if self.encoding else ''}>"


@dataclass(frozen=True, slots=True)
class VectorType(Type):
    shape: tuple[int, ...]
    element: ScalarType

    def with_element(self, element: ScalarType) -> VectorType:
        return VectorType(self.shape, element)

    def __str__(self) -> str:
        return f"vector<{_shaped(self.shape, self.element.name)}>"


@dataclass(frozen=True, slots=True)
class FunctionType:
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]

    def __str__(self) -> str:
        results = ", ".join(map(str, self.results))
        return f"({', '.join(map(str, self.inputs))}) -> {results if len(self.results) == 1 else f'({results})'}"


def tensor_type(sizes: Iterable[object], element: ScalarType) -> TensorType:
    """The tensor type whose static sizes are the ints among `sizes`."""
    return TensorType(tuple(size if isinstance(size, int) else None for size in sizes), element)
