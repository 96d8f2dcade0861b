"""Schedules for contractions."""

from __future__ import annotations

from typing import Any, NamedTuple

from transform_dsl.proposing.draft import Draft, flow
from transform_dsl.proposing.layers import Layer, kinds_of_layer
from transform_dsl.proposing.processor import Processor

_TYPICAL = 384  # what a dynamic extent is taken to be
_LEAST_TASKS = 4
_SHORT, _TALL = 16, 88  # register tiles along m in one task, if there are few panels and if there are many


class Tiles(NamedTuple):
    rows: int
    vectors: int
    height: int  # rows of the result in one task
    panels: int  # of B in one task


def _tiles(processor: Processor, layer: Layer) -> Tiles | None:
    if layer["n"] < 2:  # a row sum
        return None
    m, n = (layer.estimate(role, _TYPICAL) for role in "mn")
    width = -(-n // processor.lanes(layer.result.byte_size))
    rows, vectors = processor.best_tile(m, width)
    panel_count = -(-width // vectors)
    # A task reads all of its panels for each tile of rows, so many rows make two panels that share A worthwhile.
    fits_twice = 4 * layer["all_k"] * vectors * processor.vector_bytes <= processor.l2_bytes
    panels = 2 if m > _TYPICAL and fits_twice and panel_count >= 2 * _LEAST_TASKS else 1
    is_narrow = layer["all_batch"] * panel_count < _LEAST_TASKS and m > _SHORT * rows
    return Tiles(rows, vectors, rows * (_SHORT if is_narrow else _TALL), panels)


def schedule(draft: Draft, name: str, extents: dict[str, Any] | None = None) -> None:
    match = {"kind": "contraction", **({"extents": extents} if extents else {})}
    for kind in kinds_of_layer(draft, match, lambda layer: _tiles(draft.processor, layer)):
        (rows, vectors, height, panels), own = kind.schedule, name + kind.suffix
        draft.add(
            f"{kind.described('product', 'm', 'n', 'all_k')}: B in panels, and a tile of the result in registers.",
            f"""
            - match: {flow(kind.conditions | {"as": own})}
            - include:
                file: parts/products
                inputs: {{products: {own}}}
                params: {{rows: ${own}_rows, cols: ${own}_cols, height: {height}, panels: {panels}}}
            """,
            [
                (f"{own}_rows", rows, (3, 4, 5, 6, 8, 12)),
                (f"{own}_cols", {"vectors": vectors}, [{"vectors": count} for count in (1, 2, 3, 4)]),
            ],
        )
