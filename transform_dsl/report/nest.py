"""The IR as a compact loop nest: loops, trip counts, tile shapes, layouts and handles, but no index arithmetic."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from transform_dsl.analysis.bounds import known_value, upper_bound
from transform_dsl.analysis.symbolic import SizeLike, extents, loop_extents, size_of
from transform_dsl.analysis.work import trip_counts
from transform_dsl.dialects import tensor, vector
from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import Call, Func, functions
from transform_dsl.dialects.interfaces import Carrying, Counted
from transform_dsl.dialects.linalg import GENERIC, Pack, Softmax, Structured, Unpack
from transform_dsl.dialects.scf import If
from transform_dsl.ir import Block, Op, Value, VectorType

_BODY_OPS_SHOWN = 6


class Line(NamedTuple):
    depth: int
    text: str
    handles: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "  " * self.depth + self.text + (f"  <- {', '.join(self.handles)}" if self.handles else "")


def size_text(size: SizeLike) -> str:
    """`8`, or `<=8` for a ragged tile, or `?`."""
    if (known := known_value(size)) is not None:
        return str(known)
    return "?" if (bound := upper_bound(size)) is None else f"<={bound}"


def shape_text(value: Value) -> str:
    return "x".join(map(size_text, extents(value))) or "scalar"


def describe(op: Op, dim_names: Sequence[str | None] = ()) -> str | None:
    """One line for a call, or for an op that computes or copies a whole tensor; None for other ops."""
    match op:
        case Structured():
            loops = zip(dim_names or [None] * op.loop_count, map(size_text, loop_extents(op)), op.iterators)
            dims = ", ".join(_dim_text(*loop) for loop in loops)
            return f"{op.name} [{dims}]" + (_body_text(op) if op.name == GENERIC else "")
        case Pack() | Unpack():
            tiles = "x".join(map(size_text, op.tiles))
            padded = ", padded" * (isinstance(op, Pack) and op.padding is not None)
            shapes = f"{shape_text(op.source)} -> {shape_text(op.dest)}"
            return f"{op.name} {shapes} (tiles {tiles} on dims {list(op.tiled_dims)}{padded})"
        case tensor.Pad():
            return f"{op.name} {shape_text(op.source)} -> {shape_text(op.result)}"
        case Softmax():
            return f"{op.name} {shape_text(op.source)} along dim {op.dim}"
        case tensor.Concat() | tensor.Generate():
            return f"{op.name} {shape_text(op.result)}"
        case Call():
            return f"call @{op.callee}"
    return None


def _dim_text(name: str | None, size: str, iterator: str) -> str:
    label = f"{name}{'' if size.startswith('<') else '='}" if name else ""
    return f"{label}{size}{' reduced' * (iterator == 'reduction')}"


def _body_text(op: Structured) -> str:
    words = [inner.scalar.word for inner in op.body if isinstance(inner, Arith)]
    more = f" and {len(words) - _BODY_OPS_SHOWN} more" if len(words) > _BODY_OPS_SHOWN else ""
    return f" {{{' '.join(words[:_BODY_OPS_SHOWN]) or 'copy'}{more}}}"


def _loop_text(loop: Counted) -> str:
    limits, inits = loop.loop_ranges(size_of), loop.inits if isinstance(loop, Carrying) else ()
    ranges = ", ".join(f"{size_text(low)}..{size_text(high)} step {size_text(step)}" for low, high, step in limits)
    trips = " x ".join("?" if count is None else str(count) for count in trip_counts(loop))
    held = Counter(str(value.type) for value in inits if isinstance(value.type, VectorType))
    keeps = f", keeps {_counted(held)}" if held else ""
    return f"{loop.name.removeprefix('scf.')} {ranges} ({trips} trips{keeps})"


def _vector_text(op: Op) -> str | None:
    """A short name for a vector op that reads, writes or computes; None for other ops."""
    if isinstance(op, vector.Mask):
        inner = _vector_text(op.masked) if op.masked else None
        return inner and f"masked {inner}"
    if isinstance(op, vector.TransferRead | vector.TransferWrite):
        lanes = op.result if isinstance(op, vector.TransferRead) else op.value
        return f"{'masked ' * (op.mask is not None)}{op.name.removeprefix('vector.transfer_')} {shape_text(lanes)}"
    word = op.name.partition(".")[2]
    if isinstance(op, vector.Contract | vector.OuterProduct):
        return f"{word} {shape_text(op.lhs)} by {shape_text(op.rhs)}"
    if isinstance(op, vector.MultiReduction | vector.Reduction | vector.Transpose):
        return f"{word} {shape_text(op.source)}"
    if isinstance(op, Arith | vector.Gather) and isinstance(op.result.type, VectorType):
        return f"{word} {shape_text(op.result)}"
    return None


def _counted(counts: Counter[str]) -> str:
    return ", ".join(text if count == 1 else f"{count} x {text}" for text, count in counts.items())


class _Nest:
    def __init__(self, handles: Mapping[str, Iterable[Op]], dim_names: Mapping[Op, Sequence[str | None]]) -> None:
        self.dim_names = dim_names
        self.labels: dict[Op, tuple[str, ...]] = {}
        for name, ops in handles.items():
            for op in ops:
                self.labels[op] = (*self.labels.get(op, ()), name)

    def line(self, depth: int, text: str, *ops: Op) -> Line:
        return Line(depth, text, tuple(dict.fromkeys(name for op in ops for name in self.labels.get(op, ()))))

    def function(self, function: Func) -> Iterator[Line]:
        types = ", ".join(str(type).removeprefix("tensor<").removesuffix(">") for type in function.signature.inputs)
        yield self.line(0, f"@{function.qualified_name}({types})", function)
        if function.body:
            yield from self.block(function.body, 1)

    def block(self, block: Block, depth: int) -> Iterator[Line]:
        run: dict[Op, str] = {}  # vector ops in a row share a line
        for op in block:
            if text := _vector_text(op):
                run[op] = text
                continue
            lines = list(self.op(op, depth))
            if run and (lines or op.is_terminator):
                members = (inner for outer in run for inner in outer.walk())
                yield self.line(depth, f"vector: {_counted(Counter(run.values()))}", *members)
                run = {}
            yield from lines

    def op(self, op: Op, depth: int) -> Iterator[Line]:
        if isinstance(op, Counted | If):
            for index, block in enumerate(op.regions):
                yield self.line(depth, ("if", "else")[index] if isinstance(op, If) else _loop_text(op), op)
                yield from self.block(block, depth + 1)
        elif text := describe(op, self.dim_names.get(op, ())):
            yield self.line(depth, text, *op.walk())
        elif op in self.labels or isinstance(op, tensor.Insert):
            yield self.line(depth, op.name, op)


def loop_nest(
    module: Module, handles: Mapping[str, Iterable[Op]], dim_names: Mapping[Op, Sequence[str | None]]
) -> list[Line]:
    nest = _Nest(handles, dim_names)
    return [line for function in functions(module) for line in nest.function(function)]
