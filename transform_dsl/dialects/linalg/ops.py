"""Structured ops. Generic and named ones are one class: maps, iterator kinds and a scalar body."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TypeGuard

from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.linalg.named import (
    DEFINITIONS,
    GENERIC,
    HAVE_BODIES,
    SHAPE_KEEPING,
    IteratorKind,
    loop_nest,
)
from transform_dsl.dialects.linalg.reading import ITERATORS, named_fields, read_custom, read_generic
from transform_dsl.dialects.linalg.rules import layout_of, verify_operand_kinds, verify_structured
from transform_dsl.dialects.shapes import verify_dims, verify_shape
from transform_dsl.ir import (
    INDEX,
    Attribute,
    Block,
    DenseArray,
    MemRefType,
    Op,
    SizeOf,
    TensorType,
    Type,
    Value,
    shape_of,
)
from transform_dsl.ir.affine import AffineMap, Const, Expr, inverse_permutation
from transform_dsl.ir.effects import SAFE, Effects, Traps
from transform_dsl.ir.fields import Role, op_name, operand, operands, prop, region
from transform_dsl.ir.requirements import Requirements, equal, in_bounds, same_sizes
from transform_dsl.syntax import GenericForm, Printer, Reader, TextOp, spellings

FILL, COPY, TRANSPOSE = "linalg.fill", "linalg.copy", "linalg.transpose"
_IMPLIED = frozenset(DEFINITIONS).difference(HAVE_BODIES)


class Structured(TextOp, names=[GENERIC, *DEFINITIONS]):
    """A perfect loop nest. There is a map and a body argument for each operand: inputs, then outputs.

    A named op holds the maps and body that its name stands for, so only the name sets it apart from a generic.
    On memrefs it writes its outputs in place, and has no results.
    """

    effects = Effects(Traps.IF_UNMET, reads=("inputs", "outputs"), writes=("outputs",))
    ends_with = "linalg.yield"

    name: str = op_name()
    inputs: Sequence[Value] = operands()
    outputs: Sequence[Value] = operands(TensorType | MemRefType, role=Role.DEST)
    maps: Sequence[AffineMap] = prop()
    iterators: Sequence[IteratorKind] = prop()
    body: Block = region()
    options: Sequence[tuple[str, Attribute]] = prop(default=())  # strides, dilations, cast, kind, ...

    @property
    def is_generic(self) -> bool:
        return self.name == GENERIC

    @property
    def has_implicit_body(self) -> bool:  # type: ignore[override]
        return self.name in _IMPLIED

    @property
    def input_count(self) -> int:
        return self.segments[0]

    @property
    def loop_count(self) -> int:
        return len(self.iterators)

    @property
    def reduction_dims(self) -> list[int]:
        return [dim for dim, kind in enumerate(self.iterators) if kind == "reduction"]

    @property
    def input_maps(self) -> Sequence[AffineMap]:
        return self.maps[: self.input_count]

    @property
    def output_maps(self) -> Sequence[AffineMap]:
        return self.maps[self.input_count :]

    @property
    def output_arguments(self) -> list[Value]:
        return self.body.arguments[self.input_count :]

    @property
    def index_ops(self) -> list[Index]:
        return [] if self.has_implicit_body else [op for op in self.find(Index) if op.enclosing(Structured) is self]

    def loop_sources(self) -> list[list[tuple[Value, int]]]:
        """For each loop, the operand dims that are indexed by just that loop, and so have its extent."""
        sources: list[list[tuple[Value, int]]] = [[] for _ in self.iterators]
        for value, indexing in zip(self.operands, self.maps):
            for dim, loop in enumerate(indexing.positions):
                if loop is not None:
                    sources[loop].append((value, dim))
        return sources

    @property
    def loop_shape(self) -> tuple[int | None, ...]:
        """The static extent of each loop, or None."""
        sizes = ([value.type.shape[dim] for value, dim in sources] for sources in self.loop_sources())
        return tuple(next((size for size in known if size is not None), None) for known in sizes)

    def loop_extents(self, size_of: SizeOf) -> list[Expr]:
        if self.is_static:
            return list(_static_extents(self.props["maps"], tuple([value.type for value in self.operands])))
        found: dict[int | None, Expr] = {}
        for value, indexing in zip(self.operands, self.maps):
            for dim, loop in enumerate(indexing.positions):
                if loop is not None and not isinstance(found.get(loop), Const):
                    size = size_of(value, dim)
                    if loop not in found or isinstance(size, Const):
                        found[loop] = size
        return [found[loop] for loop in range(self.loop_count)]

    @property
    def is_static(self) -> bool:
        return False not in [value.type.is_static for value in self.operands]

    @property
    def traps(self) -> Traps:
        # `requirements` tests the first and last iteration. That covers the others only if each index is a bare loop.
        is_plain = self.is_static or all(None not in indexing.positions for indexing in self.maps)
        return Traps.IF_UNMET if is_plain else Traps.MAYBE

    def requirements(self, size_of: SizeOf) -> Requirements:
        if self.is_static:
            return
        trips = tuple(self.loop_extents(size_of))
        for value, indexing in zip(self.operands, self.maps):
            for dim, loop in enumerate(indexing.positions):
                if loop is not None:
                    yield equal(trips[loop], size_of(value, dim), "its operands' sizes must agree")
                    continue
                for corner in ([0] * len(trips), [trip - 1 for trip in trips]):
                    yield from in_bounds(indexing.apply(corner)[dim], size_of(value, dim), unless_zero=trips)

    def as_generic(self, **changes: object) -> Structured:
        """As `copy_with`, but the copy is a linalg.generic."""
        return self.copy_with(name=GENERIC, options=(), **changes)

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        return cls.build(name, read_custom(reader, name))

    @classmethod
    def from_generic(cls, reader: Reader, form: GenericForm) -> Op:
        return cls.build(*read_generic(form))

    def print(self, printer: Printer) -> str:
        inputs, outputs = self.inputs, self.outputs
        operands = f" ins({printer.typed_values(inputs)})" if inputs else ""
        operands += f" outs({printer.typed_values(outputs)})" if outputs else ""
        results = printer.arrow_types(self)
        if self.is_generic:
            traits = f"{spellings.INDEXING_MAPS.entry(printer, self.maps)}, {ITERATORS.entry(printer, self.iterators)}"
            attrs = printer.dictionary(self, keyword="attrs = ")
            return f" {{{traits}}}{operands}{attrs} {printer.region(self.body, label=True)}{results}"
        if self.name in SHAPE_KEEPING:
            layout = "".join(
                f" {key} = {list(dims.values)}" for key, dims in layout_of(self) if isinstance(dims, DenseArray)
            )
            text = f"{operands}{layout}{printer.dictionary(self)}"
            if self.name not in HAVE_BODIES:
                return text
            body = printer.region(self.body)
            return f"{text} ({printer.arguments(self.body.arguments)}) {body}"
        options = dict(self.options)
        head = f" kind={printer.attribute(options.pop('kind'))}" if "kind" in options else ""
        ranks = tuple([value.type.rank for value in self.operands])
        if self.name == "linalg.contract" or self.maps != loop_nest(self.name, ranks, tuple(self.options)).maps:
            head += f" {spellings.INDEXING_MAPS.entry(printer, self.maps)}"
        return f"{head}{printer.dictionary(self, printer.entries(options.items()))}{operands}{results}"

    def verify(self) -> None:
        verify_structured(self)


@lru_cache(maxsize=1024)
def _static_extents(maps: Sequence[AffineMap], types: Sequence[Type]) -> list[Expr]:
    sizes = {
        loop: size for indexing, type in zip(maps, types) for loop, size in zip(indexing.positions, type.static_shape)
    }
    return [Const(sizes[loop]) for loop in range(maps[0].dim_count)]


class Index(TextOp, name="linalg.index"):
    verify_reads_context = True
    effects = SAFE
    syntax = "{dim}{attrs} : {result.type}"

    dim: int = prop(spellings.Int("dim"))

    def infer_types(self) -> Sequence[Type]:
        return [INDEX]

    def verify(self) -> None:
        owner = self.parent_op
        if not isinstance(owner, Structured):
            raise self.invalid("must be directly inside a linalg op's body", "move it there")
        verify_dims(self, "dim", [self.dim], owner.loop_count)


class Softmax(TextOp, name="linalg.softmax"):
    effects = Effects(Traps.IF_UNMET, reads=("source",), writes=("dest",))
    syntax = "{attrs} dimension({dim}) ins({source} : {source.type}) outs({dest} : {dest.type}){results}"

    source: Value = operand(TensorType | MemRefType)
    dest: Value = operand(TensorType | MemRefType, role=Role.DEST)
    dim: int = prop(spellings.Int("dimension"))

    def requirements(self, size_of: SizeOf) -> Requirements:
        return same_sizes(shape_of(self.source, size_of), shape_of(self.dest, size_of))

    def verify(self) -> None:
        verify_operand_kinds(self)
        verify_shape(self, self.dest.type, self.source.type.shape, exact=False)
        verify_dims(self, "dimension", [self.dim], self.source.type.rank)


def is_fill(op: object) -> TypeGuard[Structured]:
    return isinstance(op, Structured) and op.name == FILL


def empty_body(operands: Sequence[Value]) -> Block:
    """A block with a scalar argument for each operand."""
    return Block(value.type.element for value in operands)


def _moving(name: str, source: Value, dest: Value, source_map: AffineMap) -> Structured:
    body, rank = empty_body([source, dest]), dest.type.rank
    body.insert(Yield("linalg.yield", body.arguments[:1]))
    return Structured(name, [source], [dest], [source_map, AffineMap.identity(rank)], ["parallel"] * rank, body)


def fill(value: Value, dest: Value) -> Structured:
    return _moving(FILL, value, dest, AffineMap(dest.type.rank, ()))


def copy(source: Value, dest: Value) -> Structured:
    return _moving(COPY, source, dest, AffineMap.identity(dest.type.rank))


def transpose(source: Value, dest: Value, permutation: Sequence[int]) -> Structured:
    """Dim i of the result is dim `permutation[i]` of the source."""
    return _moving(TRANSPOSE, source, dest, AffineMap.projection(len(permutation), inverse_permutation(permutation)))


def named_op(
    name: str, inputs: Sequence[Value], outputs: Sequence[Value], options: Iterable[tuple[str, Attribute]] = ()
) -> Structured:
    """The op with the maps and body that its name stands for. That rules out linalg.map and linalg.reduce.

    `options` are its MLIR attributes: `strides` and `dilations` (`Dense`), `cast` and `kind` (`Opaque`),
    `indexing_maps` (a tuple), `permutation` and `dimensions` (`DenseArray`). Raises `BadInput` if MLIR has no such op.
    """
    return Structured(name, **named_fields(name, inputs, outputs, dict(options)))
