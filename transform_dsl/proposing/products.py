"""Schedules for contractions."""

from __future__ import annotations

from typing import Any, NamedTuple

from transform_dsl.proposing.draft import Draft, flow
from transform_dsl.proposing.layers import DYNAMIC, Layer, kinds_of_layer
from transform_dsl.proposing.processor import Processor

_TYPICAL = 384  # what a dynamic extent is taken to be


class Tiles(NamedTuple):
    rows: int
    vectors: int


def _tiles(processor: Processor, layer: Layer) -> Tiles | None:
    if layer["n"] < 2:  # a row sum
        return None
    m, n = (_TYPICAL if layer[role] >= DYNAMIC else layer[role] for role in "mn")
    return Tiles(*processor.best_tile(m, -(-n // processor.lanes(layer.result.byte_size))))


def schedule(draft: Draft, name: str, extents: dict[str, Any] | None = None) -> None:
    match = {"kind": "contraction", **({"extents": extents} if extents else {})}
    for kind in kinds_of_layer(draft, match, lambda layer: _tiles(draft.processor, layer)):
        (rows, vectors), own = kind.schedule, name + kind.suffix
        draft.add(
            f"{kind.described('product', 'm', 'n', 'all_k')}: B in panels, and a tile of the result in registers.",
            f"""
            - match: {flow(kind.conditions | {"as": own})}
            - include:
                file: parts/products
                inputs: {{products: {own}}}
                params: {{rows: ${own}_rows, cols: ${own}_cols}}
            """,
            [
                (f"{own}_rows", rows, (3, 4, 5, 6, 8, 12)),
                (f"{own}_cols", {"vectors": vectors}, [{"vectors": count} for count in (1, 2, 3, 4)]),
            ],
        )
