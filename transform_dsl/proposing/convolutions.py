"""Schedules for convolutions and pools."""

from __future__ import annotations

from transform_dsl.proposing.draft import Draft


def schedule(draft: Draft) -> None:
    if not draft.find(kind=["convolution", "pooling"]):
        return
    rows, vectors = draft.processor.best_tile(336, 8)
    draft.add(
        "Convolutions keep their channels in blocks from layer to layer.",
        """
        - canonicalize: {}
        - fold_constants: {}
        - fuse_elementwise: {avoid_recompute: true}
        - match: {kind: [convolution, pooling], as: convs}
        - include: {file: parts/convolutions, inputs: {convs: convs}, params: {pixels: $pixels, filters: $filters}}
        """,
        [("pixels", rows, (3, 4, 5, 6, 7)), ("filters", {"vectors": vectors}, [{"vectors": n} for n in (1, 2, 3, 4)])],
    )
