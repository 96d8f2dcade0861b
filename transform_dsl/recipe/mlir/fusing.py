"""Exporting `fuse` with a stop list, which MLIR's op lacks.

MLIR does not fuse a loop. So each op that must stay outside is wrapped in a loop of one trip, which the clean-up
after the fusion takes away again.
"""

from __future__ import annotations

from transform_dsl.recipe.declare import Fields, listed
from transform_dsl.recipe.declare.upstream import Expansion, ExportAs, Upstream

_WRAP = Upstream(
    "transform.structured.tile_using_forall", ["{target}", "num_threads [1]"], results=["as", "_"], moves_others=True
)


def _with_stops_hidden(fields: Fields) -> Expansion | None:
    names = listed(fields.pop("stop_at", None))
    stops = [name for name in names if name.startswith("linalg.") or name == "tensor.pad"]
    kept_out = listed(fields.pop("keep_out", None))
    if not stops and not kept_out:
        return None
    parts: list[tuple[str | Upstream, Fields]] = [(_WRAP, {"target": handle}) for handle in kept_out]
    if stops:
        parts += [("match", {"op": stops, "as": "_stops"}), (_WRAP, {"target": "_stops"})]
    views = [name for name in names if name not in stops]
    return [*parts, ("fuse", fields | {"stop_at": views or None}), ("canonicalize", {})]


FUSE_WITH_STOPS = ExportAs(_with_stops_hidden)
