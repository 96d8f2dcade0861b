"""Schedules for contractions of narrow numbers, which the back end turns into dot-product instructions."""

from __future__ import annotations

from typing import NamedTuple

from transform_dsl.ir import ScalarType
from transform_dsl.proposing.draft import Draft, flow
from transform_dsl.proposing.layers import Layer, kinds_of_layer
from transform_dsl.proposing.processor import Processor

_GROUPED = {("i8", "i32"), ("i16", "i32"), ("bf16", "f32")}
_SHORTEST_ROW = 4


class Tiles(NamedTuple):
    group: int
    rows: int
    vectors: int
    depth: int


def _depth(processor: Processor, element: ScalarType) -> int:
    """x86 multiplies signed bytes with a bias, which each vector op must take out again. A deep op does that seldom."""
    return processor.lanes(4) // 2 if element.width == 8 and processor.vector_bytes > 16 else 1


def _tiles(processor: Processor, layer: Layer) -> Tiles | None:
    if (layer.input.name, layer.result.name) not in _GROUPED or layer["n"] < _SHORTEST_ROW:
        return None
    # Without dot-product instructions, a row of B takes twice the registers, and so does an element of A.
    vectors = min(processor.registers // 8, -(-layer["n"] // processor.lanes(4)))
    rows = min(8, (processor.registers - 2 * vectors - 3) // vectors)
    return Tiles(32 // layer.input.width, rows, vectors, _depth(processor, layer.input))


def schedule(draft: Draft) -> None:
    for kind in kinds_of_layer(draft, {"kind": "contraction"}, lambda layer: _tiles(draft.processor, layer)):
        (group, rows, vectors, depth), own = kind.schedule, "narrow" + kind.suffix
        draft.add(
            f"{kind.described('product', 'm', 'n', 'all_k')}: k in groups of {group}, for dot products.",
            f"""
            - match: {flow(kind.conditions | {"as": own})}
            - include:
                file: parts/dots
                inputs: {{products: {own}}}
                params: {{group: {group}, depth: {depth}, rows: ${own}_rows, cols: ${own}_cols}}
            """,
            [
                (f"{own}_rows", rows, (3, 4, 5, 6, 8)),
                (f"{own}_cols", {"vectors": vectors}, [{"vectors": count} for count in (1, 2, 3, 4)]),
            ],
        )
