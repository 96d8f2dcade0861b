"""Schedules for convolutions and pools."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from transform_dsl.dialects.linalg import Structured
from transform_dsl.proposing import winograd
from transform_dsl.proposing.draft import Draft, flow
from transform_dsl.proposing.layers import Layer, kinds_of_layer, layer_of
from transform_dsl.proposing.processor import Processor, power_of_two

_BLOCK_VECTORS = (2, 1, 4)  # the first is taken if nothing speaks for another
_TYPICAL = 48  # what a dynamic number of rows or columns is taken to be
_BANDS = (7, 6, 5, 4)  # rows in a task
_SPAN = 512  # the most columns in a task
_STACKS = 16  # register tiles in a task, where each has whole rows
_SMALL_IMAGE = 16  # rows and columns
_MOST_STREAMS = 32  # blocks of an image that can be read side by side at full speed
_LEAST_REUSE = 10  # register tiles that read a panel of weights in one task
_SPLIT_COST = 1.05  # a split row finishes its sums in the cache, not in registers
_KEYS = ("rows", "cols", "window_rows", "window_cols", "all_channels", "all_filters", "all_groups")


class Plan(NamedTuple):
    """What the layers share, so that each finds its input in the layout and in the cache where the last one left it."""

    processor: Processor
    vectors: int  # in a block of channels
    band: int

    def block(self, layer: Layer) -> int:
        return self.vectors * self.processor.lanes(layer.result.byte_size)


class Tiles(NamedTuple):
    """The parameters of parts/convolutions.yaml and parts/depthwise.yaml. Those that are 0 keep their defaults."""

    pixels: int
    band: int
    span: int = 0
    edge: int = 0
    edge_rows: int = 0
    depth: int = 0
    unroll: int = 0
    height: int = 0


def _image(layer: Layer) -> tuple[int, int]:
    rows, cols = (layer.estimate(role, _TYPICAL) for role in ("rows", "cols"))
    return rows, cols


def _span(layer: Layer, pixels: int, most: int) -> int:
    """The columns of a task: whole register tiles, or 0 for a whole row."""
    return 0 if layer["cols"] <= most else pixels * power_of_two(most // pixels)


def _stacked(layer: Layer, pixels: int) -> Tiles | None:
    """Tiles of several whole rows, if they fit. torch-mlir writes a grouped 1-D convolution on a single column."""
    height = min(pixels // layer["cols"], layer["rows"])
    return Tiles(pixels, height * _STACKS, height=height) if height > 1 else None


def _register_tiles(plan: Plan, layer: Layer) -> Iterator[tuple[float, Tiles]]:
    """The ways to cover the image with register tiles, each after its cycles for one step of one block's sums."""
    (rows, cols), (processor, vectors, band) = _image(layer), plan
    pixels = max(count for count, width in processor.register_tiles() if width == vectors)
    cycles = partial(processor.tile_cycles, vectors=vectors, width=vectors)
    yield rows * cycles(pixels, height=cols), Tiles(pixels, band)
    if stacked := _stacked(layer, pixels):
        yield cycles(stacked.height * cols, height=rows * cols), stacked
    if cols > pixels and (rest := cols % pixels) and max(layer["rows"], layer["cols"]) <= _SMALL_IMAGE:
        edge, edge_rows = cols - rest, pixels // rest
        split = rows * cycles(pixels, height=edge) + cycles(edge_rows * rest, height=rows * rest)
        yield split * _SPLIT_COST, Tiles(pixels, _SMALL_IMAGE, 0, edge, edge_rows)


def _layer_cycles(plan: Plan, layer: Layer) -> float:
    """Of a convolution that is not yet in blocks. The last block is padded."""
    block = plan.block(layer)
    channels = layer["channels"] if layer["channels"] < 16 else -(-layer["channels"] // block) * block
    steps = math.prod([layer["groups"], layer["window_rows"], layer["window_cols"], channels])
    return -(-layer["filters"] // block) * steps * min(_register_tiles(plan, layer))[0]


def _imbalance(layer: Layer, band: int) -> float:
    """How far the first half of the bands is from half of the rows. Two threads then each keep their own rows."""
    rows = _image(layer)[0]
    count = -(-rows // band)
    return abs(count // 2 * -(-rows // count) / rows - 0.5)


def _plan(draft: Draft) -> Plan:
    found = draft.find(kind="convolution", extents={"filters": {"at_least": 8}})
    layers = [layer_of(op, ["convolution"]) for op in found if isinstance(op, Structured)]
    band = min(_BANDS, key=lambda band: sum(_imbalance(layer, band) for layer in layers if layer["rows"] > _BANDS[0]))
    plans = [Plan(draft.processor, vectors, band) for vectors in _BLOCK_VECTORS]
    return min(plans, key=lambda plan: sum(_layer_cycles(plan, layer) for layer in layers))


def _dense_tiles(plan: Plan, layer: Layer) -> Tiles | None:
    if layer["all_filters"] < 8 and layer["all_groups"] < 4:  # parts/blocks.yaml has passed it over
        return None
    _, tiles = min(_register_tiles(plan, layer))
    block, window = plan.block(layer), layer["window_rows"] * layer["window_cols"]
    if window == 1 and layer["all_channels"] >= _MOST_STREAMS * block:
        tiles = tiles._replace(unroll=block)  # each load then has one stride, which the processor's prefetcher finds
    if tiles.height:
        return tiles
    if tiles.edge:
        blocks = plan.processor.l1_bytes // (block * block * window * layer.input.byte_size)
        return tiles._replace(depth=power_of_two(blocks) if window > 1 else 0)
    # A band is read once for each panel of weights, and shares the cache with the present panel and the next. A window
    # reads more than the band's own pixels. A band that few panels read loses little if it overflows.
    parts = 8 if window > 1 else 2 if 4 * layer["all_filters"] < layer["all_channels"] else 4
    fitting = plan.processor.l2_bytes // parts // (layer["all_channels"] * layer.input.byte_size)
    cached = max(fitting, _LEAST_REUSE * tiles.pixels)  # pixels
    span = _span(layer, tiles.pixels, min(_SPAN, cached))
    rows = 1 if span else cached // _image(layer)[1]
    return tiles._replace(band=plan.band if rows >= plan.band else power_of_two(rows), span=span)


def _per_channel_tiles(plan: Plan, layer: Layer) -> Tiles | None:
    """Half of the registers are left for a row of the window and the pixels under it."""
    pixels = plan.processor.registers // 2 // plan.vectors
    if layer["all_channels"] < 4:
        return None
    return _stacked(layer, pixels) or Tiles(pixels, plan.band, _span(layer, pixels, _SPAN))


def _described(tiles: Tiles) -> str:
    if tiles.edge:
        return f"whole images, with the columns from {tiles.edge} on in tiles of several rows"
    return f"{'pieces' if tiles.span else 'bands'} of rows, with up to {tiles.pixels} pixels in registers"


def schedule(draft: Draft) -> None:
    if not draft.find(kind=["convolution", "pooling"]):
        return
    winograd.fold_scales(draft)
    plan = _plan(draft)
    if not draft.add(
        "Convolutions and pools keep their channels in blocks from layer to layer.",
        f"- include: {flow({'file': 'parts/blocks', 'params': {'block': {'vectors': plan.vectors}}})}",
    ):
        return
    winograd.schedule(draft, plan.vectors)
    for name, kinds, part, noun, choose in (
        ("convs", "convolution", "convolutions", "convolution", _dense_tiles),
        ("windows", ["depthwise", "pooling"], "depthwise", "per-channel layer", _per_channel_tiles),
    ):
        match = {"kind": kinds, "in_loop": False}
        for kind in kinds_of_layer(draft, match, partial(choose, plan), _KEYS):
            tiles, own = kind.schedule, name + kind.suffix
            params: dict[str, Any] = {key: value for key, value in tiles._asdict().items() if value}
            tunables = [] if tiles.edge else [(f"{own}_band", tiles.band, (1, 2, 4, 8, 16, 32))]
            params |= {} if tiles.edge else {"band": f"${own}_band"}
            source = {"file": f"parts/{part}", **({"sequence": "narrow"} if tiles.edge else {})}
            draft.add(
                f"{kind.described(noun, 'rows', 'cols', 'all_channels')}: {_described(tiles)}.",
                f"""
                - match: {flow(kind.conditions | {"as": own})}
                - include: {flow(source | {"inputs": {"convs": own}, "params": params})}
                """,
                tunables,
            )
