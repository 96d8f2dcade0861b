"""Schedules for convolutions and pools."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from transform_dsl.dialects.linalg import Structured
from transform_dsl.proposing.draft import Draft, flow
from transform_dsl.proposing.layers import DYNAMIC, Layer, kinds_of_layer, layer_of
from transform_dsl.proposing.processor import Processor

_BLOCK_VECTORS = (1, 2, 4)
_TYPICAL = 48  # what a dynamic number of rows or columns is taken to be
_BAND, _SPAN = 4, 512  # the most rows and columns of a task
_SMALL_IMAGE = 16  # rows and columns
_SPLIT_COST = 1.05  # a split row finishes its sums in the cache, not in registers
_KEYS = ("rows", "cols", "window_rows", "window_cols", "all_channels", "all_filters", "all_groups")


class Tiles(NamedTuple):
    """The parameters of parts/convolutions.yaml and parts/depthwise.yaml. Those that are 0 keep their defaults."""

    pixels: int
    band: int
    span: int = 0
    edge: int = 0
    edge_rows: int = 0
    depth: int = 0


def _image(layer: Layer) -> tuple[int, int]:
    rows, cols = (_TYPICAL if layer[role] >= DYNAMIC else layer[role] for role in ("rows", "cols"))
    return rows, cols


def _power_of_two(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1


def _span(layer: Layer, pixels: int, most: int) -> int:
    """The columns of a task: whole register tiles, or 0 for a whole row."""
    return 0 if layer["cols"] <= most else pixels * _power_of_two(most // pixels)


def _register_tiles(processor: Processor, vectors: int, layer: Layer) -> Iterator[tuple[float, Tiles]]:
    """The ways to cover the image with register tiles, each after its cycles for one step of one block's sums."""
    rows, cols = _image(layer)
    pixels = max(count for count, width in processor.register_tiles() if width == vectors)
    cycles = partial(processor.tile_cycles, vectors=vectors, width=vectors)
    yield rows * cycles(pixels, height=cols), Tiles(pixels, _BAND)
    if cols > pixels and (rest := cols % pixels) and max(layer["rows"], layer["cols"]) <= _SMALL_IMAGE:
        edge, edge_rows = cols - rest, pixels // rest
        split = rows * cycles(pixels, height=edge) + cycles(edge_rows * rest, height=rows * rest)
        yield split * _SPLIT_COST, Tiles(pixels, _SMALL_IMAGE, 0, edge, edge_rows)


def _layer_cycles(processor: Processor, vectors: int, layer: Layer) -> float:
    """Of a convolution that is not yet in blocks of so many vectors. The last block is padded."""
    block = vectors * processor.lanes(layer.result.byte_size)
    channels = layer["channels"] if layer["channels"] < 16 else -(-layer["channels"] // block) * block
    steps = math.prod([layer["groups"], layer["window_rows"], layer["window_cols"], channels])
    return -(-layer["filters"] // block) * steps * min(_register_tiles(processor, vectors, layer))[0]


def _block_vectors(draft: Draft) -> int:
    """The width of the blocks with which the convolutions together take least time."""
    found = draft.find(kind="convolution", extents={"filters": {"at_least": 8}})
    layers = [layer_of(op, ["convolution"]) for op in found if isinstance(op, Structured)]
    return min(_BLOCK_VECTORS, key=lambda n: (sum(_layer_cycles(draft.processor, n, each) for each in layers), n != 2))


def _dense_tiles(processor: Processor, vectors: int, layer: Layer) -> Tiles | None:
    if layer["all_filters"] < 8 and layer["all_groups"] < 4:  # parts/blocks.yaml has passed it over
        return None
    _, tiles = min(_register_tiles(processor, vectors, layer))
    if tiles.edge:
        block = vectors * processor.lanes(layer.result.byte_size)
        weights = block * block * layer["window_rows"] * layer["window_cols"] * layer.input.byte_size
        return tiles._replace(depth=_power_of_two(processor.l1_bytes // weights))
    # A band is read once for each panel of weights, and shares the cache with the present panel and the next.
    cached = processor.l2_bytes // 2 // (layer["all_channels"] * layer.input.byte_size)  # pixels
    span = _span(layer, tiles.pixels, min(_SPAN, max(cached, 8 * tiles.pixels)))
    return tiles._replace(band=min(_power_of_two(cached // _image(layer)[1]), _BAND) if not span else 1, span=span)


def _per_channel_tiles(processor: Processor, vectors: int, layer: Layer) -> Tiles | None:
    """Half of the registers are left for a row of the window and the pixels under it."""
    pixels = processor.registers // 2 // vectors
    return Tiles(pixels, _BAND, _span(layer, pixels, _SPAN)) if layer["all_channels"] >= 4 else None


def schedule(draft: Draft) -> None:
    if not draft.find(kind=["convolution", "pooling"]):
        return
    vectors = _block_vectors(draft)
    if not draft.add(
        "Convolutions and pools keep their channels in blocks from layer to layer.",
        f"- include: {flow({'file': 'parts/blocks', 'params': {'block': {'vectors': vectors}}})}",
    ):
        return
    for name, kinds, part, noun, choose in (
        ("convs", "convolution", "convolutions", "convolution", _dense_tiles),
        ("windows", ["depthwise", "pooling"], "depthwise", "per-channel layer", _per_channel_tiles),
    ):
        match = {"kind": kinds, "in_loop": False}
        for kind in kinds_of_layer(draft, match, partial(choose, draft.processor, vectors), _KEYS):
            tiles, own = kind.schedule, name + kind.suffix
            params: dict[str, Any] = {key: value for key, value in tiles._asdict().items() if value}
            tunables = [] if tiles.edge else [(f"{own}_band", tiles.band, (1, 2, 4, 8, 16, 32))]
            params |= {} if tiles.edge else {"band": f"${own}_band"}
            source = {"file": f"parts/{part}", **({"sequence": "narrow"} if tiles.edge else {})}
            draft.add(
                f"{kind.described(noun, 'rows', 'cols', 'all_channels')}.",
                f"""
                - match: {flow(kind.conditions | {"as": own})}
                - include: {flow(source | {"inputs": {"convs": own}, "params": params})}
                """,
                tunables,
            )
