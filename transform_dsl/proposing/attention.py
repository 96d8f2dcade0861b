"""Schedules for attention. A layer is the product of a softmax with the values: `m` counts queries, and `k` keys."""

from __future__ import annotations

from typing import NamedTuple

from transform_dsl.proposing.draft import Draft, Tunable, flow
from transform_dsl.proposing.layers import Layer, kinds_of_layer
from transform_dsl.proposing.processor import Processor, power_of_two

_FIND_MIXES = "- include: {file: parts/heads, sequence: mixes, outputs: {mixes: mixes}}"
_TYPICAL = {"m": 384, "k": 384, "n": 64}  # what dynamic extents are taken to be
_SOFTMAX_CYCLES = 16  # for one vector of scores
_TASKS, _LEAST_QUERIES = 8, 256  # a head is cut into tasks of at least that many queries, until there are that many


class Tiles(NamedTuple):
    vectors: int  # of queries in a panel
    rows: int
    keys: int
    panels: int
    is_long: bool  # whether a panel's scores would crowd the keys and values out of the second-level cache


def _tiles(processor: Processor, layer: Layer) -> Tiles | None:
    queries, keys, depth = (layer.estimate(role, _TYPICAL[role]) for role in "mkn")
    lanes = processor.lanes(layer.result.byte_size)
    if 2 * queries < lanes or depth < 2:  # most lanes would be padding
        return None
    cached = processor._replace(l2_bytes_per_cycle=2 * processor.vector_bytes)  # both read B from the first level

    def cycles(tile: tuple[int, int]) -> float:
        rows, vectors = tile
        size, longer = divmod(depth, count := -(-depth // rows))
        mixing = longer * cached.step_cycles(size + 1, vectors) + (count - longer) * cached.step_cycles(size, vectors)
        scoring = depth * cached.step_cycles(rows, vectors) / rows
        return -(-queries // (vectors * lanes)) * (scoring + mixing + _SOFTMAX_CYCLES * vectors)

    # With one vector, or two rows, the loads hold up the multiply-adds. The queries must stay in the first level.
    fewest, most = 1 if queries <= lanes else 2, max(2, processor.l1_bytes // (2 * depth * processor.vector_bytes))
    tiles = ((rows, vectors) for rows, vectors in processor.register_tiles() if rows > 2 and fewest <= vectors <= most)
    rows, vectors = min(tiles, key=cycles)
    parts = max(1, min(-(-_TASKS // layer["all_batch"]), queries // _LEAST_QUERIES))
    block = power_of_two(3 * processor.l1_bytes // (4 * vectors * processor.vector_bytes))
    is_long = 4 * keys * vectors * processor.vector_bytes >= processor.l2_bytes
    return Tiles(vectors, rows, block, -(-queries // (parts * vectors * lanes)), is_long)


def schedule(draft: Draft) -> None:
    if not draft.find(kind="contraction", extents={"all_batch": {"at_least": 2}}):
        return
    draft.add("", _FIND_MIXES)  # it edits nothing, so it binds the handle and is not kept
    match = {"target": "mixes", "kind": "contraction"}
    for kind in kinds_of_layer(draft, match, lambda layer: _tiles(draft.processor, layer)):
        (vectors, rows, keys, panels, is_long), own = kind.schedule, "attention" + kind.suffix
        comment = f"{kind.described('attention', 'all_batch', 'm', 'k', 'n')}: by head, and by panel of queries."
        inputs = f"inputs: {{mixes: {own}}}"
        layout = [
            _FIND_MIXES,
            f"- match: {flow(kind.conditions | {'as': own})}",
            f"- include: {{file: parts/queries, {inputs}, params: {{queries: ${own}_queries, panels: {panels}}}}}",
        ]
        online = f"- fuse_reductions: {{target: {own}, sizes: {{k: ${own}_keys}}}} # the online softmax"
        tiles = f"- include: {{file: parts/attention, {inputs}, params: {{rows: ${own}_rows, keys: ${own}_keys}}}}"
        tunables: list[Tunable] = [
            (f"{own}_queries", {"vectors": vectors}, [{"vectors": count} for count in (1, 2, 3, 4)]),
            (f"{own}_rows", rows, (3, 4, 5, 6, 8, 12)),
            (f"{own}_keys", keys, (64, 128, 256, 512)),
        ]
        if not (draft.algebraic and is_long and draft.add(comment, "\n".join([*layout, online, tiles]), tunables)):
            draft.add(comment, "\n".join([*layout, tiles]), tunables)
    draft.add("Attention with few queries runs by head.", "- include: {file: parts/heads}")
