"""Algebra for convolutional networks: folding batch norms, and choosing where and how to use Winograd's method."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, TypeGuard

from transform_dsl.analysis.contraction import is_convolution
from transform_dsl.analysis.roles import slides
from transform_dsl.dialects.linalg import Structured
from transform_dsl.ir import Op
from transform_dsl.proposing.draft import Draft, flow
from transform_dsl.proposing.layers import Kind, Layer, kinds_of_layer, layer_of
from transform_dsl.proposing.processor import Processor

_STAGES = ("image", "output", "last")
_KEYS = (
    "batch",
    "rows",
    "cols",
    "window_rows",
    "window_cols",
    "all_planes",
    "all_groups",
    "all_channels",
    "all_filters",
)
_TILES = (2, 3, 4, 6)
_MOST_PLACES = 8  # in a tile, along one dim
_TYPICAL_SIDE = 56  # what a dynamic height or width is taken to be
_THREADS = 2  # that the tasks should divide among
_MEMORY_BYTES_PER_CYCLE = 4.5  # a model's transformed weights are too many to stay in a cache between calls
_L3_BYTES, _L3_BYTES_PER_CYCLE = 4 << 20, 10  # one core's share
_CYCLES_PER_PLACE = 0.8  # to transform one vector, for each place along a tile's longest side
_LEAST_GAIN = 1.15  # over the direct schedule, to be worth the larger weights and the lost digits


class Plan(NamedTuple):
    """The parameters of parts/winograd.yaml."""

    tile: int
    images: int
    rows: int
    cols: int
    blocks: int
    height: int


def fold_scales(draft: Draft) -> None:
    if draft.algebraic:
        draft.add(
            "Batch norms and other constant scales go into the weights and biases.",
            """
            - match: {kind: [convolution, contraction], as: scaled}
            - fold_scales: {target: scaled, optional: true}
            """,
        )


def schedule(draft: Draft, vectors: int) -> None:
    """Takes the convolutions for which the method pays. By now their channels are in blocks of so many vectors."""
    if not draft.algebraic:
        return
    match = {"kind": "convolution", "constant": 1, "extents": {"channels_inner": {"at_least": 2}}}
    fit = {_layer(op) for op in draft.find(**match) if isinstance(op, Structured) and _is_fit(op)}
    plans = {layer: _plan(draft.processor, vectors, layer) for layer in fit}
    kinds = kinds_of_layer(draft, match, plans.get, _KEYS)
    # All the algebra comes first, since the steps between two that use it would need a proof of their own.
    for kind in [kind for kind in kinds if _add_algebra(draft, kind)]:
        plan, own = kind.schedule, "winograd" + kind.suffix
        params = {key: value for key, value in plan._asdict().items() if key != "tile"} | {"height": f"${own}_height"}
        share = "one block of filters" if plan.blocks else f"{plan.images * plan.rows * plan.cols} tiles"
        draft.add(
            f"Each task of {own} takes {share} through the product and the transforms.",
            f"""
            - include:
                file: parts/winograd
                inputs: {flow({name: name + kind.suffix for name in ("products", *_STAGES)})}
                params: {flow(params)}
            """,
            [(f"{own}_height", plan.height, (4, 5, 6, 7))],
        )


def _add_algebra(draft: Draft, kind: Kind[Plan]) -> bool:
    own, stages = "winograd" + kind.suffix, {name: name + kind.suffix for name in _STAGES}
    fields = {"target": own, "tile": f"${own}_tile", "optional": True, "as": "products" + kind.suffix, **stages}
    return draft.add(
        f"{kind.described('convolution', 'all_filters', 'rows', 'cols')}, by Winograd's method.",
        f"""
        - match: {flow(kind.conditions | {"as": own})}
        - winograd: {flow(fields)}
        """,
        [(f"{own}_tile", kind.schedule.tile, (2, 3, 4))],
    )


def _layer(op: Structured) -> Layer:
    return layer_of(op, ["convolution"], _KEYS)


def _is_dense(op: Op | None) -> TypeGuard[Structured]:
    """Whether it is a convolution with a window, and with no gaps between its windows or in them."""
    if not isinstance(op, Structured) or not is_convolution(op) or not op.results:
        return False
    layer = _layer(op)
    is_wide = layer["window_rows"] * layer["window_cols"] > 1
    return is_wide and all(slide.stride == slide.dilation == 1 for slide in slides(op))


def _is_fit(op: Structured) -> bool:
    """An op that adds up the results of two kinds of layer can follow the tiles of just one: the first."""
    if not _is_dense(op):
        return False
    firsts = (next(filter(_is_dense, (each.producer for each in user.operands))) for user in op.result.users)
    return all(_layer(first) == _layer(op) for first in firsts)


def _plan(processor: Processor, vectors: int, layer: Layer) -> Plan | None:
    """None if the direct schedule is about as fast."""
    if layer.input.name not in ("f32", "f64") or layer["all_groups"] * layer["all_planes"] > 1:
        return None
    model = _Model(processor, vectors, layer)
    best = min(model.plans(), key=model.cycles, default=None)
    return best if best and _LEAST_GAIN * model.cycles(best) < model.direct_cycles() else None


class _Model:
    """The cycles that a layer takes."""

    def __init__(self, processor: Processor, vectors: int, layer: Layer) -> None:
        self.processor, self.vectors, self.size = processor, vectors, layer.input.byte_size
        self.channels, self.filters = layer["all_channels"], layer["all_filters"]
        self.blocks = -(-self.filters // (vectors * processor.lanes(self.size)))
        self.batch = layer.estimate("batch", 1)
        self.sides = [layer.estimate(role, _TYPICAL_SIDE) for role in ("rows", "cols")]
        self.window = [layer["window_rows"], layer["window_cols"]]

    def plans(self) -> Iterator[Plan]:
        """A task has all filters and a few tiles, or else one block of filters and all tiles of some images."""
        heights = [rows for rows, vectors in self.processor.register_tiles() if vectors == self.vectors]
        for tile in (each for each in _TILES if each < each + max(self.window) - 1 <= _MOST_PLACES):
            rows, cols = self._counts(tile)
            batches = _parts(self.batch)
            tasks = [(1, 1, part, 0) for part in _parts(cols)] + [(1, part, cols, 0) for part in _parts(rows)]
            tasks += [(images, rows, cols, blocks) for images in batches for blocks in (0, 1)]
            for task, height in product(tasks, reversed(heights)):
                yield Plan(tile, *task, height)

    def cycles(self, plan: Plan) -> float:
        counts, spans = self._counts(plan.tile), [1 if size == 1 else plan.tile + size - 1 for size in self.window]
        cuts = zip((self.batch, *counts), (plan.images, plan.rows, plan.cols))
        groups, tiles = math.prod(-(-whole // part) for whole, part in cuts), plan.images * plan.rows * plan.cols
        places, blocks = math.prod(spans), self.blocks
        steps = self.processor.tile_cycles(plan.height, self.vectors, tiles, blocks * self.vectors)
        weights = places * self.channels * self.filters * self.size
        patches, sums = (places * tiles * depth * self.size for depth in (self.channels, self.filters))
        # Each block of filters reads all of a task's patches, and each task all of its weights.
        missed = max(0, 1 - self.processor.l2_bytes / (2 * patches))
        streamed = weights + missed * patches * blocks
        multiplying = _overlapped(places * self.channels * steps, streamed / _L3_BYTES_PER_CYCLE)
        # What does not fit is written out and read back. Patches that tasks share are also evicted in between.
        spilled = max(0, patches + (sums / blocks if plan.blocks else sums) - self.processor.l2_bytes / 2)
        is_far = plan.blocks and groups * patches > _L3_BYTES
        spilling = spilled * (3 / _MEMORY_BYTES_PER_CYCLE if is_far else 2 / _L3_BYTES_PER_CYCLE)
        transforming = (patches + sums) / self.processor.vector_bytes * _CYCLES_PER_PLACE * max(spans)
        tasks = groups * (blocks if plan.blocks else 1)
        idling = -(-tasks // _THREADS) * _THREADS / tasks
        total = _overlapped(groups * multiplying, weights / _MEMORY_BYTES_PER_CYCLE) + groups * (
            spilling + transforming
        )
        return total * (1 + idling + _THREADS / tasks / 4) / 2

    def direct_cycles(self) -> float:
        pixels, width = self.batch * math.prod(self.sides), self.blocks * self.vectors
        steps = self.processor.tile_cycles(*self.processor.best_tile(pixels, width), pixels, width)
        return math.prod(self.window) * self.channels * steps

    def _counts(self, tile: int) -> list[int]:
        """Of tiles, along the rows and the columns."""
        return [side if size == 1 else -(-side // tile) for side, size in zip(self.sides, self.window)]


def _parts(extent: int) -> list[int]:
    """Sizes that cut it into equal parts, or nearly equal ones."""
    return sorted({-(-extent // count) for count in range(1, extent + 1)})


def _overlapped(first: float, second: float) -> float:
    """Two kinds of work at once take a little longer than the longer one."""
    return float((first**4 + second**4) ** 0.25)
