"""Schedules for attention."""

from __future__ import annotations

from transform_dsl.proposing.draft import Draft


def schedule(draft: Draft) -> None:
    if draft.find(kind="contraction", extents={"all_batch": {"at_least": 2}}) and draft.find(kind="normalization"):
        draft.add("Attention runs by head and by block of queries.", "- include: {file: parts/heads}")
